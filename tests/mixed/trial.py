"""Plays conversations. Each has its own cast and a few runs, of which one may be in a process that is killed."""

import asyncio
import contextlib
import logging
import random
import re
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

from adk_core import Artifact, Conversation, SQLiteStore, ToolCall, ToolResult
from tests.mixed.blows import CountingLoop, FlakyStore, run_in_a_fork, wait_until_unclaimed
from tests.mixed.cast import Cast
from tests.mixed.checks import Checks, family
from tests.mixed.notes import Notes
from tests.mixed.user import user_of
from tests.stores import cluster

RUNS_EACH = 5


class Start(NamedTuple):
    run: int = 0
    charges: int = 0


class _Complaints(logging.Handler):
    """Such as asyncio's about an exception that nobody retrieved, or the kit's about a save that failed."""

    def __init__(self, notes):
        super().__init__(logging.WARNING)
        self.notes = notes

    def emit(self, record):
        said = record.getMessage()
        has_cause = said.endswith(("StoreError", "ConflictError")) and self.notes.of("store failure", self.notes.run)
        if not (has_cause or said.endswith("Veto")):
            self.notes.fault("unexpected error", self.format(record))


class Play:
    """One conversation. Its methods run the event loop, so that the process forks only while that stands still."""

    def __init__(self, seed, runner, store, folder, violations):
        self.seed = seed
        self.rng = random.Random(f"play {seed}")
        self.runner = runner
        self.folder = folder
        self.violations = violations
        self.notes = Notes()
        self.notes.add("store", type(store).__name__)
        self.store = FlakyStore(store, self.notes, random.Random(f"store {seed}"))
        self.start = Start()
        self.chat = None

    def play(self, runs, kill_share):
        notes, wait = self.notes, self.runner.run
        self.chat = wait(Conversation.open(self.store, str(self.seed)))
        entered = contextlib.AsyncExitStack()
        logging.root.addHandler(complaints := _Complaints(notes))
        try:
            user = wait(entered.enter_async_context(user_of(self.seed, self.store, notes, self.violations)))
            while notes.run < runs and not notes.of("fault"):
                notes.run += 1
                if self.rng.random() < 0.04 and len(self.chat.entries) > 1:
                    wait(self.fork())
                if self.rng.random() < kill_share:
                    self.run_and_die()
                    wait(self.check(lives=False))
                else:
                    wait(self.check(lives=wait(user.take_turn(self.chat))))
            wait(self.compare_requests(user))
        except Exception:
            notes.fault("unexpected error", traceback.format_exc())
        finally:
            wait(entered.aclose())
            logging.root.removeHandler(complaints)
        self.note_results()

    async def fork(self):
        """Go on in a copy, which must not need the original."""
        original = self.chat
        before = self.rng.choice([None, *(entry.key for entry in original.entries[1:])])
        self.chat = await original.fork(f"{original.id}/fork", before=before)
        await self.store.delete(original.id)
        self.notes.add("fork")
        if before:
            self.start = Start(self.notes.run, len(self.chat.charges))

    def run_and_die(self):
        async def turn():
            async with user_of(self.seed, self.store, self.notes, self.violations) as user:
                await user.take_turn(await Conversation.open(self.store, self.chat.id), dies=True)

        def work():
            asyncio.Runner(loop_factory=CountingLoop).run(turn())

        if run_in_a_fork(work, [self.notes], self.folder):  # and otherwise the run was over first
            self.notes.add("kill")

    async def check(self, *, lives):
        if not lives:
            await wait_until_unclaimed(self.store, self.chat.id)
        stored = await Conversation.open(self.store, self.chat.id)
        if lives and _state(stored) != _state(self.chat):
            self.notes.fault("memory differs", f"{self.chat.to_json()}\n{stored.to_json()}")
        caught_up = await Conversation.open(self.store, self.chat.id, known=self.chat)
        if _state(stored) != _state(caught_up):
            self.notes.fault("memory differs", f"with known: {caught_up.to_json()}\n{stored.to_json()}")
        await Checks(self.notes, self.store, stored, self.start).make()
        self.chat = self.rng.choice([stored, caught_up] + [self.chat] * 2 * lives)

    async def compare_requests(self, user):
        new = Cast(self.seed, user.cast.url, self.store, self.notes)
        await user.compare_requests(self.chat, new.agent, await Conversation.open(self.store, self.chat.id))

    def note_results(self):
        """Which tools did their work, the kit's own too."""
        entries = [entry for each in family(self.chat) for entry in each.entries]
        names = {entry.key: re.sub(r"\d+", "", entry.name) for entry in entries if isinstance(entry, ToolCall)}
        for entry in entries:
            if isinstance(entry, ToolResult) and not entry.is_error:
                self.notes.add("result of", names.get(entry.call_key))
                if isinstance(entry.content, Artifact):
                    self.notes.add("result of", "the size of an artifact")


def _state(chat):
    return chat.to_json(), chat.pending, chat.agent, {key: _state(child) for key, child in chat.children.items()}


@contextlib.contextmanager
def _stores(runner, folder, dsn):
    with contextlib.ExitStack() as closing:
        stores = [SQLiteStore(folder / "chats.db")] * 2
        if dsn:
            from adk_plugins.postgres import PostgresStore

            schema = cluster.new_schema()
            closing.callback(lambda: runner.run(cluster.sql(dsn, f"DROP SCHEMA IF EXISTS {schema} CASCADE")))
            stores.append(PostgresStore(dsn, schema=schema, lease=0.5, max_connections=2))
        for store in stores[1:]:
            closing.callback(lambda store=store: runner.run(store.aclose()))
        yield stores


def conversations(runs, seed, violations, *, dsn=None, kill_share=0.08):
    """Yields the seed and the notes of each. A seed fixes the cast, but not how tasks interleave."""
    with (
        tempfile.TemporaryDirectory() as folder,
        asyncio.Runner(loop_factory=CountingLoop) as runner,
        _stores(runner, Path(folder), dsn) as stores,
    ):
        for each, done in enumerate(range(0, runs, RUNS_EACH), seed):
            play = Play(each, runner, stores[each % len(stores)], Path(folder), violations)
            play.play(min(RUNS_EACH, runs - done), kill_share)
            yield each, play.notes
