"""A pool of connections to the PostgreSQL server, for one event loop.

- Work is retried on a new connection after a transient failure, so all work must be safe to repeat.
- Nothing waits longer than the timeout, and every failure is a `StoreError`.
- A connection on which anything failed is closed, so later work never inherits its state.
- No setting or lock outlives a transaction, because a pooler such as PgBouncer may run each transaction in a
  different server session. Statements stay prepared, which saves a round trip, only if there is no pooler.
- The first connection is not retried. If the server has never answered, its address is probably wrong.
"""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import asyncpg

from adk_core import StoreError
from adk_plugins._postgres.settings import Settings

Connection: TypeAlias = "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]"
_T = TypeVar("_T")

_PAUSE_LIMIT = 0.5
_CANCEL_GRACE_SECONDS = 0.1
_CACHED_STATEMENTS = 100
_TIMEOUT_SETTING_LIMIT = 2**31 - 1  # milliseconds
TRANSIENT_ERRORS = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.OperatorInterventionError,
    asyncpg.PostgresConnectionError,
    asyncpg.TargetServerAttributeNotMatched,
    asyncpg.TooManyConnectionsError,
    asyncpg.TransactionRollbackError,
)
# Each transaction sets these for itself. The schema's functions name their tables without the schema, and callers rely
# on a commit being on disk. pg_temp comes last because it would otherwise come first, with another client's tables.
_SETTINGS = """
set_config('search_path', '"{schema}", pg_temp', true),
set_config('lock_timeout', '{milliseconds}', true),
set_config('idle_in_transaction_session_timeout', '{milliseconds}', true),
CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
"""
# The functions rely on each of their statements seeing what was committed before it. A statement cannot choose its own
# isolation, so under any but READ COMMITTED it calls nothing and returns no row.
# OFFSET makes the server apply the settings before the call.
_CALL = """
SELECT "{schema}".{call} FROM (SELECT ARRAY[{settings}] AS applied OFFSET 0) AS settings
WHERE applied IS NOT NULL AND current_setting('transaction_isolation') = 'read committed'
"""


