"""Helpers for validating users' values: bounds for numbers, and suggestions for misspelt names."""

import difflib
import math
import re
from collections.abc import Iterable

import attrs


@attrs.frozen
class Range:
    """The inclusive `minimum` and `maximum` of a numeric option, as in `Annotated[float, Range(0, 2)]`."""

    minimum: float
    maximum: float = math.inf


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" to append to an error, or `""` unless one of `known` is probably what was meant.

    That is a name of which `name` is a misspelling, or else the only name that has all the words of `name`. Names
    that merely look alike, such as `top_k` and `top_p`, are not suggested.
    """
    written = _split_words(str(name)[:200])
    candidates = {each: _split_words(each) for each in sorted(known)}
    likely = [each for each, words in candidates.items() if _is_misspelling(written, words)]
    if not likely:
        longer = [each for each, words in candidates.items() if written and set(written) <= set(words)]
        likely = longer if len(longer) == 1 else []
    return f" Did you mean {max(likely, key=lambda each: _similarity(str(name), each))!r}?" if likely else ""


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _similarity(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def _is_misspelling(written: list[str], meant: list[str]) -> bool:
    """Return whether two names, split into words, differ only by typing errors, case or separators."""
    if len(written) != len(meant):
        return _similarity("".join(written), "".join(meant)) >= 0.9
    pairs = zip(written, meant, strict=True)
    return all(sorted(first) == sorted(second) or _similarity(first, second) >= 0.75 for first, second in pairs)
