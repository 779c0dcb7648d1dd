"""Searches a workspace with ripgrep.

ripgrep first lists the files that match, in parallel. It opens them by name, so a folder that is swapped for a link
could lead it outside the root. So the list is only a hint: its first files are opened through `Root`, and a second
ripgrep reads the lines to show from those descriptors. Sorting the list makes the result deterministic.
"""

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import Sequence

from adk_plugins.workspace.paths import FileError, Root
from adk_plugins.workspace.protected import find_program

MAX_MATCHES = 50
_MAX_NAMES = 200
_MAX_PATTERN = 2000
_SECONDS = 60
_LINE_CHARACTERS = 200
_PREVIEW_CHARACTERS = 2000
_CUT = "\u2026"

_COMMON_FLAGS = ("--no-config", "--no-messages", "--no-mmap", "--crlf", "--null")
_WALK_FLAGS = (
    *("--hidden", "--no-require-git", "--no-ignore-messages"),
    *("--no-ignore-parent", "--no-ignore-global", "--no-ignore-exclude"),  # These files can be outside the root.
)
_LINE_FLAGS = (
    *("--threads=1", "--with-filename", "--no-heading", "--line-number", "--column"),
    *(f"--max-count={MAX_MATCHES + 1}", f"--max-columns={_PREVIEW_CHARACTERS}", "--max-columns-preview"),
)
_MATCH = re.compile(rb"^/dev/fd/(\d+)\0(\d+):(\d+):(.*)", re.MULTILINE)
_LABEL = re.compile(r"^(?:[^:\n]+:)?\d+:", re.MULTILINE)
_REGEX_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")
_NO_MATCHES = "No matches. Try a shorter pattern."
_ESCAPED_BRACKET = {"&lt;": "(?:&lt;|<)", "&#91;": r"(?:&#91;|\[)"}


class _RejectedError(FileError):
    """ripgrep does not accept the pattern or the glob."""


async def search(root: Root, pattern: str, path: str, glob: str, limit: int) -> str:
    """Return the lines under `path` that match `pattern`, or the files' names if it is empty, in `limit` characters."""
    if len(pattern + glob) > _MAX_PATTERN or re.search("[\0\n]", pattern + glob):
        raise FileError(f"`pattern` and `glob` must be one line each, with at most {_MAX_PATTERN} characters in all.")
    try:
        async with asyncio.timeout(_SECONDS):
            try:
                return await _search(root, pattern, path, glob, limit)
            except _RejectedError as rejection:  # A model often means plain text, as in `print(`.
                found = await _search(root, _REGEX_SYNTAX.sub(r"\\\g<0>", pattern), path, glob, limit)
                if found == _NO_MATCHES:
                    raise FileError(
                        f"The pattern is no valid regex, and does not occur as plain text. {rejection}"
                    ) from None
                return found
    except TimeoutError:
        raise FileError(f"The search took over {_SECONDS} s. Narrow it with `path` or `glob`.") from None


async def _search(root: Root, pattern: str, path: str, glob: str, limit: int) -> str:
    for shown, either in _ESCAPED_BRACKET.items():
        pattern = pattern.replace(shown, either)
    program, start, walk_flags = await asyncio.to_thread(_prepare, root, path, glob)
    names = [start]
    if walk_flags is not None:
        mode = ["--files-with-matches", f"--regexp={pattern}"] if pattern else ["--files"]
        listed = await _run(program, root, [*walk_flags, *mode, "--", "." if start == "." else f"./{start}"])
        names = await asyncio.to_thread(lambda: sorted(os.fsdecode(listed).split("\0")[:-1]))
    if not pattern:
        return _join(await asyncio.to_thread(_confirm_names, root, names), _MAX_NAMES, limit) or "No files."
    with contextlib.closing(await asyncio.to_thread(_OpenFiles, root, names)) as files:
        arguments = [*_LINE_FLAGS, f"--regexp={pattern}", *(f"/dev/fd/{each}" for each in files.names)]
        output = await _run(program, root, arguments, list(files.names)) if files.names else b""
        lines = [
            f"{files.names[int(found[1])]}:{int(found[2])}:{_excerpt(found[4], int(found[3]))}"
            for found, _ in zip(_MATCH.finditer(output), range(MAX_MATCHES + 1), strict=False)
        ]
    return _join(lines, MAX_MATCHES, limit) or _NO_MATCHES


