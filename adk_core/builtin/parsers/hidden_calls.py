"""Keeps the markup of calls out of a stream, for a model that writes all its calls as text.

Whether markup is a call is known only when the response is complete. So the text is held back from the first marker
on, and whatever is not a call is released at the end.
"""

import re
from collections.abc import Sequence

from adk_core import Delta, DeltaTransformer, Message, TextDelta, ToolCall
from adk_core.builtin.parsers.blocks import Tools
from adk_core.builtin.parsers.formats import parse

_MARKERS = ("<tool_call>", "<|tool_call", "<function=", "<|python_", "<start_function_call>", "[TOOL_CALLS]")
_FIRST_CHARACTER = re.compile(r"[<\[{]")


class CallHider:
    """Removes calls in the format `parser` from the text deltas of one reply, after `inner` has changed them."""

    def __init__(self, parser: str, tools: Tools, inner: DeltaTransformer | None) -> None:
        self._parser = parser
        self._tools = tools
        self._inner = inner
        # Small models often leave out the tags. The tool's name tells such a call from an answer in JSON.
        self._markers = (*_MARKERS, *(f'{{"name":{space}"{name}"' for name in tools for space in ("", " ")))
        self._longest = max(map(len, self._markers))
        self._shown: list[str] = []
        self._held: list[str] = []
        self._has_marker = False

    def feed(self, delta: Delta) -> Sequence[Delta]:
        return self._filter(self._inner.feed(delta) if self._inner else (delta,))

    def finish(self) -> Sequence[Delta]:
        deltas = self._filter(self._inner.finish() if self._inner else ())
        rest = "".join(self._held)
        if self._has_marker:
            entries = parse(self._parser, "".join(self._shown) + rest, self._tools)
            if any(isinstance(entry, ToolCall) for entry in entries):
                prose = "".join([entry.text for entry in entries if isinstance(entry, Message)])
                shown = "".join(self._shown).lstrip()
                rest = prose.removeprefix(shown) if prose.startswith(shown) else ""
        return [*deltas, TextDelta(rest)] if rest else deltas

    def _filter(self, deltas: Sequence[Delta]) -> list[Delta]:
        passed: list[Delta] = []
        for delta in deltas:
            if type(delta) is not TextDelta:
                passed.append(delta)
            elif text := self._take_visible(delta.text):
                self._shown.append(text)
                passed.append(TextDelta(text))
        return passed

    def _take_visible(self, text: str) -> str:
        """Return the text that is certain to come before any marker, and hold the rest."""
        self._held.append(text)
        if self._has_marker:
            return ""
        text = "".join(self._held)
        end = len(text)
        for start in _FIRST_CHARACTER.finditer(text):
            head = text[start.start() : start.start() + self._longest]
            self._has_marker = head.startswith(self._markers)
            if self._has_marker or any(marker.startswith(head) for marker in self._markers):
                end = start.start()
                break
        self._held = [text[end:]]
        return text[:end]
