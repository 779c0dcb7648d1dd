"""Writes the records that only explain a run: plugins' changes, repairs, cache misses and the outcomes of calls.

- A record adds no word to the file that the model did not send or get. Other words keep only their shape, so a
  redactor's change shows where and by whom, but not what. Records therefore wait for the request that follows them.
- Secrets are redacted before a text is compared or cut, because the writer cannot recognise a piece of one.
- A change that is made again is written as its id alone.
"""

import functools
import hashlib
import re
from collections import deque
from collections.abc import Callable
from typing import Any

from adk_core import Change, Edit, Entry, Generation, Json, Message, Repair, Request, ToolCall, ToolResult
from adk_core.battery import PreparedResponse, SecretFinder
from adk_plugins.replay.codec import encode_reply
from adk_plugins.replay.word_diff import WORD, compare_texts, shorten, show_value, to_json_text

_MAX_EDITS = 20  # in one change
_MAX_CHANGES = 200  # of one plugin between two requests
_LONG_NUMBER = 6  # With this many digits, a number may be an account's, a card's or a place's.
_SEARCHED_ITEMS = 40  # at each end of a request's history
_MAX_REMEMBERED = 20_000
# `ScriptedModel` stands for the provider, so its answers are no changes.
_MODEL_PLUGINS = frozenset({"ScriptedModel"})
# What these hooks exchange is the program's own: tools' definitions and facts about models.
_TOOL_LIST_HOOKS = frozenset({"provide_tools", "list_tools", "offer_tools", "filter_forged_tools"})
_SETTINGS_HOOKS = _TOOL_LIST_HOOKS | {
    "render_tool_schema",
    "sanitize_schema",
    "describe_model",
    "learn_from_refusal",
    "describe_sink",
    "provide_readable_folders",
}
# These plugins make their reasons for an approval from fixed sentences, the names of tools, and the reason's `value`.
_FIXED_REASON_PLUGINS = frozenset({"FlowGuard"})
_SETTINGS_PATH = re.compile(r"(?:options|tool|call\.name)\b|(?:http_request\.)?body\.(?:model|tool_choice)\b")
_LABEL_FIELDS = frozenset({"role", "type", "stop_reason", "trust_tier", "mime_type", "model", "code"})
# Under these fields, a tool or a program chooses the names, so a `type` may be anything.
_FREE_FIELDS = frozenset({"arguments", "args", "input", "output", "response"})
_FIELD_NAME = re.compile(r"[a-z_$][A-Za-z_-]{0,40}")
_PATH_KEY = re.compile(r'\["(?:[^"\\]|\\.)*"\]|(?<![^.])[\w$-]+')
_LABEL = re.compile(r"[a-z][a-z0-9_:./-]{0,60}")
_PLACEHOLDER = re.compile(r"<(?:[A-Za-z_]+|a stream|\d+ bytes|the rest is dropped)>|\[hidden\]")
_LETTER = re.compile(r"[^\W\d]")
_DIGIT = re.compile(r"\d")
_BOUNDARY_BEFORE = re.compile(r"(?:\W|\\[nrt])$")

_IsKnown = Callable[[str], bool]


class _KnownText:
    """The latest requests and responses of a run, which the file holds anyway."""

    def __init__(self) -> None:
        self._values: deque[Callable[[], object] | str] = deque(maxlen=5)
        self._found: set[str] = set()  # A word that was found once stays in the file.

    def add(self, read: Callable[[], object]) -> None:
        """Add the JSON value that `read` returns. It is read and encoded only if it is ever searched."""
        self._values.appendleft(read)

    def has(self, word: str) -> bool:
        if word not in self._found and self._search(word):
            if len(self._found) >= _MAX_REMEMBERED:
                self._found.clear()
            self._found.add(word)
        return word in self._found

    def _search(self, word: str) -> bool:
        for index in range(len(self._values)):
            if not isinstance(text := self._values[index], str):
                text = self._values[index] = to_json_text(text())
            end = len(text)
            while (at := text.rfind(word, 0, end)) > 0:
                whole = WORD.match(text, at)
                if whole and whole[0] == word and _BOUNDARY_BEFORE.search(text[max(at - 2, 0) : at]):
                    return True
                end = at
        return False


class _RunTrace:
    def __init__(self) -> None:
        self.known = _KnownText()
        self.waiting: list[tuple[Request, Change | str | Json]] = []
        self.counts: dict[str, int] = {}
        self.has_prompt = False
        self.has_ended = False


