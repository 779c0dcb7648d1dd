"""Decides which calls may run, and runs them.

A call is noted as `"waiting"` or `"started"` in the same save that precedes anything else, and the
note goes when its result is stored. So after a crash a call is answered, or waits, or has an
unknown outcome, and no call runs twice.
"""

import logging
from collections.abc import Sequence

import anyio
import attrs

from adk_core import jsonio
from adk_core.artifacts.spooling import spooled
from adk_core.conversation import ToolCall, ToolResult
from adk_core.conversation.codec import CallState
from adk_core.conversation.entries import new_key
from adk_core.conversation.turns import Reply, Turns
from adk_core.errors import ApprovalError, ConversationError
from adk_core.loop.recording import prepared, record
from adk_core.loop.state import Decisions
from adk_core.tasks import resolved
from adk_core.tools.running import failure, find_tool
from adk_core.values.events import ApprovalRequested, ToolFinished, ToolStarted
from adk_core.values.request import Request
from adk_core.values.tool import Denial

_log = logging.getLogger("adk_core")


async def first_state(request: Request, call: ToolCall) -> CallState:
    tool = find_tool(request, call.name)
    needs_approval = tool is not None and call.problem is None and tool.needs_approval
    if callable(needs_approval):
        try:
            needs_approval = await resolved(needs_approval(jsonio.copy_json(call.arguments)))
        except Exception as error:
            _log.warning("needs_approval of %s raised %s, so the call waits", call.name, type(error).__name__)
            needs_approval = True
    return "waiting" if needs_approval else "started"


async def run_admitted(request: Request, calls: Sequence[ToolCall]) -> list[ToolResult]:
    """Run those of `calls` that are noted as started, and announce those that wait. Results are in call order."""
    states, run = request.conversation._open_calls, request._call.run
    waiting = [call for call in calls if states.get(call.key) == "waiting"]
    started = [call for call in calls if states.get(call.key) == "started"]
    results = (
        [await _run_one(request, call) for call in started] if len(started) < 2 else await _together(request, started)
    )
    for call in waiting:
        run.emit(ApprovalRequested(call))
    return results


async def _together(request: Request, calls: Sequence[ToolCall]) -> list[ToolResult]:
    results: dict[str, ToolResult] = {}
    errors: list[Exception] = []

    async def work(call: ToolCall) -> None:
        try:
            results[call.key] = await _run_one(request, call)
        except Exception as error:  # Kept from the task group, which would wrap it.
            errors.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for call in calls:
            group.start_soon(work, call)
    if errors:
        raise errors[0]
    return [results[call.key] for call in calls if call.key in results]


async def _run_one(request: Request, call: ToolCall) -> ToolResult:
    request._call.run.emit(ToolStarted(call))
    if call.problem is not None:
        return await _answer(request, call, failure(call, f"The tool did not run: {call.problem}.", trusted=True))
    return await _answer(request, call, await request.hooks.call_tool(call=call))


async def _answer(request: Request, call: ToolCall, result: ToolResult) -> ToolResult:
    if result.call_key != call.key:
        result = attrs.evolve(result, key=new_key(), call_id=call.id, call_key=call.key)
    result = await spooled(request, call, await prepared(request, result))
    await record(request, [result])
    request._call.run.emit(ToolFinished(call, result))
    return result


def _check(request: Request, decisions: Decisions, waiting: dict[str, ToolCall]) -> None:
    for key, decision in decisions.items():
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
    return results + await _start(request, dict.fromkeys(approved, "started"))


async def _start(request: Request, states: dict[ToolCall, CallState]) -> list[ToolResult]:
    request.conversation._open_calls.update({call.key: state for call, state in states.items()})
    await request.conversation.save()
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
        if state is None:
            states[call] = await first_state(request, call)
        elif state == "started" and tool is not None and tool.idempotent:
            states[call] = state
    return await _start(request, states)
