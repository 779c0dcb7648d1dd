"""Appends records to a recording, in the form that `reader.py` describes.

- Every record is redacted here, as late as possible, when the most secrets are known.
- A flush is one short append with no `fsync`, like a log's. No file stays open, so nothing needs closing.
- The file never mixes two writers' records: a writer that finds it changed raises an error.
- The file can always be read: a flush that would pass one of the reader's limits raises an error, and writes nothing.
"""

import errno
import hashlib
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from adk_core import Json
from adk_core.battery import SecretFinder, json_text, open_private, parse_json
from adk_plugins.replay.errors import ReplayError
from adk_plugins.replay.reader import FORMAT, MAX_FILE_BYTES, MAX_RECORD_CHARACTERS, TEXT, VERSION, RecordingFile

_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_LONG_TEXT = 2000  # characters
_BASE64 = re.compile(r"(?:data:[\w/+.;=-]{1,100},)?[A-Za-z0-9+/=]+")  # Media is not searched for secrets.


class Writer:
    """Writes a new recording at `path`, or adds to the `existing` one. With `replaces`, any file there is removed."""

    def __init__(self, path: Path, secrets: SecretFinder, *, replaces: bool, existing: RecordingFile | None) -> None:
        self.path = path
        self._secrets = secrets
        self._replaces = replaces
        self._numbers = Counter(existing.last_numbers) if existing else Counter[str]()
        self._texts: dict[bytes, tuple[int, int]] = {}  # by its SHA-256, each text's number and stored length
        self._named_characters = 0  # the length of the long texts that the latest record names
        self._waiting: list[str] = []
        self._cut_at = existing.whole_size if existing else None
        self._state: tuple[int, int] | None = None  # the file's inode and size after the last flush
        self._failure: str | None = None

    @property
    def has_begun(self) -> bool:
        """Whether anything has been written to the file."""
        return self._state is not None

    @property
    def would_replace(self) -> bool:
        """Whether the next flush would remove an earlier recording."""
        return self._replaces and not self.has_begun and os.path.exists(self.path)

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def is_outdated(self) -> bool:
        """Return whether the next flush would fail, because one has failed or the file has been changed."""
        try:
            status = self.path.stat()
        except OSError:
            return self.has_begun
        return self._failure is not None or (status.st_ino, status.st_size) != self._state

    def take_number(self, name: str) -> int:
        """Return the next number of a call, a run, a tool, a conversation or a text."""
        self._numbers[name] += 1
        return self._numbers[name]

    def add(self, record: Json, *, events: str | None = None) -> None:
        """Queue `record`, with the JSON text of its `events`. It is encoded at once, so it may change later."""
        line = json_text(record)
        self._waiting.append(line if events is None else f'{line[:-1]},"events":{events}}}')

    def flush(self) -> None:
        """Append the queued records. After one failure every flush fails, because later records need the lost ones."""
        if self._failure is None and self._waiting:
            waiting, self._waiting = self._waiting, []
            try:
                self._append(self._encode(waiting))
            except OSError as error:
                self._failure = f"The recording {self.path} cannot be written: {error.strerror}."
        if self._failure is not None:
            raise ReplayError(self._failure)

    def _encode(self, records: list[str]) -> bytes:
        """Return the lines of `records`, redacted, each after the records of its new long strings."""
        lines: list[str] = []
        are_plain = not self._secrets.may_be_in("\n".join(records))
        for line in records:
            is_plain = are_plain or not self._secrets.may_be_in(line)
            if not is_plain or TEXT in line or _may_have_long_text(line):
                self._named_characters = 0
                line = json_text(self._shorten(parse_json(line), lines, is_plain=is_plain))
                if self._named_characters > MAX_RECORD_CHARACTERS:
                    raise OSError(errno.EFBIG, f"a record may have at most {MAX_RECORD_CHARACTERS:,} characters")
            lines.append(line)
        return ("\n".join(lines) + "\n").encode(errors="backslashreplace")

    def _shorten(self, value: Any, lines: list[str], *, is_plain: bool) -> Any:
        """Return `value` redacted, with a number for each long string. A new string's record is added to `lines`."""
        if isinstance(value, str):
            if len(value) >= _LONG_TEXT:
                return {TEXT: self._number_text(value, lines, is_plain=is_plain)}
            return value if is_plain else self._secrets.redact(value)
        if isinstance(value, list):
            return [self._shorten(item, lines, is_plain=is_plain) for item in value]
        if not isinstance(value, dict):
            return value
        fields = {
            key if is_plain else self._secrets.redact(key): self._shorten(item, lines, is_plain=is_plain)
            for key, item in value.items()
        }
        return {TEXT: [fields[TEXT]]} if len(fields) == 1 and TEXT in fields else fields

    def _number_text(self, text: str, lines: list[str], *, is_plain: bool) -> int:
        digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
        if digest not in self._texts:
            value = text if is_plain or _BASE64.fullmatch(text) else self._secrets.redact(text)
            self._texts[digest] = self.take_number("text"), len(value)
            lines.append(json_text({"kind": "text", "text": self._texts[digest][0], "value": value}))
        number, length = self._texts[digest]
        self._named_characters += length
        return number

    def _append(self, data: bytes) -> None:
        if self._state is None:
            self._begin()
        descriptor = os.open(self.path, _APPEND)
        try:
            status = os.fstat(descriptor)
            if (status.st_ino, status.st_size) != self._state:
                raise self._make_conflict()
            if status.st_size + len(data) > MAX_FILE_BYTES:
                reason = f"it would pass the limit of {MAX_FILE_BYTES >> 20:,} MiB. Record further runs in another file"
                raise OSError(errno.EFBIG, reason)
            written = 0
            while written < len(data):
                written += os.write(descriptor, data[written:])
        finally:
            os.close(descriptor)
        self._state = status.st_ino, status.st_size + len(data)

    def _begin(self) -> None:
        """Create the file with its header, or drop the incomplete last line of the existing one."""
        if self._cut_at is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._replaces:
                self.path.unlink(missing_ok=True)
        try:
            with open(self.path, "xb" if self._cut_at is None else "r+b", opener=open_private) as file:
                if self._cut_at:
                    file.seek(self._cut_at - 1)
                    end = file.read()
                    if b"\n" in end[1:]:
                        raise self._make_conflict()
                    file.truncate(file.seek(self._cut_at))
                    file.write(b"" if end.startswith(b"\n") else b"\n")
                else:
                    file.write(json_text({"format": FORMAT, "version": VERSION}).encode() + b"\n")
                    file.truncate()
                self._state = os.fstat(file.fileno()).st_ino, file.tell()
        except FileExistsError:
            raise self._make_conflict() from None

    def _make_conflict(self) -> OSError:
        reason = "something else has written it meanwhile. Agents that record into one file must share one Recording"
        return OSError(0, reason)


def _may_have_long_text(line: str) -> bool:
    """Return whether JSON text may have a long string. Inside a string, a quote never follows a comma directly."""
    return len(line) >= _LONG_TEXT and max(map(len, line.split(',"'))) >= _LONG_TEXT
