"""Attachments: images, documents, audio and video.

A `Media` value has exactly one source and a normalised MIME type. adk-core never fetches its URL.
Media that is read from a store may at first have only a reference to its bytes. Loading them is the one change that a
`Media` ever undergoes, and it stays equal to what it was.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Protocol, Self, TypedDict, Unpack

import attrs

from adk_core._util.charsets import charset_of
from adk_core.conversation.media_types import detect_type, guess_type, is_textual
from adk_core.conversation.trust import TrustTier
from adk_core.conversation.validators import is_a, one_of
from adk_core.errors import MediaError

MediaKind = Literal["image", "document", "audio", "video"]
ModalityHazard = Literal["inert", "extractable-instructions", "opaque-perceptual"]

_MIME_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,126}/[a-z0-9][a-z0-9.+_-]{0,126}")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_SPELLINGS = {"image/jpg": "image/jpeg", "audio/x-wav": "audio/wav", "audio/mp3": "audio/mpeg"}
_optional_text = is_a(str, NoneType, error=MediaError)


def sanitize_mime_type(mime_type: str) -> str:
    """Return `type/subtype` in lower case without parameters, or `application/octet-stream` for a malformed type."""
    bare = mime_type.partition(";")[0].strip().lower()
    return _SPELLINGS.get(bare, bare) if _MIME_TYPE.fullmatch(bare) else "application/octet-stream"


def _validate_mime_type(mime_type: str) -> str:
    if not isinstance(mime_type, str) or not _MIME_TYPE.fullmatch(mime_type.partition(";")[0].strip().lower()):
        raise MediaError(f"{mime_type!r:.80} is not a MIME type such as 'image/png'.")
    return mime_type


def _guess_mime_type(name: str | None, data: object = None) -> str:
    """Return the MIME type that a file's name or bytes show. Raise `MediaError` if they show none."""
    if data == b"":
        raise MediaError(f"{name or 'The media'} is empty.")
    mime_type = guess_type(name, data if isinstance(data, bytes) else None)
    if mime_type is None:
        clues = "its name or its bytes, which are not text in UTF-8" if isinstance(data, bytes) else "its name"
        advice = " For text, add its charset: 'text/plain; charset=windows-1252'." if isinstance(data, bytes) else ""
        raise MediaError(f"Cannot tell the type of {name or 'the media'!r} from {clues}: pass mime_type.{advice}")
    return mime_type


@attrs.frozen
class StandIn:
    """A `text` that can replace media, such as a transcript. `trust_tier` says how far its author is trusted."""

    text: str = attrs.field(validator=is_a(str, error=MediaError))
    trust_tier: TrustTier = attrs.field(default="first-party", kw_only=True, validator=one_of(TrustTier, MediaError))


def _to_stash(stash: Mapping[str, str | StandIn]) -> Mapping[str, StandIn]:
    return {key: value if isinstance(value, StandIn) else StandIn(value) for key, value in stash.items()}


class _Traits(TypedDict, total=False):
    """The keyword arguments that every `Media.from_` method accepts."""

    trust_tier: TrustTier
    modality_hazard: ModalityHazard
    stash: Mapping[str, str | StandIn]


def is_digest(value: object) -> bool:
    """Return whether `value` is a SHA-256 in lower-case hexadecimal."""
    return isinstance(value, str) and _DIGEST.fullmatch(value) is not None


class MediaSource(Protocol):
    """Where the bytes of stored media are read from."""

    async def read(self, reference: "MediaReference") -> bytes: ...


@attrs.frozen
class MediaReference:
    """What a record says of media whose bytes are stored apart. It is enough to count and describe all but text."""

    digest: str
    size: int
    is_text: bool
    source: MediaSource


