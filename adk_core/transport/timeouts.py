"""Which option limits which wait."""

import re
import time
from typing import NamedTuple

from adk_core.errors import StreamError
from adk_core.values.options import Options

# A line that is neither blank nor a comment.
_CONTENT = re.compile(rb"(?:\A|[\r\n])[ \t]*+[^:\s]")


class Limit(NamedTuple):
    option: str
    seconds: float

    def __str__(self) -> str:
        return f"{self.option} ({self.seconds:g} s)"


def for_whole_reply(options: Options) -> Limit:
    return Limit("request_timeout", options.request_timeout)


def for_silence(options: Options) -> Limit:
    """Between two chunks of a body."""
    return Limit("stream_idle_timeout", options.stream_idle_timeout) if options.stream else for_whole_reply(options)


def for_answer(options: Options) -> Limit:
    """Until the headers are in."""
    return for_silence(options) if options.stream_idle_timeout < options.request_timeout else for_whole_reply(options)


def stalled(options: Options) -> StreamError:
    return StreamError(f"The reply stalled for longer than {for_silence(options)}.")


class Opening:
    """Holds a stream to `request_timeout` until it begins. Comments and blank lines are no beginning."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._since: float | None = None
        self._is_in_comment = False

    def ends_with(self, chunk: bytes) -> bool:
        """Whether the stream begins in `chunk`. Raises if it does not and its time is up."""
        text = b":" + chunk if self._is_in_comment else chunk
        if _CONTENT.search(text):
            return True
        self._is_in_comment = text.rfind(b":") > max(text.rfind(b"\n"), text.rfind(b"\r"))
        self._since = self._since or time.monotonic()
        limit = for_whole_reply(self._options)
        if time.monotonic() - self._since > limit.seconds:
            raise StreamError(f"The stream brought nothing but keep-alives within {limit}.")
        return False
