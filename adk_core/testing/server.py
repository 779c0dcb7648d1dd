"""An HTTP server on loopback that sends prepared replies. It can also split, cut or stall a reply."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import attrs
from aiohttp import web

from adk_core._util.tasks import maybe_await


def _as_bytes(body: bytes | str | Mapping[str, Any]) -> bytes:
    if isinstance(body, bytes):
        return body
    return (body if isinstance(body, str) else json.dumps(body)).encode()


@attrs.frozen
class ServerReply:
    """A reply for a `LoopbackServer`. `body` is bytes, text or a JSON object, sent in writes of `chunk_size` bytes.

    After `cut_at` bytes the connection is dropped. After `stall_at` bytes the connection stays open and silent.
    """

    body: bytes = attrs.field(converter=_as_bytes)
    status: int = attrs.field(default=200, kw_only=True)
    """The HTTP status."""
    content_type: str = attrs.field(default="application/json", kw_only=True)
    """The value of the header `Content-Type`."""
    headers: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    """Further headers."""
    chunk_size: int | None = attrs.field(default=None, kw_only=True)
    cut_at: int | None = attrs.field(default=None, kw_only=True)
    stall_at: int | None = attrs.field(default=None, kw_only=True)

    @classmethod
    def sse(cls, events: Iterable[Mapping[str, Any] | str]) -> Self:
        """Return a reply of server-sent events. Each event is a JSON object, or a text such as `[DONE]`."""
        return cls(b"".join(b"data: %s\n\n" % _as_bytes(event) for event in events), content_type="text/event-stream")


@attrs.frozen(kw_only=True)
class ReceivedRequest:
    """A request that a `LoopbackServer` received, with its raw `body`.

    `path` includes the query, and the names in `headers` are in lower case.
    """

    path: str
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes = attrs.field(repr=False)

    @property
    def json(self) -> Any:
        """The request's body, parsed as JSON."""
        return json.loads(self.body)


class LoopbackServer:
    """Answers each request with the next reply that was passed to `add`, or with `respond(request)` if none is left.

    Use the server with `async with`. `url` is its address, and `requests` lists what it has received.
    """

    def __init__(self, respond: Callable[[ReceivedRequest], Any] | None = None) -> None:
        self.url = ""
        self.requests: list[ReceivedRequest] = []
        self.respond = respond
        self._replies: deque[ServerReply] = deque()
        self._runner: web.ServerRunner | None = None

    def add(self, *replies: ServerReply) -> None:
        """Queue `replies` for the next requests, in order."""
        self._replies += replies

    async def __aenter__(self) -> Self:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._runner is not None:
            await self._runner.cleanup()

    async def _next_reply(self, received: ReceivedRequest) -> ServerReply:
        if self._replies:
            return self._replies.popleft()
        if self.respond is None:
            return ServerReply({"error": {"message": "The LoopbackServer has no reply left."}}, status=400)
        reply: ServerReply = await maybe_await(self.respond(received))
        return reply

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse()
        with contextlib.suppress(ConnectionError):
            headers = {name.lower(): value for name, value in request.headers.items()}
            received = ReceivedRequest(path=request.raw_path, headers=headers, body=await request.content.read())
            self.requests.append(received)
            reply = await self._next_reply(received)
            response.set_status(reply.status)
            response.headers.update({"Content-Type": reply.content_type, **reply.headers})
            await response.prepare(request)
            body = reply.body[: reply.cut_at][: reply.stall_at]
            size = reply.chunk_size or len(body) or 1
            for start in range(0, len(body), size):
                await response.write(body[start : start + size])
                await asyncio.sleep(0)
            if reply.cut_at is not None and request.transport is not None:
                await asyncio.sleep(0.02)  # The client needs time to read the bytes before the cut.
                request.transport.abort()
            elif reply.stall_at is not None:
                await asyncio.Event().wait()
        return response
