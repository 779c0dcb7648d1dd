"""A cancel at each turn of the event loop in turn, on a stored conversation."""

import asyncio
import itertools
import time

import anyio
import pytest

from adk_core import (
    Agent,
    Conversation,
    Message,
    SQLiteStore,
    ToolCall,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.loop import tool_calls
from adk_core.testing import ScriptedModel
from tests.stores.plain import PlainStore


async def pause():
    await asyncio.sleep(0)
    await asyncio.sleep(0)


class Suspending:
    """Waits in each hook of the loop, but never between being handed a call and passing it on."""

    @hookimpl
    async def prepare_entry(self):
        await pause()

    @hookimpl
    async def on_entry(self):
        await pause()

    @hookimpl
    async def on_repair(self):
        await pause()

    @hookimpl
    async def list_tools(self):
        await pause()

    @hookimpl
    async def call_tool(self, proceed):
        await proceed()
        await pause()

    @hookimpl
    async def filter_events(self, events):
        async for event in events:
            yield event


class SlowSpool:
    async def put(self, artifact):
        await pause()
        return artifact

    async def read(self, artifact, start=0, end=None):
        raise AssertionError


class PausingStore(PlainStore):
    """Suspends on both sides of its write, and takes the same turns every time."""

    async def load(self, conversation_id):
        await asyncio.sleep(0)
        return list(self.records.get(conversation_id, []))

    async def append(self, conversation_id, position, record):
        await asyncio.sleep(0)
        self.records.setdefault(conversation_id, []).append(record)
        await asyncio.sleep(0)


class Work:
    """Tools that note how far they have come."""

    def __init__(self, *, is_sync):
        self.begun = []
        self.finished = []
        self.is_sync = is_sync

    def tools(self):
        async def async_handler(name: str):
            self.begun.append(name)
            for _ in range(ord(name) % 3):
                await pause()
            self.finished.append(name)
            return f"did {name} " * 9

        def sync_handler(name: str):
            self.begun.append(name)
            return f"did {name} " * 9

        handler = sync_handler if self.is_sync else async_handler
        return [tool(handler, name="free"), tool(handler, name="guarded", needs_approval=True)]


def calls_to(name, ids):
    return [ToolCall(each, name, {"name": each}) for each in ids]


async def natively(work, turns, *, times=1):
    """Whether `work` was cancelled, after that many turns."""
    task = asyncio.create_task(work())
    for _ in range(turns):
        if not task.done():
            await next_turn()
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return task.cancelled()


async def repeatedly(work, turns):
    return await natively(work, turns, times=20)


async def by_a_scope(work, turns):
    scope = anyio.CancelScope()

    async def scoped():
        with scope:
            await work()

    task = asyncio.create_task(scoped())
    for _ in range(turns):
        if not task.done():
            await next_turn()
    scope.cancel()
    await task
    return scope.cancelled_caught


async def next_turn():
    await asyncio.sleep(0)
    time.sleep(0)  # lets the store's and the tools' threads work


async def by_stream(agent, *prompt, **call):
    async with agent.stream(*prompt, **call) as run:
        async for _ in run:
            pass


METHODS = {"run": Agent.run, "stream": by_stream, "run_tools": Agent.run_tools}


async def check_each_turn(store, method, cancel, *, is_sync, stride=1):
    outcomes = set()
    for turns in itertools.count(0, stride):
        work = Work(is_sync=is_sync)
        options = {"spool_store": SlowSpool(), "spool_threshold": 20}
        agent = Agent("openai:m", tools=work.tools(), plugins=[Suspending], options=options)
        chat = await Conversation.open(store, str(turns))
        await agent.run("Go.", conversation=chat, plugins=[ScriptedModel(calls_to("guarded", "abc"))])
        decisions = {call.key: call.id != "c" for call in chat.pending}
        model = ScriptedModel(calls_to("free", "de"), "Done.")

        async def carry_on(agent=agent, chat=chat, decisions=decisions, model=model):
            await METHODS[method](agent, conversation=chat, decisions=decisions, plugins=[model])

        was_cancelled = await cancel(carry_on, turns)

        stored = await Conversation.open(store, str(turns))
        assert stored.to_json() == chat.to_json(), turns
        answered = [entry.call_id for entry in chat.entries if isinstance(entry, ToolResult)]
        waiting = {call.id for call in chat.pending}
        assert set(work.finished) <= set(answered), turns
        assert ("c" in waiting) != ("c" in answered), turns
        # What was never begun can be taken up by another process, and nothing else is.
        await agent.run_tools(stored, decisions={call.key: call.id != "c" for call in stored.pending})
        asked = [entry.id for entry in stored.entries if isinstance(entry, ToolCall) and entry.id != "c"]
        for _ in range(1000):  # A sync tool that was let begin may not have said so yet.
            if len(work.begun) < len(asked):
                await asyncio.sleep(0.001)
        assert sorted(work.begun) == asked, turns
        outcomes.add((len(waiting), len(answered)))
        if not was_cancelled:
            assert len(outcomes) >= 3
            return


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "cancel"),
    [
        ("run", repeatedly),
        ("run", by_a_scope),
        ("stream", natively),
        ("run_tools", natively),
        ("run_tools", by_a_scope),
    ],
)
async def test_a_cancel_at_any_turn_loses_no_result_and_no_approval(method, cancel):
    await check_each_turn(PausingStore(), method, cancel, is_sync=False)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "cancel"), [("run", natively), ("stream", by_a_scope), ("run_tools", repeatedly)])
