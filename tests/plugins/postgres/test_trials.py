"""The quick forms of the Postgres benchmark and restart trial. Each starts a server of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stores import cluster


def command(*arguments):
    cluster.programs()
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=Path(__file__).parents[3], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_restart_under_runs_loses_nothing_acknowledged_and_repeats_no_call():
    figures = json.loads(command("tests.stores.restart", "10"))
    assert figures["runs that finished"] and figures["runs that raised StoreError"] and figures["tools run"]


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark reads /proc.")
def test_the_benchmark_works_at_a_tiny_size():
    printed = command("tests.benchmarks.postgres", "--conversations", "4", "--stored", "200")
    assert "\n| 2 | " in printed and "| Open a conversation" in printed
