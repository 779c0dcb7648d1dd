"""Decides which calls may run, and runs them.

A call is noted as waiting, started, or approved (and so started) in the same save that precedes anything else, and the
note goes when its result is stored. So after a crash a call is answered, or waits, or has an
unknown outcome, and no call runs twice.
"""

import asyncio
from collections.abc import Sequence

import attrs

from adk_core.artifacts.spooling import spooled
from adk_core.conversation import ToolCall, ToolResult
from adk_core.conversation.codec import CallState
from adk_core.conversation.entries import new_key
from adk_core.conversation.turns import Reply, Turns
from adk_core.errors import ApprovalError, ConversationError
from adk_core.loop.recording import prepared, record
from adk_core.loop.state import Decisions
from adk_core.tasks import to_the_end, wait_out
from adk_core.tools.running import failure, find_tool, needs_approval
from adk_core.values.events import ApprovalRequested, ToolFinished, ToolStarted
from adk_core.values.request import Request
from adk_core.values.tool import Denial


async def first_state(request: Request, call: ToolCall) -> CallState:
    tool = find_tool(request, call.name)
    if tool is not None and tool.needs_approval and call.problem is None and await needs_approval(tool, call):
        return "waiting"
    return "started"


async def run_admitted(request: Request, calls: Sequence[ToolCall]) -> list[ToolResult]:
    """Run those of `calls` that are noted as started, and announce those that wait. Results are in call order."""
    states, run = request.conversation._open_calls, request._call.run
    waiting = [call for call in calls if states.get(call.key) == "waiting"]
    started = [call for call in calls if states.get(call.key) in ("started", "approved")]
    results = (
        [await _run_one(request, call) for call in started] if len(started) < 2 else await _together(request, started)
    )
    for call in waiting:
        run.emit(ApprovalRequested(call))
    return results


async def _together(request: Request, calls: Sequence[ToolCall]) -> list[ToolResult]:
    """Plain tasks, each cancelled once. A task group wraps errors, and anyio's cuts a tool's clean-up short."""
    tasks = [asyncio.create_task(_run_one(request, call)) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if not all(task.done() for task in tasks):
            await wait_out(asyncio.gather(*tasks, return_exceptions=True))


async def _run_one(request: Request, call: ToolCall) -> ToolResult:
    request._call.run.emit(ToolStarted(call))
    if call.problem is not None:
        return await _answer(request, call, failure(call, f"The tool did not run: {call.problem}.", trusted=True))
    request._call.running[call.key] = call
    answering = _answer(request, call, await request.hooks.call_tool(call=call))
    # The tool has done its work, so a cancel must not lose the result while a plugin is preparing it.
    return await (answering if "prepare_entry" in request._call.chains.plain else to_the_end(answering))


async def _answer(request: Request, call: ToolCall, result: ToolResult) -> ToolResult:
    if result.call_key != call.key:
        result = attrs.evolve(result, key=new_key(), call_id=call.id, call_key=call.key)
    result = await spooled(request, call, await prepared(request, result))
    await record(request, [result])
    request._call.run.emit(ToolFinished(call, result))
    return result


def _check(request: Request, decisions: Decisions, waiting: dict[str, ToolCall]) -> None:
    for key, decision in decisions.items():
        if key not in waiting and any(call.id == key for call in waiting.values()):
            raise ApprovalError(f"No call with the key {key!r:.80} is waiting. That is a call's id: use call.key.")
        if key not in waiting:
            raise ApprovalError(
                f"No call with the key {key!r:.80} is waiting: it is unknown or already decided. "
                f"The keys that wait are {list(waiting)}."
            )
        if not isinstance(decision, bool | Denial):
            raise ApprovalError(f"A decision is True, False or Denial(reason), not {type(decision).__name__}.")
        if decision is True and find_tool(request, waiting[key].name) is None:
            raise ApprovalError(f"The call to {waiting[key].name!r} is approved, but this agent has no such tool.")


async def decide(request: Request, decisions: Decisions, *, deny_the_rest: bool = False) -> list[ToolResult]:
    """Apply decisions to the calls that wait, and run those that are approved."""
    conversation = request.conversation
    waiting = {call.key: call for call in conversation.pending}
    _check(request, decisions, waiting)
    results = []
    for key, call in waiting.items():
        decision = decisions.get(key)
        if decision is None and deny_the_rest:
            request.report("approval_lapsed", f"A new prompt came first, so {call.name!r} is denied.", entry=call)
            await request._call.run.announce_repairs(request)
            decision = Denial("The user wrote a new message instead of approving it.")
        if decision is not None and decision is not True:
            reason = f" {decision.reason}" if isinstance(decision, Denial) else ""
            denied = failure(call, f"The call was denied and did not run.{reason}", trusted=True)
            results.append(await _answer(request, call, denied))
    approved = [call for key, call in waiting.items() if decisions.get(key) is True]
    return results + await _start(request, dict.fromkeys(approved, "approved"))


async def _start(request: Request, states: dict[ToolCall, CallState]) -> list[ToolResult]:
    conversation = request.conversation
    before = dict(conversation._open_calls)
    conversation._open_calls.update({call.key: state for call, state in states.items()})
    try:
        await conversation.save()
    except BaseException:
        conversation._open_calls = before  # Nothing has run, so no decision is used up.
        raise
    return await run_admitted(request, list(states))


async def run_latest(request: Request, keys: Sequence[str] | None) -> list[ToolResult]:
    """Run the calls that the conversation ends with, or those of them that have `keys`."""
    turns = Turns(request.conversation.entries).turns
    reply = turns[-1] if turns and isinstance(turns[-1], Reply) else None
    calls = {call.key: call for call in reply.calls} if reply else {}
    if unknown := [key for key in keys or () if key not in calls]:
        raise ConversationError(f"The latest response has no call with the key {unknown[0]!r:.80}.")
    states: dict[ToolCall, CallState] = {}
    for key, call in calls.items():
        if (reply and key in reply.results) or (keys is not None and key not in keys):
            continue
        state, tool = request.conversation._open_calls.get(key), find_tool(request, call.name)
        may_repeat = tool is not None and tool.idempotent
        if state is None or (state == "started" and may_repeat):
            states[call] = await first_state(request, call)
        elif state == "approved" and may_repeat:
            states[call] = state
    return await _start(request, states)
