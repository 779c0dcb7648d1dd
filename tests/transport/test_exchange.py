import asyncio
import email.utils
import random
import socket
import time

import aiohttp
import attrs
import pytest

from adk_core import (
    AdkError,
    ContextOverflowError,
    Conversation,
    HttpResponse,
    Message,
    NetworkError,
    OverloadedError,
    ProviderError,
    QuotaError,
    RateLimitError,
    StreamError,
    ToolCall,
    hookimpl,
    limits,
)
from adk_core.testing import LoopbackServer, ServerReply
from adk_core.transport import retry
from tests import fakes
from tests.fakes import Signed, openai_responses

RETRYING = {"retry": {"max_attempts": 3}}
STREAMING = {"stream": True}


@pytest.fixture
def waits(monkeypatch):
    """The waits between attempts, which are recorded and skipped."""
    waits, delay = [], retry.compute_delay

    def record(*arguments):
        if (seconds := delay(*arguments)) is None:
            return None
        waits.append(seconds)
        return 0

    monkeypatch.setattr(retry, "compute_delay", record)
    return waits


def cut(reply):
    return attrs.evolve(reply, body=reply.body[: len(reply.body) * 2 // 3])


@pytest.mark.parametrize(
    ("kind", "error", "attempts"),
    [
        ("rate_limit", RateLimitError, 3),
        ("overload", OverloadedError, 3),
        ("quota", QuotaError, 1),
        ("overflow", ContextOverflowError, 1),
    ],
)
async def test_the_same_failure_is_the_same_class_on_every_wire(fake, connect, server, waits, kind, error, attempts):
    server.respond = lambda _: fake.failure(kind)
    with pytest.raises(error) as raised:
        await connect(fake, options=RETRYING).run("Hi.")
    assert (type(raised.value), len(server.requests)) == (error, attempts)


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 529])
async def test_a_passing_failure_is_retried_with_a_growing_jittered_wait(connect, server, waits, status):
    server.add(ServerReply("busy", status=status), ServerReply("busy", status=status), openai_responses.reply("Hi."))
    assert (await connect(openai_responses, options=RETRYING).run("Hi.")).text == "Hi."
    assert 0.25 <= waits[0] < 0.5 <= waits[1] < 1


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date"])
async def test_a_retry_is_no_sooner_than_asked(connect, server, waits, header):
    headers = {
        "seconds": {"Retry-After": "40"},
        "milliseconds": {"Retry-After-Ms": "40000"},
        "date": {"Retry-After": email.utils.formatdate(time.time() + 100, usegmt=True)},
    }[header]
    server.add(ServerReply("", status=429, headers=headers), openai_responses.reply("Hi."))
    await connect(openai_responses, options=RETRYING).run("Hi.")
    assert 40 <= waits[0] <= (125 if header == "date" else 50)


async def test_runs_that_are_told_the_same_wait_come_back_apart_and_never_sooner(connect, server, waits):
    server.respond = lambda _: ServerReply("", status=429, headers={"Retry-After": "8"})
    with pytest.raises(RateLimitError):
        await connect(openai_responses, options={"retry": {"max_attempts": 21, "max_delay": 1}}).run("Hi.")
    assert len(set(waits)) == 20
    assert 8 <= min(waits) < max(waits) <= 10


@pytest.mark.parametrize(("status", "says", "attempts"), [(503, "false", 1), (404, "true", 3), (503, "maybe", 3)])
async def test_the_server_may_say_whether_to_retry(fake, connect, server, waits, status, says, attempts):
    server.respond = lambda _: ServerReply("No.", status=status, headers={"X-Should-Retry": says})
    with pytest.raises(ProviderError):
        await connect(fake, options=RETRYING).run("Hi.")
    assert len(server.requests) == attempts


