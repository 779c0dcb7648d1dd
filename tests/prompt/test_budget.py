import gc
import itertools
import json
import random
import weakref

import attrs
import pytest

from adk_core import (
    Agent,
    ContextOverflowError,
    Conversation,
    Media,
    Memory,
    Message,
    Opaque,
    Retrievable,
    Thought,
    ToolCall,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.testing import ScriptedModel
from tests.fakes import Signed
from tests.histories import picture

TRIM = {"context_window": 4000, "context_overflow": "trim"}


class Counter:
    """Four characters to a token."""

    def __init__(self):
        self.texts = []

    @hookimpl
    def count_tokens(self, text):
        self.texts.append(text)
        return len(text) // 4


@tool
async def page(number: int) -> str:
    """Read a page."""
    return f"page {number} " + "word " * (40 + number % 7 * 30)


def counted_agent(*plugins, options=TRIM, **arguments):
    return Agent("openai:m", plugins=[*plugins, Counter()], options=options, **arguments)


def exchange(number, size=400):
    return [
        Message("user", f"question {number};"),
        ToolCall(f"c{number}", "page", {"number": number}),
        ToolResult(f"c{number}", f"result {number};" + "x" * size),
        Message("assistant", f"answer {number};"),
    ]


async def buckets_of(agent, chat):
    with pytest.raises(ContextOverflowError) as caught:
        await agent.render(chat, options={"context_window": 1, "context_overflow": "throw"})
    return caught.value.buckets


async def test_nothing_is_counted_without_a_window():
    counter = Counter()
    await Agent("openai:m", plugins=[counter]).render(Conversation(exchange(0)))
    assert counter.texts == []


@pytest.mark.parametrize("order", [None, ["timeline", "retrievables", "memories", "standing_instructions"]])
async def test_an_overflow_is_raised_before_any_send_with_the_count_of_each_bucket(connect, server, fake, order):
    agent = connect(
        fake,
        system_prompt="s" * 400,
        standing_instructions=["i" * 800],
        tools=[attrs.evolve(page, description="d" * 4000, spool=False)],
        plugins=[Counter()],
        options={"context_window": 3000} | ({"bucket_order": order} if order else {}),
    )
    chat = Conversation(memories=[Memory("m" * 1600)], retrievables=[Retrievable("r" * 2400)])
    with pytest.raises(ContextOverflowError, match="context_window is 3000: system_prompt 100, ") as caught:
        await agent.run("u" * 6000, conversation=chat)
    own = {"system_prompt": 100, "standing_instructions": 200, "memories": 400, "retrievables": 600}
    own |= {"tools": 1000, "timeline": 1500}
    assert caught.value.buckets.keys() == own.keys() and not server.requests
    assert all(own[name] <= count < own[name] + 100 for name, count in caught.value.buckets.items())


async def test_a_request_that_exactly_fills_the_window_goes_whole():
    agent, chat = counted_agent(options={}), Conversation(exchange(0))
    total = sum((await buckets_of(agent, chat)).values())
    assert await agent.render(chat, options={"context_window": total}) == await agent.render(chat)
    with pytest.raises(ContextOverflowError):
        await agent.render(chat, options={"context_window": total - 1})


@pytest.mark.parametrize(
    "entry",
    [
        Message("user", "", attachments=[picture()]),
        Thought("", payload={"item": "x" * 8000}),
        Opaque("some-wire", {"block": "x" * 8000}),
        ToolCall("c", "page", {"text": "x" * 8000}),
    ],
)
async def test_what_is_not_plain_text_counts_too(entry):
    assert 1500 < (await buckets_of(counted_agent(), Conversation([entry])))["timeline"] < 2500


async def test_each_text_is_counted_once_across_calls():
    counter, chat = Counter(), Conversation([Message("user", "Go.")])
    model = ScriptedModel(*[ToolCall(f"c{n}", "page", {"number": n}) for n in range(40)])
    agent = Agent("openai:m", system_prompt="Be brief.", tools=[page], plugins=[counter, model], options=TRIM)
    for _ in range(40):
        await agent.generate(chat)
        await agent.run_tools(chat)
    assert len(counter.texts) == len(set(counter.texts)) == 3 + 39  # A call is counted with its result.


async def test_counts_outlive_neither_an_override_nor_their_conversation():
    @hookimpl
    def count_tokens():
        return 10**6

    agent, chat = counted_agent(system_prompt=lambda request: "Hello."), Conversation(exchange(0))
    await agent.render(chat)
    with pytest.raises(ContextOverflowError):
        await agent.render(chat, plugins=[count_tokens])
    await agent.render(chat)
    entry = weakref.ref(chat.entries[0])
    del chat
    gc.collect()
    assert entry() is None


async def test_an_entry_that_an_override_has_changed_is_counted_as_it_is_now():
    @hookimpl
    def fit_context(request, entries, proceed):
        return proceed(entries=[attrs.evolve(entries[0], text="x" * request.deps)])

    agent, chat = counted_agent(fit_context), Conversation([Message("user", "Hi.")])
    await agent.render(chat, deps=10)
    with pytest.raises(ContextOverflowError):
        await agent.render(chat, deps=20_000)


async def test_a_prompt_function_runs_once_for_a_request():
    serial = itertools.count()
    agent = counted_agent(system_prompt=lambda request: f"Call {next(serial)}.")
    prompts = [(await agent.render(Conversation(exchange(0)))).body["instructions"] for _ in range(2)]
    assert prompts == ["Call 0.", "Call 1."]


@pytest.mark.parametrize("seed", range(3))
async def test_trimming_drops_whole_exchanges_and_depends_on_the_conversation_alone(seed):
    rng, chat, agent = random.Random(seed), Conversation(), counted_agent(system_prompt="Be brief.")
    for number in range(60):
        for entry in exchange(number, rng.choice([10, 400, 9000])):
            chat.append(entry)
        stored, rendered = chat.to_json(), await agent.render(chat)
        text = json.dumps(rendered.body)
        kept = [[n for n in range(number + 1) if f"{word} {n};" in text] for word in ("question", "result", "answer")]
        assert kept == [list(range(kept[0][0], number + 1))] * 3 and "Be brief." in text
        assert [repair.code for repair in rendered.repairs] == ["context_trimmed"] * (kept[0][0] > 0)
        assert chat.to_json() == stored
    assert kept[0][0] > 40
    assert await counted_agent(system_prompt="Be brief.").render(Conversation.from_json(stored)) == rendered


async def test_the_cut_stays_in_place_while_the_prompt_varies():
    rng, chat, starts = random.Random(0), Conversation(), []
    agent = counted_agent(system_prompt=lambda request: "s" * rng.randrange(400, 440))
    for number in range(150):
        for entry in exchange(number):
            chat.append(entry)
        starts.append(json.dumps((await agent.render(chat)).body["input"][0]))
    assert 5 < len(list(itertools.groupby(starts))) < 20


@pytest.mark.parametrize("newest", [[Message("user", "x" * 20_000)], exchange(1, 20_000)[:3]])
async def test_trimming_raises_if_the_newest_turns_alone_do_not_fit(newest):
    with pytest.raises(ContextOverflowError, match="already trimmed") as caught:
        await counted_agent().render(Conversation([*exchange(0, 8000), *newest]))
    assert 5000 < caught.value.buckets["timeline"] < 5200


async def test_the_end_of_a_long_run_is_still_there_for_the_next_prompt():
    steps = [entry for number in range(100) for entry in exchange(number)[1:3]]
    chat = Conversation([Message("user", "First."), *steps, Message("assistant", "Done."), Message("user", "Why?")])
    text = json.dumps((await counted_agent().render(chat)).body)
    assert all(words in text for words in ("First.", "result 99;", "Done.", "Why?")) and "result 0;" not in text


@pytest.mark.slow
async def test_a_run_of_500_steps_stays_in_its_window_and_keeps_its_prefix_for_many_steps(connect, server, fake):
    for number in range(499):
        server.add(fake.reply(Signed(f"secret{number:06}"), ToolCall(f"c{number}", "page", {"number": number})))
    server.add(fake.reply("Done."))
    options = TRIM | {"context_window": 8000}
    agent = connect(fake, system_prompt="Be brief.", tools=[page], plugins=[Counter()], options=options, max_steps=500)
    result = await agent.run("Read them all.")
    assert result.text == "Done." and len(result.conversation.entries) == 2 + 3 * 499
    firsts = []
    for step, sent in enumerate(server.requests[1:]):
        body = sent.json
        assert not fake.problems(body) and b"Read them all." in sent.body and b"Be brief." in sent.body
        assert len(sent.body) // 4 <= 8000
        numbers = [arguments["number"] for _, _, arguments, _ in fake.exchanges(body)]
        assert numbers == list(range(numbers[0], step + 1))
        firsts.append(numbers[0])
    *stays, _ = [len(list(steps)) for _, steps in itertools.groupby(firsts)]
    assert min(stays) >= 8


@pytest.mark.parametrize("mime_type", ["text/csv", "application/json", "application/xml", "application/yaml"])
async def test_a_text_file_is_counted_as_text(mime_type):
    message = Message("user", "Read.", attachments=[Media.from_bytes(b"word " * 4000, mime_type=mime_type)])
    with pytest.raises(ContextOverflowError, match=r"timeline 50\d\d"):
        await counted_agent().render(Conversation([message]))


async def test_a_peers_calls_are_trimmed_with_their_results_and_what_is_sent_fits():
    peer = "a-peer-with-a-long-name" * 4
    entries = [each for number in range(200) for each in exchange(number, size=4)]
    entries = [attrs.evolve(each, identity=peer) if isinstance(each, ToolCall) else each for each in entries]
    items = (await counted_agent().render(Conversation(entries))).body["input"]
    texts = [item["content"] if item["role"] == "user" else item["content"][0]["text"] for item in items]
    assert sum(map(len, texts)) // 4 <= TRIM["context_window"] and len(texts) < 600
    assert all(("Called the tool page" in text) == ("result " in text) for text in texts) and "result 199;" in texts[-2]
