"""Finds the edits that turn one JSON object into another, and applies them.

An edit has a `path` of keys and indexes, and one of `set` (a value), `insert` (a value, into a list) and `delete` (the
number of items of a list, or 1 for a key). Edits apply in order. Applying them never changes the original, and the
result shares with it all that they do not touch.
"""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from adk_core import Json
from adk_core.battery import is_same_json, json_text, parse_json
from adk_plugins.replay.comparison import count_common_start

_Path = list[str | int]
_SCALARS = (str, int, float, bool, type(None))


def find_edits(old: Json, new: Json) -> list[Json]:
    """Return edits that turn `old` into `new`. They hold copies, so `new` may be changed afterwards."""
    return list(_compare_objects(old, new, []))


def _copy(value: Any) -> Any:
    """Return `value` as plain JSON. The copy shares its strings, which makes later comparisons quick."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return parse_json(json_text(value))


def _compare(old: Any, new: Any, path: _Path) -> Iterator[Json]:
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _compare_objects(old, new, path)
    elif isinstance(old, list) and isinstance(new, list | tuple):
        yield from _compare_lists(old, new, path)
    elif not is_same_json(old, new):
        yield {"path": path, "set": _copy(new)}


def _compare_objects(old: Json, new: Json, path: _Path) -> Iterator[Json]:
    for key in old:
        if key not in new:
            yield {"path": [*path, key], "delete": 1}
    for key, value in new.items():
        if key in old:
            if not is_same_json(old[key], value):
                yield from _compare(old[key], value, [*path, key])
        elif not path and isinstance(value, list) and value and isinstance(value[0], dict):
            yield {"path": [key], "set": []}  # Each message and each tool gets an edit, and so a line, of its own.
            yield from _compare_lists([], value, [key])
        else:
            yield {"path": [*path, str(key)], "set": _copy(value)}


def _compare_lists(old: Sequence[Any], new: Sequence[Any], path: _Path) -> Iterator[Json]:
    start = count_common_start(old, new)
    old, new = old[start:], new[start:]
    if end := count_common_start(old[::-1], new[::-1]):
        old, new = old[:-end], new[:-end]
    for old_start, old_end, new_start, new_end in _find_changed_ranges(old, new):
        paired = min(old_end - old_start, new_end - new_start)
        for offset in range(paired):
            yield from _replace_item(
                old[old_start + offset], new[new_start + offset], [*path, start + new_start + offset]
            )
        if removed := old_end - old_start - paired:
            yield {"path": [*path, start + new_start + paired], "delete": removed}
        for index in range(new_start + paired, new_end):
            yield {"path": [*path, start + index], "insert": _copy(new[index])}


def _find_changed_ranges(old: Sequence[Any], new: Sequence[Any]) -> list[tuple[int, int, int, int]]:
    """Return the ranges of `old` and of `new` that replace each other. Trimming drops items while others are added."""
    if not old or not new:
        return [(0, len(old), 0, len(new))]
    matcher = difflib.SequenceMatcher(None, list(map(json_text, old)), list(map(json_text, new)))
    return [code[1:] for code in matcher.get_opcodes() if code[0] != "equal"]


def _replace_item(old: Any, new: Any, path: _Path) -> list[Json]:
    """Return edits inside the item if they are shorter than the item, as when only a cache marker has moved."""
    edits = list(_compare(old, new, path))
    if len(edits) > 1 and len(json_text(edits)) > len(json_text(new)):
        return [{"path": path, "set": _copy(new)}]
    return edits


def apply_edits(original: Json, edits: Iterable[Json]) -> Json:
    """Return `original` with `edits` applied. Raise `LookupError`, `TypeError` or `ValueError` if one does not fit."""
    result = dict(original)
    copies: dict[int, Any] = {}  # by `id`: the containers that belong to `result` alone
    for edit in edits:
        *parents, last = edit["path"]
        node: Any = result
        for key in parents:
            child = node[key]
            if id(child) not in copies:
                child = node[key] = list(child) if isinstance(child, list) else {**child}
                copies[id(child)] = child
            node = child
        if isinstance(node, dict) != isinstance(last, str):
            raise TypeError(f"{last!r:.40} is no place in a {type(node).__name__}")
        if "set" in edit:
            node[last] = edit["set"]
        elif isinstance(node, dict):
            del node[last]
        elif "insert" in edit:
            node.insert(last, edit["insert"])
        else:
            del node[last : last + edit["delete"]]
    return result
