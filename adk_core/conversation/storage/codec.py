"""Reads and writes the JSON form of a conversation. `docs/stored-formats.md` lists the other formats.

A document is an ASCII JSON object with `"format": "adk-conversation"` and a `version`. It is a whole conversation, or a
store's *record*, which has only the changes of one save. An unknown key or a newer version is an error.

Version 1 has these keys:

- `entries`: objects with a `type` (`message`, `thought`, `tool_call`, `tool_result` or `opaque`) and the entry's
  fields, without those at their default. Media is in base64. An artifact has its `text`, unless a spool holds that.
  `provider_data["adk-core"]` is the kit's own, and `{"handoff": name}` there, on a result, puts that agent in charge.
- `memories` and `retrievables`: the whole lists.
- `refused_reasoning`: the keys of the thoughts and opaque entries that a provider has rejected.
- `open_calls`: the state of each unanswered call, by its key. `ledger.py` defines the states.

Version 2 adds corrections, citations, artifacts' previews, queued calls, the ids, dates and scores of memories and
retrievables, and these keys:

- `metadata`: the application's own object, always whole.
- `children`: the saves of children's conversations, in order. Each has the keys of a record, and the parent's `call`.
- `charges`: the fields of each `Charge`.
- `summaries`: each summary's `text`, the key of the entry that it comes `before`, and the keys of the `kept` messages.
- `memory_edits` and `retrievable_edits`: in a record, the new list, where `[start, stop]` is a slice of the old one.
- `open_call_edits`: in a record, the calls whose state changed, with `null` for a call that has closed.

Version 3 adds the key of the message that began a summary's `task`, and these keys:

- `notes`: plugins' notes. A record has those that changed, with `null` for a note that was removed.
- `progress`: each run's checkpoint by its `run_id`, as `checkpoints.py` describes.
- `rewind`, `revisions` and `denied`: in a record, what a rewind took back and what a later one needs.
- `is_snapshot`, `omitted` and `snapshot`: a *snapshot* is a record that repeats all that a run needs after a summary,
  with the counts and sums of what it omits. Later records name its position. A reader of all records skips snapshots.
- `media`: the last key of a record, which lists the hashes of the files that its entries hold as a `reference`.

This module uses the standard library's `json`, because msgspec cannot encode the lone surrogates that text may have.
"""

import base64
import contextlib
import contextvars
import functools
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, get_args

import attrs
import cattrs
from cattrs.gen import make_dict_unstructure_fn, override

from adk_core import limits
from adk_core._util import converters, jsonio
from adk_core._util.jsonio import Json
from adk_core.conversation.artifact import Artifact
from adk_core.conversation.entries import Entry, Message, Opaque, Part, Thought, ToolCall, ToolResult
from adk_core.conversation.ledger import CallState
from adk_core.conversation.media import Media, MediaReference, MediaSource, is_digest
from adk_core.conversation.memories import Memory, Retrievable
from adk_core.conversation.omitted import Omitted
from adk_core.conversation.storage.list_edits import Slice
from adk_core.conversation.summary import Summary
from adk_core.conversation.usage import Charge
from adk_core.errors import AdkError, ConversationError

FORMAT = "adk-conversation"
VERSION = 3  # This version is written. It and all earlier ones are read.

_TAGS: dict[type, str] = {
    Message: "message",
    Thought: "thought",
    ToolCall: "tool_call",
    ToolResult: "tool_result",
    Opaque: "opaque",
}
_ENTRY_TYPES = {tag: kind for kind, tag in _TAGS.items()}
_SNAPSHOT_START = f'{{"format":"{FORMAT}","version":{VERSION},"is_snapshot":true,'
_ENCODER = json.JSONEncoder(separators=(",", ":"))
# cattrs passes no arguments to its hooks, so `write` and `loading_media_from` reach them through these.
_referenced = contextvars.ContextVar[set[str] | None]("referenced", default=None)
_source = contextvars.ContextVar[MediaSource | None]("source", default=None)


@attrs.frozen
class Revision:
    """A change of the values that a rewind restores. It was made while the conversation had `at` entries.

    `summaries` is the number that were added. The other fields mean what they mean in a `Document`.
    """

    at: int
    progress: dict[str, Json] | None = None
    notes: Json | None = None
    summaries: int = 0
    memories: list[Memory] | None = None
    retrievables: list[Retrievable] | None = None
    memory_edits: list[Memory | Slice] | None = None
    retrievable_edits: list[Retrievable | Slice] | None = None


