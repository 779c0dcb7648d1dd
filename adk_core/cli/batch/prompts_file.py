"""Reads a batch's prompts from JSON Lines or from a JSON array.

The whole input is validated and copied to a temporary file before any prompt runs. So a bad row costs nothing, an edit
during the run has no effect, and only a small key for each row stays in memory.
"""

import contextlib
import hashlib
import io
import itertools
import json
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from adk_core import limits
from adk_core._util import jsonio
from adk_core._util.charsets import encoding_of
from adk_core._util.jsonio import Json
from adk_core.errors import OptionsError

_EXAMPLE = '{"prompt": "Name a prime."}'


class Row(NamedTuple):
    """One prompt of a batch. `fields` is the object that the input has for it."""

    id: str | float
    key: str
    """A digest of the prompt and of the row's own id, or else of how often the prompt has come before."""
    fields: Json


class Prompts:
    """The validated rows of a batch, which can be iterated over in the order of the input."""

    def __init__(self, copy: IO[str], count: int) -> None:
        self._copy = copy
        self.count = count

    def __iter__(self) -> Iterator[Row]:
        self._copy.seek(0)
        return (Row(*json.loads(line)) for line in self._copy)


@contextlib.contextmanager
def read_prompts(name: str) -> Iterator[Prompts]:
    """Yield the prompts of the file `name`, or of standard input for `-`. Raise `OptionsError` for a bad row."""
    source = "Standard input" if name == "-" else name
    with tempfile.TemporaryFile("w+", encoding="ascii") as copy:
        count = 0
        try:
            with (
                open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file,
                io.TextIOWrapper(file, encoding_of(file.peek(4)), errors="surrogateescape") as text,
            ):
                if name != "-" and text.seekable():  # Counting takes a fraction of the time that validating does.
                    deque(_limit_rows(_parse(text, source), source), maxlen=0)
                    text.seek(0)
                for row in _to_rows(_limit_rows(_parse(text, source), source)):
                    copy.write(f"{json.dumps(row)}\n")
                    count += 1
        except OSError as error:
            raise OptionsError(f"Cannot read {name}: {error.strerror}.") from None
        except UnicodeError as error:
            raise OptionsError(f"{source} cannot be decoded: {error}. Save it as UTF-8.") from None
        if not count:
            raise OptionsError(f"{source} has no prompts. Each line must be like {_EXAMPLE}.")
        yield Prompts(copy, count)


def _parse(file: IO[str], source: str) -> Iterator[tuple[str, Any]]:
    """Yield each row's place, in the words of an error, and its JSON value."""
    lines = _read_lines(file, source)
    first = next(((number, line) for number, line in lines if line.strip()), None)
    if first is None:
        return
    lines = itertools.chain([first], lines)
    if not first[1].lstrip().startswith("["):
        for number, line in lines:
            if line.strip():
                yield f"{source}, line {number}", _decode(line.rstrip(), source, number)
        return
    text = io.StringIO()
    for _, line in lines:
        text.write(line)
        if text.tell() > limits.BATCH_JSON_CHARACTERS:
            raise _too_long(f"{source}'s array")
    for number, value in enumerate(_decode(text.getvalue(), source, first[0]), 1):
        yield f"{source}, item {number}", value


def _limit_rows(rows: Iterator[tuple[str, Any]], source: str) -> Iterator[tuple[str, Any]]:
    yield from itertools.islice(rows, limits.BATCH_ROWS)
    if next(rows, None) is not None:
        raise OptionsError(f"{source} is over the limit of {limits.BATCH_ROWS:,} rows. Split it into several batches.")


def _read_lines(file: IO[str], source: str) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text. A byte order mark may begin any line, as it does in joined files."""
    for number, line in enumerate(iter(lambda: file.readline(limits.BATCH_JSON_CHARACTERS + 1), ""), 1):
        if len(line) > limits.BATCH_JSON_CHARACTERS:
            raise _too_long(f"{source}, line {number}")
        if "\0" in line or not _is_decoded(line):
            raise OptionsError(f"{source}, line {number} is not UTF-8 text. Save the file as UTF-8.")
        yield number, line.removeprefix("\ufeff")


def _is_decoded(line: str) -> bool:
    """Return whether `line` is free of the lone surrogates that stand for bytes which could not be decoded."""
    return bool(jsonio.without_surrogates(line) == line)


def _too_long(place: str) -> OptionsError:
    return OptionsError(
        f"{place} is over the limit of {limits.BATCH_JSON_CHARACTERS:,} characters. Write one row on each line."
    )


def _decode(text: str, source: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place, cause = f"line {first_line + error.lineno - 1}, column {error.colno}", error.msg.removesuffix(" at")
    except (ValueError, RecursionError) as error:
        place, cause = f"line {first_line}", jsonio.TOO_DEEP if isinstance(error, RecursionError) else str(error)
    raise OptionsError(f"{source}, {place} is not valid JSON: {cause}. Each line must be like {_EXAMPLE}.")


def _to_rows(values: Iterator[tuple[str, Any]]) -> Iterator[Row]:
    row_with_id: dict[bytes, int] = {}
    repeats: Counter[bytes] = Counter()
    for number, (place, value) in enumerate(values, 1):
        fields = _validate_fields(place, {"prompt": value} if isinstance(value, str) else value)
        if (row_id := fields.get("id")) is None:
            row_id, prompt = number, _digest(fields["prompt"])
            repeats[prompt] += 1
            key = _digest(fields["prompt"], None, repeats[prompt])
        else:
            key = _digest(fields["prompt"], str(row_id))
        if (earlier := row_with_id.setdefault(_digest(str(row_id)), number)) != number:
            raise OptionsError(
                f"{place}: the id {row_id!r:.80} is also that of row {earlier}. Ids must differ, and a row "
                "without one has its number as its id. To keep a value that repeats, give its field another name."
            )
        yield Row(row_id, key.hex(), fields)


def _digest(*values: object) -> bytes:
    return hashlib.sha256(json.dumps(values).encode()).digest()[:16]


def _validate_fields(place: str, fields: Any) -> Json:
    if not isinstance(fields, dict):
        raise OptionsError(f"{place}: a row must be an object such as {_EXAMPLE}, not {json.dumps(fields):.60}.")
    if jsonio.is_too_deep(fields):
        raise OptionsError(f"{place}: {jsonio.TOO_DEEP}.")
    if "prompt" not in fields:
        raise OptionsError(f'{place}: a row needs the field "prompt", and this has {json.dumps([*fields]):.200}.')
    if not (isinstance(prompt := fields["prompt"], str) and prompt.strip()):
        raise OptionsError(f'{place}: "prompt" must be a non-empty string, not {json.dumps(prompt):.60}.')
    if isinstance(row_id := fields.get("id"), bool | list | dict):
        raise OptionsError(f'{place}: "id" must be a string or a number, not {json.dumps(row_id):.60}.')
    return fields
