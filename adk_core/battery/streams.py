"""Decoders for streams of JSON events: server-sent events, and one object to a line."""

from collections.abc import Iterable
from itertools import filterfalse

import msgspec

from adk_core import jsonio, limits
from adk_core.errors import ProviderError, StreamError
from adk_core.hookspecs import hookimpl
from adk_core.jsonio import Json
from adk_core.values.request import Request
from adk_core.values.wire import StreamDecoder


def check_event_size(size: int) -> None:
    """Refuse a line, event or frame of this many bytes if it is over the limit."""
    if size > limits.STREAM_EVENT_BYTES:
        raise ProviderError(f"A stream event is over the limit of {limits.STREAM_EVENT_BYTES // limits.MIB} MiB.")


def parse_event(data: bytes) -> Json:
    """One event's JSON object, or a `StreamError`."""
    try:
        event = jsonio.decode(data)
    except ValueError as error:
        if str(error) == jsonio.TOO_DEEP:  # Unlike damage on the way, this would come again.
            raise ProviderError(f"A stream event is refused: {error}.") from None
        raise StreamError(f"The stream is cut or garbled: an event is not JSON ({error}).") from None
    if type(event) is not dict:
        raise StreamError("The stream is garbled: an event is not a JSON object.")
    return event


class _Lines:
    """Splits on CR, LF and CRLF only, and joins the pieces of a long line once."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0
        self._after_cr = False
        self._is_first = True

    @property
    def holds_a_piece(self) -> bool:
        return bool(self._pieces)

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr and chunk:
            chunk, self._after_cr = chunk.removeprefix(b"\n"), False
        if b"\r" in chunk:
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        if self._size + len(chunk) > limits.STREAM_EVENT_BYTES:
            check_event_size(max(self._size + len(lines[0]), *map(len, lines)))
        rest = lines.pop()
        if lines and (self._pieces or self._is_first):
            lines[0] = b"".join([*self._pieces, lines[0]])
            if self._is_first:
                lines[0], self._is_first = lines[0].removeprefix(b"\xef\xbb\xbf"), False
            self._pieces, self._size = [], 0
        if rest:
            self._pieces.append(rest)
            self._size += len(rest)
        return lines


class SseDecoder:
    """Server-sent events whose data is JSON. `[DONE]` becomes the event `{"type": "[DONE]"}`.

    Events whose `event:` line has a name in `skip` are not parsed.
    """

    def __init__(self, *, skip: Iterable[str] = ()) -> None:
        self._skipped = [f"event: {name}".encode() for name in skip]
        self._is_skipping = False
        self._lines = _Lines()
        self._first: bytes | None = None  # the first data line of an event, which is nearly always its only one
        self._more: list[bytes] = []
        self._size = 0  # of those

    def feed(self, chunk: bytes) -> Iterable[Json]:
        texts, first, is_plain, skipped = [], self._first, not (self._more or self._is_skipping), self._skipped
        for line in self._lines.feed(chunk):
            if not line:
                if not is_plain:
                    first, is_plain = self._whole(first), True
                if first:
                    texts.append(first)
                first = None
            elif line[:5] != b"data:":
                if line in skipped:
                    self._is_skipping, is_plain = True, False
            elif first is None:
                first = line[5:]
            else:
                self._size += len(line)
                check_event_size(len(first) + self._size)
                self._more.append(line[5:])
                is_plain = False
        self._first = first
        # Parsed one by one as they are used: a whole chunk's events alive at once keep the garbage collector busy.
        return map(_parse_data, filterfalse(bytes.isspace, texts))

    def _whole(self, first: bytes | None) -> bytes | None:
        """Ends an event that is skipped or has several data lines, and gives its data."""
        data = None if first is None or self._is_skipping else b"\n".join([first, *self._more])
        self._is_skipping, self._more, self._size = False, [], 0
        return data

    def finish(self) -> Iterable[Json]:
        return self.feed(b"\n\n\n") if self._first is not None or self._lines.holds_a_piece else ()


def _parse_data(data: bytes) -> Json:
    """`parse_event` or `[DONE]`. It runs for every token, so a well-formed event takes one call."""
    try:
        if type(event := jsonio.decode_strictly(data)) is dict:
            return event
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    data = data.strip()
    return {"type": "[DONE]"} if data == b"[DONE]" else parse_event(data)


class JsonLinesDecoder:
    """One JSON object to a line."""

    def __init__(self) -> None:
        self._lines = _Lines()

    def feed(self, chunk: bytes) -> Iterable[Json]:
        return [parse_event(line) for line in self._lines.feed(chunk) if line and not line.isspace()]

    def finish(self) -> Iterable[Json]:
        return self.feed(b"\n")


@hookimpl
async def create_stream_decoder(request: Request) -> StreamDecoder:
    return SseDecoder()