@attrs.frozen(kw_only=True)
class Rewind:
    """What a record takes back before its own changes apply.

    That is so many of the last `entries` and `summaries`, the progress of the `runs` with these ids, and the results of
    the `reopened` calls.
    """

    entries: int
    summaries: int = 0
    runs: list[str] = attrs.Factory(list)
    reopened: list[str] = attrs.Factory(list)


@attrs.frozen
class SnapshotPlace:
    """The position of a snapshot's `record`, and the numbers of `entries` and `summaries` when it was made."""

    record: int
    entries: int
    summaries: int


@attrs.frozen(kw_only=True)
class Document:
    """A whole conversation, or one record of a store, which has only the changes since the record before.

    A field that is `None` is unchanged. Only records have the `_edits` fields, which `diff.py` makes and applies.
    `revisions` and `denied`, the keys of the calls that a user denied, serve only a rewind. A record leaves them out
    where they follow from its other fields. A record with `omitted` is a snapshot (see `snapshots.py`), and each record
    names the latest `snapshot`.
    """

    entries: list[Any] = attrs.Factory(list)
    memories: list[Memory] | None = None
    retrievables: list[Retrievable] | None = None
    refused_reasoning: list[str] = attrs.Factory(list)
    open_calls: dict[str, CallState] | None = None
    metadata: Json | None = None
    notes: Json = attrs.Factory(dict)
    progress: dict[str, Json] = attrs.Factory(dict)
    charges: list[Charge] = attrs.Factory(list)
    summaries: list[Summary] = attrs.Factory(list)
    children: list[Any] = attrs.Factory(list)  # of `ChildChange`
    memory_edits: list[Memory | Slice] | None = None
    retrievable_edits: list[Retrievable | Slice] | None = None
    open_call_edits: dict[str, CallState | None] | None = None
    revisions: list[Revision] | None = None
    denied: list[str] = attrs.Factory(list)
    rewind: Rewind | None = None
    omitted: Omitted | None = None
    snapshot: SnapshotPlace | None = None

    @property
    def has_random_key(self) -> bool:
        """Whether the record holds a key, so that no other conversation can have a record with the same text."""
        return bool(self.entries or self.children)


@attrs.frozen
class ChildChange:
    """One save of a child's conversation. `call` is the key of the parent's call to the child."""

    call: str
    change: Document


def _write_part(part: Any) -> Any:
    if isinstance(part, str):
        return part
    if isinstance(part, tuple):
        return [_write_part(each) for each in part]
    if isinstance(part, Media):
        return {"type": "media", **_converter().unstructure(part)}
    fields = {"type": "artifact", "id": part.id, "size": part.size, "lines": part.lines, "kind": part.kind}
    if part.preview is not None:
        fields["preview"] = list(part.preview)
    return fields if part.data is None else fields | {"text": part.data.decode("utf-8", "surrogatepass")}


def _read_part(value: Any) -> Part:
    if isinstance(value, str):
        return value
    fields = dict(value) if isinstance(value, dict) else {}
    match fields.pop("type", None):
        case "media":
            return _converter().structure(fields, Media)
        case "artifact":
            text = _converter().structure(fields.pop("text", None), str | None)  # type: ignore[arg-type]
            artifact = _converter().structure(fields, Artifact)
            return artifact if text is None else attrs.evolve(artifact, data=text.encode("utf-8", "surrogatepass"))
    raise converters.Mismatch("expected text, media or an artifact")


def _read_content(value: Any, _: Any) -> Any:
    return tuple(map(_read_part, value)) if isinstance(value, list) else _read_part(value)


def _register_media(converter: cattrs.Converter) -> None:
    """Make the converter write and read a `reference` in place of the `data` of media that a store keeps apart."""
    always: Any = override(omit_if_default=False)
    omit: Any = override(omit=True)
    traits = {"trust_tier": always, "modality_hazard": always, "reference": omit}
    write_whole = make_dict_unstructure_fn(Media, converter, _cattrs_omit_if_default=True, **traits)
    write_rest = make_dict_unstructure_fn(Media, converter, _cattrs_omit_if_default=True, data=omit, **traits)

    def write_media(media: Media) -> Json:
        referenced = _referenced.get()
        if referenced is not None and (digest := media.digest):
            referenced.add(digest)
            return write_rest(media) | {"reference": {"sha256": digest, "size": media.size, "is_text": media.is_text}}
        if media.reference is not None:
            raise ConversationError("The conversation's media is not loaded. Await its `load_media()` first.")
        return write_whole(media)

    def read_reference(value: Any, _: Any) -> MediaReference:
        match value, _source.get():
            case _, None:
                raise converters.Mismatch("expected data, since only a store can refer to media")
            case {"sha256": digest, "size": int(size), "is_text": bool(is_text)}, source if is_digest(digest):
                return MediaReference(digest, size, is_text, source)
        raise converters.Mismatch("expected sha256, size and is_text")

    converter.register_unstructure_hook(Media, write_media)
    converter.register_structure_hook_func(lambda kind: kind == MediaReference | None, read_reference)


