"""`PostgresStore`, which stores conversations in PostgreSQL. Only a write with media takes several statements."""

import asyncio
import contextlib
import hashlib
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from adk_core import ConflictError, SavedConversation, SpoolStore, StoreError, artifacts_named, media_named
from adk_plugins._postgres.background import Background
from adk_plugins._postgres.pool import Connection
from adk_plugins._postgres.settings import Settings
from adk_plugins._postgres.url import parse_url
from adk_plugins.postgres.media import READ_MEDIA, add_media, media_id
from adk_plugins.postgres.schema import HEAD_BYTES, OWNER, prepare
from adk_plugins.postgres.session import StoreSession
from adk_plugins.postgres.spool import Spool

_LIST = """
SELECT id FROM {schema}.conversations WHERE head BETWEEN $1 AND $2 AND id >= $3 AND id < $4
ORDER BY head, id LIMIT $5
"""
# The conversations that have no time yet come first.
_LIST_RECENT = """
SELECT key, id, saved FROM {schema}.conversations
WHERE %s AND id >= $3 AND id < $4 %s ORDER BY saved DESC, id DESC LIMIT $5
"""
_IN_RANGE = "head BETWEEN $1 AND $2"
_OF_OWNER = f"{OWNER} = $1 AND $2::bytea IS NOT NULL"
_AFTER = "AND saved <= $6 AND (saved < $6 OR id < $7)"
_TIMES_AT_ONCE = 1000
_LOAD = "SELECT position, record FROM {schema}.records WHERE conversation = $1 AND position >= $2 ORDER BY position"
_LOAD_BEFORE = (
    "SELECT position, record FROM {schema}.records WHERE conversation = $1 AND position < $2::bigint"
    " ORDER BY position DESC LIMIT $3"
)
_CONFLICT_MESSAGES = {
    "claimed": "The conversation {} is in another run or save. When that has ended, open it again.",
    "changed": "Another writer has changed the conversation {} since it was opened. Open it again.",
    "lost": "The claim on the conversation {} ran out, or was lost by the server. Nothing was written. Open it again.",
}


def _check_position(position: int) -> None:
    if type(position) is not int or not 0 <= position < 2**63:
        raise StoreError(f"A position must be a whole number from 0, not {position!r:.40}.")


