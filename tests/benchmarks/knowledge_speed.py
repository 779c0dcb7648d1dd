"""Times `Knowledge.search` against the plain query that one would write for the same database.

The passages have 100 words each, drawn by Zipf's law from 30,000, and random vectors of 384 numbers. A query has six
words, none of them among the 50 most frequent. The plain query has its own tables and an open connection. The command
fails if a search takes over twice as long.

The plain queries use FTS5 and sqlite-vec (`pip install apsw sqlite-vec`) or, with `--postgres URL`, a GIN index with
`ts_rank` and pgvector without an index. Each time is the median of 41 queries, which are taken in turns.
"""

import argparse
import asyncio
import contextlib
import json
import sqlite3
import statistics
import struct
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy

from adk_plugins._search import Change, SearchIndex
from adk_plugins.knowledge import Knowledge
from adk_plugins.knowledge.passages import to_records
from adk_plugins.knowledge.readers import Section
from adk_plugins.memory import Memories
from tests.stores import cluster

DIMENSIONS = 384
NO_KEYWORDS = "?"  # A query without words is answered by vectors alone.


def embed(texts):
    vectors = numpy.array([numpy.random.default_rng(zlib.crc32(t.encode())).normal(size=DIMENSIONS) for t in texts])
    return (vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)).astype("<f4").tolist()


def make_texts(passages, queries):
    random = numpy.random.default_rng(0)
    words = numpy.array(["".join(each) for each in random.choice(list("bcdfghklmnprtvz"), (30_000, 6))], object)

    def draw(count, length, skip):
        weights = 1 / numpy.arange(skip + 1, len(words) + 1)
        return [" ".join(row) for row in random.choice(words[skip:], (count, length), p=weights / weights.sum())]

    return draw(passages, 100, 0), draw(queries, 6, 50)


@contextlib.asynccontextmanager
async def plain_sqlite(folder, texts):
    """Yield the plain queries for FTS5 and, if it is installed with apsw, for sqlite-vec."""
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(contextlib.closing(sqlite3.connect(folder / "plain.db")))
        db.execute("CREATE VIRTUAL TABLE passages USING fts5(text, tokenize = porter)")
        with db:
            db.executemany("INSERT INTO passages VALUES (?)", zip(texts))

        async def keywords(query):
            select = "SELECT text FROM passages WHERE passages MATCH ? ORDER BY rank LIMIT 5"
            return db.execute(select, [" OR ".join(query.split())]).fetchall()

        try:
            import apsw
            import sqlite_vec
        except ImportError:
            yield keywords, None
            return
        vec = stack.enter_context(contextlib.closing(apsw.Connection(str(folder / "vec.db"))))
        vec.enable_load_extension(True)
        vec.load_extension(sqlite_vec.loadable_path())
        vec.execute(f"CREATE VIRTUAL TABLE vectors USING vec0(vector float[{DIMENSIONS}])")

        def pack(text):
            return [struct.pack(f"{DIMENSIONS}f", *embed([text])[0])]

        with vec:
            vec.executemany("INSERT INTO vectors (vector) VALUES (?)", map(pack, texts))

        async def vectors(query):
            return vec.execute("SELECT rowid FROM vectors WHERE vector MATCH ? AND k = 5", pack(query)).fetchall()

        yield keywords, vectors


@contextlib.asynccontextmanager
async def plain_postgres(url, schema, texts):
    """Yield the plain queries for a GIN index with `ts_rank`, and for an exact scan with pgvector."""
    import asyncpg

    db = await asyncpg.connect(url)
    try:
        await db.execute(f"SET search_path = {schema}, public")
        await db.execute("CREATE TABLE plain_words (text text, words tsvector); CREATE TABLE plain_vectors (v vector)")
        await db.executemany("INSERT INTO plain_words VALUES ($1, to_tsvector('english', $1))", zip(texts))
        await db.executemany("INSERT INTO plain_vectors VALUES ($1::real[])", (embed([text]) for text in texts))
        await db.execute("CREATE INDEX ON plain_words USING gin (words)")
        await db.execute("VACUUM ANALYZE plain_words, plain_vectors, records, vectors")

        async def keywords(query):
            select = """SELECT text FROM plain_words, to_tsquery('english', $1) AS query
                WHERE words @@ query ORDER BY ts_rank(words, query) DESC LIMIT 5"""
            return await db.fetch(select, " | ".join(query.split()))

        async def vectors(query):
            select = "SELECT ctid FROM plain_vectors ORDER BY v <#> $1::vector LIMIT 5"
            return await db.fetch(select, json.dumps(embed([query])[0]))

        yield keywords, vectors
    finally:
        await db.close()