class Pool:
    """Opens up to `size` connections on demand."""

    def __init__(self, settings: Settings, size: int) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(size)  # asyncpg's own queue does not serve waiters in order.
        self._preparing = asyncio.Lock()
        self._is_prepared = False
        milliseconds = min(int(settings.timeout * 1000) + 1, _TIMEOUT_SETTING_LIMIT)
        self._local_settings = _SETTINGS.format(schema=settings.schema, milliseconds=milliseconds)
        self._needs_begin = False
        self._connections = asyncpg.create_pool(
            settings.address.dsn,
            min_size=0,
            max_size=size,
            statement_cache_size=0,  # asyncpg's cache uses named statements.
            connect=connect,
            reset=_skip_reset,
        )

    async def call(self, call: str, *arguments: object, timeout: float | None = None) -> Any:
        """Return the result of one of the schema's functions. `call` is its name with the placeholders."""
        query = _CALL.format(schema=self._settings.schema, call=call, settings=self._local_settings)

        async def work(connection: Connection) -> Any:
            if not self._needs_begin:
                if rows := await connection.fetch(query, *arguments):
                    return rows[0][0]
                self._needs_begin = True
            async with self._transaction(connection):
                return await connection.fetchval(query, *arguments)

        return await self.run(work, timeout=timeout)

    async def rows(self, query: str, *arguments: object, timeout: float | None = None) -> list[asyncpg.Record]:
        """Return the rows of a query that only reads. It must write each table as `{schema}.table`."""
        query = query.format(schema=f'"{self._settings.schema}"')
        return await self.run(lambda connection: connection.fetch(query, *arguments), timeout=timeout)

    async def transaction(self, work: Callable[[Connection], Awaitable[_T]]) -> _T:
        """Run `work` in one transaction, in which table names need no schema prefix."""

        async def run_in_transaction(connection: Connection) -> _T:
            async with self._transaction(connection):
                return await work(connection)

        return await self.run(run_in_transaction)

    @contextlib.asynccontextmanager
    async def _transaction(self, connection: Connection) -> AsyncIterator[None]:
        # There is no rollback, which would wait for a silent server. A connection that fails is closed.
        await connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {self._local_settings}")
        yield
        await connection.execute("COMMIT")

    async def run(self, work: Callable[[Connection], Awaitable[_T]], *, timeout: float | None = None) -> _T:
        """Run `work` on a connection, and retry it after transient failures until the timeout."""
        seconds = timeout or self._settings.timeout
        limit = asyncio.timeout(seconds)
        last_failure = ""
        pause = 0.01
        try:
            async with limit:
                if not self._is_prepared:
                    await self.prepare()
                while True:
                    try:
                        return await self._attempt(work)
                    except TRANSIENT_ERRORS as error:
                        if isinstance(error, ValueError):  # The driver could not send an argument.
                            raise
                        last_failure = f" The last failure was {_describe(error)}"
                    await asyncio.sleep(pause * random.uniform(0.5, 1))
                    pause = min(pause * 2, _PAUSE_LIMIT)
        except (*TRANSIENT_ERRORS, asyncpg.PostgresError, ValueError, OverflowError) as error:
            cause = f"no answer in {seconds:g} seconds.{last_failure}" if limit.expired() else _describe(error)
            raise StoreError(f"Cannot use {self._settings.name}: {cause}{self._hint()}") from error

    def _hint(self) -> str:
        return "" if self._is_prepared else self._settings.address.hint

    async def prepare(self) -> None:
        """Connect for the first time, and create or verify the schema."""
        async with self._preparing:
            if not self._is_prepared:
                await self._connections
                await self._attempt(lambda connection: self._settings.prepare(connection, self._settings))
                if await self._attempt(is_direct):
                    dsn = self._settings.address.dsn
                    self._connections.set_connect_args(dsn, statement_cache_size=_CACHED_STATEMENTS)
                    await self._connections.expire_connections()
                self._is_prepared = True

    async def _attempt(self, work: Callable[[Connection], Awaitable[_T]]) -> _T:
        async with self._slots, self._connections.acquire() as connection:
            try:
                return await work(connection)
            except BaseException:
                with contextlib.suppress(asyncpg.InterfaceError):  # asyncpg has already released the connection.
                    connection.terminate()
                raise

    def close(self) -> None:
        with contextlib.suppress(asyncpg.InterfaceError):  # The pool was never used.
            self._connections.terminate()


async def connect(dsn: str | None = None, **settings: Any) -> "asyncpg.Connection[asyncpg.Record]":
    """Open a connection to PostgreSQL.

    A cancellation is delayed briefly, because asyncpg logs an error if it is cancelled just as its socket opens.
    """
    task: asyncio.Task[asyncpg.Connection[asyncpg.Record]] = asyncio.create_task(asyncpg.connect(dsn, **settings))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(_discard_connection)
        try:
            await asyncio.wait([task], timeout=_CANCEL_GRACE_SECONDS)
        finally:
            task.cancel()
        raise


def _discard_connection(task: "asyncio.Task[asyncpg.Connection[asyncpg.Record]]") -> None:
    if not task.cancelled() and task.exception() is None:
        task.result().terminate()


async def is_direct(connection: "Connection | asyncpg.Connection[asyncpg.Record]") -> bool:
    """Return whether the connection has a server session to itself. A pooler makes up the process id it reports."""
    return bool(connection.get_server_pid() == await connection.fetchval("SELECT pg_backend_pid()"))


async def _skip_reset(connection: object) -> None:
    """Do nothing when a connection is released. asyncpg's own reset would cost a round trip for each statement."""


def _describe(error: BaseException) -> str:
    summary = str(error).partition("\n")[0]  # The server's further lines may quote a row.
    return f"{type(error).__name__}: {summary.rstrip('.')}."
