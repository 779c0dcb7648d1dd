import json
import random

import pytest

from adk_core import ProviderError, StreamError, limits
from adk_core.battery import JsonLinesDecoder, SseDecoder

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


def test_a_skipped_event_takes_no_other_with_it():
    assert decode(SseDecoder(skip=["named"]), SSE) == [EVENTS[0], *EVENTS[2:]]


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
