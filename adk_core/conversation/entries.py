"""The five kinds of entry that a conversation is made of.

Entries are frozen. Each has a unique `key`, and its fields are validated when it is created.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from types import NoneType
from typing import Any, Literal, final

import attrs

from adk_core._util import jsonio
from adk_core._util.jsonio import Json
from adk_core.conversation.artifact import Artifact
from adk_core.conversation.citation import Citation
from adk_core.conversation.media import Media
from adk_core.conversation.validators import check_items, is_a, json_object, one_of, plain_json
from adk_core.errors import ConversationError

Role = Literal["user", "assistant"]
MessageKind = Literal["text", "commentary", "refusal", "correction"]
Part = str | Media | Artifact

KIT = "adk-core"
"""The tag in `provider_data` under which adk-core stores its own facts about an entry."""

UNNAMED = "assistant"
"""The identity of an agent that has no name."""

_text = is_a(str)
_optional_text = is_a(str, NoneType)
_now = functools.partial(datetime.now, UTC)


def new_key() -> str:
    """Return a random key for an entry or a response."""
    return os.urandom(12).hex()


@attrs.frozen(kw_only=True, init=False, repr=False, eq=False)  # Each subclass has its own methods.
class _Entry:
    """The fields that every kind of entry has."""

    key: str = attrs.field(factory=new_key, repr=False)
    """The entry's unique key, which is random by default."""
    created_at: datetime = attrs.field(factory=_now, repr=False, validator=is_a(datetime))
    """When the entry was made."""
    response_key: str | None = attrs.field(default=None, repr=False)
    """A key that all entries of one model response share."""
    provider_data: dict[str, Json] = attrs.field(factory=dict, repr=False, hash=False, validator=json_object)
    """Data that must be sent back to a provider, such as an item id, under the tag of the provider's wire."""
    metadata: Json = attrs.field(factory=dict, repr=False, hash=False, validator=plain_json)
    """The application's own JSON values, which are stored and never sent to a model."""


def _to_attachments(attachments: Iterable[Media]) -> tuple[Media, ...]:
    found = tuple(attachments) if isinstance(attachments, (tuple, list, Iterable)) else (attachments,)
    check_items("Message.attachments", found, Media)
    return found


def _to_citations(citations: Iterable[Citation]) -> tuple[Citation, ...]:
    found = tuple(citations) if isinstance(citations, (tuple, list, Iterable)) else (citations,)
    check_items("Message.citations", found, Citation)
    return found


@final
@attrs.frozen
class Message(_Entry):
    """Text from the user or an assistant. An assistant whose `identity` is set and is not the agent's own is a peer.

    `kind` distinguishes an answer from a model's refusal and from its commentary before an answer. A `"correction"` has
    the role `"user"`, but adk-core writes it, to tell the model that an answer was invalid.
    """

    role: Role = attrs.field(validator=one_of(Role))
    """Whether a user or an assistant wrote the message."""
    text: str = attrs.field(validator=_text)
    """What the message says."""
    attachments: tuple[Media, ...] = attrs.field(default=(), kw_only=True, converter=_to_attachments)
    """The files that come with the message."""
    identity: str | None = attrs.field(default=None, kw_only=True, validator=_optional_text)
    kind: MessageKind = attrs.field(default="text", kw_only=True, validator=one_of(MessageKind))
    citations: tuple[Citation, ...] = attrs.field(default=(), kw_only=True, converter=_to_citations, repr=False)
    """The sources that support parts of `text`."""


@final
@attrs.frozen
class Thought(_Entry):
    """A model's reasoning. `payload` is opaque, and is sent only on the wire whose tag is `replay_compatibility`."""

    text: str = attrs.field(validator=_text)
    """The readable reasoning, or its summary. It may be empty."""
    identity: str | None = attrs.field(default=None, kw_only=True, validator=_optional_text)
    """The identity of the agent that reasoned."""
    payload: Json | None = attrs.field(
        default=None, kw_only=True, repr=False, hash=False, validator=attrs.validators.optional(json_object)
    )
    replay_compatibility: str | None = attrs.field(default=None, kw_only=True, validator=_optional_text)


