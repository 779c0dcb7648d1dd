"""Finds the paths in a workspace that are not writable unasked, and those that are not readable at all.

`sandbox_rules.py` protects files by name. This module adds the paths that only a look at the machine can tell: the
agent's own code and data, what git's configuration refers to, and the targets of protected symbolic links.
The functions here read the disk, so call them in a thread.
"""

import glob
import importlib.machinery
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from adk_core.battery import protected_paths
from adk_plugins.workspace.sandbox_rules import (
    ANY_METADATA,
    PACKAGE_FOLDERS,
    Rules,
    compile_patterns,
    is_protected_name,
    is_within,
)

_SIDE_FILES = ("", "-wal", "-shm", "-journal", "-claims")
_GIT_INCLUDE_KEYS = re.compile(r"include\.path|includeif\..*\.path")
_GIT_COMMAND_KEYS = re.compile(
    r"(core\.(fsmonitor|sshcommand|editor|pager|askpass))"
    r"|(alias|filter|diff|merge|credential|hook|pager|gpg|sequence)\..*"
)
_GIT_SECONDS = 10
_MAX_LINKS = 40


def is_protected(root: Path, path: Path, read_only: Iterable[Path] = ()) -> bool:
    """Return whether writing `path`, which is resolved and under `root`, needs approval."""
    rules = find_rules([root], read_only)
    return rules.is_protected(str(path)) or rules.is_pinned(str(path))


def private_paths() -> list[Path]:
    """Return the resolved files and folders that no tool may read or write, such as the database of the chats."""
    paths = [os.path.realpath(path) for path, is_private in protected_paths().items() if is_private]
    return [Path(path + suffix) for path in paths for suffix in ([""] if os.path.isdir(path) else _SIDE_FILES)]


def find_rules(writable: Sequence[Path], read_only: Iterable[Path] = (), private_names: Sequence[str] = ()) -> Rules:
    """Return the rules for the resolved folders `writable`, as they are at this moment.

    A folder in `read_only` is protected if it lies in a writable one. The existing files that match `private_names`
    are among the rules' private paths.
    """
    folders, private = [str(folder) for folder in writable], [str(path) for path in private_paths()]
    found = [*map(str, (*read_only, *protected_paths())), *private, *_find_own_code(folders)]
    for folder in folders:
        repositories, links, private_files = _scan(folder, private_names)
        for repository in {folder, *repositories}:
            found += _find_git_paths(repository, folders)
        found += links
        private += private_files
    paths = {step for path in set(found) for step in _follow_links(path)}.union(_find_shadowing_paths(folders))
    paths = {path for path in paths if _is_inside(path, folders) and path not in folders}
    return Rules(folders, paths, private, private_names)


def find_tracked(folder: str, paths: Sequence[str], writable: Sequence[str]) -> set[str]:
    """Return those of `paths` that the git repository of `folder` tracks."""
    inside = [path for path in paths if is_within(path, folder)]
    listed = _run_git(folder, writable, "--literal-pathspecs", "ls-files", "-z", "--", *inside) if inside else ""
    return {os.path.join(folder, name) for name in listed.split("\0")}


