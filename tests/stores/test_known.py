"""`Conversation.open(known=)` gives what a plain `open` gives, and reads only what is new."""

import contextlib
import random

import pytest

from adk_core import (
    Agent,
    ConflictError,
    Conversation,
    ConversationError,
    Memory,
    Message,
    SQLiteStore,
    StoreError,
    ToolCall,
    tool,
)
from adk_core.testing import ScriptedModel
from tests.stores.plain import Counting


async def say(chat, *texts):
    for text in texts:
        chat.append(Message("user", text))
        await chat.save()
    return chat


def texts(chat):
    return [entry.text for entry in chat.entries]


async def test_it_reads_the_new_records_and_one_more(store):
    known = await say(await Conversation.open(store, "c"), *"abcdefgh")
    await say(await Conversation.open(store, "c"), "i", "j")
    counting = Counting(store)
    chat = await Conversation.open(counting, "c", known=known)
    assert (texts(chat), texts(known), counting.records_read) == ([*"abcdefghij"], [*"abcdefgh"], 3)
    assert chat.entries[0] is known.entries[0]


async def test_what_was_never_saved_is_not_taken_over(store):
    known = await say(await Conversation.open(store, "c"), "a")
    known.append(Message("user", "unsaved"))
    known.metadata["title"] = "unsaved"
    known.memories.append(Memory("unsaved"))
    assert "unsaved" not in (await Conversation.open(store, "c", known=known)).to_json()


@pytest.mark.parametrize("others", ["", "x", "xy", "xyz"])
async def test_another_conversation_under_the_same_id_is_read_whole_even_if_it_ends_alike(store, others):
    async def titled(said):
        chat = await say(await Conversation.open(store, "c"), *said)
        chat.metadata["title"] = "The same"
        await chat.save()
        return chat

    known = await titled("ab")
    await store.delete("c")
    assert texts(await Conversation.open(store, "c", known=known)) == []
    await titled(others)
    assert texts(await Conversation.open(store, "c", known=known)) == [*others]


async def test_a_subclass_that_changes_only_load_and_append_is_still_read_through_them(path):
    class Reversing(SQLiteStore):
        async def load(self, conversation_id):
            return [record[::-1] for record in await super().load(conversation_id)]

        async def append(self, conversation_id, position, record):
            await super().append(conversation_id, position, record[::-1])

    async with Reversing(path) as store:
        known = await say(await Conversation.open(store, "c"), "a")
        await say(await Conversation.open(store, "c"), "b")
        assert texts(await Conversation.open(store, "c", known=known)) == ["a", "b"]


async def test_bad_arguments_are_named(store):
    with pytest.raises(ConversationError, match="`known` must be a Conversation"):
        await Conversation.open(store, "c", known="c")
    with pytest.raises(StoreError, match="position"):
        await store.load_from("c", -1)
    assert texts(await Conversation.open(store, "c", known=Conversation([Message("user", "Not stored.")]))) == []


@pytest.mark.slow
@pytest.mark.parametrize("has_load_from", [True, False])
async def test_any_earlier_copy_leads_to_what_the_store_has(store, has_load_from):
    @tool(needs_approval=True)
    async def pay():
        return "paid"

    def calling(name, arguments):
        def script(request):
            return ToolCall("1", name, arguments) if isinstance(request.conversation.entries[-1], Message) else "Done."

        return ScriptedModel(*[script] * 200)

    child = Agent("openai:m", name="child", tools=[pay], plugins=[calling("pay", {})])
    agent = Agent("openai:m", tools=[child.as_tool()], plugins=[calling("child", {"prompt": "Pay."})])
    seen = Counting(store)
    if not has_load_from:
        seen.load_from = None
    rng = random.Random(7)
    copies = [await Conversation.open(seen, "c")]
    for turn in range(60):
        chat = await Conversation.open(seen, "c", known=rng.choice(copies[-5:]))
        plain = await Conversation.open(store, "c")
        assert (chat.to_json(), chat.pending) == (plain.to_json(), plain.pending), turn
        copies.append(chat)
        chat = rng.choice(copies[-2:])  # One that is out of date is refused, and keeps what it could not save.
        chat.memories[rng.randrange(3) :] = [Memory(f"fact {turn}")] * rng.randrange(2)
        chat.metadata = rng.choice(({}, {"turn": turn}, chat.metadata))
        decisions = {call.key: True for call in chat.pending}
        with contextlib.suppress(ConflictError):
            await chat.save()
            if rng.random() < 0.7:
                await agent.run(None if decisions else "Go.", conversation=chat, decisions=decisions)
        if turn == 40:
            assert len(plain.children) > 2
            await store.delete("c")
            copies.append(await Conversation.open(seen, "c", known=chat))
