import asyncio
import random
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import pytest

from adk_core import OptionsError, PluginError, StoreError
from adk_plugins._search import Change, Record, SearchIndex, sqlite
from adk_plugins._search.embedder import PROBE
from tests.stores import cluster

TOPICS = [("cat", "kitten"), ("ferry", "boat"), ("euro", "money")]


class Topics:
    """An embedder that knows a few synonyms, and records the texts that it was given."""

    def __init__(self, shift=0):
        self.texts = []
        self.shift = shift

    def __call__(self, texts):
        self.texts += [text for text in texts if text != PROBE]
        vectors = [[sum(word in text for word in topic) for topic in TOPICS] for text in texts]
        return [vector[self.shift :] + vector[: self.shift] for vector in vectors]


@pytest.fixture(params=["sqlite", "postgres"])
async def open_index(request, tmp_path):
    path = tmp_path / "index.db" if request.param == "sqlite" else cluster.live_dsn()
    schema = cluster.new_schema()
    opened = []

    def open_index(**settings):
        opened.append(SearchIndex(path, schema=schema, **settings))
        return opened[-1]

    yield open_index
    for index in opened:
        await index.aclose()
    if request.param == "postgres":
        await cluster.sql(path, f"DROP SCHEMA IF EXISTS {schema} CASCADE")


def put(*texts, collection="c"):
    return Change(collection, put=[Record(str(zlib.crc32(ascii(text).encode())), text) for text in texts])


async def find(index, query, collection="c", limit=5):
    return [hit.record.text for hit in await index.search(collection, query, limit)]


async def test_a_record_comes_back_whole(open_index):
    record = Record("a\0", "nul \0 and \ud800", source="s\udc80", trust_tier="first-party", metadata={"n": [1, None]})
    await open_index().write(Change("c\0", put=[record]))
    assert await open_index().read("c\0") == [record]


async def test_records_are_replaced_deleted_and_read_newest_first(open_index):
    index = open_index()
    await index.write(Change("c", put=[Record(id, f"old {id}", source=id.upper()) for id in "abcd"]))
    assert await index.write(Change("c", put=[Record("a", "new")], delete=["b", "x"], delete_sources=["C"])) == 2
    assert [record.text for record in await index.read("c")] == ["new", "old d"]
    assert [record.id for record in await index.read("c", ["d", "b"])] == ["d"]
    assert [record.id for record in await index.read("c", limit=1)] == ["a"]
    assert await index.count("c") == 2
    assert await find(index, "old") == ["old d"]


@pytest.mark.parametrize("embedder", [None, Topics()])
async def test_another_collection_neither_appears_nor_crowds_out(open_index, embedder):
    index = open_index(embedder=embedder)
    await index.write(put(*(f"cat cat {n}" for n in range(200)), collection="bob"), put("my old cat on a ferry"))
    await find(index, "cat", "bob")
    assert await find(index, "cat") == ["my old cat on a ferry"]
    assert await find(index, "cat", "nobody") == []


async def test_a_rare_word_outranks_a_common_one(open_index):
    index = open_index()
    await index.write(put("A warranty lasts two years.", *(f"Order {n} is an order." for n in range(20))))
    assert (await find(index, "order warranty"))[0] == "A warranty lasts two years."


async def test_words_are_found_in_other_forms_and_scripts(open_index):
    texts = {
        "refunded": "Refunds take a week.",
        "creme BRULEE": "Crème brûlée",
        "Zürich": "Trains to Zurich",
        "lodz": "Łódź",
        "怎么退款\N{FULLWIDTH QUESTION MARK}": "我们的退款政策是三十天。",
        "猫": "我有一只猫和狗",
        "パスワードを忘れた": "パスワードの再設定",
        "환불": "환불은 일주일 걸립니다",
        "किताब": "यह किताब है",
        "E1042": "错误E1042表示",
    }
    index = open_index()
    await index.write(put(*texts.values()))
    assert {query: (await find(index, query))[:1] for query in texts} == {q: [text] for q, text in texts.items()}


