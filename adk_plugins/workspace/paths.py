"""Resolves a model's paths under the workspace's root, and reads and replaces the files that they name.

- A path is walked one name at a time, each relative to the descriptor of the folder before it. The kernel never follows
  a link or `..`, so a folder that is swapped for a link during the walk leads nowhere.
- Nothing outside the root is looked at, so an error cannot tell what exists there.
- A file is replaced by renaming a new one over it. So a write is atomic, and never reaches a hard link's other names.

The functions here block, so call them in a thread.
"""

import contextlib
import errno
import os
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import attrs

from adk_plugins.workspace.protected import private_paths
from adk_plugins.workspace.sandbox_rules import Rules

if sys.platform != "win32":
    import fcntl

MAX_FILE_BYTES = 10 * 2**20
_MAX_PATH = 1024
_MAX_LINKS = 40
_LOCK_SECONDS = 30
_MAX_ENDING_NAMES = 12


class FileError(Exception):
    """A file tool cannot do what was asked. The message is for the model, and says what to do next."""


class OutsideError(FileError):
    """A path leads out of the root."""

    def __init__(
        self, advice: str = 'Paths are relative to the project. To find the file, call search_files with path=".".'
    ) -> None:
        super().__init__(f"The path is outside the workspace. {advice}")


class ChangedError(FileError):
    """A file is not the version that a change was made for."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} has changed since you read it. Call read_file on it, then try again.")


@attrs.frozen
class Snapshot:
    """A file's content, with its status from just before it was read."""

    data: bytes
    status: os.stat_result


