"""Tells the watchers of a conversation that it has changed, on this worker and on others.

- A writer announces its changes with `NOTIFY` shortly after it has committed them, many at a time. A `NOTIFY` in the
  write itself would make the server commit all writes one after another.
- An announcement is only a shortcut. Watched conversations are also checked, all in one query: seldom while the store
  is listening, in case a writer died before it announced, and often while it is not.
- `LISTEN` belongs to a server session, so it is never sent through a pooler, which may give that session to others.
"""

import asyncio
import contextlib
import hashlib
import uuid
from collections.abc import Callable

import asyncpg

from adk_core import StoreError
from adk_plugins._postgres.pool import TRANSIENT_ERRORS, Pool, connect, is_direct
from adk_plugins._postgres.settings import Settings

_CHECK_SECONDS = 0.2
_CHECK_SECONDS_WHILE_LISTENING = 2.0
_ANNOUNCE_SECONDS = 0.02
_RECONNECT_SECONDS = 1.0
_KEYS_PER_ANNOUNCEMENT = 100  # A payload has at most 8,000 bytes.
_LAST_WRITES = """
SELECT (SELECT write FROM {schema}.records WHERE conversation = key ORDER BY position DESC LIMIT 1)
FROM unnest($1::text[]::bytea[]) WITH ORDINALITY AS watched (key, place) ORDER BY place
"""

Wake = Callable[[], None]


class Changes:
    """The watches and announcements of one store in this process. A conversation is the hash `key` of its id."""

    def __init__(self, settings: Settings, pool: Pool) -> None:
        self._settings = settings
        self._pool = pool
        self._channel = "adk_" + hashlib.sha256(settings.schema.encode()).hexdigest()[:32]
        self._sender = uuid.uuid4().hex
        self._watches: dict[bytes, dict[Wake, object]] = {}  # each watcher with the last write that it knows of
        self._unannounced: set[bytes] = set()
        self._has_unannounced = asyncio.Event()
        self._is_watched = asyncio.Event()
        self._must_check = asyncio.Event()
        self._is_listening = False

    def add(self, key: bytes, wake: Wake) -> None:
        """Call `wake` after each later change to the conversation."""
        self._watches.setdefault(key, {})[wake] = None
        self._is_watched.set()

    async def begin(self, key: bytes, wake: Wake) -> None:
        """Note the conversation's last write, with which the next check for this watcher compares."""
        [last_write] = await self._read_last_writes([key])
        if wake in self._watches.get(key, ()):
            self._watches[key][wake] = last_write

    def remove(self, key: bytes, wake: Wake) -> None:
        watches = self._watches.get(key, {})
        watches.pop(wake, None)
        if not watches:
            self._watches.pop(key, None)

    def announce(self, key: bytes) -> None:
        """Wake this store's watchers of a conversation that has just changed, and tell other workers soon."""
        self._wake(key)
        self._unannounced.add(key)
        self._has_unannounced.set()

    def _wake(self, key: bytes) -> None:
        for wake in self._watches.get(key, ()):
            wake()

    async def serve(self) -> None:
        """Announce, listen and check, until this task is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_announcing())
            await self._is_watched.wait()
            tasks.create_task(self._keep_listening())
            tasks.create_task(self._keep_checking())

    async def _keep_announcing(self) -> None:
        while True:
            await self._has_unannounced.wait()
            await asyncio.sleep(_ANNOUNCE_SECONDS)
            self._has_unannounced.clear()
            await self.send_announcements()

    async def send_announcements(self) -> None:
        """Tell other workers of the changes since the last announcement, or give up if the server is away."""
        keys = [key.hex() for key in self._unannounced]
        self._unannounced.clear()
        with contextlib.suppress(StoreError):
            for start in range(0, len(keys), _KEYS_PER_ANNOUNCEMENT):
                payload = " ".join([self._sender, *keys[start : start + _KEYS_PER_ANNOUNCEMENT]])
                await self._pool.rows("SELECT pg_notify($1, $2)", self._channel, payload, timeout=_RECONNECT_SECONDS)

    def _receive(self, _connection: object, _process: int, _channel: str, payload: object) -> None:
        sender, *keys = str(payload).split(" ")
        with contextlib.suppress(ValueError):
            for key in keys if sender != self._sender else ():
                self._wake(bytes.fromhex(key))

    async def _keep_listening(self) -> None:
        while True:
            with contextlib.suppress(*TRANSIENT_ERRORS, asyncpg.PostgresError):
                dsn = self._settings.address.dsn
                connection = await connect(dsn, statement_cache_size=0, timeout=self._settings.timeout)
                try:
                    if not await is_direct(connection):
                        return
                    await self._listen(connection)
                finally:
                    connection.terminate()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _listen(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        """Listen until the connection breaks. A check at each end finds the changes that nobody listened for."""
        broken = asyncio.Event()
        connection.add_termination_listener(lambda _: broken.set())
        await connection.add_listener(self._channel, self._receive)
        self._is_listening = True
        self._must_check.set()
        await broken.wait()
        self._is_listening = False
        self._must_check.set()

    async def _keep_checking(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS_WHILE_LISTENING if self._is_listening else _CHECK_SECONDS):
                    await self._must_check.wait()
            self._must_check.clear()
            if keys := list(self._watches):
                try:
                    last_writes = await self._read_last_writes(keys)
                except StoreError:  # Every watcher wakes, and its own read reports the failure.
                    last_writes = [object() for _ in keys]
                for key, last_write in zip(keys, last_writes, strict=True):
                    watches = self._watches.get(key, {})
                    for wake in [wake for wake, known in watches.items() if known != last_write]:
                        watches[wake] = last_write
                        wake()

    async def _read_last_writes(self, keys: list[bytes]) -> list[object]:
        return [write for (write,) in await self._pool.rows(_LAST_WRITES, [f"\\x{key.hex()}" for key in keys])]