def _accept_any(arguments: Any) -> Json:
    """Return the value unchanged. This lets `ToolCall` accept any type, which `__attrs_post_init__` then parses."""
    return arguments  # type: ignore[no-any-return]


@final
@attrs.frozen
class ToolCall(_Entry):
    """A tool call that the model asked for. `id` comes from the provider and may repeat, while `key` is unique.

    `arguments` may be given as a dict, as JSON text or as `None`, and is always a dict afterwards. If the given value
    is not a JSON object, `raw_arguments` holds it and `problem` says why. A call with a `problem` never runs.
    """

    id: str = attrs.field(validator=_text)
    name: str = attrs.field(validator=_text)
    """The name of the tool."""
    arguments: Json = attrs.field(factory=dict, converter=_accept_any, hash=False)
    identity: str | None = attrs.field(default=None, kw_only=True, validator=_optional_text)
    """The identity of the agent that made the call."""
    problem: str | None = attrs.field(default=None, kw_only=True, validator=_optional_text)
    raw_arguments: str | None = attrs.field(default=None, kw_only=True, repr=False, validator=_optional_text)

    def __attrs_post_init__(self) -> None:
        given: Any = self.arguments
        try:
            object.__setattr__(self, "arguments", _parse_arguments(given))
        except ValueError as error:
            object.__setattr__(self, "arguments", {})
            object.__setattr__(self, "problem", self.problem or str(error))
            if isinstance(given, str) or not jsonio.is_too_deep(given):
                object.__setattr__(self, "raw_arguments", given if isinstance(given, str) else jsonio.json_text(given))


def _parse_arguments(given: Any) -> Json:
    """Return a call's arguments as a dict, or raise `ValueError` with a reason that the model can read."""
    if isinstance(given, str):
        try:
            given = jsonio.decode(given) if given and not given.isspace() else None
        except ValueError as error:
            raise ValueError(f"the arguments are cut off or are not valid JSON ({error})") from None
    if given is None:
        return {}
    if not isinstance(given, (dict, Mapping)):
        raise ValueError("the arguments are not a JSON object")
    if jsonio.is_too_deep(arguments := dict(given)):
        raise ValueError(jsonio.TOO_DEEP)
    return arguments


def _to_content(content: Part | Iterable[Part]) -> Part | tuple[Part, ...]:
    if isinstance(content, Part):
        return content
    if isinstance(content, list | tuple) and all(isinstance(part, Part) for part in content):
        return tuple(content)
    parts = content if isinstance(content, list | tuple) else [content]
    wrong = next(type(part).__name__ for part in parts if not isinstance(part, Part))
    raise ConversationError(f"ToolResult.content must be text, Media or an Artifact, or a list of them, not {wrong}.")


@final
@attrs.frozen
class ToolResult(_Entry):
    """The result of a tool call.

    It answers the call whose key is `call_key`. If `call_key` is `None`, it answers an unanswered call whose id is
    `call_id`. The newest response is searched first, and each response from its start.
    """

    call_id: str = attrs.field(validator=_text)
    content: Part | tuple[Part, ...] = attrs.field(converter=_to_content)
    """What the model gets: text, media, an artifact, or several of these."""
    is_error: bool = attrs.field(default=False, kw_only=True, validator=is_a(bool))
    """Whether the model is told that the call failed."""
    trusted: bool = attrs.field(default=False, kw_only=True, validator=is_a(bool))
    """Whether the content is marked as trusted for the model."""
    call_key: str | None = attrs.field(default=None, kw_only=True, repr=False)

    @property
    def parts(self) -> tuple[Part, ...]:
        """The `content` as a tuple, even if it is a single part."""
        return self.content if isinstance(self.content, tuple) else (self.content,)


@final
@attrs.frozen
class Opaque(_Entry):
    """A part of a response that only its provider understands, such as a hosted tool's work. Only `wire` gets it."""

    wire: str = attrs.field(validator=_text)
    data: Json = attrs.field(repr=False, hash=False, validator=json_object)
    """The part, as the provider sent it."""
    identity: str | None = attrs.field(default=None, kw_only=True, validator=_optional_text)
    """The identity of the agent whose response it is in."""


Entry = Message | Thought | ToolCall | ToolResult | Opaque
"""Any item of a conversation's history."""
