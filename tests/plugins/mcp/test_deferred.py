import pytest

from adk_core import Conversation, Message, OptionsError, ToolCall
from adk_core.testing import ScriptedModel
from adk_plugins.mcp import McpServer
from tests import fakes
from tests.plugins.mcp.hosting import results_of


@pytest.mark.slow
async def test_300_deferred_tools_make_a_tenth_of_the_request_and_can_be_called(hosted, connect, server):
    """`pytest -s` shows the sizes."""
    host = await hosted("http", "crowded")
    for fake in map(fakes.load, fakes.NAMES):
        for profile in ({"caching": "none"}, {"caching": "automatic"}):
            sizes = []
            for deferred in (False, True):
                server.add(fake.reply("Hello."))
                agent = connect(fake, plugins=[host.plugin(deferred=deferred)], options={"profile": profile})
                await agent.run("Hi.")
                sizes.append(len(server.requests[-1].body))
            print(fake.MODEL, profile, sizes)
            assert sizes[1] < sizes[0] / 10

    model = ScriptedModel(
        ToolCall("1", "search_tools", {"query": "adding numbers"}), ToolCall("2", "add", {"a": 2, "b": 3}), "5"
    )
    run = await agent.run(conversation=Conversation([Message("user", "Add.")]), plugins=[model])
    assert [(result.is_error, result.trusted) for result in results_of(run)] == [(False, False)] * 2
    assert "5" in results_of(run)[1].content


def test_deferred_is_a_flag():
    with pytest.raises(OptionsError, match="`deferred` must be True or False"):
        McpServer.stdio("server", deferred="yes")
