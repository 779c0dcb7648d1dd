"""The activities. Temporal may deliver one again, even while it still runs, so each reads its state from the store.

If the store rejects a save because of another writer, the work so far is added to the conversation as it now is, and
the activity starts over.

A child's many writes cannot be shared in that way, and calls in separate activities cannot run in order. So a step with
a child or a sequential tool is *joint*: one activity runs all its calls, on one copy of the conversation.
"""

import asyncio
import dataclasses
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from temporalio import activity

from adk_core import Agent, ConflictError, Conversation, ConversationStore, Entry, Progress, ToolCall, ToolResult
from adk_plugins.temporal.decisions import UserDecision, delete_results, fits, from_payloads
from adk_plugins.temporal.failures import for_temporal
from adk_plugins.temporal.payloads import MODEL_ACTIVITY, STEP_ACTIVITY, TOOL_ACTIVITY, Call, Decision, Run, Step
from adk_plugins.temporal.progress import is_joint, stored_progress
from adk_plugins.temporal.shared_store import SharedStore
from adk_plugins.temporal.writer import CURRENT_WRITER, ConversationCache, WorkerPlugin, Writer

_T = TypeVar("_T")
_Decisions = Mapping[str, UserDecision]

DEFAULT_CACHE_LIMIT = 200


class Activities:
    """The three activities of one agent's worker."""

    def __init__(
        self, agent: Agent[Any], store: ConversationStore, deps: Any, cache_limit: int = DEFAULT_CACHE_LIMIT
    ) -> None:
        self.agent = agent.with_plugins([WorkerPlugin()])
        self.store = store
        self.deps = deps
        self._cache = ConversationCache(cache_limit)

    @activity.defn(name=MODEL_ACTIVITY)
    async def call_model(self, run: Run) -> Run:
        """Make the run's next model call, if it needs one, and return the run with the calls that are due."""
        return await self._execute(run.conversation_id, {}, lambda writer, _: self._call_model(writer, run))

    @activity.defn(name=TOOL_ACTIVITY)
    async def call_tool(self, call: Call) -> bool:
        """Run one call if it may run, and return whether it waits for a decision."""
        payloads = {call.key: call.decision} if call.decision else {}
        return await self._execute(
            call.conversation_id, payloads, lambda writer, decisions: self._call_tool(writer, call, decisions)
        )

    @activity.defn(name=STEP_ACTIVITY)
    async def call_tools(self, step: Step) -> list[str]:
        """Run a joint step as far as it goes, and return the keys of the calls that wait, at any depth."""
        return await self._execute(
            step.run.conversation_id,
            step.decisions,
            lambda writer, decisions: self._call_tools(writer, step, decisions),
        )

    async def _execute(
        self,
        conversation_id: str,
        payloads: Mapping[str, Decision],
        work: Callable[[Writer, _Decisions], Awaitable[_T | None]],
    ) -> _T:
        """Do `work` on a new copy of the conversation until it returns something other than `None`."""
        heartbeats = asyncio.create_task(_send_heartbeats())
        cached = self._cache.get(conversation_id)
        try:
            decisions = await from_payloads(SharedStore(self.store), payloads)
            result = None
            while result is None:
                async with Writer(self.store, conversation_id, cached) as writer:
                    # The reference is weak because a connection holds on to the context that opened it.
                    token = CURRENT_WRITER.set(weakref.proxy(writer))
                    try:
                        result = await work(writer, decisions)
                    except Exception:
                        await writer.save_spending()
                        raise
                    finally:
                        CURRENT_WRITER.reset(token)
            await delete_results(self.store, payloads.values())
            return result
        except Exception as error:
            self._cache.discard(conversation_id)
            failure = for_temporal(error)
        finally:
            heartbeats.cancel()
            await asyncio.wait([heartbeats])
        raise failure  # Outside `except`, the failure has no `__context__` for Temporal to store.

    async def _call_model(self, writer: Writer, run: Run) -> Run | None:
        writer.release_lock()
        chat = writer.chat
        known = len(chat.entries)
        start = stored_progress(chat, run)
        if start.step > run.steps:  # An earlier delivery stored the response.
            return _with_latest_response(run, chat, start)
        began_without_prompt = not run.steps and not run.is_joint and start.prompt_key is None
        if began_without_prompt and _has_unfinished_child(chat):  # An earlier run left the child.
            return dataclasses.replace(run, calls=[], is_joint=True)
        try:
            progress = await self.agent.advance(chat, progress=start, deps=self.deps)
        except ConflictError:
            if not await writer.is_outdated():  # The conflict was in a plugin's own writes.
                raise
            own_keys = {entry.key for entry in chat.entries[known:]}

            def lacks_step(stored: Conversation) -> bool:
                return stored_progress(stored, run).step <= run.steps

            def has_foreign_entry(stored: Conversation) -> bool:
                return any(entry.key not in own_keys and _is_foreign(entry) for entry in stored.entries[known:])

            await writer.recover(start, lambda stored: lacks_step(stored) and not has_foreign_entry(stored))
            if lacks_step(writer.chat) and has_foreign_entry(writer.chat):
                raise ConflictError(
                    f"Another writer added to the conversation {chat.id!r:.80} during the run."
                ) from None
            return None
        if progress.stage == "finished":
            return dataclasses.replace(run, calls=[], is_done=True)
        if progress.stage != "responded":  # An earlier run left calls that wait. Others may be queued behind them.
            return dataclasses.replace(run, calls=[], is_joint=True)
        return _with_latest_response(run, chat, progress)

    async def _call_tool(self, writer: Writer, call: Call, decisions: _Decisions) -> bool | None:
        chat = writer.chat
        if _is_answered(chat, call.key):
            return False
        decisions = _applicable(chat, decisions)
        if _waits(chat, call.key) and not decisions:
            return True
        # Version 0.1 scheduled a call without its run, and gave every call the step 1.
        start = stored_progress(chat, call.run) if call.run else Progress(stage="responded", step=1)
        is_saved = await self._run_tools(writer, start, [] if decisions else [call.key], decisions)
        return _waits(chat, call.key) if is_saved else None

    async def _call_tools(self, writer: Writer, step: Step, decisions: _Decisions) -> list[str] | None:
        chat = writer.chat
        start = stored_progress(chat, step.run)
        if start.step > step.run.steps:  # Temporal gave up on this delivery, and the run has gone on without it.
            return []
        is_saved = await self._run_tools(writer, start, None, _applicable(chat, decisions))
        return [call.key for call in chat.pending] if is_saved else None

    async def _run_tools(self, writer: Writer, start: Progress, keys: list[str] | None, decisions: _Decisions) -> bool:
        """Call `Agent.run_tools`. Return `False` if a save was rejected, so that the activity has to start over."""
        try:
            await self.agent.run_tools(writer.chat, call_keys=keys, decisions=decisions, progress=start, deps=self.deps)
        except ConflictError:
            if not await writer.is_outdated():
                raise
            await writer.recover(start)
            return False
        return True


