"""Stopping a run, from the worker that has it and from another, on each store."""

import asyncio
import contextlib

import attrs
import pytest

from adk_core import Agent, Conversation, Message, ToolCall, hookimpl, tool
from adk_core.testing import ScriptedModel
from adk_plugins.chat_ui import Access
from adk_plugins.guardrails import Guardrails
from tests.plugins.chat_ui import shop
from tests.plugins.chat_ui.clients import AgUi, AiSdk, until

MODEL = "openai:gpt-6.1-sol"


@pytest.fixture
def database(each_database):
    return each_database


async def halfway(wire, exchange, text="You said: he"):
    await until(lambda: wire.texts(exchange)[-1:] == [text])
    return exchange


@pytest.mark.parametrize("where", ["same worker", "another worker"])
async def test_a_stop_keeps_the_shown_text_and_frees_the_chat(wire, app, worker, where, monkeypatch):
    monkeypatch.setattr("adk_plugins.chat_ui.app._BUSY_SECONDS", 0)
    other = app if where == "same worker" else await worker()
    running = await halfway(wire, wire.say(app, "hello wait: never"))
    assert (await wire.stop(other)).json == {"stopped": True}
    assert wire.texts(await wire.say(other, "next", "m2")) == ["You said: next"]
    assert (wire.metadata(await running)["outcome"], wire.error(running)) == ("stopped", None)
    history = await wire.history(other)
    assert wire.said_by("assistant", history) == ["You said: he", "You said: next"]
    assert history[1]["metadata"]["outcome"] == "stopped"


async def test_a_follower_is_told_of_a_stop_and_a_repeated_request_does_not_undo_it(wire, app, worker):
    other = await worker()
    await halfway(wire, wire.say(app, "hello wait: never"))
    follower = wire.watch(other)
    await until(lambda: follower.events)
    await wire.stop(app)
    for exchange in (await follower, await wire.say(other, "hello wait: never")):
        assert (wire.texts(exchange), wire.metadata(exchange)["outcome"]) == (["You said: he"], "stopped")


async def test_a_stop_cancels_the_running_tool_and_starts_no_other(wire, worker):
    seen = []

    async def search() -> str:
        """Search."""
        seen.append("searching")
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("cancelled")

    def wipe() -> str:
        """Delete everything."""
        seen.append("wiped")

    model = ScriptedModel(ToolCall("1", "search"), lambda request: "Hello." if seen[1:] else ToolCall("2", "wipe"))
    app, other = await worker(Agent(MODEL, tools=[search, wipe], plugins=[model])), await worker()
    running = wire.say(app, "Clean up.")
    await until(lambda: seen)
    await wire.stop(other)
    assert (wire.metadata(await running)["outcome"], len(model.calls)) == ("stopped", 1)
    assert wire.texts(await wire.say(app, "Hello?", "m2"))[-1] == "Hello."
    assert seen == ["searching", "cancelled"]


async def test_a_call_that_arrives_after_another_workers_stop_does_not_run(wire, worker, monkeypatch):
    monkeypatch.setattr("adk_plugins.chat_ui.runs._STOP_POLL_SECONDS", 600)
    wiped, is_asked = [], asyncio.Event()

    async def think(request):
        await is_asked.wait()
        return ToolCall("1", "wipe")

    def wipe() -> str:
        """Delete everything."""
        wiped.append(True)

    app, other = await worker(Agent(MODEL, tools=[wipe], plugins=[ScriptedModel(think)])), await worker()
    claim = other.store.claim

    @contextlib.asynccontextmanager
    async def noticing(claim_id):
        async with claim(claim_id) as records:
            if claim_id.endswith("stop"):
                is_asked.set()
            yield records

    monkeypatch.setattr(other.store, "claim", noticing)
    running = wire.say(app, "Clean up.")
    await until(lambda: running.events)
    assert (await wire.stop(other)).json == {"stopped": True}
    assert (wire.metadata(await running)["outcome"], wiped) == ("stopped", [])


