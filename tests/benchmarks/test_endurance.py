"""The endurance trial, with one kill of each kind and too few steps for it to look at a time."""

import sys

import pytest

from tests import fakes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc.")


@pytest.mark.slow
@pytest.mark.parametrize("wire", fakes.NAMES)
async def test_a_summarised_run_that_is_killed_keeps_its_task_and_makes_no_summary_twice(wire):
    from tests.benchmarks.endurance import trial

    _, faults = await trial(wire, steps=150, kills=4)
    assert faults == []