@attrs.frozen(kw_only=True, eq=False)
class Media:
    """One attachment, held as exactly one of `data`, `url` and `file_id`. Build it with a `from_` method.

    `modality_hazard` says how the media could carry instructions: as text that a model extracts, as something that a
    model only sees or hears, or not at all. `stash` holds stand-ins under keys such as `"transcript"`, for
    `unsupported_media="fallback-stash"`. `charset` is a text file's encoding, and is taken from a `mime_type` such as
    `"text/csv; charset=windows-1252"`. In a conversation that was opened with `media=False`, `data` is `None` until
    `load` has been awaited.

    If the bytes show a file's type, that overrides its name and `mime_type`. Any other file that can be decoded counts
    as text, unless its extension names a binary format. With the extra `images`, BMP, TIFF, ICO and AVIF images are
    converted for the model, and so is HEIC if you have registered `pillow-heif`. Only the first frame is converted.
    """

    mime_type: str = attrs.field(converter=_validate_mime_type)
    data: bytes | None = attrs.field(default=None, repr=False, validator=is_a(bytes, NoneType, error=MediaError))
    url: str | None = attrs.field(default=None, repr=False, validator=_optional_text)
    file_id: str | None = attrs.field(default=None, validator=_optional_text)
    provider: str | None = attrs.field(default=None, validator=_optional_text)
    """The provider that has the file `file_id`. If it is set, no other provider is sent that id."""
    filename: str | None = attrs.field(default=None, validator=_optional_text)
    """The file's name, which the model is told."""
    trust_tier: TrustTier = attrs.field(default="first-party", validator=one_of(TrustTier, MediaError))
    """Where the media comes from. Unless it is `"first-party"`, the model is told not to trust it."""
    modality_hazard: ModalityHazard = attrs.field(validator=one_of(ModalityHazard, MediaError))
    stash: Mapping[str, StandIn] = attrs.field(factory=dict, converter=_to_stash)
    charset: str | None = attrs.field(default=None, repr=False, validator=_optional_text)
    reference: MediaReference | None = attrs.field(default=None, repr=False)
    """Internal. It says where a store holds the bytes."""
    _digest: str | None = attrs.field(default=None, init=False, repr=False)

    @modality_hazard.default
    def _default_hazard(self) -> Any:
        is_perceived = sanitize_mime_type(self.mime_type).partition("/")[0] in _KINDS
        return "opaque-perceptual" if is_perceived else "extractable-instructions"

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "charset", charset_of(self.mime_type) or self.charset)
        object.__setattr__(self, "mime_type", sanitize_mime_type(self.mime_type))
        if self.data == b"":
            raise MediaError(f"{self.filename or 'The media'} is empty.")
        if self.data or self.url or self.file_id:  # `attrs.evolve` copies the reference beside a new source.
            object.__setattr__(self, "reference", None)
        if sum(map(bool, (self.data, self.url, self.file_id, self.reference))) != 1:
            given = [name for name in ("data", "url", "file_id") if getattr(self, name)]
            raise MediaError(f"Media needs exactly one of data, url and file_id, not {' and '.join(given) or 'none'}.")

    def _describe(self) -> tuple[object, ...]:
        source = self.size, self.url, self.file_id, self.provider
        return *source, self.mime_type, self.filename, self.trust_tier, self.modality_hazard, self.charset

    def __hash__(self) -> int:
        return hash(self._describe())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Media):
            return NotImplemented
        if (self._describe(), self.stash) != (other._describe(), other.stash):
            return False
        return self.data == other.data if self.data and other.data else self.digest == other.digest

    @property
    def size(self) -> int | None:
        """The number of bytes, even if they are not loaded, or `None` for a URL or a file id."""
        return self.reference.size if self.reference else len(self.data) if self.data else None

    @property
    def digest(self) -> str | None:
        """The SHA-256 of the bytes in hexadecimal, even if they are not loaded, or `None` for a URL or a file id."""
        if self._digest is None and self.data:
            object.__setattr__(self, "_digest", hashlib.sha256(self.data).hexdigest())
        return self.reference.digest if self.reference else self._digest

    @property
    def is_text(self) -> bool:
        """Whether the media has bytes, loaded or not, that a model reads as text."""
        if self.reference:
            return self.reference.is_text
        return self.data is not None and is_textual(detect_type(self.data, self.mime_type, self.charset))

    async def load(self) -> bytes | None:
        """Return `data`, after reading it from the conversation's store if it is not loaded yet."""
        if (reference := self.reference) is not None:
            object.__setattr__(self, "data", await reference.source.read(reference))
            object.__setattr__(self, "_digest", reference.digest)
            object.__setattr__(self, "reference", None)
        return self.data

    @property
    def kind(self) -> MediaKind:
        return _KINDS.get(self.mime_type.partition("/")[0], "document")

    @classmethod
    def from_bytes(
        cls, data: bytes, *, mime_type: str | None = None, filename: str | None = None, **traits: Unpack[_Traits]
    ) -> Self:
        """Return media that holds `data`. Without `mime_type`, the type is guessed from the bytes and `filename`."""
        data = bytes(data) if isinstance(data, bytearray | memoryview) else data
        return cls(data=data, mime_type=mime_type or _guess_mime_type(filename, data), filename=filename, **traits)

    @classmethod
    def from_path(
        cls,
        path: str | os.PathLike[str],
        *,
        mime_type: str | None = None,
        filename: str | None = None,
        **traits: Unpack[_Traits],
    ) -> Self:
        """Read a local file and return media that holds its bytes."""
        file = Path(path)
        try:
            data = file.read_bytes()
        except OSError as error:
            raise MediaError(f"Cannot read {file}: {error.strerror}.") from error
        return cls(
            data=data,
            mime_type=mime_type or _guess_mime_type(file.name, data),
            filename=filename or file.name,
            **traits,
        )

    @classmethod
    def from_url(
        cls, url: str, *, mime_type: str | None = None, filename: str | None = None, **traits: Unpack[_Traits]
    ) -> Self:
        """Return media that the provider fetches from `url`. adk-core never fetches it."""
        address = re.match(r"(?:https?|s3|gs)://[^/?#\s]+([^?#]*)", url, re.IGNORECASE)
        if address is None:
            raise MediaError(
                "A media URL starts with https://, http://, s3:// or gs://. For a local file use from_path."
            )
        filename = filename or address[1].rpartition("/")[2] or None
        return cls(url=url, mime_type=mime_type or _guess_mime_type(filename), filename=filename, **traits)

    @classmethod
    def from_file_id(
        cls,
        file_id: str,
        *,
        mime_type: str | None = None,
        filename: str | None = None,
        provider: str | None = None,
        **traits: Unpack[_Traits],
    ) -> Self:
        """Return media for an uploaded file. With `provider`, such as `"openai"`, no other provider is sent the id."""
        mime_type = mime_type or _guess_mime_type(filename)
        return cls(file_id=file_id, mime_type=mime_type, filename=filename, provider=provider, **traits)
