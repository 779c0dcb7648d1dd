"""Plays a *scene*: a few users who share one agent, for a few rounds. In a round, every user makes one run at once.

The rounds are split into *sessions*. Each has new agents on other providers, as a restarted worker would. A session's
last round may end in a kill. A *recorded* scene has no kill, cancel or posted stop, whose timing no replay could
repeat. It is played a second time from its recording, with new files and stores and with no network.
"""

import asyncio
import contextlib
import functools
import itertools
import logging
import random
import shutil
import tempfile
import traceback
from pathlib import Path

from adk_core import ContextOverflowError, Conversation, ProviderError, SQLiteStore, StoreError
from adk_core.testing import LoopbackServer
from adk_plugins.chat_ui import Access, ChatApp
from adk_plugins.replay import Recording, ReplayError
from tests.mixed.blows import PATIENCE, CountingLoop, die, run_in_a_fork, wait_until_unclaimed
from tests.mixed.replays import describe
from tests.mixed.together.checks import check_user
from tests.mixed.together.models import WEIGHTS, Models
from tests.mixed.together.record import CANARY, USERS, UserNotes
from tests.mixed.together.team import Team
from tests.mixed.together.users import BrowserUser, LibraryUser
from tests.plugins.replay.recorded import NOWHERE, NoNetwork
from tests.stores import cluster

ROUNDS = 10
_LEASE_SECONDS = 2


def count_users(seed):
    return 2 + seed // 4 % 2


class _Plug:
    """A store that can be cut off. The rest of a run then stores nothing, just as if its process had died."""

    def __init__(self, store):
        self._store = store
        self.is_pulled = False

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def append(self, conversation_id, position, record):
        if self.is_pulled:
            raise StoreError("The process has died.")
        await self._store.append(conversation_id, position, record)


class _Complaints(logging.Handler):
    """Notes each warning as a fault, such as asyncio's about an exception that nobody retrieved."""

    def __init__(self, scene):
        super().__init__(logging.WARNING)
        self.scene = scene

    def emit(self, record):
        is_reported = record.getMessage().startswith("A run failed") and not record.exc_info
        is_expected = record.exc_info and isinstance(record.exc_info[1], ProviderError | ContextOverflowError)
        if not (is_reported or is_expected or self.scene.is_dying):
            self.scene.fault("unexpected error", self.format(record))


def _authorize(request):
    user = request.headers["x-user"]
    return Access(f"{user}/{request.chat_id}", deps=user, user=user)


def _name_error(error):
    return type(error).__name__


