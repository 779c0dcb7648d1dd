"""Declares a hook that other plugins can implement: here, how often a run may call a tool.

It prints:

    ['Nothing new.', 'This tool is used up.']
"""

import asyncio

from adk_core import Agent, ToolCall, ToolResult, hookimpl, hookspec
from adk_core.testing import ScriptedModel


class Rations:
    @hookspec
    def ration(self, name):
        """How often a run may call this tool. With no answer, it is 10 times."""

    @hookimpl
    async def call_tool(self, request, call):
        used = request.state[self, call.name] = request.state.get((self, call.name), 0) + 1
        limit = await request.hooks.ration(name=call.name)
        if used > (10 if limit is None else limit):
            return ToolResult(call.id, "This tool is used up.", is_error=True)
        return None


@hookimpl
def ration(name):
    return 1 if name == "search" else None


def search() -> str:
    """Search the web."""
    return "Nothing new."


async def main():
    model = ScriptedModel(ToolCall("1", "search"), ToolCall("2", "search"), "I found nothing.")
    result = await Agent("openai:gpt-6.1-sol", tools=[search], plugins=[Rations, ration, model]).run("Any news?")
    print([entry.content for entry in result.conversation.entries if isinstance(entry, ToolResult)])


if __name__ == "__main__":
    asyncio.run(main())
