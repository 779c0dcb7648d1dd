"""Compares two texts word by word, and shortens the result to the places that differ."""

import difflib
import itertools
import re
from collections.abc import Callable

import msgspec

from adk_plugins.replay.comparison import count_common_start

# An address, a number with separators or an id is one word, so that it is removed or kept as a whole.
WORD = re.compile(r"\w+(?:[@.+/:-]\w+)*")
_TOKEN = re.compile(rf"{WORD.pattern}|\s+|.", re.DOTALL)
_CONTEXT_CHARACTERS = 40
_SPAN_ENDS = (300, 100)
_VALUE_ENDS = (900, 300)
_MAX_SPANS = 25
_MAX_ALIGNED_TOKENS = 4000  # Aligning takes quadratic time at worst.

Span = tuple[str, str]  # "=" for text that stays, "-" for removed text or "+" for added text, and that text
Conceal = Callable[[str, str], str]


def compare_texts(before: str, after: str, conceal: Conceal | None = None) -> list[Span]:
    """Return the removed and added spans, with a little of the text around them.

    `conceal(sign, text)` may replace each span's text. It gets whole words, also where the span is cut.
    """
    spans = _align(_TOKEN.findall(before), _TOKEN.findall(after))
    shown: list[Span] = []
    for index, (sign, text) in enumerate(spans[:_MAX_SPANS]):
        context = _CONTEXT_CHARACTERS * (index > 0), _CONTEXT_CHARACTERS * (index < len(spans) - 1)
        shown.append((sign, shorten(sign, text, conceal, context if sign == "=" else _SPAN_ENDS)))
    if len(spans) > _MAX_SPANS:
        shown.append(("=", f"…({sum(sign != '=' for sign, _ in spans[_MAX_SPANS:])} more differences)"))
    return shown


def shorten(sign: str, text: str, conceal: Conceal | None = None, ends: tuple[int, int] = _SPAN_ENDS) -> str:
    """Return a span's text, or if it is long only its two `ends`, which are counted in characters."""
    head, omitted, tail = _cut(text, *ends)
    if conceal:
        head, tail = conceal(sign, head), tail and conceal(sign, tail)
    gap = "" if not omitted else "…" if sign == "=" else f"…({omitted:,} more characters)…"
    return head + gap + tail


def show_value(sign: str, value: object) -> list[Span]:
    """Return a JSON value that was removed or added as one span, or none if the value is `None`."""
    if value is None:
        return []
    return [(sign, shorten(sign, value if isinstance(value, str) else to_json_text(value), ends=_VALUE_ENDS) or '""')]


def to_json_text(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        return ascii(value)


def _cut(text: str, start: int, end: int) -> tuple[str, int, str]:
    """Return about `start` characters, the number of those that follow, and about the last `end`. No word is split."""
    if len(text) <= start + end + 20:
        return text, 0, ""
    # Twice as much is split into words, since a word may reach over the place of the cut.
    head = text[: max([0, *(each.end() for each in _TOKEN.finditer(text[: 2 * start]) if each.end() <= start)])]
    starts = (each.start() for each in _TOKEN.finditer(text, max(len(text) - 2 * end, 0)))
    tail = text[next((at for at in starts if at >= len(text) - end), len(text)) :]
    return head, len(text) - len(head) - len(tail), tail


def _align(old: list[str], new: list[str]) -> list[Span]:
    start = count_common_start(old, new)
    end = count_common_start(old[start:][::-1], new[start:][::-1])
    removed, added = old[start : len(old) - end], new[start : len(new) - end]
    blocks = [(0, 0, 0), (len(removed), len(added), 0)]
    if max(len(removed), len(added)) <= _MAX_ALIGNED_TOKENS and not set(removed).isdisjoint(added):
        # A match with no word in it would cut a changed phrase into pieces.
        matches = difflib.SequenceMatcher(None, removed, added).get_matching_blocks()
        blocks[1:1] = [(a, b, size) for a, b, size in matches if WORD.search("".join(removed[a : a + size]))]
    spans = [("=", "".join(old[:start]))]
    for (a, b, size), (next_a, next_b, next_size) in itertools.pairwise(blocks):
        spans.append(("-", "".join(removed[a + size : next_a])))
        spans.append(("+", "".join(added[b + size : next_b])))
        spans.append(("=", "".join(removed[next_a : next_a + next_size])))
    spans.append(("=", "".join(old[len(old) - end :])))
    return [span for span in spans if span[1]]
