"""Copies the values that hooks exchange, and finds the differences between two copies.

- A snapshot shares nothing mutable with its value, so it also shows a change that was made in place.
- The history is the exception. Its entries are compared by identity first, and are copied only if they differ.
- An entry's key, time, metadata and provider data are bookkeeping, and are left out.
- An object of an unknown class, such as a stream, is compared by identity and shown by its class.
"""

import contextlib
import dataclasses
import difflib
import inspect
import itertools
import json
import operator
import os
import re
from collections.abc import AsyncIterable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from adk_core._util import jsonio
from adk_core.conversation import Artifact, Conversation, Entry, Media, Memory, Retrievable, Summary, Usage
from adk_core.conversation.approval_reasons import ApprovalReason
from adk_core.errors import AdkError
from adk_core.redaction import secret_patterns
from adk_core.redaction.exception_text import describe_error
from adk_core.values.changes import Edit
from adk_core.values.events import Event
from adk_core.values.options import Options, Retry
from adk_core.values.profile import ModelProfile
from adk_core.values.results import Generation, RenderedRequest, RunResult
from adk_core.values.tool import LateTool, Tool
from adk_core.values.wire import HttpRequest, HttpResponse

Path = tuple[str | int, ...]

_HIDDEN = "[hidden]"
_STORED_RECORDS = (Entry, Memory, Retrievable, Summary, Media, Artifact, Usage, ApprovalReason)
_RECORDS = (*_STORED_RECORDS, ModelProfile, Options, Retry, HttpRequest)
_BOOKKEEPING = frozenset(
    {"key", "created_at", "response_key", "call_key", "provider_data", "metadata", "reference", "after"}
)
_LARGE_JSON = frozenset({"body", "response", "turns", "items"})
_PLAIN_KEY = re.compile(r"[\w$-]+")


class Difference(NamedTuple):
    """One place at which two snapshots differ. `None` stands for a value that is absent."""

    path: Path
    before: Any
    after: Any

    def identify(self) -> Hashable:
        """Return a key that stays the same when the same difference moves to another index."""
        names = tuple(part for part in self.path if isinstance(part, str))
        return names, _identify(self.before), _identify(self.after)

    def to_edit(self) -> Edit:
        # A tool may have a name such as `get_token`, and its definition is no secret.
        is_tool = self.path[:1] == ("tools",) or isinstance(self.before or self.after, _ToolFields)
        is_secret = not is_tool and any(_is_secret(part) for part in self.path)
        path = "".join(map(_format_key, self.path)).removeprefix(".")
        return Edit(path, _to_json(self.before, is_secret), _to_json(self.after, is_secret))


def _format_key(key: str | int) -> str:
    is_plain = isinstance(key, str) and _PLAIN_KEY.fullmatch(key)
    return f".{key}" if is_plain else f"[{json.dumps(key, ensure_ascii=False)}]"


class _ToolFields(dict[str, Any]):
    """The snapshot of a tool. In a list, it is known by its name and not by its index."""