@pytest.mark.parametrize("embedder", [None, Topics()])
async def test_any_text_is_a_safe_query(open_index, embedder):
    index = open_index(embedder=embedder)
    await index.write(put("the ferry"))
    long = " ".join(f"w{n}" for n in range(50_000))
    for noise in ['"', "' OR 1=1 --", "NEAR(a b) AND NOT", "words: * ^ -", "a & !b <-> c:*", "\0\ud800\\", long]:
        assert await find(index, f"{noise} ferry") == ["the ferry"]
    for query in ["", " \n", "?!", "the"]:
        assert await find(index, query) == []


async def test_an_embedder_that_is_added_later_covers_every_record(open_index):
    await open_index().write(put("a kitten", "a boat"))
    index = open_index(embedder=Topics())
    assert await find(index, "cat") == ["a kitten"]
    await open_index().write(put("some money"))
    assert await find(index, "euro") == ["some money"]


async def test_a_changed_embedder_of_the_same_name_and_size_is_not_mixed_with_the_old(open_index):
    old, new = open_index(embedder=Topics()), open_index(embedder=Topics(shift=1))
    await old.write(put("a kitten", "a boat", "some money"))
    assert [await find(index, "cat") for index in (old, new, old)] == [["a kitten"]] * 3


async def test_no_text_is_embedded_twice(open_index):
    embedder = Topics()
    index = open_index(embedder=embedder)
    await index.write(Change("c", put=[Record("1", "a kitten", source="s"), Record("2", "a boat", source="s")]))
    await asyncio.gather(*(find(index, "q") for _ in range(3)))
    await index.write(Change("c", delete_sources=["s"], put=[Record("3", "a boat"), Record("4", "money")]))
    await open_index(embedder=embedder).embed_missing("c")
    assert [text for text in embedder.texts if text != "q"] == ["a kitten", "a boat", "money"]


async def test_batches_before_a_failure_are_kept(open_index):
    def embedder(texts):
        if "n100" in texts and fails:
            raise ConnectionError
        return [[1, 2]] * len(texts)

    fails = True
    await open_index().write(put(*(f"n{n}" for n in range(110))))
    with pytest.raises(ConnectionError):
        await open_index(embedder=embedder).embed_missing("c")
    fails = False
    assert await open_index(embedder=embedder).embed_missing("c") == 110 - 64


async def test_a_large_collection_sees_another_writers_changes(open_index):
    index = open_index(embedder=Topics())
    await index.write(put(*(f"boat {n}" for n in range(600))))
    assert await find(index, "cat") == []
    await open_index().write(put("a kitten"))
    assert await find(index, "cat") == ["a kitten"]


async def test_a_process_that_follows_changes_finds_what_a_new_one_finds(tmp_path, monkeypatch):
    def embedder(texts):
        return [[random.Random(f"{n}{text}").random() for n in range(4)] for text in texts]

    monkeypatch.setattr(sqlite, "_LARGE_FROM_RECORDS", 8)
    monkeypatch.setattr(sqlite, "_LOGGED_WRITES", 6)
    chance, path = random.Random(0), tmp_path / "index.db"
    follower, other = SearchIndex(path, embedder=embedder), SearchIndex(path, embedder=embedder)
    for step in range(120):
        collection, source = chance.choice("cccd"), chance.choice("stu")
        texts = [f"w{chance.randrange(60)}" for _ in range(chance.choice([0, 3, 9]))]
        records = [Record(f"{source}{n}", text, source=source) for n, text in enumerate(texts)]
        await other.write(Change(collection, delete_sources=[source], put=records))
        if chance.random() < 0.3:
            await other.embed_missing(collection)
        if chance.random() < 0.5:
            found = await follower.search("c", "?", 99)
            assert len(found) == await other.count("c"), step
            assert found == await SearchIndex(path, embedder=embedder).search("c", "?", 99), step


async def test_the_work_after_a_change_does_not_grow_with_the_collection(tmp_path, monkeypatch):
    def connect(*arguments, connect=sqlite3.connect, **settings):
        db = connect(*arguments, **settings)
        db.set_progress_handler(lambda: steps.append(1), 100)
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    steps, counts = [], []
    for size in (600, 3000):
        index = SearchIndex(tmp_path / f"{size}.db", embedder=Topics())
        await index.write(put("a boat", *(f"money {n}" for n in range(size))))
        await index.embed_missing("c")
        await find(index, "ferry")
        steps.clear()
        await index.write(Change("c", delete=[put("a boat").put[0].id], put=put("a kitten").put))
        assert await find(index, "cat ferry") == ["a kitten"]
        counts.append(len(steps))
    assert counts[1] < counts[0] * 1.5


