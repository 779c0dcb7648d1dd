"""Within a run, each request begins with the whole of the one before."""

import asyncio
import hashlib
import itertools
import json
import random

import pytest

from adk_core import (
    Conversation,
    Memory,
    Message,
    Retrievable,
    StepFinished,
    ToolCall,
    ToolContext,
    hookimpl,
    tool,
)
from adk_core.testing import ServerReply
from tests.fakes import Signed, anthropic_messages, openai_responses
from tests.seeds import seeds

TRAILING = {"bucket_order": ["timeline", "standing_instructions", "memories", "retrievables"]}
CACHES = {"profile": {"caching": "automatic"}}
BINDS = {"profile": {"binds_reasoning": True}}
INLINE = {"profile": {"binds_reasoning": True, "takes_late_tools": True}}


async def fetch(size: int) -> str:
    """Fetch so many lines."""
    return "a fetched line\n" * size


async def remember(context: ToolContext, text: str) -> str:
    """Keep one thing in mind, or with no text nothing."""
    context.request.conversation.memories[:] = [Memory(text)] if text else []
    return "kept"


async def retrieve(context: ToolContext, size: int) -> str:
    """Add a passage."""
    context.request.conversation.retrievables.append(Retrievable("word " * size, trust_tier="third-party-public"))
    return "added"


@tool(deferred=True)
async def measure_tide(port: str) -> str:
    """The height of the water."""
    return "4 m"


@tool(deferred=True)
async def ring_bell() -> str:
    """Ring it."""
    return "dong"


TOOLS = [fetch, remember, retrieve, measure_tide, ring_bell]


def unmarked(value):
    if isinstance(value, list):
        return [unmarked(each) for each in value if not (isinstance(each, dict) and "cachePoint" in each)]
    if isinstance(value, dict):
        return {key: unmarked(each) for key, each in value.items() if key != "cache_control"}
    return value


def parts(body):
    """All the settings and then each turn."""
    body = unmarked(body)
    turns = body.pop(next(key for key in ("messages", "input", "contents") if key in body))
    return [body, *turns]


def breaks(bodies):
    pairs = enumerate(itertools.pairwise(map(parts, bodies)), 2)
    return [step for step, (before, after) in pairs if after[: len(before)] != before]


def signature(prefix):
    return "signed-" + hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()[:16]


def serve(server, fake, steps, *, binds=False):
    """With `binds`, reasoning is refused unless all that precedes it is as it was. Gives the bodies."""
    left = iter(steps)
    bodies = []

    def respond(received):
        bodies.append(received.json)
        sent = parts(received.json)
        assert fake.problems(received.json) == []
        for at, text in enumerate(map(json.dumps, sent)):
            assert not (binds and "signed-" in text and signature(sent[:at]) not in text), "stale reasoning"
        said = ["SUMMARY"] if "Write a summary" in json.dumps(sent[-1]) else next(left)
        return fake.reply(Signed(signature(sent)), *said)

    server.respond = respond
    return bodies


def calls(*pairs):
    return [[ToolCall(f"c{n}", name, arguments)] for n, (name, arguments) in enumerate(pairs)] + [["Done."]]


def random_steps(seed, length=12):
    chance = random.Random(seed)
    serial = itertools.count()

    def call():
        name, arguments = chance.choice(
            [
                ("fetch", {"size": chance.choice([1, 20, 2000])}),
                ("remember", {"text": chance.choice(["", "tea", "coffee"])}),
                ("retrieve", {"size": chance.choice([3, 4000])}),
                ("search_tools", {"query": chance.choice(["tide", "bell", "nothing"])}),
                ("measure_tide", {"port": "Cork"}),
                ("call_found_tool", {"name": "ring_bell", "arguments": {}}),
            ]
        )
        return ToolCall(f"c{next(serial)}", name, arguments)

    return [[call() for _ in range(chance.randint(1, 3))] for _ in range(length)] + [["Done."]]


def marked(fake):
    """Options under which the wire's cache is in use."""
    return {"prompt_caching": True} if "claude" in fake.MODEL else CACHES


async def causes(agent, chat=None, **call):
    async with agent.stream("Go.", conversation=chat or Conversation(), **call) as run:
        return [event.prefix_break async for event in run if isinstance(event, StepFinished)]


