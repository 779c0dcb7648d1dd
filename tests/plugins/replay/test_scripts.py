"""The command line, and the quick forms of the trial and the benchmark."""

import asyncio
import sys

import pytest

from tests.benchmarks import recording
from tests.fakes import openai_chat
from tests.mixed import replays, scenario


@pytest.mark.slow
async def test_mixed_runs_replay_to_the_same_conversations():
    reports = [report async for _, report in scenario.reports(replays.play, 30, 0)]
    assert [fault for report in reports for fault in report.faults] == []
    assert sum(report.counts["tool: agent"] for report in reports)


@pytest.mark.slow
async def test_ten_times_the_steps_make_a_file_about_ten_times_the_size():
    async with recording.provider() as url:
        *_, short, long = await recording.measure(url, "anthropic", 100, 1)
    assert 8 < long / short < 12


@pytest.mark.slow
async def test_the_command_records_a_run_and_then_replays_it(server, path):
    async def run(*flags):
        command = sys.executable, "-c", "from adk_core.cli import main; raise SystemExit(main())", "run"
        options = "-m", openai_chat.MODEL, "-o", f"base_url={server.url}", "--record", str(path)
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*command, *options, *flags, **pipes)
        return [text.decode() for text in await process.communicate()]

    server.add(openai_chat.reply("Hello.", stream=True))
    assert await run("Hi") == ["Hello.\n", ""]
    assert await run("Hi") == ["Hello.\n", f"adk-core: replaying {path}; no model is asked\n"]
    assert '  + "Bye"' in (await run("Bye"))[1]
    assert len(server.requests) == 1
