import json
import random

import attrs
import pytest

from adk_core import ProviderError, StreamError, hookimpl, limits
from adk_core.battery import JsonLinesDecoder, SseDecoder
from adk_core.testing import ServerReply
from adk_plugins.openai_responses import battery
from tests.fakes import openai_responses as fake

SSE = (
    '\ufeffdata: {"a": "x\u2028y\x85"}\n\n'
    ": a comment\r\n\r\n"
    'event: named\rid: 3\rdata:{"b":\rdata: 2}\r\r'
    "data:\n\n"
    'retry: 5\r\ndata: {"c": "\\ud83d"}\r\n\r\n'
    "data: [DONE]"
).encode()
EVENTS = [{"a": "x\u2028y\x85"}, {"b": 2}, {"c": "\ud83d"}, {"type": "[DONE]"}]


def decode(decoder, data, rng=None):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.randrange(40))) if rng else []
    chunks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    return [event for chunk in chunks for event in decoder.feed(chunk)] + list(decoder.finish())


def test_any_split_gives_the_same_events():
    lines = b'{"a": 1}\r\n\n{"b": "\xc3\xa9"}'
    for seed in range(500):
        assert decode(SseDecoder(), SSE, random.Random(seed)) == EVENTS, seed
        assert decode(JsonLinesDecoder(), lines, random.Random(seed)) == [{"a": 1}, {"b": "é"}], seed


def test_only_a_line_that_starts_with_data_is_data():
    stream = b': data: {"a": 1}\n\n\n\nevent: data: {"a": 2}\n\nevent: x\ndata: {"a": 3}\nid: 1\n\n\ndata: {"a": 4}\n\n'
    for seed in range(100):
        assert decode(SseDecoder(), stream, random.Random(seed)) == [{"a": 3}, {"a": 4}], seed


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
def test_an_event_is_given_as_soon_as_its_blank_line_has_come(ending):
    decoder = SseDecoder()
    assert list(decoder.feed(f'data: {{"a": 1}}{ending}'.encode())) == []
    assert list(decoder.feed(ending.encode())) == [{"a": 1}]


@pytest.fixture
def read_named(connect, server):
    """Runs a Responses stream in which each event is named, and the first has `created` as its data."""

    async def read(created, **settings):
        end = {"type": "response.completed", "response": {"output": [fake.item("Done.")]}}
        body = f"event: response.created\ndata: {created}\n\nevent: response.completed\ndata: {json.dumps(end)}\n\n"
        server.add(ServerReply(body, content_type="text/event-stream"))
        return (await connect(fake, options={"stream": True}, **settings).run("Hi")).text

    return read


async def test_an_event_that_the_slot_machine_ignores_is_not_parsed(read_named):
    assert await read_named("not JSON") == "Done."


async def test_an_override_sees_the_events_that_the_slot_machine_ignores(read_named):
    seen = []

    class Machines:
        @hookimpl
        async def create_slot_machine(self, proceed):
            machine = await proceed()
            feed = machine.feed
            machine.feed = lambda event: seen.append(event) or feed(event)
            return machine

    class Decoders:
        @hookimpl
        async def create_stream_decoder(self, proceed):
            decoder = await proceed()
            feed = decoder.feed
            decoder.feed = lambda chunk: [seen.append(event) or event for event in feed(chunk)]
            return decoder

    for override in (Machines(), Decoders()):
        derived = attrs.evolve(battery, hooks=(override, *battery.hooks))
        for settings in ({"plugins": [override]}, {"batteries": {"openai": derived}}):
            seen.clear()
            assert await read_named('{"type": "response.created"}', **settings) == "Done."
            assert [event["type"] for event in seen] == ["response.created", "response.completed"]


def test_many_events_in_one_chunk_do_not_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "STREAM_EVENT_BYTES", 1000)
    assert decode(SseDecoder(), b"data: {}\n\n" * 1000) == [{}] * 1000


def test_any_damage_gives_events_or_a_stream_error():
    refused = 0
    for seed in range(1000):
        rng, data = random.Random(seed), bytearray(SSE)
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            assert all(isinstance(event, dict) for event in decode(SseDecoder(), bytes(data), rng))
        except StreamError:
            refused += 1
    assert 0 < refused < 1000


def test_a_line_of_many_megabytes_is_read():
    event = {"text": "é" * 3_000_000}
    assert decode(SseDecoder(), f"data: {json.dumps(event)}\n\n".encode(), random.Random(0)) == [event]


@pytest.mark.parametrize("piece", [b"x" * 100, b"data: x\n"], ids=["one line", "many data lines"])
def test_an_event_over_the_limit_is_refused_before_it_ends(monkeypatch, piece):
    monkeypatch.setattr(limits, "STREAM_EVENT_BYTES", 1000)
    decoder = SseDecoder()
    with pytest.raises(ProviderError, match="over the limit"):
        for _ in range(1000):
            decoder.feed(piece)


def test_an_event_nested_too_deep_names_the_limit():
    with pytest.raises(ProviderError, match="limit of 128 levels"):
        decode(SseDecoder(), b"data: " + b"[" * 200_000)
