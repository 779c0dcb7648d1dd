"""A process that reads the files of its own store, as a backup or a search does, loses its POSIX locks on them."""

import asyncio
import contextlib
import gc
import os
import sqlite3
import subprocess
import sys

import pytest

from adk_core import Artifact, SQLiteStore
from adk_core.stores import file_locks

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not file_locks.is_supported(), reason="needs Linux's OFD locks"
)

PRELUDE = """
import asyncio, contextlib, os, pathlib, sqlite3, sys, threading, time
from adk_core import Artifact, ConflictError, SQLiteStore
path = pathlib.Path(sys.argv[1])
store = SQLiteStore(path)
"""
CLAIM = """
async def main():
    async with store, store.claim("chat"):
        pass
try:
    asyncio.run(main())
except ConflictError:
    print("refused")
"""
WRITE_AND_DIE = """
def read_folder():
    while True:
        for file in path.parent.iterdir():
            with contextlib.suppress(FileNotFoundError):
                file.open("rb").close()
async def main(name):
    threading.Thread(target=read_folder, daemon=True).start()
    for number in range(150):
        await store.append(name, number, str(number) * 500)
        assert len(await store.load(name)) == number + 1
        if number % 30 == 0:
            await store.spool.put(Artifact.from_text(name * 50_000, id=f"{name}{number}"))
            await store.append(f"{name} draft", 0, "draft")
            await store.delete(f"{name} draft")
    os._exit(0)
asyncio.run(main(sys.argv[2]))
"""
OTHER_PROGRAM = """
while not (path.parent / "stop").exists():
    with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
        for mode in ("PASSIVE", "TRUNCATE"):
            connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
    time.sleep(0.002)
"""


def start(program, *arguments):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + program, *arguments], stdout=subprocess.PIPE, text=True)


def output_of(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return output.strip()


def read_folder(path):
    for file in path.parent.iterdir():
        file.read_bytes()


async def test_the_log_is_not_deleted_by_another_process_that_opens_and_closes_the_store(store, path):
    await store.append("chat", 0, "before")
    read_folder(path)
    output_of(start(CLAIM, path))
    await store.append("chat", 1, "after")
    assert output_of(start("print(asyncio.run(store.load('chat')))", path)) == "['before', 'after']"


async def test_a_claim_still_keeps_another_process_out(store, path):
    async with store.claim("chat"):
        read_folder(path)
        assert output_of(start(CLAIM, path)) == "refused"
    assert output_of(start(CLAIM, path)) == ""


async def test_a_write_in_progress_still_keeps_another_program_out(store, path):
    def write(connection):
        read_folder(path)
        program = "try: sqlite3.connect(path, timeout=0).execute('BEGIN IMMEDIATE')\nexcept Exception as e: print(e)"
        return output_of(start(program, path))

    assert await store._database.write(write) == "database is locked"


@pytest.mark.slow
async def test_workers_lose_nothing_while_another_program_checkpoints(path):
    async with SQLiteStore(path):
        pass
    other = start(OTHER_PROGRAM, path)
    try:
        for worker in [start(WRITE_AND_DIE, path, name) for name in "ab"]:
            output_of(worker)
    finally:
        (path.parent / "stop").touch()
        output_of(other)
    async with SQLiteStore(path) as store:
        for name in "ab":
            assert await store.load(name) == [str(number) * 500 for number in range(150)]
            artifact = Artifact.from_text(name * 50_000, id=f"{name}120")
            assert await store.spool.read(artifact, 0, artifact.size) == artifact.data


async def test_closing_a_store_leaves_the_locks_of_the_applications_own_connection(path):
    async with SQLiteStore(path) as store:
        await store.append("chat", 0, "record")
        own = sqlite3.connect(path)
        own.execute("SELECT * FROM records").fetchall()
    with contextlib.closing(own):
        output_of(start(CLAIM, path))
        assert os.path.exists(f"{path}-wal")


async def test_stores_that_come_and_go_leave_no_descriptors_behind(store, path):
    async def descriptors_after(stores):
        for _ in range(stores):
            async with SQLiteStore(path) as other:
                await other.list()
        return len(os.listdir("/proc/self/fd"))

    few = await descriptors_after(2)
    assert await descriptors_after(20) <= few


async def test_a_store_that_is_dropped_folds_its_log_into_the_file(path):
    await SQLiteStore(path).append("chat", 0, "record")
    async with asyncio.timeout(30):
        while os.path.exists(f"{path}-wal"):
            gc.collect()
            await asyncio.sleep(0.01)
