"""Messages and files that are too large."""

import codecs
import json

import pytest
from starlette.middleware.gzip import GZipMiddleware

from adk_core import Agent, OptionsError, SQLiteStore
from adk_plugins.mcp import McpServer, config_file, message_limits
from adk_plugins.mcp.agent_server import AgentServer
from tests.plugins.chat_ui.clients import Exchange
from tests.plugins.mcp.hosting import MODEL, call
from tests.plugins.mcp.local import Fake, serving, text
from tests.plugins.mcp.test_faults import obedient

LONG = "{'content': [{'type': 'text', 'text': 'x' * 2**21}]}"


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(message_limits, "MESSAGE_BYTES", 2**20)


async def test_a_long_reply_over_stdio_fails_only_its_own_call():
    async with obedient() as agent:
        process = (await call(agent, "do")).content
        for code in (f"result = {LONG}", f"say(result={LONG}, id=request['id']); result = {{}}"):
            result = await call(agent, "do", code=code)
            assert result.is_error and "over the limit of 1 MiB" in result.content
        # The server's own request has the same id, and is no reply.
        asking = f"say(method='ping', params={LONG}, id=request['id'])"
        assert (await call(agent, "do", code=asking)).content == process


def test_lines_are_decoded_as_utf_8_wherever_the_chunks_end():
    data = 'é "退"\n\n'.encode() + b"\xff\n"
    for cut in range(len(data)):
        decoder = codecs.getincrementaldecoder(message_limits.STDIO_ENCODING)("replace")
        assert decoder.decode(data[:cut]) + decoder.decode(data[cut:]) == data.decode(errors="replace")


@pytest.mark.parametrize("is_compressed", [False, True])
async def test_a_long_json_reply_fails_only_its_own_call(is_compressed):
    fake = Fake("do", tools_call=lambda params: text("x" * params["arguments"]["size"]))
    app = GZipMiddleware(fake.app, minimum_size=1) if is_compressed else fake.app
    async with serving(app) as url, Agent(MODEL, plugins=[McpServer.http(f"{url}/mcp")]) as agent:
        result = await call(agent, "do", size=2**21)
        assert result.is_error and "over the limit of 1 MiB" in result.content
        assert (await call(agent, "do", size=3)).content == "xxx"


@pytest.mark.parametrize("lines", ["#" * 2**18 + "\n", "A=x\n" + "A=${A}${A}\n" * 60], ids=["long", "doubling"])
def test_an_env_file_over_the_limit_is_an_error(tmp_path, lines):
    (tmp_path / ".env").write_text(lines)
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": {"command": "shop", "envFile": ".env"}}}))
    with pytest.raises(OptionsError, match='"envFile" is over the limit of 256 KiB'):
        McpServer.from_file(tmp_path / "mcp.json", required=True)


def test_an_env_file_may_use_its_own_variables_and_the_environments(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", "outer")
    (tmp_path / ".env").write_bytes(b'A=${SHOP}\r\nSHOP=inner\r\nEMPTY\r\nB="${SHOP}\r\n${UNSET:-none}"\r\n')
    assert config_file._read_env_file(tmp_path / ".env") == {"A": "outer", "SHOP": "inner", "B": "inner\nnone"}


async def test_a_served_agent_rejects_a_body_over_the_limit(tmp_path):
    async with AgentServer(Agent(MODEL), SQLiteStore(tmp_path / "chats.db")).http_app() as app:
        assert (await Exchange(app, "POST", "/mcp", [b" " * 2**20] * 9)).status == 413
