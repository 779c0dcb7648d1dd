"""The default of `parse_tool_calls`."""

from collections.abc import Sequence

from adk_core.conversation import Message, Thought, ToolCall
from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request


@hookimpl
async def parse_tool_calls(request: Request, text: str) -> Sequence[Message | Thought | ToolCall]:
    return []
