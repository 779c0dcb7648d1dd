import asyncio
import json

import pytest

from adk_core import (
    Agent,
    ApprovalRequested,
    ChildEvent,
    Conversation,
    Denial,
    Generation,
    Message,
    QuotaError,
    SQLiteStore,
    TextDelta,
    ToolCall,
    ToolResult,
    Usage,
    hookimpl,
    tool,
)
from adk_core.testing import ScriptedModel

STEP = Usage(input_tokens=10, output_tokens=1)


def by_history(call):
    """Makes `call`, and then repeats its result. It keeps no state, so it serves any process."""

    def respond(request):
        last = request.conversation.entries[-1]
        said = Message("assistant", f"<{last.content}>") if isinstance(last, ToolResult) else ToolCall(*call)
        return Generation([said], usage=STEP)

    return ScriptedModel(*[respond] * 9)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def family(paid):
    @tool(needs_approval=True)
    async def refund(order: int) -> str:
        paid.append(order)
        return "refunded"

    def family(*plugins):
        clerk = Agent("openai:m", name="clerk", tools=[refund], plugins=[by_history(("c", "refund", {"order": 7}))])
        ask = ("c", "clerk", {"prompt": "Refund it."})
        billing = Agent("anthropic:m", name="billing", tools=[clerk.as_tool()], plugins=[by_history(ask)])
        ask = ("c", "billing", {"prompt": "Settle it."})
        return Agent("openai-chat:m", tools=[billing.as_tool()], plugins=[by_history(ask), *plugins])

    return family


@pytest.mark.parametrize("decision", [True, Denial("Too late.")])
async def test_a_grandchilds_call_waits_in_the_store_and_is_decided_once(family, paid, tmp_path, decision):
    async with SQLiteStore(tmp_path / "chats.db") as store:
        first = await family().run("Help.", conversation=await Conversation.open(store, "a"))
        chat = await Conversation.open(store, "a")
        [call] = chat.pending
        assert first.pending == chat.pending == Conversation.from_json(chat.to_json()).pending
        assert (await family().run(conversation=chat)).pending == (call,) and not paid
        second = await family().run(conversation=chat, decisions={call.key: decision})
        chat = await Conversation.open(store, "a")
        assert await store.list() == ["a"]
    assert paid == ([7] if decision is True else []) and not chat.pending
    assert second.text == "<<<refunded>>>" if decision is True else "Too late." in second.text
    assert first.usage.input_tokens == second.usage.input_tokens == 30 and chat.usage.input_tokens == 60


async def test_a_new_prompt_denies_a_childs_call(family, paid):
    chat = (await family().run("Help.")).conversation
    result = await family().run("Never mind.", conversation=chat, plugins=[ScriptedModel("Fine.")])
    assert not paid and not result.pending and [repair.code for repair in result.repairs] == ["approval_lapsed"]


async def test_events_arrive_wrapped_and_name_their_agent(family):
    async with family().stream("Help.") as run:
        events = [event async for event in run]
    [asked] = [event for event in events if isinstance(event, ApprovalRequested)]
    async with family().stream(conversation=run.result.conversation, decisions={asked.call.key: True}) as run:
        events = [event async for event in run]
    inner = [event.event for event in events if isinstance(event, ChildEvent)]
    deepest = [event.event for event in inner if isinstance(event, ChildEvent)]
    assert "".join(event.text for event in deepest if isinstance(event, TextDelta)) == "<refunded>"
    assert {event.agent for event in inner} == {"billing"} and {event.agent for event in deepest} == {"clerk"}
    assert all(json.loads(event.to_json()) for event in events)


async def test_the_parent_is_asked_before_each_model_call_below_it(family):
    spent = []

    @hookimpl
    def on_model_call(charges):
        spent.append(len(charges))

    await family(on_model_call).run("Help.")
    assert spent == [0, 1, 2]


async def test_a_child_out_of_quota_ends_the_run_and_goes_on_later():
    child = Agent("openai:m", name="child", plugins=[ScriptedModel(QuotaError("Empty."), "Found.")])
    parent = Agent("openai:m", tools=[child.as_tool()], plugins=[by_history(("c", "child", {"prompt": "Look."}))])
    with pytest.raises(QuotaError) as caught:
        await parent.run("Go.")
    assert (await parent.run(conversation=caught.value.conversation)).text == "<Found.>"


async def test_a_child_that_runs_out_of_steps_is_an_error_result():
    child = Agent("openai:m", name="child", max_steps=1, plugins=[ScriptedModel(ToolCall("c", "none"))])
    parent = Agent("openai:m", tools=[child.as_tool()], plugins=[by_history(("c", "child", {"prompt": "Look."}))])
    assert "StepLimitError" in (await parent.run("Go.")).text


@pytest.mark.slow
@pytest.mark.parametrize("method", ["run", "stream"])
async def test_after_a_cancel_at_any_point_the_family_goes_on_and_pays_once(family, paid, method):
    async def go(chat, decisions):
        if method == "run":
            return await family().run(conversation=chat, decisions=decisions)
        async with family().stream(conversation=chat, decisions=decisions) as run:
            async for _ in run:
                pass
        return run.result

    waiting = (await family().run("Help.")).conversation.to_json()
    for turns in range(0, 10_000, 1 if method == "run" else 3):
        paid.clear()
        chat = Conversation.from_json(waiting)
        task = asyncio.create_task(go(chat, {chat.pending[0].key: True}))
        for _ in range(turns):
            await asyncio.sleep(0)
        if not task.cancel():
            break
        await asyncio.wait([task])
        chat = Conversation.from_json(chat.to_json())
        if not isinstance(chat.entries[-1], Message):
            await go(chat, {call.key: True for call in chat.pending})
        assert paid == [7] and chat.entries[-1].text == "<<<refunded>>>", turns
    assert turns > 5


async def test_a_child_that_is_stopped_before_it_has_its_prompt_is_taken_up_after_reopening(tmp_path):
    errors = [RuntimeError("Not now.")]

    @hookimpl
    def prepare_entry():
        if errors:
            raise errors.pop()

    child = Agent("openai:m", name="clerk", plugins=[prepare_entry, ScriptedModel("Settled.")])
    model = ScriptedModel(ToolCall("1", "clerk", {"prompt": "Settle it."}), "Done.")
    agent = Agent("openai:m", tools=[child.as_tool()], plugins=[model])
    async with SQLiteStore(tmp_path / "chats.db") as store:
        with pytest.raises(RuntimeError):
            await agent.run("Go.", conversation=await Conversation.open(store, "a"))
        result = await agent.run(conversation=await Conversation.open(store, "a"))
    assert [entry.content for entry in result.conversation.entries if isinstance(entry, ToolResult)] == ["Settled."]