async def _send_heartbeats() -> None:
    timeout = activity.info().heartbeat_timeout
    while timeout:
        activity.heartbeat()
        await asyncio.sleep(timeout.total_seconds() / 4)


def _with_latest_response(run: Run, chat: Conversation, progress: Progress) -> Run:
    """Return `run` one step further, with the calls of the latest response."""
    response = [entry for entry in chat.entries if entry.response_key == progress.response_keys[-1]]
    calls = [entry.key for entry in response if isinstance(entry, ToolCall)]
    return dataclasses.replace(run, steps=run.steps + 1, calls=calls, is_joint=is_joint(chat, response, run))


def _applicable(chat: Conversation, decisions: _Decisions) -> _Decisions:
    """Return the decisions whose calls still wait for them. An earlier delivery may have applied the others."""
    external = {call.key for call in chat.external_calls}
    keys = [call.key for call in chat.pending if call.key in decisions]
    return {key: decisions[key] for key in keys if fits(decisions[key], awaits_result=key in external)}


def _is_foreign(entry: Entry) -> bool:
    """Return whether an entry is from outside the run. A slow delivery may still add a result or a tool's notice."""
    return not (isinstance(entry, ToolResult) or entry.provider_data.get("adk-core", {}).get("notice"))


def _has_unfinished_child(chat: Conversation) -> bool:
    return bool(chat.children.keys() - {entry.call_key for entry in chat.entries if isinstance(entry, ToolResult)})


def _is_answered(chat: Conversation, call_key: str) -> bool:
    for entry in reversed(chat.entries):
        if entry.key == call_key:
            break
        if isinstance(entry, ToolResult) and entry.call_key == call_key:
            return True
    return False


def _waits(chat: Conversation, call_key: str) -> bool:
    return any(call.key == call_key for call in chat.pending)
