"""The second half of a step: runs a response's tool calls and stores their results.

A call is *admitted* when its state in the ledger says that it has started. That state is saved before its tool begins.
A cancel or an error, wherever it lands, leaves each admitted call in one of three ways:

- Its tool never began. The call is withdrawn, so an approved call waits for approval again.
- Its tool was interrupted, or a plugin had a call that nobody had to approve. Its outcome is unknown.
- Its tool finished. Its result is stored, and the cancel waits for that.
"""

import asyncio
import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import attrs

from adk_core._util.tasks import run_to_completion, wait_uninterrupted
from adk_core.conversation import ApprovalReason, Artifact, ToolCall, ToolResult
from adk_core.conversation.approval_reasons import store_reasons
from adk_core.conversation.entries import new_key
from adk_core.conversation.ledger import Move
from adk_core.errors import PluginError, StoreError
from adk_core.loop.entry_writes import finalize_result, prepare_entry_for_storing, save_after_failure, store_entries
from adk_core.loop.pauses import store_question
from adk_core.tools.execute import AwaitsResult, EndsRun, StillOpen, error_result, find_tool, invalid_arguments_result
from adk_core.tools.execution_state import Execution
from adk_core.tools.parameters import binding_of
from adk_core.tools.validation_timeout import validate_with_timeout
from adk_core.values.events import ApprovalRequested, ToolFinished, ToolStarted
from adk_core.values.pause import Pause, Resumption
from adk_core.values.request import Request, options_of
from adk_core.values.state_keys import EXECUTIONS

_log = logging.getLogger("adk_core")

# How long a cancel waits for the overrides of `call_tool`, or for the spool, once a tool has finished.
_GRACE_SECONDS = 2


class Admission(NamedTuple):
    """The move that a call makes in the ledger. A call with a `result` gets that result, and no hook is called.

    An `external_result` comes from the run's caller. It passes the overrides of `call_tool` as a tool's result would.
    A `resumption` lets a paused tool go on. `reasons` say why a call is held.
    """

    call: ToolCall
    move: Move
    result: ToolResult | None = None
    external_result: ToolResult | None = None
    resumption: Resumption | None = None
    reasons: Sequence[ApprovalReason] = ()


async def plan_call(request: Request, call: ToolCall) -> Admission:
    """Decide whether a call whose turn has come starts or waits for approval."""
    tool = find_tool(request, call.name)
    if tool is None or call.problem is not None or not await request.hooks.requires_approval(tool=tool, call=call):
        return Admission(call, "start")
    try:
        await validate_with_timeout(binding_of(tool).read, call.arguments)
    except ValueError as error:
        # Nobody is asked about invalid arguments. No hook gets them either: it might repair them and run the call.
        return Admission(call, "start", invalid_arguments_result(call, error))
    except Exception:  # The tool's schema is at fault, which `call_tool` will report.
        _log.debug("The arguments of %s could not be checked", tool.name, exc_info=True)
    reasons = await request.hooks.explain_approval(tool=tool, call=call)
    if wrong := [type(each).__name__ for each in reasons if not isinstance(each, ApprovalReason)]:
        raise PluginError(f"explain_approval must return a list of ApprovalReason, not of {wrong[0]}.")
    return Admission(call, "hold", reasons=reasons)


def admit_calls(request: Request, admissions: Iterable[Admission]) -> None:
    """Make the moves in the ledger. The caller saves them, and must call `withdraw_calls` if that fails."""
    ledger = request.call_log.timeline.ledger
    for call, move, result, external_result, resumption, reasons in admissions:
        ledger.move(call.key, move)
        if reasons:
            store_reasons(request.call_log.notes, ledger, call.key, reasons)
        if move not in ("hold", "queue"):
            EXECUTIONS.of(request)[call.key] = Execution(
                call,
                is_repeat=move == "repeat",
                is_approved=ledger.state(call.key) == "approved",
                result=result,
                external_result=external_result,
                resumption=resumption,
            )


async def admit_and_run_calls(
    request: Request, admissions: Sequence[Admission], *, announces_pending: bool = True
) -> list[ToolResult]:
    """Admit calls that are already stored, and run those that do not have to wait."""
    calls = [admission.call for admission in admissions]
    admit_calls(request, admissions)
    try:
        await request.call_log.save()
    except BaseException:
        await withdraw_calls(request, calls)
        raise
    return await run_admitted_calls(request, calls, announces_pending=announces_pending)


async def run_admitted_calls(
    request: Request, calls: Sequence[ToolCall], *, announces_pending: bool = True
) -> list[ToolResult]:
    """Run those of `calls` that were admitted, and emit an event for each that waits. Results are in call order."""
    executions = EXECUTIONS.of(request)
    admitted = [executions[call.key] for call in calls if call.key in executions]
    try:
        results = [await _run_one(request, *admitted)] if len(admitted) == 1 else await _run_all(request, admitted)
    except BaseException:
        await withdraw_calls(request, calls)
        raise
    chat = request.call_log
    reasons = chat.approval_reasons if announces_pending and chat.timeline.ledger.states() else {}
    for call in calls:
        executions.pop(call.key, None)
        state = chat.timeline.ledger.state(call.key) if announces_pending else None
        child = chat.children.get(call.key) if state else None
        for pending in [call] if state in ("waiting", "external") else child.pending if child else ():
            request.emit(ApprovalRequested(pending, reasons=reasons.get(pending.key, ())))
    return list(filter(None, results))


