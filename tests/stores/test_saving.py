"""What a save writes, and what follows one that fails."""

import asyncio
import contextlib
import inspect
import json
import random
import sqlite3
from pathlib import Path

import anyio
import attrs
import pytest

from adk_core import (
    Agent,
    ConflictError,
    Conversation,
    ConversationError,
    Memory,
    Retrievable,
    SQLiteStore,
    StoreError,
    ToolCall,
    limits,
    tool,
)
from adk_core.conversation.storage.codec import Document
from adk_core.testing import ScriptedModel
from tests.stores.plain import PlainStore, say, texts

SAMPLE = Path(__file__).parents[1] / "samples" / "records-v2.jsonl"
LISTS = pytest.mark.parametrize(("name", "kind"), [("memories", Memory), ("retrievables", Retrievable)])
EDITS = {
    "append": lambda items, new: [*items, new],
    "prepend": lambda items, new: [new, *items],
    "remove": lambda items, new: items[:70] + items[71:],
    "edit two": lambda items, new: [*items[:9], new, *items[10:150], new, *items[151:]],
    "slide": lambda items, new: [*items[1:], new],
    "move": lambda items, new: [items[50], *items[:50], *items[51:]],
    "rebuild": lambda items, new: [*(type(new)(item.text) for item in items[1:]), new],
}


@LISTS
@pytest.mark.parametrize("edit", EDITS)
async def test_a_small_change_to_a_long_list_is_a_small_record(name, kind, edit):
    store = PlainStore()
    chat = await Conversation.open(store, "c")
    setattr(chat, name, [kind(f"Fact {number}. " * 20) for number in range(200)])
    await chat.save()
    setattr(chat, name, EDITS[edit](getattr(chat, name), kind("New.")))
    await chat.save()
    assert len(store.records["c"][1]) < 250
    assert (await Conversation.open(store, "c")).to_json() == chat.to_json()


@LISTS
async def test_any_changes_to_a_list_with_repeats_come_back(name, kind):
    for seed in range(100):
        rng = random.Random(seed)
        store = PlainStore()
        chat = await Conversation.open(store, "c")
        items = getattr(chat, name)
        for _ in range(10):
            start = rng.randint(0, len(items))
            added = rng.choice([items[:], [kind(rng.choice("abcde")) for _ in range(rng.randrange(4))]])
            items[start : start + rng.randrange(4)] = added
            if rng.random() < 0.2:
                rng.shuffle(items)
            await chat.save()
            assert getattr(await Conversation.open(store, "c"), name) == items, seed


async def test_a_result_does_not_write_the_other_open_calls_again():
    store = PlainStore()
    chat = await Conversation.open(store, "c")
    model = ScriptedModel([ToolCall(str(number), "ship") for number in range(100)])
    agent = Agent("openai:m", tools=[ship_if_approved([])], plugins=[model])
    calls = (await agent.run("Ship.", conversation=chat)).pending
    before = len(store.records["c"])
    await agent.run(conversation=chat, decisions={calls[5].key: True})
    assert 0 < max(map(len, store.records["c"][before:])) < 500
    assert (await Conversation.open(store, "c")).to_json() == chat.to_json()


async def test_the_version_2_sample_opens_whole():
    store = PlainStore()
    store.records["c"] = SAMPLE.read_text().splitlines()
    chat = await Conversation.open(store, "c")
    assert chat.memories == [Memory("Walks."), Memory("Reads."), Memory("Swims.")]
    assert chat.retrievables == [Retrievable("Tides.", source="almanac"), Retrievable("Winds.")]
    assert json.loads(chat.to_json())["open_calls"] == {"k2": "approved", "k3": "waiting"}
    assert chat.entries[-1].content.preview == ("High", "noon.")
    assert (chat.usage.cache_write_tokens, chat.charges[0].terms) == (200, {"prompt_caching": "1h"})
    assert [(each.text, each.before, each.kept) for each in chat.summaries] == [("They spoke of tides.", "k3", ("k0",))]
    assert chat.metadata == {"title": "Tides"}
    assert [entry.text for entry in chat.children["k3"].entries] == ["Ask the pilot."]


def test_each_stored_key_is_in_a_sample_and_in_the_description_of_the_format():
    documents = [
        *SAMPLE.read_text().splitlines(),
        *SAMPLE.with_name("records-v3.jsonl").read_text().splitlines(),
        *(SAMPLE.with_name(f"conversation-v{number}.json").read_text() for number in (1, 3)),
        SAMPLE.with_name("checkpoint-v1.json").read_text(),
    ]
    lines = inspect.getmodule(Document).__doc__.splitlines()
    described = "".join(line.partition(":")[0] for line in lines if line.startswith("- "))
    keys = set(attrs.fields_dict(Document))
    assert keys <= {key for document in documents for key in json.loads(document)}
    assert [key for key in keys if f"`{key}`" not in described] == []


@pytest.mark.parametrize(
    ("version", "pieces", "cause"),
    [
        (2, [[0, 2]], "does not have"),
        (2, [[-1, 1]], "does not have"),
        (2, [[0, 1], [0, 1]], "more items"),
        (2, [[0, True]], r"\[start, stop\]"),
        (2, ["text"], "expected a mapping"),
    ],
)
async def test_an_edit_that_does_not_fit_is_refused(version, pieces, cause):
    store = PlainStore()
    edit = {"format": "adk-conversation", "version": version, "memory_edits": pieces}
    store.records["c"] = [Conversation(memories=[Memory("One.")]).to_json(), json.dumps(edit)]
    with pytest.raises(ConversationError, match=cause):
        await Conversation.open(store, "c")


