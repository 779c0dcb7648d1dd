"""A search index in an SQLite file, with FTS5 for keywords.

- Each operation has a connection of its own in a worker thread, so threads, forks and processes can share the file.
- Every indexed word starts with its collection's number. A query therefore reads only that collection's postings, and
  what other collections say does not make a word common.
- The table `writes` says where the latest writes to large collections put their rows. A process that knows an earlier
  revision reads only those rows. If that revision is not in the table, it reads the whole collection.
- A file that belongs to another application, or has an unknown version, is left unchanged.
"""

import contextlib
import importlib.util
import itertools
import os
import sqlite3
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import anyio

from adk_core import PluginError, StoreError
from adk_core.battery import open_private, protect_path
from adk_plugins._search.backend import RowChange, Status, Vector, check_version

if TYPE_CHECKING:
    from adk_plugins._search.matrix import Matrix

_T = TypeVar("_T")

_APPLICATION_ID = int.from_bytes(b"adkS")
_LOCK_SECONDS = 30
_CACHED_MATRICES = 8
_LARGE_FROM_RECORDS = 500
_LOGGED_WRITES = 1000
_REWRITTEN_BELOW_RECORDS = 5000
_KEYWORDS = "CREATE VIRTUAL TABLE keywords USING fts5(words, tokenize = \"porter ascii tokenchars '_'\")"
VERSION = 1
_SCHEMA = f"""
CREATE TABLE collections (id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, revision BLOB);
CREATE TABLE records (
    position INTEGER PRIMARY KEY, collection INTEGER NOT NULL, key BLOB NOT NULL, source BLOB NOT NULL,
    digest BLOB NOT NULL, body BLOB NOT NULL, UNIQUE (collection, key)
);
CREATE INDEX records_by_age ON records (collection);
CREATE INDEX records_by_source ON records (collection, source);
CREATE INDEX records_by_digest ON records (collection, digest);
{_KEYWORDS};
CREATE TABLE embedders (key BLOB NOT NULL UNIQUE, name TEXT NOT NULL, probe TEXT NOT NULL);
CREATE TABLE vectors (
    collection INTEGER NOT NULL, digest BLOB NOT NULL, embedder BLOB NOT NULL, vector BLOB NOT NULL,
    UNIQUE (collection, digest, embedder)
);
CREATE TABLE writes (collection INTEGER NOT NULL, replaced BLOB, first_record INTEGER, first_vector INTEGER);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION}
"""
_BEST = "SELECT rowid, bm25(keywords) AS score FROM keywords WHERE keywords MATCH ? ORDER BY score, rowid DESC LIMIT ?"
_MATCH = (
    f"SELECT body, -score FROM ({_BEST}) AS best JOIN records ON position = best.rowid ORDER BY score, position DESC"
)
_WRITTEN_SINCE = """
SELECT count(*), min(first_record), min(first_vector) FROM writes
WHERE collection = ?1 AND rowid >= (SELECT rowid FROM writes WHERE collection = ?1 AND replaced = ?2)
"""
# The subquery has SQLite read the table in the order of the file, which is many times quicker than that of the index.
_ALL_VECTORS = """
SELECT digest, vector FROM vectors WHERE rowid IN (SELECT rowid FROM vectors WHERE collection = ? AND embedder = ?)
"""
_LATER_VECTORS = "SELECT digest, vector FROM vectors NOT INDEXED WHERE collection = ? AND embedder = ? AND rowid >= ?"
_UNEMBEDDED = """
SELECT key FROM records WHERE position IN (
    SELECT min(position) FROM records INDEXED BY {index} WHERE collection = ?1 AND position >= ?3 AND NOT EXISTS (
        SELECT 1 FROM vectors WHERE collection = ?1 AND digest = records.digest AND embedder = ?2
    ) GROUP BY digest
) ORDER BY position
"""
_HAS_TEXT = "EXISTS (SELECT 1 FROM records WHERE collection = ?1 AND digest = ?2)"


