"""Runs one call."""

import asyncio
import functools
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import anyio
import msgspec

from adk_core import jsonio
from adk_core.conversation import Artifact, Media, Part, ToolCall, ToolResult
from adk_core.hookspecs import hookimpl
from adk_core.jsonio import Json
from adk_core.tasks import resolved
from adk_core.tools.binding import binding_of
from adk_core.values.request import Request
from adk_core.values.tool import Tool, ToolContext

_log = logging.getLogger("adk_core")


def find_tool(request: Request, name: str) -> Tool | None:
    for tool in request.tools:
        if tool.name == name:
            return tool
    return None


def failure(call: ToolCall, text: str, *, trusted: bool = False) -> ToolResult:
    return ToolResult(call.id, text, is_error=True, trusted=trusted, call_key=call.key)


async def needs_approval(tool: Tool, call: ToolCall) -> bool:
    if not callable(tool.needs_approval):
        return bool(tool.needs_approval)
    try:
        return bool(await resolved(tool.needs_approval(jsonio.copy_json(call.arguments))))
    except Exception as error:
        _log.warning("needs_approval of %s raised %s, so the call needs it", call.name, type(error).__name__)
        return True


@hookimpl
async def render_tool_schema(request: Request, tool: Tool) -> Json:
    return tool.parameters


@hookimpl
async def call_tool(request: Request, call: ToolCall) -> ToolResult:
    tool = find_tool(request, call.name)
    if tool is None:
        offered = ", ".join(tool.name for tool in request.tools) or "none"
        return failure(call, f"There is no tool named {call.name!r:.100}. The tools are: {offered}.")
    if await _lacks_approval(request, tool, call):
        return failure(call, f"The tool did not run: this call to {tool.name!r} needs approval and has none.")
    deadline = None
    try:
        binding = binding_of(tool)
        try:
            arguments = binding.read(call.arguments)
        except ValueError as error:
            return failure(call, f"The arguments are invalid, so the tool did not run: {error}")
        for name in binding.context_names:
            arguments[name] = ToolContext(request.deps, call, request)
        if tool.timeout is None:
            return _result(tool, call, await _invoke(tool, arguments, binding.is_async))
        # asyncio's, which cancels once: an anyio scope would also cancel the awaits of the tool's own clean-up.
        async with (deadline := asyncio.timeout(tool.timeout)):
            return _result(tool, call, await _invoke(tool, arguments, binding.is_async))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        if deadline is not None and deadline.expired():
            return failure(call, f"The tool timed out after {tool.timeout:g} s. Whether it had any effect is unknown.")
        _log.debug("Tool %s raised", tool.name, exc_info=True)
        return failure(call, f"The tool failed: {type(error).__name__}: {error}")


async def _lacks_approval(request: Request, tool: Tool, call: ToolCall) -> bool:
    """An override may change a call that was approved, but may not make one that needs approval of any other."""
    stored = request._call.running.get(call.key)
    if call is stored or not await needs_approval(tool, call):
        return False
    return stored is None or stored.name != call.name or not await needs_approval(tool, stored)


async def _invoke(tool: Tool, arguments: Json, is_async: bool) -> Any:
    if is_async:
        return await resolved(tool.handler(**arguments))
    work = functools.partial(tool.handler, **arguments)
    return await resolved(await anyio.to_thread.run_sync(work, abandon_on_cancel=True))


def _result(tool: Tool, call: ToolCall, value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    content: Part | list[Part]
    if isinstance(value, Part):
        content = value
    elif isinstance(value, list | tuple) and any(isinstance(part, Media | Artifact) for part in value):
        content = [part if isinstance(part, Part) else _as_json(part) for part in value]
    else:
        content = "" if value is None else _as_json(value)
    return ToolResult(call.id, content, trusted=tool.trusted, call_key=call.key)


def _as_json(value: Any) -> str:
    """The tool has done its work by now, so its result is never turned into a failure for its type."""
    try:
        return jsonio.json_text(msgspec.to_builtins(value, str_keys=True, enc_hook=_unusual))
    except (TypeError, ValueError, RecursionError):
        return str(value)


def _unusual(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else str(value)
