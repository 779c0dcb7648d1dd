import pytest

from adk_core import Conversation, Message, ToolCall, ToolResult
from tests.fakes import Signed
from tests.fakes import anthropic_messages as fake

THINKING = {"type": "enabled", "budget_tokens": 1024}
CALL = ToolCall("c", "lookup", {"query": "tea"})


def thinking(body):
    return fake.blocks(body["messages"], "thinking", "redacted_thinking")


async def test_signed_and_redacted_blocks_go_back_as_they_came(connect, server, render, lookup, stream):
    parts = [Signed("s1"), {"type": "redacted_thinking", "data": "r1"}, "Well.", Signed("s2", " Hm. "), CALL]
    server.add(fake.reply(*parts, stream=stream), fake.reply("Done.", stream=stream))
    options = {"stream": stream, "thinking": THINKING, "prompt_caching": True}
    chat = (await connect(fake, tools=[lookup], options=options).run("Go.")).conversation
    chat.append(Message("user", "More."))
    later, codes = await render(Conversation.from_json(chat.to_json()), tools=[lookup])
    for body in (server.requests[1].json, later):
        assert body["messages"][1]["content"] == [fake.block(part) for part in parts]
    assert server.requests[1].json["thinking"] == THINKING
    assert codes == set()


async def test_a_changed_prefix_drops_signatures_outside_the_open_exchange(connect, server, render):
    server.add(fake.reply(Signed("old"), "One."), fake.reply(Signed("open"), CALL))
    agent = connect(fake)
    chat = (await agent.run("Go.")).conversation
    chat.append(Message("user", "More."))
    await agent.generate(chat)
    chat.append(ToolResult("c", "found"))
    body, codes = await render(chat, system_prompt="New.")
    assert [block["signature"] for block in thinking(body)] == ["open"]
    assert codes == {"reasoning_dropped"}


async def test_a_refused_signature_is_dropped_and_the_turn_goes_on_without_thinking(connect, server, lookup):
    server.add(fake.reply(Signed("bad"), CALL), fake.failure("reasoning_refused"), fake.reply("One."), fake.reply("2"))
    agent = connect(fake, tools=[lookup], options={"thinking": THINKING})
    result = await agent.run("Go.")
    await agent.run("More.", conversation=result.conversation)
    bodies = [request.json for request in server.requests]
    assert [len(thinking(body)) for body in bodies] == [0, 1, 0, 0]
    assert ["thinking" in body for body in bodies] == [True, True, False, True]
    assert {"reasoning_refused", "thinking_disabled"} <= {repair.code for repair in result.repairs}


@pytest.mark.parametrize(("model", "replayed"), [(fake.MODEL, 0), ("anthropic:qwen3", 1)])
async def test_unsigned_thinking_goes_back_only_to_a_model_that_never_signs(connect, server, render, model, replayed):
    server.add(fake.reply(Signed("", "Hm."), CALL))
    agent, chat = connect(fake, model=model), Conversation([Message("user", "Go.")])
    await agent.generate(chat)
    assert len(thinking((await agent.render(chat)).body)) == replayed
    assert thinking((await render(chat))[0]) == []


async def test_thinking_neither_ends_a_turn_nor_joins_the_turn_before(connect, server, render):
    server.add(fake.reply(Signed("s1"), stop="length"), fake.reply(Signed("s2"), "Done."))
    agent = connect(fake)
    chat = (await agent.run("Go.")).conversation
    await agent.run(conversation=chat)
    body, codes = await render(chat)
    kinds = [[block["type"] for block in turn["content"]] for turn in body["messages"][1::2]]
    assert kinds == [["thinking", "text"], ["thinking", "text"]]
    assert codes == {"filler_added"}


@pytest.mark.parametrize("choice", ["required", {"name": "lookup"}])
@pytest.mark.parametrize("mode", [THINKING, {"type": "adaptive"}, {"type": "disabled"}])
async def test_a_forced_tool_is_only_offered_while_thinking_is_on(render, lookup, choice, mode):
    body, codes = await render([Message("user", "Go.")], tools=[lookup], tool_choice=choice, thinking=mode)
    is_on = mode["type"] != "disabled"
    assert (body["tool_choice"] == {"type": "auto"}) is is_on
    assert ("tool_choice_dropped" in codes) is is_on


async def test_the_default_max_tokens_leaves_room_after_the_budget(render):
    body, _ = await render([Message("user", "Go.")], thinking=THINKING | {"budget_tokens": 20_000})
    assert body["max_tokens"] == 24_096
