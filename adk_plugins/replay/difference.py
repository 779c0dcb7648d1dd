"""Decides whether a request is the recorded one, and describes how it differs.

A recording has a mark where a secret was. The mark matches a secret, something shaped like a key, or nothing, so a
replay may have another key or none. It matches no other text, since a program's own redactor may write the same mark.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from adk_core import Json
from adk_core.battery import SecretFinder, is_same_json, json_text
from adk_plugins.replay.comparison import count_common_start, format_path
from adk_plugins.replay.edits import apply_edits, find_edits

_MAX_EDITS = 8
_SHOWN_CHARACTERS = 300
_CHARACTERS_BEFORE = 60
# A key has at least eight characters, and is neither a plain word, nor a number, nor an absolute path.
_KEY = r"(?=.*[A-Za-z])(?=.*[^A-Za-z])[A-Za-z0-9][A-Za-z0-9_+/=-]{7,}"
_FILLING = re.compile(f"|{re.escape(SecretFinder.MARK)}|{_KEY}")

_Redact = Callable[[str], str]


def matches(recorded: Any, given: Any, redact: _Redact) -> bool:
    """Return whether `given` equals `recorded`, apart from the secrets that were removed from `recorded`."""
    if is_same_json(recorded, given):
        return True
    if isinstance(recorded, str) and isinstance(given, str):
        return SecretFinder.MARK in recorded and _fills_marks(recorded, redact(given))
    if isinstance(recorded, list) and isinstance(given, list):
        return len(recorded) == len(given) and all(matches(*pair, redact) for pair in zip(recorded, given, strict=True))
    if isinstance(recorded, dict) and isinstance(given, dict) and len(recorded) == len(given):
        if recorded.keys() == given.keys():
            return all(matches(value, given[key], redact) for key, value in recorded.items())
        return matches([*map(list, recorded.items())], [*map(list, given.items())], redact)
    return False


def _fills_marks(recorded: str, given: str) -> bool:
    """Return whether `given` is `recorded` with a mark, a key or nothing in place of each mark."""
    first, *middle, last = recorded.split(SecretFinder.MARK)
    if not (given.startswith(first) and given[len(first) :].endswith(last)):
        return False
    rest = given[len(first) : len(given) - len(last)]
    for piece in middle:
        if rest.startswith(SecretFinder.MARK + piece):
            rest = rest.removeprefix(SecretFinder.MARK + piece)
        elif piece:
            filling, found, rest = rest.partition(piece)
            if not (found and _FILLING.fullmatch(filling)):
                return False
    return bool(_FILLING.fullmatch(rest))


def describe_difference(old: Json, new: Json, redact: _Redact = str) -> list[str]:
    """Return lines that show the first places at which `new` differs from `old`, with `-` and `+` as in a diff."""
    lines: list[str] = []
    shown = 0
    for edit in find_edits(old, new):
        if changes := list(_describe_edit(old, edit, redact)):
            if (shown := shown + 1) > _MAX_EDITS:
                return [*lines, "There are more differences."]
            lines += [f"{redact(format_path(edit['path']))}:", *changes]
        old = apply_edits(old, [edit])
    return lines


def _describe_edit(old: Json, edit: Json, redact: _Redact) -> Iterator[str]:
    *parents, last = edit["path"]
    node: Any = old
    for key in parents:
        node = node[key]
    if "delete" in edit:
        removed = [node[last]] if isinstance(node, dict) else node[last : last + edit["delete"]]
        yield from (f"  - {_excerpt(redact(json_text(each)))}" for each in removed[:_MAX_EDITS])
    elif "insert" in edit or (isinstance(node, dict) and last not in node):
        yield f"  + {_excerpt(redact(json_text(edit.get('insert', edit.get('set')))))}"
    elif not matches(node[last], edit["set"], redact):
        before, after = redact(json_text(node[last])), redact(json_text(edit["set"]))
        start = max(count_common_start(before, after) - _CHARACTERS_BEFORE, 0)
        yield f"  - {_excerpt(before, start)}"
        yield f"  + {_excerpt(after, start)}"


def _excerpt(text: str, start: int = 0) -> str:
    end = start + _SHOWN_CHARACTERS
    return "..." * bool(start) + text[start:end] + "..." * (end < len(text))
