"""No reply escapes the time limits, whoever sends it."""

import asyncio
import contextlib
import itertools

import attrs
import pytest
from aiohttp import web

from adk_core import HttpResponse, NetworkError, OverloadedError, StreamError, TextDelta, hookimpl
from adk_core.testing import LoopbackServer
from tests.fakes import openai_chat

SHORT = {"request_timeout": 0.3, "stream_idle_timeout": 0.3}
STREAMING = {"stream": True}


async def dripping(*pieces):
    for piece in itertools.cycle(pieces):
        yield piece
        await asyncio.sleep(0.01)


def answering(body, status=200, content_type="text/event-stream"):
    @hookimpl
    def send_request():
        return HttpResponse(status=status, headers={"Content-Type": content_type}, body=body)

    return send_request


@contextlib.asynccontextmanager
async def serving(body, status, content_type):
    async def handle(request):
        response = web.StreamResponse(status=status, headers={"Content-Type": content_type})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            async for chunk in body:
                await response.write(chunk)
        return response

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@pytest.mark.slow
@pytest.mark.parametrize("is_overridden", [False, True])
@pytest.mark.parametrize(
    ("stream", "status", "content_type", "pieces", "error"),
    [
        (True, 502, "text/plain", [b"x"], OverloadedError),
        (False, 502, "text/plain", [b"x"], OverloadedError),
        (True, 200, "application/json", [b" "], StreamError),
        (False, 200, "application/json", [b" "], StreamError),
        (True, 200, "text/event-stream", [b": wai", b"ting\r\n", b"\n"], StreamError),
        (True, 200, "text/event-stream", [b"\n"], StreamError),
    ],
)
async def test_a_reply_that_drips_for_ever_ends(connect, is_overridden, stream, status, content_type, pieces, error):
    reply = dripping(*pieces), status, content_type
    async with serving(*reply) as url, asyncio.timeout(10):
        options = SHORT | {"stream": stream, "base_url": url}
        with pytest.raises(error, match="502" if status == 502 else "request_timeout"):
            await connect(openai_chat, options=options, plugins=[answering(*reply)] * is_overridden).run("Hi.")


async def test_keep_alives_hold_open_a_stream_that_has_begun(connect):
    first, _, rest = openai_chat.reply("Worth the wait.", stream=True).body.partition(b"\n\n")

    async def body():
        yield first + b"\n\n"
        for _ in range(25):
            await asyncio.sleep(0.02)
            yield b": thinking\n\n"
        yield rest

    agent = connect(openai_chat, options=SHORT | STREAMING, plugins=[answering(body())])
    assert (await agent.run("Hi.")).text == "Worth the wait."


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("proceeds", [False, True])
async def test_an_override_that_never_returns_times_out(connect, server, stream, proceeds):
    @hookimpl
    async def send_request(proceed):
        if proceeds:
            await proceed()
        await asyncio.Event().wait()

    server.add(openai_chat.reply("Hi.", stream=stream))
    with pytest.raises(NetworkError, match="override of send_request within"):
        await connect(openai_chat, options=SHORT | {"stream": stream}, plugins=[send_request]).run("Hi.")


async def test_an_override_can_catch_the_defaults_timeout_and_try_elsewhere(connect, server):
    @hookimpl
    async def send_request(proceed, http_request):
        try:
            return await proceed()
        except NetworkError:
            return await proceed(http_request=attrs.evolve(http_request, url=spare.url))

    server.respond = lambda _: asyncio.Event().wait()
    async with LoopbackServer(lambda _: openai_chat.reply("Spare.")) as spare:
        assert (await connect(openai_chat, options=SHORT, plugins=[send_request]).run("Hi.")).text == "Spare."


@pytest.mark.parametrize("is_busy", [False, True])
async def test_an_overrides_body_that_brings_nothing_times_out_and_is_closed(connect, is_busy):
    closed = []

    async def body():
        try:
            while is_busy:
                yield b""
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    with pytest.raises(StreamError, match="stream_idle_timeout"):
        await connect(openai_chat, options=SHORT | STREAMING, plugins=[answering(body())]).run("Hi.")
    assert closed == [True]


async def test_cancelled_reads_from_many_tasks_lose_nothing_of_an_overrides_generator(connect):
    text = "One two three four five six."
    tasks = set()

    async def body():
        try:
            for event in openai_chat.reply(text, stream=True).body.split(b"\n\n"):
                tasks.add(asyncio.current_task())
                await asyncio.sleep(0.02)
                yield event + b"\n\n"
        finally:
            tasks.add(asyncio.current_task())

    events = []
    cancelled = 0
    async with connect(openai_chat, options=STREAMING, plugins=[answering(body())]).stream("Hi.") as run:
        while None not in events:
            try:
                events.append(await asyncio.wait_for(anext(run, None), 0.005))
            except TimeoutError:
                cancelled += 1
    assert cancelled
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == text
    assert len(tasks) == 1
