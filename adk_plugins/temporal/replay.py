"""Asks the agent's own loop what follows the stored steps, by running it over them again.

The replay is on a copy of the conversation, with every hook that has an effect answered from the store.
So the step limit, pauses, `should_continue` and typed output are the core's, and are not written twice.
"""

from collections.abc import Sequence
from typing import Any, TypeGuard

import attrs

from adk_core import (
    Agent,
    Conversation,
    Entry,
    Generation,
    MemorySpool,
    Message,
    Request,
    RunResult,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)


class _Stop(BaseException):
    """Not an `Exception`, so that a plugin's fallback does not take it for a failure."""


class _StopAtModel:
    @hookimpl(wrapper=True, tryfirst=True)
    def call_model(self) -> Any:
        raise _Stop
        yield


async def run_to_model(
    agent: Agent[Any], chat: Conversation, prompt: str | Message | None, deps: Any
) -> RunResult[Any] | None:
    """All that `run` does before its first model call. There is a result only if it ends sooner."""
    try:
        return await agent.run(prompt, conversation=chat, deps=deps, plugins=[_StopAtModel()])
    except _Stop:
        return None


class _Replay:
    def __init__(self, chat: Conversation, steps: Sequence[Generation], *, is_last: bool) -> None:
        self._steps = steps
        self._is_last = is_last
        self._results = {entry.call_key: entry for entry in chat.entries if isinstance(entry, ToolResult)}

    @hookimpl(tryfirst=True)
    def list_tools(self) -> list[Tool]:
        return []  # so that no call is held for approval again

    @hookimpl(tryfirst=True)
    def call_model(self, request: Request) -> Generation:
        if request.step > len(self._steps):
            raise _Stop
        return attrs.evolve(self._steps[request.step - 1], repairs=())

    @hookimpl(tryfirst=True)
    def adapt_tool_call_id(self, call_id: str) -> str:
        return call_id

    @hookimpl(tryfirst=True)
    def prepare_entry(self, entry: Entry) -> Entry:
        return entry

    @hookimpl(tryfirst=True)
    def call_tool(self, call: ToolCall) -> ToolResult:
        return self._results.get(call.key) or ToolResult(call.id, "The call has no result.", is_error=True)

    @hookimpl(tryfirst=True)
    def should_continue(self, request: Request) -> bool | None:
        if request.step < len(self._steps):
            return True
        return False if self._is_last else None

    @hookimpl(wrapper=True, tryfirst=True)
    def on_entry(self) -> Any:
        try:
            yield
        except _Stop:
            return


class _AlreadyAnnounced:
    """With the wrapper above, this keeps observers from hearing of an entry a second time."""

    @hookimpl(wrapper=True, tryfirst=True)
    def on_entry(self) -> Any:
        raise _Stop
        yield


async def replay(
    agent: Agent[Any], chat: Conversation, steps: Sequence[Generation], deps: Any, *, is_last: bool = False
) -> RunResult[Any] | Message | None:
    """The run's result if it ends with `steps`, as it does if `is_last`. Otherwise what to tell the model, if anything.

    Raises what the loop raises, such as `StepLimitError`.
    """
    first = next((step.entries[0].key for step in steps if step.entries), None)
    start = next((index for index, entry in enumerate(chat.entries) if entry.key == first), None)
    copy = Conversation(chat.entries[:start], memories=chat.memories, retrievables=chat.retrievables)
    before = len(copy.entries)
    plugins = [_Replay(chat, steps, is_last=is_last), _AlreadyAnnounced()]
    try:
        result = await agent.run(conversation=copy, deps=deps, plugins=plugins, options={"spool_store": MemorySpool()})
    except _Stop:
        last = copy.entries[-1]
        return last if len(copy.entries) > before and is_prompt(last) else None
    repairs = tuple(repair for step in steps for repair in step.repairs)
    return attrs.evolve(result, conversation=chat, pending=chat.pending, repairs=repairs)


def is_prompt(entry: Entry) -> TypeGuard[Message]:
    return isinstance(entry, Message) and entry.role == "user"