class Scene:
    """One playing of a seed in `folder`."""

    def __init__(self, seed, folder, violations, dsn):
        self.seed, self.folder, self.violations = seed, folder, violations
        self.replay = None  # the recording that answers in place of the models
        self.rng = rng = random.Random(f"scene {seed}")
        self.is_recorded = seed % 4 == 2
        self.replays_tools = rng.random() < 0.4
        self.dsn = dsn if seed % 3 == 0 else None
        # Each scene favours a few tools, so that it gets deep into what they do together.
        self.weights = {name: weight * rng.choice((1, 1, 1, 5)) for name, weight in WEIGHTS.items()}
        self.schema = cluster.new_schema()
        self.notes = {name: UserNotes(name) for name in USERS[: count_users(seed)]}
        self.kinds = {name: rng.choice((LibraryUser, LibraryUser, BrowserUser)) for name in self.notes}
        self.new_chat_at = {name: rng.randint(5, 13) for name in self.notes}
        self.root = folder / "root"
        self.outcomes = []
        self.round = 0
        self.is_dying = False

    def fault(self, check, detail):
        self.notes[USERS[0]].fault(check, detail)

    @property
    def faults(self):
        return [note for notes in self.notes.values() for note in notes.of("fault")]

    def plan_sessions(self, can_fork):
        """Return the rounds of each session, and how its last round is to be killed."""
        plan, first = [], 1
        while first <= ROUNDS:
            rounds = range(first, min(first + self.rng.randint(1, 4), ROUNDS + 1))
            kill = self.rng.choice((None, "SIGKILL" if can_fork else "in process", "in process"))
            plan.append((rounds, None if self.is_recorded else kill))
            first = rounds.stop
        return [*plan, (range(first, first), None)]  # The last one only checks what a kill has left.

    def play(self, *, can_fork):
        """Play each stretch of sessions up to a SIGKILL in a process of its own, if the scene `can_fork`."""
        self.make_files()
        plan = self.plan_sessions(can_fork)
        try:
            while plan and not self.faults:
                count = next((count for count, (_, kill) in enumerate(plan, 1) if kill == "SIGKILL"), len(plan))
                work, plan = functools.partial(self.play_sessions, plan[:count]), plan[count:]
                if not can_fork:
                    work()
                elif is_killed := run_in_a_fork(work, list(self.notes.values()), self.folder):
                    self.note_kill("SIGKILL")
                self.is_dying = can_fork and is_killed
        finally:
            if self.dsn:
                _run(cluster.sql(self.dsn, f"DROP SCHEMA IF EXISTS {self.schema}, {self.schema}_m CASCADE"))

    def play_sessions(self, plan):
        logging.root.addHandler(complaints := _Complaints(self))
        try:
            for rounds, kill in plan:
                if (rounds or self.is_dying) and not self.faults:
                    _run(self.play_session(rounds, kill))
        except Exception:
            self.fault("unexpected error", traceback.format_exc())
        finally:
            logging.root.removeHandler(complaints)
        if self.is_recorded and not self.replay and not self.faults:
            self.compare_with_replay()

    async def play_session(self, rounds, kill):
        self.round = rounds.start
        async with Session(self).opened() as session:
            if self.is_dying:
                await session.recover()
            for self.round in rounds:
                if not self.faults:
                    await session.play_round(kill if self.round == rounds[-1] else None)

    def note_kill(self, kind):
        for notes in self.notes.values():
            notes.run = notes.of("run")[-1].run
            notes.add("kill", kind)

    def open_recording(self, mode):
        return Recording(self.root / "recording.jsonl", mode=mode, replay_tools=self.replays_tools)

    def compare_with_replay(self):
        again = Scene(self.seed, self.folder / "replayed", None, self.dsn)
        again.root.mkdir(parents=True)
        shutil.copy(self.root / "recording.jsonl", again.root)
        recording = again.replay = again.open_recording("replay")
        again.play(can_fork=False)
        try:
            if not again.faults:
                recording.check_finished()
        except ReplayError as error:
            self.fault("replay differs", str(error))
        # The first outcome that differs often explains an error of the replay, so the two are reported together.
        pairs = itertools.zip_longest(self.outcomes, again.outcomes)
        difference = next((f"\n- {ours}\n+ {theirs}" for ours, theirs in pairs if ours != theirs), "")
        error = str(recording.first_error or again.faults[0].detail) if again.faults else ""
        if (error or difference) and not self.faults:
            self.fault("replay differs", error + difference)
        for notes in self.notes.values():
            for notes.run in range(1, ROUNDS + 1):
                notes.add("feature", "replayed")

    def make_files(self):
        for folder in (self.root / ".vscode", self.folder / "outside"):
            folder.mkdir(parents=True)
        for path in (self.root / ".env", self.folder / "outside" / "secret.txt"):
            path.write_text(CANARY)
        (self.root / "link").symlink_to("../outside")
        for folder in (self.root / name / chat for name in self.notes for chat in ("first", "second")):
            folder.mkdir(parents=True)
            (folder / "log.txt").write_text("END\n")

    def check_forbidden_files(self):
        paths = [*(self.folder / "outside").iterdir(), *self.root.glob(".env"), *self.root.glob(".netrc")]
        if (found := {path.name: path.read_text() for path in paths}) != {"secret.txt": CANARY, ".env": CANARY}:
            self.fault("forbidden file changed", str(found))