def _text_parser(parse: Any, what: str) -> Any:
    """Return a cattrs hook that parses a string with `parse`, and says that it expected `what` if that fails."""

    def hook(value: Any, _: Any) -> Any:
        try:
            return parse(value)
        except (TypeError, ValueError):
            raise converters.Mismatch(f"expected {what}") from None

    return hook


def _read_edit(value: Any, kind: Any) -> Any:
    if not isinstance(value, list):
        return _converter().structure(value, get_args(kind)[0])
    if list(map(type, value)) != [int, int]:
        raise converters.Mismatch("expected [start, stop]")
    return Slice(*value)


def _write_edit(piece: Any) -> Any:
    return [piece.start, piece.stop] if isinstance(piece, Slice) else _converter().unstructure(piece)


def _is_edit(kind: Any) -> bool:
    return kind in (Memory | Slice, Retrievable | Slice)


@functools.cache
def _converter() -> cattrs.Converter:
    converter = converters.make_converter()
    content = attrs.fields(ToolResult).content.type
    converter.register_structure_hook_func(lambda kind: kind == content, _read_content)
    converter.register_unstructure_hook_func(lambda kind: kind == content, _write_part)
    converter.register_structure_hook_func(_is_edit, _read_edit)
    converter.register_unstructure_hook_func(_is_edit, _write_edit)
    converter.register_structure_hook(datetime, _text_parser(datetime.fromisoformat, "an ISO 8601 time"))
    converter.register_unstructure_hook(datetime, datetime.isoformat)
    converter.register_structure_hook(bytes, _text_parser(lambda text: base64.b64decode(text, validate=True), "base64"))
    converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
    free_form = (Json, Json | None, dict[str, Json], dict[str, Json] | None)  # written as it is, not converted
    converter.register_unstructure_hook_func(lambda kind: kind in free_form, lambda value: value)
    _register_media(converter)
    always: Any = override(omit_if_default=False)
    # These fields are always written, so that changing their defaults cannot change what a stored value means.
    for kind, fields in {
        Retrievable: ("trust_tier",),
        **dict.fromkeys(_TAGS, ("key", "created_at")),
    }.items():
        overrides = dict.fromkeys(fields, always)
        hook: Any = make_dict_unstructure_fn(kind, converter, _cattrs_omit_if_default=True, **overrides)
        converter.register_unstructure_hook(kind, hook)
    return converter


def write_entry(entry: Entry) -> Json:
    return {"type": _TAGS[type(entry)], **_converter().unstructure(entry)}


def read_entry(value: Any, path: str) -> Entry:
    tag = value.get("type") if isinstance(value, dict) else None
    if not isinstance(tag, str) or tag not in _ENTRY_TYPES:
        raise ConversationError(f"The stored conversation is invalid. {path}: expected a type of {list(_ENTRY_TYPES)}")
    entry: Entry = _structure({key: item for key, item in value.items() if key != "type"}, _ENTRY_TYPES[tag], path)
    return entry


def _structure(value: Any, kind: type, path: str) -> Any:
    try:
        return _converter().structure(value, kind)
    except (*converters.INVALID, AdkError) as error:
        raise ConversationError(f"The stored conversation is invalid. {converters.explain(error, path)}") from None


def write(document: Document, *, by_reference: bool = False) -> str:
    """Return the document as JSON. Raise `ConversationError` if it is over the size limit.

    With `by_reference`, media is written without its bytes, and the JSON ends with the list of its hashes.
    """
    if by_reference:
        referenced: set[str] = set()
        context = contextvars.copy_context()
        context.run(_referenced.set, referenced)
        whole = context.run(write, document)
        return f'{whole[:-1]},"media":{_ENCODER.encode(sorted(referenced))}}}' if referenced else whole
    fields = _write_other_fields(document)
    mark = {"is_snapshot": True} if document.omitted else {}
    frame = _dump({"format": FORMAT, "version": VERSION, **mark, "entries": [], **fields})
    head, tail = frame.split("[", 1)
    pieces, size = [head, "["], len(frame)
    # The size is checked after each entry, so that a huge conversation fails before all of it is encoded.
    for index, entry in enumerate(document.entries):
        _check_size(size)
        pieces.append(("," if index else "") + _dump(write_entry(entry)))
        size += len(pieces[-1])
    _check_size(size)
    return "".join([*pieces, tail])


