"""The two activities. Temporal may deliver one again, even while it still runs, so each goes by the store.

If the store refuses a write before the work is done, the activity starts over. If after, what the work
gave is added to the conversation as it now is.
"""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from temporalio import activity

from adk_core import (
    Agent,
    ConflictError,
    Conversation,
    ConversationStore,
    Denial,
    Generation,
    RunResult,
    ToolResult,
)
from adk_plugins.temporal.failures import for_temporal
from adk_plugins.temporal.payloads import MODEL_ACTIVITY, TOOL_ACTIVITY, Call, Run
from adk_plugins.temporal.replay import is_prompt, replay, run_to_model
from adk_plugins.temporal.steps import Noting, stored_steps
from adk_plugins.temporal.writing import Writing

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True, repr=False)
class Activities:
    agent: Agent[Any]
    store: ConversationStore
    deps: Any
    _locks: WeakValueDictionary[str, asyncio.Lock] = dataclasses.field(default_factory=WeakValueDictionary)

    @activity.defn(name=MODEL_ACTIVITY)
    async def call_model(self, run: Run) -> Run:
        """Make the run's next model call, or find that it needs none."""
        return await self._attempt(run.conversation_id, lambda writing: self._call_model(writing, run))

    @activity.defn(name=TOOL_ACTIVITY)
    async def call_tool(self, call: Call) -> bool:
        """Run one call if it may run. True if it waits for a decision."""
        return await self._attempt(call.conversation_id, lambda writing: self._call_tool(writing, call))

    async def _attempt(self, conversation_id: str, work: Callable[[Writing], Awaitable[_T | None]]) -> _T:
        """Do `work` on the stored conversation, again whenever it gives `None`."""
        beating = asyncio.create_task(_beat())
        lock = self._locks.setdefault(conversation_id, asyncio.Lock())
        try:
            while True:
                async with Writing(self.store, conversation_id, lock) as writing:
                    if (result := await work(writing)) is not None:
                        return result
        except Exception as error:
            failure = for_temporal(error)
        finally:
            beating.cancel()
            await asyncio.wait([beating])
        raise failure  # Out here it has no context, which Temporal would store with it.

    async def _call_model(self, writing: Writing, run: Run) -> Run | None:
        writing.let_others_write()
        chat = writing.chat
        steps = stored_steps(chat, run)
        if len(steps) > run.steps:
            return _after(run, steps[run.steps])
        if chat.pending:  # An earlier run left them.
            return dataclasses.replace(run, calls=[call.key for call in chat.pending])
        following = await replay(self.agent, chat, steps, self.deps) if steps else None
        if isinstance(following, RunResult):
            return dataclasses.replace(run, calls=[], is_done=True)
        if following is not None and not is_prompt(chat.entries[-1]):
            try:
                await run_to_model(self.agent, chat, following, self.deps)
            except ConflictError:
                if not await writing.was_refused():
                    raise
                return None
        return await self._generate(writing, run, steps)

    async def _generate(self, writing: Writing, run: Run, steps: list[Generation]) -> Run | None:
        chat, known, noting = writing.chat, len(writing.chat.entries), Noting(run, steps)

        def is_wanted(stored: Conversation) -> bool:
            if len(stored_steps(stored, run)) > run.steps:
                return False
            # A worker that was taken for lost may yet store its tool's result. Anything else is a stranger's.
            if not all(isinstance(entry, ToolResult) for entry in stored.entries[known:]):
                raise ConflictError(f"Another writer added to the conversation {chat.id!r:.80} during the run.")
            return True

        try:
            generation = await self.agent.generate(chat, step=run.steps + 1, deps=self.deps, plugins=[noting, writing])
        except ConflictError:
            if not await writing.was_refused():
                raise
            await writing.add(chat.entries[known:], is_wanted)
            return None
        if noting.outcome and not generation.entries:
            outcome = dataclasses.replace(noting.outcome, repairs=[])  # Their details may quote the conversation.
            run = dataclasses.replace(run, empty={**run.empty, str(run.steps + 1): outcome})
        return _after(run, generation)

    async def _call_tool(self, writing: Writing, call: Call) -> bool | None:
        chat, known = writing.chat, len(writing.chat.entries)
        if _is_answered(chat, call.key):
            return False
        decisions: dict[str, bool | Denial] = {}
        if _waits(chat, call.key):
            if call.decision is None:
                return True
            reason = call.decision.reason
            decisions[call.key] = call.decision.is_approved or (reason is not None and Denial(reason))
        try:
            keys = [] if decisions else [call.key]
            await self.agent.run_tools(chat, call_keys=keys, decisions=decisions, deps=self.deps, plugins=[writing])
        except ConflictError:
            if not await writing.was_refused():
                raise
            # Without a new entry, it was the note that the call has started that was refused, so nothing ran.
            await writing.add(chat.entries[known:], lambda stored: not _is_answered(stored, call.key))
            return None
        return _waits(chat, call.key)


async def _beat() -> None:
    timeout = activity.info().heartbeat_timeout
    while timeout:
        activity.heartbeat()
        await asyncio.sleep(timeout.total_seconds() / 4)


def _after(run: Run, step: Generation) -> Run:
    return dataclasses.replace(run, steps=run.steps + 1, calls=[call.key for call in step.tool_calls])


def _is_answered(chat: Conversation, key: str) -> bool:
    return any(isinstance(entry, ToolResult) and entry.call_key == key for entry in chat.entries)


def _waits(chat: Conversation, key: str) -> bool:
    return any(call.key == key for call in chat.pending)
