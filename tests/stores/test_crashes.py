import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from adk_core import Agent, Artifact, ConflictError, Conversation, ToolCall, ToolResult
from tests.fakes import openai_responses
from tests.stores import cluster, victim

POINTS = int(os.environ.get("ADK_CRASH_POINTS", "25"))


def logged(base, word):
    lines = base.with_suffix(".log").read_text().splitlines() if base.with_suffix(".log").exists() else []
    return [line.split()[1] for line in lines if line.startswith(word)]


@pytest.fixture(params=["sqlite", "postgres"])
async def schema(request):
    if request.param == "sqlite":
        yield None
        return
    dsn, name = cluster.live_dsn(), cluster.new_schema()
    yield name
    await cluster.sql(dsn, f"DROP SCHEMA IF EXISTS {name} CASCADE")


async def outlast_claim(store, conversation_id):
    async with asyncio.timeout(30):
        while True:
            with contextlib.suppress(ConflictError):
                async with store.claim(conversation_id):
                    return
            await asyncio.sleep(0.1)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
async def test_after_a_kill_at_any_point_the_conversation_opens_whole_resumes_and_repeats_no_call(tmp_path, schema):
    command = [sys.executable, "-m", "tests.stores.victim", tmp_path, str(POINTS), *filter(None, [schema])]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split() == ["-9"] * POINTS
    lengths, unknown = set(), 0
    for seed in range(POINTS):
        base = tmp_path / str(seed)
        async with victim.store_of(base, schema) as store:
            if schema:  # SQLite's ends with its process.
                await outlast_claim(store, base.name)
            chat = await Conversation.open(store, base.name)
            assert set(logged(base, "stored")) <= {entry.key for entry in chat.entries}, seed
            calls = {str(entry.arguments["n"]) for entry in chat.entries if isinstance(entry, ToolCall)}
            assert set(logged(base, "ran")) <= calls, seed
            for result in (entry for entry in chat.entries if isinstance(entry, ToolResult)):
                if isinstance(result.content, Artifact):
                    assert len(await store.spool.read(result.content, 0, 10**6)) == result.content.size, seed
        lengths.add(len(chat.entries))
        resumed = await victim.work(base, schema)
        assert resumed.text == "All paid." and len(logged(base, "ran")) == len(set(logged(base, "ran"))), seed
        assert openai_responses.problems((await Agent("openai:m").render(resumed.conversation)).body) == [], seed
        unknown += any(repair.code == "call_unanswered" for repair in resumed.repairs)
    assert len(lengths) > 5 and unknown, "the kills should land all over the run"


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_four_processes_that_race_and_are_killed_lose_no_living_result_and_repeat_no_call():
    command = [sys.executable, "-m", "tests.stores.race", "3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(done.stdout)
    assert figures["kills"] and figures["conflicts"] and figures["tools run"] >= 20
