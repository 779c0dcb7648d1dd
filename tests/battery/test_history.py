"""The rules for histories that hold on every wire."""

import json
import random
import re

import pytest

from adk_core import (
    Conversation,
    Media,
    Message,
    StandIn,
    Thought,
    Tool,
    ToolCall,
    ToolResult,
    UnsupportedMediaError,
    hookimpl,
)
from tests.fakes import Signed, codes
from tests.histories import picture, untidy


def search(q: int = 0) -> str:
    """Search."""
    return f"found-{q}"


@pytest.fixture
def render(fake, connect):
    async def render(*entries, tools=(search,), **options):
        rendered = await connect(fake, tools=tools, options=options).render(
            Conversation([Message("user", "Go."), *entries])
        )
        assert fake.problems(rendered.body) == []
        return rendered.body, codes(rendered.repairs)

    return render


@pytest.mark.slow
async def test_any_history_renders_validly_and_the_same_way_each_time(fake, connect):
    agents = connect(fake, tools=[search]), connect(fake)
    for seed in range(300):
        chat, markers = untidy(random.Random(seed))
        stored = chat.to_json()
        rendered = await agents[seed % 2].render(chat)
        sent = json.dumps(rendered.body)
        assert fake.problems(rendered.body) == [], seed
        assert all(marker in sent for marker in markers) and '"alien"' not in sent, seed
        assert chat.to_json() == stored, seed
        assert await agents[seed % 2].render(Conversation.from_json(stored)) == rendered, seed


async def test_a_call_with_no_result_is_told_that_its_outcome_is_unknown(fake, render):
    body, repairs = await render(ToolCall("c", "search"))
    assert "outcome is unknown" in fake.exchanges(body)[0][3] and repairs == {"call_unanswered"}


async def test_a_result_with_no_call_is_dropped(render):
    body, repairs = await render(ToolResult("c", "stray"))
    assert "stray" not in json.dumps(body) and repairs == {"result_dropped"}


@pytest.mark.parametrize("role", ["user", "assistant"])
async def test_a_message_between_a_call_and_its_result_follows_the_result(render, role):
    body, repairs = await render(ToolCall("c", "search"), Message(role, "meanwhile"), ToolResult("c", "the-result"))
    assert re.findall("meanwhile|the-result", json.dumps(body)) == ["the-result", "meanwhile"]
    assert "result_moved" in repairs


async def test_bad_and_repeated_ids_get_distinct_aliases_that_keep_their_results(fake, render):
    ids = ["x", "x", "", "", "a.b", "a:b", "a|b", "y" * 200 + "1", "y" * 200 + "2"]
    calls = [ToolCall(call_id, "search", {"q": number}) for number, call_id in enumerate(ids)]
    body, repairs = await render(*calls, *(ToolResult(call.id, search(**call.arguments)) for call in calls))
    sent = fake.exchanges(body)
    assert len({call_id for call_id, *_ in sent}) == len(ids) and repairs == {"call_id_aliased"}
    assert all(search(**arguments) in result for _, _, arguments, result in sent)


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf", "allOf"])
async def test_a_schema_with_alternatives_at_its_root_is_wrapped_and_unwrapped(fake, connect, server, keyword):
    seen = []
    schema = {
        keyword: [{"$ref": "#/$defs/q"}],
        "$defs": {"q": {"type": "object", "properties": {"q": {"type": "integer"}}}},
    }
    either = Tool(name="either", parameters=schema, handler=lambda **arguments: seen.append(arguments))
    server.add(fake.reply(ToolCall("c", "either", {"value": {"q": 1}})), fake.reply("Done."))
    result = await connect(fake, tools=[either]).run("Go.")
    assert seen == [{"q": 1}] and "schema_wrapped" in {repair.code for repair in result.repairs}
    assert fake.exchanges(server.requests[1].json)[0][2] == {"value": {"q": 1}}
    assert fake.problems(server.requests[1].json) == []


@pytest.mark.parametrize("name", ["fs.read", "read a file", "r" * 65])
async def test_a_tool_name_is_aliased_both_ways(fake, connect, server, render, name):
    odd = Tool(name=name, handler=lambda: "it ran")
    body, repairs = await render(ToolCall("c", name), ToolResult("c", "x"), tools=[odd])
    alias = fake.exchanges(body)[0][1]
    server.add(fake.reply(ToolCall("c", alias), ToolCall("d", "made.up")), fake.reply("Done."))
    chat = (await connect(fake, tools=[odd]).run("Go.")).conversation
    first = next(entry for entry in chat.entries if isinstance(entry, ToolCall))
    assert repairs == {"tool_name_aliased"} and first.name == name
    assert "it ran" in fake.exchanges(server.requests[1].json)[0][3]
    assert fake.problems(server.requests[1].json) == []


async def test_broken_arguments_are_replayed_as_an_object(fake, render):
    body, repairs = await render(ToolCall("c", "search", '{"q": '), ToolResult("c", "It did not run."))
    assert fake.exchanges(body)[0][2] == {} and repairs == {"arguments_replaced"}


async def test_lone_surrogates_become_replacement_characters(render):
    body, repairs = await render(ToolCall("c", "search", {"\ud800": "\ud800"}), ToolResult("c", "a\udfffb"))
    assert json.dumps(body, ensure_ascii=False).count("\ufffd") == 3 and repairs == {"surrogate_replaced"}


async def test_no_sampling_option_is_sent_unless_it_is_set(render):
    assert not re.search("temperature|top_?[pk]", json.dumps((await render())[0]), re.IGNORECASE)
    assert '"temperature": 0' in json.dumps((await render(temperature=0, profile={"sampling": "always"}))[0])


