"""Compares JSON values, for recording, replaying and inspecting alike.

Python's `==` takes `true` for `1` and `false` for `0`, which a provider does not. `1` and `1.0` are the same number.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from adk_core.battery import json_text

_SLICE = 32


def is_same(old: Any, new: Any) -> bool:
    """Return whether two values are the same JSON, whatever the order of their keys."""
    return old is new or (old == new and _have_same_booleans(old, new))


def _have_same_booleans(old: Any, new: Any) -> bool:
    """Return whether two values that Python finds equal have their booleans in the same places."""
    if old is new:
        return True
    if isinstance(old, dict):
        return all(_have_same_booleans(value, new[key]) for key, value in old.items())
    if isinstance(old, list | tuple):
        # A history is long, so it is walked only if the two quicker tests fail.
        return (
            all(map(operator.is_, old, new))
            or json_text(old) == json_text(new)
            or all(map(_have_same_booleans, old, new))
        )
    return isinstance(old, bool) == isinstance(new, bool)


def count_common_start(old: Sequence[Any], new: Sequence[Any]) -> int:
    """Return the number of items at the start of both sequences that are the same."""
    length = min(len(old), len(new))
    start = 0
    # Comparing slices skips identical items, and is much quicker than comparing one item at a time.
    while start < length and is_same(old[start : start + _SLICE], new[start : start + _SLICE]):
        start += _SLICE
    differing = map(operator.not_, map(is_same, old[start:], new[start:]))
    return next(itertools.compress(itertools.count(start), differing), length)


def format_path(path: Iterable[str | int]) -> str:
    """Return a path of keys and indexes in the form `messages[2].content`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")