def find_program(name: str, writable: Sequence[str]) -> str | None:
    """Return the path of a program to run outside the sandbox. One that a command could have written is skipped."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        path = shutil.which(name, path=folder)
        if path and not any(_is_inside(step, writable) for step in _follow_links(path)):
            return path
    return None


def read_git_config(folder: str, writable: Sequence[str], file: str | None = None) -> list[tuple[str, str, str]]:
    """Return the file, key and value of each setting that git would use in `folder`, or of those in `file`."""
    source = [] if file is None else ["--file", file]
    fields = _run_git(folder, writable, "config", "--list", "--null", "--show-origin", *source).split("\0")
    settings = zip(fields[::2], (field.partition("\n") for field in fields[1::2]), strict=False)
    return [(origin.removeprefix("file:"), key, value) for origin, (key, _, value) in settings]


def _run_git(folder: str, writable: Sequence[str], *arguments: str) -> str:
    """Return the output of a git command that only reads, or nothing if git is not installed."""
    if (git := find_program("git", writable)) is None:
        return ""
    command = [git, "-c", "safe.directory=*", "-c", "core.fsmonitor=", "-C", folder, *arguments]
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS)
    return os.fsdecode(finished.stdout)


def _is_inside(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def _follow_links(path: str) -> Iterator[str]:
    """Yield each symbolic link on the way to `path`, and then the resolved path. Changing any of them changes it."""
    current, names, links = "", list(Path(path).absolute().parts), 0
    while names and links < _MAX_LINKS:
        step = os.path.normpath(os.path.join(current, names.pop(0)))
        try:
            names[:0] = Path(os.readlink(step)).parts
        except OSError:
            current = step
        else:
            links += 1
            yield step
    if not names:
        yield current


def _find_own_code(folders: Sequence[str]) -> Iterator[str]:
    """Yield the Python that runs the agent, the modules that it has loaded, and the paths that would replace them."""
    for prefix in {sys.prefix, sys.base_prefix}:
        yield from (os.path.join(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
    # The `Lib` objects of cffi are in `sys.modules`, and `isinstance` takes them for modules.
    real = [each for each in sys.modules.copy().values() if issubclass(type(each), type(os))]
    # Reading the namespace directly keeps a lazily imported module from loading.
    namespaces = [object.__getattribute__(each, "__dict__") for each in real]
    files = [file for each in namespaces if isinstance(file := each.get("__file__"), str)]
    parents = {parent for parent in set(map(os.path.dirname, files)) if _is_inside(os.path.realpath(parent), folders)}
    for file in files:
        if (parent := os.path.dirname(file)) in parents:
            stem = os.path.splitext(file)[0]
            yield from (file, os.path.join(parent, "__pycache__"), *_module_paths(stem))


def _find_shadowing_paths(folders: Sequence[str]) -> Iterator[str]:
    """Yield the paths where a file in one of `folders` would be imported in place of a module of the agent's.

    A module that is installed counts even if it is not loaded, since many are imported on first use.
    """
    entries = set(map(os.path.realpath, sys.path))
    if not (inside := [entry for entry in entries if _is_inside(entry, folders)]):
        return
    loaded = {name for name in sys.modules.copy() if "." not in name} | {"sitecustomize", "usercustomize"}
    installed = {module.name for module in pkgutil.iter_modules(entries.difference(inside))}
    for entry in inside:
        yield os.path.join(entry, ANY_METADATA)
        present = {name.partition(".")[0] for name in os.listdir(entry)} if os.path.isdir(entry) else set()
        for name in loaded | (installed - present):  # A module that the project has already is its own to change.
            for path in _module_paths(os.path.join(entry, name)):
                yield from _follow_links(path) if name in present else [path]


def _module_paths(stem: str) -> list[str]:
    """Return the files from which Python could import the module whose path, without a suffix, is `stem`."""
    suffixes = importlib.machinery.all_suffixes()
    return [base + suffix for base in (stem, os.path.join(stem, "__init__")) for suffix in suffixes]


def _scan(top: str, private_names: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the git repositories, the links whose paths have a protected name, and the private files under `top`.

    Packages and git objects are skipped. Each command and edit pays for this walk, so a plain file must cost little.
    """
    repositories, links, private_files = [], [], []
    is_private = compile_patterns(tuple(private_names)).match
    stack = [(top, False)]
    while stack:
        folder, is_guarded = stack.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        for entry in entries:
            if (name := entry.name) == ".git":
                repositories.append(folder)
            if entry.is_file(follow_symlinks=False):
                if private_names and is_private(name.casefold()):
                    private_files.append(entry.path)
            elif entry.is_symlink():
                if is_guarded or is_protected_name(name):
                    links.append(entry.path)
            elif entry.is_dir() and name not in PACKAGE_FOLDERS and not (is_guarded and name == "objects"):
                stack.append((entry.path, is_guarded or is_protected_name(name)))
    return repositories, links, private_files


def _find_git_paths(folder: str, folders: Sequence[str]) -> Iterator[str]:
    """Yield the configuration files, hook folders and scripts that git could use in `folder`.

    Each file is read by its name, whatever the condition for including it. Otherwise a command could switch branches or
    damage the repository, so that git would overlook the file until the next command had changed a hook.
    """
    top = str(next((each for each in (Path(folder), *Path(folder).parents) if os.path.exists(each / ".git")), folder))
    git_folder = _read_pointer(os.path.join(top, ".git"), "gitdir:") or os.path.join(top, ".git")
    common_folder = _read_pointer(os.path.join(git_folder, "commondir")) or git_folder
    unread = [None, os.path.join(common_folder, "config"), os.path.join(git_folder, "config.worktree")]
    seen = set()
    while unread:
        if (file := unread.pop()) is not None:
            yield file
            if os.path.realpath(file) in seen or not os.path.isfile(file):
                continue
            seen.add(os.path.realpath(file))
        for origin, key, value in read_git_config(folder, folders, file):
            yield (origin := os.path.join(top, origin))
            if key == "core.hookspath":
                yield (hooks := os.path.join(top, os.path.expanduser(value)))
                yield from glob.glob(os.path.join(glob.escape(hooks), "*"))  # A hook may be a link.
            elif _GIT_INCLUDE_KEYS.fullmatch(key):
                unread.append(os.path.join(os.path.dirname(origin), os.path.expanduser(value)))
            elif _GIT_COMMAND_KEYS.fullmatch(key):
                scripts = (os.path.join(top, word) for word in re.findall(r"[^\s!\"';&|]+", value))
                yield from filter(os.path.isfile, scripts)


def _read_pointer(file: str, prefix: str = "") -> str | None:
    """Return the folder that a file of git's names, or `None` if there is no such file."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return None
    with open(file, "rb") as opened:
        text = os.fsdecode(opened.read(4096).partition(b"\0")[0])
    return os.path.join(os.path.dirname(file), text.removeprefix(prefix).strip())
