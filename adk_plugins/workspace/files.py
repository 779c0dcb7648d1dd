"""The tools that read, write, edit and search a workspace's files.

- The conversation's notes hold a digest of each file that the model has read or written. A file with another digest
  cannot be changed until it is read again.
- An edit needs no earlier read, because `old` shows what the model expects. Overwriting needs all of the file read,
  and `replace_all` needs a read or the list of matches. A read counts from the next response on, since the model had
  not seen its result when it wrote the calls beside it.
- A protected file is written only if the call waited for approval for that very file.
- Results fit their limit by themselves, so they never become artifacts. Docstrings of tools are sent to the model.
"""

import asyncio
import contextlib
import difflib
import functools
import os
import site
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import attrs

from adk_core import (
    Artifact,
    ConflictError,
    Conversation,
    Message,
    Request,
    Tool,
    ToolCall,
    ToolContext,
    ToolResult,
    tool,
)
from adk_plugins.workspace import edits
from adk_plugins.workspace.escapes import has_reference, mark_invalid
from adk_plugins.workspace.pages import Page, cut_page
from adk_plugins.workspace.paths import MAX_FILE_BYTES, ChangedError, FileError, Location, OutsideError, Root, Snapshot
from adk_plugins.workspace.protected import is_protected
from adk_plugins.workspace.search import search
from adk_plugins.workspace.text import TextFile
from adk_plugins.workspace.undo import VERSION, Patch, UndoLog, check_version, digest

_T = TypeVar("_T")
_Change = Literal["edit", "replace_all", "append", "overwrite"]

_SEEN_PREFIX = "workspace.seen."
_ASKED_NOTE = "workspace.asked"  # the protected file for which each of the latest calls had to wait
_MAX_ASKED = 16
_HISTORY_ENTRIES = 400
_FOOTER_CHARACTERS = 80
_RACE_RETRIES = 8
_REPEATED_FAILURE = "This same call has failed before. Do not repeat it. Try another way, or say what is wrong."


class _Seen(NamedTuple):
    """The version of a file that the model knows. It has read the first `read` characters, or all if that is `None`.

    `response` is the key of the response whose call showed the text, or `None` if the model wrote the text itself.
    """

    digest: str
    read: int | None
    response: str | None

    def is_known_to(self, call: ToolCall) -> bool:
        """Return whether the model had seen the text when it wrote `call`."""
        return self.response is None or self.response != call.response_key


class _Write(NamedTuple):
    """A change that has been checked, from the file `before` to `data`. Afterwards the model has `seen` the file."""

    before: Snapshot | None
    data: bytes
    patch: Patch
    seen: _Seen