class _Collection(NamedTuple):
    id: int | None
    size: int
    revision: bytes


class _Written(NamedTuple):
    """The lowest rowids that some writes have used, or `None` for a table to which they added nothing."""

    first_record: int | None = None
    first_vector: int | None = None


class SqliteBackend:
    """Implements `Backend`."""

    def __init__(self, path: str | os.PathLike[str], *, has_vectors: bool) -> None:
        if has_vectors and importlib.util.find_spec("numpy") is None:
            raise PluginError(
                "An embedder with an SQLite file needs numpy. Install adk-core with the extra 'vectors': "
                'pip install ".[vectors]" in its source folder.'
            )
        self._path = Path(path).expanduser().absolute()
        protect_path(self._path, private=True)
        self.name = f"the search index {self._path}"
        self._matrices: dict[tuple[bytes, bytes], Matrix] = {}
        self._matrices_lock = threading.Lock()

    async def close(self) -> None:
        self._matrices = {}

    async def _run(self, work: Callable[[sqlite3.Connection], _T], *, writes: bool = False) -> _T:
        return await anyio.to_thread.run_sync(self._transact, work, writes)

    def _transact(self, work: Callable[[sqlite3.Connection], _T], writes: bool) -> _T:
        try:
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    open(self._path, "xb", opener=open_private).close()
            with contextlib.closing(sqlite3.connect(self._path, timeout=_LOCK_SECONDS, isolation_level=None)) as db:
                self._prepare(db)
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                result = work(db)
                db.execute("COMMIT")
                return result
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use {self.name}: {error}.") from error

    def _prepare(self, db: sqlite3.Connection) -> None:
        """Create the tables in an empty file. Raise `StoreError` if the file is no index, or one of a newer version."""
        if _pragma(db, "application_id") == _APPLICATION_ID and _pragma(db, "user_version") == VERSION:
            return
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            for statement in _SCHEMA.split(";"):
                db.execute(statement)
        if _pragma(db, "application_id") != _APPLICATION_ID:
            raise StoreError(f"Cannot use {self.name}: the file is another kind of database. Choose another path.")
        check_version(f"The search index {self._path}", _pragma(db, "user_version"), VERSION)
        db.execute("COMMIT")

    async def write(self, changes: Sequence[RowChange]) -> int:
        def work(db: sqlite3.Connection) -> int:
            outcomes = [_apply(db, change) for change in changes]
            # FTS5 only marks words as deleted. Rewriting its index removes them, but takes long in a large file.
            if any(has_withdrawn_words for _, has_withdrawn_words in outcomes) and (
                db.execute("SELECT total(size) FROM collections").fetchone()[0] < _REWRITTEN_BELOW_RECORDS
            ):
                db.execute("INSERT INTO keywords (keywords) VALUES ('rebuild')")
            return sum(deleted for deleted, _ in outcomes)

        return await self._run(work, writes=True)

    async def read(self, collection: bytes, keys: Sequence[bytes] | None, limit: int | None) -> list[bytes]:
        def work(db: sqlite3.Connection) -> list[bytes]:
            id = _find_collection(db, collection).id
            query = "SELECT position, body FROM records WHERE collection = ?"
            if keys is None:
                rows = db.execute(f"{query} ORDER BY position DESC LIMIT ?", (id, -1 if limit is None else limit))
                return [body for _, body in rows]
            found = [row for key in keys for row in db.execute(f"{query} AND key = ?", (id, key))]
            return [body for _, body in sorted(found, reverse=True)[:limit]]

        return await self._run(work)

    async def status(self, collection: bytes) -> Status:
        found = await self._run(lambda db: _find_collection(db, collection))
        return Status(found.size, found.revision)

    async def match(self, collection: bytes, words: Sequence[str], limit: int) -> list[tuple[bytes, float]]:
        def work(db: sqlite3.Connection) -> list[tuple[bytes, float]]:
            id = _find_collection(db, collection).id
            query = " OR ".join(f'"{id}_{word}"' for word in words)
            return [] if id is None else db.execute(_MATCH, (query, limit)).fetchall()

        return await self._run(work)

    async def read_embedders(self, name: str) -> list[tuple[bytes, str]]:
        query = "SELECT key, probe FROM embedders WHERE name = ? ORDER BY rowid"
        return await self._run(lambda db: db.execute(query, (name,)).fetchall())

    async def add_embedder(self, key: bytes, name: str, probe: str) -> None:
        query = "INSERT OR IGNORE INTO embedders VALUES (?, ?, ?)"
        await self._run(lambda db: db.execute(query, (key, name, probe)).rowcount, writes=True)

    async def list_unembedded(self, collection: bytes, embedder: bytes, since: bytes | None) -> list[bytes]:
        def work(db: sqlite3.Connection) -> list[bytes]:
            found = _find_collection(db, collection)
            written = _find_written(db, found, since)
            index, first = ("records_by_digest", 0) if written is None else ("records_by_age", written.first_record)
            return [key for (key,) in db.execute(_UNEMBEDDED.format(index=index), (found.id, embedder, first))]

        return await self._run(work)

    async def add_vectors(self, collection: bytes, embedder: bytes, vectors: Mapping[bytes, Vector]) -> None:
        def work(db: sqlite3.Connection) -> None:
            found = _find_collection(db, collection)
            first = _next_rowid(db, "vectors")
            db.executemany(
                f"INSERT OR IGNORE INTO vectors SELECT ?1, ?2, ?3, ?4 WHERE {_HAS_TEXT}",
                [
                    (found.id, digest, embedder, struct.pack(f"<{len(each)}f", *each))
                    for digest, each in vectors.items()
                ],
            )
            _end_write(db, found, found.size, _Written(first_vector=first))

        await self._run(work, writes=True)

    async def nearest(self, collection: bytes, embedder: bytes, query: Vector, limit: int) -> list[tuple[bytes, float]]:
        def work(db: sqlite3.Connection) -> list[tuple[bytes, float]]:
            found = _find_collection(db, collection)
            with self._matrices_lock:
                cached = self._matrices.pop((collection, embedder), None)
                matrix = _update_matrix(db, found, embedder, len(query), cached)
                if found.size >= _LARGE_FROM_RECORDS:
                    recent = [*self._matrices.items(), ((collection, embedder), matrix)]
                    self._matrices = dict(recent[-_CACHED_MATRICES:])
            select = "SELECT body FROM records WHERE collection = ? AND digest = ? ORDER BY position DESC LIMIT ?"
            hits = (
                (body, cosine)
                for digest, cosine in matrix.rank(query, limit)
                for (body,) in db.execute(select, (found.id, digest, limit)).fetchall()
            )
            return list(itertools.islice(hits, limit))

        return await self._run(work)


