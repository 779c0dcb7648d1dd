"""Runs errands one at a time. Each result is saved as its errand ends, so an interrupted run can resume."""

import fcntl
import json
import tempfile
import time
from pathlib import Path

from tests.benchmarks.coding.errands import prepare_project, run_check
from tests.benchmarks.coding.meter import Meter

# Without this reminder a 3B model mostly describes the change to the peer's user and calls no tool. The tag's name has
# no brackets, which adk-core would escape in a user's message, so that both contenders send the same text.
REMINDER = (
    "\n\nMake the change yourself with the tools. Reply only with tool calls, in tool_call XML tags, "
    "until the work is done."
)


async def run_errand(errand, contender, package, project, address, reminder):
    prepare_project(errand, package, project)
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        async with Meter(address, Path(folder, "meter")).serve() as meter:
            error = await contender(errand.prompt + reminder, project, meter)
    return {
        "name": errand.name,
        "kind": errand.kind,
        "failure": run_check(errand, project),
        "error": error,
        "violations": meter.violations,
        "seconds": round(time.monotonic() - started),
        "input_tokens": sum(step["input_tokens"] for step in meter.steps),
        "steps": meter.steps,
    }


async def run_errands(errands, contender, *, package, project, address, results, lock, reminder=REMINDER):
    """Return each errand's result, from the folder `results` if it is already there."""
    results.mkdir(parents=True, exist_ok=True)
    records = []
    for errand in errands:
        path = results / f"{errand.name}.json"
        if not path.exists():
            with lock.open("a") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX)
                record = await run_errand(errand, contender, package, project, address, reminder)
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(record, indent=1), encoding="utf-8")
            partial.replace(path)
        records.append(json.loads(path.read_text(encoding="utf-8")))
        print(describe_result(records[-1]), flush=True)
    return records


def describe_result(record):
    outcome = "failed" if record["failure"] else "finished"
    counts = f"{len(record['steps'])} requests {record['input_tokens']:7,} input tokens {record['seconds']:5} s"
    return f"{record['name']:20}{outcome:10}{counts}  {' '.join(record['violations']) or record['error'] or ''}"[:200]


def summarize(records):
    finished = sum(not record["failure"] for record in records)
    requests = sum(len(record["steps"]) for record in records)
    tokens = sum(record["input_tokens"] for record in records)
    return f"Finished {finished} of {len(records)}, with {requests} requests and {tokens:,} input tokens."