async def test_a_stop_while_the_prompt_is_being_checked_keeps_the_prompt(wire, worker):
    is_checking, may_go_on = asyncio.Event(), asyncio.Event()

    @hookimpl
    async def prepare_entry():
        is_checking.set()
        await may_go_on.wait()

    agent = Agent(MODEL, plugins=[prepare_entry, ScriptedModel(lambda request: asyncio.Event().wait())])
    app, other = await worker(agent), await worker()
    running = wire.say(app, "hello")
    await is_checking.wait()
    stop = wire.stop(other)
    await asyncio.sleep(0.05)
    may_go_on.set()
    assert ((await stop).json, wire.metadata(await running)["outcome"]) == ({"stopped": True}, "stopped")
    assert wire.said_by("user", await wire.history(app)) == ["hello"]


async def test_a_stop_with_no_run_does_not_end_the_next_one(wire, app, worker, tmp_path):
    other = await worker()
    assert (await wire.stop(other)).json == {"stopped": False}
    assert await app.store.list(prefix=f"ann/{wire.chat}") == []
    await halfway(wire, wire.say(app, "hello wait: never"))
    await asyncio.gather(wire.stop(other), wire.stop(other))
    running = await halfway(wire, wire.say(app, "hello wait: go", "m2"))
    assert (await wire.stop(other, {"messageId": "m1"})).json == {"stopped": False}
    (tmp_path / "go").touch()
    assert wire.texts(await running) == ["You said: hello wait: go"]


async def test_a_stop_needs_the_right_to_send_and_a_page_of_the_same_origin(wire, worker):
    def authorize(request):
        return Access(request.chat_id) if request.action == "read" or request.headers["x-user"] == "ann" else None

    app = await worker(authorize=authorize)
    await halfway(wire, wire.say(app, "hello wait: never"))
    form = {"content-type": "text/plain", "origin": "https://other.example"}
    assert [(await wire.stop(app, **more)).status for more in ({"user": "bob"}, {"headers": form})] == [403, 415]
    assert (await wire.stop(app, b"[]")).status == 400
    assert (await wire.stop(app, headers=form | {"sec-fetch-site": "same-origin"})).json == {"stopped": True}


async def test_the_kept_text_passes_the_agents_plugins(worker, tmp_path):
    @hookimpl
    async def prepare_entry(entry):
        return attrs.evolve(entry, text=entry.text.upper()) if entry.role == "assistant" else None

    app, wire = await worker(shop.agent_in(tmp_path, plugins=[prepare_entry])), AiSdk()
    await halfway(wire, wire.say(app, "hello wait: never"))
    await wire.stop(app)
    assert wire.said_by("assistant", await wire.history(app)) == ["YOU SAID: HE"]


async def test_the_text_of_a_restarted_step_is_not_kept(worker, tmp_path):
    class SecondTry:
        tries = 0

        @hookimpl(tryfirst=True)
        async def open_reply(self, proceed):
            self.tries += 1
            if self.tries == 2:
                await asyncio.Event().wait()
            return await proceed()

    second = SecondTry()
    app, wire = await worker(shop.agent_in(tmp_path, plugins=[second])), AiSdk()
    running = wire.say(app, "break")
    await until(lambda: second.tries == 2)
    await wire.stop(app)
    assert wire.texts(await running) == wire.said_by("assistant", await wire.history(app)) == []


async def test_a_stop_ends_a_child(worker, tmp_path):
    clerk = Agent(MODEL, name="clerk", plugins=[shop.Line(tmp_path), ScriptedModel(shop.reply)])
    model = ScriptedModel(ToolCall("1", "clerk", {"prompt": "hello wait: never"}), shop.reply)
    app, wire = await worker(Agent(MODEL, tools=[clerk.as_tool()], plugins=[model])), AgUi()
    running = await halfway(wire, wire.say(app, "Ask the clerk."))
    await wire.stop(app)
    assert [event["type"] for event in (await running).events[-2:]] == ["SUBAGENT_ERROR", "RUN_FINISHED"]
    assert wire.texts(await wire.say(app, "next", "m2")) == ["You said: next"]