def match_in_memory(texts: Sequence[str], words: Sequence[str], limit: int) -> list[tuple[int, float]]:
    """Return the index and score of the best `texts` that have any of `words`. Among equals, the earlier is better."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute(_KEYWORDS)
        rows = enumerate(reversed(texts), 1 - len(texts))
        db.executemany("INSERT INTO keywords (rowid, words) VALUES (?, ?)", rows)
        query = " OR ".join(f'"{word}"' for word in words)
        return [(-rowid, -score) for rowid, score in db.execute(_BEST, (query, limit))]


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _find_collection(db: sqlite3.Connection, name: bytes) -> _Collection:
    row = db.execute("SELECT id, size, revision FROM collections WHERE name = ?", (name,)).fetchone()
    return _Collection(*row) if row else _Collection(None, 0, b"")


def _next_rowid(db: sqlite3.Connection, table: str) -> int:
    return int(db.execute(f"SELECT coalesce(max(rowid), 0) + 1 FROM {table}").fetchone()[0])


def _apply(db: sqlite3.Connection, change: RowChange) -> tuple[int, bool]:
    """Apply one change. Return how many records it deleted, and whether it only took indexed words away."""
    db.execute("INSERT OR IGNORE INTO collections (name, size) VALUES (?, 0)", (change.collection,))
    found = _find_collection(db, change.collection)
    id = found.id
    unindexed = 0

    def delete(column: str, values: Sequence[bytes]) -> list[bytes]:
        nonlocal unindexed
        digests = []
        for value in values:
            select = f"SELECT position, digest FROM records WHERE collection = ? AND {column} = ?"
            for position, digest in db.execute(select, (id, value)).fetchall():
                db.execute("DELETE FROM records WHERE position = ?", (position,))
                unindexed += db.execute("DELETE FROM keywords WHERE rowid = ?", (position,)).rowcount
                digests.append(digest)
        return digests

    deleted = delete("key", change.delete) + delete("source", change.delete_sources)
    removed = deleted + delete("key", [row.key for row in change.put])
    first = _next_rowid(db, "records") if change.put else None
    for row in change.put:
        position = db.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?)", (id, *row[:4])).lastrowid
        if row.words:
            words = f"{id}_" + row.words.replace(" ", f" {id}_")
            db.execute("INSERT INTO keywords (rowid, words) VALUES (?, ?)", (position, words))
    db.executemany(
        f"DELETE FROM vectors WHERE collection = ?1 AND digest = ?2 AND NOT {_HAS_TEXT}",
        [(id, digest) for digest in removed],
    )
    _end_write(db, found, found.size + len(change.put) - len(removed), _Written(first_record=first))
    return len(deleted), bool(unindexed) and not change.put


def _end_write(db: sqlite3.Connection, before: _Collection, size: int, written: _Written) -> None:
    """Give the collection its new size and revision, and log the write if the collection is large."""
    db.execute("UPDATE collections SET size = ?, revision = randomblob(8) WHERE id = ?", (size, before.id))
    db.execute("DELETE FROM collections WHERE id = ? AND size = 0", (before.id,))  # Its name may identify a user.
    if size >= _LARGE_FROM_RECORDS:
        db.execute("INSERT INTO writes VALUES (?, ?, ?, ?)", (before.id, before.revision, *written))
        db.execute("DELETE FROM writes WHERE rowid <= last_insert_rowid() - ?", (_LOGGED_WRITES,))
    else:  # The log must have no gaps.
        db.execute("DELETE FROM writes WHERE collection = ?", (before.id,))


def _find_written(db: sqlite3.Connection, collection: _Collection, since: bytes | None) -> _Written | None:
    """Return where rows were added after the revision `since`, or `None` if the log does not tell."""
    if since == collection.revision:
        return _Written()
    count, *firsts = db.execute(_WRITTEN_SINCE, (collection.id, since)).fetchone()
    return _Written(*firsts) if count else None


def _update_matrix(
    db: sqlite3.Connection, collection: _Collection, embedder: bytes, dimensions: int, matrix: "Matrix | None"
) -> "Matrix":
    """Return `matrix` with the vectors that it lacks, or a new one if it is full or mostly of deleted texts."""
    from adk_plugins._search.matrix import Matrix

    written = None if matrix is None else _find_written(db, collection, matrix.revision)
    if (
        matrix is None
        or written is None
        or len(matrix) > 2 * collection.size
        or not matrix.add(db.execute(_LATER_VECTORS, (collection.id, embedder, written.first_vector)))
    ):
        matrix = Matrix(dimensions, capacity=collection.size * 3 // 2 + 1)
        matrix.add(db.execute(_ALL_VECTORS, (collection.id, embedder)))
    matrix.revision = collection.revision
    return matrix
