"""Reports a tool's progress to the reader of a stream.

`context.emit` works in sync and async tools, and from any thread. It does nothing in a run that is not streamed.

It prints:

    {"type": "custom_event", "name": "progress", "data": {"call": "call_1", "done": 1}}
    {"type": "custom_event", "name": "progress", "data": {"call": "call_1", "done": 2}}
"""

import asyncio

from adk_core import Agent, CustomEvent, ToolCall, ToolContext
from adk_core.testing import ScriptedModel


def resize(files: list[str], context: ToolContext) -> str:
    """Resize pictures."""
    for done, _ in enumerate(files, 1):
        context.emit(CustomEvent("progress", {"call": context.call.id, "done": done}))
    return "resized"


async def main():
    model = ScriptedModel(ToolCall("call_1", "resize", {"files": ["a.png", "b.png"]}), "Done.")
    async with Agent("openai:gpt-6.1-sol", tools=[resize], plugins=[model]).stream("Resize them.") as run:
        async for event in run:
            if isinstance(event, CustomEvent):
                print(event.to_json())


if __name__ == "__main__":
    asyncio.run(main())