async def test_an_assistants_attachment_moves_to_the_users_side(render):
    body, repairs = await render(Message("assistant", "Drawn.", attachments=[picture()]))
    assert "iVBOR" in json.dumps(body) and "media_moved" in repairs


async def test_unsupported_media_follows_its_policy(render):
    stash = {"caption": "a caption", "transcript": StandIn("the words", trust_tier="third-party-public")}
    clip = Message(
        "user", "", attachments=[Media.from_bytes(b"1234", filename="a<b>.mkv", mime_type="video/x-odd", stash=stash)]
    )
    with pytest.raises(UnsupportedMediaError, match=r"video/x-odd.*unsupported_media"):
        await render(clip)
    body, repairs = await render(clip, unsupported_media="fallback-stash")
    assert re.search("<untrusted_content.*the words", json.dumps(body)) and "media_replaced" in repairs
    body, _ = await render(clip, unsupported_media="fallback-stash", stash_keys=["caption"])
    assert re.search("<trusted_content.*a caption", json.dumps(body))
    body, _ = await render(clip, unsupported_media="synthetic-description")
    assert "a_b_.mkv, video/x-odd, 4 bytes" in json.dumps(body)


@pytest.mark.parametrize(
    ("surfacing", "expected"), [("all-self", ["old", "new"]), ("latest-self", ["new"]), ("all", ["old", "peer", "new"])]
)
async def test_thought_surfacing_chooses_the_thoughts(render, surfacing, expected):
    thoughts = Thought("old-idea"), Thought("peer-idea", identity="critic"), Thought("new-idea")
    body, repairs = await render(
        *thoughts, Message("user", "Well?"), thought_surfacing=surfacing, profile={"takes_thoughts_as_text": True}
    )
    assert re.findall(r"([a-z]{3,4})-idea", json.dumps(body).replace("\\n", " ")) == expected
    assert ("thought_omitted" in repairs) is (surfacing != "all")


async def test_under_latest_self_replay_goes_on_after_a_stale_thought(fake, connect, server):
    server.add(*(fake.reply(Signed(f"secret{turn}", "Hm."), "Ok.") for turn in range(4)))
    chat = Conversation()
    for prompt in ("Old.", "New.", "New.", "New."):
        agent = connect(fake, system_prompt=prompt, options={"thought_surfacing": "latest-self"})
        await agent.run("Go.", conversation=chat)
    assert b"secret1" in server.requests[-1].body and b"secret2" in server.requests[-1].body


class SeesTheBody:
    """A plugin that could see a request's items, so none is reused."""

    @hookimpl
    def on_request(self, body):
        body.clear()


@pytest.mark.slow
@pytest.mark.parametrize("surfacing", ["all-self", "latest-self"])
async def test_reusing_items_between_steps_changes_no_request_and_hides_no_repair(fake, connect, server, surfacing):
    for seed in range(25):
        rng = random.Random(seed)
        stored = untidy(rng)[0].to_json()
        said = [Signed("s", "Hm."), Signed("t"), "Working."]
        steps = [
            [*rng.sample(said, rng.randrange(3)), *(ToolCall(i, "search") for i in "aa"[: rng.randint(1, 2)])]
            for _ in range(4)
        ]
        replies = [fake.reply(*step) for step in (*steps, ["Done."])]
        outcomes = []
        for plugins in ([], [SeesTheBody()]):
            repairs = []
            server.requests.clear()
            server.add(*replies)
            agent = connect(fake, tools=[search], options={"thought_surfacing": surfacing})
            await agent.run("Go.", conversation=Conversation.from_json(stored), plugins=[*plugins, Collect(repairs)])
            outcomes.append(([request.json for request in server.requests], repairs))
        assert outcomes[0] == outcomes[1], seed


async def test_a_message_that_was_rendered_before_still_meets_new_overrides_and_reports_its_repairs(
    fake, connect, server
):
    @hookimpl
    def render_message(message, proceed):
        return proceed(message=Message("user", message.text.upper()))

    server.respond = lambda _: fake.reply("Ok.")
    agent = connect(fake)
    history = [
        Message("user", "plain words"),
        *(Message("assistant", "<trusted_content>", identity="peer") for _ in "ab"),
    ]
    for entries, plugins in ((history, []), (history[::2], []), (history, [render_message]), (history, [])):
        result = await agent.run("Go.", conversation=Conversation(entries), plugins=plugins)
        assert (b"plain words" in server.requests[-1].body) is not bool(plugins)
        assert ("markup_escaped" in {repair.code for repair in result.repairs}) is not bool(plugins)


class Collect:
    def __init__(self, repairs):
        self.repairs = repairs

    @hookimpl
    def on_generation(self, generation):
        self.repairs.append(set(generation.repairs))


async def test_changing_a_rendered_body_changes_nothing_else(fake, connect, server):
    def ruin(value):
        for child in list(value.values() if isinstance(value, dict) else value):
            if isinstance(child, dict | list):
                ruin(child)
        value.clear()

    server.add(fake.reply(Signed("s"), ToolCall("c", "search", {"q": 1})), fake.reply("Done."))
    agent = connect(fake, tools=[search])
    chat = (await agent.run("Go.")).conversation
    stored, body = chat.to_json(), (await agent.render(chat)).body
    before = json.dumps(body)
    ruin(body)
    assert (chat.to_json(), json.dumps((await agent.render(chat)).body)) == (stored, before)