async def test_a_run_of_the_applications_own_is_not_reported_as_stopped(wire, app):
    chat = await Conversation.open(app.store, f"ann/{wire.chat}")
    chat.append(Message("user", "hello"))
    await chat.save()
    async with app.store.claim(chat.id):
        assert (await wire.stop(app)).status == 409


async def test_a_stop_keeps_none_of_the_text_that_a_guardrail_was_holding(wire, worker, tmp_path):
    app = await worker(shop.agent_in(tmp_path, plugins=[Guardrails(text=lambda text: None)]))
    running = wire.say(app, "hello wait: never")
    await until(lambda: running.events)
    await asyncio.sleep(0.05)
    await wire.stop(app)
    assert wire.texts(await running) == wire.said_by("assistant", await wire.history(app)) == []


async def test_a_stop_after_an_approval_and_a_hand_off_keeps_the_text_and_the_payment(wire, app, worker, tmp_path):
    [key] = wire.asked(await wire.say(app, "refund wait: never"))
    await halfway(wire, wire.decide(app, key), "The refund i")
    other = await worker()
    await wire.stop(other)
    assert wire.texts(await wire.decide(other, key)) == ["Let me look.", "Billing here.", "The refund i"]
    assert shop.payments(tmp_path) == ["30"]


@pytest.mark.parametrize("is_in_child", [False, True])
async def test_a_call_that_a_stop_cancels_while_another_waits_is_shown_as_stopped_also_after_the_decision(
    worker, is_in_child
):
    searches = []

    async def search() -> str:
        """Search."""
        searches.append("begun")
        await asyncio.Event().wait()

    @tool(needs_approval=True)
    def pay() -> str:
        """Pay."""
        return "Paid."

    async def states():
        parts = (await wire.history(other))[-1]["parts"]
        return {part["type"].removeprefix("tool-"): part["state"] for part in parts if "toolCallId" in part}

    model = ScriptedModel([ToolCall("1", "search"), ToolCall("2", "pay")], "Done.")
    agent = Agent(MODEL, name="clerk", tools=[search, pay], plugins=[model])
    if is_in_child:
        model = ScriptedModel(ToolCall("1", "clerk", {"prompt": "Go."}), "Done.")
        agent = Agent(MODEL, tools=[agent.as_tool()], plugins=[model])
    wire, app, other = AiSdk(), await worker(agent), await worker()
    running = wire.say(app, "Go.")
    await until(lambda: searches)
    assert (await states())["search"] == "input-available"
    await wire.stop(other)
    [stopped] = (await running).of_type("tool-output-error")
    parent = {"clerk": "input-available"} if is_in_child else {}
    assert await states() == {"search": "output-error", "pay": "approval-requested", **parent}

    reply = (await wire.history(other))[-1]
    asked = next(part for part in reply["parts"] if "approval" in part)
    asked |= {"state": "approval-responded", "approval": asked["approval"] | {"approved": True}}
    resumed = await wire.post(app, wire.body([reply]))
    assert [event["toolCallId"] for event in resumed.of_type("tool-output-error")] == [stopped["toolCallId"]]
    assert (wire.texts(resumed), searches) == (["Done."], ["begun"])
    assert await states() == {"search": "output-error", **dict.fromkeys(["pay", *parent], "output-available")}


async def test_a_stop_ends_an_edit_whose_prompt_is_still_being_checked(worker, tmp_path):
    checking = asyncio.Event()

    async def check(text):
        if "edited" in text:
            checking.set()
            await asyncio.sleep(0.2)

    wire, app = AiSdk(), await worker(shop.agent_in(tmp_path, plugins=[Guardrails(prompt=check)]))
    for number in (1, 2, 3):
        await wire.say(app, "hello", f"m{number}")
    wire.post(app, wire.edit([wire.message("user", "edited wait: never", "m1")]))
    await checking.wait()
    assert (await wire.stop(app)).json == {"stopped": True}