def ship_if_approved(shipped):
    @tool(needs_approval=True)
    async def ship():
        shipped.append(True)

    return ship


class Unreliable(PlainStore):
    """Its next append raises, and is stored "at once", "late" or "never"."""

    outcome = None
    late = None

    async def append(self, *arguments):
        outcome = self.outcome
        self.outcome = None
        if self.late:
            await super().append(*self.late)
            self.late = None
        if outcome in (None, "at once"):
            await super().append(*arguments)
        if outcome == "late":
            self.late = arguments
        if outcome:
            raise ConnectionResetError


@pytest.mark.parametrize("outcome", ["at once", "late", "never"])
@pytest.mark.parametrize("then", ["save", "run"])
async def test_after_an_append_of_unknown_outcome_everything_is_stored_once(outcome, then):
    store = Unreliable()
    chat = await Conversation.open(store, "c")
    chat.memories.append(Memory("Forget me."))
    store.outcome = outcome
    with pytest.raises(ConnectionResetError):
        await say(chat, "One.")
    chat.memories.clear()
    if then == "run":
        await Agent("openai:m", plugins=[ScriptedModel("Two.")]).run(conversation=chat)
    else:
        await say(chat, "Two.")
    assert await texts(store) == ["One.", "Two."]
    assert (await Conversation.open(store, "c")).memories == []


async def test_another_s_identical_approval_is_not_taken_for_one_s_own():
    shipped = []
    store = Unreliable()
    agent = Agent("openai:m", tools=[ship_if_approved(shipped)], plugins=[ScriptedModel(ToolCall("1", "ship"))])
    chat = await Conversation.open(store, "c")
    [call] = (await agent.run("Ship.", conversation=chat)).pending
    store.outcome = "never"
    with pytest.raises(ConnectionResetError):
        await agent.run_tools(chat, decisions={call.key: True})
    known = len(store.records["c"])
    await agent.run_tools(await Conversation.open(store, "c"), decisions={call.key: True})
    del store.records["c"][known + 1 :]  # as if that process had died before storing the result
    with pytest.raises(ConflictError):
        await agent.run_tools(chat, decisions={call.key: True})
    assert shipped == [True]


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


async def by_asyncio(work):
    await asyncio.wait_for(work, 0.05)


async def by_anyio(work):
    with anyio.fail_after(0.05):
        await work


@pytest.mark.slow
@pytest.mark.parametrize("time_out", [by_asyncio, by_anyio])
@pytest.mark.parametrize("write", ["save", "run", "append"])
async def test_a_write_that_times_out_of_a_lock_is_not_made_later(store, path, time_out, write, monkeypatch):
    monkeypatch.setattr(limits, "STORE_LOCK_SECONDS", 20)
    chat = await Conversation.open(store, "c")
    writes = {
        "save": lambda: say(chat, "One."),
        "run": lambda: Agent("openai:m", plugins=[ScriptedModel()]).run("One.", conversation=chat),
        "append": lambda: store.append("c", 0, "record"),
    }
    with locked(path):
        waiting = asyncio.create_task(time_out(writes[write]()))
        await asyncio.wait([waiting], timeout=10)
        assert isinstance(waiting.exception(), TimeoutError)
    await asyncio.sleep(0.2)
    assert await store.list() == []
    await say(chat, "Two.")
    assert (await Conversation.open(store, "c")).entries == chat.entries


async def test_opening_and_reading_go_on_while_a_write_waits(store, path):
    chat = await Conversation.open(store, "c")
    await say(chat, "One.")
    with locked(path):
        waiting = asyncio.create_task(say(chat, "Two."))
        await asyncio.sleep(0.05)
        async with SQLiteStore(path) as other:
            assert await texts(store) == await texts(other) == ["One."]
        assert not waiting.done()
    await waiting
    assert await texts(store) == ["One.", "Two."]


async def test_a_save_can_time_out_behind_another_that_waits(store, path):
    chat = await Conversation.open(store, "c")
    with locked(path):
        patient = asyncio.create_task(say(chat, "One."))
        await asyncio.sleep(0.05)
        with pytest.raises(TimeoutError):
            await by_asyncio(say(chat, "Two."))
        assert not patient.done()
    await patient
    assert await texts(store) == ["One."]


async def test_saves_that_are_cancelled_together_all_reach_a_slow_store(monkeypatch):
    class Slow(PlainStore):
        async def append(self, *arguments):
            await asyncio.sleep(0.3)
            await super().append(*arguments)

    monkeypatch.setattr(limits, "STORE_LOCK_SECONDS_AFTER_CANCEL", 0)
    store = Slow()
    chat = await Conversation.open(store, "c")
    saves = []
    for text in ("One.", "Two."):
        saves.append(asyncio.create_task(say(chat, text)))
        await asyncio.sleep(0.01)
    for save in saves:
        save.cancel()
    await asyncio.wait(saves)
    assert await texts(store) == ["One.", "Two."]


async def test_a_lock_that_stays_is_an_error(store, path, monkeypatch):
    monkeypatch.setattr(limits, "STORE_LOCK_SECONDS", 0.05)
    with locked(path), pytest.raises(StoreError, match="locked"):
        await store.append("c", 0, "record")


async def test_a_cancelled_append_has_happened_or_never_will(store, path):
    for turns in range(30):
        appending = asyncio.create_task(store.append(str(turns), 0, "x" * 200_000))
        await asyncio.sleep(turns / 20_000)
        appending.cancel()
        await asyncio.wait([appending])
        with contextlib.closing(sqlite3.connect(path)) as other:
            [(at_once,)] = other.execute("SELECT count(*) FROM records")
        assert len(await store.list()) == at_once
