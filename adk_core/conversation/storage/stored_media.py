"""Writes records that refer to their media by its SHA-256, and reads such records and their media.

- A store adds a record and its media in one transaction, so neither a crash nor a delete can separate them.
- A reference can only come from a record of the store, so knowing a file's hash gives nobody the file.
- A store without the two methods for media gets the bytes inside the record.
- Large amounts are hashed and encoded in a worker thread.
"""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import anyio

from adk_core import limits
from adk_core.conversation.entries import Entry, Message, ToolCall, ToolResult
from adk_core.conversation.ledger import Ledger
from adk_core.conversation.media import Media, MediaReference
from adk_core.conversation.storage import codec
from adk_core.conversation.storage.protocol import ConversationStore
from adk_core.conversation.summary import Summary
from adk_core.errors import StoreError


class Record(NamedTuple):
    """A record's text, with the bytes of the media that it refers to, as far as they are in memory."""

    text: str
    media: Mapping[str, bytes]

    async def append_to(self, store: Any, conversation_id: str, position: int) -> None:
        if self.media:
            await store.append_with_media(conversation_id, position, self.text, self.media)
        else:
            await store.append(conversation_id, position, self.text)


class _Source:
    """Reads the media of one stored conversation, each file once."""

    def __init__(self, store: ConversationStore, conversation_id: str) -> None:
        self.store = store
        self.conversation_id = conversation_id
        self._files: dict[str, bytes] = {}

    async def read(self, reference: MediaReference) -> bytes:
        if reference.digest not in self._files:
            what = f"The file {reference.digest} of the conversation {self.conversation_id!r:.200}"
            if (read_media := getattr(self.store, "read_media", None)) is None:
                raise StoreError(f"{what} cannot be read: {type(self.store).__name__} has no `read_media` method.")
            data = await read_media(self.conversation_id, reference.digest)
            if data is None:
                raise StoreError(f"{what} is not in the store. The conversation has been deleted, or is damaged.")
            if len(data) != reference.size:
                raise StoreError(f"{what} is damaged: it has {len(data)} bytes, not {reference.size}.")
            self._files[reference.digest] = data
        return self._files[reference.digest]

    def __deepcopy__(self, memo: object) -> "_Source":
        return self


def media_in(entries: Iterable[Entry], children: Iterable[codec.ChildChange] = ()) -> Iterator[Media]:
    """Yield the media of `entries`, and of the entries of `children` at any depth."""
    for entry in entries:
        if isinstance(entry, Message):
            if entry.attachments:
                yield from entry.attachments
        elif isinstance(entry, ToolResult) and not isinstance(entry.content, str):
            yield from (part for part in entry.parts if isinstance(part, Media))
    for child in children:
        yield from media_in(child.change.entries, child.change.children)


def media_for_open_calls(entries: Sequence[Entry], ledger: Ledger, summary: Summary | None) -> Iterator[Media]:
    """Yield the media that the model may have seen since `summary`, or none if no call is open."""
    if ledger.states() or _has_calls_in_latest_response(entries):
        yield from media_in(_entries_sent_with_summary(entries, summary))


def _has_calls_in_latest_response(entries: Sequence[Entry]) -> bool:
    """Return whether the latest response has calls. The ledger lacks those that have not been planned yet."""
    said = (entry for entry in reversed(entries) if entry.response_key and not isinstance(entry, ToolResult))
    _, latest = next(itertools.groupby(said, lambda entry: entry.response_key), (None, ()))
    return any(isinstance(entry, ToolCall) for entry in latest)


def _entries_sent_with_summary(entries: Sequence[Entry], summary: Summary | None) -> Iterator[Entry]:
    """Yield the entries from the summary's cut on, and the earlier messages that it keeps, newest first."""
    newest_first = reversed(entries)
    for entry in newest_first:
        yield entry
        if summary and entry.key == summary.before:
            kept = set(summary.kept)
            yield from (earlier for earlier in newest_first if earlier.key in kept)


def media_from(store: ConversationStore, conversation_id: str) -> AbstractContextManager[None]:
    """Return a context manager within which the records of this conversation can be read, with their references."""
    return codec.loading_media_from(_Source(store, conversation_id))


def is_readable_from(media: Media, store: ConversationStore, conversation_id: str) -> bool:
    """Return whether the bytes of `media` are in memory, or will be read from this conversation of `store`."""
    if media.reference is None:
        return True
    source = media.reference.source
    return isinstance(source, _Source) and source.store is store and source.conversation_id == conversation_id


async def write_record(store: ConversationStore, conversation_id: str, document: codec.Document) -> Record:
    """Return `document`, which comes from the conversation with this id, as a record for `store`.

    Media that refers to another conversation is loaded first, since that conversation may be deleted.
    """
    files = list(media_in(document.entries, document.children))
    is_by_reference = _stores_media(store) if files else False
    for media in files:
        if not (is_by_reference and is_readable_from(media, store, conversation_id)):
            await media.load()

    def write() -> Record:
        if not is_by_reference:
            return Record(codec.write(document), {})
        text = codec.write(document, by_reference=True)
        return Record(text, {media.digest: media.data for media in files if media.data and media.digest})

    size = sum(len(media.data or b"") for media in files)
    is_large = size > limits.BYTES_DECODED_ON_LOOP or len(document.entries) > limits.ENTRIES_LOADED_ON_LOOP
    return await anyio.to_thread.run_sync(write) if is_large else write()


def _stores_media(store: Any) -> bool:
    """Return whether `store` has the methods for media, and nothing has replaced its `append` without them.

    A subclass or wrapper that changes `append`, as to encrypt records, must not be bypassed.
    """
    append, with_media = store.append, getattr(store, "append_with_media", None)
    if not (inspect.ismethod(append) and inspect.ismethod(with_media)) or append.__self__ is not with_media.__self__:
        return False
    defined = next((vars(each) for each in type(append.__self__).__mro__ if "append" in vars(each)), None)
    return defined is not None and "append_with_media" in defined and hasattr(store, "read_media")
