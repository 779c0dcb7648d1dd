"""Caches a model's responses, and streams a cached one as if it were new.

An override of `call_model` need not emit deltas. The core emits any kind that the override has left out, such as a
call's arguments.

It prints:

    ['Lima ', 'is ', 'the ', 'capital.']
"""

import asyncio
import json
import re

from adk_core import Agent, Generation, Message, TextDelta, hookimpl
from adk_core.testing import ScriptedModel


class ResponseCache:
    def __init__(self):
        self.known = {}

    @hookimpl
    async def call_model(self, request, conversation, model, proceed):
        key = json.dumps([model, (await request.hooks.build_input(entries=conversation.entries)).body])
        if (hit := self.known.get(key)) is None:
            self.known[key] = await proceed()
            return self.known[key]
        for entry in hit.entries:
            if isinstance(entry, Message) and entry.kind != "refusal":
                for word in re.findall(r"\S+\s*|\s+", entry.text):
                    request.emit(TextDelta(word))
        return Generation(hit.entries, stop_reason=hit.stop_reason, model=hit.model)  # with no usage


async def main():
    agent = Agent("openai:gpt-6.1-sol", plugins=[ResponseCache, ScriptedModel("Lima is the capital.")])
    await agent.run("The capital of Peru?")
    async with agent.stream("The capital of Peru?") as run:
        print([event.text async for event in run if isinstance(event, TextDelta)])


if __name__ == "__main__":
    asyncio.run(main())
