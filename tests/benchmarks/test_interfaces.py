"""The benchmark of features and interfaces works on short jobs. They check their own results; no time is asserted."""

import os
import subprocess
import sys

import pytest

from tests.benchmarks.interfaces import jobs
from tests.benchmarks.interfaces.__main__ import list_worst, summarise
from tests.benchmarks.interfaces.measurement import Costs, measure
from tests.benchmarks.page import PAGE
from tests.benchmarks.processes import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc.")


def run_short_jobs(*arguments):
    command = [sys.executable, "-m", "tests.benchmarks.interfaces", "--steps=4", "--size=usual", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_every_job_runs_through_the_library_and_the_table_is_written(tmp_path):
    page = tmp_path / PAGE.name
    page.write_bytes(PAGE.read_bytes())
    done = run_short_jobs("--interface=library", "--write", page)
    assert done.stderr.count("| library |") == len(jobs.JOBS)
    assert done.stdout in page.read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("interface", "features"),
    [("command", ["memories"]), ("served", ["approvals", "external", "rewind"]), ("temporal", ["external"])],
)
def test_each_other_interface_runs_jobs_that_need_the_user_again(interface, features):
    if interface == "temporal" and not os.environ.get("ADK_LIVE_TEMPORAL"):
        pytest.skip("ADK_LIVE_TEMPORAL is not set.")
    done = run_short_jobs("--interface", interface, "--profile", "--only", *features)
    assert done.stderr.count(f"| {interface} |") == len(features)
    assert "adk_core" in done.stderr.partition("cumulative time")[2]


@pytest.mark.slow
def test_a_job_whose_tool_is_missing_fails(monkeypatch):
    monkeypatch.setitem(jobs.JOBS, "loop", lambda folder, scale: jobs.Job(jobs.loop(folder, scale).step))
    with pytest.raises(AssertionError, match="A result lacks 'Page 0:'"):
        measure("loop", "library", 4, 1, temporal=None, profiles=False)


def test_the_report_has_the_range_of_growth_and_the_worst_gap_first():
    cpu = {
        ("loop", "library", "usual"): 2,
        ("loop", "library", "steps"): 3,
        ("loop", "served", "usual"): 4,
        ("loop", "served", "steps"): 12,
    }
    costs = {case: Costs(each, 0, each, 0) for case, each in cpu.items()}
    assert (
        summarise(costs).splitlines()[2] == "| loop | 2.0 |  | 4.0 |  | 1.50\N{EN DASH}3.0\N{MULTIPLICATION SIGN} |  |"
    )
    assert [line.partition(" ms")[0] for line in list_worst(costs)] == [
        "Worst gaps over the library:",
        "  loop, served: 2.0",
        "Worst gaps with ten times the steps:",
        "  loop, served: 8.0",
        "  loop, library: 1.00",
    ]
