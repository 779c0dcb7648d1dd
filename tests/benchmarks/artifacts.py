"""What searching a 100 MB artifact on disk costs: `python -m tests.benchmarks.artifacts`.

Each search runs in a new process that has never held the text, so that the rise of its peak resident
memory is the search's own, first-use imports included. A task that sleeps for 1 ms at a time gives the
longest pause of the event loop. It reads /proc, so it needs Linux.
"""

import asyncio
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from adk_core import Agent, Artifact, Conversation, DiskSpool, Message, ToolCall, ToolResult
from tests.benchmarks.processes import megabytes

SIZE = 100_000_000
MOST_ADDED_MB = 30
ROW = "2031-05-04T10:22:31Z INFO worker-17 handled the request for /orders in 12 ms"
NEEDLE = "FATAL code=4711"
PATTERNS = {"plain text": NEEDLE, "regular expression": r"(FATAL|PANIC) code=\d+"}


async def measure(folder, artifact, pattern):
    search = ToolCall("b", "artifact_grep", {"artifact": artifact.id, "pattern": pattern})
    chat = Conversation([Message("user", "Find it."), ToolCall("a", "fetch", {}), ToolResult("a", artifact), search])
    agent = Agent("openai:m", options={"spool_store": DiskSpool(folder)})
    before, started, pause = megabytes("VmRSS"), time.perf_counter(), 0.0
    running = asyncio.create_task(agent.run_tools(chat))
    while not running.done():
        asleep = time.perf_counter()
        await asyncio.sleep(0.001)
        pause = max(pause, time.perf_counter() - asleep)
    [result] = running.result()
    assert NEEDLE in result.content and not result.is_error, result.content
    return time.perf_counter() - started, megabytes("VmHWM") - before, pause * 1000


def in_a_process(*arguments):
    return asyncio.run(measure(*arguments))


def main():
    print("| Text | Pattern | Seconds | Added memory, MB | Longest pause, ms |\n|---|---|---|---|---|")
    most, spawn = 0, multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for shape, gap in (("log lines", "\n"), ("one line", " ")):
            text = (ROW + gap) * (SIZE // (len(ROW) + 1)) + NEEDLE
            artifact = asyncio.run(DiskSpool(folder).put(Artifact.from_text(text)))
            for name, pattern in PATTERNS.items():
                seconds, added, pause = pool.submit(in_a_process, folder, artifact, pattern).result()
                print(f"| {shape} | {name} | {seconds:.1f} | {added:.1f} | {pause:.0f} |")
                most = max(most, added)
    if most >= MOST_ADDED_MB:
        sys.exit(f"A search added {most:.0f} MB, and the limit is {MOST_ADDED_MB} MB.")


if __name__ == "__main__":
    main()
