"""Brings the index up to date with files and folders.

- The index has a manifest with a record for each file. A file whose size and times match it is not opened, and one
  whose hash matches it is not parsed.
- A file's passages and its record in the manifest change in one transaction, so a killed process leaves no half of one.
- Passages are removed only when their file is known to be gone or changed, never because it could not be opened.
- Whoever declares documents last replaces those declared before. Anyone who is still using the earlier ones gets an
  error, and so never answers from the other's documents.
"""

import hashlib
import logging
import os
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import anyio
import attrs

from adk_core import OptionsError, PluginError
from adk_plugins._search import Change, Record, SearchIndex
from adk_plugins.knowledge.files import Listing, list_documents, name_roots
from adk_plugins.knowledge.parser_process import ParserProcess
from adk_plugins.knowledge.passages import to_records
from adk_plugins.knowledge.readers import FILE_BYTES, Document, DocumentError

OnProgress: TypeAlias = Callable[[str, int, int], object]

_log = logging.getLogger("adk_plugins.knowledge")

_PARSING_VERSION = 1  # Raise it when the same file would be cut into other passages.
_RECORDS_PER_WRITE = 500
_SECONDS_PER_WRITE = 2
_CLOCK_TICK_SECONDS = 2  # A file that is this fresh could change again without a change to its times.


@attrs.frozen
class IngestReport:
    """What `Knowledge.ingest` did, by the names of the documents."""

    updated: list[str] = attrs.Factory(list)
    """The documents that were new or had changed."""
    unchanged: list[str] = attrs.Factory(list)
    """The documents that were already up to date."""
    deleted: list[str] = attrs.Factory(list)
    """The documents that were removed from the index."""
    problems: dict[str, str] = attrs.Factory(dict)
    """The reason why a document, or a part of it, has no passages, such as a damaged or scanned file."""
    skipped: dict[str, str] = attrs.Factory(dict)
    """The reason why a file was not opened, such as a link or an unsupported type."""


