"""Runs one tool call: the default of `call_tool`.

Whatever goes wrong in a tool, including invalid arguments and a timeout, becomes an error result for the model. Only
`StillOpen`, `AwaitsResult`, `Pause`, `EndsRun` and a cancellation reach the loop. None of them is an `Exception`, so
an override's `except Exception` does not catch them.
"""

import asyncio
import inspect
import logging
from typing import Any, NamedTuple

import attrs

from adk_core._util.jsonio import Json, json_text
from adk_core._util.tasks import maybe_await
from adk_core.conversation import ToolCall, ToolResult
from adk_core.conversation.entries import KIT
from adk_core.hookspecs import hookimpl
from adk_core.redaction.exception_text import describe_error, redacted_error
from adk_core.redaction.secret_settings import secrets_in
from adk_core.tools.approval import reason_not_to_run
from adk_core.tools.execution_state import Execution
from adk_core.tools.parameters import binding_of
from adk_core.tools.return_values import ResultConverter, TooLargeError, text_of_small_json
from adk_core.tools.threads import in_thread, threads
from adk_core.tools.tool_timeout import Timeout
from adk_core.tools.validation_timeout import validate_with_timeout
from adk_core.values.notices import is_call_stored
from adk_core.values.pause import Pause
from adk_core.values.request import Request, for_plugin, options_of
from adk_core.values.state_keys import EXECUTIONS, TOOL_PROVIDERS
from adk_core.values.tool import Tool
from adk_core.values.tool_context import ToolContext

_log = logging.getLogger("adk_core")


def find_tool(request: Request, name: str) -> Tool | None:
    """Return the tool called `name` among those that `request` offers, or `None`."""
    for tool in request.tools:
        if tool.name == name:
            return tool
    return None


def error_result(call: ToolCall, text: str, *, trusted: bool = False) -> ToolResult:
    """Return a result that answers `call` with the error message `text`."""
    return ToolResult(call.id, text, is_error=True, trusted=trusted, call_key=call.key)


def _exception_result(request: Request, call: ToolCall, error: BaseException) -> ToolResult:
    """Return the error result for an exception from a tool.

    Secrets are removed first, because libraries put URLs, headers and command lines into their exceptions.
    """
    options = options_of(request)
    secrets = secrets_in(url=options.base_url or "", headers={**options.headers, "api_key": options.api_key or ""})
    if _log.isEnabledFor(logging.DEBUG):
        _log.debug("Tool %s raised", call.name, exc_info=redacted_error(error, secrets))
    return error_result(call, f"The tool failed: {describe_error(error, secrets, public=json_text(call.arguments))}")


def invalid_arguments_result(call: ToolCall, error: Exception) -> ToolResult:
    """Return the error result for a call whose arguments failed validation."""
    return error_result(call, f"The arguments are invalid, so the tool did not run: {error}")


@hookimpl
async def render_tool_schema(request: Request, tool: Tool) -> Json:
    return tool.parameters


@hookimpl
async def call_tool(request: Request, call: ToolCall) -> ToolResult:
    tool = find_tool(request, call.name)
    if tool is None:
        offered = ", ".join(tool.name for tool in request.tools) or "none"
        return error_result(call, f"There is no tool named {call.name!r:.100}. The tools are: {offered}.")
    execution = EXECUTIONS.of(request).get(call.key)
    if execution is not None:
        execution.leave_overrides()
        if execution.external_result is not None:
            return attrs.evolve(execution.external_result, trusted=execution.external_result.trusted or tool.trusted)
    if reason := await reason_not_to_run(request, execution, tool, call):
        return error_result(call, f"The tool did not run: {reason.rstrip('.')}.")
    if not tool.external and (stubbed := await request.hooks.stub_tool_call(tool=tool, call=call)):
        if execution is not None:
            execution.finish()
        return stubbed
    try:
        binding = binding_of(tool)
        try:
            arguments = await validate_with_timeout(binding.read, call.arguments)
        except ValueError as error:
            return invalid_arguments_result(call, error)
        if tool.external:
            if execution is not None and execution.is_unchanged(call):
                raise AwaitsResult
            # The caller sees only the stored call, so a change that a plugin has made to it would be ignored.
            return error_result(call, "The tool did not run: a plugin cannot make or change an external call.")
        resumption = execution.take_resumption() if tool.pausable and execution is not None else None
        for name in binding.context_names:
            loop = asyncio.get_running_loop()
            own = for_plugin(request, TOOL_PROVIDERS.of(request).get(tool.name))
            arguments[name] = ToolContext(
                request.deps, call, own, resumption=resumption, loop=loop, was_stored=is_call_stored(request, call)
            )
        if binding.is_async:
            return await _run_with_timeout(request, tool, call, arguments, awaits=True)
        async with threads().places:
            return await _run_with_timeout(request, tool, call, arguments, awaits=False)
    except Pause:
        if tool.pausable and execution is not None and execution.call.name == call.name:
            raise
        reason = "a plugin made or redirected this call" if tool.pausable else "it is not declared with pausable=True"
        return error_result(call, f"The tool failed: it tried to pause, but {reason}.")
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        if execution is not None:
            execution.finish()
        return _exception_result(request, call, error)


