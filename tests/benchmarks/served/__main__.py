"""Measure one served turn through each protocol on each store, beside pydantic-ai's adapters.

A turn is one new message to `ChatApp` through ASGI, with a reply of about 20 deltas. The times are the worker's CPU,
without the database server's. The first turn is on an app that has not seen the chat. The peak is the whole process's
memory, and the pause is the longest time that the event loop did nothing else. A summarised chat sends its summary and
20 entries. pydantic-ai loads its history from a table in the same database, with a row for each turn.

`--peer` is the Python of a venv that has `pydantic-ai-slim[openai,ag-ui]` and `asyncpg`. Postgres is the server at
`ADK_LIVE_POSTGRES`. The command fails if a turn takes over a fifth of pydantic-ai's CPU, if a summarised chat takes
over twice the CPU or memory of the one with 500 entries, or if a summarised chat pauses the event loop for 50 ms.
"""

import asyncio
import contextlib
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile

from tests.benchmarks import page
from tests.benchmarks.isolation import ENVIRONMENT
from tests.benchmarks.page import figure
from tests.benchmarks.processes import ROOT, provider
from tests.benchmarks.served import ours
from tests.stores import cluster

PROTOCOLS = ("ai-sdk", "ag-ui")
SHARE_OF_PEER = 0.2
GROWTH = 2
PAUSE_SECONDS = 0.05
_SENT_AFTER_SUMMARY = 20
_HEAD = [
    "Store",
    "Protocol",
    "Chat",
    "First turn, ms",
    "Next turn, ms",
    "Peak, MB",
    "Read, KB",
    "Sent, KB",
    "Pause, ms",
]


def _arguments():
    parser = page.new_parser(__doc__)
    parser.add_argument("--peer", metavar="PYTHON", help="the Python of a venv with pydantic-ai; without it, no peer")
    parser.add_argument("--stores", nargs="+", choices=["SQLite", "Postgres"], default=["SQLite", "Postgres"])
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--only", choices=["whole", "summarised"], help="measure one kind of chat")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="check that it works on tiny chats, with no targets")
    return parser.parse_args()


@contextlib.contextmanager
def _database(store):
    """Yield the settings of an empty database."""
    if store == "SQLite":
        with tempfile.TemporaryDirectory() as folder:
            yield {"store": store, "path": f"{folder}/chats.db"}
        return
    if not (dsn := os.environ.get("ADK_LIVE_POSTGRES")):
        sys.exit("Set ADK_LIVE_POSTGRES to the URL of a database on 127.0.0.1, or pass --stores SQLite.")
    schema = cluster.new_schema()
    try:
        yield {"store": store, "dsn": dsn, "schema": schema}
    finally:
        asyncio.run(cluster.sql(dsn, f"DROP SCHEMA IF EXISTS {schema} CASCADE"))


def _measure(python, server, case):
    command = [python, "-m", "tests.benchmarks.served.worker"]
    given = json.dumps(case | {"server": server})
    done = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, input=given, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"The server {server!r} failed on {case['store']} through {case['protocol']}.")
    return json.loads(done.stdout)


def _row(case, label, costs):
    milliseconds = [figure(costs[name] * 1000) for name in ("first", "next", "pause")]
    sizes = [figure(costs["peak"]), figure(costs["read"] / 1000), figure(costs["sent"] / 1000)]
    return [case["store"], case["protocol"], label, *milliseconds[:2], *sizes, milliseconds[2]]


def over_limit(case, label, limit, what, costs, reference, names):
    """Return a sentence for each of the costs `names` that is over `limit` times the one in `reference`."""
    ratios = {name: costs[name] / reference[name] for name in names}
    words = {"first": "the first turn's CPU", "next": "the next turn's CPU", "peak": "peak memory"}
    place = f"{case['store']}, {case['protocol']}, {label}"
    return [
        f"{place}: {words[name]} is {ratio:.2f} times that of {what}, and may be {limit:g}."
        for name, ratio in ratios.items()
        if ratio > limit
    ]


def _whole_chats(base, arguments):
    """Yield a row and its missed targets for each chat that is sent whole."""
    for entries in (4,) if arguments.small else (20, 200, 2_000):
        # Each round has a chat of its own, so that all begin at the same length.
        chats = [secrets.token_hex(8) for _ in range(arguments.rounds + 2)]
        case = base | {"is_summarised": False, "sent": entries, "chats": chats}
        asyncio.run(ours.store_chats(case))
        label = f"{entries:,} entries"
        costs, missed = _measure(sys.executable, "ours", case), []
        if arguments.peer:
            peer = _measure(arguments.peer, "peer", case)
            missed = over_limit(case, label, SHARE_OF_PEER, "pydantic-ai", costs, peer, ("first", "next"))
        yield _row(case, label, costs), missed
        if arguments.peer:
            yield _row(case, f"{label}, pydantic-ai", peer), []


def _summarised_chats(base, arguments):
    """Yield a row and its missed targets for each summarised chat. The first is the measure of the others."""
    reference = None
    for entries, megabytes in ((40, 0), (40, 2)) if arguments.small else ((500, 0), (50_000, 0), (500, 200)):
        case = base | {"is_summarised": True, "entries": entries, "megabytes": megabytes, "sent": _SENT_AFTER_SUMMARY}
        case["chats"] = [secrets.token_hex(8)] * (arguments.rounds + 2)
        asyncio.run(ours.store_chats(case))
        costs = _measure(sys.executable, "ours", case)
        reference = reference or costs
        label = f"{megabytes} MB of media, summarised" if megabytes else f"{entries:,} entries, summarised"
        missed = over_limit(
            case, label, GROWTH, "the shortest summarised chat", costs, reference, ("first", "next", "peak")
        )
        if costs["pause"] >= PAUSE_SECONDS:
            place = f"{case['store']}, {case['protocol']}, {label}"
            missed.append(f"{place}: the event loop paused for {costs['pause'] * 1000:.0f} ms.")
        yield _row(case, label, costs), missed


def summarise(rows):
    """Return a table with one row for each chat, which leaves out the bytes that were read and sent."""
    head, *figures = [[*row[2:6], row[-1]] for row in (_HEAD, *rows)]
    return page.summary_table(head, figures)


def main():
    arguments = _arguments()
    kinds = {"whole": _whole_chats, "summarised": _summarised_chats}
    rows, missed = [], []
    with provider() as url:
        for store, protocol, kind in itertools.product(arguments.stores, arguments.protocols, kinds):
            if arguments.only in (None, kind):
                with _database(store) as database:
                    for row, sentences in kinds[kind](database | {"url": url, "protocol": protocol}, arguments):
                        print(*row, sep=" | ", file=sys.stderr)
                        rows.append(row)
                        missed += sentences
    page.show_details(_HEAD, rows, labels=3)
    text = f"{summarise(rows)}\n\nRounds: {arguments.rounds}."
    if arguments.peer:
        code = "from importlib.metadata import version; print(version('pydantic-ai-slim'))"
        text += f" pydantic-ai {subprocess.check_output([arguments.peer, '-c', code], text=True).strip()}."
    page.publish("served", text, arguments.write)
    if missed and not arguments.small:
        sys.exit("\n".join(["Missed targets:", *missed]))


if __name__ == "__main__":
    main()