async def withdraw_calls(request: Request, calls: Iterable[ToolCall]) -> None:
    """Undo the admission of each call whose tool never began, and save the conversation."""
    ledger = request.call_log.timeline.ledger
    for call in calls:
        execution = EXECUTIONS.of(request).pop(call.key, None)
        if execution is not None and not execution.may_have_run and ledger.state(call.key) is not None:
            ledger.move(call.key, "withdraw")
    await save_after_failure(request.call_log)


async def _run_all(request: Request, executions: Sequence[Execution]) -> list[ToolResult | None]:
    """Run calls concurrently. If one raises, the others still finish and are stored, and then its error is raised.

    These are plain tasks, each cancelled once. A task group wraps errors, and anyio's cuts a tool's clean-up short.
    """
    if not executions:
        return []
    tasks = [asyncio.create_task(_run_one(request, execution)) for execution in executions]
    try:
        await asyncio.wait(tasks)
        errors = [task.exception() for task in tasks if not task.cancelled()]
        if error := next(filter(None, errors), None):
            raise error
        return [task.result() for task in tasks]
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if not all(task.done() for task in tasks):
            await wait_uninterrupted(asyncio.gather(*tasks, return_exceptions=True))


async def _run_one(request: Request, execution: Execution) -> ToolResult | None:
    """Run a call and store its result. Return `None` if the call, or the child that it started, now waits."""
    on_cancel = functools.partial(_on_cancel, execution)
    return await run_to_completion(_call_and_store(request, execution), on_cancel=on_cancel)


async def _call_and_store(request: Request, execution: Execution) -> ToolResult | None:
    call = execution.call
    if execution.external_result is None:
        request.emit(ToolStarted(call))
    result = await _call_tool(request, execution)
    if result is None:
        return None
    with execution.preparing_result():
        result = await _prepare_result(request, call, result)
    return await _store_result(request, call, result)


def _on_cancel(execution: Execution, task: asyncio.Task[Any]) -> None:
    execution.cancel()
    if execution.has_finished:
        _cancel_after_grace(execution, task)
    else:
        task.cancel()


def _cancel_after_grace(execution: Execution, task: asyncio.Task[Any]) -> None:
    def end_grace() -> None:
        # A result cannot be stored without `prepare_entry`, so that is waited for. A spool or a save loses nothing.
        if execution.is_preparing_result:
            _cancel_after_grace(execution, task)
        else:
            task.cancel()

    timer = task.get_loop().call_later(_GRACE_SECONDS, end_grace)
    task.add_done_callback(lambda _: timer.cancel())


async def _call_tool(request: Request, execution: Execution) -> ToolResult | None:
    call = execution.call
    if call.problem is not None:
        return error_result(call, f"The tool did not run: {call.problem}.", trusted=True)
    if execution.result is not None:
        return execution.result
    execution.enter_overrides()
    try:
        return await request.hooks.call_tool(call=call)
    except StillOpen:
        return None
    except AwaitsResult:
        request.call_log.timeline.ledger.move(call.key, "delegate")
        await request.call_log.save()
        return None
    except Pause as pause:
        execution.finish()  # A cancel waits for the save, which alone lets the tool go on later.
        await store_question(request, call, pause)
        return None
    except EndsRun as signal:
        error = signal.error
    raise error


async def answer_without_running(request: Request, call: ToolCall, result: ToolResult) -> ToolResult:
    """Store `result` as the result of `call`, whose tool does not run."""
    result = await _prepare_result(request, call, result)
    try:
        return await _store_result(request, call, result)
    except asyncio.CancelledError:  # A cancel in the spool leaves the result appended but not saved.
        await save_after_failure(request.call_log)
        raise


async def _prepare_result(request: Request, call: ToolCall, result: ToolResult) -> ToolResult:
    if request.outer_calls and any(isinstance(part, Artifact) for part in result.parts):
        result = await _expand_artifacts(request, call, result)
    if result.call_key != call.key:
        result = attrs.evolve(result, key=new_key(), call_id=call.id, call_key=call.key)
    return await prepare_entry_for_storing(request, result)


async def _expand_artifacts(request: Request, call: ToolCall, result: ToolResult) -> ToolResult:
    """Return an inner call's result with the text of each artifact in the artifact's place.

    A model reads an artifact through queries, whose results pass `prepare_entry`. The tool that made an inner call
    reads the whole text, so that text has to pass the hook here.
    """
    parts = list(result.parts)
    spool = options_of(request).spool_store
    for index, part in enumerate(parts):
        if isinstance(part, Artifact):
            try:
                body = part.data if part.data is not None else await spool.read(part, 0, part.size)
            except Exception as error:  # The message of another library's error may hold a URL with a secret.
                why = error if isinstance(error, StoreError) else f"The spool raised {type(error).__name__}."
                return error_result(call, f"The tool ran, but its result cannot be read. {why}", trusted=True)
            parts[index] = body.decode(errors="replace")
    return attrs.evolve(result, content=parts if isinstance(result.content, tuple) else parts[0])


async def _store_result(request: Request, call: ToolCall, result: ToolResult) -> ToolResult:
    result = await finalize_result(request, call, result)
    await store_entries(request, [result])
    request.emit(ToolFinished(call, result))
    return result