async def _run_with_timeout(request: Request, tool: Tool, call: ToolCall, arguments: Json, awaits: bool) -> ToolResult:
    if tool.timeout is None:
        return await _invoke(request, tool, call, arguments, awaits)
    result = None
    timeout = Timeout(tool.timeout)
    with timeout:
        result = await _invoke(request, tool, call, arguments, awaits)
    if result is not None and not timeout.has_expired:
        return result
    notice = f"The tool timed out after {tool.timeout:g} s."
    if result is None:
        return error_result(call, f"{notice} Whether it had any effect is unknown.")
    # The tool blocked the event loop or swallowed the cancellation. Its result may be incomplete, but it may also be
    # the only record of what the tool did.
    notice += " It went on, and gave this, which may be incomplete:"
    content = f"{notice} {result.content}" if isinstance(result.content, str) else [notice, *result.parts]
    return ToolResult(call.id, content, is_error=True, call_key=call.key)


async def _invoke(request: Request, tool: Tool, call: ToolCall, arguments: Json, awaits: bool) -> ToolResult:
    """Call the handler, on the event loop if it `awaits` and otherwise in a thread, and convert what it returns."""
    execution = EXECUTIONS.of(request).get(call.key) or Execution(call)
    converter = None if awaits else ResultConverter()
    try:
        if converter is None:
            execution.begin()
            value = tool.handler(**arguments)
        else:
            value = await in_thread(_call_and_convert, tool, arguments, converter, execution)
        value = await maybe_await(value)
        execution.finish()
        if isinstance(value, _JsonText):
            return _value_result(request, tool, call, value.text, is_json=True)
        content = value if isinstance(value, str) else text_of_small_json(value)
        if content is not None:
            return _value_result(request, tool, call, content, is_json=content is not value)
        if isinstance(value, ToolResult):
            return value
        if isinstance(value, BaseException):
            return _exception_result(request, call, value)
        if converter is None or value is not converter:
            converter = ResultConverter()
            await converter.read_soon(value)
        parts = await converter.content()
    except TooLargeError as error:
        return error_result(call, f"The tool ran, but its result {error}.")
    finally:
        if converter is not None:
            converter.stop()
    if converter.has_escapes:
        request.report("bytes_escaped", f"Bytes from {tool.name!r} that are not UTF-8 are written as \\xNN.")
    return _value_result(request, tool, call, parts, is_json=True)


def _value_result(request: Request, tool: Tool, call: ToolCall, content: Any, *, is_json: bool) -> ToolResult:
    """Return the result for a handler's value. That of an inner call is marked, to tell 7 from "7"."""
    marks = {KIT: {"json": is_json}} if request.outer_calls else {}
    return ToolResult(call.id, content, trusted=tool.trusted, call_key=call.key, provider_data=marks)


class _JsonText(NamedTuple):
    """The JSON of a value that a synchronous handler has returned."""

    text: str


def _call_and_convert(tool: Tool, arguments: Json, converter: ResultConverter, execution: Execution) -> Any:
    """Call a synchronous handler and convert its value in one thread, since a cursor works only where it was made.

    Return `converter` if it holds the converted value. Otherwise return the text, result, exception or awaitable.
    """
    execution.begin()
    value = tool.handler(**arguments)
    if inspect.isawaitable(value):
        return value
    if not isinstance(value, str | ToolResult | BaseException):
        text = text_of_small_json(value)
        if text is None:
            converter.read(value)
        value = converter if text is None else _JsonText(text)
    execution.finish()
    return value


class StillOpen(BaseException):
    """Raised when a call has no result yet, because its child or one of its inner calls waits for a decision."""


class AwaitsResult(BaseException):
    """The call is to an external tool, so its result has to come from the run's caller."""


class EndsRun(BaseException):
    """Raised by a built-in tool to end the run with `error`, which goes to the run's caller and not to the model."""

    def __init__(self, error: Exception) -> None:
        self.error = error
