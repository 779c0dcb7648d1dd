"""Calls a workspace's tools through an agent, and finds the processes that a command has left."""

import asyncio
import contextlib
import os
import subprocess
import uuid
from pathlib import Path

import pytest

from adk_core import Agent, ToolCall, ToolResult
from adk_core.testing import ScriptedModel
from adk_plugins.workspace.sandbox import Sandbox

MODEL = "openai:gpt-6.1-sol"

needs_sandbox = pytest.mark.skipif(
    os.environ.get("ADK_REQUIRE_SANDBOX") != "1" and not Sandbox(Path(__file__).parent, [], [], [], False).is_available,
    reason="bubblewrap is missing or cannot start",
)


async def call(agent, name, conversation=None, **arguments):
    """Run a turn in which the model makes one call, and return the run's result."""
    model = ScriptedModel(ToolCall(uuid.uuid4().hex, name, arguments), "Done.")
    return await agent.run("Go.", conversation=conversation, plugins=[model])


def last_result(run):
    return [entry for entry in run.conversation.entries if isinstance(entry, ToolResult)][-1]


async def shell(workspace, command, *plugins):
    """Return what the model gets from `command`, which must not wait for approval."""
    async with Agent(MODEL, plugins=[workspace, *plugins]) as agent:
        run = await call(agent, "shell", command=command)
    assert not run.pending
    return last_result(run).content


def run_outside(command, folder):
    subprocess.run(["bash", "-ec", command], cwd=folder, check=True, capture_output=True)


def daemons(marker):
    """Return a command that leaves a child and a daemon, both named `marker`, and then writes the file `started`."""
    sleeper = f"bash -c 'exec -a {marker} sleep 60' >/dev/null 2>&1"
    return f"{sleeper} & (setsid {sleeper} &); touch started"


def processes_named(marker):
    found = []
    for number in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # The process has ended since.
            found += [number] if marker.encode() in Path("/proc", number, "cmdline").read_bytes() else []
    return found


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)
