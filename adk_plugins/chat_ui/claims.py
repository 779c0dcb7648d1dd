"""How workers tell each other, through the store's claims, that a run is going on and that it is to stop.

Claims leave nothing in the store, and end when their process dies.

- The runs of a conversation are numbered, and a note has the latest number. A worker holds a claim for the number of
  each run that it has. Others try that claim, since trying the conversation's own can make a writer fail.
- Whoever wants a run to stop holds a second claim for its number until the run has ended, so a later run is never hit.
- It also holds one claim that all conversations share. A worker looks only at that one until it finds it held, however
  many runs it has.
"""

import asyncio
import contextlib
import hashlib
import os
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from adk_core import ConflictError, Conversation, ConversationStore
from adk_plugins.chat_ui.turns import PLUGIN_KEY

RETRY_SECONDS = 0.05

_RUN_NOTE = f"lasting.{PLUGIN_KEY}.run"  # With an older number, nobody could find the run that has just rewound.
_ANY_STOP = "chat-ui\tstop"  # These ids have a tab, so no chat id from a browser can equal one.


class RunNote(NamedTuple):
    """The number of a conversation's latest run, the worker that ran it, and a hash of its AG-UI run id."""

    number: int = 0
    worker: str = ""
    request: str = ""

    @classmethod
    def of(cls, chat: Conversation) -> "RunNote":
        return cls(*chat.notes.get(_RUN_NOTE, ()))

    def put_in(self, chat: Conversation) -> None:
        chat.notes[_RUN_NOTE] = list(self)


def _claim_id(kind: str, conversation_id: str, number: int) -> str:
    return f"chat-ui\t{kind}\t{number}\t{hashlib.sha256(conversation_id.encode()).hexdigest()}"


class RunClaims:
    """One worker's access to the claims of runs."""

    def __init__(self, store: ConversationStore) -> None:
        self._store = store
        self._token = os.urandom(4).hex()
        self._trying_stop = asyncio.Lock()  # Two tries at once would take each other for a request to stop.

    @property
    def worker(self) -> str:
        """An id of this worker. It has the process id, because servers fork after they have made the app."""
        return f"{self._token}{os.getpid():x}"

    def hold_run(self, conversation_id: str, number: int) -> AbstractAsyncContextManager[object]:
        return self._store.claim(_claim_id("run", conversation_id, number))

    async def is_running(self, conversation_id: str, number: int) -> bool:
        return number > 0 and await self.is_claimed(_claim_id("run", conversation_id, number))

    async def is_any_stop_asked(self) -> bool:
        return await self.is_claimed(_ANY_STOP)

    async def is_stop_asked(self, conversation_id: str, number: int) -> bool:
        async with self._trying_stop:
            return await self.is_claimed(_claim_id("stop", conversation_id, number))

    async def stop_run(self, conversation_id: str, number: int) -> None:
        """Ask the worker that has the run to stop it, and wait until the run has ended."""
        wanted = [_claim_id("stop", conversation_id, number), _ANY_STOP]
        async with contextlib.AsyncExitStack() as held:
            while True:
                for claim_id in wanted.copy():
                    with contextlib.suppress(ConflictError):  # Another request has it, or a worker is trying it.
                        await held.enter_async_context(self._store.claim(claim_id))
                        wanted.remove(claim_id)
                if not await self.is_running(conversation_id, number):
                    return
                await asyncio.sleep(RETRY_SECONDS)

    async def is_claimed(self, claim_id: str) -> bool:
        try:
            async with self._store.claim(claim_id):
                return False
        except ConflictError:
            return True
