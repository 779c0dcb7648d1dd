"""Tries workspace, memories, flow guard, code mode, clearing, external calls, stop, rewind and replay together.

    python -m tests.mixed.together RUNS SEED [--rules FILE] [--processes 2] [--notes]

It fails if anything is lost, a call runs twice, a guard is passed, a request is invalid or a replay differs. Each seed
from `SEED` on is a scene of 20 or 30 runs, so `1 SEED` plays one scene alone. With `ADK_LIVE_POSTGRES`, every third
scene is in Postgres. `FILE` defines `violations(wire, body, model)`; without it the fakes judge. `--notes` prints all
that happened to a user with a fault. The output says in how many runs each thing happened.
"""

import argparse
import concurrent.futures
import functools
import gc
import importlib
import json
import multiprocessing
import os
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

from tests import fakes
from tests.mixed.together.models import WEIGHTS
from tests.mixed.together.scenes import ROUNDS, count_users, play

_WARM_UP_SEED = 2
_COUNTED = {"run", "cancel", "approved", "denied", "always", "answered", "edit undone", "regenerating", "went back"}
_COUNTED_BY_LABEL = {"way", "ending", "request", "failure", "tool", "feature", "kill", "stop", "repair"}


def count_runs(notes):
    """Return in how many of a user's runs each thing happened."""
    found = {(note.run, note.kind) for note in notes.all if note.kind in _COUNTED}
    found |= {(note.run, f"{note.kind}: {note.label}") for note in notes.all if note.kind in _COUNTED_BY_LABEL}
    return Counter(name for _, name in found)


def report_scene(seed, *, rules, dsn, shows_notes):
    """Play one scene. Return its counts, and the lines that describe its faults."""
    counts, lines = Counter(), []
    for notes in play(seed, _load_judge(rules), dsn):
        counts += count_runs(notes)
        if faults := notes.of("fault"):
            for note in notes.all if shows_notes else faults[:1]:
                lines.append(f"seed {seed}, {notes.name}, run {note.run}: {note.kind} {note.label} {note.detail or ''}")
    return counts, lines


_load_judge = functools.cache(fakes.judge)


def list_seeds(runs, seed):
    while runs > 0:
        yield seed
        runs -= ROUNDS * count_users(seed)
        seed += 1


def warm_up():
    """Load all that is loaded on first use, so that no fork has to. A program would make this process unfit to fork."""
    for name in ("adk_plugins.postgres", "adk_plugins._search.postgres") * ("ADK_LIVE_POSTGRES" in os.environ):
        importlib.import_module(name)
    with mock.patch.dict(WEIGHTS, run_code=0), mock.patch("tests.mixed.together.scenes.ROUNDS", 3):
        play(_WARM_UP_SEED, fakes.violations, can_fork=False)
    gc.freeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=int, help="the least number of runs; the last scene is played to its end")
    parser.add_argument("seed", type=int, help="the first seed")
    parser.add_argument("--rules", type=Path)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--notes", action="store_true")
    arguments = parser.parse_args()
    if not (dsn := os.environ.get("ADK_LIVE_POSTGRES")):
        print("ADK_LIVE_POSTGRES is not set, so every scene is in SQLite.", file=sys.stderr)
    report = functools.partial(report_scene, rules=arguments.rules, dsn=dsn, shows_notes=arguments.notes)
    seeds = list(list_seeds(arguments.runs, arguments.seed))
    counts, faulty = Counter(), []
    warm_up()
    with concurrent.futures.ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("fork")) as pool:
        for seed, (found, lines) in zip(seeds, pool.map(report, seeds), strict=True):
            counts += found
            if lines:
                faulty.append(seed)
                print(*lines, sep="\n", file=sys.stderr)
    print(json.dumps({**dict(sorted(counts.items())), "seeds with a fault": faulty}, indent=2))
    return bool(faulty)


if __name__ == "__main__":
    sys.exit(main())
