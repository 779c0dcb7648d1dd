"""Regular expressions that a model wrote, with bounds on what they may cost."""

import re
import time
from typing import TYPE_CHECKING

from adk_core import limits
from adk_core.artifacts.output import QueryError

if TYPE_CHECKING:
    import regex

_ESCAPE = re.compile(r"\\.", re.DOTALL)
_REFUSED = re.compile(r"\(\?(?:[R&#]|[+-]?\d|P[>&]|[\w-]*x[\w-]*[:)])")
_REPEAT = re.compile(r"(?<=(.))(?:\+|\{([0-9]+))", re.DOTALL)


def check_length(query: str) -> None:
    if len(query) > limits.QUERY_CHARACTERS:
        raise QueryError(f"A pattern or path may have at most {limits.QUERY_CHARACTERS} characters.")


def compile_pattern(pattern: str, *, ignore_case: bool = False) -> "regex.Pattern[str]":
    import regex

    check_length(pattern)
    bare = _ESCAPE.sub("_", pattern)
    # Recursion can fill the memory before any timeout, and comments or spaces could hide a repeat's size.
    if _REFUSED.search(bare):
        raise QueryError("A pattern cannot be recursive, hold a comment or use the flag x.")
    if _most_nodes(bare) > limits.PATTERN_NODES:
        raise QueryError(f"The pattern repeats too much: over {limits.PATTERN_NODES:,} steps. Use smaller counts.")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0, cache_pattern=False)
    except (regex.error, ValueError, KeyError, RecursionError) as error:
        raise QueryError(f"The pattern is not a valid regular expression: {error!s:.200}.") from None


def _most_nodes(bare: str) -> int:
    """`regex` compiles a copy of a repeat's body for each time that it must match, and has no timeout for that.

    This is an upper bound that needs no parser: it takes every repeated group to be inside the next.
    """
    nodes, copies = len(bare), 1
    for before, least in _REPEAT.findall(bare):
        if before in ")}":
            copies *= int(least or 1) + 1
        else:
            nodes += int(least or 1)
    return nodes * copies


class Deadline:
    """The CPU time that a query may spend on the current thread, so a busy machine does not fail it."""

    def __init__(self, seconds: float) -> None:
        self._end = time.thread_time() + seconds

    def left(self) -> float:
        """Raises `TimeoutError`, as `regex` does, if there is none."""
        if (left := self._end - time.thread_time()) <= 0:
            raise TimeoutError
        return left
