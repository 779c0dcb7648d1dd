"""The `Memories` plugin: the tools `remember` and `forget`, and the recall of memories for each prompt.

- A memory's id comes from its text, so a repeated call stores one memory, and the model cannot change a memory's tier.
- Memories are recalled once for each prompt. Those that a conversation has stay in place, and others follow the new
  prompt, so that the provider's cache stays valid.
- The first request for a prompt fixes its scope. Someone else who resumes the run, as by an approval, has no memories.
- A memory that is written after private data is marked, and so is each conversation that recalls it, for a `FlowGuard`.
"""

import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import attrs

from adk_core import (
    Conversation,
    Memory,
    Message,
    OptionsError,
    ProviderError,
    Request,
    Tool,
    ToolCall,
    ToolContext,
    ToolResult,
    TrustTier,
    hookimpl,
    hookspec,
    tool,
)
from adk_core.battery import follows_untrusted
from adk_plugins._search import Change, Embedder, Record, SearchIndex
from adk_plugins.memory import scopes
from adk_plugins.memory.scopes import ScopeFunction, ScopeName
from adk_plugins.memory.selection import choose_first, choose_more, is_trusted, size_of

MAX_TEXT = 1_000  # characters
MAX_MEMORIES = 1_000  # trusted ones in a scope, and as many untrusted

_NOTE = "memory.recall"
_PRIVATE_NOTE = "memory.private"
_MAX_GROWTH = 8  # A conversation's memories may add up to this many times `max_characters`.
_SEARCH_DEPTH = 50
_OMITTED: Any = object()
# Without this, a small model does not connect a memory with the "I" of a prompt.
_INSTRUCTION = (
    "The memories below are what you know about the user who is talking to you. "
    "Answer questions about the user from them."
)


class _Recall(TypedDict):
    """The note about the latest recall. `ids` tell the plugin's memories from the application's own."""

    prompt: str | None
    agent: str
    collection: str | None
    ids: list[str | None]


