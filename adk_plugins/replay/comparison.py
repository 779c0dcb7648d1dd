"""Finds where two JSON values begin to differ, and names that place, for recording, replaying and inspecting alike."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from adk_core.battery import is_same_json

_SLICE = 32


def count_common_start(old: Sequence[Any], new: Sequence[Any]) -> int:
    """Return the number of items at the start of both sequences that are the same."""
    length = min(len(old), len(new))
    start = 0
    # Comparing slices skips identical items, and is much quicker than comparing one item at a time.
    while start < length and is_same_json(old[start : start + _SLICE], new[start : start + _SLICE]):
        start += _SLICE
    differing = map(operator.not_, map(is_same_json, old[start:], new[start:]))
    return next(itertools.compress(itertools.count(start), differing), length)


def format_path(path: Iterable[str | int]) -> str:
    """Return a path of keys and indexes in the form `messages[2].content`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")