@pytest.mark.parametrize("seed", range(8))
async def test_whatever_happens_in_a_run_each_request_extends_the_one_before(fake, connect, server, seed):
    binds = seed % 2 == 1
    bodies = serve(server, fake, random_steps(seed), binds=binds)
    clock = itertools.count()
    instructions = [lambda request: f"It is {next(clock)} o'clock."] if seed % 4 > 1 else []
    options = TRAILING | marked(fake) | (BINDS if binds else {})
    agent = connect(fake, tools=TOOLS, system_prompt="Work.", standing_instructions=instructions, options=options)
    chat = Conversation([Message("user", "Hello."), Message("assistant", "Hi.")], memories=[Memory("milk")])
    assert await causes(agent, chat) == [None] * 13
    assert breaks(bodies) == []
    assert json.dumps(bodies[-1]).count("signed-") in (0, 12)


@pytest.mark.parametrize("seed", seeds(3))
async def test_the_render_cache_does_not_show_in_what_is_inserted(fake, connect, server, seed):
    @hookimpl
    def render_tool_schema():
        return None

    sent = []
    for plugins in ([], [render_tool_schema]):
        steps = [step for step in random_steps(seed, 20) if "2000" not in repr(step)]  # An artifact's id is random.
        serve(server, fake, ())
        server.add(*[fake.reply(*step) for step in steps])
        await connect(fake, tools=TOOLS, plugins=plugins, options=TRAILING | BINDS).run("Go.")
        sent.append(server.requests[-1].json)
    assert sent[0] == sent[1]


async def test_only_the_bucket_that_changed_is_sent_again_and_the_model_is_told_so(fake, connect, server):
    bodies = serve(server, fake, calls(("remember", {"text": "coffee"}), ("remember", {"text": ""})))
    agent = connect(fake, tools=[remember], standing_instructions=["RULE"], options=TRAILING | CACHES)
    result = await agent.run("Go.", conversation=Conversation(memories=[Memory("MILK")]))
    sent = json.dumps(bodies[-1])
    order = [
        "Go.",
        "RULE",
        "MILK",
        "c0",
        "memories given earlier are replaced",
        "c1",
        "memories given earlier are void",
    ]
    assert sorted(order, key=sent.index) == order
    assert sent.count("RULE") == 1
    assert "bucket_resent" in {repair.code for repair in result.repairs}


async def test_another_process_puts_the_buckets_in_the_same_place(fake, connect, server):
    serve(server, fake, calls(("fetch", {"size": 2000}), ("search_tools", {"query": "tide"}), ("fetch", {"size": 1})))
    chat = Conversation(memories=[Memory("MILK")])
    await connect(fake, tools=TOOLS, options=TRAILING | BINDS).run("Go.", conversation=chat)
    stored = Conversation.from_json(chat.to_json())
    stored = Conversation(stored.entries[: [entry.key for entry in chat.entries].index(last_result(chat)) + 1])
    stored.memories = chat.memories
    rendered = await connect(fake, tools=TOOLS, options=TRAILING | BINDS).render(stored)
    assert rendered.body == server.requests[-1].json


def last_result(chat):
    return [entry.key for entry in chat.entries if hasattr(entry, "call_key")][-1]


async def test_reasoning_that_the_next_prompt_makes_stale_is_dropped_and_never_refused(connect, server):
    fake = anthropic_messages
    serve(server, fake, calls(("fetch", {"size": 1})) * 2, binds=True)
    agent = connect(fake, tools=[fetch], options=TRAILING | BINDS)
    chat = Conversation(memories=[Memory("MILK")])
    assert await causes(agent, chat) + await causes(agent, chat) == [None, None, "trailing buckets", None]
    assert json.dumps(server.requests[-1].json).count("MILK") == 1
    assert "reasoning_dropped" in {repair.code for repair in (await agent.render(chat)).repairs}


async def test_a_cache_marker_covers_the_buckets(connect):
    agent = connect(anthropic_messages, options=TRAILING | {"prompt_caching": True})
    body = (await agent.render(Conversation([Message("user", "Go.")], memories=[Memory("MILK")]))).body
    last = body["messages"][-1]["content"][-1]
    assert "MILK" in last["text"]
    assert "cache_control" in last


@pytest.mark.parametrize("options", [CACHES, BINDS], ids=["caches", "binds"])
async def test_buckets_that_change_without_end_do_not_fill_the_window(fake, connect, server, options):
    steps = calls(*[("remember", {"text": f"NOTE {n} " + "x" * 300}) for n in range(12)])
    bodies = serve(server, fake, steps, binds=options is BINDS)
    agent = connect(
        fake, tools=[remember], plugins=[count_tokens], options=TRAILING | options | {"context_window": 4000}
    )
    result = await agent.run("Go.")
    assert "buckets_moved" in {repair.code for repair in result.repairs}
    assert json.dumps(bodies[-1]).count("NOTE") == 12 + 1  # in each call, and in the bucket


