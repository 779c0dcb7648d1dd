import asyncio
import os
import signal
import sys

import anyio
import pytest

from adk_core import Agent, ToolCall
from adk_core.testing import ScriptedModel
from adk_plugins.mcp import McpServer, McpServerError
from tests.plugins.mcp.hosting import MODEL, SCRIPT, Host, about, call, is_alive, offered, results_of, until

# It answers nothing, and stays when its input closes.
DEAF = "import os, sys, time; print(os.getpid(), file=open(sys.argv[1], 'a'), flush=True); time.sleep(100)"


@pytest.fixture
def deaf(tmp_path):
    host = Host(tmp_path, "stdio")
    host.plugin = lambda **settings: McpServer.stdio(sys.executable, ["-c", DEAF, host.file], **settings)
    return host


def has_seen(agent, fact):
    async def condition():
        return (await about(agent))[fact] == 1

    return until(condition)


@pytest.mark.slow
async def test_concurrent_runs_share_one_connection_that_opens_on_first_use(host):
    tasks = asyncio.all_tasks()
    async with host.agent() as agent:
        assert asyncio.all_tasks() == tasks
        results = await asyncio.gather(*(call(agent, "wait", until_there_are=20) for _ in range(20)))
    assert [result.content for result in results] == ["released"] * 20
    assert len(host.pids) == 1
    assert asyncio.all_tasks() == tasks


async def test_closing_ends_the_process_and_the_agent_can_be_used_again(hosted):
    host = await hosted("stdio")
    agent = host.agent()
    for _ in range(2):
        async with agent:
            pid = (await about(agent))["pid"]
            assert is_alive(pid)
        assert not is_alive(pid)


@pytest.mark.slow
async def test_a_cancelled_run_cancels_its_call_and_leaves_the_connection_to_others(any_host):
    async with any_host.agent() as agent:
        first = asyncio.create_task(call(agent, "wait"))
        await has_seen(agent, "started")
        first.cancel()
        await has_seen(agent, "cancelled")
    assert first.cancelled()
    assert len(any_host.pids) == 1


async def test_cancelling_the_run_that_began_the_connection_does_not_fail_another(hosted):
    host = await hosted("stdio")
    async with host.agent() as agent:
        first, second = (asyncio.create_task(call(agent, "add", a=1, b=1)) for _ in range(2))
        tasks = asyncio.all_tasks()
        await asyncio.sleep(0)
        assert asyncio.all_tasks() > tasks  # The connection has begun.
        first.cancel()
        assert (await second).content == "2"
    assert first.cancelled()
    assert len(host.pids) == 1


@pytest.mark.slow
async def test_a_call_that_takes_too_long_is_an_error_result(host):
    async with host.agent(timeout=0.2) as agent:
        result = await call(agent, "wait")
    assert result.is_error
    assert "timed out after 0.2 s" in result.content


@pytest.mark.slow
async def test_a_server_that_dies_gives_an_error_result_and_a_later_call_reconnects(any_host):
    async def restart(request):
        await any_host.stop()
        await any_host.start()
        return ToolCall("c2", "add", {"a": 1, "b": 2})

    async with any_host.agent() as agent:
        run = await agent.run("Go.", plugins=[ScriptedModel(ToolCall("c1", "die", {}), restart, "Done.")])
    lost, added = results_of(run)
    assert lost.is_error
    assert "effect is unknown" in lost.content
    assert (added.content, run.text, len(any_host.pids)) == ("3", "Done.", 2)


@pytest.mark.slow
async def test_a_server_that_went_away_between_calls_costs_no_call(any_host):
    async def restart(request):
        os.kill(any_host.pids[0], signal.SIGKILL)
        await until(lambda: not is_alive(any_host.pids[0]))
        await asyncio.sleep(0.05)  # for the end of its output to be read
        await any_host.stop()
        await any_host.start()
        return ToolCall("c1", "add", {"a": 1, "b": 2})

    async with any_host.agent() as agent:
        run = await agent.run("Go.", plugins=[ScriptedModel(restart, "Done.")])
    assert results_of(run)[0].content == "3"


@pytest.mark.slow
async def test_a_server_that_stays_down_keeps_its_tools_and_gives_error_results(hosted, caplog):
    host = await hosted("http")
    async with host.agent() as agent:
        await call(agent, "die")
        await host.stop()
        result = await call(agent, "add", a=1, b=2)
        assert result.is_error
        assert "did not run" in result.content
        assert "listed before" in caplog.text
        await host.start()
        assert (await call(agent, "add", a=1, b=2)).content == "3"


@pytest.mark.slow
async def test_a_run_that_outlasts_its_agent_keeps_the_server_until_it_ends(hosted):
    async def close_and_call(request):
        await agent.aclose()
        return ToolCall("c1", "add", {"a": 1, "b": 2})

    host = await hosted("stdio")
    agent = host.agent()
    run = await agent.run("Go.", plugins=[ScriptedModel(close_and_call, "Done.")])
    assert results_of(run)[0].content == "3"
    assert [is_alive(pid) for pid in host.pids] == [False]


