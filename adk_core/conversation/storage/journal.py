"""Saves one copy of a conversation to its store, and detects other writers.

- Every write is made under the store's claim: the run's claim, or else one taken for that write.
- A run begins only on a copy that has all of the store's records.
- An id may be deleted and used again, so the number of records does not prove that they are this copy's.
- A copy that is out of date stays out of date. A claim that is held by another writer does not make it so.
- A save that adds a summary is followed by a snapshot. If that is not written, the next save writes it.
- An append that raised may still have been stored. The store is checked before anything more is written.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
from collections.abc import AsyncIterator, Callable, Sequence

import attrs

from adk_core import limits
from adk_core._util.tasks import has_delayed_cancel, run_to_completion, wait_uninterrupted
from adk_core.conversation.storage import diff, loading, rewinds, snapshots
from adk_core.conversation.storage.codec import Document
from adk_core.conversation.storage.position import Position
from adk_core.conversation.storage.protocol import (
    ConversationStore,
    artifacts_named,
    changed_by_another,
    claimed_by_another,
    load_before,
    load_from,
)
from adk_core.conversation.storage.replay import Replay, replay_of
from adk_core.conversation.storage.stored_media import Record, is_readable_from, media_from, media_in, write_record
from adk_core.errors import ConflictError, StoreError

_NO_CHANGE = Document()
_RECORDS_TO_RECOGNISE = 16  # Without a limit, each save in a long series without entries would read them all.


@attrs.frozen
class _Write:
    """One record to append: its text, its parsed form, and the conversation's state after it."""

    record: Record
    change: Document
    state: Document
    # Whether finding `record` in the store proves that this copy wrote it. Two copies that start the same call write
    # the same text, and only one of them may run the tool.
    is_recognisable: bool


def _difference(position: Position, state: Document) -> Document:
    """Return the record of what `state` has beyond `position`, or `_NO_CHANGE`."""
    change = diff.between(position.state, state)
    if not change.entries and change == _NO_CHANGE:
        return _NO_CHANGE
    unsaved = (state.revisions or [])[len(position.state.revisions or ()) :]
    change = diff.with_revisions(change, unsaved, position.entries)
    return attrs.evolve(change, snapshot=position.snapshot) if position.snapshot else change


class _LockHolder:
    """The current holder of a journal's lock. Tasks on any event loop can wait until it has `ended`."""

    def __init__(self) -> None:
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ended.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
        self._context = contextvars.copy_context()

    async def wait(self) -> None:
        """Wait until the holder releases the lock.

        A cancelled waiter gives up after a short time with `StoreError`, unless the holder was cancelled too. So saves
        that are cancelled together are all written.
        """
        ended = asyncio.wrap_future(self.ended)
        try:
            while not (await asyncio.wait([ended], timeout=0.1))[0]:
                is_cancelled_too = self._context.copy().run(has_delayed_cancel, 0)
                if has_delayed_cancel(limits.STORE_LOCK_SECONDS_AFTER_CANCEL) and not is_cancelled_too:
                    raise StoreError("An earlier save of the conversation has not ended. Nothing was written.")
        finally:
            ended.cancel()


