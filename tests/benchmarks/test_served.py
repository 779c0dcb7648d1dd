"""The benchmark of a served turn works on tiny chats. It checks its own answers; nothing here looks at a time."""

import subprocess
import sys

import pytest

from tests.benchmarks.page import PAGE
from tests.benchmarks.processes import ROOT
from tests.benchmarks.served.__main__ import over_limit
from tests.stores import cluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc.")


@pytest.mark.slow
@pytest.mark.parametrize(("store", "protocol"), [("SQLite", "ai-sdk"), ("Postgres", "ag-ui")])
def test_each_kind_of_chat_is_served_and_the_table_is_written(store, protocol, tmp_path):
    if store == "Postgres":
        cluster.live_dsn()
    page = tmp_path / PAGE.name
    page.write_bytes(PAGE.read_bytes())
    arguments = ["--small", "--rounds=1", "--stores", store, "--protocols", protocol, "--write", page]
    command = [sys.executable, "-m", "tests.benchmarks.served", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(f"| {store} | {protocol} |") == 3
    assert done.stdout in page.read_text(encoding="utf-8")


def test_only_a_cost_over_its_limit_is_a_missed_target():
    case = {"store": "SQLite", "protocol": "ag-ui"}
    costs, peer = {"first": 3, "next": 2}, {"first": 10, "next": 10}
    assert over_limit(case, "20 entries", 0.2, "the peer", costs, peer, costs) == [
        "SQLite, ag-ui, 20 entries: the first turn's CPU is 0.30 times that of the peer, and may be 0.2."
    ]
