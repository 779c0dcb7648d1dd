"""The means of bad luck: an event loop that strikes at any await, a process to kill, and a store whose writes fail."""

import asyncio
import contextlib
import os
import signal
import traceback

from adk_core import ConflictError, StoreError

PATIENCE = 60  # seconds, after which a run is held to hang


class FlakyStore:
    """Once in a run at most, an append fails: before the write, or after it as if the answer were lost."""

    def __init__(self, store, notes, rng):
        self._store = store
        self._notes = notes
        self._rng = rng

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def append(self, conversation_id, position, record):
        notes = self._notes
        is_in_run = notes.of("run", notes.run) and not notes.of("ending", notes.run)
        fails = self._rng.random() < 0.02 and is_in_run and not notes.of("store failure", notes.run)
        if is_written := not fails or self._rng.random() < 0.5:
            await self._store.append(conversation_id, position, record)
        if fails:
            notes.add("store failure", "after the write" if is_written else "before the write")
            raise StoreError("The store did not answer.")


class CountingLoop(asyncio.SelectorEventLoop):
    """An event loop that calls a function once it has scheduled a given number of further callbacks."""

    _count = 0
    _blows = ()  # pairs of a count and a function, the earliest first

    def strike_after(self, callbacks, blow):
        self._blows = sorted([*self._blows, (self._count + callbacks, blow)], key=lambda each: each[0])

    def spare(self):
        self._blows = ()

    def call_soon(self, *arguments, **keywords):
        self._count += 1
        if self._blows and self._blows[0][0] <= self._count:
            super().call_soon(self._blows.pop(0)[1])
        return super().call_soon(*arguments, **keywords)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run_in_a_fork(work, all_notes, folder):
    """Call `work` in a forked process, and add what it noted to `all_notes`. Return whether it was killed."""
    paths = {notes: folder / f"notes{number}" for number, notes in enumerate(all_notes)}
    for path in paths.values():
        path.write_text("")
    if not (pid := os.fork()):
        try:
            for notes, path in paths.items():
                notes.file = os.open(path, os.O_WRONLY)
            signal.alarm(5 * PATIENCE)
            work()
        except BaseException:
            all_notes[0].fault("unexpected error", traceback.format_exc())
        finally:
            os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    for notes, path in paths.items():
        notes.take_over(path)
    if code not in (0, -signal.SIGKILL):
        all_notes[0].fault("unexpected error", f"The process ended with {code}.")
    return code == -signal.SIGKILL


async def wait_until_unclaimed(store, conversation_id):
    """Wait until the claim of a killed process has ended."""
    async with asyncio.timeout(PATIENCE):
        while True:
            with contextlib.suppress(ConflictError):
                async with store.claim(conversation_id):
                    return
            await asyncio.sleep(0.05)
