"""Ids and names that every provider takes, for those that some provider does not."""

import hashlib
import re

from adk_core.errors import PluginError
from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request

_VALID = re.compile(r"[A-Za-z0-9_-]+").fullmatch
_INVALID = re.compile(r"[^A-Za-z0-9_-]")
_VARIANTS = 100


def alias(text: str, *, max_length: int = 64) -> str:
    """`text` if it is 1 to `max_length` letters, digits, `_` and `-`; else such a text that depends on all of it."""
    if len(text) <= max_length and _VALID(text):
        return text
    digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:10]
    stem = _INVALID.sub("_", text[: max(max_length - 11, 0)]) or "id"
    return f"{stem}_{digest}"[-max_length:]


@hookimpl
async def sanitize_tool_call_id(request: Request, call_id: str) -> str:
    return alias(call_id)


class CallIds:
    """The wire ids of one request. They are given out in order, so an id never changes as history grows."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._repeats: dict[str, int] = {}

    async def next(self, request: Request, call_id: str) -> str:
        wanted = call_id
        for _ in range(_VARIANTS):
            wire_id = await request.hooks.sanitize_tool_call_id(call_id=wanted)
            if wire_id not in self._taken:
                self._taken.add(wire_id)
                return wire_id
            self._repeats[call_id] = count = self._repeats.get(call_id, 1) + 1
            wanted = f"{call_id}#{count}"
        raise PluginError("sanitize_tool_call_id gives the same id for different ids. It must depend on its argument.")
