"""Indexes of each format version, with one file, its two passages and their vectors."""

import shutil
from pathlib import Path

import pytest

from adk_plugins._search.embedder import PROBE
from adk_plugins.knowledge import Knowledge
from tests.stores import cluster

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture(params=["search-v1.sqlite", "postgres"])
async def place(request, tmp_path):
    if request.param != "postgres":
        yield {"path": shutil.copy(SAMPLES / request.param, tmp_path)}
        return
    import asyncpg

    url, schema = cluster.live_dsn(), cluster.new_schema()
    connection = await asyncpg.connect(url)
    await connection.execute((SAMPLES / "search-v1.sql").read_text().replace("adk_search_sample", schema))
    yield {"path": url, "schema": schema}
    await connection.execute(f"DROP SCHEMA {schema} CASCADE")
    await connection.close()


async def test_a_sample_keeps_its_passages_its_vectors_and_its_list_of_files(place, tmp_path):
    embedded = []

    def count_letters(texts):
        embedded.extend(texts)
        return [[text.count("f"), text.count("p"), 1] for text in texts]

    (tmp_path / "handbook").mkdir()
    async with Knowledge(**place, embedder=count_letters) as knowledge:
        passages = await knowledge.search("refunds")
        report = await knowledge.ingest(tmp_path / "handbook")
    assert [each.text for each in passages] == ["A refund takes five days.", "Parcels travel by ferry."]
    assert embedded == [PROBE, "refunds"]
    assert report.deleted == ["handbook/shop.md"]
