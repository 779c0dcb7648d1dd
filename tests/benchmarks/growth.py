"""Measure how time and peak memory change when the input is ten times larger.

Each figure comes from a fresh process, after a warm-up at the smaller size. The sizes take turns for three rounds, and
the CPU times are those of the round with the median ratio. The peak is what Python allocates in a fourth round, by
`tracemalloc`, and leaves out the input.

- A history repeats a question, a remark, a call, its result and an answer. With reasoning, a thought with a 1 KB
  payload takes the remark's place, and every payload must be in the rendered request.
- A save adds one message, and is the mean of 20. It leaves out the wait for the disk.
- Arguments come in deltas of 64 characters, or on `gemini` in one, and the tool must receive them whole.
- The provider answers none of the conversations until all of them have asked.
- Each of the runs on one agent makes two requests and one tool call.

The command fails if ten times the input costs over 20 times as much, if a save costs over 3 times as much, or if
resident memory rises by over 2 MB.
"""

import gc
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import growth_cases as cases
from tests.benchmarks import histories, page
from tests.benchmarks.chart import times
from tests.benchmarks.processes import in_a_fresh_process, provider
from tests.benchmarks.workloads import MODELS

ROUNDS = 3
RUNS = 10_000
MOST_RISE_MB = 2


class Job(NamedTuple):
    title: str
    function: Callable
    size: int
    wires: tuple[str, ...] = tuple(MODELS)
    reasoning: bool | None = None  # `None` if it needs no conversation
    most: float = 20  # Linear growth gives 10, and quadratic 100. CPU caches and the collector add to the 10.


JOBS = [
    *(
        Job(f"`{function.__name__}`, {{}} entries{' with reasoning' * reasoning}", function, 2_000, wires, reasoning)
        for function, wires in (
            (cases.render, tuple(MODELS)),
            (cases.to_json, ("openai",)),
            (cases.from_json, ("openai",)),
        )
        for reasoning in (False, True)
    ),
    Job("One SQLite save, {} entries", cases.save, 2_000, ("openai",), reasoning=True, most=3),
    Job("Declare and render {} tools", cases.tools, 50),
    Job("Stream {} characters of arguments", cases.arguments, 1_000_000),
    Job("{} conversations at once", cases.crowd, 500, ("openai", "bedrock")),
]
_SMALL = 5


class Meter:
    """Takes CPU time or, with `traced`, the peak of what Python allocates. Tracing is too slow to do both at once."""

    def __init__(self, *, traced=False):
        self.traced, self.operations = traced, 1

    def __enter__(self):
        gc.collect()
        if self.traced:
            tracemalloc.start()
        self._started = time.process_time()

    def __exit__(self, *exc_info):
        self.milliseconds = 1000 * (time.process_time() - self._started) / self.operations
        self.megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()


async def measure(function, warm_up, setting, traced):
    await function(warm_up, Meter())
    await function(setting, meter := Meter(traced=traced))
    return meter.megabytes if traced else meter.milliseconds


async def write_history(setting):
    chat = await histories.build(setting.wire, setting.size, reasoning=setting.reasoning)
    setting.stored.write_text(chat.to_json())


def _setting(job, wire, size, url, folder):
    stored = None if job.reasoning is None else Path(folder, f"{wire}-{size}-{job.reasoning}.json")
    setting = cases.Setting(wire, size, url, bool(job.reasoning), stored)
    if stored and not stored.exists():
        in_a_fresh_process(write_history, setting)
    return setting


def _time_and_memory(job, settings, rounds):
    """Both at both sizes. The sizes take turns, so that a machine whose speed drifts treats them alike."""

    def pair(traced):
        return [in_a_fresh_process(measure, job.function, settings[0], each, traced) for each in settings]

    timed = sorted((pair(traced=False) for _ in range(rounds)), key=lambda both: both[1] / both[0])
    return timed[rounds // 2], pair(traced=True)


def _growth(arguments, url, folder, faults):
    rounds = 1 if arguments.small else ROUNDS
    for job in JOBS:
        size = _SMALL if arguments.small else job.size
        title = job.title.format(f"{size:,} → {10 * size:,}")
        for wire in job.wires if job.function.__name__ in arguments.jobs else ():
            if wire in arguments.batteries:
                print(f"{wire}: {title}", file=sys.stderr)
                settings = [_setting(job, wire, each, url, folder) for each in (size, 10 * size)]
                figures = _time_and_memory(job, settings, rounds)
                row = [title, f"`{wire}`"]
                for what, (usual, large) in zip(("time", "memory"), figures, strict=True):
                    row += [f"{page.figure(usual)} → {page.figure(large)}", times(large / usual)]
                    if large / usual > job.most:
                        faults.append(f"{title}, {wire}: {what} grows {large / usual:.0f} times, past {job.most}.")
                yield row


def _flatness(arguments, url, runs, faults):
    for wire in ("openai", "bedrock") if "many_runs" in arguments.jobs else ():
        for with_plugins in (False, True) if wire in arguments.batteries else ():
            title = "With a new plugin for each run" if with_plugins else "Without plugins"
            print(f"{wire}: {runs:,} runs. {title}", file=sys.stderr)
            early, late = in_a_fresh_process(cases.many_runs, wire, url, runs, with_plugins)
            if late - early > MOST_RISE_MB:
                faults.append(f"{title}, {wire}: resident memory rose by {late - early:.1f} MB.")
            yield [title, f"`{wire}`", f"{early:.1f}", f"{late:.1f}"]


def summarise_growth(rows):
    """Return a table with one row for each job, with and without reasoning."""
    figures = [
        [title.removesuffix(" with reasoning"), cpu.rpartition(" ")[2], cpu_ratio, memory_ratio]
        for title, _, cpu, cpu_ratio, _, memory_ratio in rows
    ]
    return page.summary_table(["Job", "Final CPU, ms", "CPU growth", "Memory growth"], figures)


def summarise_flatness(runs, rows):
    """Return a sentence about the agent whose resident memory rose the most."""
    *_, early, late = max(rows, key=lambda row: float(row[-1]) - float(row[-2]))
    return f"Between runs {runs // 10:,} and {runs:,} of one agent, memory rose at worst from {early} to {late} MB."


def main():
    names = [*dict.fromkeys(job.function.__name__ for job in JOBS), "many_runs"]
    parser = page.new_parser(__doc__)
    parser.add_argument("--batteries", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--jobs", nargs="+", choices=names, default=names)
    parser.add_argument("--small", action="store_true", help="tiny inputs, to check results and not growth")
    arguments, faults, tables = parser.parse_args(), [], []
    runs = 10 if arguments.small else RUNS
    with provider() as url, tempfile.TemporaryDirectory() as folder:
        if rows := list(_growth(arguments, url, folder, faults)):
            page.show_details(["Job", "Battery", "CPU, ms", "Ratio", "Peak, MB", "Ratio"], rows, labels=2)
            tables.append(summarise_growth(rows))
        if rows := list(_flatness(arguments, url, runs, faults)):
            head = ["Runs on one agent", "Battery", f"Resident after {runs // 10:,}, MB", f"After {runs:,}, MB"]
            page.show_details(head, rows, labels=2)
            tables.append(summarise_flatness(runs, rows))
    page.publish("growth", "\n\n".join(tables), arguments.write)
    if faults and not arguments.small:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