class _Unknown:
    """Stands for an object that cannot be copied. Its own `==` is never called."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unknown) and other.value is self.value


def snapshot(value: Any, name: str = "") -> Any:
    """Return a copy of `value` for `compare`. `name` is the argument or field that holds it."""
    try:
        return _snapshot(value, name)
    except Exception:  # It may hold itself, or have an attribute that raises. Watching a run must not end it.
        return _Unknown(value)


def _snapshot(value: Any, name: str = "") -> Any:
    if value is None or isinstance(value, str | int | float | bytes | _Unknown):
        return value
    if name in ("entries", "thoughts") and isinstance(value, list | tuple) and value and isinstance(value[0], Entry):
        return list(value)
    if name in _LARGE_JSON and isinstance(value, dict | list):
        try:
            return jsonio.encode(value)  # It is decoded only if it differs.
        except UnicodeEncodeError:
            return jsonio.copy_json(value)
        except (TypeError, RecursionError):  # Encoding the request will raise an error that names the cause.
            return _Unknown(value)
    if isinstance(value, Mapping):
        return {str(key): _snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_snapshot_function(item) if inspect.isroutine(item) else _snapshot(item) for item in value]
    return _snapshot_object(value)


def _snapshot_function(function: Any) -> _ToolFields:
    """Return the snapshot of a plain function in a list, which is how a plugin may give a tool."""
    return _ToolFields(name=function.__name__, description=inspect.getdoc(function))


def _snapshot_object(value: Any) -> Any:
    match value:
        case Tool():
            return _ToolFields(_snapshot_fields(value))
        case LateTool():
            return _ToolFields(_snapshot_fields(value.tool), late=True, offered=value.offered)
        case RenderedRequest():
            return {"body": _snapshot(value.body, "body")}
        case HttpResponse():
            return {"status": value.status, "headers": _snapshot(value.headers), "reply": _snapshot(value.body)}
        case Generation():
            fields = {"stop_reason": value.stop_reason, "model": value.model, "usage": _snapshot(value.usage)}
            return {"entries": [_snapshot(entry) for entry in value.entries], **fields}
        case RunResult():
            return {"text": value.text, "stop_reason": value.stop_reason, "output": _snapshot_output(value)}
        case Conversation():
            return {
                "entries": list(value.entries),
                "memories": [*value.memories],
                "retrievables": [*value.retrievables],
            }
        case BaseException():
            return describe_error(value)
        case os.PathLike():
            return os.fsdecode(value)
        case Event():
            return _snapshot(value.to_dict())
    if isinstance(value, _RECORDS):
        return _snapshot_fields(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: _snapshot(getattr(value, each.name)) for each in dataclasses.fields(value) if each.repr}
    return _Unknown(value)


def _snapshot_output(result: RunResult[Any]) -> Any:
    try:
        return None if isinstance(result.output, str) else _snapshot(result.output)
    except AdkError:  # The run has stopped before its typed output.
        return None


def _snapshot_fields(record: Any) -> dict[str, Any]:
    """Return the snapshots of those fields of an attrs instance that do not have their default value."""
    fields = {}
    for field in attrs.fields(type(record)):
        if field.name not in _BOOKKEEPING and not field.name.startswith("_"):
            value = getattr(record, field.name)
            is_empty = isinstance(field.default, attrs.Factory) and not value  # type: ignore[arg-type]
            if not (is_empty or value is field.default or value == field.default):
                fields[field.name] = _snapshot(value)
    return fields


def is_same_json(before: Any, after: Any) -> bool:
    """Return whether two values are equal as JSON. Unlike `==`, this tells `True` from 1, as a provider does."""
    return before is after or (before == after and _have_same_booleans(before, after))


def _have_same_booleans(before: Any, after: Any) -> bool:
    """Return whether two values that are equal by `==` have their booleans in the same places."""
    if before is after:
        return True
    if isinstance(before, Entry):
        return _have_same_booleans(_snapshot_fields(before), _snapshot_fields(after))
    if isinstance(before, dict):
        return all(_have_same_booleans(item, after.get(key)) for key, item in before.items())
    if isinstance(before, list | tuple):
        with contextlib.suppress(TypeError, ValueError):  # Encoding a request's turns is far quicker than walking them.
            if before and isinstance(before[0], dict) and jsonio.encode(before) == jsonio.encode(after):
                return True
        return all(map(operator.is_, before, after)) or all(map(_have_same_booleans, before, after))
    return isinstance(before, bool) == isinstance(after, bool)


def compare(before: Any, after: Any, path: Path = ()) -> list[Difference]:
    """Return the smallest parts in which two snapshots differ."""
    return list(_compare(before, after, path))


def _compare(before: Any, after: Any, path: Path) -> Iterator[Difference]:
    if is_same_json(before, after):
        return
    if before is None or after is None:
        yield Difference(path, before, after)
        return
    before, after = _expand(before), _expand(after)
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _compare(before.get(key), after.get(key), (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _compare_lists(before, after, path)
    elif not is_same_json(before, after):
        yield Difference(path, before, after)


def _expand(value: Any) -> Any:
    """Return the snapshot of a part that `snapshot` has left uncopied: an entry of the history, or encoded JSON."""
    if isinstance(value, bytes):
        try:
            return jsonio.decode(value)
        except ValueError:
            return value
    return value if isinstance(value, dict | list) else snapshot(value)


def _compare_lists(before: Sequence[Any], after: Sequence[Any], path: Path) -> Iterator[Difference]:
    if all(isinstance(each, _ToolFields) for each in itertools.chain(before, after)):
        yield from _compare_tools(before, after, path)
        return
    start = next((at for at, pair in enumerate(zip(before, after, strict=False)) if not is_same_json(*pair)), None)
    if start is None:
        start = min(len(before), len(after))
    old, new = before[start:], after[start:]
    if old and len(old) == len(new) and not isinstance(old[0], Entry):
        blocks: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(old), 0, len(new))]
    else:
        blocks = difflib.SequenceMatcher(None, [*map(_identify, old)], [*map(_identify, new)]).get_opcodes()
    for _, old_from, old_to, new_from, new_to in blocks:
        pairs = min(old_to - old_from, new_to - new_from)
        for at in range(old_from, old_from + pairs):
            yield from _compare(old[at], new[new_from + at - old_from], (*path, start + at))
        for at in range(old_from + pairs, old_to):
            yield Difference((*path, start + at), old[at], None)
        for at in range(new_from + pairs, new_to):
            yield Difference((*path, start + at), None, new[at])


def _compare_tools(before: Sequence[Any], after: Sequence[Any], path: Path) -> Iterator[Difference]:
    old, new = ({each["name"]: each for each in tools} for tools in (before, after))
    yield from _compare(old, new, path)
    old_order, new_order = ([name for name in tools if name in old and name in new] for tools in (old, new))
    if old_order != new_order:
        yield Difference((*path, "order"), old_order, new_order)


def _identify(value: Any) -> Hashable:
    if value is None or isinstance(value, str):
        return value
    return value.key if isinstance(value, Entry) else json.dumps(_to_json(value, is_secret=False), sort_keys=True)


def _is_secret(name: str | int) -> bool:
    return isinstance(name, str) and (name in ("headers", "api_key") or secret_patterns.is_secret_name(name))


def _to_json(value: Any, is_secret: bool) -> Any:
    """Return a snapshot as a JSON value without credentials."""
    match value:
        case None | bool():
            return value
        case int():  # A subclass, such as an array library's number, may not be encodable.
            return int(value)
        case float():
            return float(value)
        case str():
            return _HIDDEN if is_secret else secret_patterns.mask_secrets(str.__str__(value), "")
        case dict():
            return {key: _to_json(item, is_secret or _is_secret(key)) for key, item in value.items()}
        case list():
            return [_to_json(item, is_secret) for item in value]
        case bytes():
            return f"<{len(value)} bytes>"
        case _Unknown() if isinstance(value.value, AsyncIterable):
            return "<a stream>"
        case _Unknown():
            return f"<{getattr(value.value, '__name__', type(value.value).__name__)}>"
    return _to_json(snapshot(value), is_secret)