@pytest.mark.parametrize("is_sync", [False, True])
async def test_the_same_holds_with_sqlite_and_with_threads(tmp_path, method, cancel, is_sync):
    async with SQLiteStore(tmp_path / "chats.db") as store:
        await check_each_turn(store, method, cancel, is_sync=is_sync, stride=7)


async def test_a_cancel_never_stores_a_new_prompt_before_the_calls_that_it_denies():
    store = PausingStore()
    agent = Agent("openai:m", tools=Work(is_sync=False).tools(), plugins=[Suspending])
    for turns in itertools.count():
        chat = await Conversation.open(store, str(turns))
        await agent.run("Go.", conversation=chat, plugins=[ScriptedModel(calls_to("guarded", "ab"))])

        async def interrupt(chat=chat):
            await agent.run("Stop.", conversation=chat, plugins=[ScriptedModel("Stopped.")])

        was_cancelled = await natively(interrupt, turns)
        assert (await Conversation.open(store, str(turns))).to_json() == chat.to_json()
        assert not (chat.pending and isinstance(chat.entries[-1], Message))
        if not was_cancelled:
            break


async def test_a_spool_that_hangs_holds_a_cancel_up_briefly_and_the_result_is_kept(monkeypatch):
    entered = asyncio.Event()

    class Hanging(SlowSpool):
        async def put(self, artifact):
            entered.set()
            await asyncio.Event().wait()

    monkeypatch.setattr(tool_calls, "_GRACE_SECONDS", 0.01)
    store = PausingStore()
    chat = await Conversation.open(store, "a")
    options = {"spool_store": Hanging(), "spool_threshold": 20}
    agent = Agent("openai:m", tools=Work(is_sync=False).tools(), options=options)
    task = asyncio.create_task(agent.run("Go.", conversation=chat, plugins=[ScriptedModel(calls_to("free", "a"))]))
    await entered.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and (await Conversation.open(store, "a")).entries[-1].content.data.startswith(b"did a")


async def test_an_approved_call_that_an_override_held_at_the_cancel_waits_again():
    held = asyncio.Event()

    @hookimpl
    async def call_tool():
        held.set()
        await asyncio.Event().wait()

    agent = Agent("openai:m", tools=Work(is_sync=False).tools(), plugins=[call_tool])
    chat = (await agent.run("Go.", plugins=[ScriptedModel(calls_to("guarded", "a"))])).conversation
    task = asyncio.create_task(agent.run(conversation=chat, decisions={chat.pending[0].key: True}))
    await held.wait()
    task.cancel()
    await asyncio.wait([task])
    assert [call.id for call in chat.pending] == ["a"]
