"""Each command works at a tiny size. The commands check their own results; nothing here looks at a time."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.benchmarks.page import PAGE, summary_table
from tests.benchmarks.processes import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc.")


@pytest.fixture
def run(tmp_path):
    """Runs a command with `--write` on a copy of the page, and returns the rows of its detailed table."""
    pytest.importorskip("botocore")
    page = tmp_path / PAGE.name
    page.write_bytes(PAGE.read_bytes())

    def run(command, *arguments):
        line = [sys.executable, "-m", f"tests.benchmarks.{command}", *arguments, "--write", page]
        done = subprocess.run(line, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=300)
        assert done.returncode == 0, done.stderr
        written = page.read_text(encoding="utf-8")
        assert done.stdout in written
        assert written.count("Measured on") == PAGE.read_text(encoding="utf-8").count("Measured on")
        return [row[2:-2].split(" | ") for row in done.stderr.splitlines() if row.startswith("| ")][2:]

    return run


def test_a_summary_has_the_lowest_and_highest_figure_of_each_label():
    rows = [["a", "1,200 ms", "2.0"], ["b", "3 ms", ""], ["a", "9.5 ms", "2.0"], ["a", "80 ms", ""]]
    assert summary_table(["Job", "Time", "Size"], rows).splitlines()[2:] == [
        "| a | 9.5\N{EN DASH}1,200 ms | 2.0 |",
        "| b | 3 ms |  |",
    ]


@pytest.mark.slow
def test_each_battery_and_each_hand_written_loop_does_every_workload(run, tmp_path):
    rows = run("compare", "--small", "--rounds=1", "--peers")
    assert [row[1] for row in rows] == ["by hand", "**adk-core**"] * 5
    drawn = {each.text for each in ElementTree.parse(tmp_path / "performance.svg").iter()}
    assert {figure for row in rows[1::2] for figure in row[2:]} <= drawn


@pytest.mark.slow
def test_every_job_of_growth_gives_the_right_result(run):
    rows = run("growth", "--small", "--batteries", "openai")
    assert [row[1] for row in rows].count("`openai`") == 12


@pytest.mark.slow
def test_arguments_arrive_whole_on_every_wire(run):
    assert len(run("growth", "--small", "--jobs", "arguments")) == 5


@pytest.mark.slow
def test_references_that_cannot_be_inlined_are_refused_by_name(run):
    assert [row[1] for row in run("limits", "--only", "Inlining")] == ["`OptionsError`"] * 2


@pytest.mark.slow
def test_input_that_is_nested_too_deep_is_refused_by_name(run):
    rows = run("limits", "--only", "nested 129")
    assert [row[1] for row in rows] == ["`ProviderError`", "an error result", "`ConversationError`", "`OptionsError`"]
