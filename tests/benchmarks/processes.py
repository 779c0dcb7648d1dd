"""Starts the provider and the measured processes, and reads their memory from Linux's /proc."""

import asyncio
import contextlib
import multiprocessing
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.benchmarks.isolation import ENVIRONMENT, isolate

ROOT = Path(__file__).parents[2]
_PATIENCE = 600


@contextlib.contextmanager
def running(module, *arguments):
    command = [sys.executable, "-m", f"tests.benchmarks.{module}", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT, text=True, bufsize=1, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def next_line(process):
    if not (line := process.stdout.readline()):
        sys.exit(f"{' '.join(process.args[2:])} failed.")
    return line.strip()


@contextlib.contextmanager
def provider():
    """Gives the fake provider's URL."""
    with running("provider") as process:
        yield next_line(process)


def _run(function, arguments):
    isolate()
    return asyncio.run(asyncio.wait_for(function(*arguments), _PATIENCE))


def in_a_fresh_process(function, *arguments):
    """The result of an async function, from a process that has imported its module and done nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([function.__module__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_run, function, arguments).result()


def megabytes(field):
    """`VmRSS` is the resident memory now, and `VmHWM` its peak."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
