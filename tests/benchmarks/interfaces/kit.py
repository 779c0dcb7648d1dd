"""The measured process, which runs a job's turns through one interface and prints the answers.

Every interface stores the conversation in SQLite. The current folder is the job's.
"""

import asyncio
import cProfile
import os
import signal
import sys
import time
import uuid

from adk_core import Agent, Conversation, Message, SQLiteStore, ToolResult, cli
from tests.benchmarks import isolation
from tests.benchmarks.interfaces.tools import page_text
from tests.benchmarks.workloads import KEY, expect

AGENT_FILE = "agent.toml"
OUTPUT_FILE = "output.txt"
PROFILE_FILE = "profile.pstats"
_STORE = "chats.db"


def _decide(result, waits):
    """Return an approval for each waiting call, or a result if the call is external."""
    expect("calls that wait", [] if waits else list(result.pending), [])
    external = {call.key for call in result.conversation.external_calls}
    return {
        call.key: ToolResult(call.id, page_text(**call.arguments)) if call.key in external else True
        for call in result.pending
    }


async def _rewind_prompt(chat):
    prompt = next(each for each in reversed(chat.entries) if isinstance(each, Message) and each.role == "user")
    await chat.rewind(before=prompt.key)


async def _use_library(turns, waits):
    async with SQLiteStore(_STORE) as store, Agent.from_file(AGENT_FILE) as agent:
        chat = await Conversation.open(store, "chat")
        for turn in turns:
            if turn.is_edit:
                await _rewind_prompt(chat)
            result = await agent.run(turn.prompt, conversation=chat)
            while result.pending:
                result = await agent.run(conversation=chat, decisions=_decide(result, waits))
            print(result.text)


async def _use_temporal(turns, waits, address):
    from temporalio.client import Client

    from adk_plugins.temporal import TemporalAgent

    name = f"benchmark-{uuid.uuid4()}"
    async with SQLiteStore(_STORE) as store, Agent.from_file(AGENT_FILE) as agent:
        durable = TemporalAgent(agent, client=await Client.connect(address), store=store, task_queue=name)
        async with durable.worker():
            for turn in turns:
                if turn.is_edit:
                    await _rewind_prompt(await Conversation.open(store, name))
                await durable.start(name, turn.prompt)
                while (result := await durable.result(name)).pending:
                    await durable.decide(name, _decide(result, waits))
                print(result.text)


def _use_command(turns):
    for turn in turns:
        expect("exit status", cli.main(["run", AGENT_FILE, "--store", _STORE, "-c", "chat", turn.prompt]), 0)


def _profile_between_signals():
    profiler = cProfile.Profile(time.thread_time)

    def start(*_):
        signal.signal(signal.SIGUSR1, lambda *_: profiler.dump_stats(PROFILE_FILE))
        profiler.enable()

    signal.signal(signal.SIGUSR1, start)


def run(interface, folder, turns, *, waits, temporal, profiles):
    os.chdir(folder)
    isolation.isolate()
    os.environ["BENCHMARK_KEY"] = KEY
    sys.stdout = sys.stderr = open(OUTPUT_FILE, "w", buffering=1, encoding="utf-8")  # noqa: SIM115
    signal.signal(signal.SIGUSR1, lambda *_: None)
    if profiles:
        _profile_between_signals()
    if interface == "library":
        asyncio.run(_use_library(turns, waits))
    elif interface == "temporal":
        asyncio.run(_use_temporal(turns, waits, temporal))
    elif interface == "command":
        _use_command(turns)
    else:
        cli.main(["serve", AGENT_FILE, "--store", _STORE, "--port", "0"])
    expect("refused hosts", isolation.refused, [])
