"""A battery with no HTTP, for a model that runs in the process.

The model speaks Chat Completions, so everything but `open_reply` comes from the battery `openai-chat`.

It prints:

    three two one
"""

import asyncio

from adk_core import Agent, hookimpl
from adk_plugins import openai_chat


async def generate(messages):  # stands in for an inference engine
    for word in reversed(messages[-1]["content"].split()):
        yield word + " "


@hookimpl
async def open_reply(body):
    async for token in generate(body["messages"]):
        yield {"choices": [{"index": 0, "delta": {"content": token}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}


battery = openai_chat.battery.derive(hooks=[open_reply])


async def main():
    result = await Agent("local:mirror", batteries={"local": battery}).run("one two three")
    print(result.text.strip())


if __name__ == "__main__":
    asyncio.run(main())