@hookimpl(pure=True)
def count_tokens(text):
    return len(text) // 4


@pytest.mark.parametrize("seed", seeds(4))
async def test_only_a_summary_breaks_the_prefix_and_its_own_request_reads_the_cache(fake, connect, server, seed):
    steps = [step for step in random_steps(seed, 60) if "retrieve" not in repr(step)]
    bodies = serve(server, fake, steps, binds=True)
    options = TRAILING | BINDS | {"context_window": 5000, "context_overflow": "summarise"}
    agent = connect(fake, tools=TOOLS, plugins=[count_tokens], options=options, max_steps=100)
    chat = Conversation(memories=[Memory("milk")])
    await agent.run("Go.", conversation=chat)
    asking = [at for at, body in enumerate(bodies) if "Write a summary" in json.dumps(body)]
    assert len(asking) == len(chat.summaries) > 0
    assert set(breaks(bodies)) <= {at + after for at in asking for after in (1, 2)}
    for at in asking:
        shared = parts(bodies[at])[:-1]
        assert parts(bodies[at - 1])[: len(shared)] == shared


async def test_a_model_that_keeps_no_prefix_gets_no_tool_that_it_does_not_need(fake, connect):
    async def sent(options, tools=(fetch,)):
        return json.dumps((await connect(fake, tools=tools, options=options).render(Conversation())).body)

    assert "artifact_" not in await sent({"profile": {"caching": "none"}})
    cannot_add = {"profile": {"caching": "automatic", "takes_late_tools": False}}
    assert "artifact_read" in await sent(cannot_add)
    assert "artifact_" not in await sent(cannot_add, [tool(fetch, spool=False)])
    assert "artifact_" not in await sent(cannot_add | {"context_window": 3_000, "context_overflow": "summarise"})


async def test_openai_gets_late_tools_after_the_result_that_brought_them(connect, server):
    steps = calls(("fetch", {"size": 2000}), ("search_tools", {"query": "tide"}), ("fetch", {"size": 2000}))
    bodies = serve(server, openai_responses, steps)
    await connect(openai_responses, tools=[fetch, measure_tide]).run("Go.")
    assert [each["name"] for each in bodies[-1]["tools"]] == ["fetch", "search_tools"]
    pairs = itertools.pairwise(bodies[-1]["input"])
    added = [(before["call_id"], item["tools"][0]["name"]) for before, item in pairs if "tools" in item]
    assert added == [("c0", "artifact_read"), ("c1", "measure_tide")]


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Invalid value: 'additional_tools'."},
        {"message": "Unsupported value.", "param": "input[3].type"},
        {"message": "Cannot determine type of 'item'"},
    ],
)
async def test_one_refusal_of_the_item_turns_it_off(connect, server, error):
    refused = []

    def respond(received):
        if b"additional_tools" in received.body:
            refused.append(received)
            return ServerReply({"error": error}, status=400)
        if b"function_call_output" in received.body:
            assert "artifact_read" in json.dumps(received.json["tools"])
            return openai_responses.reply("Done.")
        return openai_responses.reply(ToolCall("c", "fetch", {"size": 2000}))

    server.respond = respond
    agent = connect(openai_responses, tools=[fetch])
    assert "lesson_learnt" in {repair.code for repair in (await agent.run("Go.")).repairs}
    results = await asyncio.gather(*(agent.run("Go.") for _ in range(100)))
    assert {result.text for result in results} == {"Done."}
    assert len(refused) == 1


async def test_claude_gets_late_tools_in_a_system_turn_and_only_then_the_beta(connect, server):
    steps = calls(("fetch", {"size": 2000}), ("search_tools", {"query": "tide"}), ("fetch", {"size": 2000}))
    bodies = serve(server, anthropic_messages, steps, binds=True)
    options = INLINE | {"betas": ["mine"]}
    result = await connect(anthropic_messages, tools=[fetch, measure_tide], options=options).run("Go.")
    assert [each["name"] for each in bodies[-1]["tools"]] == ["fetch", "search_tools"]
    added = [
        (before["content"][0]["tool_use_id"], turn["content"][0]["tool"]["definition"]["name"])
        for before, turn in itertools.pairwise(bodies[-1]["messages"])
        if turn["role"] == "system"
    ]
    assert added == [("c0", "artifact_read"), ("c1", "measure_tide")]
    betas = [received.headers["anthropic-beta"] for received in server.requests]
    assert betas == ["mine", *["mine,inline-tools-2026-09-15"] * 3]
    assert not result.repairs


