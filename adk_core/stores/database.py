"""The SQLite file: its schema, and the one thread that talks to it."""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from adk_core.errors import StoreError

APPLICATION_ID = 0x61646B63  # "adkc"
VERSION = 1

_T = TypeVar("_T")
_BUSY_SECONDS = 30
_SCHEMA = (
    "CREATE TABLE records (conversation TEXT NOT NULL, position INTEGER NOT NULL, checksum INTEGER NOT NULL,"
    " record BLOB NOT NULL, PRIMARY KEY (conversation, position))",
    "CREATE TABLE artifact_chunks (artifact TEXT NOT NULL, position INTEGER NOT NULL, checksum INTEGER NOT NULL,"
    " data BLOB NOT NULL, PRIMARY KEY (artifact, position))",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)


class Database:
    """Opens on first use, and again after `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread: ThreadPoolExecutor | None = None
        self._connection: sqlite3.Connection | None = None

    async def run(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        self._thread = self._thread or ThreadPoolExecutor(1, "adk-sqlite")
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)

    async def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            closing = asyncio.wrap_future(thread.submit(self._disconnect))
            thread.shutdown(wait=False)
            await asyncio.shield(closing)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _run(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        try:
            self._connection = self._connection or self._connect()
            return work(self._connection)
        except (sqlite3.Error, OSError, UnicodeError) as error:
            raise StoreError(f"Cannot use the store {self.path}: {error}.") from error

    def _connect(self) -> sqlite3.Connection:
        with contextlib.suppress(FileExistsError):  # Conversations are private, so a new file is its owner's alone.
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        # A connection that can write would fold the log into a file that we then refuse.
        address = f"{self.path.as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True, timeout=_BUSY_SECONDS)) as reader:
            self._check(reader)
        connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        try:
            _use_wal(connection)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                if self._is_new(connection):
                    for statement in _SCHEMA:
                        connection.execute(statement)
        except BaseException:
            connection.close()
            raise
        return connection

    def _check(self, reader: sqlite3.Connection) -> None:
        try:
            reader.execute("BEGIN")
            if not self._is_new(reader) and (verdict := reader.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise StoreError(f"The store {self.path} is damaged, and was left as it is: {verdict}")
        except sqlite3.OperationalError as error:
            # A process that died while creating the file left a journal, which only a writer can roll back.
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                raise

    def _is_new(self, connection: sqlite3.Connection) -> bool:
        """Raises unless the file is empty or is ours at a version that we read."""
        owner, version, tables = (
            connection.execute(query).fetchone()[0]
            for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        if (owner, version, tables) == (0, 0, 0):
            return True
        if owner != APPLICATION_ID:
            raise StoreError(f"{self.path} is another application's database, and was left as it is.")
        if version != VERSION:
            raise StoreError(
                f"The store {self.path} has schema version {version}, and this adk-core reads version {VERSION}. "
                "It was left as it is: a newer version needs a newer adk-core."
            )
        return False


def _use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this takes, as two processes that create one file find."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