@attrs.define
class Location:
    """A place under the root that may or may not exist. It is valid inside the `with` block of `Root.locate`.

    `folder` is the descriptor of the deepest existing folder on the way, and `missing` has the names of the folders
    between that one and `name`. `path` is relative to the root and has no links. For the root itself it is `.`.
    """

    path: str
    folder: int
    missing: list[str]
    name: str
    _descriptors: list[int]

    def status(self) -> os.stat_result | None:
        """Return the status of what is here, without following a link, or `None` if there is nothing."""
        with contextlib.suppress(FileNotFoundError):
            return None if self.missing else os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        return None

    def is_folder(self) -> bool:
        return (status := self.status()) is not None and stat.S_ISDIR(status.st_mode)

    def list_folder(self) -> list[str]:
        """Return the sorted names in this folder, with `/` after those of folders."""
        self._descriptors.append(descriptor := _open_folder(self.name, self.folder))
        with os.scandir(descriptor) as entries:
            return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)

    def open(self) -> int:
        """Return a new descriptor for reading this regular file. Pipes and devices are rejected."""
        if (status := self.status()) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        if stat.S_ISREG(status.st_mode):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            descriptor = os.open(self.name, flags, dir_fd=self.folder)
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return descriptor
            os.close(descriptor)
        raise FileError(f"{self.path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'not a regular file'}.")

    def read(self) -> Snapshot | None:
        """Return this file's content, or `None` if the file does not exist."""
        with contextlib.suppress(FileNotFoundError), open(self.open(), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_FILE_BYTES or len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise FileError(f"{self.path} is over {MAX_FILE_BYTES >> 20} MiB, so it can only be searched.")
            return Snapshot(data, status)
        return None

    def replace(self, before: Snapshot | None, data: bytes | None) -> None:
        """Replace the file with `data`, or delete it if that is `None`. Raise if the file is no longer `before`."""
        if before and not before.status.st_mode & 0o222:
            raise FileError(f"{self.path} is read-only.")
        if data is None:
            with self._locked_if_unchanged(before):
                os.unlink(self.name, dir_fd=self.folder)
            return
        self._create_missing_folders()
        temporary = f".adk-{os.urandom(8).hex()}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with open(os.open(temporary, flags, 0o600 if before else 0o666, dir_fd=self.folder), "wb") as file:
                file.write(data)
                file.flush()
                if before:
                    self._copy_permissions(before.status, file.fileno())
                os.fsync(file.fileno())
            with self._locked_if_unchanged(before):
                os.replace(temporary, self.name, src_dir_fd=self.folder, dst_dir_fd=self.folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary, dir_fd=self.folder)
            raise

    def _create_missing_folders(self) -> None:
        for name in self.missing:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=self.folder)
            self.folder = _open_folder(name, self.folder)
            self._descriptors.append(self.folder)
        self.missing = []

    def _copy_permissions(self, status: os.stat_result, target: int) -> None:
        """Give `target` this file's owner, extended attributes and mode, as far as this process may."""
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.fchown(target, *owner)
        if sys.platform == "linux":
            with contextlib.suppress(OSError), open(self.open(), "rb") as source:
                for name in set(os.listxattr(source.fileno())) - {"security.capability"}:
                    with contextlib.suppress(OSError):
                        os.setxattr(target, name, os.getxattr(source.fileno(), name))
        os.fchmod(target, stat.S_IMODE(status.st_mode) & ~(stat.S_ISUID | stat.S_ISGID))  # as any write clears them

    @contextlib.contextmanager
    def _locked_if_unchanged(self, before: Snapshot | None) -> Iterator[None]:
        """Keep the writers of every workspace, in any process, out of the folder, and check the file once more."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while not _try_lock(self.folder):
            if time.monotonic() > deadline:
                raise FileError(f"Another program has locked the folder of {self.path}. Try again later.")
            time.sleep(0.005)
        try:
            now = self.read()
            if (now and now.data) != (before and before.data):
                raise ChangedError(self.path)
            yield
        finally:
            fcntl.flock(self.folder, fcntl.LOCK_UN)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_folder(name: str | Path, parent: int | None = None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _read_link(name: str, folder: int) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return None
        raise


class Root:
    """The folder that a workspace is confined to. `path` is its real path. `private_names` are glob patterns."""

    def __init__(self, path: str | Path, private_names: Sequence[str] = ()) -> None:
        self._private_names = private_names
        self.path = Path(path).resolve()
        self._spellings = (self.path.parts, Path(os.path.abspath(path)).parts)

    def holds(self, path: str) -> bool:
        """Return whether `path` is an absolute path that starts with the root."""
        return any(PurePosixPath(path).parts[: len(root)] == root for root in self._spellings)

    @contextlib.contextmanager
    def locate(self, path: str) -> Iterator[Location]:
        """Yield the place that `path` names. Links are followed as long as they stay under the root."""
        if len(path) > _MAX_PATH or "\0" in path:
            raise FileError(f"`path` must have at most {_MAX_PATH} characters, and no NUL.")
        descriptors = [_open_folder(self.path)]
        try:
            location = self._walk(path, descriptors)
            self._reject_private(location.path)
            yield location
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def find_by_ending(self, path: str) -> str | None:
        """Return the file under the root whose path is the longest ending of `path`. Models often invent a prefix."""
        names = PurePosixPath(path).parts[1:][-_MAX_ENDING_NAMES:]
        for start in range(len(names)):
            with contextlib.suppress(FileError, OSError), self.locate("/".join(names[start:])) as location:
                if location.status() and not location.is_folder():
                    return location.path
        return None

    def _walk(self, path: str, descriptors: list[int]) -> Location:
        """Follow `path`. `descriptors` has the root and each existing folder that the walk is in."""
        remaining = self._split(path)
        names: list[str] = []
        links = 0
        while remaining:
            name = remaining.pop(0)
            is_in_existing_folder = len(descriptors) > len(names)
            if name == "..":
                if not names:
                    raise OutsideError
                names.pop()
            elif is_in_existing_folder and (target := _read_link(name, descriptors[-1])) is not None:
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                remaining[:0] = self._split(target)
                names = [] if target.startswith("/") else names
            else:
                names.append(name)
                if is_in_existing_folder and remaining:
                    with contextlib.suppress(FileNotFoundError):
                        descriptors.append(_open_folder(name, descriptors[-1]))
            while len(descriptors) > len(names) + 1:
                os.close(descriptors.pop())
        *parents, last = names or ["."]
        depth = min(len(descriptors) - 1, len(parents))
        return Location("/".join([*parents, last]), descriptors[depth], parents[depth:], last, descriptors)

    def _split(self, path: str) -> list[str]:
        """Return the names in `path`. Those of an absolute path start at the root."""
        parts = PurePosixPath(path).parts
        if not path.startswith("/"):
            return list(parts)
        for root in self._spellings:
            if parts[: len(root)] == root:
                return list(parts[len(root) :])
        raise OutsideError

    def _reject_private(self, path: str) -> None:
        rules = Rules([str(self.path)], private=map(str, private_paths()), private_names=self._private_names)
        if rules.is_private(str(self.path / path)):
            raise FileError(f"{path} is private. Only the user can read or change it.")
