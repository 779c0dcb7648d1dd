"""Runs one job once through one interface, checks its result, and returns its costs."""

import asyncio
import multiprocessing
import os
import pstats
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from tests.benchmarks.interfaces import browser, jobs, kit
from tests.benchmarks.interfaces.model import Model
from tests.benchmarks.workloads import expect

# Each measured process is forked from one that has imported these, so no job pays for Python's imports.
_PRELOADED = [kit.__name__, jobs.__name__, "adk_core.cli.serve_command", "adk_plugins.chat_ui", "adk_plugins.temporal"]
_PATIENCE = 600
_PROFILE_LINES = 30


class Costs(NamedTuple):
    """Milliseconds for one step, except for `start`, which is the CPU time up to the first measured step."""

    cpu: float
    children: float
    wall: float
    start: float


def measure(feature, interface, length, scale, *, temporal, profiles):
    """Return the `Costs` of `length` steps. Raise `AssertionError` if the job goes wrong."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = jobs.JOBS[feature](folder, scale)
        steps, turns = jobs.write_script(job, jobs.CYCLE + length)
        model = Model(job, steps)
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        settings = {"waits": job.waits, "temporal": temporal, "profiles": profiles}
        process = context.Process(target=kit.run, args=(interface, folder, turns), kwargs=settings)
        (output := folder / kit.OUTPUT_FILE).touch()
        try:
            asyncio.run(asyncio.wait_for(_run(process, model, job, turns, folder, interface == "served"), _PATIENCE))
            model.check_finished()
        except (AssertionError, TimeoutError) as error:
            printed = output.read_text(encoding="utf-8")[-1_500:]
            raise AssertionError(f"{model.problem or repr(error)}\n{printed}") from None
        if job.writes:
            expect(
                f"last answer in {job.writes}", turns[-1].answer.encode() in (folder / job.writes).read_bytes(), True
            )
        if profiles:
            pstats.Stats(str(folder / kit.PROFILE_FILE), stream=sys.stderr).sort_stats("tottime").print_stats(
                _PROFILE_LINES
            ).sort_stats("cumtime").print_stats("adk_(core|plugins)", _PROFILE_LINES)
    first, last = model.readings
    return Costs(*(1000 * (end - start) / length for start, end in zip(first, last, strict=True)), 1000 * first.cpu)


async def _run(process, model, job, turns, folder, is_served):
    """Serve the model while `process` runs, and check the answers that the user gets."""
    application = web.Application(client_max_size=2**28)
    application.router.add_post("/chat/completions", model.answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    jobs.write_agent_file(folder / kit.AGENT_FILE, job, f"http://127.0.0.1:{runner.addresses[0][1]}")
    output = folder / kit.OUTPUT_FILE
    process.start()
    model.pid = process.pid
    try:
        if is_served:
            answers = await browser.chat(await _wait_for_url(process, output), turns, job.waits)
            expect("answers", answers, [turn.answer for turn in turns])
            os.kill(process.pid, signal.SIGINT)
        await asyncio.to_thread(process.join)
    finally:
        process.kill()
        await runner.cleanup()
    expect("exit status", process.exitcode, 0)
    printed = output.read_text(encoding="utf-8")
    expect("missing answers", [turn.answer for turn in turns if not is_served and turn.answer not in printed], [])


async def _wait_for_url(process, output):
    while not (found := re.search(r"(http://127\.0\.0\.1:\d+)/", output.read_text(encoding="utf-8"))):
        expect("exit status of the server", process.exitcode, None)
        await asyncio.sleep(0.02)
    return found[1]
