"""Reads a recording. The file is JSON Lines: a header, and then one record on each line.

- `text` holds a long string, which later records name as `{"$text": number}`.
- `request` is one attempt. The `edit` records before it turn the body of the call `base` into its own.
- `reply` is what came back. `generation` or `failure` says what the kit made of that.
- `run`, `tool` and `end` describe the rest of a run. Only `times` holds times, so that a diff shows what changed.

Records of other kinds are kept. A last line that is incomplete is ignored, since a process may be killed as it writes.
"""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from adk_core import AdkError, Json
from adk_core.battery import parse_json
from adk_plugins.replay.edits import apply_edits
from adk_plugins.replay.errors import ReplayError

FORMAT = "adk-core recording"
VERSION = 1
TEXT = "$text"
MAX_FILE_BYTES = 2**30
MAX_RECORD_CHARACTERS = 2**28  # A short line can name one long text many times.

_CACHED_BODIES = 256
_REQUIRED_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": int, "value": str},
    "edit": {"call": int, "path": list},
    "request": {"call": int, "hook": str, "model": str},
    "reply": {"call": int},
    "generation": {"call": int, "entries": list},
    "failure": {"call": int, "error": dict},
    "run": {"run": int},
    "end": {"run": int},
    "tool": {"tool": int, "name": str},
}
_NUMBERS = ("text", "call", "run", "tool", "conversation", "parent", "base", "step")


@attrs.define(eq=False)
class Call:
    """One attempt at a model call, a question to a server, or a batch of embeddings, as its records."""

    number: int
    request: Json
    edits: list[Json]
    reply: Json | None = None
    generation: Json | None = None
    failure: Json | None = None


