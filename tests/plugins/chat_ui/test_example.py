"""docs/examples/web_chat.py, started as its reader would start it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from adk_core import ToolCall
from tests.fakes import KEY
from tests.fakes import openai_responses as fake
from tests.plugins.chat_ui.clients import AgUi
from tests.plugins.chat_ui.needs import NODE, require_chromium

EXAMPLE = Path(__file__).parents[3] / "docs" / "examples" / "web_chat.py"


@contextlib.contextmanager
def started(*arguments, **environment):
    command = [sys.executable, EXAMPLE, *arguments]
    process = subprocess.Popen(command, env=os.environ | environment, stdout=-1, stderr=-1, text=True)
    try:
        yield process.stdout.readline().strip()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "")
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_the_page_works_in_chromium_with_no_key():
    chromium = require_chromium()
    with started() as address:
        command = ["node", NODE / "page-example.js", chromium, f"{address}/chat/"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=280)
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed: ") == 1


async def test_it_asks_a_model_if_one_is_named(server):
    server.add(
        fake.reply(ToolCall("c1", "get_weather", {"city": "Lima"}), stream=True), fake.reply("Snow.", stream=True)
    )
    wire = AgUi()
    with started(fake.MODEL, OPENAI_BASE_URL=server.url, OPENAI_API_KEY=KEY) as address:
        async with asyncio.timeout(120), aiohttp.ClientSession(address) as browser:
            async with browser.post("/chat/ag-ui", json=wire.body([wire.message("user", "Lima?", "m1")])) as response:
                await response.read()
            async with browser.get(f"/chat/ag-ui/{wire.chat}/messages") as response:
                history = await response.json()
    assert [message.get("content") for message in history] == ["Lima?", None, "Light snow in Lima.", "Snow."]