@pytest.mark.slow
async def test_a_shared_server_stays_connected_until_its_last_agent_closes(hosted):
    host = await hosted("stdio")
    server = host.plugin()
    async with Agent(MODEL, plugins=[server]) as last:
        async with Agent(MODEL, plugins=[server]) as first:
            await offered(first)
        await offered(last)
    assert [is_alive(pid) for pid in host.pids] == [False]


@pytest.mark.slow
async def test_a_server_that_the_user_has_entered_lives_exactly_as_long_as_that_block(hosted):
    host = await hosted("stdio")
    async with host.plugin() as server:
        async with Agent(MODEL, plugins=[server]) as agent:
            await offered(agent)
        await Agent(MODEL).run("Go.", plugins=[server, ScriptedModel("Done.")])
        await offered(agent)  # This opens the agent again, and it outlives the block.
    assert [is_alive(pid) for pid in host.pids] == [False]
    await agent.aclose()


async def test_a_server_that_only_a_call_has_ends_with_that_call(hosted):
    host = await hosted("stdio")
    await Agent(MODEL).run("Go.", plugins=[host.plugin(), ScriptedModel("Done.")])
    assert [is_alive(pid) for pid in host.pids] == [False]


@pytest.mark.slow
async def test_a_run_that_outlasts_an_explicit_close_gets_error_results_and_starts_no_process(host):
    model = ScriptedModel(ToolCall("c1", "wait", {}), ToolCall("c2", "add", {"a": 1, "b": 2}), "Done.")
    server = host.plugin()
    async with Agent(MODEL, plugins=[server]) as agent:
        running = asyncio.create_task(agent.run("Go.", plugins=[model]))
        await has_seen(agent, "started")
        await server.aclose()
        assert [result.is_error for result in results_of(await running)] == [True, True]
        assert host.transport == "http" or not any(map(is_alive, host.pids))


@pytest.mark.parametrize(
    ("command", "cause"), [(["./absent"], "No such file"), ([sys.executable, "-c", "pass"], "Connection closed")]
)
async def test_a_required_program_that_cannot_start_is_an_error_with_the_cause(command, cause):
    async with Agent(MODEL, plugins=[McpServer.stdio(command[0], command[1:], name="files", required=True)]) as agent:
        with pytest.raises(McpServerError, match=f"'files'.*{cause}"):
            await offered(agent)


@pytest.mark.slow
async def test_a_required_server_that_cannot_be_reached_is_an_error_and_is_tried_again(hosted):
    host = await hosted("http")
    await host.stop()
    async with host.agent(required=True) as agent:
        with pytest.raises(McpServerError, match=f"127.0.0.1:{host.port}.*ConnectError"):
            await offered(agent)
        await host.start()
        assert "add" in await offered(agent)


@pytest.mark.slow
async def test_a_start_that_times_out_fails_all_who_waited_and_leaves_no_process(deaf):
    async with deaf.agent(connect_timeout=0.2, required=True) as agent:
        errors = await asyncio.gather(offered(agent), offered(agent), return_exceptions=True)
        assert [is_alive(pid) for pid in deaf.pids] == [False]
    assert [(type(error), "connect_timeout (0.2 s)" in str(error)) for error in errors] == [(McpServerError, True)] * 2


@pytest.mark.slow
async def test_a_cancelled_scope_around_the_agent_leaves_no_process(deaf):
    async def work():
        async with deaf.agent() as agent:
            await offered(agent)

    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await until(lambda: deaf.pids)
        group.cancel_scope.cancel()
    assert not is_alive(deaf.pids[0])


@pytest.mark.slow
async def test_a_task_that_is_cancelled_again_and_again_leaves_no_process(deaf):
    async def work():
        async with deaf.agent() as agent:
            await offered(agent)

    task = asyncio.create_task(work())
    await until(lambda: deaf.pids)
    await until(lambda: not task.cancel())
    assert task.cancelled()
    assert not is_alive(deaf.pids[0])


def in_a_new_loop(work):
    """Unlike `asyncio.run`, this leaves pytest-asyncio's own loop in place."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(work)


@pytest.mark.slow
def test_the_end_of_an_event_loop_ends_the_process_and_the_next_loop_starts_another(tmp_path):
    host = Host(tmp_path, "stdio")
    # The shell outlives the server, so it goes only if it is stopped.
    script = f'echo $$ >> "$PIDS"; "{sys.executable}" "{SCRIPT}" stdio; exec sleep 100'
    agent = Agent(MODEL, plugins=[McpServer.stdio("sh", ["-c", script], env={"PIDS": str(host.file)})])
    for _ in range(2):
        assert in_a_new_loop(call(agent, "add", a=1, b=2)).content == "3"
    assert [is_alive(pid) for pid in host.pids] == [False] * 4
    in_a_new_loop(agent.aclose())
