import pytest

from adk_core import ArgumentsDelta, Conversation, Memory, Message, ToolCall, ToolStarted
from tests.fakes import Signed
from tests.fakes import anthropic_messages as fake

URL = "https://example.com/tea"
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "green tea"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": [{"url": URL, "encrypted_content": "e"}]}
CITED = {"type": "text", "text": "It is green.", "citations": [{"url": URL, "encrypted_index": "i"}]}
TRAILING = {"bucket_order": ["timeline", "memories"]}


async def test_server_blocks_are_not_run_and_go_back_as_they_came(connect, server, render, stream):
    server.add(fake.reply(SEARCH, FOUND, CITED, stream=stream))
    async with connect(fake, options={"stream": stream}).stream("Go.") as run:
        assert not [event async for event in run if isinstance(event, ArgumentsDelta | ToolStarted)]
    run.result.conversation.append(Message("user", "More."))
    body, codes = await render(Conversation.from_json(run.result.conversation.to_json()))
    assert body["messages"][1]["content"] == [SEARCH, FOUND, CITED]
    assert codes == set()


@pytest.mark.parametrize("policy", ["merge", "filler"])
async def test_a_paused_turn_goes_last_and_is_one_turn_with_its_sequel(connect, server, render, stream, policy):
    paused = fake.reply("Looking. ", SEARCH, stop="pause_turn", container={"id": "box"}, stream=stream)
    server.add(paused, fake.reply(FOUND, "Done.", stream=stream))
    options = {"stream": stream, "alternation_policy": policy, "hosted_tools": [{"name": "web_search"}]}
    result = await connect(fake, options=options).run("Go.")
    resumed = server.requests[1].json
    assert resumed["messages"][1:] == [{"role": "assistant", "content": [fake.block("Looking. "), SEARCH]}]
    assert resumed["container"] == "box"
    assert (result.text, result.repairs) == ("Looking. Done.", ())
    result.conversation.append(Message("user", "More."))
    later, _ = await render(result.conversation, **options)
    assert later["messages"][1]["content"][1:3] == [SEARCH, FOUND]
    assert "container" not in later


@pytest.fixture
async def paused(connect, server):
    server.add(fake.reply(Signed("s"), "Looking.", SEARCH, stop="pause_turn"))
    chat = Conversation([Message("user", "Go.")], memories=[Memory("Likes tea.")])
    assert (await connect(fake).generate(chat)).stop_reason == "pause"
    return Conversation.from_json(chat.to_json())


async def test_a_stored_pause_resumes_whole_even_with_trailing_buckets_and_a_new_prefix(paused, render):
    body, codes = await render(paused, **TRAILING)
    asked, resumed = body["messages"]
    assert "Likes tea." in asked["content"][-1]["text"]
    assert [block["type"] for block in resumed["content"]] == ["thinking", "text", "server_tool_use"]
    assert codes == set()


async def test_a_server_call_that_the_user_interrupts_is_dropped(paused, render):
    paused.append(Message("user", "Never mind."))
    body, codes = await render(paused)
    assert fake.blocks(body["messages"], "server_tool_use") == []
    assert codes == {"opaque_dropped"}


async def test_a_server_call_beside_one_of_ours_stays_open(connect, server, lookup):
    caller = {"type": "code_execution_20250825", "tool_id": "srv_1"}
    call = fake.block(ToolCall("c", "lookup")) | {"caller": caller}
    server.add(fake.reply(SEARCH, call), fake.reply(FOUND, "Done."))
    agent = connect(fake, tools=[lookup], options=TRAILING)
    await agent.run("Go.", conversation=Conversation(memories=[Memory("Likes tea.")]))
    _, said, answered = server.requests[1].json["messages"]
    assert said["content"] == [SEARCH, call]
    assert [block["type"] for block in answered["content"]] == ["tool_result"]


@pytest.mark.parametrize(
    "parts",
    [
        [FOUND, CITED],
        [CITED | {"citations": [{"type": "page_location", "document_index": 3, "file_id": None}]}],
        [CITED["text"], SEARCH],
    ],
    ids=["trimmed-call", "document", "no-result"],
)
async def test_what_refers_to_something_absent_is_left_out(connect, server, render, parts):
    server.add(fake.reply(*parts))
    body, codes = await render((await connect(fake).run("Go.")).conversation)
    assert body["messages"][1]["content"] == [fake.block(CITED["text"])]
    assert "opaque_dropped" in codes


async def test_a_caller_whose_block_is_dropped_is_not_named(connect, server, render):
    called = {"caller": {"type": "code_execution_20250825", "tool_id": "srv_0"}}
    code, call = SEARCH | {"id": "srv_0", "name": "code_execution"}, fake.block(ToolCall("c", "lookup"))
    server.add(fake.reply(code, SEARCH | called, FOUND, call | called))
    chat = Conversation([Message("user", "Go.")])
    await connect(fake).generate(chat)
    chat.append(Message("user", "Never mind."))
    body, codes = await render(chat)
    assert body["messages"][1]["content"] == [SEARCH, FOUND, call] and "opaque_dropped" in codes


async def test_a_refused_signature_does_not_cost_the_server_blocks(connect, server):
    server.add(fake.reply(Signed("s"), SEARCH, FOUND, CITED), fake.failure("reasoning_refused"), fake.reply("Ok."))
    agent = connect(fake)
    await agent.run("More.", conversation=(await agent.run("Go.")).conversation)
    assert server.requests[2].json["messages"][1]["content"] == [SEARCH, FOUND, CITED]


async def test_a_peers_paused_turn_is_not_resumed(paused, render):
    body, codes = await render(paused, self_identity="another")
    assert [turn["role"] for turn in body["messages"]] == ["user"] and "opaque_dropped" in codes
