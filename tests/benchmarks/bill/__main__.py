"""Compare what adk-core is billed with a hand-written loop's bill, and with that of other libraries."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

from adk_core.testing import LoopbackServer
from tests.benchmarks import isolation, page
from tests.benchmarks.bill.clients import CLIENTS
from tests.benchmarks.bill.meter import Meter
from tests.benchmarks.bill.scripts import ANSWER, scripts
from tests.benchmarks.bill.wires import MODELS, RESPOND
from tests.benchmarks.compare import BASELINE, PEERS, WIRES_OF, installed
from tests.benchmarks.tokenising import counter

MOST_RATIO = 1.1
LEAST_HIT_RATE = 0.95


async def play(name, wire, script, count, client=None):
    print(f"{wire}: {name}", file=sys.stderr)
    meter = Meter(count, needs_markers=wire == "anthropic")

    def respond(request):
        server.requests.clear()
        return RESPOND[wire](script, meter, request.json)

    async with LoopbackServer(respond) as server:
        assert await (client or CLIENTS[name])(wire, server.url, script) == ANSWER
    return meter


async def _measure(peers, count):
    """The table's rows, and each limit that adk-core has missed."""
    rows = []
    misses = []
    for title, script in scripts(count).items():
        for wire in MODELS:
            names = [BASELINE, "adk-core", *(name for name in peers if wire in WIRES_OF.get(name, MODELS))]
            meters = {name: await play(name, wire, script, count) for name in names}
            for name, meter in meters.items():
                ratio = meter.bill / meters[BASELINE].bill
                figures = [str(meter.requests), f"{meter.bill:,.0f}", f"{ratio:.3f}", f"{meter.hit_rate:.1%}"]
                rows.append([title, f"`{wire}`", name, *figures])
                if name == "adk-core" and (ratio > MOST_RATIO or meter.hit_rate < LEAST_HIT_RATE):
                    misses.append(f"{title} on {wire}: {ratio:.3f} times the bill, {meter.hit_rate:.1%} read")
    return rows, misses


def summarise(rows):
    """Return a table with one row for each kind of work, and one column for all other libraries."""
    figures = [
        [title, ratio, "", hit_rate] if name == "adk-core" else [title, "", ratio, ""]
        for title, _, name, _, _, ratio, hit_rate in rows
        if name != BASELINE
    ]
    return page.summary_table(["Work", "adk-core", "Other libraries", "adk-core's repeats read from cache"], figures)


def parse_and_isolate(parser):
    """Add the common flags and return the arguments. From here on, the process reaches only loopback."""
    parser.add_argument("--tokeniser", default="pieces", help="or an encoding in TIKTOKEN_CACHE_DIR")
    parser.add_argument("--write", nargs="?", const=page.PAGE, type=Path, metavar="PAGE")
    arguments = parser.parse_args()
    vocabulary = {name: os.environ[name] for name in ["TIKTOKEN_CACHE_DIR"] if name in os.environ}
    isolation.isolate()
    os.environ.update(vocabulary)
    return arguments


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    peers = [name for name in CLIENTS if name in PEERS]
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="give no names for none")
    arguments = parse_and_isolate(parser)
    versions = installed(arguments.peers)
    rows, misses = asyncio.run(_measure(versions, counter(arguments.tokeniser)))
    head = ["Work", "Wire", "Client", "Requests", "Bill", "Against by hand", "Repeats read from cache"]
    notes = f"Tokeniser: `{arguments.tokeniser}`."
    if versions:
        notes += f" Peers: {', '.join(f'{name} {version}' for name, version in versions.items())}."
    page.show_details(head, rows, labels=3)
    page.publish("bill", f"{summarise(rows)}\n\n{notes}", arguments.write)
    if misses:
        limits = f"{MOST_RATIO} times the bill, or under {LEAST_HIT_RATE:.0%} read"
        sys.exit("\n".join([f"adk-core is over {limits}:", *misses]))


if __name__ == "__main__":
    main()
