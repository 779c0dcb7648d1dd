"""`adk-core serve` in a process of its own, on loopback."""

import asyncio
import os
import re
import signal
import socket
import sys

import aiohttp
import pytest

from adk_core import Agent, SQLiteStore, ToolCall, ToolResult
from adk_core.cli import main, serve_command
from adk_core.testing import ScriptedModel
from adk_plugins.mcp import McpServer
from tests.cli.test_chat import MAIN, TOOLS, says, writes

TOKEN = "a-token-for-this-test"
HELLO = {"id": "one", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hello?"}]}]}


@pytest.fixture
def file(server, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS + "\nprint('Loading.')", encoding="utf-8")
    lines = ['model = "openai-chat:any"', 'name = "desk"', 'tools = ["tools.py"]', f'options.base_url = "{server.url}"']
    (tmp_path / "agent.toml").write_text("\n".join(lines))
    return str(tmp_path / "agent.toml")


@pytest.fixture
async def serve(file, tmp_path):
    processes = []

    async def serve(*flags, **variables):
        command = (sys.executable, "-c", MAIN, "serve", file, "--port", "0", *flags)
        environment = os.environ | variables
        processes.append(await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=environment, stdout=-1))
        return re.search(r"http://\S+", (await processes[-1].stdout.readline()).decode())[0]

    async def stop():
        while processes:
            (process := processes.pop()).send_signal(signal.SIGINT)
            await process.communicate()

    serve.stop = stop
    yield serve
    await stop()


@pytest.fixture
async def browser():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:

        async def fetch(url, body=None, **headers):
            async with session.request("POST" if body else "GET", url, json=body, headers=headers) as response:
                return response.status, await response.text()

        yield fetch


async def test_a_file_gives_a_page_and_a_chat_that_outlives_the_server(serve, browser, server):
    server.add(says(ToolCall("1", "add", {"a": 2, "b": 3})), says("Five."))
    url = await serve()
    assert "<title>" in (await browser(url))[1]
    assert "Five." in (await browser(f"{url}ai-sdk", HELLO))[1]
    await serve.stop()
    assert "Five." in (await browser(f"{await serve()}ai-sdk/one/messages"))[1]


def test_connections_send_small_writes_without_delay():
    listener = serve_command._listen("127.0.0.1", 0)
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as accepted:
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_another_host_or_origin_is_rejected(serve, browser, server):
    url = await serve()
    strangers = [{"Host": "rebound.test"}, {"Host": "localhost.rebound.test"}, {"Origin": "http://127.0.0.1:1"}]
    for headers in [*strangers, {"Origin": "null"}]:
        assert (await browser(f"{url}ai-sdk", HELLO, **headers))[0] == 403
    assert server.requests == []
    assert (await browser(url, Origin=url.rstrip("/")))[0] == 200


async def test_with_a_token_each_request_needs_it(serve, browser):
    url = await serve(ADK_SERVE_TOKEN=TOKEN)
    history = f"{url}ai-sdk/one/messages"
    assert (await browser(history))[0] == 401
    assert (await browser(f"{url}?token=wrong"))[0] == 401
    assert (await browser(history, Authorization=f"Bearer {TOKEN}"))[0] == 200
    assert (await browser(f"{url}?token={TOKEN}"))[0] == 200
    assert (await browser(history))[0] == 200


@pytest.mark.parametrize("token", ["", "short"])
def test_an_address_that_others_can_reach_is_refused_without_a_good_token(file, capsys, monkeypatch, token):
    monkeypatch.setenv("ADK_SERVE_TOKEN", token)
    assert main(["serve", file, "--host", "0.0.0.0"]) == 1
    assert "ADK_SERVE_TOKEN" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_as_an_mcp_server_it_answers_remembers_and_approves_nothing(serve, file, server, tmp_path, transport):
    def go_on(request):
        said = str(request.conversation.entries[-1].content)
        return ToolCall("2", "desk", {"prompt": "Write it.", "conversation_id": re.search(r"mcp-\w+", said)[0]})

    if transport == "http":
        desk = McpServer.http(f"{await serve('--mcp')}mcp")
    else:
        arguments = ["-c", MAIN, "serve", file, "--mcp"]
        desk = McpServer.stdio(sys.executable, arguments, cwd=tmp_path, env={"PYTHONPATH": os.getcwd()})
    server.add(says("Noted."), says(writes("a")))
    model = ScriptedModel(ToolCall("1", "desk", {"prompt": "Remember a."}), go_on, "Done.")
    async with Agent("openai:m", plugins=[desk, model]) as caller:
        chat = (await caller.run("Go.")).conversation
    first, second = [entry for entry in chat.entries if isinstance(entry, ToolResult)]
    assert "Noted." in str(first.content) and not first.is_error
    assert "Remember a." in str(server.requests[-1].json)
    assert second.is_error and not (tmp_path / "a").exists()


async def test_run_takes_the_file_with_flags_before_the_prompt(file, server):
    server.add(says("Hi."))
    command = (sys.executable, "-c", MAIN, "run", file, "-s", "Be brief.", "-o", "temperature=0", "Hello?")
    out, _ = await (await asyncio.create_subprocess_exec(*command, stdout=-1)).communicate()
    body = server.requests[0].json
    assert out.decode().endswith("Hi.\n")
    assert ([each["content"] for each in body["messages"]], body["temperature"]) == (["Be brief.", "Hello?"], 0)


@pytest.mark.slow
async def test_runs_are_recorded_and_shown_only_if_that_is_asked_for(serve, browser, server, tmp_path):
    server.add(says("One."), says("Two."))
    url = await serve()
    await browser(f"{url}ai-sdk", HELLO)
    assert ((await browser(f"{url}ai-sdk/one/inspect"))[0], list(tmp_path.glob("*-recordings"))) == (404, [])
    await serve.stop()
    url = await serve("--inspect")
    await browser(f"{url}ai-sdk", HELLO | {"id": "two"})
    assert "Two." in (await browser(f"{url}ai-sdk/two/inspect"))[1]


@pytest.mark.slow
async def test_the_recording_of_a_deleted_chat_is_removed(serve, browser, server, tmp_path):
    server.add(says("One."))
    await browser(f"{await serve('--inspect')}ai-sdk", HELLO)
    await serve.stop()
    (recording,) = tmp_path.glob("*-recordings/*")
    os.utime(recording, (0, 0))
    async with SQLiteStore(next(tmp_path.glob("*.db"))) as store:
        await store.delete("one")
    await serve("--inspect")
    async with asyncio.timeout(30):
        while recording.exists():
            await asyncio.sleep(0.01)
