"""Writes a batch's results as JSON Lines.

- The store holds every result, so each run writes this file anew, and a line that a kill has cut does no harm.
- Each line ends with a checksum that only this batch can make. A file with any other line is never written to.
- Lines are added as prompts finish, and are put in the order of the input at the end.

A line has these fields. The file has no version of its own, since the batch's store has one.

- `id` and `input`: the row's id, and the whole row.
- `status`: `"done"`, `"failed"` or `"waiting"`.
- `output` and `error`: the text or the typed answer, and why the prompt failed. Either may be `null`.
- `stop_reason`, `refusal` and `repairs`: as in a `RunResult`, if the prompt is done and has them.
- `pending`: the `key`, `tool` and `arguments` of each call that waits.
- `usage` and `dollars`: what the prompt has spent in all runs. `dollars` is `null` without a price.
- `conversation` and `check`: the prompt's id in the store, and the line's checksum.
"""

import contextlib
import hashlib
import json
import re
import shutil
import tempfile
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from adk_core._util.jsonio import Json
from adk_core._util.private_files import open_private
from adk_core.errors import OptionsError, StoreError

_LINE_START = b'{"id": '
_CHECKED_LINE = re.compile(rb'(.*), "check": "(\w{8})"\}', re.DOTALL)
# JSON allows these in a string, but some readers take them for the end of a line.
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")
_UNWRITTEN = -1


def _checksum(salt: str, data: bytes) -> bytes:
    return hashlib.sha256(salt.encode() + data).hexdigest()[:8].encode()


@contextlib.contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot write the results to {path}: {error.strerror}.") from None


def has_content(path: Path) -> bool:
    """Return whether there is a file with content at `path`. Raise `OptionsError` if results cannot go there."""
    with _file_errors(path):
        if path.exists() and not path.is_file():
            raise OptionsError(f"--output must be an ordinary file, and {path} is not one.")
        if not path.parent.is_dir():
            raise OptionsError(f"--output must be in a folder that exists, and {path.parent} does not.")
        return path.exists() and path.stat().st_size > 0


def foreign_file_error(path: Path, line: int = 1) -> OptionsError:
    """Return the error for an output file that has something which the batch has not written."""
    return OptionsError(
        f"{path} is left as it is, because this batch did not write its line {line}. "
        "Move the file away, or name another with --output."
    )


def check_is_own(path: Path, salt: str) -> None:
    """Raise `OptionsError` unless the batch with this `salt` has written every line at `path`."""
    with _file_errors(path), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            found = _CHECKED_LINE.fullmatch(line.strip())
            if line.strip() and not (found and found[2] == _checksum(salt, found[1])) and not _is_cut(line):
                raise foreign_file_error(path, number)


def _is_cut(line: bytes) -> bool:
    """Return whether `line` is the start of a result that was not written to its end."""
    if line.endswith(b"\n") or not _LINE_START.startswith(line[: len(_LINE_START)]):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


class ResultsFile:
    """The open output file of a batch."""

    def __init__(self, file: IO[bytes], path: Path, salt: str, rows: int) -> None:
        self._file = file
        self._path = path
        self._salt = salt
        self._offsets = array("q", [_UNWRITTEN]) * rows

    def add(self, index: int, result: Json) -> None:
        """Append the result of the row at `index`."""
        text = _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(result, ensure_ascii=False))
        data = text.removesuffix("}").encode(errors="backslashreplace")  # A lone surrogate becomes a JSON escape.
        with _file_errors(self._path):
            self._offsets[index] = self._file.tell()
            self._file.write(b'%s, "check": "%s"}\n' % (data, _checksum(self._salt, data)))
            self._file.flush()

    def sort(self) -> None:
        """Put the lines in the order of their rows. The file is rewritten in place, so it keeps its permissions."""
        with _file_errors(self._path), tempfile.TemporaryFile() as ordered:
            for offset in self._offsets:
                if offset != _UNWRITTEN:
                    self._file.seek(offset)
                    ordered.write(self._file.readline())
            ordered.seek(0)
            self._file.seek(0)
            self._file.truncate()
            shutil.copyfileobj(ordered, self._file)


@contextlib.contextmanager
def open_results(path: Path, salt: str, rows: int) -> Iterator[ResultsFile]:
    """Empty the file at `path`, which has passed `check_is_own`, and yield it for the results of `rows` rows."""
    with _file_errors(path):
        file = open(path, "w+b", opener=open_private)  # noqa: SIM115 (closing it can fail too)
    try:
        yield ResultsFile(file, path, salt, rows)
    finally:
        with _file_errors(path):
            file.close()
