"""Times `adk-core run --batch` against a loopback model: `python -m tests.benchmarks.batch 100 10000`.

The prompts have 1 KB each, the batch has a budget in dollars, and the model answers at once. The figures are those of
the command's own process. A second run of the finished batch, which sends nothing, is timed too.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

from adk_core.testing import LoopbackServer
from tests.fakes import openai_chat

# Linux starts a child's `ru_maxrss` at its parent's, so the child reads its own peak from `/proc`.
CHILD = """
import pathlib, re, time
from adk_core.cli import main
assert main() == 0
print(time.process_time(), re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


async def measure(count):
    """Return the seconds, CPU seconds, peak MiB and requests of a first run, and of a second that has nothing to do."""
    reply = openai_chat.reply("A short answer. " * 20, stream=True)
    runs = []
    async with LoopbackServer(lambda _: reply) as server:
        with tempfile.TemporaryDirectory() as folder:
            rows = (json.dumps({"id": number, "prompt": f"{number} " + "word " * 200}) for number in range(count))
            (prompts := Path(folder, "prompts.jsonl")).write_text("\n".join(rows))
            command = ("run", "-m", openai_chat.MODEL, f"-obase_url={server.url}", "--batch", prompts)
            for _ in range(2):
                server.requests.clear()
                started = time.monotonic()
                process = await asyncio.create_subprocess_exec(
                    sys.executable, "-c", CHILD, *command, "--budget-dollars=1000", stdout=asyncio.subprocess.PIPE
                )
                cpu, peak = map(float, (await process.communicate())[0].split())
                runs.append((time.monotonic() - started, cpu, peak / 1024, len(server.requests)))
    return runs


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        for name, run in zip(("first", "again"), asyncio.run(measure(count)), strict=True):
            print("{:,} prompts, {}: {:.1f} s, {:.1f} s of CPU, {:.0f} MiB, {:,} requests".format(count, name, *run))
