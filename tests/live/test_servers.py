"""Against real Ollama and llama.cpp servers that serve SmolLM2-135M-Instruct as the model `smol`."""

import dataclasses
import os
import subprocess
import sys
from typing import Literal

import pytest

from adk_core import Agent, Conversation, Message, TextDelta, ToolCall, ToolResult

SERVERS = {name: os.environ.get(f"ADK_LIVE_{name.upper()}") for name in ("ollama", "llamacpp")}
BATTERIES = {
    "openai": ("/v1", "max_output_tokens"),
    "openai-chat": ("/v1", "max_tokens"),
    "anthropic": ("", "max_tokens"),
}

pytestmark = pytest.mark.skipif(
    not all(SERVERS.values()), reason="needs real model servers at ADK_LIVE_OLLAMA and ADK_LIVE_LLAMACPP"
)


def live(battery, server="llamacpp", *, stream=True, **arguments):
    path, limit = BATTERIES[battery]
    options = {"base_url": SERVERS[server] + path, "temperature": 0, limit: 64, "stream": stream}
    return Agent(f"{battery}:smol", options=options, **arguments)


@pytest.fixture
def weather():
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        get_weather.asked.append(city)
        return "Sunny"

    get_weather.asked = []
    return get_weather


def examples():
    """A model this small calls a tool only after it has seen that done."""
    entries = []
    for number, city in enumerate(("Oslo", "Lima", "Cairo")):
        entries += [
            Message("user", f"What is the weather in {city}?"),
            ToolCall(f"call_{number}", "get_weather", {"city": city}),
            ToolResult(f"call_{number}", "Sunny"),
            Message("assistant", f"It is sunny in {city}."),
        ]
    return Conversation(entries)


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("battery", BATTERIES)
async def test_an_answer_streams(battery, server):
    async with live(battery, server) as agent, agent.stream("What is the capital of France?") as run:
        deltas = [event.text async for event in run if isinstance(event, TextDelta)]
    assert len(deltas) > 1 and "".join(deltas) == run.result.text and "Paris" in run.result.text
    assert run.result.usage.input_tokens and run.result.usage.output_tokens


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("battery", BATTERIES)
async def test_the_model_calls_a_tool_and_the_run_finishes(battery, stream, weather):
    async with live(battery, tools=[weather], stream=stream, max_steps=4) as agent:
        result = await agent.run("What is the weather in Paris?", conversation=examples())
    assert weather.asked == ["Paris"] and result.text


async def test_one_conversation_moves_through_three_batteries(weather):
    chat, cities = examples(), ["Paris", "Rome", "Madrid"]
    for battery, city in zip(BATTERIES, cities, strict=True):
        async with live(battery, tools=[weather], max_steps=4) as agent:
            assert (await agent.run(f"What is the weather in {city}?", conversation=chat)).text
        chat = Conversation.from_json(chat.to_json())
    assert weather.asked == cities


@dataclasses.dataclass
class Capital:
    city: Literal["Paris", "Rome"]
    is_large: bool


async def test_a_typed_answer_fits_its_schema_at_the_first_attempt():
    async with live("openai-chat", output_type=Capital, output_retries=0) as agent:
        assert isinstance((await agent.run("What is the capital of France?")).output, Capital)


@pytest.mark.parametrize("server", SERVERS)
def test_the_command_prints_the_answer(server):
    options = ["-o", f"base_url={SERVERS[server]}/v1", "-o", "temperature=0", "-o", "max_output_tokens=32"]
    command = [os.path.join(os.path.dirname(sys.executable), "adk-core"), "run", "-m", "openai:smol", *options]
    assert "Paris" in subprocess.check_output([*command, "What is the capital of France?"], text=True)