async def test_a_very_long_retry_after_is_left_to_the_caller(connect, server):
    server.add(ServerReply("", status=429, headers={"Retry-After": "3600", "X-Request-Id": "req-9"}))
    with pytest.raises(RateLimitError, match="req-9") as raised:
        await connect(openai_responses, options=RETRYING).run("Hi.")
    assert (raised.value.retry_after, raised.value.status) == (3600, 429)


async def test_a_reset_connection_is_retried_while_nobody_has_seen_a_delta(fake, connect, server, waits):
    whole = fake.reply("A whole answer.", stream=True)
    server.add(attrs.evolve(whole, cut_at=len(whole.body) // 2), whole)
    result = await connect(fake, options=RETRYING | STREAMING).run("Hi.")
    assert [entry.text for entry in result.conversation.entries] == ["Hi.", "A whole answer."]


async def test_nothing_is_retried_once_a_delta_has_reached_the_caller(fake, connect, server, waits):
    server.respond = lambda _: cut(fake.reply("A long answer that is cut. " * 5, stream=True))
    with pytest.raises(StreamError):
        async with connect(fake, options=RETRYING | STREAMING).stream("Hi.") as run:
            async for _ in run:
                pass
    assert len(server.requests) == 1


async def test_a_cut_stream_runs_no_tool_and_stores_no_half_entry(fake, connect, server):
    ran, chat = [], Conversation()

    def wipe():
        ran.append(True)

    server.add(cut(fake.reply(ToolCall("c", "wipe"), "And then some words. " * 20, stream=True)))
    with pytest.raises(StreamError):
        await connect(fake, tools=[wipe], options=STREAMING).run("Hi.", conversation=chat)
    assert (ran, len(chat.entries)) == ([], 1)


@pytest.mark.slow
async def test_a_break_after_the_terminal_event_costs_nothing(fake, connect, server):
    whole = fake.reply("Whole.", stream=True)
    server.add(attrs.evolve(whole, stall_at=len(whole.body)))
    assert (await connect(fake, options=STREAMING | {"stream_idle_timeout": 0.5}).run("Hi.")).text == "Whole."


@pytest.mark.parametrize("stream", [False, True])
async def test_a_silent_server_times_out_by_name(connect, server, stream):
    server.respond = lambda _: asyncio.Event().wait()
    with pytest.raises(NetworkError, match="request_timeout"):
        await connect(openai_responses, options={"stream": stream, "request_timeout": 0.05}).run("Hi.")


@pytest.mark.slow
async def test_request_timeout_does_not_cut_a_healthy_stream(connect, server):
    @hookimpl
    async def send_request(proceed):
        response = await proceed()
        await asyncio.sleep(0.6)
        return response

    server.add(attrs.evolve(openai_responses.reply("x" * 400_000, stream=True), chunk_size=65_536))
    agent = connect(openai_responses, options=STREAMING | {"request_timeout": 0.5}, plugins=[send_request])
    assert len((await agent.run("Hi.")).text) == 400_000


async def test_a_slow_reader_is_not_taken_for_a_silent_server(connect, server):
    server.add(attrs.evolve(openai_responses.reply("Word by word. " * 9, stream=True), chunk_size=40))
    async with connect(openai_responses, options=STREAMING | {"stream_idle_timeout": 0.3}).stream("Hi.") as run:
        await anext(run)
        await asyncio.sleep(0.7)
        async for _ in run:
            pass
    assert run.result.text == "Word by word. " * 9


async def test_an_unreachable_server_is_named_without_the_query(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(NetworkError, match=address) as raised:
            await connect(openai_responses, options={"base_url": f"http://{address}/v1?key=hush"}).run("Hi.")
    assert "hush" not in str(raised.value)


async def test_a_key_that_the_server_echoes_is_taken_out(fake, connect, server):
    server.add(ServerReply({"error": {"message": f"{fakes.KEY} is wrong"}}, status=401))
    with pytest.raises(ProviderError, match="is wrong") as raised:
        await connect(fake).run("Hi.")
    assert fakes.KEY not in f"{raised.value} {raised.value!r} {raised.value.body}"


async def test_a_redirect_is_not_followed(fake, connect, server):
    async with LoopbackServer() as elsewhere:
        server.add(ServerReply("", status=307, headers={"Location": elsewhere.url}))
        with pytest.raises(ProviderError, match="redirect"):
            await connect(fake).run("Hi.")
    assert elsewhere.requests == []


@pytest.mark.slow
async def test_more_than_a_hundred_conversations_are_in_flight_at_once(connect, server):
    everyone = asyncio.Barrier(150)

    async def respond(_):
        await everyone.wait()
        return openai_responses.reply("Hi.")

    server.respond, agent = respond, connect(openai_responses)
    results = await asyncio.wait_for(asyncio.gather(*(agent.run("Hi.") for _ in range(150))), 30)
    assert {result.text for result in results} == {"Hi."}


async def test_a_users_own_session_is_used_and_left_open(connect, server):
    server.add(openai_responses.reply("Hi."))
    async with aiohttp.ClientSession(headers={"X-Mine": "yes"}, raise_for_status=True) as session:
        async with connect(openai_responses, session=session) as agent:
            await agent.run("x" * 2_000_000)
        assert not session.closed and server.requests[0].headers["x-mine"] == "yes"


@pytest.mark.parametrize(("limit", "stream"), [("RESPONSE_BYTES", False), ("STREAM_BYTES", True)])
async def test_a_reply_over_the_limit_is_refused(fake, connect, server, monkeypatch, limit, stream):
    monkeypatch.setattr(limits, limit, 1000)
    server.add(fake.reply("x" * 2000, stream=stream))
    with pytest.raises(ProviderError, match="over the limit"):
        await connect(fake, options={"stream": stream}).run("Hi.")


def playing(reply, chunks):
    @hookimpl
    def send_request():
        async def body():
            for chunk in chunks:
                yield chunk

        return HttpResponse(headers={"Content-Type": reply.content_type}, body=body())

    return send_request


PARTS = Signed("secret", "Let me think."), "Sure, é€𝄞.", ToolCall("a", "f", {"x": [1, "ü"]}), ToolCall("b", "g")


def summary(generation):
    calls = [(call.id, call.name, call.arguments) for call in generation.tool_calls]
    return generation.text, generation.reasoning, calls, generation.stop_reason, generation.usage


async def test_any_split_of_a_stream_reads_as_the_unstreamed_response(fake, connect, server):
    server.add(fake.reply(*PARTS))
    expected = summary(await connect(fake).generate(Conversation()))
    agent, reply = connect(fake, options=STREAMING), fake.reply(*PARTS, stream=True)
    for seed in range(60):
        cuts = sorted(random.Random(seed).choices(range(len(reply.body)), k=seed * 3))
        chunks = [reply.body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert summary(await agent.generate(Conversation(), plugins=[playing(reply, chunks)])) == expected, seed


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
async def test_any_damage_to_a_reply_gives_a_usable_result_or_an_error(fake, connect, stream):
    agent, reply, refused = connect(fake, options={"stream": stream}), fake.reply(*PARTS, stream=stream), 0
    for seed in range(400):
        rng, body = random.Random(seed), reply.body
        if seed % 2:  # Damage that keeps it JSON: some key gets a value of another type.
            keys = body.split(b'": ')
            at = rng.randrange(len(keys))
            keys[at] += b'": %s, "x' % rng.choice((b"null", b"7", b'"s"', b"[]", b"[7]", b"{}", b"true"))
            body = b'": '.join(keys)
        else:
            start = rng.randrange(len(body))
            body = body[:start] + rng.randbytes(rng.randrange(3)) + body[start + rng.choice((0, 1, 40, 400)) :]
        chat = Conversation([Message("user", "Hi.")])
        try:
            await agent.generate(chat, plugins=[playing(reply, [body])])
        except AdkError:
            refused += 1
            assert len(chat.entries) == 1, seed
        else:
            await agent.render(Conversation.from_json(chat.to_json()))
    assert refused