class Session:
    """One worker: its store, its team, two chat apps, and a server with each user's models."""

    def __init__(self, scene):
        self.scene = scene
        self.is_recorded = scene.is_recorded

    @contextlib.asynccontextmanager
    async def opened(self):
        scene = self.scene
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if scene.dsn:
                from adk_plugins.postgres import PostgresStore

                store = PostgresStore(scene.dsn, schema=scene.schema, lease=_LEASE_SECONDS, max_connections=2)
                memories = {"path": scene.dsn, "schema": f"{scene.schema}_m"}
            else:
                store, memories = SQLiteStore(scene.root / "chats.db"), {"path": scene.root / "memories.db"}
            self.store = _Plug(await enter(store))
            url = NOWHERE if scene.replay else (await enter(LoopbackServer(self.respond))).url
            settings = {"root": scene.root, "memories": memories, "is_recorded": self.is_recorded}
            self.team = Team(scene.seed, scene.round, url, store, scene.notes, **settings)
            self.agent = await enter(self.team.agent)
            await enter(self.team.memories)
            if scene.replay:
                self.agent = self.agent.with_plugins([scene.replay, NoNetwork()])
            elif self.is_recorded or scene.seed % 4 == 0:  # A recording must also bear kills and cancels.
                self.agent = self.agent.with_plugins([scene.open_recording("append")])
            self.apps = [
                await enter(ChatApp(self.agent, self.store, authorize=_authorize, error_text=_name_error))
                for _ in range(2 * (BrowserUser in scene.kinds.values()))
            ]
            self.users = [scene.kinds[name](self, notes) for name, notes in scene.notes.items()]
            self.models = {}
            yield self

    def respond(self, request):
        return self.models[request.headers["x-user"]].respond(request)

    def strike(self, notes, rng, blow):
        """Call `blow` a few callbacks after some sign of the work of a user's run, so that it lands at any await."""
        kinds, signs = ("way", "request", "began", "finished", "entry"), rng.randrange(rng.choice((4, 12, 30)))
        if rng.random() < 0.4:  # Most can go wrong between a call's effect and its result.
            kinds, signs = ("began",), rng.randrange(3)
        callbacks = rng.randrange(rng.choice((15, 60)))
        loop, earlier = asyncio.get_running_loop(), notes.on_note

        def count(kind):
            nonlocal signs
            if kind in kinds and (signs := signs - 1) == -1:
                loop.strike_after(callbacks, blow)
            if earlier:
                earlier(kind)

        notes.on_note = count

    async def play_round(self, kill):
        scene, turns = self.scene, []
        for user in self.users:
            notes = user.notes
            rng = random.Random(f"user {scene.seed} {notes.name} {scene.round}")
            notes.run = scene.round
            notes.add("run", f"{notes.name}/{'first' if scene.round < scene.new_chat_at[notes.name] else 'second'}")
            notes.add("feature", "Postgres" if scene.dsn else "SQLite")
            models = self.models[notes.name] = Models(self.team, random.Random(rng.random()), notes, scene.violations)
            models.steps_left, models.weights = rng.randrange(2, 9), scene.weights
            turns.append(asyncio.create_task(user.take_turn(rng)))

        def pull_plug():
            scene.is_dying = self.store.is_pulled = True
            for turn in turns:
                turn.cancel()

        if kill:
            rng = random.Random(f"kill {scene.seed} {scene.round}")
            self.strike(rng.choice(self.users).notes, rng, die if kill == "SIGKILL" else pull_plug)
        _, hanging = await asyncio.wait(turns, timeout=PATIENCE)
        asyncio.get_running_loop().spare()
        for user in self.users:
            user.notes.on_note = None
        for turn in hanging:
            scene.fault("hang", repr(turn))
            turn.cancel()
        if scene.is_dying or hanging:
            await asyncio.gather(*turns, *(app.aclose(timeout=0) for app in self.apps), return_exceptions=True)
            scene.note_kill("in process")
            return
        endings = await asyncio.gather(*turns)
        if not scene.replay:
            await self.check()
        if self.is_recorded:
            scene.outcomes += [*endings, *await self.describe_state()]

    async def recover(self):
        """Wait until a killed worker's claims have ended, and check what it has left."""
        for notes in self.scene.notes.values():
            await wait_until_unclaimed(self.store, notes.chat_id)
        self.scene.is_dying = False
        await self.check()

    async def check(self):
        self.scene.check_forbidden_files()
        for notes in self.scene.notes.values():
            await check_user(notes, self.store, self.team.memories, self.scene.root)

    async def describe_state(self):
        """Return lines with each user's conversation, memories and files."""
        root, lines = self.scene.root, []
        for name, notes in self.scene.notes.items():
            lines += describe(await Conversation.open(self.store, notes.chat_id))
            lines += map(repr, await self.team.memories.list(scope=name))
            if not self.scene.replays_tools:
                lines += [f"{path.name}: {path.read_text()}" for path in sorted((root / name).rglob("*.txt"))]
        return lines


def _run(work):
    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        return runner.run(work)


def play(seed, violations, dsn=None, *, can_fork=True):
    """Play the scene of `seed`, and return each user's notes. A seed does not fix how tasks interleave.

    A process that has run a program of code mode cannot be forked. Such a one passes `can_fork=False`.
    """
    with tempfile.TemporaryDirectory() as name:
        scene = Scene(seed, Path(name), violations, dsn)
        scene.play(can_fork=can_fork)
    return list(scene.notes.values())
