import json

import pytest

from adk_core import Agent, Conversation, ToolCall, hookimpl, tool
from adk_core.battery import alias
from adk_core.testing import ScriptedModel
from adk_plugins.mcp import McpServerError
from tests.plugins.mcp.hosting import MODEL, about, call, offered, results_of, run_call, until

NAMES = ["add", "post.parcels/send", "echo", "give", "count", "fail", "about", "wait", "change", "die"]


@pytest.mark.slow
async def test_every_page_of_tools_is_offered_and_a_call_gives_an_untrusted_result(any_host):
    async with any_host.agent() as agent:
        tools = await offered(agent)
        result = await call(agent, "add", a=2, b=3)
        is_legacy = (await about(agent))["protocol"] < "2026"
    assert is_legacy == ("legacy" in any_host.quirks)
    assert list(tools) == NAMES
    assert tools["add"].description == "Add two numbers."
    assert (result.content, result.is_error, result.trusted) == ("5", False, False)


@pytest.mark.slow
async def test_the_schemas_render_to_valid_requests_on_every_wire(host, fake, connect, server):
    parcel = {"to": {"kind": "locker", "number": 7}, "speed": "fast", "inside": [{"to": {"city": "Oslo"}}]}
    server.add(fake.reply(ToolCall("c1", alias("post.parcels/send"), {"parcel": parcel})), fake.reply("Sent."))
    agent = connect(fake, plugins=[host.plugin()])
    run = await agent.run("Send it.")
    first, second = (request.json for request in server.requests)
    assert fake.problems(first) == fake.problems(second) == []
    assert fake.problems((await agent.render(run.conversation)).body) == []
    assert all(f'"{word}"' in json.dumps(first) for word in ("postcode", "locker", "fast", "inside"))
    assert json.loads(results_of(run)[0].content) == parcel["to"]
    assert "locker" in fake.exchanges(second)[0][3]


@pytest.mark.slow
async def test_arguments_are_checked_and_may_have_any_name(host):
    async with host.agent() as agent:
        assert (await call(agent, "echo", context="é\u2028\n", self="me")).content == "é\u2028\nme"
        assert "did not run" in (await call(agent, "add", a="two", b=3)).content


@pytest.mark.slow
async def test_an_argument_that_cannot_be_encoded_is_refused_and_the_connection_stays(host):
    async with host.agent() as agent:
        assert "lone surrogate" in (await call(agent, "echo", context="a\ud800")).content
        assert (await call(agent, "echo", context="a")).content == "a"
    assert len(host.pids) == 1


@pytest.mark.slow
async def test_tools_stay_the_same_objects_until_the_server_announces_a_change(any_host):
    async def is_changed():
        return "fresh" in await offered(agent)

    async with any_host.agent() as agent:
        before = await offered(agent)
        await call(agent, "add", a=1, b=1)
        assert await offered(agent) == before
        await call(agent, "change")
        await until(is_changed)
        after = await offered(agent)
        assert (await call(agent, "fresh")).content == "new"
    assert "count" not in after
    assert after["add"] is before["add"]


@pytest.mark.slow
@pytest.mark.parametrize(("quirk", "cause"), [("looping", "cursor repeats"), ("endless", "more than 1000 pages")])
async def test_a_list_that_never_ends_is_refused(hosted, quirk, cause):
    async with (await hosted("stdio", quirk)).agent(connect_timeout=120, required=True) as agent:
        with pytest.raises(McpServerError, match=cause):
            await offered(agent)


@pytest.mark.slow
async def test_a_tool_that_cannot_be_offered_is_reported_and_the_others_work(hosted):
    async with (await hosted("stdio", "sloppy")).agent() as agent:
        run = await run_call(agent, "add", a=1, b=1)
        assert (await offered(agent))["add"].description == "Add two numbers."
    twice, unnamed = (repair.detail for repair in run.repairs if repair.code == "tool_dropped")
    assert "'add' is listed twice" in twice
    assert "non-empty" in unnamed
    assert results_of(run)[0].content == "2"


@pytest.mark.slow
async def test_a_name_that_the_agent_has_costs_that_tool_until_it_has_a_prefix(hosted):
    host, own = await hosted("http"), tool(lambda: "mine", name="add")
    async with Agent(MODEL, tools=[own], plugins=[host.plugin(name="second")]) as agent:
        assert list(await offered(agent)) == NAMES
        run = await run_call(agent, "add")
    assert results_of(run)[0].content == "mine"
    assert any("'add' of the plugin 'MCP server second' is not offered" in repair.detail for repair in run.repairs)
    async with Agent(MODEL, tools=[own], plugins=[host.plugin(prefix="a_"), host.plugin(prefix="b_")]) as agent:
        assert (await call(agent, "add")).content == "mine"
        assert (await call(agent, "b_add", a=1, b=2)).content == "3"


async def test_a_later_plugin_can_filter_the_tools(hosted):
    @hookimpl
    def list_tools(tools):
        return [each for each in tools if each.name == "add"]

    async with Agent(MODEL, plugins=[(await hosted("stdio")).plugin(), list_tools]) as agent:
        assert list(await offered(agent)) == ["add"]


@pytest.mark.parametrize("needs_approval", [True, lambda name, arguments: name == "wait" and arguments])
async def test_a_call_that_needs_approval_reaches_the_server_only_once_approved(hosted, needs_approval):
    host = await hosted("http")
    async with host.agent(prefix="x_", needs_approval=needs_approval) as agent, host.agent() as watcher:
        chat = (await run_call(agent, "x_wait", until_there_are=1)).conversation
        assert (await about(watcher))["started"] == 0
        run = await agent.run(conversation=chat, decisions={chat.pending[0].key: True}, plugins=[ScriptedModel("Ok.")])
        assert results_of(run)[0].content == "released"
        assert bool((await run_call(agent, "x_about")).conversation.pending) == (needs_approval is True)


@pytest.mark.slow
async def test_a_server_given_to_one_call_serves_that_call_alone(host):
    async with Agent(MODEL) as agent, host.plugin() as plugin:
        assert len((await agent.render(Conversation(), plugins=[plugin])).body["tools"]) == len(NAMES)
        assert await offered(agent) == {}