class PostgresStore:
    """A `ConversationStore` in the database at the URL `dsn`, which workers on many machines may share.

    `async with` opens and closes the store. Pass its `spool` as the option `spool_store` to store artifacts there too.
    The tables are in `schema`. The store opens up to `max_connections`, plus one to renew its claims and one to
    listen. A dead worker's claim ends within `lease` seconds. A call waits up to `timeout` seconds for the server.
    A database user who may not create schemas needs an empty schema of their own.

    `dsn` may be in the form of libpq, SQLAlchemy or Prisma, and what it omits comes from the `PG*` variables.

    - `ssl=true` and `sslmode=no-verify` encrypt the connection without verifying the server.
    - `sslrootcert=system` and `sslaccept=strict` mean `sslmode=verify-full`. So does `channel_binding=require`, with a
      warning, because asyncpg has no channel binding.
    - Parameters that tune another client, such as `connect_timeout` and `connection_limit`, are ignored.
    - A parameter that asyncpg cannot honour, such as `require_auth`, raises `StoreError`.

    If a frozen worker's claim expires and another worker takes it, the first one gets `ConflictError` at its next
    write. A write is on the server's disk when it returns, but a failover to an asynchronous replica can lose it. The
    bytes of a deleted conversation stay in the server's files until it reuses the space.
    """

    def __init__(
        self, dsn: str, *, schema: str = "adk", max_connections: int = 10, lease: float = 5.0, timeout: float = 15.0
    ) -> None:
        address = parse_url(dsn, schema)
        self._settings = Settings("PostgresStore", prepare, address, schema, max_connections, timeout, lease)
        self._background = Background(self._settings, StoreSession)
        self.spool: SpoolStore = Spool(self._background)

    def __repr__(self) -> str:
        return self._settings.name

    async def __aenter__(self) -> Self:
        try:
            async with self._background.in_use() as session:
                await session.read(session.pool.rows("SELECT 1"))
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the store's connections, as leaving `async with` does."""
        await self._background.close()

    @contextlib.asynccontextmanager
    async def claim(self, conversation_id: str) -> AsyncIterator[int]:
        """Claim the conversation across all machines, and yield its number of records.

        Raise `ConflictError` if it is already claimed.
        """
        key = self._hash_id(conversation_id)
        token = uuid.uuid4()
        async with self._background.in_use() as session:
            try:
                records = await session.write(session.leases.take(key, token))
                if records is None:
                    raise _make_conflict_error("claimed", conversation_id)
                yield records
            finally:
                if not session.is_inherited:
                    await session.write(session.leases.end(key, token))

    @contextlib.asynccontextmanager
    async def watch(self, conversation_id: str) -> AsyncIterator[asyncio.Event]:
        """Yield an event that is set when the conversation is saved or deleted. See `watch_conversation`."""
        key = self._hash_id(conversation_id)
        loop = asyncio.get_running_loop()
        changed = asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop was closed during the watch.
                loop.call_soon_threadsafe(changed.set)

        async with self._background.in_use() as session:
            try:
                session.call_soon(session.changes.add, key, wake)
                await session.read(session.changes.begin(key, wake))
                yield changed
            finally:
                session.call_soon(session.changes.remove, key, wake)

    async def load(self, conversation_id: str) -> Sequence[str]:
        """Return all of the conversation's records in order. A new id has none."""
        return await self.load_from(conversation_id, 0)

    async def load_from(self, conversation_id: str, position: int) -> Sequence[str]:
        """Return the conversation's records, skipping the first `position` of them."""
        _check_position(position)
        key = self._hash_id(conversation_id)
        async with self._background.in_use() as session:
            rows = await session.read(session.pool.rows(_LOAD, key, position))
        return self._decode_rows(conversation_id, rows, position)

    async def load_before(self, conversation_id: str, position: int | None, limit: int) -> tuple[int, Sequence[str]]:
        """Read the last `limit` records before `position`, or before the end. Return the first's position, and them."""
        _check_position(limit)
        _check_position(end := 2**63 - 1 if position is None else position)
        key = self._hash_id(conversation_id)
        async with self._background.in_use() as session:
            rows = (await session.read(session.pool.rows(_LOAD_BEFORE, key, end, limit)))[::-1]
        first = max(rows[0][0], 0) if rows and len(rows) == limit else 0
        return first, self._decode_rows(conversation_id, rows, first)

    def _decode_rows(self, conversation_id: str, rows: Sequence[Any], position: int) -> Sequence[str]:
        """Return the records of `rows`. Raise `StoreError` unless they are text and follow on from `position`."""
        records: list[str] = []
        with contextlib.suppress(UnicodeDecodeError):
            for found, data in rows:
                if found != position + len(records):
                    break
                records.append(data.decode())
        if len(records) != len(rows):
            raise StoreError(
                f"The conversation {conversation_id!r:.200} in {self!r} is damaged at position "
                f"{position + len(records)}, and was left as it is."
            )
        return records

    async def append(self, conversation_id: str, position: int, record: str) -> None:
        """Add `record` at `position`.

        Raise `ConflictError` if `position` is not the next one, or if this store claimed the conversation and lost the
        claim.
        """
        await self.append_with_media(conversation_id, position, record, {})

    async def append_with_media(
        self, conversation_id: str, position: int, record: str, media: Mapping[str, bytes]
    ) -> None:
        """Add a record together with the media that it names. `media` has the bytes by digest."""
        statement = "append_record($1, $2, $3, $4, $5, $6, $7)"
        key = self._hash_id(conversation_id)
        row = (
            self._encode_id(conversation_id),
            position,
            uuid.uuid4(),
            self._encode(record),
            list(artifacts_named(record)),
        )
        digests = media_named(record)
        async with self._background.in_use() as session:
            arguments = (key, session.leases.token(key), *row)

            async def append(connection: Connection) -> str:
                outcome: str = await connection.fetchval(f"SELECT {statement}", *arguments)
                if outcome == "done":
                    await add_media(connection, key, digests, media)
                return outcome

            pool = session.pool
            outcome = await session.write(pool.transaction(append) if digests else pool.call(statement, *arguments))
            if outcome != "done":
                raise _make_conflict_error(outcome, conversation_id)
            session.call_soon(session.changes.announce, key)

    async def read_media(self, conversation_id: str, digest: str) -> bytes | None:
        """Return the bytes of a file that is stored apart, or `None` if no record of the conversation names it."""
        key = self._hash_id(conversation_id)
        async with self._background.in_use() as session:

            async def read() -> bytes | None:
                return (
                    b"".join([chunk for (chunk,) in await session.pool.rows(READ_MEDIA, key, media_id(digest))]) or None
                )

            return await session.read(read())

    async def list(self, *, prefix: str = "", after: str | None = None, limit: int | None = None) -> Sequence[str]:
        """Return up to `limit` ids that start with `prefix` and come after `after`, in code point order."""
        _check_limit(limit)
        start = self._encode(prefix)
        end = start + b"\xff"  # No UTF-8 has this byte.
        if after is not None:
            start = max(start, self._encode(after) + b"\0")
        async with self._background.in_use() as session:
            rows = await session.read(session.pool.rows(_LIST, start[:HEAD_BYTES], end[:HEAD_BYTES], start, end, limit))
        return [name.decode() for (name,) in rows]

    async def list_recent(
        self, *, prefix: str = "", after: tuple[str, datetime] | None = None, limit: int | None = None
    ) -> Sequence[SavedConversation]:
        """Return up to `limit` conversations whose ids start with `prefix`, the most recently saved first.

        To get the next page, pass the last item as `after`.
        """
        _check_limit(limit)
        start = self._encode(prefix)
        end = start + b"\xff"
        bounds = (start[:HEAD_BYTES], end[:HEAD_BYTES], start, end)
        scope = _OF_OWNER if 0 < start.find(b"/") + 1 == len(start) <= HEAD_BYTES else _IN_RANGE
        match after:
            case None:
                query, cursor = _LIST_RECENT % (scope, ""), []
            case (str(name), datetime() as saved):
                query, cursor = _LIST_RECENT % (scope, _AFTER), [saved, self._encode(name)]
            case _:
                raise StoreError(f"`after` must be the last SavedConversation of the page before, not {after!r:.80}.")
        async with self._background.in_use() as session:
            while True:
                rows = await session.read(session.pool.rows(query, *bounds, limit, *cursor))
                if not rows or rows[0]["saved"] is not None:
                    return [SavedConversation(name.decode(), saved) for _, name, saved in rows]
                rows = await session.read(session.pool.rows(query, *bounds, _TIMES_AT_ONCE))
                keys = [f"\\x{key.hex()}" for key, _, saved in rows if saved is None]
                await session.write(session.pool.call("fill_in_times($1::text[]::bytea[])", keys))

    async def delete(self, conversation_id: str) -> None:
        """Delete the conversation if it exists, with the artifacts and media that no other conversation uses.

        Raise `ConflictError` if the conversation is claimed, as it is during a run.
        """
        key = self._hash_id(conversation_id)
        async with self.claim(conversation_id), self._background.in_use() as session:
            token = session.leases.token(key)
            outcome = await session.write(session.pool.call("delete_conversation($1, $2)", key, token))
            if outcome != "done":
                raise _make_conflict_error(outcome, conversation_id)
            session.call_soon(session.changes.announce, key)

    def _hash_id(self, conversation_id: str) -> bytes:
        return hashlib.sha256(self._encode_id(conversation_id)).digest()

    def _encode_id(self, conversation_id: object) -> bytes:
        # `SQLiteStore` accepts an integer id as its digits, and the two stores should be interchangeable.
        return self._encode(str(conversation_id) if type(conversation_id) is int else conversation_id)

    def _encode(self, text: object) -> bytes:
        if not isinstance(text, str):
            raise StoreError(f"Cannot use {self!r}: ids, prefixes and records must be text, not {type(text).__name__}.")
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            raise StoreError(f"Cannot use {self!r}: {error}.") from error


def _check_limit(limit: int | None) -> None:
    if limit is not None and (type(limit) is not int or not 0 <= limit < 2**63):
        raise StoreError(f"The limit of a list must be a whole number from 0, or None, not {limit!r:.40}.")


def _make_conflict_error(reason: str, conversation_id: str) -> ConflictError:
    return ConflictError(_CONFLICT_MESSAGES[reason].format(f"{conversation_id!r:.200}"))
