import asyncio
import contextlib
import random
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from adk_core import (
    Artifact,
    ConflictError,
    Conversation,
    Message,
    SQLiteStore,
    StoreError,
    ToolCall,
    ToolResult,
    limits,
)

SAMPLES = Path(__file__).parents[1] / "samples"


def on_disk(path):
    """Read by another process, since closing the file here would end this one's locks."""
    names = [each for each in path.parent.iterdir() if each.name.startswith(path.name)]
    script = "import sys; sys.stdout.buffer.writelines(open(name, 'rb').read() for name in sys.argv[1:])"
    return subprocess.run([sys.executable, "-S", "-c", script, *names], capture_output=True, check=True).stdout


def version(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


async def with_artifact(store, name, text):
    artifact = await store.spool.put(Artifact.from_text(text))
    chat = await Conversation.open(store, name)
    call = ToolCall("c", "read", {})
    for entry in (Message("user", "Read it."), call, ToolResult("c", artifact, call_key=call.key)):
        chat.append(entry)
    await chat.save()
    return chat, artifact


async def test_ids_are_listed_by_prefix_and_page(store):
    names = ["b", "a%1", "a_1", "A/1", "a/2", "a/1", "a/", "a/\U0010ffff", "a/\uffff", "a0", "", "a/\0x"]
    for name in names:
        await store.append(name, 0, "first")
        await store.append(name, 1, "second")
    await store.delete("a0")
    names.remove("a0")
    for prefix in ("", "a", "a/", "a%", "a_", "A", "z", "a/\U0010ffff"):
        pages = [await store.list(prefix=prefix, limit=2)]
        while pages[-1]:
            pages.append(await store.list(prefix=prefix, after=pages[-1][-1], limit=2))
        assert max(map(len, pages)) <= 2
        assert [name for page in pages for name in page] == sorted(each for each in names if each.startswith(prefix))
    assert await store.list(limit=0) == []


@pytest.mark.parametrize("bad", [{"limit": -1}, {"limit": "3"}, {"prefix": None}, {"after": 3}, {"prefix": "\ud800"}])
async def test_a_bad_page_is_refused(store, bad):
    with pytest.raises(StoreError):
        await store.list(**bad)


@pytest.mark.slow
async def test_no_deleted_text_stays_in_the_files_whatever_was_deleted_before(store, path):
    rng = random.Random(1)
    counts = dict.fromkeys(range(120), 0)
    await store.list()
    for _ in range(1500):
        number = rng.randrange(len(counts))
        await store.append(str(number), counts[number], f"<{number}>" * rng.choice([20, 50, 100, 300, 2000]))
        counts[number] += 1
    order = rng.sample(list(counts), len(counts))
    for start in range(0, len(order), 10):
        for number in order[start : start + 10]:
            await store.delete(str(number))
        await store.append("later", start // 10, "later" * 500)
        found = on_disk(path)
        assert [number for number in order if f"<{number}>".encode() * 4 in found] == order[start + 10 :]


async def test_an_artifact_goes_with_the_last_conversation_that_has_it(store, path):
    chat, artifact = await with_artifact(store, "a", "a secret report " * 100_000)
    await chat.fork("whole")
    await chat.fork("early", before=chat.entries[1].key)
    await store.delete("a")
    assert await store.spool.read(artifact, 0, 8) == b"a secret"
    await store.delete("whole")
    with pytest.raises(StoreError, match="not in this store"):
        await store.spool.read(artifact, 0, 8)
    assert b"secret report" not in on_disk(path)
    assert await store.list() == ["early"]


async def test_a_deleted_conversation_is_not_brought_back_by_an_open_copy(store):
    chat, _ = await with_artifact(store, "a", "text")
    async with store.claim("a"):
        with pytest.raises(ConflictError):
            await store.delete("a")
    await store.delete("a")
    await store.delete("a")
    with pytest.raises(StoreError, match="deleted"):
        await chat.fork("b")
    chat.append(Message("user", "Hello?"))
    with pytest.raises(ConflictError):
        await chat.save()
    assert await store.list() == []
    again, _ = await with_artifact(store, "a", "other")
    assert (await Conversation.open(store, "a")).entries == again.entries


async def test_a_delete_says_so_if_a_reader_keeps_the_text_in_the_log(store, path, monkeypatch):
    monkeypatch.setattr(limits, "STORE_LOCK_SECONDS", 0.1)
    await store.append("a", 0, "a secret")
    with contextlib.closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM records").fetchall()
        with pytest.raises(StoreError, match="is deleted, but"):
            await store.delete("a")
    await store.delete("a")
    assert b"a secret" not in on_disk(path)


async def contents(path):
    async with SQLiteStore(path) as store:
        chats = {name: await Conversation.open(store, name) for name in await store.list()}
        results = [entry for chat in chats.values() for entry in chat.entries if isinstance(entry, ToolResult)]
        spooled = [part for result in results for part in result.parts if isinstance(part, Artifact)]
        bodies = [await store.spool.read(each, 0, each.size) for each in spooled if each.data is None]
        return {name: chat.to_json() for name, chat in chats.items()}, bodies


@pytest.fixture
async def old(tmp_path):
    """The file from 0.1, with a fork that shares its artifact."""
    path = Path(shutil.copy(SAMPLES / "store-v1.sqlite", tmp_path))
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("INSERT INTO records SELECT 'fork', position, checksum, record FROM records")
    return path


async def test_a_file_from_0_1_is_upgraded_by_its_first_delete(old):
    chats, bodies = await contents(old)
    assert version(old) == 1 and bodies
    async with SQLiteStore(old) as store:
        await store.delete("fork")
    assert version(old) == 3
    assert await contents(old) == ({"invoice-7": chats["invoice-7"]}, bodies[: len(bodies) // 2])
    async with SQLiteStore(old) as store:
        await store.delete("invoice-7")
    assert bodies[0][:40] not in on_disk(old)


DIES_IN_THE_UPGRADE = """
import itertools, os, sqlite3, sys
from adk_core.stores import sqlite_schema
from pathlib import Path

for steps, name in enumerate(sys.argv[1:]):
    if not os.fork():
        opened = sqlite_schema.connect(Path(name))
        count = itertools.count()
        with opened.transaction() as connection:
            connection.set_progress_handler(lambda: next(count) == steps * 40 and os.kill(os.getpid(), 9), 1)
            sqlite_schema.upgrade(connection)
        with opened.maintaining() as connection:
            sqlite_schema.remove_stray_text(connection)
        os._exit(0)
    print(os.wait()[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
async def test_a_kill_during_the_upgrade_loses_nothing(old, tmp_path):
    expected = await contents(old)
    copies = [shutil.copy(old, tmp_path / f"{number}.db") for number in range(70)]
    command = [sys.executable, "-c", DIES_IN_THE_UPGRADE, *copies]
    statuses = (await asyncio.to_thread(subprocess.check_output, command)).split()
    assert statuses.count(b"9") > 20 and statuses[-1] == b"0"  # The kills span all of it.
    for copy in copies:
        assert await contents(copy) == expected
        async with SQLiteStore(copy) as store:
            await store.delete("none")
        assert await contents(copy) == expected


async def test_the_stored_sample_of_schema_2_opens_whole(tmp_path):
    path = shutil.copy(SAMPLES / "store-v2.sqlite", tmp_path)
    async with SQLiteStore(path) as store:
        assert await store.list() == ["fork", "invoice-7"]
        assert (await Conversation.open(store, "fork")).metadata == {"title": "An invoice", "tags": [1, None]}
        await store.delete("fork")
    assert await contents(path) == await contents(shutil.copy(SAMPLES / "store-v1.sqlite", tmp_path))


async def test_a_missing_id_or_a_path_for_a_store_is_named(store):
    chat = await Conversation.open(store, "a")
    for attempt in (
        lambda: store.delete(Conversation().id),
        lambda: Conversation.open(store, None),
        lambda: chat.fork(None),
    ):
        with pytest.raises(StoreError, match="id must be text, not None"):
            await attempt()
    with pytest.raises(StoreError, match=r"SQLiteStore\(path\).*not str"):
        await Conversation.open("chats.db", "a")
