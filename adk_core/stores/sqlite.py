"""`SQLiteStore`, which stores conversations and artifacts in one SQLite file. See `docs/stored-formats.md`.

Every row has a checksum that is verified when it is read. The helper modules that need `sqlite3` are imported on first
use, because Python can be built without it and `import adk_core` must still work there.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import zlib
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

import attrs

from adk_core._util.protected_paths import protect_path
from adk_core.conversation import Artifact, SpoolStore
from adk_core.conversation.storage.protocol import (
    SavedConversation,
    artifacts_named,
    changed_by_another,
    check_id,
    check_page,
    check_position,
    check_recent_page,
    media_named,
)
from adk_core.errors import StoreError
from adk_core.stores import claims
from adk_core.stores.sqlite_chunks import CHUNK, add_media, read_media, verify_rows, write_chunks
from adk_core.stores.watching import Watchers

if TYPE_CHECKING:
    from sqlite3 import Connection

    from adk_core.stores.sqlite_thread import Database

_ANY_POSITION = -(2**63)  # A full load starts here, so that it notices a row whose position is damaged.
_CHECK_SECONDS = 0.1  # how often watched conversations are checked for the changes of other processes


async def _read_last_rows(database: "Database", conversation_ids: Sequence[str]) -> Mapping[str, object]:
    """Return where each conversation's last record is. Rows are never removed, so a new record has a new row id."""
    query = "SELECT rowid, position FROM records WHERE conversation = ? ORDER BY position DESC LIMIT 1"
    return await database.read(lambda db: {name: db.execute(query, (name,)).fetchall() for name in conversation_ids})


