"""The `Knowledge` plugin, which gives the model passages from documents through a tool or the retrievables bucket.

- The tool is the default, because its results join the history, so that each request extends the one before.
- The bucket holds the passages for the latest prompt alone. They follow that prompt, so only one turn leaves the cache.
"""

import functools
import logging
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import attrs

from adk_core import (
    Entry,
    Message,
    OptionsError,
    Proceed,
    Request,
    Retrievable,
    Tool,
    ToolContext,
    TrustTier,
    hookimpl,
    tool,
)
from adk_plugins._search import Embedder, SearchIndex
from adk_plugins.knowledge.citations import add_citations, format_result
from adk_plugins.knowledge.ingestion import IngestReport, Library, OnProgress
from adk_plugins.knowledge.passages import to_passage

_log = logging.getLogger("adk_plugins.knowledge")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,50}")
_RANGES = {"limit": (1, 100), "passage_bytes": (100, 2000)}
_CITE = "After each fact from a passage, write that passage's id in square brackets."


class Knowledge:
    """Lets the model answer from documents, which are indexed in the SQLite file or at the PostgreSQL URL `path`.

    - `documents` are files and folders that are ingested whenever the plugin is entered. A path that is removed from
      this list is removed from the index. A path that does not exist raises `OptionsError`.
    - `name` tells apart the sets of documents in one index. The tool is `search_NAME`, and `description` describes it.
    - `mode="bucket"` replaces the tool with a search for each prompt, whose passages become the retrievables. That
      saves a model call, but the previous turn misses the prompt cache.
    - `limit` is the number of passages for each search, and `passage_bytes` limits the size of a passage.
    - `trusted` marks the passages as trusted.
    - `embedder` is a model such as `"openai:text-embedding-3-small"`, or a sync or async function from a list of texts
      to their vectors. It can be changed at any time, because each embedder's vectors are stored separately.
    - `embedder_options` are that model's options. Without them, a search uses the run's connection if the battery is
      the same, and `ingest` uses the battery's defaults.
    - `schema` is the schema in PostgreSQL.

    The keyword search ignores case, accents, and English endings and stop words. It also works in Chinese, Japanese and
    Korean. A citation's `start` and `end` are the place of its label in the answer.
    """

    def __init__(
        self,
        path: str | Path | os.PathLike[str],
        *,
        documents: Sequence[str | Path] | str | Path = (),
        name: str = "documents",
        description: str | None = None,
        mode: Literal["tool", "bucket"] = "tool",
        limit: int = 5,
        passage_bytes: int = 1000,
        trusted: bool = False,
        embedder: Embedder | None = None,
        embedder_options: Mapping[str, Any] | None = None,
        schema: str = "adk_search",
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise OptionsError(f"`name` must be 1 to 50 letters, digits, _ or -, not {name!r:.80}.")
        if mode not in ("tool", "bucket"):
            raise OptionsError(f"`mode` must be 'tool' or 'bucket', not {mode!r:.80}.")
        if not isinstance(trusted, bool):
            raise OptionsError(f"`trusted` must be true or false, not {trusted!r:.80}.")
        _check_range("limit", limit)
        _check_range("passage_bytes", passage_bytes)
        self._documents = _check_paths("documents", documents if isinstance(documents, list | tuple) else [documents])
        self._index = SearchIndex(path, embedder=embedder, embedder_options=embedder_options, schema=schema)
        self._library = Library(self._index, name, passage_bytes)
        self._note = f"knowledge.{name}"
        self._mode = mode
        self._limit = limit
        self._trust_tier: TrustTier = "first-party" if trusted else "third-party-private"
        self._tool = tool(
            self._search_for_model,
            name=f"search_{name}",
            description=description or f"Search the {name}. Returns the most relevant passages.",
            trusted=trusted,
            idempotent=True,
            spool=False,
        )

    def __repr__(self) -> str:
        return f"<Knowledge {self._tool.name} in {self._index.name}>"

    async def __aenter__(self) -> Self:
        # Embedding waits for the first search, where a model can use the run's connection and budget.
        try:
            if self._documents:
                _log_problems(await self._library.ingest(self._documents, _show_progress, is_declared=True))
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the database. An agent that has this plugin does so when it closes."""
        await self._index.aclose()

    async def ingest(self, *paths: str | os.PathLike[str], on_progress: OnProgress | None = None) -> IngestReport:
        """Bring the index up to date with these files and folders, or with `documents`, and embed what is new.

        `on_progress` gets the stage, the number done and the total. By default, progress is shown on a terminal.
        """
        chosen = _check_paths("paths", paths) or self._documents
        if not chosen:
            raise OptionsError("`ingest` needs a file or a folder, since this Knowledge has no `documents`.")
        show = on_progress or _show_progress
        report = await self._library.ingest(chosen, show, is_declared=not paths)
        _log_problems(report)
        await self._embed_missing(None, show)
        return report

    async def _embed_missing(self, request: Request | None, show: OnProgress) -> None:
        await self._index.embed_missing(self._library.collection, request, functools.partial(show, "Embedding"))

    async def add(self, source: str, text: str) -> None:
        """Add or replace a document of text or Markdown. `source` is its name or its URL."""
        for argument, value in (("source", source), ("text", text)):
            if not isinstance(value, str):
                raise OptionsError(f"`{argument}` must be a string, not {type(value).__name__}.")
        await self._library.add(source, text)

    async def delete(self, source: str) -> bool:
        """Delete the document or the ingested folder of this name, and return whether there was one."""
        return await self._library.delete(str(source))

    async def search(
        self, query: str, *, limit: int | None = None, request: Request | None = None
    ) -> list[Retrievable]:
        """Return the best passages for `query`. Each has its label as `id`. In a tool or a hook, pass the `request`."""
        if not isinstance(query, str):
            raise OptionsError(f"`query` must be a string, not {type(query).__name__}.")
        _check_range("limit", limit := self._limit if limit is None else limit)
        await self._embed_missing(request, _show_progress)
        hits = await self._index.search(self._library.collection, query, limit, request)
        await self._library.check_declared()
        return list(dict.fromkeys(to_passage(hit, self._trust_tier) for hit in hits))

    async def _search_for_model(self, query: str, context: ToolContext[Any]) -> str:
        return format_result(await self.search(query, request=context.request))

    @hookimpl
    def provide_tools(self) -> list[Tool]:
        return [self._tool] if self._mode == "tool" else []

    @hookimpl
    async def provide_instructions(self, request: Request) -> list[str]:
        if self._mode == "bucket":
            await self._fill_bucket(request)
            return [_CITE]
        is_offered = any(each.name == self._tool.name for each in request.tools)
        return [f"Use {self._tool.name} before you answer a question. {_CITE}"] if is_offered else []

    async def _fill_bucket(self, request: Request) -> None:
        """Replace this plugin's passages in the bucket, once for each prompt. The note says which they are."""
        conversation = request.conversation
        messages = (entry for entry in reversed(conversation.entries) if isinstance(entry, Message))
        prompt = next((each for each in messages if each.role == "user" and each.kind == "text"), None)
        note = conversation.notes.get(self._note, {"prompt": None, "labels": []})
        if prompt is None or prompt.key == note["prompt"]:
            return
        passages = await self.search(prompt.text, request=request)
        others = [each for each in conversation.retrievables if each.id not in note["labels"]]
        conversation.retrievables[:] = [*others, *(attrs.evolve(each, after=prompt.key) for each in passages)]
        conversation.notes[self._note] = {"prompt": prompt.key, "labels": [each.id for each in passages]}

    @hookimpl
    async def prepare_entry(self, request: Request, proceed: Proceed) -> Entry:
        prepared: Entry = await proceed()
        if isinstance(prepared, Message) and prepared.role == "assistant":
            return add_citations(prepared, request.conversation, self._tool.name)
        return prepared


def _check_range(name: str, value: object) -> None:
    low, high = _RANGES[name]
    if type(value) is not int or not low <= value <= high:
        raise OptionsError(f"`{name}` must be a whole number from {low} to {high}, not {value!r:.80}.")


def _check_paths(name: str, paths: Sequence[Any]) -> list[Path]:
    for path in paths:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise OptionsError(f"`{name}` must be paths of files or folders, not {path!r:.80}.")
    return [Path(path).expanduser().absolute() for path in paths]


def _show_progress(stage: str, done: int, total: int) -> None:
    line = f"{stage} documents: {done:,} of {total:,}"
    _log.info(line)
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"\r{line}", end="\n" if done == total else "", file=sys.stderr, flush=True)


def _log_problems(report: IngestReport) -> None:
    for source, problem in report.problems.items():
        _log.warning("The document %r %s.", source, problem)
    if report.skipped and (report.updated or not report.unchanged):  # An index that is up to date has said so before.
        source, reason = next(iter(report.skipped.items()))
        _log.warning("Files left out of the documents: %d. The first, %r, %s.", len(report.skipped), source, reason)
    elif not (report.updated or report.unchanged or report.problems):
        _log.warning("No documents were found to ingest.")
