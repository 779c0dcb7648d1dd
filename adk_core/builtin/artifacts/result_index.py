"""An index of a conversation's tool results and their sizes, which is extended by each step's new entries.

It holds only what follows from the entries, so every process builds the same one. A *place* is an index into
`conversation.entries`. A *position* also counts the entries that a recent copy omits. Sizes are in bytes.
"""

import re
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from adk_core import Artifact, Entry, Media, Message, Request, Thought, ToolCall, ToolResult
from adk_core.battery import conversation_cache, json_text, unbind_thought

RESULT_ID = re.compile(r"art_\d+_[0-9a-f]{4}")

_MIN_SIZE = 1_000  # A smaller result is not worth the step that it takes to read it again.
_PLACEHOLDER_SIZE = 80
_FRAMING_SIZE = 40  # the role, markers and envelope around an entry
_MEDIA_SIZE = 5_600  # about as many tokens as an image has
_HANDLE_SIZE = 1_000


class IndexedResult(NamedTuple):
    """A result that plugins allow to be cleared, with its call and its id as an artifact."""

    id: str
    place: int
    call_position: int
    call: ToolCall
    result: ToolResult


class View(NamedTuple):
    """A conversation's entries with old results cleared. `replacements` has the new ones by the old one's `id`."""

    ends: tuple[int, int]
    entries: list[Entry]
    replacements: dict[int, Entry]


class ResultIndex:
    """The results among `entries`, with running totals from which a step can price a batch without reading them."""

    def __init__(self) -> None:
        self.entries: Sequence[Entry] = ()
        self.results: dict[str, IndexedResult] = {}  # by id
        self.response_places: list[int] = []  # where each response of the model begins
        self._protected: dict[str, list[int]] = {}  # by tool, the places of the results that may not be cleared
        self._open_calls: dict[str, tuple[ToolCall, int]] = {}  # by key, each with its position
        self._sizes = [0]  # the total size before each place
        # The results that are large enough to clear, with the totals before each of them.
        self._large: list[IndexedResult] = []
        self._savings = [0]
        self._weighted_savings = [0]  # each saving times the number of responses before its result
        self._view: View | None = None

    def is_prefix_of(self, entries: Sequence[Entry]) -> bool:
        """Return whether `entries` only add to the indexed ones. After a rewind, they do not."""
        count = len(self.entries)
        return count <= len(entries) and (not count or entries[count - 1] is self.entries[-1])

    async def extend(self, request: Request) -> None:
        """Add the entries of the request's conversation that are not yet indexed."""
        entries = request.conversation.entries
        for place in range(len(self.entries), len(entries)):
            entry = entries[place]
            size = _measure(entry)
            self._sizes.append(self._sizes[-1] + _FRAMING_SIZE + size)
            if isinstance(entry, ToolResult):
                await self._add_result(request, entry, place, size)
                continue
            if isinstance(entry, ToolCall):
                self._open_calls[entry.key] = entry, request.conversation.timeline.position_of(place)
            if _is_from_model(entry):
                previous = entries[place - 1]
                if not place or not _is_from_model(previous) or previous.response_key != entry.response_key:
                    self.response_places.append(place)
        self.entries = entries

    async def _add_result(self, request: Request, result: ToolResult, place: int, size: int) -> None:
        keys = [result.call_key]
        if result.call_key is None:
            keys = [key for key, (call, _) in self._open_calls.items() if call.id == result.call_id]
        if len(keys) != 1 or keys[0] not in self._open_calls:
            return
        call, position = self._open_calls.pop(keys[0])
        if await request.hooks.should_keep_result(result=result, call=call):
            self._protected.setdefault(call.name, []).append(place)
            return
        # The checksum keeps the model from reading a result that it was never shown by guessing a position.
        checksum = zlib.crc32(f"{call.name} {call.arguments!a}".encode(errors="replace")) & 0xFFFF
        indexed = IndexedResult(f"art_{position}_{checksum:04x}", place, position, call, result)
        self.results[indexed.id] = indexed
        if size >= _MIN_SIZE and not any(isinstance(part, Artifact) for part in result.parts):
            saving = size - _PLACEHOLDER_SIZE
            self._large.append(indexed)
            self._savings.append(self._savings[-1] + saving)
            self._weighted_savings.append(self._weighted_savings[-1] + saving * len(self.response_places))

    def _count_large_before(self, place: int) -> int:
        return bisect_left(self._large, place, key=lambda each: each.place)

    def first_large_from(self, place: int) -> int:
        """Return the place of the first large result at or after `place`. There must be one."""
        return self._large[self._count_large_before(place)].place

    def size(self, start: int, end: int) -> int:
        """Return the size of the entries from `start` up to `end`, with nothing cleared."""
        return self._sizes[end] - self._sizes[start]

    def saving(self, start: int, end: int) -> int:
        """Return how much smaller the entries from `start` up to `end` are once their results are cleared."""
        return self._savings[self._count_large_before(end)] - self._savings[self._count_large_before(start)]

    def forgone_saving(self, start: int, end: int) -> int:
        """Return the sum of each saving from `start` up to `end`, times the responses between its result and `end`."""
        first, last = self._count_large_before(start), self._count_large_before(end)
        weighted = self._weighted_savings[last] - self._weighted_savings[first]
        return self.saving(start, end) * bisect_left(self.response_places, end) - weighted

    def protected_tools(self, start: int, end: int) -> frozenset[str]:
        """Return the names of the tools that have a result from `start` up to `end` which may not be cleared."""
        places = self._protected
        return frozenset(name for name in places if bisect_left(places[name], start) < bisect_left(places[name], end))

    def view(self, cut: int, made_at: int) -> View:
        """Return the entries with a placeholder for each large result before `cut`.

        The thoughts before `made_at` were written when less was cleared, so they are freed from their prefix. The
        entries are the same objects from step to step, which the render cache needs.
        """
        if self._view is None or self._view.ends != (cut, made_at):
            cleared = self._large[: self._count_large_before(cut)]
            replacements: dict[int, Entry] = {id(each.result): _make_placeholder(each) for each in cleared}
            thoughts = (entry for entry in self.entries[:made_at] if isinstance(entry, Thought))
            replacements |= {id(thought): unbind_thought(thought) for thought in thoughts}
            self._view = View((cut, made_at), [], replacements)
        view = self._view
        view.entries.extend([view.replacements.get(id(entry), entry) for entry in self.entries[len(view.entries) :]])
        return view


