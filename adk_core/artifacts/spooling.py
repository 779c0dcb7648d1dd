"""Turns the large texts of a result into artifacts."""

import attrs

from adk_core.conversation import Artifact, Part, ToolCall, ToolResult
from adk_core.values.request import Request, options_of


async def spooled(request: Request, call: ToolCall, result: ToolResult) -> ToolResult:
    options = options_of(request)
    if isinstance(result.content, str) and len(result.content) <= options.spool_threshold:
        return result
    parts: list[Part] = []
    for part in result.parts:
        if isinstance(part, str) and len(part) > options.spool_threshold:
            part = Artifact.from_text(part)
        if isinstance(part, Artifact) and part.data is not None:
            part = await options.spool_store.put(part)
        parts.append(part)
    return attrs.evolve(result, content=parts if isinstance(result.content, tuple) else parts[0])