class FileTools:
    """The file tools for one root. With `undo`, they record their edits so that a rewind can undo them."""

    def __init__(self, root: Root, *, undo: bool) -> None:
        self._root = root
        self._undo = undo
        self._writers = [compact_tool(each, sequential=True) for each in (self.edit_file, self.write_file)]
        self.tools = [compact_tool(each, idempotent=True) for each in (self.read_file, self.search_files)]
        self.tools += self._writers

    async def read_file(
        self, context: ToolContext, path: str, start_line: int = 1, end_line: int | None = None, start_column: int = 1
    ) -> ToolResult:
        """Read a file, or list a folder."""
        limit = _result_limit(context.request)
        cut = functools.partial(cut_page, start_line=start_line, end_line=end_line, start_column=start_column)

        readable = await readable_folders(context.request) if path.startswith("/") else ()

        def read() -> tuple[str, str | None, Page, int]:
            root = next((each for each in (self._root, *map(Root, readable)) if each.holds(path)), self._root)
            with _locate(root, path) as location:
                if location.is_folder():
                    names = "\n".join(name for name in location.list_folder() if name != ".git/")
                    return location.path, None, cut(names, limit // 4), len(names)
                if (file := location.read()) is None:
                    raise self._missing_error(location)
            text = TextFile.decode(file.data).text
            return location.path, digest(file.data) if root is self._root else None, cut(text, limit), len(text)

        async def answer() -> str:
            resolved, version, page, length = await asyncio.to_thread(read)
            if version is not None:
                chat = context.request.conversation
                earlier = _get_seen(chat, resolved)
                known = earlier.read if earlier and earlier.digest == version else 0
                if known is not None:
                    if page.start <= known:
                        known = None if page.end == length else max(known, page.end)
                    _set_seen(chat, resolved, _Seen(version, known, context.call.response_key))
            return page.shown or "(empty)"

        return await _to_result(context, path, answer())

    async def search_files(self, context: ToolContext, pattern: str, path: str = ".", glob: str = "") -> ToolResult:
        """Find lines by regex. An empty pattern lists files."""
        found = search(self._root, pattern, path, glob, _result_limit(context.request) // 2)
        return await _to_result(context, path, found)

    async def edit_file(
        self, context: ToolContext, path: str, old: str, new: str, replace_all: bool = False
    ) -> ToolResult:
        """After read_file, replace the exact text `old` with `new`."""
        change = functools.partial(edits.edit, old=old, new=new)
        edited = self._change(context, path, change, old + new, "replace_all" if replace_all else "edit")
        return await _to_result(context, path, edited)

    async def write_file(self, context: ToolContext, path: str, content: str, append: bool = False) -> ToolResult:
        """Create or overwrite a file, or append to it."""
        change = functools.partial(edits.append if append else edits.overwrite, content=content)
        written = self._change(context, path, change, content, "append" if append else "overwrite")
        return await _to_result(context, path, written)

    async def _change(
        self, context: ToolContext, path: str, change: Callable[..., TextFile], given: str, kind: _Change
    ) -> str:
        """Apply `change` to the file at `path`, and record that. `given` is the text that the model has passed."""
        request, chat = context.request, context.request.conversation
        if len(given) > MAX_FILE_BYTES or "\0" in given:
            raise FileError(f"The text must have at most {MAX_FILE_BYTES >> 20} MiB, and no NUL.")
        if path.endswith("/"):
            raise FileError("`path` must name a file. Its folders are created with it.")
        approved = chat.notes.get(_ASKED_NOTE, {}).get(context.call.key) if context.is_approved else None
        readable = await readable_folders(request)
        recent = chat.entries[-_HISTORY_ENTRIES:]
        is_edit = kind in ("edit", "replace_all")
        listed: dict[str, _Seen] = {}  # the file whose matches an error shows

        def prepare() -> _Write:
            with _locate(self._root, path) as location:
                before, seen = location.read(), _get_seen(chat, location.path)
                if location.path != approved and self._is_protected(location, readable):
                    raise FileError(f"{location.path} is protected, and writing it was not approved. Try again.")
                if before is None and is_edit:
                    raise self._missing_error(location, " To create it, use write_file.")
                file = TextFile.decode(before.data) if before else TextFile()
                if before and seen and seen.digest != digest(before.data):
                    raise ChangedError(location.path)
                is_all_read = not file.text or (seen is not None and seen.read is None)
                is_known = not file.text or (seen is not None and seen.is_known_to(context.call))
                if kind == "overwrite" and not (is_all_read and is_known):
                    raise FileError(
                        f"Nothing was written, because {location.path} exists. To add to it, repeat the call with "
                        "append=true. Otherwise use edit_file, or read all of it before you overwrite it."
                    )
                response = seen.response if seen else context.call.response_key if file.text else None
                settings = {"replace_all": is_known} if kind == "replace_all" else {}
                markers = request.profile.template_markers
                try:
                    data = change(file, history=_texts_read(recent), markers=markers, **settings).encode()
                except edits.AmbiguousError:
                    if before and not seen:
                        listed[location.path] = _Seen(digest(before.data), 0, response)
                    raise
                if len(data) > MAX_FILE_BYTES:
                    raise FileError(f"The file would be over {MAX_FILE_BYTES >> 20} MiB.")
                patch = Patch.between(location.path, before.data if before else None, data, len(location.missing))
            return _Write(before, data, patch, _Seen(patch.after, None if is_all_read else 0, response))

        async def write_once() -> _Write:
            write = await asyncio.to_thread(prepare)
            async with self._recorded(context, write.patch):
                await asyncio.to_thread(self._replace, write)
            return write

        async def write_despite_races() -> _Write:
            for _ in range(_RACE_RETRIES):  # An edit of a file that was never read applies to any version of it.
                with contextlib.suppress(ChangedError):
                    return await write_once()
            return await write_once()

        async def write_and_record() -> str:
            # Parallel children must record their edits in the order of writing.
            async with self._lock(request.outermost):
                try:
                    *_, patch, seen = await write_despite_races()
                finally:
                    for each in listed.items():
                        _set_seen(chat, *each)
                _set_seen(chat, patch.path, seen)
            return f"{'Edited' if is_edit else 'Wrote'} {patch.path}."

        return await _finish_despite_cancel(write_and_record())

    @contextlib.asynccontextmanager
    async def _recorded(self, context: ToolContext, patch: Patch) -> AsyncIterator[None]:
        """Store `patch` before the block makes its edit, so that a rewind can undo an edit that a crash cut off."""
        if not self._undo:
            yield
            return
        chat = context.request.outermost.conversation
        log = UndoLog(self._root, chat.notes)
        name = log.add(attrs.evolve(patch, outer_call=_find_outer_call(context.request)), context.call.key)
        try:
            with contextlib.suppress(ConflictError):  # Under Temporal, the notes move to a newer copy with the result.
                await chat.save()
            yield
        except Exception:
            log.remove(name)
            raise

    def _replace(self, write: _Write) -> None:
        with _locate(self._root, write.patch.path) as location:
            if location.path != write.patch.path:  # A link has appeared, and its target has not been checked.
                raise ChangedError(write.patch.path)
            location.replace(write.before, write.data)

    def _is_protected(self, location: Location, readable: Sequence[Path]) -> bool:
        return is_protected(self._root.path, self._root.path / location.path, readable)

    def _missing_error(self, location: Location, advice: str = "") -> FileError:
        """Return the error for a path that does not exist, with the closest names in its deepest existing folder."""
        if meant := self._root.find_by_ending(location.path):
            return FileError(f"{location.path} does not exist. Did you mean {meant}?")
        names = attrs.evolve(location, name=".").list_folder()
        folder = "".join(name + "/" for name in location.path.split("/")[: -len(location.missing) - 1])
        wanted = [*location.missing, location.name][0]
        close = difflib.get_close_matches(wanted, names[:5000], n=8, cutoff=0)
        nearby = f" {folder or './'} has: {', '.join(close)}{', ...' * (len(names) > len(close))}" if close else ""
        return FileError(f"{location.path} does not exist.{advice}{nearby}")

    async def needs_approval(self, request: Request, called: Tool, call: ToolCall) -> bool:
        """Return whether `call` would write a protected file, and note which file that is."""
        path = call.arguments.get("path")
        if not isinstance(path, str) or not any(called.handler is each.handler for each in self._writers):
            return False
        readable = await readable_folders(request)

        def find_protected() -> str | None:
            with contextlib.suppress(FileError, OSError, UnicodeError), self._root.locate(path) as location:
                return location.path if not location.is_folder() and self._is_protected(location, readable) else None
            return None  # The tool will meet the same error, or find that it has no approval.

        if (target := await asyncio.to_thread(find_protected)) is None:
            return False
        asked = request.conversation.notes.get(_ASKED_NOTE, {})
        asked.setdefault(call.key, target)
        request.conversation.notes[_ASKED_NOTE] = dict(list(asked.items())[-_MAX_ASKED:])
        return True

    async def undo_once(self, request: Request) -> None:
        """Undo the rewound edits, unless this run has done so. Report each that cannot be undone."""
        outermost = request.outermost
        if self._undo and self not in outermost.state:
            async with self._lock(outermost):
                for path, reason in (await self.undo_rewound(outermost.conversation)).items():
                    request.report("edit_not_undone", f"A rewound edit in {path!r} was not undone, because {reason}.")
                outermost.state[self] = True

    async def undo_rewound(self, conversation: Conversation) -> dict[str, str]:
        """Undo the rewound edits. Return the reason for each file that was not fully restored."""
        log = UndoLog(self._root, conversation.notes)
        failures: dict[str, str] = {}

        async def undo(rewound: list[tuple[str, Patch]]) -> None:
            for name, patch in rewound:
                if reason := await asyncio.to_thread(patch.apply, self._root):
                    failures.setdefault(patch.path, reason)
                log.remove(name)

        if rewound := log.find_rewound(conversation.timeline):
            await _finish_despite_cancel(undo(rewound))
        if log.take_overflow():
            failures["."] = "only the latest edits are recorded"
        return failures

    def _lock(self, outermost: Request) -> asyncio.Lock:
        lock: asyncio.Lock = outermost.state.setdefault((FileTools, "lock"), asyncio.Lock())
        return lock


def compact_tool(handler: Callable[..., Any], **settings: Any) -> Tool:
    """Return a tool that never spools, and whose schema has only each parameter's type, to save tokens."""
    full: Tool = tool(handler, spool=False, returns={"type": "string"}, **settings)
    schema = dict(full.parameters)
    schema["properties"] = {
        name: {"type": each.get("anyOf", [each])[0]["type"]} for name, each in schema["properties"].items()
    }
    schema.pop("additionalProperties", None)
    return attrs.evolve(full, parameters=schema)


@contextlib.contextmanager
def _locate(root: Root, path: str) -> Iterator[Location]:
    """Yield the place that `path` names. If it is outside `root`, the error suggests a file whose path it ends with."""
    try:
        with root.locate(path) as location:
            yield location
    except OutsideError:
        if meant := root.find_by_ending(path):
            raise OutsideError(f"Did you mean {meant}?") from None
        raise


async def _to_result(context: ToolContext, path: str, answer: Awaitable[str]) -> ToolResult:
    """Return the text of `answer` as an untrusted result, or its failure as an error that has no absolute path."""
    try:
        text, is_error = await answer, False
    except FileError as error:
        text, is_error = str(error), True
    except OSError as error:
        text, is_error = f"{path}: {os.strerror(error.errno) if error.errno else 'It cannot be used'}.", True
    except UnicodeError:
        text, is_error = "An argument has half of a surrogate pair. Remove it and try again.", True
    call = context.call
    if is_error and _has_failed_before(call, context.request.conversation.entries[-_HISTORY_ENTRIES:]):
        text = f"{text}\n{_REPEATED_FAILURE}"
    return ToolResult(call.id, mark_invalid(text), is_error=is_error, call_key=call.key)


def _has_failed_before(call: ToolCall, entries: Sequence[object]) -> bool:
    """Return whether `entries` have an error for a call with the same name and arguments. Small models loop on one."""
    failed = {each.call_key for each in entries if isinstance(each, ToolResult) and each.is_error}
    earlier = (each for each in entries if isinstance(each, ToolCall) and each.key in failed)
    return any((each.name, each.arguments) == (call.name, call.arguments) for each in earlier)


async def _finish_despite_cancel(work: Coroutine[Any, Any, _T]) -> _T:
    """Return the result of `work`. A cancel waits for it, so that no file changes unrecorded or after the run."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.shield(task), return_exceptions=True)
        raise


async def readable_folders(request: Request) -> list[Path]:
    """Return the folders that plugins provide, and Python's libraries, which tracebacks name.

    The libraries do not go through the hook, so that a recording does not hold their paths.
    """
    hooks: Any = request.hooks  # The workspace declares this hook, so the core's protocol lacks it.
    libraries = (os.path.dirname(os.__file__), *site.getsitepackages())
    return [Path(folder).absolute() for folder in (*(await hooks.provide_readable_folders() or ()), *libraries)]


def _result_limit(request: Request) -> int:
    """Return how many characters a result may have: about a quarter of the context window at most."""
    threshold: int = request.options.spool_threshold
    window: int = request.options.context_window or request.profile.context_window or threshold
    return max(min(threshold, window) - _FOOTER_CHARACTERS, _FOOTER_CHARACTERS)


def _find_outer_call(request: Request) -> str | None:
    """Return the key of the outermost conversation's call to the child or the program in which `request` is made."""
    if request.parent is not None:
        return _find_outer_call(request.parent) or request.conversation.call_key
    return request.outer_calls[0].key if request.outer_calls else None


def _texts_read(entries: Sequence[object]) -> Iterator[str]:
    """Yield the texts of the user's messages, the calls and the results among `entries`, newest first."""
    for entry in reversed(entries):
        if isinstance(entry, Message) and entry.role == "user":
            yield entry.text
        elif isinstance(entry, ToolCall):  # Its arguments are escaped when they are sent back.
            yield from (each for each in entry.arguments.values() if isinstance(each, str) and not has_reference(each))
        elif isinstance(entry, ToolResult):
            for part in entry.parts:
                yield from [part] if isinstance(part, str) else part.preview or () if isinstance(part, Artifact) else ()


def _get_seen(conversation: Conversation, path: str) -> _Seen | None:
    note = conversation.notes.get(_SEEN_PREFIX + path)
    return _Seen(check_version(note)["digest"], note["read"], note["response"]) if note else None


def _set_seen(conversation: Conversation, path: str, seen: _Seen) -> None:
    conversation.notes[_SEEN_PREFIX + path] = {"version": VERSION, **seen._asdict()}