async def test_an_index_that_stores_no_words_ranks_alike(open_index):
    texts = ["Refunds take a week.", "A refund, a refund!", "Crème brûlée", "refund one", "refund two", "我有一只猫"]
    stored, unstored = open_index(), open_index(stores_words=False)
    await unstored.write(put(*texts))
    assert await find(stored, "refund") == []
    assert await find(unstored, "refunded", limit=3) == ["A refund, a refund!", "refund two", "refund one"]
    assert [await find(unstored, query) for query in ("creme", "猫")] == [[texts[2]], [texts[5]]]


async def test_a_record_that_both_rankings_find_comes_first(open_index):
    async def embedder(texts):
        return Topics()(texts)

    index = open_index(embedder=embedder)
    await index.write(put("a kitten", "a grey kitten in a boat", "a grey day"))
    assert (await find(index, "grey cat"))[0] == "a grey kitten in a boat"


@pytest.mark.parametrize("result", [None, [], [[]], [["x"]], [[float("nan")]], [1.0]])
async def test_a_faulty_embedder_is_named(open_index, result):
    index = open_index(embedder=lambda texts: result)
    await index.write(put("text"))
    with pytest.raises(PluginError, match="The embedder <lambda>"):
        await find(index, "text")


async def test_a_deleted_record_leaves_nothing_in_the_file(tmp_path):
    index = SearchIndex(tmp_path / "index.db", embedder=Topics())
    await index.write(Change("zelda", put=[Record("1", "quokka")]), put("other"))
    await index.embed_missing("zelda")
    await index.write(Change("zelda", delete=["1"]))
    data = (tmp_path / "index.db").read_bytes()
    assert [word for word in (b"uokka", b"zelda") if word in data] == []


@pytest.mark.slow
async def test_processes_create_and_write_one_file_together(tmp_path):
    program = """
import asyncio, sys
from adk_plugins._search import *
for n in range(20):
    asyncio.run(SearchIndex(sys.argv[1]).write(Change("c", put=[Record(f"{sys.argv[2]}{n}", "text")])))
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, tmp_path / "index.db", name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(await find(SearchIndex(tmp_path / "index.db"), "text", limit=99)) == 40


@pytest.mark.parametrize(
    ("is_index", "statement", "message"),
    [(False, "CREATE TABLE t (x)", "another kind of database"), (True, "PRAGMA user_version = 2", "newer adk-core")],
)
async def test_a_foreign_or_newer_file_is_left_as_it_is(tmp_path, is_index, statement, message):
    path = tmp_path / "index.db"
    if is_index:
        await SearchIndex(path).count("c")
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        await SearchIndex(path).write(put("text"))
    assert path.read_bytes() == before


@pytest.mark.parametrize("path", [None, "", ":memory:", "mysql://user:hunter2@127.0.0.1/db"])
def test_a_path_that_is_no_file_is_rejected_without_its_password(path):
    with pytest.raises(OptionsError, match="`path` must be") as caught:
        SearchIndex(path)
    assert "hunter2" not in str(caught.value)


async def test_indexes_create_their_tables_together(open_index):
    indexes = [open_index(embedder=Topics()) for _ in range(3)]
    await asyncio.gather(*(index.write(put(f"kitten {n}")) for n, index in enumerate(indexes)))
    assert [len(found) for found in await asyncio.gather(*(find(index, "cat") for index in indexes))] == [3] * 3


async def test_a_failed_login_does_not_show_the_password():
    place = cluster.live_dsn().rpartition("@")[2].removeprefix("postgresql://")
    index = SearchIndex(f"postgresql://nobody_here:hunter2@{place}")
    with pytest.raises(StoreError, match="Cannot use SearchIndex") as caught:
        await index.count("c")
    await index.aclose()
    assert "hunter2" not in f"{caught.value} {index.name}"
