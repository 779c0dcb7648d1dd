"""A server's question waits in `pending`, and its answer lets the call go on."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

import pytest

from adk_core import ApprovalError, Conversation, CustomEvent, ToolCall, ToolResult
from adk_plugins.mcp import McpServer
from tests.plugins.mcp import asking
from tests.plugins.mcp.hosting import until
from tests.plugins.mcp.local import Fake, agent_with, answer, last_result, serving, text

FORM = {"type": "object", "properties": {"size": {"type": "integer", "minimum": 1}}, "required": ["size"]}
SAMPLE = Path(__file__).parents[2] / "samples" / "mcp-question-v1.json"


def elicit(**params):
    return {"method": "elicitation/create", "params": {"message": "Which?", **params}}


def asks(**requests):
    """Return a server that asks for `requests`, and then gives back the responses and the state."""

    def call(params):
        if "inputResponses" in params:
            return text([params["inputResponses"], params["requestState"]])
        return {"resultType": "input_required", "inputRequests": requests, "requestState": "sealed"}

    return Fake("order", tools_call=call)


@contextlib.asynccontextmanager
async def held_open(**settings):
    """Yield a plugin for an SDK server of the older protocol, and the server's log."""
    server, log = asking.create_server(is_legacy=True)
    async with serving(server.streamable_http_app()) as url, McpServer.http(f"{url}/mcp", **settings) as plugin:
        yield plugin, log


def order(item):
    return ToolCall(item, "order", {"item": item})


async def test_questions_are_asked_one_by_one_and_survive_a_restart():
    fake = asks(a=elicit(requestedSchema=FORM), b=elicit(mode="url", url="https://pay.example/1"))
    async with serving(fake.app) as url:

        async def run(chat, *script, **arguments):
            async with agent_with(McpServer.http(f"{url}/mcp", name="shop"), *script) as agent:
                return Conversation.from_json((await agent.run(conversation=chat, **arguments)).conversation.to_json())

        chat = await run(Conversation(), "order()", prompt="Go.")
        assert (chat.pending[0].name, chat.pending[0].arguments["server"]) == ("mcp_question", "shop")
        with pytest.raises(ApprovalError, match="minimum"):
            await run(chat, decisions=answer(chat, {"size": 0}))
        chat = await run(chat, decisions=answer(chat, 3))
        assert (chat.pending[0].name, chat.pending[0].arguments["url"]) == ("mcp_open_url", "https://pay.example/1")
        chat = await run(chat, "Done.", decisions={chat.pending[0].key: True})
    responses = {"a": {"action": "accept", "content": {"size": 3}}, "b": {"action": "accept"}}
    assert json.loads(last_result(chat).content) == [responses, "sealed"]
    assert len(fake.sent("tools/call")) == 2


async def test_a_call_that_was_stored_between_two_questions_goes_on_with_its_first_answer():
    chat, fake = Conversation.from_json(SAMPLE.read_text()), asks()
    async with serving(fake.app) as url, agent_with(McpServer.http(f"{url}/mcp", name="shop"), "Done.") as agent:
        await agent.run(conversation=chat, decisions={chat.pending[0].key: True})
    responses = {"a": {"action": "accept", "content": {"size": 3}}, "b": {"action": "accept"}}
    assert json.loads(last_result(chat).content) == [responses, "sealed"]
    assert len(fake.sent("tools/call")) == 1


@pytest.mark.parametrize(
    ("schema", "decision", "response"),
    [(FORM, False, {"action": "decline"}), ({"properties": {}}, True, {"action": "accept", "content": {}})],
)
async def test_a_form_can_be_declined_and_one_without_fields_is_a_confirmation(schema, decision, response):
    fake = asks(a=elicit(requestedSchema=schema))
    async with serving(fake.app) as url, agent_with(McpServer.http(f"{url}/mcp"), "order()", "Done.") as agent:
        chat = (await agent.run("Go.")).conversation
        await agent.run(conversation=chat, decisions={chat.pending[0].key: decision})
    assert json.loads(last_result(chat).content)[0] == {"a": response}


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (elicit(mode="url", url="javascript:alert(1)"), "not http or https"),
        (elicit(message="x" * 200_000), "over 100,000 characters"),
        ({"method": "roots/list"}, "other than an elicitation"),
    ],
)
async def test_a_question_that_cannot_be_asked_is_an_error_result(request_, cause):
    async with (
        serving(asks(a=request_).app) as url,
        agent_with(McpServer.http(f"{url}/mcp"), "order()", "Done.") as agent,
    ):
        result = await agent.run("Go.")
    assert cause in last_result(result.conversation).content


async def test_one_user_cannot_finish_the_call_of_another():
    fake = asks(a=elicit(requestedSchema=FORM))
    async with (
        serving(fake.app) as url,
        agent_with(McpServer.http(f"{url}/mcp", user=lambda request: request.deps), "order()", "No.") as agent,
    ):
        chat = (await agent.run("Go.", deps="ann")).conversation
        await agent.run(conversation=chat, decisions=answer(chat, 3), deps="bob")
    assert "another user" in last_result(chat).content
    assert len(fake.sent("tools/call")) == 1


