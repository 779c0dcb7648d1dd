"""Times a workspace's `search_files` against ripgrep by itself, and a write and a command in the same large tree.

    python -m tests.benchmarks.workspace_search

The tool and ripgrep search the same generated tree in turns, with a warm file cache.
docs/performance.md gives the figures.
"""

import argparse
import asyncio
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from adk_core import Agent, ToolCall, ToolResult, hookimpl
from adk_core.testing import ScriptedModel
from adk_plugins.workspace import Workspace

PATTERNS = {"no file": "absent_name", "one file in 1,000": r"rare_\d+", "every file": "def handler_7"}
OTHER_CALLS = {"write_file": {"path": "notes.txt", "content": "A line.", "append": True}, "shell": {"command": "true"}}


class Stopwatch:
    """Times a call from the model's response to its result, so the check for an approval counts too."""

    @hookimpl
    def on_entry(self, entry):
        if isinstance(entry, ToolCall):
            self.start = time.perf_counter()
        elif isinstance(entry, ToolResult):
            self.result, self.seconds = entry, time.perf_counter() - self.start


def write_tree(root, files):
    body = "".join(f"def handler_{line}(request):\n    return request.values[{line}]\n" for line in range(40))
    for number in range(files):
        folder = root / f"package_{number // 2500}" / f"part_{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module_{number}.py").write_text(body + f"rare_{number} = 1\n" * (number % 1000 == 0))


async def time_call(workspace, name, **arguments):
    """Return the seconds that one call of a tool takes, and its result."""
    watch, model = Stopwatch(), ScriptedModel(ToolCall("1", name, arguments), "Done.")
    async with Agent("openai:gpt-6.1-sol", plugins=[watch, workspace, model]) as agent:
        await agent.run("Begin.")
    assert not watch.result.is_error, watch.result.content
    return watch.seconds, watch.result.content


async def measure(root, pattern, rounds):
    """Return the median seconds of ripgrep and of the tool's call."""
    workspace, alone, through_tool = Workspace(root), [], []
    for _ in range(rounds):
        start = time.perf_counter()
        found = subprocess.run(["rg", "--no-config", "-n", pattern, "."], cwd=root, capture_output=True).stdout
        alone.append(time.perf_counter() - start)
        seconds, content = await time_call(workspace, "search_files", pattern=pattern)
        through_tool.append(seconds)
        assert bool(found) == content.startswith("package_0/"), content
    return statistics.median(alone), statistics.median(through_tool)


async def main(files, rounds):
    with tempfile.TemporaryDirectory() as folder:
        write_tree(Path(folder), files)
        print("| The pattern is in | `rg -n` | `search_files` | Ratio |\n|---|---|---|---|")
        for name, pattern in PATTERNS.items():
            alone, through_tool = await measure(folder, pattern, rounds)
            print(f"| {name} | {alone * 1000:.0f} ms | {through_tool * 1000:.0f} ms | {through_tool / alone:.2f} |")
        workspace = Workspace(folder)
        for name, arguments in OTHER_CALLS.items():
            seconds = [(await time_call(workspace, name, **arguments))[0] for _ in range(rounds)]
            print(f"{name}: {statistics.median(seconds) * 1000:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.files, arguments.rounds))
