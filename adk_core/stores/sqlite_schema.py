"""The schema of an SQLite store, its upgrade, and the checks that run before a file is used.

The file's `application_id` is `0x61646B63`, and its `user_version` is the schema's version. The tables are:

- `records`: one row for each save, with the JSON that `storage/codec.py` describes and its CRC-32. A deleted row stays,
  empty and with a negative `position`.
- `artifact_chunks`: artifacts, and media under the id `sha256:HASH`, in pieces of 1 MiB with a checksum each.
- `artifact_uses`, from version 2: which conversations refer to which artifacts and media.
- `conversations`, from version 3: the time of the last save in microseconds, and as `owner` the id up to its first `/`.

Claims are not in the database. They are locks on the empty file `FILE-claims` beside it.

A file that fails a check is left unchanged. Nothing here waits for a lock: SQLite's busy error goes to the caller.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

from adk_core._util.private_files import open_private
from adk_core.conversation.storage.protocol import artifacts_named
from adk_core.errors import StoreError
from adk_core.stores import sqlite_recent, wal
from adk_core.stores.sqlite_connection import Connection

APPLICATION_ID = 0x61646B63  # "adkc"
VERSION = 3  # An older file is read as it is, and is upgraded by the first write.

_ADDED_IN_VERSION_2 = (
    "CREATE TABLE artifact_uses (conversation TEXT NOT NULL, artifact TEXT NOT NULL,"
    " PRIMARY KEY (conversation, artifact)) WITHOUT ROWID",
    "CREATE INDEX artifact_users ON artifact_uses (artifact)",
)
_ADDED_IN_VERSION_3 = (
    "CREATE TABLE conversations (id TEXT PRIMARY KEY, owner TEXT NOT NULL, saved INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE INDEX by_time ON conversations (saved)",
    "CREATE INDEX by_owner ON conversations (owner, saved)",
    f"PRAGMA user_version = {VERSION}",
)
_SCHEMA = (
    "CREATE TABLE records (conversation TEXT NOT NULL, position INTEGER NOT NULL, checksum INTEGER NOT NULL,"
    " record BLOB NOT NULL, PRIMARY KEY (conversation, position))",
    "CREATE TABLE artifact_chunks (artifact TEXT NOT NULL, position INTEGER NOT NULL, checksum INTEGER NOT NULL,"
    " data BLOB NOT NULL, PRIMARY KEY (artifact, position))",
    f"PRAGMA application_id = {APPLICATION_ID}",
    *_ADDED_IN_VERSION_2,
    *_ADDED_IN_VERSION_3,
)


def check_file(path: Path) -> None:
    """Raise an error unless the file is new or is an undamaged store. This reads the whole file."""
    try:
        os.close(open_private(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
    except FileExistsError:
        _check_what_sqlite_would_discard(path)
    # A connection that can write would checkpoint the log, and so change a file that may then fail the check.
    try:
        connection = Connection(path, lambda reader: _is_new(reader, path), read_only=True)
        with contextlib.closing(connection), connection.reading() as reader:
            reader.execute("BEGIN")
            # Only this check compares an index with its table, and a row that the index misses is never loaded.
            verdict = "ok" if _is_new(reader, path) else reader.execute("PRAGMA integrity_check(1)").fetchone()[0]
    except sqlite3.OperationalError as error:
        # A process that died while creating the file left a journal, which only a writer can roll back.
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY_ROLLBACK:
            return
        raise
    if verdict != "ok":
        raise _make_damage_error(path, verdict)


def _check_what_sqlite_would_discard(path: Path) -> None:
    """Raise `StoreError` for damage that SQLite would not report: a truncated file, or a corrupt write-ahead log."""
    log = Path(f"{os.path.realpath(path)}-wal")
    has_log = False
    with contextlib.suppress(FileNotFoundError, PermissionError):  # The last process to close deletes the log.
        has_log = log.stat().st_size > 0
        if wal.hides_commits(log):
            raise _make_damage_error(path, f"{log.name} has saves after a part that cannot be read")
    size = path.stat().st_size
    if size == 1 or (size == 0 and has_log):  # SQLite takes both for a new database.
        raise _make_damage_error(path, "it has been cut short")


def _make_damage_error(path: Path, why: str) -> StoreError:
    return StoreError(f"The store {path} is damaged, and was left as it is: {why}")


def connect(path: Path) -> Connection:
    """Connect to a file that has passed `check_file`, and create the tables if the file is new."""

    def prepare(connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        if _is_new(connection, path):  # Otherwise opening needs no write lock.
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                if _is_new(connection, path):
                    for statement in _SCHEMA:
                        connection.execute(statement)

    return Connection(path, prepare)


def is_current(connection: sqlite3.Connection) -> bool:
    """Return whether the database has the latest schema version."""
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] == VERSION)


def record_artifact_uses(connection: sqlite3.Connection, conversation_id: str, artifacts: set[str]) -> None:
    """Record that a conversation refers to `artifacts`, so that deleting another conversation spares them."""
    rows = [(conversation_id, artifact) for artifact in artifacts]
    connection.executemany("INSERT OR IGNORE INTO artifact_uses VALUES (?, ?)", rows)


def upgrade(connection: sqlite3.Connection) -> None:
    """Upgrade the database to the latest schema, within the caller's write transaction."""
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version < 2:
        for statement in (*_ADDED_IN_VERSION_2, "CREATE TABLE needs_vacuum (unused)"):
            connection.execute(statement)
        for conversation_id, data in connection.execute("SELECT conversation, CAST(record AS BLOB) FROM records"):
            record_artifact_uses(connection, conversation_id, artifacts_named(data.decode(errors="replace")))
    if version < 3:
        for statement in _ADDED_IN_VERSION_3:
            connection.execute(statement)
        sqlite_recent.record_earlier_saves(connection)


def remove_stray_text(connection: sqlite3.Connection) -> None:
    """Rewrite a file that began as version 1, once. It had no `secure_delete`, so it may have stray copies of text."""
    if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'needs_vacuum'").fetchall():
        connection.execute("VACUUM")
        connection.execute("DROP TABLE IF EXISTS needs_vacuum")


def _is_new(connection: sqlite3.Connection, path: Path) -> bool:
    """Return whether the database is empty. Raise `StoreError` if it is foreign or has an unknown version."""
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (owner, version, tables) == (0, 0, 0):
        return True
    if owner != APPLICATION_ID:
        raise StoreError(f"{path} is another application's database, and was left as it is.")
    if not 1 <= version <= VERSION:
        raise StoreError(
            f"The store {path} has schema version {version}, and this adk-core reads versions 1 to {VERSION}. "
            "It was left as it is: a newer version needs a newer adk-core."
        )
    return False