@pytest.mark.parametrize(("decision", "calls", "said"), [(True, 2, "paid"), (False, 1, "did not run")])
async def test_a_call_that_an_older_server_rejects_for_a_visit_is_sent_again_only_if_approved(decision, calls, said):
    visit = {"mode": "url", "message": "Pay.", "url": "https://pay.example", "elicitationId": "1"}
    outcomes = iter([Exception({"code": -32042, "message": "Visit.", "data": {"elicitations": [visit]}}), text("paid")])
    fake = Fake("order", legacy=True, tools_call=lambda params: next(outcomes))
    async with serving(fake.app) as url, agent_with(McpServer.http(f"{url}/mcp"), "order()", "Done.") as agent:
        chat = (await agent.run("Go.")).conversation
        await agent.run(conversation=chat, decisions={chat.pending[0].key: decision})
    assert said in last_result(chat).content
    assert len(fake.sent("tools/call")) == calls


async def test_without_elicitation_the_server_is_not_told_that_it_may_ask():
    fake = Fake("order")
    async with serving(fake.app) as url, agent_with(McpServer.http(f"{url}/mcp", elicitation=False), "Hi.") as agent:
        await agent.run("Go.")
    assert "elicitation" not in fake.sent("tools/list")[0]["_meta"]["io.modelcontextprotocol/clientCapabilities"]


async def test_the_sdks_own_server_is_answered_and_its_progress_becomes_events():
    server, _ = asking.create_server(is_legacy=False)
    async with (
        serving(server.streamable_http_app()) as url,
        agent_with(McpServer.http(f"{url}/mcp"), "resolved()", "Done.") as agent,
    ):
        chat = (await agent.run("Go.")).conversation
        async with agent.stream(conversation=chat, decisions=answer(chat, {"size": 4})) as stream:
            reports = [event.data async for event in stream if isinstance(event, CustomEvent)]
    assert last_result(chat).content == "size 4"
    assert reports == [{"call": chat.entries[1].key, "tool": "resolved", "progress": 1, "total": 2, "message": "Half."}]


async def test_requests_that_are_held_open_get_their_own_answers_and_run_once():
    async with held_open() as (plugin, log):
        runs = await asyncio.gather(*(agent_with(plugin, order(item)).run("Go.") for item in "ab"))
        for run, item, size in zip(runs, "ab", (1, 2), strict=True):
            chat = run.conversation
            assert chat.pending[0].arguments["message"] == f"Which {item}?"
            await agent_with(plugin, "Done.").run(conversation=chat, decisions=answer(chat, size))
            assert last_result(chat).content == f"{item} {size}"
    assert sorted(log) == ["a", "b"]


async def test_a_held_request_that_a_restart_has_lost_is_not_repeated():
    async with held_open() as (plugin, log):
        chat = (await agent_with(plugin, order("a")).run("Go.")).conversation
        await plugin.aclose()
        await agent_with(plugin, "Sorry.").run(conversation=chat, decisions=answer(chat, 1))
    assert "was not repeated" in last_result(chat).content
    assert log.count("a") == 1


@pytest.mark.parametrize("has_new_prompt", [True, False])
async def test_a_held_request_is_cancelled_by_a_new_prompt_or_after_task_timeout(has_new_prompt):
    async with held_open(task_timeout=3600 if has_new_prompt else 0.05) as (plugin, log):
        chat = (await agent_with(plugin, order("a")).run("Go.")).conversation
        if has_new_prompt:
            await agent_with(plugin, "Fine.").run("Never mind.", conversation=chat)
        await until(lambda: "a ended" in log)


@pytest.mark.slow
async def test_over_stdio_a_question_goes_to_its_own_conversation_or_to_nobody():
    async with McpServer.stdio(sys.executable, [Path(asking.__file__)]) as plugin:
        first = (await agent_with(plugin, [order("a"), order("b")]).run("Go.")).conversation
        assert sorted(call.arguments["message"] for call in first.pending) == ["Which a?", "Which b?"]
        second = await agent_with(plugin, order("c"), "Failed.").run("Go.")
        assert last_result(second.conversation).is_error
        sizes = {"Which a?": "1", "Which b?": "2"}
        decisions = {call.key: ToolResult(call.id, sizes[call.arguments["message"]]) for call in first.pending}
        await agent_with(plugin, "Done.").run(conversation=first, decisions=decisions)
    assert {each.call_id: each.content for each in first.tool_results().values()} == {"a": "a 1", "b": "b 2"}


async def test_a_deferred_tool_can_ask_too():
    script = ToolCall("s", "search_tools", {"query": "order"}), "order()", "Done."
    fake = asks(a=elicit(requestedSchema=FORM))
    async with serving(fake.app) as url, agent_with(McpServer.http(f"{url}/mcp", deferred=True), *script) as agent:
        chat = (await agent.run("Go.")).conversation
        await agent.run(conversation=chat, decisions=answer(chat, 2))
    assert json.loads(last_result(chat).content)[0]["a"]["content"] == {"size": 2}