def _prepare(root: Root, path: str, glob: str) -> tuple[str, str, list[str] | None]:
    """Return ripgrep's path, the resolved `path`, and the flags for walking it, which are `None` for a file."""
    if (program := find_program("rg", [str(root.path)])) is None:
        raise FileError("search_files needs the program ripgrep (rg), which is not installed. Tell the user.")
    with root.locate(path) as location:
        if not location.is_folder():
            os.close(location.open())
            return program, location.path, None
    flags = list(_WALK_FLAGS)
    if glob.strip("*/"):  # A glob overrides .gitignore, so one that matches everything is left out.
        flags.append(f"--glob={glob.removeprefix('./')}")
    if location.path != "." and _confirm_names(root, [".gitignore"]):
        flags.append("--ignore-file=.gitignore")
    return program, location.path, [*flags, "--glob=!.git"]


async def _run(program: str, root: Root, arguments: Sequence[str], descriptors: Sequence[int] = ()) -> bytes:
    process = await asyncio.create_subprocess_exec(
        program,
        *_COMMON_FLAGS,
        *arguments,
        cwd=root.path,
        env={},
        pass_fds=descriptors,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await process.communicate()
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
        raise
    if process.returncode not in (0, 1, 2):
        raise FileError("ripgrep was stopped. Try again.")
    if process.returncode == 2 and errors and not output and not errors.startswith((b"No files", b"rg: No files")):
        raise _RejectedError(f"Fix `pattern` or `glob`: {errors.decode(errors='replace').strip()[:300]}")
    return output


def _confirm_names(root: Root, names: Sequence[str]) -> list[str]:
    """Return the first of `names` that are regular files under the root, with no link on the way."""
    confirmed: list[str] = []
    for name in names:
        with contextlib.suppress(OSError, FileError), root.locate(name) as location:
            status = location.status()
            if status and stat.S_ISREG(status.st_mode) and location.path == name.removeprefix("./"):
                confirmed.append(location.path)
        if len(confirmed) > _MAX_NAMES:
            break
    return confirmed


class _OpenFiles:
    """The first readable files of a list. `names` maps their descriptors to their paths."""

    def __init__(self, root: Root, names: Sequence[str]) -> None:
        self.names: dict[int, str] = {}
        for name in names:
            with contextlib.suppress(OSError, FileError), root.locate(name) as location:
                self.names[location.open()] = location.path
            if len(self.names) > MAX_MATCHES:
                break

    def close(self) -> None:
        while self.names:
            os.close(self.names.popitem()[0])

    __del__ = close  # A cancel can abandon the thread that opens the files.


def _excerpt(line: bytes, column: int) -> str:
    """Return `line`, or the part of a long one around the match at the byte `column`."""
    text = line.decode(errors="surrogateescape").rstrip("\r")
    if len(text) <= _LINE_CHARACTERS:
        return text
    at = len(line[: column - 1].decode(errors="surrogateescape"))
    start = max(at - _LINE_CHARACTERS // 4, 0) if at < _PREVIEW_CHARACTERS - _LINE_CHARACTERS else 0
    end = start + _LINE_CHARACTERS
    return _CUT * (start > 0) + text[start:end] + _CUT * (end < len(text))


def _join(lines: list[str], count: int, limit: int) -> str:
    """Return as many of `lines` as fit in `count` lines and `limit` characters, and say if there are more."""
    shown = lines[:count]
    while len(shown) > 1 and sum(map(len, shown)) + len(shown) > limit:
        shown.pop()
    return "\n".join(shown) + "\n[There are more. Narrow the search.]" * (len(shown) < len(lines))


def without_match_labels(old: str, new: str, texts: Sequence[str]) -> tuple[str, str]:
    """Return an edit's `old` and `new` without the paths, line numbers and ellipses that a search result adds.

    A time of day or a slice can look like a label. So nothing is removed unless a search could have shown the
    rest. `texts` has the file's text, in each form that the model may have seen.
    """
    bare_old, bare_new = _remove_labels(old, new)
    first = bare_old.strip("\n").partition("\n")[0].strip()
    lines = (line for text in texts for line in text.split("\n") if first in line)
    if old.endswith(_CUT) or _LABEL.sub("", old).startswith(_CUT):
        fits = any(len(line) > _LINE_CHARACTERS for line in lines)
    else:
        fits = any(line.lstrip().startswith(first) for line in lines)
    return (bare_old, bare_new) if fits else (old, new)


def _remove_labels(old: str, new: str) -> tuple[str, str]:
    if len(_LABEL.findall(old)) == len(old.strip("\n").split("\n")):
        labels = set(_LABEL.findall(old))
        paths = "|".join({re.escape(label[:-1].rstrip("0123456789")) for label in labels})
        old, new = (re.sub(rf"(?m)^(?:{paths})\d+:", "", text) for text in (old, new))
    if old.startswith(_CUT):
        old, new = old[1:], new.removeprefix(_CUT)
    if old.endswith(_CUT):
        old, new = old[:-1], new.removesuffix(_CUT)
    return old, new
