"""Compares a request's body with the one before it, and says whether the difference spoils the provider's cache."""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from adk_core import Json
from adk_core.battery import is_same_json
from adk_plugins.replay.comparison import count_common_start, format_path
from adk_plugins.replay.word_diff import compare_texts, shorten, show_value, to_json_text

_CACHE_MARKERS = ("cache_control", "cachePoint")
_HISTORY_FIELDS = ("messages", "input", "contents")
_HEAD_FIELDS = {
    "tools": "tools",
    "toolConfig": "tools",
    "system": "system prompt",
    "instructions": "system prompt",
    "systemInstruction": "system prompt",
}
_ENVELOPE = re.compile(r"\A<(?:un)?trusted_content[^>]*>|</(?:un)?trusted_content[^>]*>\Z")

Path = tuple[str | int, ...]


class BodyDifference(NamedTuple):
    """One place at which two bodies differ. `None` stands for a value that is absent."""

    path: Path
    before: Any
    after: Any

    def describe(self) -> Json:
        """Return the path and the spans of text, in the form of a recorded edit."""
        path = format_path(self.path)
        if isinstance(self.before, str) and isinstance(self.after, str):
            return {"path": path, "spans": compare_texts(self.before, self.after)}
        removed = show_value("-", self.before)
        return {"path": path, "spans": removed + show_value("+", self.after)}


def compare_bodies(before: Any, after: Any, path: Path = ()) -> Iterator[BodyDifference]:
    """Yield the differences between two bodies. Cache markers move at every step, and are no difference."""
    if is_same_json(before, after):
        return
    if before is None and isinstance(after, list) and len(path) == 1:
        before = []
    elif isinstance(before, list) != isinstance(after, list):  # A wire turns a text into a block to mark it.
        before, after = _as_text(before), _as_text(after)
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key not in _CACHE_MARKERS:
                yield from compare_bodies(before.get(key), after.get(key), (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _compare_lists(before, after, path)
    elif not is_same_json(before, after):
        yield BodyDifference(path, before, after)


def _as_text(value: Any) -> Any:
    match value:
        case [{"type": "text", "text": str(text)}]:
            return text
    return value


def _compare_lists(before: list[Any], after: list[Any], path: Path) -> Iterator[BodyDifference]:
    # Nearly always, only the last few items of the history differ.
    start = min(count_common_start(before, after), max(len(before) - 4, 0))
    old, new = ([each for each in items[start:] if not _is_marker(each)] for items in (before, after))
    changed = {at for at, pair in enumerate(zip(old, new, strict=False)) if not is_same_json(*pair)}
    if len(changed) <= 2 and len(old) <= len(new) and _are_alike(old, new, changed):
        blocks: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(old), 0, len(new))]
    else:
        blocks = difflib.SequenceMatcher(None, [*map(to_json_text, old)], [*map(to_json_text, new)]).get_opcodes()
    for tag, old_from, old_to, new_from, new_to in blocks:
        if tag == "equal":
            continue
        pairs = 0
        while pairs < min(old_to - old_from, new_to - new_from) and _kind(old[old_from + pairs]) == _kind(
            new[new_from + pairs]
        ):
            yield from compare_bodies(old[old_from + pairs], new[new_from + pairs], (*path, start + new_from + pairs))
            pairs += 1
        for at in range(old_from + pairs, old_to):
            yield BodyDifference((*path, start + at), old[at], None)
        for at in range(new_from + pairs, new_to):
            yield BodyDifference((*path, start + at), None, new[at])


def _is_marker(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() == {"cachePoint"}


def _kind(item: Any) -> object:
    """Return the fields that two items must share to count as versions of one item."""
    if not isinstance(item, dict):
        return type(item)
    return [item.get(key) for key in ("role", "type", "name", "call_id", "tool_call_id", "tool_use_id")]


def _are_alike(old: list[Any], new: list[Any], places: set[int]) -> bool:
    return all(_kind(old[at]) == _kind(new[at]) and old[at] not in new for at in places)


def find_cache_break(before: Json, after: Json) -> tuple[str, BodyDifference] | None:
    """Return the first part of `before` that `after` changes and does not merely extend, with the difference there."""
    for field, part in _HEAD_FIELDS.items():
        if difference := next(compare_bodies(before.get(field), after.get(field), (field,)), None):
            return part, difference
    for field in _HISTORY_FIELDS:
        if isinstance(items := before.get(field), list):
            for difference in compare_bodies(items, after.get(field), (field,)):
                index = difference.path[1] if len(difference.path) > 1 else 0
                assert isinstance(index, int)
                extends = difference.before is None and index >= len(items) - (len(difference.path) > 2)
                if not extends:
                    is_system = index == 0 and _is_system(items[0] if items else None, difference.after)
                    return "system prompt" if is_system else "history", difference
    return None


def _is_system(*items: Any) -> bool:
    return any(isinstance(item, dict) and item.get("role") in ("system", "developer") for item in items)


def find_results(body: Json, count: int) -> list[str]:
    """Return the last `count` tool results in a body, shortened, as the model got them. Return none if it has fewer.

    Results are sent in the order of their calls, while a call's id may be aliased or absent.
    """
    results: list[Any] = []

    def visit(value: Any) -> None:
        match value:
            case (
                {"role": "tool", "content": content}
                | {"type": "function_call_output", "output": content}
                | {"type": "tool_result", "content": content}
                | {"toolResult": {"content": content}}
                | {"functionResponse": {"response": content}}
            ):
                results.append(content)
            case {"content": list(parts)} | {"parts": list(parts)} | list(parts):
                for part in parts:
                    visit(part)

    for field in _HISTORY_FIELDS:
        if isinstance(body.get(field), list):
            visit(body[field][-count - 3 :])  # Buckets or a prompt may follow the results.
    texts = (_ENVELOPE.sub("", "\n".join(_collect_texts(each))).strip() for each in results[-count:])
    return [shorten("+", text) for text in texts] if len(results) >= count else []


def _collect_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _collect_texts([value[name] for name in ("text", "output", "result", "error") if name in value])
    elif isinstance(value, list):
        for item in value:
            yield from _collect_texts(item)