class SQLiteStore:
    """A `ConversationStore` in the file at `path`, which several processes on one machine may share.

    `async with` opens and closes the store. Pass its `spool` as the option `spool_store` to store artifacts there too.
    Threads, event loops and forked processes may share a store. A write waits up to 30 seconds for another's lock.

    A damaged file raises `StoreError` and is left as it is. Do not delete the files `<path>-wal` and `<path>-claims`:
    the first holds the latest saves, and the second holds the claims. Another program may read the database at any
    time, but should write to it only while no store is open. Where Python has no `fcntl.F_OFD_SETLK`, as on the BSDs,
    other code in this process must not open these files, because closing them would release the store's locks.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from adk_core.stores.sqlite_thread import Database

        if os.fspath(path) in ("", ":memory:"):
            raise StoreError("An SQLiteStore needs a file. A plain Conversation is already kept in memory.")
        protect_path(path, private=True)
        self._database = Database(Path(path).absolute())
        self.spool: SpoolStore = _SQLiteSpool(self._database)
        self._watchers = Watchers(functools.partial(_read_last_rows, self._database), _CHECK_SECONDS)

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self._database.path)!r})"

    async def __aenter__(self) -> Self:
        try:
            await self._database.read(lambda _: None)
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._database.close()

    @contextlib.asynccontextmanager
    async def claim(self, conversation_id: str) -> AsyncIterator[int]:
        """Claim the conversation across all processes, and yield its number of records.

        Raise `ConflictError` if it is already claimed.
        """
        query = "SELECT coalesce(max(position) + 1, 0) FROM records WHERE conversation = ?"
        async with self._database.in_use():
            with claims.hold_claim(self._database.path, conversation_id):
                yield await self._database.read(lambda db: db.execute(query, (conversation_id,)).fetchone()[0])

    @contextlib.asynccontextmanager
    async def watch(self, conversation_id: str) -> AsyncIterator[asyncio.Event]:
        """Yield an event that is set when the conversation is saved or deleted. See `watch_conversation`."""
        async with self._database.in_use(), self._watchers.watch(conversation_id) as changed:
            yield changed

    async def load(self, conversation_id: str) -> Sequence[str]:
        return await self.load_from(conversation_id, 0)

    async def load_from(self, conversation_id: str, position: int) -> Sequence[str]:
        """Return the conversation's records, skipping the first `position` of them."""
        check_position(position)

        def load(connection: "Connection") -> Sequence[str]:
            query = (
                "SELECT position, checksum, record FROM records"
                " WHERE conversation = ? AND position >= ? ORDER BY position"
            )
            rows = connection.execute(query, (conversation_id, position or _ANY_POSITION)).fetchall()
            what = f"The conversation {conversation_id!r} in {self!r}"
            return [data.decode() for data in verify_rows(rows, position, what)]

        return await self._database.read(load)

    async def load_before(self, conversation_id: str, position: int | None, limit: int) -> tuple[int, Sequence[str]]:
        """Read the last `limit` records before `position`, or before the end. Return the first's position, and them."""
        check_position(limit)
        check_position(end := 2**63 - 1 if position is None else position)

        def load(connection: "Connection") -> tuple[int, Sequence[str]]:
            query = (
                "SELECT position, checksum, record FROM records"
                " WHERE conversation = ? AND position < ? ORDER BY position DESC LIMIT ?"
            )
            rows = connection.execute(query, (conversation_id, end, limit)).fetchall()[::-1]
            first = max(int(rows[0][0]), 0) if rows and len(rows) == limit else 0
            what = f"The conversation {conversation_id!r} in {self!r}"
            return first, [data.decode() for data in verify_rows(rows, first, what)]

        return await self._database.read(load)

    async def append(self, conversation_id: str, position: int, record: str) -> None:
        await self.append_with_media(conversation_id, position, record, {})

    async def append_with_media(
        self, conversation_id: str, position: int, record: str, media: Mapping[str, bytes]
    ) -> None:
        """Add a record together with the media that it names. `media` has the bytes by digest."""
        from adk_core.stores import sqlite_recent, sqlite_schema

        def append(connection: "Connection") -> int:
            sqlite_schema.upgrade(connection)
            data = record.encode()
            statement = (
                "INSERT INTO records SELECT :id, :position, :checksum, :data"
                " WHERE :position = (SELECT coalesce(max(position) + 1, 0) FROM records WHERE conversation = :id)"
            )
            values = {"id": conversation_id, "position": position, "checksum": zlib.crc32(data), "data": data}
            added = connection.execute(statement, values).rowcount
            if added:
                named = artifacts_named(record) | add_media(connection, media_named(record), media)
                sqlite_schema.record_artifact_uses(connection, conversation_id, named)
                sqlite_recent.record_save(connection, conversation_id)
            return added

        if not await self._database.write(append):
            raise changed_by_another(conversation_id)
        self._watchers.wake(conversation_id)

    async def read_media(self, conversation_id: str, digest: str) -> bytes | None:
        """Return the bytes of a file that is stored apart, or `None` if no record of the conversation names it."""
        from adk_core.stores.sqlite_schema import is_current

        return await self._database.read(lambda db: read_media(db, conversation_id, digest) if is_current(db) else None)

    async def list(self, *, prefix: str = "", after: str | None = None, limit: int | None = None) -> Sequence[str]:
        """Return up to `limit` ids that start with `prefix`, in code point order.

        To get the next page, pass the last id as `after`.
        """
        check_page(prefix, after, limit)

        def page(connection: "Connection") -> Sequence[str]:
            query = (  # Deleted rows come last, under an empty blob.
                "SELECT conversation FROM records WHERE conversation >= ? AND conversation < x'' AND position = 0"
                " ORDER BY conversation"
            )
            with contextlib.closing(connection.execute(query, (max(prefix, after or ""),))) as rows:
                names = (name for (name,) in rows if name != after)
                return [*itertools.islice(itertools.takewhile(lambda name: name.startswith(prefix), names), limit)]

        return await self._database.read(page)

    async def list_recent(
        self, *, prefix: str = "", after: tuple[str, datetime] | None = None, limit: int | None = None
    ) -> Sequence[SavedConversation]:
        """Return up to `limit` conversations whose ids start with `prefix`, the most recently saved first.

        To get the next page, pass the last item as `after`.
        """
        from adk_core.stores import sqlite_recent, sqlite_schema

        check_recent_page(prefix, after, limit)
        if not await self._database.read(sqlite_schema.is_current):
            await self._database.write(sqlite_schema.upgrade)
        return await self._database.read(lambda db: sqlite_recent.list_recent(db, prefix, after, limit))

    async def delete(self, conversation_id: str) -> None:
        """Erase the conversation if it exists, with the artifacts and media that no other conversation uses.

        Raise `ConflictError` if the conversation is claimed, as it is during a run. A copy that is still open can no
        longer be saved. The text is gone from the file and its log when this returns, but the id may remain in an
        index. The file shrinks only when you run `VACUUM`.
        """
        from adk_core.stores import deletion, sqlite_schema

        check_id(conversation_id)
        async with self.claim(conversation_id):
            await self._database.write(sqlite_schema.upgrade)
            await self._database.maintain(sqlite_schema.remove_stray_text)
            await self._database.write(lambda connection: deletion.erase(connection, conversation_id))
        self._watchers.wake(conversation_id)
        try:
            await self._database.empty_log()
        except StoreError as error:
            raise StoreError(
                f"The conversation {conversation_id!r:.200} is deleted, but the log of {self!r} could not be emptied "
                "and may still have its text. Delete it again when no other program is reading the file."
            ) from error


class _SQLiteSpool:
    """Stores the bodies of artifacts in the database in chunks, so that a read fetches little more than it needs."""

    def __init__(self, database: "Database") -> None:
        self._database = database

    def __repr__(self) -> str:
        return "<an SQLiteStore's spool>"

    async def put(self, artifact: Artifact) -> Artifact:
        await self._database.write(lambda connection: write_chunks(connection, artifact.id, artifact.data or b""))
        return attrs.evolve(artifact, data=None)

    async def read(self, artifact: Artifact, offset: int, size: int) -> bytes:
        end = min(offset + size, artifact.size)
        if end <= offset:
            return b""
        first, last = offset // CHUNK, (end - 1) // CHUNK

        def read(connection: "Connection") -> bytes:
            query = (
                "SELECT position, checksum, data FROM artifact_chunks"
                " WHERE artifact = ? AND position BETWEEN ? AND ? ORDER BY position"
            )
            rows = connection.execute(query, (artifact.id, first, last)).fetchall()
            if len(rows) != last - first + 1:
                raise StoreError(f"Artifact {artifact.id} is not in this store.")
            data = b"".join(verify_rows(rows, first, f"Artifact {artifact.id}"))
            if len(data) != min((last + 1) * CHUNK, artifact.size) - first * CHUNK:
                raise StoreError(f"Artifact {artifact.id} is damaged: it does not have {artifact.size} bytes.")
            return data[offset - first * CHUNK : end - first * CHUNK]

        return await self._database.read(read)
