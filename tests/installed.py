"""Checks a venv that has the kit with no extras: `python -m tests.installed VENV`.

The venv's own `adk-core serve` must show its page and answer a message, from a folder outside the checkout. The
packages that the install added must take less than 45 MB, with their compiled files.
"""

import asyncio
import os
import socket
import sys
import tempfile
from pathlib import Path

import aiohttp

from adk_core.testing import LoopbackServer
from tests import fakes

MAX_MEGABYTES = 45
ANSWER = "Three kettles are left."
_VENV_OWN = ("pip", "setuptools", "pkg_resources", "_distutils_hack")


def measure_megabytes(venv):
    [packages] = {each.resolve() for each in venv.glob("lib/python*/site-packages")}
    added = [each for each in packages.iterdir() if each.name.partition("-")[0] not in _VENV_OWN]
    return sum(file.stat().st_size for each in added for file in [each, *each.rglob("*")] if file.is_file()) / 1e6


async def ask(url, server):
    """Return the page at `url` and the reply to one message, once the process `server` listens there."""
    async with aiohttp.ClientSession(url, raise_for_status=True) as session, asyncio.timeout(60):
        while True:
            try:
                page = await (await session.get("/")).text()
                break
            except aiohttp.ClientConnectorError:
                assert server.returncode is None, "The server ended before it listened."
                await asyncio.sleep(0.1)
        message = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Any kettles?"}]}
        reply = await session.post("/ai-sdk", json={"id": "c1", "messages": [message]})
        return page, await reply.text()


async def check_serving(venv, folder):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    async with LoopbackServer() as model:
        model.respond = lambda request: fakes.load("openai_chat").reply(ANSWER, stream=True)
        agent_file = f'model = "openai-chat:any"\n[options]\nbase_url = "{model.url}"\n'
        Path(folder, "agent.toml").write_text(agent_file, encoding="utf-8")
        command = (venv / "bin" / "adk-core", "serve", "agent.toml", "--port", str(port))
        server = await asyncio.create_subprocess_exec(*command, cwd=folder, env={"PATH": os.defpath})
        try:
            page, reply = await ask(f"http://127.0.0.1:{port}", server)
        finally:
            if server.returncode is None:
                server.terminate()
            await server.wait()
    assert "<html" in page, page
    assert all(word in reply for word in ANSWER.split()), reply


def main():
    venv = Path(sys.argv[1]).absolute()
    megabytes = measure_megabytes(venv)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(check_serving(venv, folder))
    print(f"`adk-core serve` answered. The install takes {megabytes:.1f} MB.")
    assert megabytes < MAX_MEGABYTES


if __name__ == "__main__":
    main()
