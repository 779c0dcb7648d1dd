"""Redacts keys in streamed text.

A key may be split between deltas, so the filter holds back the last word until it is complete. It changes only what
the reader of the stream sees. To check what is stored as well, use a guardrail.

It prints:

    Use [key] or [key]
"""

import asyncio
import re

from adk_core import Agent, ApprovalRequested, StepFinished, StepRestarted, TextDelta, ToolStarted, hookimpl
from adk_core.testing import ScriptedModel

KEY = re.compile(r"sk-\w+")


@hookimpl
async def filter_events(events):
    held = ""
    async for event in events:
        if isinstance(event, TextDelta):
            ready, space, held = (held + event.text).rpartition(" ")
            event = TextDelta(KEY.sub("[key]", ready + space))
        elif isinstance(event, StepRestarted):  # The step's text so far is discarded.
            held = ""
        elif held and isinstance(event, ToolStarted | ApprovalRequested | StepFinished):  # The response has ended.
            yield TextDelta(KEY.sub("[key]", held))
            held = ""
        if event != TextDelta(""):
            yield event


async def main():
    model = ScriptedModel("Use sk-12345678 or sk-abcdefgh")
    async with Agent("openai:gpt-6.1-sol", plugins=[filter_events, model]).stream("Which key?") as run:
        print("".join([event.text async for event in run if isinstance(event, TextDelta)]))


if __name__ == "__main__":
    asyncio.run(main())
