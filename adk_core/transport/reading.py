"""Reads the body of a reply, whole or as a stream."""

from collections.abc import AsyncIterable, AsyncIterator

from adk_core import jsonio, limits
from adk_core.dispatch.wiring import MALFORMED
from adk_core.errors import ProviderError, StreamError
from adk_core.jsonio import Json
from adk_core.transport.pool import SocketBody
from adk_core.values.events import Delta
from adk_core.values.wire import SlotMachine, StreamDecoder


async def read_whole(body: bytes | AsyncIterable[bytes]) -> bytes:
    if isinstance(body, bytes):
        return body
    chunks, size = [], 0
    async for chunk in body:
        size += len(chunk)
        if size > limits.RESPONSE_BYTES:
            raise ProviderError(f"The reply is over the limit of {limits.RESPONSE_BYTES // limits.MIB} MiB.")
        chunks.append(chunk)
    return b"".join(chunks)


def parse_response(data: bytes) -> Json:
    try:
        response = jsonio.decode(data)
    except ValueError as error:
        raise ProviderError(f"The reply is not JSON ({error}): {data[:4000].decode(errors='replace')}") from None
    if not isinstance(response, dict):
        raise ProviderError("The reply is JSON, but not an object.")
    return response


class _Once:
    def __init__(self, data: bytes) -> None:
        self._rest = [data]

    def __aiter__(self) -> "_Once":
        return self

    async def __anext__(self) -> bytes:
        if not self._rest:
            raise StopAsyncIteration
        return self._rest.pop()


class StreamReader:
    """Bytes to events to deltas. When `read` has returned `None`, `response` is the whole response."""

    def __init__(self, body: bytes | AsyncIterable[bytes], decoder: StreamDecoder, machine: SlotMachine) -> None:
        self._chunks: AsyncIterator[bytes] = _Once(body) if isinstance(body, bytes) else aiter(body)
        self._decoder = decoder
        self._machine = machine
        self._size = 0
        self._ended = False
        self.waits_on_socket = isinstance(body, SocketBody) and not body.has_arrived
        self.response: Json = {}

    async def read(self) -> list[Delta] | None:
        """The next deltas, at least one."""
        deltas: list[Delta] = []
        while not (deltas or self._ended):
            chunk = broken = None
            try:
                chunk = await self._chunks.__anext__()
                self._size += len(chunk)
            except StopAsyncIteration:
                pass
            except StreamError as error:
                broken = error
            if self._size > limits.STREAM_BYTES:
                raise ProviderError(f"The stream is over the limit of {limits.STREAM_BYTES // limits.MIB} MiB.")
            try:
                feed = self._machine.feed
                for event in self._decoder.finish() if chunk is None else self._decoder.feed(chunk):
                    deltas += feed(event)
                if chunk is None:
                    self._ended = True
                    self.response = self._machine.finish()
            except StreamError as error:
                # A connection that breaks or stalls after the terminal event has cost nothing.
                raise broken or error from None
            except MALFORMED as error:
                raise StreamError(f"The stream is garbled: {type(error).__name__}: {error}") from error
        return deltas or None
