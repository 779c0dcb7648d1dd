"""The quick form of `kills.py`."""

import json
import os
import subprocess
import sys

import pytest

from tests import surface

SERVERS = {"sqlite": None, "postgres": "ADK_LIVE_POSTGRES", "temporal": "ADK_LIVE_TEMPORAL"}


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="The trial forks its processes.")
@pytest.mark.parametrize("backend", SERVERS)
def test_a_killed_program_goes_on_and_reports_the_call_that_was_cut_off(backend):
    if SERVERS[backend] and not os.environ.get(SERVERS[backend]):
        pytest.skip(f"Set {SERVERS[backend]}.")
    command = [sys.executable, "-m", "tests.plugins.code_mode.kills", backend, "--quick"]
    printed = subprocess.run(command, cwd=surface.ROOT, stdout=subprocess.PIPE, check=True).stdout
    counts = json.loads(printed.splitlines()[-1])  # Temporal's SDK writes its warnings to standard output.
    assert counts == {"programs": 1, "kills": 1, "waits": 2, "answered": 49, "unknown": 1}
