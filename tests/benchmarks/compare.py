"""Compare the CPU that each battery uses with a hand-written loop's, and with that of other libraries.

The provider is a process of its own on 127.0.0.1, and streams every reply at once and without TLS.

- Deltas: one reply in deltas of four characters, read as events.
- Tool steps: each reply calls one async tool, and each request carries all the steps before it.
- Messages: one turn after a history of 200-character messages, which is new in each round and already in the client's
  own form. Later turns on the same messages cost adk-core less.
- At once: short conversations that start together on one client, each on a new connection.
- Cold start: the wall time from starting Python to the first answer, with byte code already compiled.

Each client has its own process, and they take turns in an order that reverses each round. A figure is the median of
the ratios within a round, after a warm-up. A peer stops once it has spent `--peer-seconds` on a workload, so its larger
figures rest on one round.

No client can skip work. The provider checks the system prompt, the tool, each message, each tool result and Gemini's
signatures, and the client's process checks every answer and call. Peers run with their defaults, but with tracing,
telemetry, version checks and price downloads off. litellm has no tool loop, so it gets a plain one. openai-agents is
measured on the two wires that it speaks itself. agno has no database, and on Bedrock it reuses one aiobotocore client.
The hand-written loop uses aiohttp, `json`, and botocore for signing.
"""

import contextlib
import statistics
import sys
import time
from importlib import metadata
from pathlib import Path

from tests.benchmarks import chart, page
from tests.benchmarks.processes import next_line, provider, running
from tests.benchmarks.workloads import MODELS

BASELINE = "by hand"
MODULES = {
    BASELINE: "by_hand",
    "adk-core": "with_adk_core",
    "openai-agents": "with_openai_agents",
    "pydantic-ai": "with_pydantic_ai",
    "litellm": "with_litellm",
    "agno": "with_agno",
}
PEERS = {"openai-agents": "openai-agents", "pydantic-ai": "pydantic-ai-slim", "litellm": "litellm", "agno": "agno"}
WIRES_OF = {"openai-agents": ("openai", "openai-chat")}  # It reaches the others only through another library.
WORKLOADS = {
    "stream": (5_000, "{:,} deltas"),
    "loop": (50, "{:,} tool steps"),
    "history": (2_000, "{:,} messages"),
    "ticket": (500, "{:,} at once"),
    "cold": (1, "Cold start"),
}
SMALL = 4


def _cpu_seconds(worker, script, size):
    print(script, size, file=worker.stdin)
    seconds = float(next_line(worker))
    next_line(worker)
    return seconds


def _cold_seconds(name, wire, url):
    started = time.perf_counter()
    with running("worker", MODULES[name], wire, url) as worker:
        print("ticket 1", file=worker.stdin)
        next_line(worker)
        return time.perf_counter() - started


def _rounds(names, measure, rounds, patience):
    """Each contender's seconds in each round. A peer that has taken `patience` seconds sits out the rest."""
    times = {name: [] for name in names}
    for number in range(rounds):
        for name in reversed(names) if number % 2 else names:
            if name not in PEERS or not times[name] or sum(times[name]) < patience:
                times[name].append(measure(name))
    return times


def _measure_wire(wire, names, url, sizes, arguments):
    """For each workload, what `_rounds` gives."""
    with contextlib.ExitStack() as stack:
        workers = {}
        for name in names:
            workers[name] = stack.enter_context(running("worker", MODULES[name], wire, url))
            _cpu_seconds(workers[name], "ticket", 1)  # so that none is still importing while another is timed
        for script, size in sizes.items():
            print(f"{wire}: {script}", file=sys.stderr)
            # A warm-up, in which the provider also writes its replies.
            for name, worker in workers.items():
                _cpu_seconds(worker, "ticket" if script == "cold" else script, SMALL if name in PEERS else size)

            def measure(name, script=script, size=size):
                return _cold_seconds(name, wire, url) if script == "cold" else _cpu_seconds(workers[name], script, size)

            yield _rounds(names, measure, arguments.rounds, arguments.peer_seconds)


def installed(peers):
    versions = {}
    for name in peers:
        try:
            versions[name] = metadata.version(PEERS[name])
        except metadata.PackageNotFoundError:
            print(f"Skipped {name}: it is not installed.", file=sys.stderr)
    return versions


def _arguments():
    parser = page.new_parser(__doc__)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write an SVG; --write puts one beside its page")
    parser.add_argument("--batteries", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="give no names for none")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-seconds", type=float, default=1.0, help="a peer's time for each figure")
    parser.add_argument("--small", action="store_true", help="tiny workloads, to check that all works")
    return parser.parse_args()


def summarise(titles, rows):
    """Return a table with one row for each client."""
    return page.summary_table(["Client", *titles], [row[1:] for row in rows])


def main():
    arguments = _arguments()
    versions = installed(arguments.peers)
    sizes = {script: SMALL if arguments.small else WORKLOADS[script][0] for script in arguments.workloads}
    titles = [WORKLOADS[script][1].format(size) for script, size in sizes.items()]
    rows, ratios, peer_rounds = [], {}, []
    with provider() as url:
        for wire in arguments.batteries:
            names = [BASELINE, "adk-core", *(name for name in versions if wire in WIRES_OF.get(name, MODELS))]
            results = list(_measure_wire(wire, names, url, sizes, arguments))
            milliseconds = [1000 * statistics.median(times[BASELINE]) for times in results]
            rows.append([f"`{wire}`", BASELINE, *(f"{page.figure(each)} ms" for each in milliseconds)])
            for name in names[1:]:
                pairs = [zip(times[name], times[BASELINE], strict=False) for times in results]
                ratios[wire, name] = [statistics.median(own / base for own, base in each) for each in pairs]
                mark = "" if name in PEERS else "**"
                rows.append(["", mark + name + mark, *(chart.times(each) for each in ratios[wire, name])])
                peer_rounds += [len(times[name]) for times in results if name in PEERS]
    notes = f"Rounds: {arguments.rounds}."
    if peer_rounds:
        used = ", ".join(f"{name} {version}" for name, version in versions.items())
        notes += f" Peers, in {min(peer_rounds)} to {max(peer_rounds)} of them: {used}."
    page.show_details(["Wire", "Client", *titles], rows, labels=2)
    page.publish("speed", f"{summarise(titles, rows)}\n\n{notes}", arguments.write)
    if path := arguments.chart or (arguments.write and arguments.write.with_suffix(".svg")):
        path.write_text(chart.draw(titles, ratios), encoding="utf-8")


if __name__ == "__main__":
    main()
