"""Starts `serving.py`, and calls its tools as a model would."""

import asyncio
import json
import os
import sys
from pathlib import Path

from adk_core import Agent, Conversation, ToolCall, ToolResult, hookimpl
from adk_core.testing import ScriptedModel
from adk_plugins.mcp import McpServer

SCRIPT = Path(__file__).with_name("serving.py")
MODEL = "openai:gpt-5"


class Host:
    """One server, over either transport. Over HTTP it is this object that starts and stops the process."""

    def __init__(self, folder, transport, *quirks):
        self.transport, self.quirks = transport, quirks
        self.file = folder / "pids"
        self.file.touch()
        self.port, self.process = 0, None

    async def start(self):
        if self.transport == "http":
            env = os.environ | {"PIDS": str(self.file), "PORT": str(self.port)}
            command = (sys.executable, SCRIPT, "http", *self.quirks)
            self.process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
            self.port = int(await self.process.stdout.readline())

    async def stop(self):
        if self.process:
            if self.process.returncode is None:
                self.process.kill()
            await self.process.communicate()

    def plugin(self, *, env=None, **settings):
        if self.transport == "http":
            return McpServer.http(f"http://127.0.0.1:{self.port}/mcp", **settings)
        env = {"PIDS": str(self.file)} | (env or {})
        return McpServer.stdio(sys.executable, [SCRIPT, "stdio", *self.quirks], env=env, **settings)

    def agent(self, **settings):
        return Agent(MODEL, plugins=[self.plugin(**settings)])

    @property
    def pids(self):
        return [int(line) for line in self.file.read_text().split()]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def until(condition):
    async with asyncio.timeout(30):
        while not (await value if asyncio.iscoroutine(value := condition()) else value):
            await asyncio.sleep(0.01)


def results_of(run):
    return [entry for entry in run.conversation.entries if isinstance(entry, ToolResult)]


async def run_call(agent, name, /, **arguments):
    return await agent.run("Go.", plugins=[ScriptedModel(ToolCall("c1", name, arguments), "Done.")])


async def call(agent, name, /, **arguments):
    run = await run_call(agent, name, **arguments)
    assert run.text == "Done."
    return results_of(run)[0]


async def about(agent):
    return json.loads((await call(agent, "about")).content)


async def offered(agent):
    seen = {}

    @hookimpl
    def build_input(request):
        seen.update({tool.name: tool for tool in request.tools})

    await agent.render(Conversation(), plugins=[build_input])
    return seen