async def measure(path, plain, texts, queries, **settings):
    """Return, for each kind of search, the median seconds of the plain query and of ours. They take turns."""
    index = SearchIndex(path, embedder=embed, **settings)
    for start in range(0, len(texts), 1000):
        records = to_records(str(start), [Section("", text) for text in texts[start : start + 1000]], 1000)
        await index.write(Change("knowledge/documents", put=records))
    await index.embed_missing("knowledge/documents")
    await index.aclose()
    await measure_changes(path, **settings)
    async with (
        plain as (keywords, vectors),
        Knowledge(path, **settings) as without_embedder,
        Knowledge(path, embedder=embed, **settings) as with_embedder,
    ):

        async def both(query):
            return await keywords(query) + await vectors(query)

        pairs = {"keywords": (keywords, without_embedder.search)}
        if vectors:
            pairs["vectors"] = vectors, lambda query: with_embedder.search(NO_KEYWORDS)
            pairs["both"] = both, with_embedder.search
        medians = {}
        for kind, pair in pairs.items():
            times = [[await time_search(search, query) for search in pair] for query in queries]
            medians[kind] = [statistics.median(column) for column in zip(*times, strict=True)]
        return medians


async def measure_changes(path, **settings):
    """Print the times of a process's first search by vectors, of one after a change, and of forgetting a memory."""
    async with Knowledge(path, embedder=embed, **settings) as knowledge, Memories(path, **settings) as memories:
        times = {"The first search by vectors": await time_search(knowledge.search, NO_KEYWORDS)}
        await knowledge.add("new", "One more passage.")
        times["A search by vectors after a change"] = await time_search(knowledge.search, NO_KEYWORDS)
        await knowledge.delete("new")
        times["Forgetting a memory"] = await time_search(memories.delete, (await memories.add("Likes tea.")).id)
    if isinstance(path, Path):
        began = time.perf_counter()
        path.read_bytes()
        times[f"Reading the file's {path.stat().st_size / 1e6:.0f} MB"] = time.perf_counter() - began
    for what, seconds in times.items():
        print(f"{what} took {seconds:.3f} s.", file=sys.stderr)


async def time_search(search, query):
    began = time.perf_counter()
    assert await search(query)
    return time.perf_counter() - began


async def measure_sqlite(texts, queries):
    with tempfile.TemporaryDirectory() as folder:
        return await measure(Path(folder, "index.db"), plain_sqlite(Path(folder), texts), texts, queries)


async def measure_postgres(url, texts, queries):
    schema = cluster.new_schema()
    try:
        return await measure(url, plain_postgres(url, schema, texts), texts, queries, schema=schema)
    finally:
        await cluster.sql(url, f"DROP SCHEMA IF EXISTS {schema} CASCADE")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--postgres", metavar="URL", help="measure in a temporary schema there, instead of in SQLite")
    arguments = parser.parse_args()
    inputs = make_texts(arguments.passages, 41)
    url = arguments.postgres
    medians = await (measure_postgres(url, *inputs) if url else measure_sqlite(*inputs))
    for kind, (plain, ours) in medians.items():
        database = "Postgres" if url else "SQLite"
        print(f"| {database} | {kind} | {plain * 1000:.0f} ms | {ours * 1000:.0f} ms | {ours / plain:.2f} |")
    return any(ours > 2 * plain for plain, ours in medians.values())


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
