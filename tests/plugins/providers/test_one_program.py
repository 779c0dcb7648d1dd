"""One program runs on every named battery with only the model's name changed, and each battery conforms."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from adk_core import Agent, Conversation, Message, OptionsError, ToolCall, tool
from adk_core.dispatch import discovery
from adk_core.testing import ServerReply
from adk_plugins.fallback import Fallback
from tests.testing import suites
from tests.testing.suites import Anthropic, Bedrock, Chat, Gemini, Responses

PORTABLE = {
    "max_tokens": 3571,
    "temperature": 0.375,
    "top_p": 0.625,
    "stop_sequences": ["THE END"],
    "reasoning_effort": "low",
    "web_search": True,
}
SAMPLING = ("temperature", "top_p")
SEARCH = ("web_search",)
EFFORT = '"reasoning_effort": "low"'
THINKING = '"thinking": {"type": "enabled"}'


class Target(NamedTuple):
    suite: type  # knows the battery's wire
    lacks: tuple[str, ...]  # the portable options that the model cannot take together with the others
    sends: tuple[str, ...]  # how the request asks for the effort and for search


TARGETS = {
    "openai:gpt-5.4": Target(Responses, SAMPLING, ('"effort": "low"', '"type": "web_search"')),
    "azure:gpt-5.4": Target(Responses, SAMPLING, ('"effort": "low"', '"type": "web_search"')),
    "openai-chat:gpt-5.4": Target(Chat, SAMPLING + SEARCH, (EFFORT,)),
    "anthropic:claude-sonnet-4-6": Target(Anthropic, SAMPLING, ('"effort": "low"', '"name": "web_search"')),
    "bedrock:us.anthropic.claude-sonnet-4-6": Target(Bedrock, SAMPLING + SEARCH, ('"effort": "low"',)),
    "gemini:gemini-3.5-flash": Target(Gemini, (), ('"thinkingLevel": "LOW"', "googleSearch")),
    "vertex:gemini-3.5-flash": Target(Gemini, (), ('"thinkingLevel": "LOW"', "googleSearch")),
    "cerebras:gpt-oss-120b": Target(Chat, SEARCH, (EFFORT,)),
    "deepseek:deepseek-v4-pro": Target(Chat, SEARCH, (EFFORT, THINKING)),
    "fireworks:accounts/fireworks/models/gpt-oss-120b": Target(Chat, SEARCH, (EFFORT,)),
    "groq:openai/gpt-oss-120b": Target(Chat, (), (EFFORT, '"type": "browser_search"')),
    "mistral:mistral-large-latest": Target(Chat, SEARCH, (EFFORT,)),
    "moonshot:kimi-k3": Target(Chat, SAMPLING + SEARCH, (EFFORT,)),
    "openrouter:anthropic/claude-sonnet-4.6": Target(Chat, (), ('"reasoning": {"effort": "low"}', '[{"id": "web"}]')),
    "together:openai/gpt-oss-120b": Target(Chat, SEARCH, (EFFORT,)),
    "xai:grok-4.7": Target(Chat, SEARCH, (EFFORT,)),
    "zai:glm-5.3": Target(Chat, (), (EFFORT, THINKING, '"type": "web_search"')),
}


@dataclass
class Stock:
    item: str
    count: int


@tool
def count_stock(item: str) -> int:
    """Count the items in stock."""
    return 12


async def program(model, options, plugins=()):
    async with Agent(model, tools=[count_stock], output_type=Stock, options=options, plugins=plugins) as agent:
        return await agent.run("How many kettles are there?")


def act_as_the_model(server, model):
    """Make `server` call the tool and then answer, and return the options with which `model` reaches it."""
    suite = TARGETS[model].suite()
    steps = [ToolCall("call_1", "count_stock", {"item": "kettle"})]

    def respond(request):
        answer = {"item": "kettle", "count": 12}
        if not steps and b'"final_answer"' not in request.body:
            return suite.reply(json.dumps(answer), [], stream=True)
        return suite.reply("", [steps.pop() if steps else ToolCall("call_2", "final_answer", answer)], stream=True)

    server.respond = respond
    return {"base_url": server.url, "api_key": "key", **suite.options}


@pytest.mark.parametrize("model", TARGETS)
async def test_one_program_runs_with_every_portable_option_that_the_model_has(model, server):
    target, connection = TARGETS[model], act_as_the_model(server, model)
    options = {name: value for name, value in PORTABLE.items() if name not in target.lacks}
    for name in target.lacks:
        with pytest.raises(OptionsError, match=f"Option {name} cannot be used"):
            await program(model, connection | options | {name: PORTABLE[name]})

    result = await program(model, connection | options)

    assert result.output == Stock("kettle", 12)
    first, second = [each.json for each in server.requests]
    assert target.suite.fake.exchanges(second)[0][1:3] == ("count_stock", {"item": "kettle"})
    numbers = [str(options[name]) for name in ("max_tokens", *SAMPLING) if name in options]
    assert [text for text in (*numbers, *target.sends) if text not in json.dumps(first)] == []


@pytest.mark.slow
@pytest.mark.parametrize("model", TARGETS)
async def test_as_a_fallback_each_model_gets_all_the_options_and_reports_those_it_lacks(model, server):
    server.add(ServerReply({"error": {"message": "Overloaded."}}, status=503))
    first = {"base_url": server.url, "api_key": "key", "retry": {"max_attempts": 1}}
    fallback = Fallback((model, act_as_the_model(server, model)))
    result = await program("openrouter:a/b", first | PORTABLE, [fallback])
    assert result.output == Stock("kettle", 12)
    dropped = {repair.detail.split()[0] for repair in result.repairs if repair.code == "option_dropped"}
    assert dropped == set(TARGETS[model].lacks)


def test_every_named_provider_is_among_the_targets():
    points = discovery.entry_points(discovery.BATTERIES)
    named = {point.name for point in points if point.module.startswith("adk_plugins.providers.")}
    assert named - {model.partition(":")[0] for model in TARGETS} == set()


# The wires' own batteries run the suite in tests/testing/test_conformance.py.
WIRES = ("openai:", "openai-chat:", "anthropic:", "bedrock:", "gemini:")


@pytest.mark.slow
@pytest.mark.parametrize("model", [model for model in TARGETS if not model.startswith(WIRES)])
def test_each_named_provider_conforms(model):
    wire = TARGETS[model].suite
    # Media and native output vary by model. Every provider takes call ids.
    suite = type("Suite", (wire,), {"model": model, "features": {"call_ids"} & set(wire.features)})
    outcomes = {check: suites.outcome(suite, check) for check in suites.CHECKS}
    assert {check: str(raised) for check, raised in outcomes.items() if isinstance(raised, AssertionError)} == {}


@pytest.mark.parametrize(
    ("model", "effort", "fields"),
    [
        ("deepseek:deepseek-v4-pro", "none", {"thinking": {"type": "disabled"}}),
        ("moonshot:kimi-k2.6", "none", {"thinking": {"type": "disabled"}}),
        ("zai:glm-4.7", "high", {"thinking": {"type": "enabled"}}),
        ("zai:glm-5.2", "high", {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ("together:Qwen/Qwen3.5-9B", "none", {"reasoning": {"enabled": False}}),
        ("groq:llama-3.3-70b-versatile", "none", {}),
    ],
)
async def test_an_effort_is_spelt_as_the_model_takes_it(model, effort, fields):
    agent = Agent(model, options={"reasoning_effort": effort, "stream": False})
    body = (await agent.render(Conversation([Message("user", "Hi.")]))).body
    assert {name: body[name] for name in body.keys() - {"model", "messages", "stream"}} == fields


@pytest.mark.parametrize(
    ("name", "path", "field"),
    [
        ("azure", "/openai/v1/embeddings", "dimensions"),
        ("mistral", "/embeddings", "output_dimension"),
        ("openrouter", "/embeddings", "dimensions"),
    ],
)
async def test_a_provider_embeds_at_its_own_path_and_in_its_own_terms(name, path, field, server):
    server.add(ServerReply({"data": [{"index": 0, "embedding": [0.6, 0.8]}], "usage": {"prompt_tokens": 1}}))
    async with Agent(f"{name}:m", options={"base_url": server.url, "api_key": "key"}) as agent:
        assert (await agent.embed(["tea"], dimensions=2)).vectors == [[0.6, 0.8]]
    (sent,) = server.requests
    assert (sent.path, sent.json[field]) == (path, 2)


@pytest.mark.parametrize("name", ["cerebras", "deepseek", "moonshot", "xai"])
async def test_a_provider_without_embeddings_says_so_before_sending(name, server):
    async with Agent(f"{name}:m", options={"base_url": server.url, "api_key": "key"}) as agent:
        with pytest.raises(OptionsError, match="embed"):
            await agent.embed(["tea"])
    assert server.requests == []
