"""The wrapper through which an activity uses the store. It lets a run's activities overlap, and outlast an outage.

A read or write that fails is retried inside the activity, until it succeeds or the activity is cancelled. Temporal's
own retry would start the activity over, and so lose the response or the tool's result that is waiting to be stored.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from temporalio import activity

from adk_core import ConflictError, ConversationStore
from adk_core.battery import parse_json
from adk_plugins.temporal.failures import describe_safely, may_pass

_log = logging.getLogger("adk_core")
_T = TypeVar("_T")

_PAUSES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 10


class SharedStore:
    """A store for one copy of one conversation. It takes the real store's claim only for the length of each append.

    So parallel activities do not exclude each other, and none writes while a run outside Temporal has the conversation.
    """

    def __init__(self, store: ConversationStore) -> None:
        self._store = store
        self._records = 0

    @contextlib.asynccontextmanager
    async def claim(self, conversation_id: str) -> AsyncIterator[int]:
        yield self._records  # If the store has more records by now, the next append raises.

    async def load(self, conversation_id: str) -> Sequence[str]:
        records = await _retry(lambda: self._store.load(conversation_id))
        self._records = len(records)
        return records

    async def load_from(self, conversation_id: str, position: int) -> Sequence[str]:
        own = getattr(self._store, "load_from", None)
        if own is None:
            return (await self.load(conversation_id))[position:]
        records: Sequence[str] = await _retry(lambda: own(conversation_id, position))
        self._records = position + len(records)
        return records

    async def append(self, conversation_id: str, position: int, record: str) -> None:
        sent = 0

        async def append_once() -> None:
            nonlocal sent
            async with contextlib.AsyncExitStack() as held:
                await self._claim(conversation_id, held)
                sent += 1
                await self._store.append(conversation_id, position, record)

        async def append_unless_stored() -> None:
            may_be_stored = sent > 0  # An append that raised may have been stored all the same.
            try:
                await append_once()
            except ConflictError:
                if not (may_be_stored and await self._has_own_record(conversation_id, position, record)):
                    raise

        await _retry(append_unless_stored)
        self._records = position + 1

    async def _has_own_record(self, conversation_id: str, position: int, record: str) -> bool:
        """Return whether the store has `record` at `position`, and no other writer can have put it there.

        Two deliveries that start the same call write the same text, and only one of them may run the tool.
        """
        fields = parse_json(record)
        if not fields.get("entries") and ("open_calls" in fields or "open_call_edits" in fields):
            return False
        return record in (await SharedStore(self._store).load_from(conversation_id, position))[:1]

    async def read_media(self, conversation_id: str, digest: str) -> bytes | None:
        """Read a file that was saved outside an activity, such as a prompt's. An activity's records hold their own."""
        own = getattr(self._store, "read_media", None)
        data: bytes | None = None if own is None else await _retry(lambda: own(conversation_id, digest))
        return data

    async def list(self) -> Sequence[str]:
        return await self._store.list()

    async def _claim(self, conversation_id: str, held: contextlib.AsyncExitStack) -> None:
        """Take the real store's claim. A conflict makes the activity start over, so retry for a second first."""
        claim = self._store.claim
        for pause in _PAUSES:
            with contextlib.suppress(ConflictError):
                await held.enter_async_context(claim(conversation_id))
                return
            await asyncio.sleep(pause)
        await held.enter_async_context(claim(conversation_id))


async def _retry(work: Callable[[], Awaitable[_T]]) -> _T:
    """Return the result of `work`, and repeat it for as long as the store fails in a way that may pass."""
    pause = _FIRST_RETRY_SECONDS
    while True:
        try:
            return await work()
        except Exception as error:
            # A save cannot be interrupted, so it has to look for the cancellation itself.
            if not may_pass(error) or activity.is_cancelled():
                raise
            _log.warning("The store failed, and is tried again in %g s: %s", pause, describe_safely(error))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(activity.wait_for_cancelled(), pause)
        pause = min(pause * 2, _LONGEST_RETRY_SECONDS)
