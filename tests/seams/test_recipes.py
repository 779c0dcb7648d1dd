"""The example plugins in `docs/examples/plugins`."""

import asyncio
import itertools
import json
import runpy
import threading
from collections.abc import Callable
from types import SimpleNamespace

import attrs
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from adk_core import (
    Agent,
    CustomEvent,
    NetworkError,
    OptionsError,
    ProviderError,
    RateLimitError,
    ReasoningDelta,
    StepFinished,
    StepRestarted,
    StreamError,
    TextDelta,
    ToolCall,
    ToolContext,
    ToolFinished,
    ToolStarted,
    Usage,
    hookimpl,
    tool,
)
from adk_core.battery import http_request
from adk_core.testing import ScriptedModel, ServerReply
from adk_plugins import openai_responses
from tests import fakes
from tests.seams.streams import streamed, text, texts
from tests.test_docs import DOCS

RESPONSES = fakes.load("openai_responses")
QUICK = {"max_attempts": 2, "base_delay": 0.001}


def recipe(name):
    """Return what an example defines, without running its `main`."""
    return SimpleNamespace(**runpy.run_path(str(DOCS / "examples" / "plugins" / f"{name}.py")))


def look() -> str:
    """Look."""
    return "seen"


@pytest.mark.parametrize("shift", range(4))
async def test_redaction_leaks_nothing_and_loses_no_tail(saying, shift):
    pad = "x" * shift
    responses = [f"{pad} sk-first1 and\nsk-second2", ToolCall("c", "look")], [f"{pad} so sk-third3 it is"]
    events, _ = await streamed(saying(*responses, tools=[look], plugins=[recipe("redact_stream").filter_events]))
    started = [type(event) for event in events].index(ToolStarted)
    assert text(events[:started]) == f"{pad} [key] and\n[key]"
    assert text(events[started:]) == f"{pad} so [key] it is"
    assert isinstance(events[-1], StepFinished)


async def test_redaction_holds_when_other_events_come_inside_a_secret():
    @hookimpl
    async def call_model(request, proceed):
        for event in (TextDelta("a sk-"), CustomEvent("tick"), ReasoningDelta("hm"), TextDelta("123 b")):
            request.emit(event)
        return await proceed()

    plugins = [recipe("redact_stream").filter_events, call_model, ScriptedModel("a sk-123 b")]
    events, _ = await streamed(Agent("openai:m", plugins=plugins, options={"stream": False}))
    assert text(events) == "a [key] b"


async def test_redaction_drops_what_it_holds_when_the_step_restarts():
    @hookimpl
    async def call_model(request, proceed):
        for event in (TextDelta("a stal"), StepRestarted(step=1), TextDelta("sk-123 b")):
            request.emit(event)
        return await proceed()

    plugins = [recipe("redact_stream").filter_events, call_model, ScriptedModel("sk-123 b")]
    events, _ = await streamed(Agent("openai:m", plugins=plugins, options={"stream": False}))
    assert text(events[[type(event) for event in events].index(StepRestarted) :]) == "[key] b"


async def test_a_sync_tools_progress_comes_between_its_start_and_its_end(saying):
    agent = saying([ToolCall("c", "resize", {"files": ["a", "b"]})], ["Done."], tools=[recipe("tool_progress").resize])
    events, _ = await streamed(agent)
    kinds = [type(event) for event in events]
    between = events[kinds.index(ToolStarted) + 1 : kinds.index(ToolFinished)]
    assert [event.data["done"] for event in between] == [1, 2]


@pytest.mark.parametrize("is_async", [False, True])
async def test_progress_arrives_while_the_tool_still_runs(is_async):
    heard = threading.Event()

    def sync_work(context: ToolContext):
        context.emit(CustomEvent("half"))
        return heard.wait(10)

    async def async_work(context: ToolContext):
        context.emit(CustomEvent("half"))
        return await asyncio.to_thread(heard.wait, 10)

    work = tool(async_work if is_async else sync_work, name="work")
    async with Agent("openai:m", tools=[work], plugins=[ScriptedModel(ToolCall("c", "work"), "ok")]).stream(
        "Go"
    ) as run:
        async for event in run:
            if event == CustomEvent("half"):
                heard.set()
    assert run.result.conversation.entries[2].content == "true"


async def test_the_cache_streams_its_hits_runs_their_tools_and_costs_nothing(fake, connect, server):
    server.add(fake.reply("Let me look.", ToolCall("c", "look"), stream=True), fake.reply("It is red.", stream=True))
    agent = connect(fake, tools=[look], plugins=[recipe("response_cache").ResponseCache], options={"stream": True})
    missed, _ = await streamed(agent)
    hit, result = await streamed(agent)
    assert len(server.requests) == 2
    assert texts(hit) == ["Let ", "me ", "look.", "It ", "is ", "red."] and text(hit) == text(missed)
    assert {type(event) for event in hit} >= {type(event) for event in missed}
    assert (result.text, result.usage) == ("It is red.", Usage())
    server.add(fake.reply("Another.", stream=True))
    assert (await agent.run("Something else.")).text == "Another."


