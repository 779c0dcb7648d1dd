"""The JSON of tools and items that the render cache holds, so that a step encodes only what it adds.

It stands in only for the very objects that it was made of, and those never change. So a body has the same bytes as
if it were encoded whole.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import msgspec

from adk_core import jsonio
from adk_core.jsonio import Json

_GAP = b"\0"  # JSON has no such byte.
_LEAVE_GAP = msgspec.Raw(_GAP)


class Encoded:
    """The first `count` of `items` as `data`, with no brackets around it. The list may grow."""

    __slots__ = ("count", "data", "items")

    def __init__(self, items: list[Json]) -> None:
        self.items = items
        self.count = 0
        self.data = bytearray()

    def reach(self, count: int) -> None:
        if count > self.count:
            added = jsonio.encode(self.items[self.count : count])[1:-1]
            self.data += b"," + added if self.count else added
            self.count = count

    def with_gap(self, values: list[Any]) -> list[Any] | None:
        """`values` with a gap where `data` belongs. A battery may have put a system prompt before the items."""
        start = 0 if values[0] is self.items[0] else 1
        if start == len(values) or values[start] is not self.items[0]:
            return None
        differing = itertools.compress(itertools.count(), map(operator.is_not, values[start:], self.items))
        shared = next(differing, min(len(values) - start, len(self.items)))
        if shared < self.count:
            return None
        self.reach(shared)
        return [*values[:start], _LEAVE_GAP, *values[start + shared :]]


def whole(items: list[Json]) -> Encoded | None:
    """Of a list that does not grow. Nothing changes it, so threads may share it."""
    encoded = Encoded(items)
    try:
        encoded.reach(len(items))
    except (TypeError, UnicodeEncodeError, RecursionError):  # Encoding the body will see to that.
        return None
    return encoded if items else None


def encode_body(body: Json, kept: Sequence[Encoded]) -> bytes:
    """Each of `kept` is used for one field at most, since another might make its data grow."""
    if not kept:
        return jsonio.encode(body)
    unused = list(kept)
    fields = dict(body)
    fillings = []
    for name, value in body.items():
        for encoded in unused if type(value) is list and value else ():
            if values := encoded.with_gap(value):
                fields[name] = values
                fillings.append(encoded.data)
                unused.remove(encoded)
                break
    pieces: list[bytes | bytearray] = [b""] * (2 * len(fillings) + 1)
    pieces[::2] = jsonio.encode(fields).split(_GAP)
    pieces[1::2] = fillings
    return b"".join(pieces)
