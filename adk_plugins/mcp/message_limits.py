"""Limits the size of a server's messages over stdio and in plain HTTP replies, which the SDK would read to any length.

A message over the limit is dropped while it arrives. Only the request that it answers fails, and the connection stays.
"""

import codecs
import contextlib
import json
import logging
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from mcp import types

_log = logging.getLogger("adk_plugins.mcp")

MESSAGE_BYTES = 64 * 2**20
STDIO_ENCODING = "adk_mcp_stdio"
"""UTF-8 with `_LineLimiter` as its decoder. The encoding is the only way in which the SDK lets us see the bytes."""

_EDGE_BYTES = 256
# Servers write a response's id either before or after its result.
_VERSION = rb'\s*"jsonrpc"\s*:\s*"2\.0"\s*'
_ID = rb'\s*"id"\s*:\s*(0|[1-9]\d*|"[\w.:-]*")\s*'
_ID_FIRST = re.compile(rb'\s*\{(?:%s,)?%s,(?:%s,)?\s*"(?:result|error)"' % (_VERSION, _ID, _VERSION))
_ID_LAST = re.compile(rb",%s(?:,%s)?\}\s*\Z" % (_ID, _VERSION))


def _describe_excess() -> str:
    return f"the server's message is over the limit of {MESSAGE_BYTES >> 20} MiB"


class _LineLimiter(codecs.IncrementalDecoder):
    """Decodes whole lines of UTF-8, and replaces a response that is too long with an error for the same request."""

    def __init__(self, errors: str = "strict") -> None:
        super().__init__(errors)
        self._line = bytearray()  # While a line is being dropped, only its last bytes.
        self._head: bytes | None = None  # the first bytes of the line that is being dropped

    def decode(self, input: Any, final: bool = False) -> str:
        *ends, rest = bytes(input).split(b"\n")
        return "".join([self._extend_line(end) + self._end_line() for end in ends]) + self._extend_line(rest)

    def _extend_line(self, data: bytes) -> str:
        self._line += data
        error = ""
        if self._head is None and len(self._line) > MESSAGE_BYTES:
            _log.warning("An MCP message is dropped, because %s.", _describe_excess())
            self._head = bytes(self._line[:_EDGE_BYTES])
            error = _error_line(_ID_FIRST.match(self._head))
        if self._head is not None:
            self._line = self._line[-_EDGE_BYTES:]
        return error

    def _end_line(self) -> str:
        line, head, self._line, self._head = self._line, self._head, bytearray(), None
        if head is None:
            return f"{line.decode(errors=self.errors)}\n"
        return "" if _ID_FIRST.match(head) or b'"method"' in head else _error_line(_ID_LAST.search(bytes(line)))


def _error_line(request_id: re.Match[bytes] | None) -> str:
    if request_id is None:
        return ""
    error = {"code": types.PARSE_ERROR, "message": _describe_excess()}
    return json.dumps({"jsonrpc": "2.0", "id": json.loads(request_id[1]), "error": error}) + "\n"


_UTF_8 = codecs.lookup("utf-8")
_CODEC = codecs.CodecInfo(_UTF_8.encode, _UTF_8.decode, incrementaldecoder=_LineLimiter, name=STDIO_ENCODING)
codecs.register({STDIO_ENCODING: _CODEC}.get)


class _LimitedBody(httpx2.AsyncByteStream):
    """The decompressed body of a response, which fails once it is over the limit."""

    def __init__(self, response: httpx2.Response) -> None:
        self._source = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with contextlib.aclosing(self._source.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MESSAGE_BYTES:
                    raise httpx2.StreamError(_describe_excess())
                yield chunk

    async def aclose(self) -> None:
        await self._source.aclose()


async def limit_body(response: httpx2.Response) -> None:
    """Limit the body of a response that is not an event stream. The SDK limits each event of a stream itself."""
    if not (response.is_success and response.headers.get("content-type", "").lower().startswith("text/event-stream")):
        response.stream = _LimitedBody(response)
        response.headers.pop("content-encoding", None)
