import asyncio
import json

import pytest

from adk_core import Agent, Conversation, ConversationError, SQLiteStore, ToolCall, ToolContext, hookimpl
from adk_core.testing import ScriptedModel
from adk_core.values import notices


@pytest.fixture
def contexts():
    return []


@pytest.fixture
def build(contexts):
    def build(context: ToolContext, early: bool = False) -> str:
        """Start a build."""
        contexts.append(context)
        if early:
            context.notify("The build broke.")
        return "Started."

    return build


def times_heard(model):
    last = model.calls[-1].body["input"]
    return sum("The build broke." in json.dumps(item) and "untrusted" in json.dumps(item) for item in last)


async def saved():
    await asyncio.sleep(0)
    await asyncio.gather(*notices._saves)


async def test_a_notice_during_a_tool_follows_its_result_at_the_next_step(build):
    model = ScriptedModel(ToolCall("1", "build", {"early": True}), "Noted.")
    result = await Agent("openai:m", tools=[build], plugins=[model]).run("Build.")
    assert times_heard(model) == 1
    assert (result.text, result.repairs) == ("Noted.", ())


@pytest.mark.parametrize("has_gone_on", [False, True])
async def test_a_notice_after_the_run_is_stored_and_heard_once(build, contexts, tmp_path, has_gone_on):
    model = ScriptedModel(ToolCall("1", "build"), *["Ok."] * 4)
    agent = Agent("openai:m", tools=[build], plugins=[model])
    async with SQLiteStore(tmp_path / "chats.db") as store:
        await agent.run("Build.", conversation=await Conversation.open(store, "chat"))
        if has_gone_on:
            await agent.run("Meanwhile.", conversation=await Conversation.open(store, "chat"))
        await asyncio.to_thread(contexts[0].notify, "The build broke.")
        await saved()
        for _ in range(2):
            await agent.run("And?", conversation=await Conversation.open(store, "chat"))
            assert times_heard(model) == 1


def test_a_notice_is_stored_after_the_runs_event_loop_has_ended(build, contexts, tmp_path):
    model = ScriptedModel(ToolCall("1", "build"), "Ok.", "Ok.")

    async def turn():
        async with SQLiteStore(tmp_path / "chats.db") as store:
            chat = await Conversation.open(store, "chat")
            await Agent("openai:m", tools=[build], plugins=[model]).run("Go.", conversation=chat)
        return store

    store = asyncio.run(turn())
    contexts[0].notify("The build broke.")
    asyncio.run(store.aclose())
    asyncio.run(turn())
    assert times_heard(model) == 1


@pytest.mark.parametrize("is_early", [True, False])
async def test_a_childs_notice_goes_to_the_child_or_after_its_end_to_the_parent(build, contexts, is_early):
    theirs = ScriptedModel(ToolCall("1", "build", {"early": is_early}), "Ok.")
    ours = ScriptedModel(ToolCall("1", "builder", {"prompt": "Build."}), "Ok.", "Ok.")
    child = Agent("openai:m", name="builder", tools=[build], plugins=[theirs])
    parent = Agent("openai:m", tools=[child.as_tool()], plugins=[ours])
    chat = (await parent.run("Go.")).conversation
    if not is_early:
        contexts[0].notify("The build broke.")
    await parent.run("And?", conversation=chat)
    assert (times_heard(theirs), times_heard(ours)) == (is_early, not is_early)


@pytest.mark.parametrize("text", [b"bytes", "long " * 4_000])
async def test_a_notice_must_be_text_within_the_limit(build, contexts, text):
    await Agent("openai:m", tools=[build], plugins=[ScriptedModel(ToolCall("1", "build"), "Ok.")]).run("Go.")
    with pytest.raises(ConversationError, match="notice"):
        contexts[0].notify(text)


@pytest.mark.parametrize("copy", ["same", "another"])
async def test_a_notice_that_comes_after_a_rewind_of_its_call_is_dropped(build, contexts, tmp_path, copy):
    model = ScriptedModel(ToolCall("1", "build"), "Ok.", "Ok.")
    agent = Agent("openai:m", tools=[build], plugins=[model])
    async with SQLiteStore(tmp_path / "chats.db") as store:
        chat = (await agent.run("Build.", conversation=await Conversation.open(store, "chat"))).conversation
        chat = chat if copy == "same" else await chat.reopen()
        await chat.rewind(before=chat.entries[0].key)
        await agent.run("Never mind.", conversation=chat)
        contexts[0].notify("The build broke.")
        await saved()
        assert "The build broke." not in (await Conversation.open(store, "chat")).to_json()


async def test_a_notice_from_a_call_that_a_plugin_made_in_place_of_the_stored_one_is_heard(build):
    @hookimpl
    async def call_tool(proceed):
        return await proceed(call=ToolCall("1", "build", {"early": True}))

    model = ScriptedModel(ToolCall("1", "build"), "Noted.")
    await Agent("openai:m", tools=[build], plugins=[call_tool, model]).run("Build.")
    assert times_heard(model) == 1