class Journal:
    """Tracks what the store already has, so that a save writes only what is new. Any thread or loop may use it."""

    def __init__(self, store: ConversationStore, conversation_id: str, position: Position, *, recent: bool) -> None:
        self.recent = recent  # whether the copy was opened with `recent=True`
        self.store = store
        self.conversation_id = conversation_id
        self.position = position  # It is replaced atomically, so any thread may read it.
        self._unconfirmed: list[_Write] = []  # failed appends at the next position
        self._conflict: str | None = None
        # Both are keyed by process id, since a forked process has neither its parent's claim nor its parent's tasks.
        self._claimant: int | None = None
        self._lock_holders: dict[int, _LockHolder] = {}

    @contextlib.asynccontextmanager
    async def claimed(self) -> AsyncIterator[None]:
        """Hold the store's claim. Raise `ConflictError` if another writer has it, or has written since this copy was
        opened.
        """
        async with contextlib.AsyncExitStack() as held:
            async with self._locked():
                records = await held.enter_async_context(self.store.claim(self.conversation_id))
                if records != self.position.records:
                    await self._compare_with_store()
                await self._check_not_replaced()
                if self._claimant == os.getpid():
                    raise claimed_by_another(self.conversation_id)
                self._claimant = os.getpid()
            try:
                yield
            finally:
                self._claimant = None
                if writing := self._lock_holders.get(os.getpid()):  # Another task's save may be relying on this claim.
                    await wait_uninterrupted(asyncio.wrap_future(writing.ended))

    async def save(self, state_since: Callable[[int], Document]) -> None:
        """Write what is new as one record. `state_since(n)` returns the conversation without its first `n` entries.

        A cancellation waits for the write. The store may give up early, but only if it is certain to have written
        nothing.
        """
        await run_to_completion(self._save(state_since))

    async def _save(self, state_since: Callable[[int], Document]) -> None:
        async with self._locked():
            if self._unconfirmed:
                await self._compare_with_store()
            write = await self._next_write(state_since)
            if write is None:
                return
            is_claimed = self._claimant == os.getpid()
            async with contextlib.nullcontext() if is_claimed else self.store.claim(self.conversation_id):
                if not is_claimed:
                    await self._check_not_replaced()
                while write and not await self._append(write):
                    write = await self._next_write(state_since)
                await self._write_snapshot_if_due(state_since)

    async def _write_snapshot_if_due(self, state_since: Callable[[int], Document]) -> None:
        position = self.position
        summaries = snapshots.count_summaries(position.state)
        if not position.state.summaries or (position.snapshot and position.snapshot.summaries == summaries):
            return
        state = self.stored_part(state_since(0))
        is_large = len(state.entries) > limits.ENTRIES_LOADED_ON_LOOP
        snapshot = await loading.run_decoder(
            lambda: snapshots.make_snapshot(state, position.records), is_large=is_large
        )
        if snapshot:
            await self._append(_Write(await self._to_record(snapshot), snapshot, position.state, True))

    def stored_part(self, whole: Document) -> Document:
        """Return the copy whose present contents are `whole`, as it was when it was last loaded or saved."""
        count = self.position.entries - (whole.omitted.entries if whole.omitted else 0)
        return attrs.evolve(self.position.state, entries=whole.entries[:count], omitted=whole.omitted)

    async def read_newer(
        self, store: ConversationStore, conversation_id: str, contents: Document, *, recent: bool, has_all_media: bool
    ) -> loading.Reading | None:
        """Return the records that a new copy needs besides this one's `contents`, or `None` if it must read anew.

        The new copy shares the entries of this one, so their media must not need another store.
        """
        if self.conversation_id != conversation_id:
            return None
        if not (has_all_media or self.store is store):
            files = media_in(contents.entries, contents.children)
            if not all(is_readable_from(media, store, conversation_id) for media in files):
                return None
        start = self.stored_part(contents)
        return await loading.read_newer(store, conversation_id, self.position, start, recent=recent)

    async def read_whole(self, state_since: Callable[[int], Document]) -> Replay:
        """Return the copy with its unsaved changes, and with everything that it has omitted."""
        position = self.position
        unsaved = _difference(position, state_since(position.entries))
        with media_from(self.store, self.conversation_id):
            replay = await loading.read_whole(self.store, self.conversation_id, position)
        replay.apply(unsaved)
        return replay

    async def rewind(self, key: str, state_since: Callable[[int], Document], install: Callable[[Replay], None]) -> None:
        """Write the record that goes back to before the entry `key`, and pass the rewound conversation to `install`.

        The caller holds the claim and has saved. If the write fails, the copy is unchanged and is out of date.
        """
        await run_to_completion(self._rewind(key, state_since, install))

    async def _rewind(
        self, key: str, state_since: Callable[[int], Document], install: Callable[[Replay], None]
    ) -> None:
        async with self._locked():
            position, snapshot = self.position, self.position.snapshot
            replay = replay_of(self.stored_part(state_since(0)))
            # A snapshot has no revisions, so going back past one takes the records before it.
            after_snapshot = state_since(snapshot.entries).entries if snapshot else ()
            if position.base and all(entry.key != key for entry in after_snapshot):
                with media_from(self.store, self.conversation_id):
                    replay = await loading.read_whole(self.store, self.conversation_id, position)
            change = rewinds.rewind_record(replay, key)
            replay.apply(change)
            change = attrs.evolve(change, snapshot=snapshot if snapshot and snapshot.entries <= replay.length else None)
            record = await self._to_record(change)
            try:
                await record.append_to(self.store, self.conversation_id, position.records)
            except BaseException:
                self._conflict = "A rewind of the conversation failed, and may have been stored. Open it again."
                raise
            install(replay)
            position = position.advanced(record.text, change, attrs.evolve(replay.to_document(), entries=[]))
            self.position = position if replay.omitted else attrs.evolve(position, base=None)
            await self._write_snapshot_if_due(state_since)

    async def copy_to(self, conversation_id: str, state: Document) -> None:
        """Store `state` under a new id. If the source is deleted meanwhile, the copy is whole or is not made."""
        record = await self._to_record(state)
        deleted = StoreError(f"The conversation {self.conversation_id!r:.200} has been deleted, and cannot be forked.")
        if await self._is_deleted():
            raise deleted

        async def copy() -> None:
            try:
                async with self.store.claim(conversation_id):
                    await record.append_to(self.store, conversation_id, 0)
            except ConflictError:
                raise ConflictError(f"A fork needs a new id, and {conversation_id!r:.200} is taken.") from None
            # The copy now protects the artifacts from deletion. If the source still exists, so do the artifacts.
            delete = getattr(self.store, "delete", None)
            if delete and artifacts_named(record.text) and await self._is_deleted():
                await delete(conversation_id)
                raise deleted

        # The source is not claimed: it may be in a run, and a fork must not make a run or another fork fail.
        await run_to_completion(copy())

    async def _is_deleted(self) -> bool:
        """Return whether the store lacks this copy's last records, or has others in their place."""
        position = self.position
        tail = position.tail[-_RECORDS_TO_RECOGNISE:]
        if not tail:
            return False
        start = position.records - len(tail)

        def match_tail(records: Sequence[str]) -> bool:
            return tuple(map(hash, records[: len(tail)])) == tail

        if match_tail(await load_from(self.store, self.conversation_id, start)):
            return False
        # A subclass that changes `load` and `append`, as to encrypt records, inherits a `load_from` that does not fit.
        return not match_tail((await self.store.load(self.conversation_id))[start:])

    async def _check_not_replaced(self) -> None:
        """Raise `ConflictError` if the conversation was deleted. The caller holds the claim, which blocks a delete."""
        if hasattr(self.store, "delete") and await self._is_deleted():
            self._conflict = f"The conversation {self.conversation_id!r:.200} has been deleted since it was opened."
            raise ConflictError(self._conflict)

    async def _next_write(self, state_since: Callable[[int], Document]) -> _Write | None:
        """Return the record of the unsaved changes, or `None` if there are none."""
        state = state_since(self.position.entries)
        change = _difference(self.position, state)
        if change is _NO_CHANGE:
            return None
        is_recognisable = bool(change.entries) or state.open_calls == self.position.state.open_calls
        return _Write(await self._to_record(change), change, attrs.evolve(state, entries=[]), is_recognisable)

    async def _to_record(self, document: Document) -> Record:
        return await write_record(self.store, self.conversation_id, document)

    async def _append(self, write: _Write) -> bool:
        """Append a record. Return `False` if an earlier append of this copy, which seemed to fail, is in its place."""
        index = self.position.records
        try:
            await write.record.append_to(self.store, self.conversation_id, index)
        except ConflictError as error:
            if self._unconfirmed:
                await self._compare_with_store()
            if self.position.records > index:
                return False
            self._conflict = str(error)
            raise
        except BaseException:
            if write not in self._unconfirmed:
                self._unconfirmed.append(write)
            raise
        self._confirm(write)
        return True

    def _confirm(self, write: _Write) -> None:
        self.position = self.position.advanced(write.record.text, write.change, write.state)
        self._unconfirmed = []

    async def _compare_with_store(self) -> None:
        """Raise unless the store has exactly this copy's records. An unconfirmed write that is found there is
        confirmed.
        """
        first, records = await load_before(self.store, self.conversation_id, None, 1)
        count = first + len(records)
        if count < self.position.records:
            raise StoreError(
                f"The store has {count} records of the conversation {self.conversation_id!r:.200}, "
                f"and had {self.position.records}: it is damaged, or they were deleted."
            )
        if count == self.position.records + 1:
            for write in self._unconfirmed:
                if write.is_recognisable and write.record.text == records[-1]:
                    self._confirm(write)
                    break
        if count != self.position.records:
            self._conflict = str(changed_by_another(self.conversation_id))
            raise ConflictError(self._conflict)

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Let one task at a time use the store. An `asyncio.Lock` would serve only one event loop."""
        process = os.getpid()
        mine = _LockHolder()
        while (current := self._lock_holders.setdefault(process, mine)) is not mine:
            await current.wait()
        try:
            if self._conflict is not None:
                raise ConflictError(self._conflict)
            yield
        finally:
            del self._lock_holders[process]
            mine.ended.set_result(None)
