import pytest

from adk_core import Conversation, Message, Opaque
from adk_core.testing import ServerReply
from tests.fakes import openai_responses as fake

CUSTOM = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "select 1"}
ANSWER = {"type": "custom_tool_call_output", "call_id": "c", "output": "1"}
SEARCH = {"type": "tool_search_call", "call_id": "s", "execution": "client"}
PROGRAM = {"type": "program", "call_id": "p", "code": "go()"}


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ([CUSTOM], []),
        ([SEARCH], []),
        ([CUSTOM, ANSWER], [CUSTOM, ANSWER]),
        ([CUSTOM, ANSWER, CUSTOM], [CUSTOM, ANSWER]),
        ([SEARCH | {"execution": "server"}], [SEARCH | {"execution": "server"}]),
        ([PROGRAM], [PROGRAM]),
    ],
)
async def test_a_call_that_the_client_did_not_answer_is_dropped(connect, stored, sent):
    items = [Opaque("openai-responses", data, response_key=str(number)) for number, data in enumerate(stored)]
    rendered = await connect(fake).render(Conversation([Message("user", "Go."), *items, Message("user", "Well?")]))
    assert rendered.body["input"][1:-1] == sent
    assert [repair.code for repair in rendered.repairs] == ["opaque_dropped"] * (len(stored) - len(sent))


async def test_a_refused_hosted_item_is_not_sent_again(connect, server):
    refusal = ServerReply({"error": {"message": "No 'fs_1'. Items are not persisted."}}, status=404)
    server.add(fake.reply({"type": "file_search_call", "id": "fs_1"}, "Found."), refusal, *[fake.reply("Ok.")] * 2)
    agent = connect(fake)
    chat = (await agent.run("First.")).conversation
    result = await agent.run("Second.", conversation=chat)
    await agent.run("Third.", conversation=Conversation.from_json(chat.to_json()))
    assert [b"fs_1" in request.body for request in server.requests] == [False, True, False, False]
    assert {repair.code for repair in result.repairs} == {"reasoning_refused", "opaque_dropped"}