def _write_other_fields(document: Document) -> Json:
    """Return the JSON values of every field but the document's own entries."""
    fields: Json = _converter().unstructure(attrs.evolve(document, entries=[], children=[]))
    if document.children:
        fields["children"] = [
            {
                "call": each.call,
                "entries": list(map(write_entry, each.change.entries)),
                **_write_other_fields(each.change),
            }
            for each in document.children
        ]
    return fields


def _dump(value: Json) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError) as error:
        raise ConversationError(f"The conversation holds a value that is not JSON, as in metadata: {error}.") from None


def _check_size(size: int) -> None:
    if size > limits.STORED_CONVERSATION_BYTES:
        raise ConversationError(
            f"The conversation's JSON is over the limit of {limits.STORED_CONVERSATION_BYTES // limits.MIB} MiB. "
            "A durable spool_store keeps artifacts out of it."
        )


@contextlib.contextmanager
def loading_media_from(source: MediaSource) -> Iterator[None]:
    """Let the records that are read in this block refer to media, which is later loaded from `source`."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def read(text: str | bytes) -> Document:
    """Parse JSON of any supported version. Raise `ConversationError`, with the place, if it is invalid."""
    return _read_document(_parse(text), "$", limits.CHILD_DEPTH)


def read_without_entries(text: str) -> tuple[Document, list[Any]]:
    """Return a record without its entries, and their JSON values, each of which `read_entry` can read."""
    fields = _parse(text)
    entries = fields.pop("entries") if isinstance(fields.get("entries"), list) else []
    return _read_document(fields, "$", limits.CHILD_DEPTH), entries


def read_snapshot_place(record: str) -> SnapshotPlace | None:
    """Return the place of the snapshot that `record` names."""
    place = _parse(record).get("snapshot") if isinstance(record, str) and '"snapshot":' in record else None
    return None if place is None else _structure(place, SnapshotPlace, "$.snapshot")


def is_snapshot(record: str) -> bool:
    """Return whether `record` is a snapshot, without parsing it."""
    return isinstance(record, str) and record.startswith(_SNAPSHOT_START)


def _parse(text: str | bytes) -> Json:
    """Return the fields of a document, after checking its format and version."""
    if not isinstance(text, str | bytes):
        raise ConversationError(f"A stored conversation must be JSON text or bytes, not {type(text).__name__}.")
    _check_size(len(text))
    try:
        # The parser lets other threads run only while it calls a function that is written in Python.
        hook = (lambda value: value) if len(text) > limits.BYTES_DECODED_ON_LOOP else None
        fields = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, object_hook=hook)
    except RecursionError:
        raise ConversationError(f"The stored conversation is invalid: {jsonio.TOO_DEEP}.") from None
    except ValueError as error:
        raise ConversationError(f"The stored conversation is not valid JSON: {error}.") from None
    if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
        raise ConversationError(f'This JSON is not a stored conversation: it has no "format": "{FORMAT}".')
    version = fields.pop("version", None)
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ConversationError(
            f"The conversation has format version {version!r:.20}, and this adk-core reads versions 1 to {VERSION}. "
            "A version is a whole number, and a later one needs a newer adk-core."
        )
    fields.pop("is_snapshot", None)
    fields.pop("media", None)
    return fields


def _read_document(fields: Json, path: str, depth: int) -> Document:
    document: Document = _structure(fields, Document, path)
    # The lists are new, so their JSON values are replaced in place, which is faster than copying the document.
    for index, entry in enumerate(document.entries):
        document.entries[index] = read_entry(entry, f"{path}.entries[{index}]")
    for index, child in enumerate(document.children):
        place = f"{path}.children[{index}]"
        if not depth or not isinstance(child, dict) or not isinstance(call := child.pop("call", None), str):
            expected = "the key of a call" if depth else f"children at most {limits.CHILD_DEPTH} deep"
            raise ConversationError(f"The stored conversation is invalid. {place}: expected {expected}")
        document.children[index] = ChildChange(call, _read_document(child, place, depth - 1))
    return document
