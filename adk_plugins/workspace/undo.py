"""Records file edits in the conversation, and undoes those that a rewind has taken back.

Each edit has two notes. A lasting one holds the reverse patch, and an ordinary one says that the edit is part of the
conversation. A rewind removes only the second, so a patch without its partner is due to be applied. A file is restored
only if it is exactly as the edit left it. So a patch is stored before its edit is made, and does nothing if a crash
came in between.
"""

import base64
import contextlib
import hashlib
import os
from collections.abc import Container, MutableMapping
from typing import Any, Self

import attrs

from adk_core import ConversationError
from adk_plugins.workspace.paths import FileError, Root

VERSION = 1
MAX_EDITS = 200
MAX_PATCH_BYTES = 2**20
_LASTING = "lasting."

Notes = MutableMapping[str, Any]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def root_id(root: Root) -> str:
    """Return a short name for `root`, since a team may have several workspaces in one conversation."""
    return digest(os.fsencode(root.path))[:8]


def check_version(note: dict[str, Any]) -> dict[str, Any]:
    """Return one of the workspace's notes. Raise `ConversationError` if a later release has written it."""
    if note["version"] > VERSION:
        raise ConversationError(
            f"The workspace's notes have version {note['version']}, and this release reads {VERSION}. Upgrade adk-core."
        )
    return note


@attrs.frozen(kw_only=True)
class Patch:
    """How to undo one edit of `path`, which changed the file's digest from `before` to `after`.

    The edit left the first `head` and the last `tail` bytes alone. `replaced` is what was between them, in Base64, or
    `None` if that is too large. `before` is `None` for a new file, and `folders` counts the folders made for it.
    `outer_call` is the key of the conversation's call to the child or the program that made the edit, if one did.
    """

    path: str
    before: str | None
    after: str
    head: int
    tail: int
    replaced: str | None
    folders: int
    outer_call: str | None = None
    version: int = VERSION

    @classmethod
    def between(cls, path: str, before: bytes | None, after: bytes, folders: int) -> Self:
        old = before or b""
        head = _common_length(old, after)
        tail = _common_length(old[head:][::-1], after[head:][::-1])
        replaced = old[head : len(old) - tail]
        return cls(
            path=path,
            before=None if before is None else digest(before),
            after=digest(after),
            head=head,
            tail=tail,
            replaced=base64.b64encode(replaced).decode() if len(replaced) <= MAX_PATCH_BYTES else None,
            folders=folders,
        )

    def apply(self, root: Root) -> str | None:
        """Undo the edit. If that is not possible, change nothing and return the reason."""
        if self.replaced is None:
            return f"the edit replaced over {MAX_PATCH_BYTES >> 20} MiB"
        try:
            with root.locate(self.path) as location:
                now = location.read()
                if (now and digest(now.data)) == self.before:
                    return None
                if now is None or location.path != self.path or digest(now.data) != self.after:
                    return "it has changed since"
                data = now.data[: self.head] + base64.b64decode(self.replaced) + now.data[len(now.data) - self.tail :]
                location.replace(now, None if self.before is None else data)
        except FileError:
            return "it has changed since"
        except OSError as error:
            return f"writing it failed ({error.strerror})"
        self._remove_empty_folders(root)
        return None

    def _remove_empty_folders(self, root: Root) -> None:
        path = self.path
        with contextlib.suppress(OSError, FileError):
            for _ in range(self.folders):
                with root.locate(path := os.path.dirname(path)) as location:
                    if location.path == path and location.is_folder():
                        os.rmdir(location.name, dir_fd=location.folder)


def _common_length(first: bytes, second: bytes) -> int:
    """Return the length of the common prefix. Halving leaves the comparison of bytes to C."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


class UndoLog:
    """The latest edits under one root, in the notes of an outermost conversation."""

    def __init__(self, root: Root, notes: Notes) -> None:
        self._notes = notes
        self._prefix = f"workspace.edit.{root_id(root)}."
        self._latest_note = f"workspace.latest_edit.{root_id(root)}"
        self._dropped_note = f"workspace.dropped_edit.{root_id(root)}"

    def _names(self) -> list[str]:
        """Return the names of the ordinary notes of all edits that have a patch, oldest first."""
        return sorted(name.removeprefix(_LASTING) for name in self._notes if name.startswith(_LASTING + self._prefix))

    def add(self, patch: Patch, call_key: str) -> str:
        """Record an edit, and return its name."""
        names = self._names()
        latest = max([self._notes.get(self._latest_note, f"{self._prefix}0"), *names[-1:]])
        number = int(latest.removeprefix(self._prefix).partition(".")[0]) + 1
        name = f"{self._prefix}{number:09}.{call_key}"  # Children on different workers may take the same number.
        self._notes[_LASTING + name], self._notes[name] = attrs.asdict(patch), True
        for oldest in names[: max(len(names) + 1 - MAX_EDITS, 0)]:
            self.remove(oldest)
            self._notes[_LASTING + self._dropped_note] = oldest
        self._notes[self._latest_note] = name
        return name

    def take_overflow(self) -> bool:
        """Return whether a rewind has gone back past an edit whose patch was dropped. It is true once for each."""
        dropped: str = self._notes.get(_LASTING + self._dropped_note, "")
        if self._notes.get(self._latest_note, "") >= dropped:
            return False
        del self._notes[_LASTING + self._dropped_note]
        return True

    def remove(self, name: str) -> None:
        self._notes.pop(_LASTING + name, None)
        self._notes.pop(name, None)

    def find_rewound(self, entry_keys: Container[str]) -> list[tuple[str, Patch]]:
        """Return the name and patch of each edit that a rewind has taken back, newest first.

        A child or a program whose call is among `entry_keys` keeps all its work, so its edits get their notes back.
        """
        rewound = []
        for name in [name for name in reversed(self._names()) if name not in self._notes]:
            patch = Patch(**check_version(self._notes[_LASTING + name]))
            if patch.outer_call is not None and patch.outer_call in entry_keys:
                self._notes[name] = True
            else:
                rewound.append((name, patch))
        return rewound