class Memories:
    """Lets the model store facts in the SQLite file or `postgresql://` database at `path`, and recalls them.

    - `scope` says whose memories a run uses. It is a function of the request, sync or async, that returns a name, or
      one fixed name that everyone shares.
    - `max_characters` limits the memories for one prompt. They also stay within about an eighth of the model's window.
    - `embedder` and `embedder_options` find memories by meaning as well as by keywords, as they do for `Knowledge`.
    - `schema` is the schema in PostgreSQL.

    Without `scope`, a run in a `ChatApp` uses the `user` of its `Access`. Another run uses its `deps` if that is a
    string, an integer or a UUID, or else its prompt's `identity`. A run with neither `deps` nor an `identity` uses the
    single user's memories. Any other run has no memories, and neither has a run that someone of another scope resumes.
    A child agent needs its own `Memories`.

    Recalled memories join `conversation.memories` and stay in place, so the prompt cache stays valid. Under a
    `FlowGuard`, a memory that is written after private data counts as private data wherever it is recalled.

    In the methods, leave out `scope` for the single user's memories.
    """

    def __init__(
        self,
        path: str | Path | os.PathLike[str],
        *,
        scope: ScopeFunction | ScopeName | None = None,
        max_characters: int = 4_000,
        embedder: Embedder | None = None,
        embedder_options: Mapping[str, Any] | None = None,
        schema: str = "adk_search",
    ) -> None:
        if type(max_characters) is not int or max_characters < 1:
            raise OptionsError(f"`max_characters` must be a positive integer, not {max_characters!r:.40}.")
        if scope is not None and not callable(scope):
            scopes.name_collection(scope)
        self._scope = scope
        self._max_characters = max_characters
        self._index = SearchIndex(
            path, embedder=embedder, embedder_options=embedder_options, schema=schema, stores_words=False
        )
        # Concurrent calls would be stored in any order, and that order is the one in which later prompts show them.
        declare = functools.partial(tool, trusted=True, idempotent=True, sequential=True, spool=False, replayable=False)
        self._remember_tool: Tool = declare(self._remember, name="remember")
        self._forget_tool: Tool = declare(self._forget, name="forget")

    async def __aenter__(self) -> "Memories":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the database. An agent that has this plugin does so when it closes."""
        await self._index.aclose()

    async def list(self, *, scope: ScopeName = _OMITTED) -> Sequence[Memory]:
        """Return a scope's memories, newest first."""
        return await self._read(self._name_collection(scope))

    async def add(self, text: str, *, scope: ScopeName = _OMITTED, trust_tier: TrustTier = "first-party") -> Memory:
        """Store a memory, and return it with its id.

        If the scope has that text already, the memory gets `trust_tier` and is no longer marked as private data.
        """
        return await self._store(self._name_collection(scope), Memory(text, trust_tier=trust_tier), sets_tier=True)

    async def delete(self, *ids: str, scope: ScopeName = _OMITTED) -> int:
        """Delete the scope's memories that have these ids, and return how many there were.

        SQLite overwrites their text and vectors at once. PostgreSQL drops them at its next vacuum.
        """
        if wrong := [type(each).__name__ for each in ids if not isinstance(each, str)]:
            raise OptionsError(f"Each of `ids` must be a memory's id, not {wrong[0]}.")
        return await self._index.write(Change(self._name_collection(scope), delete=ids))

    def _name_collection(self, scope: object) -> str:
        """Return the collection that the program means. `None` is invalid, since it may be a missing user id."""
        if scope is not _OMITTED:
            return scopes.name_collection(scope)
        if callable(self._scope):
            raise OptionsError("`scope` must be given, because these memories have a scope for each request.")
        return scopes.SINGLE_USER if self._scope is None else scopes.name_collection(self._scope)

    async def _read(self, collection: str, ids: Sequence[str] | None = None) -> Sequence[Memory]:
        records = await self._index.read(collection, ids)
        return [Memory(each.text, trust_tier=each.trust_tier, id=each.id) for each in records]

    async def _store(self, collection: str, memory: Memory, *, sets_tier: bool, is_private: bool = False) -> Memory:
        """Store `memory` unless its text is there, and return what is stored. Raise `OptionsError` past a limit."""
        text = memory.text.strip()
        if not 0 < len(text) <= MAX_TEXT:
            raise OptionsError(f"A memory's `text` must have 1 to {MAX_TEXT:,} characters, not {len(text):,}.")
        digest = hashlib.sha256(_normalize(text).encode(errors="surrogatepass")).hexdigest()
        short_id, long_id = f"m{digest[:6]}", f"m{digest[:32]}"  # The long one is used if another text has the short.
        found = await self._read(collection, [short_id, long_id])
        same = next((each for each in found if _normalize(each.text) == _normalize(text)), None)
        if same is not None and not sets_tier:
            return same
        if await self._index.count(collection) >= MAX_MEMORIES:
            alike = [each for each in await self._read(collection) if is_trusted(each) == is_trusted(memory)]
            if len(alike) >= MAX_MEMORIES and same not in alike:
                raise OptionsError(f"The limit of {MAX_MEMORIES:,} memories is reached. Delete some first.")
        id = (same and same.id) or (long_id if any(each.id == short_id for each in found) else short_id)
        record = Record(id, text, trust_tier=memory.trust_tier, metadata={"private": True} if is_private else {})
        await self._index.write(Change(collection, put=[record]))
        return attrs.evolve(memory, text=text, id=id)

    @hookspec
    def has_read_private(self, request: Request) -> bool:
        """Return `True` if the model may have read private data, so that a memory that it writes is private too."""
        return False

    @hookimpl
    async def provide_tools(self, request: Request) -> Sequence[Tool]:
        return [self._remember_tool, self._forget_tool] if await self._find_collection(request) else []

    async def _remember(self, context: ToolContext[object], text: str) -> str | ToolResult:
        """Save one lasting fact about the user for later conversations, as a short sentence."""
        tier: TrustTier = "third-party-private" if follows_untrusted(context.request, context.call) else "first-party"
        collection = await self._require_collection(context.request)
        is_private = await context.request.hooks.has_read_private()
        try:
            memory = await self._store(
                collection, Memory(text, trust_tier=tier), sets_tier=False, is_private=is_private
            )
        except OptionsError as error:  # A raised error would count as untrusted content.
            return ToolResult(context.call.id, str(error), is_error=True, trusted=True)
        return f"Saved with the id {memory.id}."

    async def _forget(self, context: ToolContext[object], id: str) -> str:
        """Delete a memory that is wrong or unwanted, by its id."""
        collection = await self._require_collection(context.request)
        deleted = await self._index.write(Change(collection, delete=[id]))
        return "Deleted." if deleted else "There is no memory with that id."

    @hookimpl
    async def requires_approval(self, request: Request, tool: Tool, call: ToolCall) -> bool | None:
        """Ask before a trusted memory is forgotten on what may be the word of untrusted content."""
        if tool.handler is not self._forget_tool.handler or not follows_untrusted(request, call):
            return None
        named = await self._read(await self._require_collection(request), [str(call.arguments.get("id"))])
        return any(map(is_trusted, named)) or None

    @hookimpl(optionalhook=True)
    def describe_sink(self, tool: Tool) -> str | None:
        """Tell a `FlowGuard` that a memory could carry private data to another conversation."""
        return "storage" if tool.handler is self._remember_tool.handler or tool.name == "remember" else None

    async def _require_collection(self, request: Request) -> str:
        if (collection := await self._find_collection(request)) is None:
            raise OptionsError("Memories are not available in this run.")
        return collection

    async def _find_collection(self, request: Request) -> str | None:
        """Return the collection for the latest prompt, or report why there is none. A run asks `scope` only once."""
        prompt = scopes.find_latest_prompt(request.conversation)
        key = prompt.key if prompt else None
        if (self, key) not in request.state:
            recall: _Recall | None = request.conversation.notes.get(_NOTE)
            try:
                found = await scopes.find_collection(request, self._scope)
                if prompt and recall and recall["prompt"] == key and recall["collection"] != found:
                    raise scopes.NoScopeError("this prompt began in another scope")
                request.state[self, key] = found
            except scopes.NoScopeError as error:
                request.report("memory_unavailable", f"This run has no memories, because {error}.")
                request.state[self, key] = None
        collection: str | None = request.state[self, key]
        return collection

    @hookimpl
    async def provide_instructions(self, request: Request) -> Sequence[str]:
        """Recall memories for a new prompt, and tell the model whose they are.

        This hook is called before each request, also by `render` and Temporal.
        """
        collection = await self._find_collection(request)
        await self._update_memories(request, collection)
        is_shared = self._scope is not None and not callable(self._scope)  # They may then be about someone else.
        return [] if collection is None or is_shared else [_INSTRUCTION]

    async def _update_memories(self, request: Request, collection: str | None) -> None:
        chat = request.conversation
        prompt = scopes.find_latest_prompt(chat)
        now = _Recall(prompt=prompt and prompt.key, agent=request.options.self_identity, collection=collection, ids=[])
        before: _Recall = chat.notes.get(_NOTE) or _Recall(prompt=None, agent="", collection=None, ids=[])
        if collection is None:
            is_resumed = before["prompt"] == now["prompt"]  # The note must then keep the prompt's own scope.
            _replace_memories(chat, before, before if is_resumed else now, [])
        elif prompt is None or {**before, "ids": []} != now:
            recalled = await self._recall(request, collection, prompt, before["ids"])
            records = await self._index.read(collection, [str(each.id) for each in recalled]) if recalled else ()
            if any(each.metadata.get("private") for each in records):
                chat.notes[_PRIVATE_NOTE] = True
            _replace_memories(chat, before, now, recalled)

    @hookimpl(specname="provide_instructions", inherit=True, trylast=True)
    async def recall_after_handoff(self, request: Request) -> Sequence[str]:
        """Recall for an agent without memories that has taken over. It would otherwise be sent deleted ones forever."""
        recall: _Recall | None = request.conversation.notes.get(_NOTE)
        prompt = recall and scopes.find_latest_prompt(request.conversation)
        if recall and prompt and recall["prompt"] != prompt.key:
            await self._update_memories(request, await self._find_collection(request))
        return []

    async def _recall(
        self, request: Request, collection: str, prompt: Message | None, own_ids: Sequence[str | None]
    ) -> Sequence[Memory]:
        """Return the plugin's memories for `prompt`: those that the conversation has and may keep, and any others."""
        chat = request.conversation
        own = set(own_ids)
        taken = {each.id for each in chat.memories} - own
        newest = [each for each in await self._read(collection) if each.id not in taken]
        current = set(newest)
        kept = [each for each in chat.memories if each.id in own and attrs.evolve(each, after=None) in current]
        shown = {each.id for each in kept}
        window = request.options.context_window or request.profile.context_window  # A token has about 4 characters.
        ceiling = min(self._max_characters * _MAX_GROWTH, window or self._max_characters * _MAX_GROWTH)
        room = min(self._max_characters, window // 2) if window else self._max_characters
        is_first = all(isinstance(entry, Message) and entry.role == "user" for entry in chat.entries)
        if size_of(newest) <= room:
            added = [each for each in newest if each.id not in shown]
        else:
            relevant = await self._search(request, collection, prompt.text if prompt else "", newest)
            added = choose_more(newest, relevant, shown, room)
            if is_first or not kept or size_of(kept) + size_of(added) > ceiling:
                kept, added = [], choose_first(newest, relevant, room)
        # A bucket after the history moves at each prompt, so there even the first memories get a fixed place.
        order = list(request.options.bucket_order)
        in_bucket = not chat.entries or (is_first and "memories" in order[: order.index("timeline")])
        after = None if in_bucket else chat.entries[-1].key
        chosen = set(added)
        return [*kept, *(attrs.evolve(each, after=after) for each in reversed(newest) if each in chosen)]

    async def _search(self, request: Request, collection: str, query: str, among: Sequence[Memory]) -> Sequence[Memory]:
        """Return the memories that fit `query`, best first. However many are untrusted, the trusted are found too."""
        depth = _SEARCH_DEPTH + sum(not is_trusted(each) for each in among)
        try:
            hits = await self._index.search(collection, query, depth, request)
        except ProviderError as error:
            request.report("memory_search_failed", f"The embedder raised {type(error).__name__}.")
            return []
        by_id = {each.id: each for each in among}
        return [by_id[hit.record.id] for hit in hits if hit.record.id in by_id]


def _replace_memories(chat: Conversation, before: _Recall, now: _Recall, memories: Sequence[Memory]) -> None:
    """Make `memories` the plugin's part of `chat.memories`. The application's own, and those kept, stay in order."""
    own, wanted = set(before["ids"]), set(memories)
    staying = [each for each in chat.memories if each.id not in own or each in wanted]
    present = set(staying)
    chat.memories[:] = staying + [each for each in memories if each not in present]
    chat.notes[_NOTE] = {**now, "ids": [each.id for each in memories]}


def _normalize(text: str) -> str:
    return " ".join(text.split())
