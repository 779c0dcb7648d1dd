import json
import random

import pytest

from adk_core import Conversation, Memory, Message, Tool, ToolCall, ToolResult, hookimpl
from tests.fakes import bedrock_converse as fake
from tests.histories import pdf, picture, untidy

SEARCH = Tool(name="search", handler=lambda: [picture(), pdf("same.pdf")])
ASK = Message("user", "Ask.")
EXCHANGE = [ASK, ToolCall("c1", "search"), ToolResult("c1", "found")]
TRAILING = ["timeline", "memories"]


def shape(body):
    return [[next(iter(block)) for block in turn["content"]] for turn in body["messages"]]


def texts(body):
    return [(turn["role"], *(block["text"] for block in turn["content"])) for turn in body["messages"]]


@pytest.mark.slow
async def test_any_history_passes_botocores_validation_and_the_familys_rules(family, render):
    for seed in range(60):
        rng = random.Random(seed)
        untidied, markers = untidy(rng)
        options = {
            "tools": rng.choice(([], [SEARCH])),
            "alternation_policy": rng.choice(("merge", "filler")),
            "prompt_caching": rng.choice((False, True, "1h")),
            "tool_choice": rng.choice((None, "auto", "none", "required")),
            "bucket_order": rng.sample(TRAILING, 2),
        }
        body, _ = await render(Conversation(untidied.entries, memories=[Memory("Likes tea.")]), family, **options)
        assert [marker for marker in markers if marker not in json.dumps(body)] == [], seed


async def test_visible_fillers_make_the_first_and_last_turns_the_users(render):
    body, repairs = await render([Message("user", " \n"), Message("assistant", "Hi.")], system_prompt=" ")
    assert texts(body) == [("user", "."), ("assistant", "Hi."), ("user", ".")]
    assert "system" not in body and repairs == {"filler_added", "message_dropped"}


@pytest.mark.parametrize(
    ("policy", "expected", "codes"),
    [
        ("merge", [("user", "a", "b")], ["turns_merged"]),
        ("filler", [("user", "a"), ("assistant", "."), ("user", "b")], ["filler_added"]),
        ("reject", [("user", "a"), ("user", "b")], []),
    ],
)
async def test_the_policy_decides_about_neighbours_of_one_role(policy, expected, codes, bedrock):
    chat = Conversation([Message("user", "a"), Message("user", "b")])
    rendered = await bedrock(alternation_policy=policy).render(chat)
    assert (texts(rendered.body), [repair.code for repair in rendered.repairs]) == (expected, codes)


async def test_a_peer_speaks_in_the_users_turn_inside_an_envelope(render):
    body, _ = await render([ASK, Message("assistant", "Wrong.", identity="critic")])
    [(role, _, said)] = texts(body)
    assert role == "user" and "critic" in said and "Wrong." in said


async def test_only_claude_and_nova_take_words_beside_results(family, render):
    body, _ = await render([*EXCHANGE, Message("user", "More.")], family)
    shared = family in ("claude", "nova")
    assert shape(body)[2:] == ([["toolResult", "text"]] if shared else [["toolResult"], ["text"], ["text"]])


async def test_claude_takes_no_document_beside_results(render):
    body, _ = await render([*EXCHANGE, Message("user", "Read.", attachments=[pdf()])])
    assert shape(body)[2:] == [["toolResult"], ["text"], ["text", "document"]]
    assert body["messages"][3] == {"role": "assistant", "content": [{"text": "."}]}


async def test_only_claude_and_nova_are_told_a_results_status(family, render):
    body, _ = await render([*EXCHANGE, ToolCall("c2", "search"), ToolResult("c2", "", is_error=True)], family)
    statuses = [result.get("status") for result in fake.find(body, "toolResult")]
    assert statuses == (["success", "error"] if family in ("claude", "nova") else [None, None])


async def test_a_result_that_is_a_json_array_goes_as_text(render):
    body, _ = await render([*EXCHANGE[:2], ToolResult("c1", "[1, 2]")])
    [[block]] = [result["content"] for result in fake.find(body, "toolResult")]
    assert "[1, 2]" in block["text"]


async def test_a_trailing_bucket_is_under_the_last_cache_point(render):
    chat = Conversation([ASK], memories=[Memory("Likes tea.")])
    body, repairs = await render(chat, bucket_order=TRAILING, prompt_caching=True)
    assert shape(body) == [["text", "text", "cachePoint"]] and not repairs


async def test_cache_points_go_where_the_family_takes_them(family, render):
    entries = [ASK, Message("assistant", "Yes."), Message("user", "Again."), *EXCHANGE[1:]]
    body, repairs = await render(entries, family, tools=[SEARCH], system_prompt="Be brief.", prompt_caching="1h")
    lists = [body["toolConfig"]["tools"], body["system"], *(turn["content"] for turn in body["messages"][::2])]
    long, usual = {"type": "default", "ttl": "1h"}, {"type": "default"}
    expected = {"claude": [long, long, None, long, long], "nova": [None, usual, usual, usual, None]}
    assert [blocks[-1].get("cachePoint") for blocks in lists] == expected.get(family, [None] * 5)
    assert ("option_dropped" in repairs) == (family != "claude")


async def test_a_plugins_cache_points_count_toward_the_four(render):
    class Mark:
        @hookimpl
        async def render_message(self, message, proceed):
            [turn] = await proceed()
            turn["content"] += [{"cachePoint": {"type": "default"}}] * (message.role == "assistant")

    entries = [Message(role, "Hi.") for role in ["user", "assistant"] * 3 + ["user"]]
    body, _ = await render(entries, plugins=[Mark()], system_prompt="Be brief.", prompt_caching=True)
    assert len(fake.find(body, "cachePoint")) == 4 and len(body["system"]) == 1


async def test_a_cache_point_precedes_a_turns_last_documents(render):
    body, _ = await render([Message("user", "Read.", attachments=[pdf()])], prompt_caching=True)
    assert shape(body) == [["text", "cachePoint", "document"]]


async def test_each_step_of_a_run_sends_what_a_fresh_render_would(family, bedrock, server):
    agent = bedrock(family, tools=[SEARCH], prompt_caching=True, bucket_order=TRAILING)
    server.add(*(fake.reply(ToolCall(f"c{n}", "search")) for n in range(8)), fake.reply("Done."))
    chat = Conversation([ASK], memories=[Memory("Likes tea.")])
    await agent.run(conversation=chat)
    for step, sent in enumerate(server.requests):
        so_far = Conversation(chat.entries[: 1 + 2 * step], memories=chat.memories)
        assert sent.json == (await agent.render(so_far)).body, step
    assert len(fake.find(server.requests[8].json, "document")) == 5
