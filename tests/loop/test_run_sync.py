import asyncio
import contextvars
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from adk_core import Agent, QuotaError, ToolCall
from adk_core.testing import ScriptedModel


def test_it_answers_and_raises_in_a_script_with_the_callers_context():
    user = contextvars.ContextVar("user")
    user.set("kim")
    agent = Agent("openai:m", plugins=[ScriptedModel(lambda request: user.get(), QuotaError("Empty."))])
    assert agent.run_sync("Who?").text == "kim"
    with pytest.raises(QuotaError):
        agent.run_sync("Again?")


async def test_it_works_inside_a_running_loop_and_inside_its_own():
    inner = Agent("openai:m", plugins=[ScriptedModel("Inner.")])

    async def ask() -> str:
        return inner.run_sync("Hi.").text

    model = ScriptedModel(ToolCall("c1", "ask"), lambda request: request.conversation.entries[-1].content)
    assert Agent("openai:m", tools=[ask], plugins=[model]).run_sync("Go.").text == "Inner."


async def test_many_threads_share_one_agent(fake, connect, server):
    server.respond = lambda _: fake.reply("Hello.")
    agent = connect(fake)
    with ThreadPoolExecutor(8) as pool:
        results = await asyncio.gather(*[asyncio.wrap_future(pool.submit(agent.run_sync, "Hi.")) for _ in range(40)])
    assert {result.text for result in results} == {"Hello."}


SCRIPT = """
import os, sys
from adk_core import Agent, hookimpl

@hookimpl
def on_close():
    print("closed")

agent = Agent("openai-chat:m", options={"base_url": sys.argv[1], "stream": False}, plugins=[on_close])
print(agent.run_sync("Hi.").text, flush=True)
if os.fork() == 0:
    print(agent.run_sync("Hi.").text, flush=True)
    os._exit(0)
os.wait()
"""


async def test_it_works_after_a_fork_and_closes_at_exit(server):
    from tests.fakes import openai_chat

    server.respond = lambda _: openai_chat.reply("Hello.")
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", SCRIPT, server.url]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["Hello.", "Hello.", "closed"] and "Unclosed" not in done.stderr


def test_a_hook_that_exits_reaches_the_caller_and_leaves_run_sync_working():
    code = """
import sys
from adk_core import Agent, ToolCall, hookimpl
from adk_core.testing import ScriptedModel

@hookimpl
def call_tool():
    sys.exit(3)

agent = Agent("openai:m", plugins=[ScriptedModel(ToolCall("c", "any"), "Still here.")])
try:
    agent.run_sync("Go.", plugins=[call_tool])
except SystemExit as exit:
    print(exit.code, agent.run_sync("Go.").text)
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert ended.stdout == "3 Still here.\n", ended.stderr


def test_a_ctrl_c_that_the_system_gives_to_another_thread_cancels_the_run():
    script = """
import asyncio, signal, threading
from adk_core import Agent, ToolCall
from adk_core.testing import ScriptedModel

async def nap() -> None:
    await asyncio.sleep(0.2)  # By then the main thread is waiting.
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    try:
        await asyncio.sleep(600)
    finally:
        print("cleaned up")

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    Agent("openai-chat:m", tools=[nap], plugins=[ScriptedModel(ToolCall("1", "nap"))]).run_sync("Sleep.")
except KeyboardInterrupt:
    print("interrupted")
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert (ended.stdout, ended.stderr) == ("cleaned up\ninterrupted\n", "")
