"""Reverses the escapes in text that the model has copied from a result.

The kit escapes the first bracket of envelope tags and special tokens, as in `&lt;|im_end|>`, and the file tools show an
invalid byte as U+FFFD with its value in braces. Each such *reference* stands for one character. A file may also hold a
reference literally, so one is only reversed on evidence that the model was shown it in place of something else.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from adk_core.battery import neutralise_special_tokens, neutralise_tags

_INVALID = re.compile("[\ud800-\udfff]")
_REFERENCE = re.compile(
    r"\ufffd\{(?P<code>[89A-F][0-9A-F]|D[89A-F][0-9A-F]{2})\}|(?:&lt;|&#9[13];)(?=(?P<word>\s{0,8}[^\s>\]]{0,64}))"
)
_BRACKETS = {"&lt;": "<", "&#91;": "[", "&#93;": "]"}
LOOKAHEAD = 200  # characters after a reference that can decide whether it begins a marker

Markers = Sequence[str] | None


class Reference(NamedTuple):
    """A reference from `start` to `end` in shown text. `key` is the reference with the word that follows it."""

    start: int
    end: int
    key: str
    original: str


def mark_invalid(text: str) -> str:
    """Return `text` with a reference in place of each invalid byte or lone surrogate."""

    def reference(found: re.Match[str]) -> str:
        code = ord(found[0])
        return f"\ufffd{{{code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code:X}}}"

    return _INVALID.sub(reference, text)


def as_shown(text: str, markers: Markers) -> str:
    """Return `text` as it reaches a model whose chat template has these `markers`."""
    return neutralise_special_tokens(neutralise_tags(mark_invalid(text)), markers)


def has_reference(text: str) -> bool:
    return _REFERENCE.search(text) is not None


def find_references(text: str, shown: str) -> Iterator[Reference]:
    """Yield each reference in `shown`, an escaped form of `text`, with what `text` has in its place."""
    growth = 0
    for found in _REFERENCE.finditer(shown):
        position = found.start() - growth
        original = found[0] if text.startswith(found[0], position) else text[position : position + 1]
        growth += len(found[0]) - len(original)
        yield Reference(found.start(), found.end(), _key(found), original)


def _key(found: re.Match[str]) -> str:
    return found[0] + (found["word"] or "")


class Unescaper:
    """Decides what the references in the model's text stand for.

    The evidence is, in this order, the lines that the text replaces, the whole `file`, and the `history` of what the
    model has read, newest first. `old` is the model's copy of the replaced text.
    """

    def __init__(self, file: str, history: Iterable[str], markers: Markers, old: str = "") -> None:
        self._markers = markers
        self._file = file
        self._history = history
        self._old = old
        self._known: dict[str, str] | None = None
        self._deliberate: set[str] = set()
        self._has_seen_escapes = False

    def unescape(self, text: str, replaced: str, following: str = "") -> str:
        """Return `text`, which takes the place of `replaced`, without the escapes that the model has copied.

        `following` is the file's text after `replaced`, which may end in the middle of a marker.
        """
        if not has_reference(text):
            return text
        known = self._gather_evidence()
        nearby = collections.defaultdict[str, collections.deque[str]](collections.deque)
        for reference in self._references(replaced + following[:LOOKAHEAD]):
            nearby[reference.key].append(reference.original)

        def original(found: re.Match[str]) -> str:
            key = _key(found)
            if key in self._deliberate:
                return found[0]
            if following and key not in nearby and found.start() + len(key) == len(text):
                key = next((whole for whole in reversed(nearby) if whole.startswith(key)), key)
            if originals := nearby.get(key):
                return originals.popleft() if len(originals) > 1 else originals[0]
            return known.get(key) or self._guess(found)

        return _REFERENCE.sub(original, text)

    def _references(self, text: str) -> Iterator[Reference]:
        # The model that read the text may have been another one, so every known marker counts as well.
        shown = as_shown(text, self._markers)
        own = list(find_references(text, shown))
        keys = {each.key for each in own}
        others = () if self._markers is None else find_references(text, as_shown(text, None))
        return itertools.chain(own, (each for each in others if each.key not in keys))

    def _gather_evidence(self) -> dict[str, str]:
        if self._known is None:
            # A model that wrote a marker unescaped in `old` means any escape of it in `new`.
            self._deliberate = {each.key for each in self._references(self._old) if len(each.original) == 1}
            self._known = {}
            for each in self._references(self._file):
                self._known.setdefault(each.key, each.original)
            for each in itertools.chain.from_iterable(map(self._references, self._history)):
                if not each.key.startswith("\ufffd"):  # Results hold the references for bytes literally.
                    self._known.setdefault(each.key, each.original)
            self._has_seen_escapes = any(original in _BRACKETS.values() for original in self._known.values())
        return self._known

    def _guess(self, found: re.Match[str]) -> str:
        """Decide on a reference that the model has never been shown, and so has written by analogy or on purpose."""
        if code := found["code"]:
            return chr(int(code, 16) + (0xDC00 if len(code) == 2 else 0))
        plain = _BRACKETS[found[0]] + found.string[found.end() : found.end() + LOOKAHEAD]
        is_markup = "&gt;" not in found["word"] and as_shown(plain, None).startswith(found[0])
        return plain[0] if self._has_seen_escapes and is_markup else found[0]
