"""The protocol of a conversation store, and the writer that keeps a conversation in one."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from adk_core.conversation import codec
from adk_core.conversation.codec import Document
from adk_core.errors import ConflictError


class ConversationStore(Protocol):
    """Keeps, for each conversation id, a list of text records that only ever grows."""

    async def load(self, conversation_id: str) -> Sequence[str]:
        """All of a conversation's records in order; none if the id is new."""

    async def append(self, conversation_id: str, position: int, record: str) -> None:
        """Add a record, atomically and durably. Raises `ConflictError` unless `position` records precede it."""

    async def list(self) -> Sequence[str]:
        """The ids of the stored conversations."""


class Journal:
    """Remembers what the store has, so that a save writes only what is new."""

    def __init__(self, store: ConversationStore, conversation_id: str, records: int, entries: int, notes: Document):
        self.store = store
        self.conversation_id = conversation_id
        self.lock = asyncio.Lock()
        self.entries = entries
        self._records = records
        self._notes = notes
        self._conflict: str | None = None  # Once out of date, always out of date.

    async def write(self, entries: list[object], notes: Document) -> None:
        """Write the new `entries`, and whatever differs in `notes`, as one record."""
        if self._conflict is not None:
            raise ConflictError(self._conflict)
        old = self._notes
        change = Document(
            entries=entries,
            memories=None if notes.memories == old.memories else notes.memories,
            retrievables=None if notes.retrievables == old.retrievables else notes.retrievables,
            refused_reasoning=notes.refused_reasoning[len(old.refused_reasoning) :],
            open_calls=None if notes.open_calls == old.open_calls else notes.open_calls,
        )
        if change != Document():
            try:
                await self.store.append(self.conversation_id, self._records, codec.write(change))
            except ConflictError as error:
                self._conflict = str(error)
                raise
            self._records += 1
            self.entries += len(entries)
            self._notes = notes