async def test_rations_are_counted_for_each_run():
    found = recipe("declare_hook")
    agent = Agent("openai:m", tools=[found.search], plugins=[found.Rations])
    for plugins, errors in (([found.ration], [False, True]), ([], [False, False]), ([found.ration], [False, True])):
        model = ScriptedModel(ToolCall("1", "search"), ToolCall("2", "search"), "ok")
        result = await agent.run("Go.", plugins=[*plugins, model])
        assert [entry.is_error for entry in result.conversation.entries[2::2]] == errors


@pytest.mark.parametrize("stream", [True, False])
async def test_a_battery_with_no_http_streams_and_opens_no_session(monkeypatch, stream):
    monkeypatch.delattr("aiohttp.ClientSession.__init__")
    agent = Agent("local:m", batteries={"local": recipe("in_process_battery").battery}, options={"stream": stream})
    events, result = await streamed(agent, "a b c")
    assert texts(events) == ["c ", "b ", "a "] and result.text == "c b a "


def wire_events(*parts):
    lines = RESPONSES.reply(*parts, stream=True).body.decode().split("\n\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line]


@pytest.fixture
async def socket():
    """Plays a list of events for each connection, and leaves it open unless the list ends in `None`."""
    state = SimpleNamespace(scripts=[], received=[], closed=asyncio.Queue())

    async def handle(request):
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        state.received.append((request.headers["Authorization"], await connection.receive_json()))
        for event in state.scripts.pop(0):
            await (connection.close() if event is None else connection.send_json(event))
        state.closed.put_nowait(await connection.receive())
        return connection

    app = web.Application()
    app.router.add_get("/v1/responses", handle)
    async with TestServer(app, host="127.0.0.1") as server:
        options = {"base_url": str(server.make_url("/v1")), "api_key": fakes.KEY, "retry": QUICK}
        state.agent = Agent(
            "ws:m", batteries={"ws": recipe("websocket_battery").battery}, options=options, tools=[look]
        )
        state.wrong_url = str(server.make_url("/absent"))
        yield state


async def test_a_tool_loop_runs_over_a_websocket(socket):
    socket.scripts += wire_events(ToolCall("c", "look")), wire_events("It is there.")
    events, result = await streamed(socket.agent)
    assert len(texts(events)) > 1 and text(events) == result.text == "It is there."
    key, sent = socket.received[1]
    assert key == f"Bearer {fakes.KEY}" and sent["type"] == "response.create" and "stream" not in sent
    assert RESPONSES.problems(sent) == [] and "seen" in RESPONSES.exchanges(sent)[0][3]


async def test_a_websockets_failures_are_classified_and_retried(socket):
    limited = {
        "type": "error",
        "status": 429,
        "error": {"type": "requests", "code": "rate_limit_exceeded", "message": "Slow"},
    }
    socket.scripts += [limited], [limited], [None], wire_events("At last.")
    with pytest.raises(RateLimitError):
        await socket.agent.run("Go.")
    assert (await socket.agent.run("Go.")).text == "At last."
    with pytest.raises(NetworkError, match="WebSocket failed"):
        await socket.agent.run("Go.", options={"base_url": socket.wrong_url})


async def test_a_websocket_that_stalls_is_timed_out_and_closed(socket):
    socket.scripts.append(wire_events("Never ends.")[:3])
    with pytest.raises(StreamError, match="stalled"):
        await streamed(socket.agent, options={"stream_idle_timeout": 0.5})
    await asyncio.wait_for(socket.closed.get(), 10)


def token_battery():
    """A derived battery that asks for a token itself, as the manual of 0.2 showed for Azure."""

    @attrs.frozen(kw_only=True)
    class TokenOptions(openai_responses.OpenAIOptions):
        token_provider: Callable = attrs.field(repr=False)

    @hookimpl
    async def build_http_request(request, body):
        headers = {"Authorization": f"Bearer {await request.options.token_provider()}"}
        return http_request(request, body, base=request.options.base_url, path="/openai/v1/responses", headers=headers)

    return openai_responses.battery.derive(hooks=[build_http_request], options=TokenOptions)


async def test_a_derived_battery_sends_a_fresh_token_with_each_attempt_and_never_shows_one(server):
    serial = itertools.count()

    async def token():
        return f"entra-token-{next(serial)}"

    options = {"base_url": server.url, "token_provider": token, "stream": False, "retry": QUICK}
    server.add(RESPONSES.failure("overload"), RESPONSES.reply("Hello."))
    server.add(ServerReply({"error": {"message": "entra-token-2 has expired"}}, status=401))
    async with Agent("azure:mine", batteries={"azure": token_battery()}, options=options) as agent:
        assert (await agent.run("Hi.")).text == "Hello."
        with pytest.raises(ProviderError, match="has expired") as caught:
            await agent.run("Hi.")
    assert [each.headers["authorization"] for each in server.requests] == [f"Bearer entra-token-{n}" for n in range(3)]
    assert server.requests[0].path == "/openai/v1/responses" and "entra-token" not in str(caught.value)


def test_an_option_with_no_default_must_be_given():
    with pytest.raises(OptionsError, match="token_provider"):
        Agent("azure:mine", batteries={"azure": token_battery()})
