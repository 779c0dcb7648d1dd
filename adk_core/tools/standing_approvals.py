"""Standing approvals: what `Allow(always=True)` lets run unasked in the rest of a conversation and its children.

They are stored in a note of the outermost conversation. One covers a tool with the same name, description and
parameters, so it does not pass to another tool of that name, or to one that its server has changed.
"""

import hashlib

from adk_core._util import jsonio
from adk_core.conversation import ToolCall
from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request
from adk_core.values.tool import Tool

_NOTE = "adk.allowed"


@hookimpl
async def approval_scope(request: Request, tool: Tool, call: ToolCall) -> str:
    return ""


async def describe_approval(request: Request, tool: Tool, call: ToolCall) -> dict[str, str]:
    """Return the standing approval that would cover `call`."""
    definition = hashlib.sha256(jsonio.canonical([tool.description, tool.parameters])).hexdigest()[:16]
    scope = await request.hooks.approval_scope(tool=tool, call=call)
    return {"tool": tool.name, "definition": definition, "scope": scope}


def add_standing_approval(request: Request, approval: dict[str, str]) -> None:
    notes = request.outermost.conversation.notes
    if approval not in (approvals := notes.get(_NOTE, [])):
        notes[_NOTE] = [*approvals, approval]


async def has_standing_approval(request: Request, tool: Tool, call: ToolCall) -> bool:
    approvals = request.outermost.conversation.notes.get(_NOTE)
    return approvals is not None and await describe_approval(request, tool, call) in approvals