@pytest.mark.parametrize("seed", seeds(6))
async def test_claudes_system_turns_keep_the_prefix_until_a_summary(connect, server, seed):
    steps = [step for step in random_steps(seed, 50) if "retrieve" not in repr(step)]
    bodies = serve(server, anthropic_messages, steps, binds=True)
    options = TRAILING | INLINE | {"prompt_caching": True, "context_window": 5000, "context_overflow": "summarise"}
    agent = connect(anthropic_messages, tools=TOOLS, plugins=[count_tokens], options=options, max_steps=100)
    await agent.run("Go.", conversation=Conversation(memories=[Memory("milk")]))
    asking = [at for at, body in enumerate(bodies) if "Write a summary" in json.dumps(body)]
    assert asking and set(breaks(bodies)) <= {at + after for at in asking for after in (1, 2)}
    assert "tool_addition" in json.dumps(bodies[-1])


@pytest.mark.parametrize("policy", ["merge", "filler"])
@pytest.mark.parametrize("seed", range(6))
async def test_claudes_system_turn_has_a_valid_place_whatever_is_sent_of_the_history(connect, server, policy, seed):
    fake = anthropic_messages
    chance = random.Random(seed)
    serve(server, fake, calls(("fetch", {"size": 2000}), ("search_tools", {"query": "tide"})))
    options = TRAILING | INLINE | {"alternation_policy": policy, "prompt_caching": True}
    agent = connect(fake, tools=TOOLS, options=options)
    entries = list((await agent.run("Go.")).conversation.entries)
    for _ in range(3):
        entries.insert(chance.randrange(len(entries) + 1), Message(chance.choice(["user", "assistant"]), "Also."))

    @hookimpl
    def fit_context(entries):
        return [entry for entry in entries if chance.random() < 0.7]

    for _ in range(10):
        chat = Conversation(entries, memories=[Memory("MILK")])
        body = (await agent.render(chat, plugins=[fit_context])).body
        assert fake.problems(body) == []
        assert [json.dumps(body).count(f'"name": "{name}"') for name in ("artifact_read", "measure_tide")] == [1, 1]


@pytest.mark.parametrize(
    "message",
    [
        "tool_addition/tool_removal is not supported on this model",
        "Unexpected value(s) `inline-tools-2026-09-15` for the `anthropic-beta` header.",
        'messages: Unexpected role "system".',
        "messages.3.role: Input should be 'user' or 'assistant'",
    ],
)
async def test_one_refusal_of_claudes_system_turn_turns_it_off(connect, server, message):
    fake = anthropic_messages
    refused = []

    def respond(received):
        if b"tool_addition" in received.body:
            refused.append(received)
            return ServerReply({"error": {"type": "invalid_request_error", "message": message}}, status=400)
        assert "anthropic-beta" not in received.headers
        if b"tool_result" in received.body:
            assert "artifact_read" in json.dumps(received.json["tools"])
            return fake.reply("Done.")
        return fake.reply(ToolCall("c", "fetch", {"size": 2000}))

    server.respond = respond
    agent = connect(fake, model="anthropic:claude-sonnet-5-5", tools=[fetch])
    assert [(await agent.run("Go.")).text for _ in range(3)] == ["Done."] * 3
    assert len(refused) == 1


async def test_a_model_that_stands_in_gets_late_tools_in_its_own_way(connect, server):
    fake = anthropic_messages
    steps = calls(
        ("search_tools", {"query": "tide"}),
        ("call_found_tool", {"name": "measure_tide", "arguments": {"port": "Cork"}}),
        ("fetch", {"size": 2000}),
    )
    bodies = serve(server, fake, steps, binds=True)

    @hookimpl
    async def call_model(proceed):
        options = {"base_url": server.url, "api_key": "k", "stream": False} | BINDS
        return await proceed(model=fake.MODEL, options=options)

    await connect(openai_responses, tools=TOOLS, plugins=[call_model]).run("Go.")
    assert breaks(bodies) == []
    assert "4 m" in json.dumps(bodies[-1])


async def test_the_end_of_a_forced_choice_is_named_where_it_costs_the_cache(connect, server):
    serve(server, anthropic_messages, calls(("fetch", {"size": 1}), ("fetch", {"size": 1})))
    agent = connect(anthropic_messages, tools=[fetch], options={"tool_choice": "required", "prompt_caching": True})
    assert await causes(agent) == [None, "tool choice", None]