class Trace:
    """The explaining records of one recording. `write(request, kind, **fields)` appends one to the file."""

    def __init__(self, write: Callable[..., None], secrets: Callable[[], SecretFinder], *, keep_removed: bool) -> None:
        self._write = write
        self._secrets = secrets
        self._keeps_removed = keep_removed
        self._written: dict[int, str] = {}  # by the hash of a change, its id in the file
        self._previous_run = _KnownText()

    def _of(self, request: Request) -> _RunTrace:
        run: _RunTrace = request.state.get(self) or request.state.setdefault(self, _RunTrace())
        return run

    def name_conversation(self, request: Request) -> None:
        """Say which stored conversation the run continues, since each process gives it another number."""
        if request.conversation.id is not None and request.parent is None:
            self._write(request, "stored_conversation", digest=_digest(request.conversation.id))

    def add_change(self, request: Request, change: Change) -> bool:
        """Note a change. Return whether it was written at once, because the run has ended."""
        if change.plugin in _MODEL_PLUGINS:
            return False
        run = self._of(request)
        count = run.counts[change.plugin] = run.counts.get(change.plugin, 0) + 1
        if count <= _MAX_CHANGES:
            run.waiting.append((request, change))
        if run.has_ended:  # An event filter outlives the run.
            self._flush(run)
        return run.has_ended

    def add_repair(self, request: Request, repair: Repair) -> None:
        self._write(request, "repair", code=repair.code, detail=repair.detail, plugin=repair.plugin)

    def add_entry(self, request: Request, entry: Entry) -> None:
        """Note the run's prompt as it is stored, and the outcome of a call that failed or was denied."""
        run = self._of(request)
        if isinstance(entry, Message) and entry.role == "user" and not request.step and not run.has_prompt:
            run.has_prompt = True
            run.waiting.append((request, entry.text))
        if isinstance(entry, ToolResult) and entry.is_error:
            calls = (each for each in reversed(request.call_log.entries) if isinstance(each, ToolCall))
            outcome = {
                "id": entry.call_id,
                "name": next((call.name for call in calls if call.id == entry.call_id), ""),
                "is_error": entry.is_error,
                "outer": [call.id for call in request.outer_calls],
                "text": " ".join(part for part in entry.parts if isinstance(part, str)),
            }
            run.waiting.append((request, outcome))

    def add_generation(self, request: Request, generation: Generation, response: Json) -> None:
        run = self._of(request)
        # The file has the reply both as it came and as the plugins left it.
        run.known.add(lambda: [_read_reply(response), _read_generation(generation)])
        self._flush(run)
        if generation.prefix_break:
            self._write(request, "cache_miss", cause=generation.prefix_break)

    def add_request(self, request: Request, body: Json) -> None:
        """Write the records that have waited for this request."""
        run = self._of(request)
        run.known.add(lambda: [_cut_history(value) for value in body.values()])
        self._flush(run)

    def end_run(self, request: Request) -> None:
        run = self._of(request)
        run.has_ended = True
        self._flush(run)
        self._previous_run = run.known

    def _flush(self, run: _RunTrace) -> None:
        if not run.waiting:
            return
        waiting, run.waiting, run.counts = run.waiting, [], {}
        known = dict.fromkeys(WORD.findall(SecretFinder.MARK), True)

        def is_known(word: str) -> bool:
            if word not in known:
                known[word] = self._keeps_removed or run.known.has(word) or self._previous_run.has(word)
            return known[word]

        conceal = functools.partial(_conceal, is_known=is_known)
        for request, record in waiting:
            if isinstance(record, Change):
                self._write_change(request, record, is_known)
            elif isinstance(record, str):
                self._write(request, "prompt", value=shorten("+", self._redact(record), conceal))
            else:
                text = shorten("+", self._redact(record["text"]), conceal)
                self._write(request, "outcome", **record | {"text": text})

    def _redact(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._redact(key): self._redact(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact(item) for item in value]
        secrets = self._secrets()
        return secrets.redact(value) if isinstance(value, str) and secrets.may_be_in(value) else value

    def _write_change(self, request: Request, change: Change, is_known: _IsKnown) -> None:
        edits = [(each.path, each.before, each.after) for each in change.edits]
        names = (change.plugin, change.location, change.hook, change.kind, change.subject, change.skipped)
        # A stored conversation may be opened anew for each run, which then reports its lasting changes again.
        stored_as = request.conversation.id if change.is_lasting else None
        key = hash((names, stored_as, to_json_text(edits)))
        if key in self._written:
            if stored_as is None:
                self._write(request, "change", step=change.step, change=self._written[key])
            return
        record = {
            "plugin": change.plugin,
            "location": change.location,
            "hook": change.hook,
            "how": change.kind,
            "subject": change.subject,
            "skipped": [name for name in change.skipped if name not in _MODEL_PLUGINS],
            "lasting": change.is_lasting,
            "more_edits": max(len(edits) - _MAX_EDITS, 0),
            # A tool is shown by its name, so this tells one definition of it from another.
            "digest": _digest(edits) if change.hook in _TOOL_LIST_HOOKS else "",
        }
        record = {name: value for name, value in record.items() if value}
        record["edits"] = [
            _describe_edit(change, Edit(*map(self._redact, each)), is_known) for each in edits[:_MAX_EDITS]
        ]
        if len(self._written) >= _MAX_REMEMBERED:
            self._written.clear()
        # The id comes from the concealed record, because a digest of a short secret would give the secret away.
        self._written[key] = _digest(record)
        self._write(request, "change", step=change.step, change=self._written[key], **record)


def _read_reply(response: Json) -> object:
    return _read_generation(response.generation) if isinstance(response, PreparedResponse) else encode_reply(response)


def _read_generation(generation: Generation) -> object:
    """Return what the model wrote, which is much quicker to encode than the whole generation."""
    return [
        [each.id, each.name, each.arguments] if isinstance(each, ToolCall) else getattr(each, "text", "")
        for each in generation.entries
    ]


def _cut_history(value: Any) -> Any:
    """Return a field of a body without the middle of a long list, so that searching it has a limited cost."""
    is_long = isinstance(value, list) and len(value) > 2 * _SEARCHED_ITEMS
    return [*value[:_SEARCHED_ITEMS], *value[-_SEARCHED_ITEMS:]] if is_long else value


def _digest(value: object) -> str:
    return hashlib.sha256(to_json_text(value).encode()).hexdigest()[:12]


def _describe_edit(change: Change, edit: Edit, is_known: _IsKnown) -> Json:
    """Return an edit as spans of text, in which the words that are not known are concealed."""
    before, after, path = edit.before, edit.after, edit.path
    field = path.rpartition(".")[2]
    if change.hook in _TOOL_LIST_HOOKS and field in (_name_of(before), _name_of(after)):
        before, after, path = before and field, after and field, "tools"
    if before == after and _PLACEHOLDER.fullmatch(str(after)):  # The two cannot be shown, but they differ.
        return {
            "path": path,
            "spans": [("-", before), ("+", f"<another {'stream' if 'stream' in after else 'value'}>")],
        }
    has_labels = _FREE_FIELDS.isdisjoint(path.replace('["', ".").split("."))
    is_label = has_labels and all(_is_label(field, each) for each in (before, after) if each is not None)
    if is_label or change.kind == "error" or change.hook in _SETTINGS_HOOKS or _SETTINGS_PATH.match(path):
        is_known = bool
    elif change.hook == "explain_approval" and change.plugin in _FIXED_REASON_PLUGINS and isinstance(after, dict):
        is_known = _know_all_but(after.get("value") or "", is_known)
    path = _PATH_KEY.sub(lambda key: _conceal_key(key[0], is_known), path)
    if isinstance(before, str) and isinstance(after, str) and not _PLACEHOLDER.fullmatch(before):
        return {"path": path, "spans": compare_texts(before, after, functools.partial(_conceal, is_known=is_known))}
    removed = show_value("-", _conceal_value("-", before, is_known, has_labels))
    return {"path": path, "spans": removed + show_value("+", _conceal_value("+", after, is_known, has_labels))}


def _know_all_but(value: str, is_known: _IsKnown) -> _IsKnown:
    """Return a test that passes every word but the unknown words of `value`, which a text may quote as JSON."""
    words = {*WORD.findall(value), *WORD.findall(to_json_text(value))}
    return lambda word: word not in words or is_known(word)


def _is_label(field: str, value: object) -> bool:
    """Return whether `value` is one of the kit's or a wire's own words, such as a role, and so nobody's text."""
    return field in _LABEL_FIELDS and isinstance(value, str) and _LABEL.fullmatch(value) is not None


def _name_of(tool: Any) -> object:
    return tool.get("name") if isinstance(tool, dict) else None


def _conceal_key(key: str, is_known: _IsKnown) -> str:
    """Return a field's name as it is, and conceal any other key, which may be a person's name or an address."""
    return key if _FIELD_NAME.fullmatch(key) else _conceal("-", key, is_known)


def _conceal_value(sign: str, value: Any, is_known: _IsKnown, has_labels: bool) -> Any:
    if isinstance(value, dict):
        fields: Json = {}
        for key, item in value.items():
            shown = _conceal_key(key, is_known)
            if shown in fields:  # Two concealed keys have the same shape.
                shown += f" ({len(fields) + 1})"
            is_label = has_labels and _is_label(key, item)
            fields[shown] = (
                item if is_label else _conceal_value(sign, item, is_known, has_labels and key not in _FREE_FIELDS)
            )
        return fields
    if isinstance(value, list):
        items = [_conceal_value(sign, item, is_known, has_labels) for item in value[:_MAX_EDITS]]
        return items + ["…"] * (len(value) > _MAX_EDITS)
    if isinstance(value, int | float) and sum(map(str.isdigit, number := str(abs(value)))) >= _LONG_NUMBER:
        return value if is_known(number) else _to_shape(number)
    if isinstance(value, str) and not _PLACEHOLDER.fullmatch(value):
        return shorten(sign, value, functools.partial(_conceal, is_known=is_known))
    return value


def _conceal(sign: str, text: str, is_known: _IsKnown) -> str:
    """Return `text` with only the shape of the words that are not known.

    Removed text is concealed whole if it has any such word, since its other words may be parts of the same secret.
    """
    if all(map(is_known, WORD.findall(text))) or _PLACEHOLDER.fullmatch(text):
        return text
    if sign == "-":
        return _to_shape(text)
    return WORD.sub(lambda word: word[0] if is_known(word[0]) else _to_shape(word[0]), text)


def _to_shape(text: str) -> str:
    return _LETTER.sub("•", _DIGIT.sub("#", text))
