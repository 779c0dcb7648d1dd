"""The tools that query artifacts."""

from adk_core.values.request import Request
from adk_core.values.tool import Tool

ARTIFACT_TOOL_NAMES: frozenset[str] = frozenset()


def forged_tools(request: Request) -> tuple[Tool, ...]:
    """The artifact tools, if the conversation has anything for them to query."""
    return ()
