"""Documents that would take a parser minutes or gigabytes."""

import asyncio
import signal
import subprocess
import sys

import pytest

from adk_core import OptionsError
from adk_plugins.knowledge import Knowledge, parser_process
from tests.benchmarks.feature_limit_cases import slow_pdf
from tests.plugins.chat_ui.clients import until
from tests.plugins.knowledge.test_ingest import found, make_pdf


@pytest.fixture
def children(monkeypatch):
    """The processes that are started during the test."""
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **more: started.append(start(*args, **more)) or started[-1])
    return started


@pytest.mark.slow
async def test_a_slow_document_is_left_out_and_is_not_tried_again(db, docs, monkeypatch, children):
    monkeypatch.setattr(parser_process, "SECONDS", 1)
    (docs / "a.pdf").write_bytes(slow_pdf())
    knowledge = Knowledge(db)
    for _ in range(2):
        problems = (await knowledge.ingest(docs)).problems
        assert problems == {"docs/a.pdf": "is over the limit of 1 s for parsing a file of its size"}
    assert len(children) == 1
    assert await found(knowledge, "refund")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits the memory.")
async def test_a_text_that_needs_too_much_memory_is_an_error_and_keeps_its_earlier_passages(db, monkeypatch):
    monkeypatch.setattr(parser_process, "MEMORY_BYTES", 100 * 2**20)
    knowledge = Knowledge(db)
    await knowledge.add("list", "An otter.")
    with pytest.raises(OptionsError, match="over the limit of 100 MiB of memory"):
        await knowledge.add("list", "- a\n" * 1_000_000)
    assert await found(knowledge, "otter") == [("list", "An otter.")]


async def test_a_killed_parser_is_replaced_and_its_document_keeps_its_passages(db, docs, children):
    knowledge = Knowledge(db)
    (docs / "a.pdf").write_bytes(make_pdf("An otter."))
    await knowledge.ingest(docs)
    (docs / "a.pdf").write_bytes(slow_pdf())
    for name in ("b.pdf", "c.pdf"):
        (docs / name).write_bytes(make_pdf("A seal."))
    ingestion = asyncio.create_task(knowledge.ingest(docs))
    await until(lambda: children[1:])
    children[1].kill()
    report = await ingestion
    assert "the process that parses documents ended" in report.problems["docs/a.pdf"]
    assert (report.updated, len(children)) == (["docs/b.pdf", "docs/c.pdf"], 3)
    assert await found(knowledge, "otter")
    assert all(child.returncode is not None for child in children)


async def test_a_cancel_ends_the_parser(db, docs, children):
    for name in ("a.pdf", "b.pdf"):
        (docs / name).write_bytes(slow_pdf())
    ingestion = asyncio.create_task(Knowledge(db).ingest(docs))
    await until(lambda: children)
    ingestion.cancel()
    with pytest.raises(asyncio.CancelledError):
        await ingestion
    assert [child.returncode for child in children] == [-signal.SIGKILL]
