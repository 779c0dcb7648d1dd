"""The provider's replies that are past a limit. An "endless" one stops at twice the largest limit."""

import contextlib
import itertools
import json
import struct
import zlib

from aiohttp import web

from adk_core import limits
from tests.benchmarks import replies

FAR_TOO_DEEP = 100_000
_MOST = 2 * limits.STREAM_BYTES
_FILLER = b"x" * limits.MIB
_JSON, _SSE = "application/json", "text/event-stream"


def nested_text(levels):
    return '{"a":' * levels + "1" + "}" * levels


def _endless(start, piece=_FILLER):
    return itertools.chain([start], itertools.repeat(piece, _MOST // len(piece)))


def _gzipped(start):
    """After a full flush the compressor forgets its input, so one compressed block can be sent again and again."""
    compressor = zlib.compressobj(wbits=31)
    head, block = (compressor.compress(each) + compressor.flush(zlib.Z_FULL_FLUSH) for each in (start, _FILLER * 64))
    return [head, *[block] * (_MOST // (64 * limits.MIB))]


def _frame():
    lengths = struct.pack(">II", limits.STREAM_EVENT_BYTES + 1, 0)
    return _endless(lengths + zlib.crc32(lengths).to_bytes(4))


def _deltas():
    _, body = replies.stream("anthropic", "x" * 4096, delta_size=4096)
    opening, block, delta, *_ = (event + b"\n\n" for event in body.split(b"\n\n"))
    return _endless(opening + block, delta * 256)


def _deep_arguments():
    call = {"type": "function_call", "call_id": "a", "name": "count_crates"}
    return [replies.FAKES["openai"].reply(call | {"arguments": nested_text(limits.JSON_DEPTH + 1)}).body]


def _deep_block():
    return [replies.FAKES["openai"].reply({"type": "x_call"} | json.loads(nested_text(limits.JSON_DEPTH + 1))).body]


_REPLIES = {
    "line": (_SSE, lambda: _endless(b"data: ")),
    "line-gzip": (_SSE, lambda: _gzipped(b"data: ")),
    "event": (_SSE, lambda: _endless(b"", (b"data: " + b"x" * 1017 + b"\n") * 1024)),
    "frame": ("application/vnd.amazon.eventstream", _frame),
    "deltas": (_SSE, _deltas),
    "body": (_JSON, lambda: _endless(b'{"id": "')),
    "body-gzip": (_JSON, lambda: _gzipped(b'{"id": "')),
    "deep-body": (_JSON, lambda: [nested_text(FAR_TOO_DEEP).encode()]),
    "deep-event": (_SSE, lambda: [f"data: {nested_text(FAR_TOO_DEEP)}\n\n".encode()]),
    "deep-block": (_JSON, _deep_block),
    "deep-arguments": (_JSON, _deep_arguments),
}


async def answer(request):
    await request.read()
    name = request.match_info["name"]
    content_type, pieces = _REPLIES[name]
    encoding = {"Content-Encoding": "gzip"} if name.endswith("gzip") else {}
    response = web.StreamResponse(headers={"Content-Type": content_type, **encoding})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for piece in pieces():
            await response.write(piece)
    return response
