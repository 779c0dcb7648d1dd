"""Runs during which a database fails for a while."""

import asyncio
import contextlib
import itertools

import pytest
from temporalio.testing import ActivityEnvironment

from adk_core import AdkError, Agent, Conversation, Generation, Progress, StoreError, ToolResult, Usage, hookimpl, tool
from adk_core.testing import ScriptedModel
from adk_plugins.temporal import TemporalAgent, shared_store
from adk_plugins.temporal.activities import Activities
from adk_plugins.temporal.payloads import Call, Run
from tests.plugins.temporal.test_runs import call, run

MODEL = "openai:gpt-6.1-sol"


class DriverError(Exception):
    pass


class Unreliable:
    """A store that raises `error` whenever `fails(moment)` is true. The moment "committed" follows an append."""

    def __init__(self, store, error=StoreError):
        self.store, self.error = store, error
        self.fails = lambda moment: False

    def check(self, moment):
        if self.fails(moment):
            raise self.error("The database at db://user:hunter2 is restarting.")

    async def load(self, conversation_id):
        self.check("load")
        return await self.store.load(conversation_id)

    async def append(self, conversation_id, position, record):
        self.check("append")
        await self.store.append(conversation_id, position, record)
        self.check("committed")

    @contextlib.asynccontextmanager
    async def claim(self, conversation_id):
        self.check("claim")
        async with self.store.claim(conversation_id) as records:
            yield records

    async def list(self):
        return await self.store.list()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(shared_store, "_FIRST_RETRY_SECONDS", 0.001)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def agent(paid):
    @tool
    async def pay(text: str):
        paid.append(text)
        return "receipt 17"

    model = ScriptedModel(Generation([call("pay")], usage=Usage(output_tokens=5)), "Paid.")
    return Agent(MODEL, tools=[pay], plugins=[model])


async def begin(agent, store, name):
    chat = await Conversation.open(store, name)
    await agent.run_without_model("Pay.", conversation=chat, progress=Progress(run_id="run"))
    return Run(name, "run", 30)


async def test_a_failure_at_any_moment_loses_nothing_and_repeats_nothing(agent, paid, store):
    unanswered = 0
    for first in itertools.count():
        paid.clear()
        unreliable, moments = Unreliable(store, DriverError), itertools.count()
        unreliable.fails = lambda _, first=first, moments=moments: first <= next(moments) < first + 3
        model = ScriptedModel(Generation([call("pay")], usage=Usage(output_tokens=5)))
        activities = Activities(agent.replace(plugins=[model]), unreliable, None)
        deliver = ActivityEnvironment().run
        step = await deliver(activities.call_model, await begin(agent, store, f"chat-{first}"))
        await deliver(activities.call_tool, Call(step.conversation_id, step.calls[0], run=step))

        chat = await Conversation.open(store, step.conversation_id)
        assert [entry.content for entry in chat.entries if isinstance(entry, ToolResult)] == ["receipt 17"] * len(paid)
        assert (len(model.calls), chat.usage.output_tokens, len(paid) <= 1) == (1, 5, True)
        unanswered += not paid
        if next(moments) <= first:
            break
    # Nobody can tell which delivery stored the record that starts a call, if its confirmation was lost.
    assert (first > 5, unanswered <= 1) == (True, True)


@pytest.mark.parametrize("error", [StoreError, DriverError])
async def test_a_result_is_stored_when_the_store_is_back(agent, paid, store, client, name, error, caplog):
    unreliable, failures = Unreliable(store, error), itertools.count()
    unreliable.fails = lambda _: paid and next(failures) < 4
    durable = TemporalAgent(agent, client=client, store=unreliable, task_queue=name)
    async with durable.worker():
        result = await run(durable, name)
    assert (result.text, result.conversation.entries[-2].content, paid) == ("Paid.", "receipt 17", ["hello"])
    assert caplog.text.count("The store failed") == 4
    assert error is StoreError or "hunter2" not in caplog.text


async def test_a_cancel_ends_the_wait_for_the_store(agent, paid, store, name):
    unreliable, environment = Unreliable(store), ActivityEnvironment()
    activities = Activities(agent, unreliable, None)
    step = await environment.run(activities.call_model, await begin(agent, store, name))
    has_failed = asyncio.Event()
    unreliable.fails = lambda _: paid and (has_failed.set() or True)
    task = asyncio.create_task(environment.run(activities.call_tool, Call(name, step.calls[0], run=step)))
    await has_failed.wait()
    environment.cancel()
    assert (await asyncio.wait([task], timeout=10))[0]
    assert task.cancelled()


async def test_a_fault_in_the_stores_code_ends_the_run(agent, paid, store, client, name):
    unreliable = Unreliable(store, TypeError)
    unreliable.fails = lambda _: paid
    durable = TemporalAgent(agent, client=client, store=unreliable, task_queue=name)
    async with durable.worker():
        with pytest.raises(AdkError, match="raised TypeError"):
            await run(durable, name)


async def test_an_activity_is_repeated_if_a_plugins_database_fails(serve, name):
    attempts = itertools.count()

    @hookimpl
    def on_model_call():
        if not next(attempts):
            raise StoreError("Cannot use the search index.") from ConnectionRefusedError()

    durable = await serve(plugins=[on_model_call, ScriptedModel("Hello.")])
    assert (await run(durable, name)).text == "Hello."
