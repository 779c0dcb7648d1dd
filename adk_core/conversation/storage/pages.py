"""Reads a stored conversation backwards, one page at a time, without the records before that page.

A cursor is the position of a record, and the number of entries to pass over from the end of that record. A rewind that
is met on the way adds the entries that it took back to that number. A child may save its work after later messages
from the user, so a cursor begins at the newest record that has work for a call on an earlier page.
"""

import re
from collections.abc import Mapping, Sequence

from adk_core import limits
from adk_core.conversation.artifact import Artifact
from adk_core.conversation.entries import Entry, Message, ToolResult
from adk_core.conversation.revisions import RevisedValues
from adk_core.conversation.storage import codec
from adk_core.conversation.storage.codec import ChildChange, Document
from adk_core.conversation.storage.loading import run_decoder
from adk_core.conversation.storage.protocol import ConversationStore, load_before
from adk_core.conversation.storage.stored_media import media_from
from adk_core.conversation.timeline import Timeline
from adk_core.conversation.usage import Charge
from adk_core.errors import ConversationError

_CURSOR = re.compile(r"([0-9]{1,18})\.([0-9]{1,18})")
_LONGEST_PAGE = 10  # times its limit, after which a page begins in the middle of a turn
_RECORDS_PER_READ = (8, 256)  # at first, and at most
_ENTRIES_PER_SEARCH = 200


async def read_page(
    store: ConversationStore, conversation_id: str, cursor: str | None, limit: int
) -> tuple[Document, str | None]:
    """Return the page before `cursor` with its children and charges, and the cursor of the page before it, if any."""
    if type(limit) is not int or limit < 1:
        raise ConversationError(f"`limit` must be a whole number from 1, not {limit!r:.40}.")
    end, skip = None, 0
    if cursor is not None:
        if not isinstance(cursor, str) or not (match := _CURSOR.fullmatch(cursor)):
            raise ConversationError(f"`before` must be the `earlier` of a page, or None, not {cursor!r:.60}.")
        end, skip = int(match[1]) + 1, int(match[2])
    page = _PageReader(limit, skip)
    count, most = _RECORDS_PER_READ
    while end != 0 and page.cursor is None:
        end, records = await load_before(store, conversation_id, end, count)
        is_large = sum(map(len, records)) > limits.BYTES_DECODED_ON_LOOP
        await run_decoder(lambda: page.read(end, records), is_large=is_large)  # noqa: B023
        count = min(2 * count, most)
    return page.to_document(), page.cursor


async def find_artifacts(
    store: ConversationStore, conversation_id: str, records: int, timeline: Timeline, artifact_id: str
) -> Mapping[str, tuple[Artifact, ToolResult]]:
    """Return the artifacts of `timeline`, with as many omitted ones as it takes to reach `artifact_id`.

    `records` is the number of records that the timeline's copy has loaded or saved.
    """
    found, first = timeline.artifacts, timeline.first_artifact_result
    cursor = f"{records - 1}.0" if first and timeline.omitted_entries else None
    while cursor and not any(artifact_id in (each.id, each.short_id) for each, _ in found.values()):
        with media_from(store, conversation_id):
            page, cursor = await read_page(store, conversation_id, cursor, _ENTRIES_PER_SEARCH)
        earlier = Timeline(RevisedValues())
        earlier.extend(page.entries)
        found = earlier.artifacts | found
        cursor = None if any(entry.key == first for entry in page.entries) else cursor
    return found


class _PageReader:
    """Collects one page, newest first. `cursor` is set once the page is full and an earlier entry has been seen."""

    def __init__(self, limit: int, skip: int) -> None:
        self.cursor: str | None = None
        self._limit = limit
        self._skip = skip
        self._entries: list[Entry] = []
        self._children: list[ChildChange] = []
        self._charges: list[Charge] = []
        # For each child whose call has not been met: its newest record, and the entries to pass over from there,
        # less those of this page. The newest child comes first.
        self._unplaced: dict[str, tuple[int, int]] = {}

    def read(self, first: int, records: Sequence[str]) -> None:
        """Read `records`, which begin at the position `first`, from the last until the page is full."""
        for position in reversed(range(first, first + len(records))):
            if self.cursor is None and not codec.is_snapshot(records[position - first]):
                self._read_record(position, records[position - first])

    def _read_record(self, position: int, record: str) -> None:
        change, unread = codec.read_without_entries(record)
        self._children += reversed(change.children)
        self._charges += reversed(change.charges)
        here = position, self._skip - len(self._entries)
        for child in change.children:
            self._unplaced.setdefault(child.call, here)
        unskipped = len(unread) - self._skip
        for index in reversed(range(len(unread) if self._unplaced else unskipped)):
            entry = codec.read_entry(unread[index], f"$.entries[{index}]")
            if index < unskipped:
                if self._ends_after(entry):
                    start, skip = next(iter(self._unplaced.values()), here)
                    self.cursor = f"{start}.{skip + len(self._entries)}"
                    return
                self._entries.append(entry)
            self._unplaced.pop(entry.key, None)
        self._skip = max(self._skip - len(unread), 0) + (change.rewind.entries if change.rewind else 0)

    def _ends_after(self, earlier: Entry) -> bool:
        """Return whether the page is full without the entry that comes before it."""
        if len(self._entries) < self._limit:
            return False
        first = self._entries[-1]
        if isinstance(first, Message) and first.role == "user" and first.kind != "correction":
            return True
        begins_response = first.response_key is None or first.response_key != earlier.response_key
        return len(self._entries) >= self._limit * _LONGEST_PAGE and begins_response and type(first) is not ToolResult

    def to_document(self) -> Document:
        keys = {key for entry in self._entries for key in (entry.key, entry.response_key) if key}
        return Document(
            entries=self._entries[::-1],
            children=[each for each in reversed(self._children) if each.call in keys],
            charges=[charge for charge in reversed(self._charges) if charge.key in keys],
        )