@attrs.define(eq=False, repr=False)
class RecordingFile:
    """The contents of a recording. `records` are in the file's order, without the `text` and `edit` ones."""

    path: Path
    records: list[Json] = attrs.Factory(list)
    calls: list[Call] = attrs.Factory(list)
    is_cut: bool = False
    """Whether the last line is incomplete or a run has no end."""
    whole_size: int = 0
    """The number of bytes up to the end of the last complete line."""
    last_numbers: Counter[str] = attrs.Factory(Counter)
    """The highest number of a text, a call, a run, a tool and a conversation."""
    _by_number: dict[int, Call] = attrs.Factory(dict)
    _bodies: dict[int, Json] = attrs.Factory(dict)
    _texts: dict[int, str] = attrs.Factory(dict)
    _edits: defaultdict[int, list[Json]] = attrs.Factory(lambda: defaultdict(list))
    _times: dict[tuple[str, int], tuple[float, float]] = attrs.Factory(dict)
    _expanded: int = 0

    def body(self, call: Call) -> Json:
        """Return the body of the call's request. It shares parts with other bodies, so it must not be changed."""
        chain = []
        link: Call | None = call
        while link is not None and link.number not in self._bodies:
            chain.append(link)
            link = self._by_number[link.request["base"]] if "base" in link.request else None
        body = {} if link is None else self._bodies.pop(link.number)
        if link is not None:
            self._bodies[link.number] = body
        if chain:
            with self.reading(f"call {call.number}"):
                body = apply_edits(body, (edit for each in reversed(chain) for edit in each.edits))
            self._bodies[call.number] = body
            if len(self._bodies) > _CACHED_BODIES:
                del self._bodies[next(iter(self._bodies))]
        return body

    def time(self, kind: str, number: int) -> tuple[float, float] | None:
        """Return when a `"run"`, `"call"` or `"tool"` began, in seconds since 1970, and how long it took."""
        return self._times.get((kind, number))

    @contextlib.contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """Turn an error from reading invalid records into a `ReplayError` that names their `place`."""
        try:
            yield
        except ReplayError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, AdkError) as error:
            raise self.make_damage_error(place, f"{type(error).__name__}: {error!s:.200}") from None

    def make_damage_error(self, place: str, reason: str) -> ReplayError:
        return ReplayError(f"The recording {self.path} is damaged at {place} ({reason}). Delete it to record again.")

    def add_line(self, line: bytes, record: Any) -> None:
        """Add the record that `line` holds."""
        if TEXT.encode() in line:
            self._expanded = 0
            record = self._expand(record)
        kind = record["kind"]
        if kind in _REQUIRED_FIELDS:
            optional = dict.fromkeys([name for name in _NUMBERS if name in record], int)
            for name, wanted in (optional | _REQUIRED_FIELDS[kind]).items():
                if type(record.get(name)) is not wanted:
                    raise TypeError(f"`{name}` must be of type {wanted.__name__}")
            for name in optional:
                self.last_numbers[name] = max(self.last_numbers[name], record[name])
        if kind == "text":
            self._texts[record["text"]] = record["value"]
        elif kind == "edit":
            self._edits[record["call"]].append(record)
        else:
            self._index(kind, record)
            self.records.append(record)

    def _index(self, kind: str, record: Json) -> None:
        if kind == "request":
            number = record["call"]
            if number in self._by_number or ("base" in record and record["base"] not in self._by_number):
                raise ValueError(f"call {number} is repeated, or its base is missing")
            self._by_number[number] = Call(number, record, self._edits.pop(number, []))
            self.calls.append(self._by_number[number])
        elif kind in ("reply", "generation", "failure"):
            setattr(self._by_number[record["call"]], kind, record)
        elif kind == "times":
            for timed in ("run", "call", "tool"):
                for key, (start, seconds) in record.get(timed, {}).items():
                    self._times[timed, int(key)] = float(start), float(seconds)

    def _expand(self, value: Any) -> Any:
        """Return `value` with each long string in place of its number."""
        if isinstance(value, list):
            return [self._expand(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() != {TEXT}:
            return {key: self._expand(item) for key, item in value.items()}
        if isinstance(value[TEXT], list):  # The recorded JSON itself had this key.
            return {TEXT: self._expand(value[TEXT][0])}
        text = self._texts[value[TEXT]]
        self._expanded += len(text)
        if self._expanded > MAX_RECORD_CHARACTERS:
            raise ValueError(f"a record may have at most {MAX_RECORD_CHARACTERS:,} characters")
        return text


def read_recording(path: str | os.PathLike[str]) -> RecordingFile:
    """Read the recording at `path`. Raise `ReplayError` if it is missing, damaged or of a later version."""
    file = RecordingFile(Path(path))
    data = _read_bytes(file.path)
    lines = data.splitlines()
    incomplete = None if data.endswith((b"\n", b"\r")) else len(lines)  # the number of a line that may be cut
    file.whole_size = len(data)
    has_header = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = parse_json(line)
        except ValueError as error:
            if number == incomplete and (has_header or _may_be_start_of_header(line)):
                file.is_cut, file.whole_size = True, len(data) - len(line)
                break
            if has_header:
                raise file.make_damage_error(f"line {number}", f"it is not JSON: {error}") from None
            record = None
        if has_header:
            with file.reading(f"line {number}"):
                file.add_line(line, record)
        else:
            _check_header(file.path, record)
            has_header = True
    file.calls.sort(key=lambda call: call.number)
    begun = {record["run"] for record in file.records if record["kind"] == "run" and "has_prompt" in record}
    ended = {record["run"] for record in file.records if record["kind"] == "end"}
    file.is_cut = file.is_cut or not file.records or not begun <= ended
    return file


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ReplayError(f"The recording {path} is over the limit of {MAX_FILE_BYTES >> 20:,} MiB.")
        if not path.is_file():
            raise ReplayError(f"The recording {path} must be a regular file.")
        return path.read_bytes()
    except OSError as error:
        raise ReplayError(f"The recording {path} cannot be read: {error.strerror}.") from None


def _may_be_start_of_header(line: bytes) -> bool:
    start = f'{{"format":"{FORMAT}"'
    return start.startswith(line.decode("utf-8-sig", "replace")[: len(start)])


def _check_header(path: Path, header: Any) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT or type(header.get("version")) is not int:
        raise ReplayError(f"{path} is not a recording: its first line must be the header of one, in UTF-8.")
    if header["version"] > VERSION:
        raise ReplayError(
            f"The recording {path} has version {header['version']}, and this adk-core reads up to version {VERSION}. "
            "Upgrade adk-core, or delete the file to record again."
        )
