"""Artifacts, which are texts too large to send to a model, and the protocol of the spools that store them."""

import hashlib
import os
import re
from types import NoneType
from typing import Literal, Protocol, Self, runtime_checkable

import attrs

from adk_core.conversation.validators import is_a, one_of
from adk_core.errors import ConversationError, StoreError

ArtifactKind = Literal["text", "json", "markdown"]

_PREVIEW_CHARACTERS = 400  # at each end of the text
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_GENERATED_ID = re.compile(r"(art_[0-9a-f]{12})-[0-9a-f]{16}")
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*(?:[\[{"]|-?\d[\d.]*\s*,))')
_HEADING = re.compile(r"^#{1,6} +\S", re.MULTILINE)


def _guess_kind(text: str) -> ArtifactKind:
    if _JSON_START.match(text) and text[-200:].rstrip().endswith(("}", "]")):
        return "json"
    return "markdown" if _HEADING.search(text, 0, 4000) else "text"


@attrs.frozen(kw_only=True)
class Artifact:
    """A large text that the model sees as a short handle and reads through the artifact tools.

    `size` is in bytes of UTF-8. `data` is the text in that encoding, or `None` once a durable spool holds it. `preview`
    has the start and the end of the text, which the handle shows.
    """

    id: str = attrs.field(validator=is_a(str))
    """The id by which the model names the artifact in a query."""
    size: int
    lines: int
    """The number of lines in the text."""
    kind: ArtifactKind = attrs.field(validator=one_of(ArtifactKind))
    """The format of the text, which decides the queries that are offered for it."""
    data: bytes | None = attrs.field(default=None, repr=False, validator=is_a(bytes, NoneType))
    preview: tuple[str, ...] | None = attrs.field(default=None, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if not _ID.fullmatch(self.id):
            raise ConversationError(f"An artifact id must be 1 to 64 letters, digits, _ and -, not {self.id!r:.80}.")

    @property
    def short_id(self) -> str:
        """The id that the model sees. It lacks the random ending that keeps conversations apart in a shared spool."""
        generated = _GENERATED_ID.fullmatch(self.id)
        return generated[1] if generated else self.id

    @classmethod
    def from_text(cls, text: str, *, kind: ArtifactKind | None = None, id: str | None = None) -> Self:
        """Return an artifact that holds `text`. Without `kind`, the kind is guessed from the start of the text."""
        data = text.encode("utf-8", "surrogatepass")
        return cls(
            id=id or f"art_{hashlib.sha256(data).hexdigest()[:12]}-{os.urandom(8).hex()}",
            size=len(data),
            lines=data.count(b"\n") + (bool(data) and not data.endswith(b"\n")),
            kind=kind or _guess_kind(text),
            data=data,
            preview=(text[:_PREVIEW_CHARACTERS], text[-_PREVIEW_CHARACTERS:]),
        )


@runtime_checkable
class SpoolStore(Protocol):
    """A place that stores the bodies of artifacts."""

    async def put(self, artifact: Artifact) -> Artifact:
        """Store `artifact.data` and return the artifact for the conversation. A durable spool leaves `data` out."""

    async def read(self, artifact: Artifact, offset: int, size: int) -> bytes:
        """Return up to `size` bytes of the body, starting at `offset`. Raise `StoreError` if the body is gone."""


@attrs.frozen
class MemorySpool:
    """The default spool. A body stays on its artifact, so it is saved and freed with its conversation."""

    async def put(self, artifact: Artifact) -> Artifact:
        return artifact

    async def read(self, artifact: Artifact, offset: int, size: int) -> bytes:
        if artifact.data is None:
            raise StoreError(f"Artifact {artifact.id} is in a durable spool: set spool_store to that spool.")
        return artifact.data[offset : offset + size]