class Library:
    """The documents that are stored under one name: their passages, and the manifest of those that are files."""

    def __init__(self, index: SearchIndex, name: str, passage_bytes: int) -> None:
        self.collection = f"knowledge/{name}"
        self._manifest = f"files/{name}"
        self._index = index
        self._passage_size = passage_bytes
        self._name = name
        self._declared: dict[str, Path] = {}  # the roots that were last declared here, by name
        self._expected: set[str] = set()  # the names of those that had files
        self._checked_revision: bytes | None = None

    async def add(self, source: str, markdown: str) -> None:
        def parse() -> list[Record]:
            sections = parser.parse(markdown.encode(errors="replace"), ".md").sections
            return to_records(source, sections, self._passage_size)

        try:
            with ParserProcess() as parser:
                passages = await anyio.to_thread.run_sync(parse, abandon_on_cancel=True)
        except DocumentError as error:
            raise OptionsError(f"The text of {source!r:.80} {error}.") from None
        except OSError as error:
            raise PluginError(f"The text of {source!r:.80} cannot be parsed: {error.strerror}.") from error
        replacement = Change(self.collection, delete_sources=[source], put=passages)
        await self._index.write(replacement, Change(self._manifest, delete=[source]))

    async def delete(self, name: str) -> bool:
        """Delete the document or the ingested folder of this name, and return whether there was one."""
        files = [record.id for record in await self._index.read(self._manifest) if record.source == name]
        self._expected.discard(name)
        return bool(await self._index.write(*self._removal([name, *files])))

    async def check_declared(self) -> None:
        """Raise `OptionsError` if someone else has replaced the documents that were declared here."""
        if not self._declared or (revision := await self._index.revision(self._manifest)) == self._checked_revision:
            return
        if await anyio.to_thread.run_sync(self._is_replaced, await self._index.read(self._manifest)):
            problem = (
                f"Another Knowledge has replaced the documents under the name {self._name!r}. "
                "Agents that share an index and have different `documents` each need a `name` of their own."
            )
            _log.error(problem)  # In a run, only the model would see the error.
            raise OptionsError(problem)
        self._checked_revision = revision

    def _is_replaced(self, manifest: Sequence[Record]) -> bool:
        declared = [record for record in manifest if record.metadata["declared"]]
        missing = self._expected - {record.source for record in manifest}
        return (
            any(record.source not in self._declared for record in declared)
            or any(list_documents(name, self._declared[name]).files for name in missing)
            or _find_taken_name(self._declared, declared) is not None
        )

    def _removal(self, sources: Sequence[str]) -> list[Change]:
        return [Change(self.collection, delete_sources=sources), Change(self._manifest, delete=sources)]

    async def ingest(
        self, paths: Sequence[str | os.PathLike[str]], on_progress: OnProgress, *, is_declared: bool
    ) -> IngestReport:
        """Update the documents at `paths`. If `is_declared`, they replace all that were declared before."""
        roots = await anyio.to_thread.run_sync(name_roots, paths)
        known = {record.id: record for record in await self._index.read(self._manifest)}
        if not is_declared and (taken := await anyio.to_thread.run_sync(_find_taken_name, roots, known.values())):
            name, other = taken
            raise OptionsError(
                f"The name {name!r} already stands for {other}, and ingesting {roots[name]} would replace it. "
                f"Call delete({name!r}) first, and then ingest the new path alone or both paths in one call."
            )
        report = IngestReport()
        files: dict[str, tuple[str, Path]] = {}
        origins: dict[str, dict[str, Any]] = {}
        for name, root in roots.items():
            listing = await anyio.to_thread.run_sync(list_documents, name, root)
            files |= {source: (name, path) for source, path in listing.files.items()}
            report.skipped.update(listing.skipped)
            report.problems.update(listing.unreadable)
            origins[name] = {"root": str(root), "inode": listing.inode, "declared": is_declared}
            if _is_stand_in(name, listing, known.values()):
                report.problems[name] = "is empty and is not the folder that was read before, so its passages were kept"
        unlisted = tuple(f"{folder}/" for folder in report.problems)
        waiting = list(files.items())[::-1]

        def read_batch() -> list[Change]:
            changes: list[Change] = []
            size, deadline = 0, time.monotonic() + _SECONDS_PER_WRITE
            while waiting and size < _RECORDS_PER_WRITE and time.monotonic() < deadline:
                source, (name, path) = waiting.pop()
                entry = Record(source, "", source=name, metadata=origins[name])
                added = self._read_file(path, entry, known.get(source), report, parser)
                size += sum(len(change.put) for change in added)
                changes += added
            return changes

        with ParserProcess() as parser:
            while waiting:
                if changes := await anyio.to_thread.run_sync(read_batch, abandon_on_cancel=True):
                    await self._index.write(*changes)
                if report.updated:
                    on_progress("Reading", len(files) - len(waiting), len(files))
        # Removing comes last, so that the passages of a file that has moved find their vectors.
        report.deleted.extend(
            source
            for source, record in sorted(known.items())
            if source not in files
            and not f"{source}/".startswith(unlisted)
            and (record.source in roots or (is_declared and record.metadata["declared"]))
        )
        if report.deleted:
            await self._index.write(*self._removal(report.deleted))
        if is_declared:
            self._declared, self._checked_revision = roots, None
            self._expected = {files[source][0] for source in (*report.updated, *report.unchanged)}
        return report

    def _read_file(
        self, path: Path, entry: Record, old: Record | None, report: IngestReport, parser: ParserProcess
    ) -> list[Change]:
        """Return the changes that bring one file up to date, and add the outcome to `report`."""
        source = entry.id
        before = old.metadata if old else {}
        facts: dict[str, Any] = {**before, **entry.metadata, "parsing": [_PARSING_VERSION, self._passage_size]}
        is_parsed_alike = facts["parsing"] == before.get("parsing")
        changes = []
        try:
            facts["stat"] = _read_signature(path)
            if not (is_parsed_alike and facts["stat"] and facts["stat"] == before["stat"]):
                data = path.read_bytes()
                facts["hash"] = hashlib.sha256(data).hexdigest()
                if not (is_parsed_alike and facts["hash"] == before["hash"]):
                    sections, facts["problem"] = _parse(parser, data, path.suffix)
                    passages = to_records(source, sections, self._passage_size)
                    changes.append(Change(self.collection, delete_sources=[source], put=passages))
        except OSError as error:
            report.problems[source] = f"cannot be opened: {error.strerror}"
            return []
        except DocumentError as error:
            report.problems[source] = str(error)
            return self._removal([source]) if old else []
        (report.updated if changes else report.unchanged).append(source)
        if facts["problem"]:
            report.problems[source] = facts["problem"]
        if facts != before:
            changes.append(Change(self._manifest, put=[attrs.evolve(entry, metadata=facts)]))
        return changes


def _parse(parser: ParserProcess, data: bytes, suffix: str) -> Document:
    try:
        document = parser.parse(data, suffix)
    except DocumentError as error:
        return Document([], str(error))
    return document if any(section.text.strip() for section in document.sections) else Document([], "is empty")


def _read_signature(path: Path) -> list[int] | None:
    """Return the numbers that change with a file's content, or `None` if the file is too fresh for them to tell."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise DocumentError("is not a regular file")
    if status.st_size > FILE_BYTES:
        raise DocumentError(f"is over the limit of {FILE_BYTES // 2**20} MiB")
    is_fresh = time.time() - status.st_ctime < _CLOCK_TICK_SECONDS
    return None if is_fresh else [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _is_stand_in(name: str, listing: Listing, known: Iterable[Record]) -> bool:
    """Return whether an empty folder has taken the place of the root `name`, as when a volume is not mounted."""
    if listing.files or listing.skipped or listing.unreadable:
        return False
    return any(each.source == name and each.metadata.get("inode", listing.inode) != listing.inode for each in known)


def _find_taken_name(roots: dict[str, Path], known: Iterable[Record]) -> tuple[str, str] | None:
    """Return a root's name with another path that it is known as. A root that has only moved does not count."""
    for name, other in {(record.source, record.metadata["root"]) for record in known if record.source in roots}:
        if os.path.exists(other) and os.path.realpath(other) != os.path.realpath(roots[name]):
            return name, other
    return None