async def index_results(request: Request) -> ResultIndex:
    """Return the index of the request's conversation, brought up to date."""
    conversation = request.conversation
    cache = conversation_cache(request, _IndexCache)
    # The index leaves the cache while it is extended, so that a failure or another task cannot see half a change.
    index = cache.pop(conversation.timeline.omitted_entries, None)
    if index is None or not index.is_prefix_of(conversation.entries):
        index = ResultIndex()
    await index.extend(request)
    cache.clear()
    cache[conversation.timeline.omitted_entries] = index
    return index


class _IndexCache(dict[int, ResultIndex]):
    """A conversation's latest index, under the number of entries that its copy omitted."""


def _make_placeholder(indexed: IndexedResult) -> ToolResult:
    return attrs.evolve(indexed.result, content=f"Cleared. To see it, call artifact_read with {indexed.id}")


def _is_from_model(entry: Entry) -> bool:
    return not isinstance(entry, ToolResult) and not (isinstance(entry, Message) and entry.role == "user")


def _measure(entry: Entry) -> int:
    """Return about how many bytes of text an entry amounts to in a request."""
    if isinstance(entry, ToolResult):
        return sum(map(_measure_part, entry.parts))
    if isinstance(entry, Message):
        return _measure_part(entry.text) + _MEDIA_SIZE * len(entry.attachments)
    if isinstance(entry, ToolCall):
        return _measure_part(entry.name + json_text(entry.arguments))
    if isinstance(entry, Thought):
        return max(_measure_part(entry.text), len(json_text((entry.payload or {}).get("item"))))
    return len(json_text(entry.data))


def _measure_part(part: str | Media | Artifact) -> int:
    if isinstance(part, str):
        return len(part) if part.isascii() else len(part.encode("utf-8", "surrogatepass"))
    return _MEDIA_SIZE if isinstance(part, Media) else _HANDLE_SIZE
