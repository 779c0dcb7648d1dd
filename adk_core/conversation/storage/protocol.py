"""The protocol of a conversation store, with the argument checks and errors that the stores share."""

import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import NamedTuple, Protocol

from adk_core.errors import ConflictError, StoreError


class ConversationStore(Protocol):
    """A store holds, for each conversation id, a list of text records that only grows.

    The rest is optional. `load_from(conversation_id, position)` returns `load(conversation_id)[position:]` without
    reading the earlier records. `delete(conversation_id)` removes a conversation. `list` may take the keywords
    `prefix`, `after` and `limit`. `list_recent` takes the same keywords and returns `SavedConversation`s, the most
    recently saved first. `watch(conversation_id)` does the work of `watch_conversation` without polling.
    `load_before(conversation_id, position, limit)` reads the last `limit` records before `position`, or before the end
    if that is `None`. It returns the position of the first of them, and the records.

    Media is stored inside the records, unless the class has two more methods. `append_with_media(conversation_id,
    position, record, media)` is `append` that also stores, in the same transaction, the files that `media_named`
    finds. `media` has their bytes by digest, except for files that the store should have already: raise `StoreError` if
    it lacks one. `append` must do the same with no bytes. `read_media(conversation_id, digest)` returns a file's bytes,
    or `None` if no record of that conversation names it.
    """

    async def load(self, conversation_id: str) -> Sequence[str]:
        """Return all of a conversation's records in order. A new id has none."""

    async def append(self, conversation_id: str, position: int, record: str) -> None:
        """Add a record, atomically and durably. Raise `ConflictError` unless exactly `position` records precede it."""

    def claim(self, conversation_id: str) -> AbstractAsyncContextManager[int | None]:
        """Return an async context manager that locks one id against every other claimant, in any process.

        Entering it raises `ConflictError` at once if the id is claimed. It yields the number of records, or `None` to
        have them loaded and counted. The claim of a process that dies must end.
        """

    async def list(self) -> Sequence[str]:
        """Return the ids of the stored conversations."""


class SavedConversation(NamedTuple):
    """A conversation's id and the time of its last save. A store's `list_recent` returns these."""

    id: str
    saved_at: datetime


_MEDIA = re.compile(r',"media":\[((?:"[0-9a-f]{64}",?)+)\]\}')
# In a JSON string these quotes would be escaped, but a call's arguments can match. So the pattern must not accept the
# id of a stored file, which has a colon: a conversation may read every file that it is recorded as using.
_ARTIFACT = re.compile(r'\{"type":"artifact","id":"([A-Za-z0-9_-]{1,64})"')


def artifacts_named(record: str) -> set[str]:
    """Return the ids of the artifacts that a record refers to, so that a store can delete the unused ones."""
    return set(_ARTIFACT.findall(record))


def media_named(record: str) -> set[str]:
    """Return the digests of the media that a record refers to, and that a store keeps apart from it."""
    # Only the record's own last key counts, since the rest may hold any JSON that a model wrote.
    start = record.rfind(',"media":[') if record.endswith('"]}') else -1
    listed = _MEDIA.fullmatch(record, start) if start > 0 else None
    return set(listed[1].replace('"', "").split(",")) if listed else set()


def check_store(store: object) -> None:
    """Raise `StoreError` unless `store` has the methods that a conversation needs."""
    name = type(store).__name__
    if not hasattr(store, "load"):
        raise StoreError(f"`store` must be a store, such as SQLiteStore(path), not {name}.")
    if getattr(store, "claim", None) is None:
        raise StoreError(
            f"`store` must have a `claim` method, which keeps two runs from using one conversation, and {name} has "
            'none. See "A store of your own" in docs/stores.md.'
        )


def check_id(conversation_id: object) -> None:
    """Raise `StoreError` if the id is `None`, which is reserved for a conversation that has no store."""
    if conversation_id is None:
        raise StoreError("A conversation's id must be text, not None.")


def check_page(prefix: str, after: str | None, limit: int | None) -> None:
    """Raise `StoreError` unless the arguments of a store's `list` are valid."""
    if not isinstance(prefix, str) or not isinstance(after, str | None):
        raise StoreError(f"`prefix` and `after` must be text, not {type(prefix).__name__} and {type(after).__name__}.")
    if limit is not None and (type(limit) is not int or not 0 <= limit < 2**63):
        raise StoreError(f"The limit of a list must be a whole number from 0, or None, not {limit!r:.40}.")


def check_recent_page(prefix: str, after: object, limit: int | None) -> None:
    """Raise `StoreError` unless the arguments of a store's `list_recent` are valid."""
    check_page(prefix, None, limit)
    match after:
        case None | (str(), datetime()):
            return
    raise StoreError(f"`after` must be the last SavedConversation of the page before, not {after!r:.80}.")


def check_position(position: int) -> None:
    if type(position) is not int or not 0 <= position < 2**63:
        raise StoreError(f"A position must be a whole number from 0, not {position!r:.40}.")


async def load_from(store: ConversationStore, conversation_id: str, position: int) -> Sequence[str]:
    """Return the records from `position` on, through the store's own `load_from` if it has one."""
    own = getattr(store, "load_from", None)
    return (await store.load(conversation_id))[position:] if own is None else await own(conversation_id, position)


async def load_before(
    store: ConversationStore, conversation_id: str, position: int | None, limit: int
) -> tuple[int, Sequence[str]]:
    """Return at least the last `limit` records before `position`, after the position of the first of them.

    A class that changes `load`, as to decrypt records, cannot use the `load_before` that it inherits or wraps.
    """
    for kind in type(store).__mro__:
        if "load_before" in vars(kind):
            return await store.load_before(conversation_id, position, limit)  # type: ignore[attr-defined,no-any-return]
        if "load" in vars(kind):
            break
    return 0, (await store.load(conversation_id))[:position]


def claimed_by_another(conversation_id: str) -> ConflictError:
    return ConflictError(
        f"The conversation {conversation_id!r:.200} is in another run or save. When that has ended, open it again."
    )


def changed_by_another(conversation_id: str) -> ConflictError:
    return ConflictError(
        f"Another writer has changed the conversation {conversation_id!r:.200} since it was opened. Open it again."
    )
