"""Measure each feature through each interface: the library, `adk-core run`, `adk-core serve` and a Temporal worker.

A job is an agent file with its folder, and a script of the model's replies. It runs at its usual size, with ten times
the steps, and with ten times the feature's own data. The data is from Python's standard library and its reference.
The model is a loopback fake in another process, on the Chat Completions wire. It checks each tool result that it is
sent, and the answers are checked too. Every interface stores its conversation in SQLite.

A step is the time from one scripted request to the next, so it includes any summary, approval or new turn between them.
Its CPU time is that of the kit's process and its children, such as a sandbox or an MCP server. It includes Temporal's
client, and leaves out Temporal's server and the served chat's client. Its wall time leaves out the model's. The start
is the CPU time for loading the agent and for four steps of warm-up, without the import of the kit. Each job runs once.

The command and the served chat stream their replies, and the library and Temporal do not. The command is called once
for each prompt, in one process, so it loads the agent again each time. It cannot decide a call or rewind. Temporal is
the server at `ADK_LIVE_TEMPORAL`, and is left out without one.
"""

import itertools
import os
import sys

from tests.benchmarks import page
from tests.benchmarks.chart import times
from tests.benchmarks.interfaces.jobs import BASELINE, CYCLE, JOBS
from tests.benchmarks.interfaces.measurement import measure
from tests.benchmarks.page import figure

INTERFACES = ("library", "command", "served", "temporal")
_NOT_FOR_COMMAND = ("external", "approvals", "rewind")
_SIZES = {"usual": (1, 1), "steps": (10, 1), "data": (1, 10)}  # the factors for the steps and for the data
_GAPS = {
    "library": "over the library",
    "baseline": "over the plain loop",
    "steps": "with ten times the steps",
    "data": "with ten times the data",
}
_WORST = 5


def _arguments():
    parser = page.new_parser(__doc__)
    several = {"nargs": "+", "action": "extend"}
    parser.add_argument("--only", choices=JOBS, metavar="FEATURE", help=f"any of {', '.join(JOBS)}", **several)
    parser.add_argument("--interface", choices=INTERFACES, **several)
    parser.add_argument("--size", choices=_SIZES, help="the usual size, or ten times its steps or data", **several)
    parser.add_argument("--steps", type=int, default=8, help=f"the usual number of steps, a multiple of {CYCLE}")
    parser.add_argument("--profile", action="store_true", help="profile the steps' main thread, which slows them")
    arguments = parser.parse_args()
    if arguments.steps < CYCLE or arguments.steps % CYCLE:
        parser.error(f"--steps must be a positive multiple of {CYCLE}, not {arguments.steps}.")
    if arguments.profile and arguments.write:
        parser.error("--profile changes the times, so it cannot be used with --write.")
    return arguments


def find_gaps(costs, feature, interface):
    """Return the pairs of `Costs` that were measured for `_GAPS`. The first of a pair is compared with the second."""
    usual = feature, interface, "usual"
    pairs = {
        "library": (usual, (feature, "library", "usual")),
        "baseline": (usual, (BASELINE, interface, "usual")),
        "steps": ((feature, interface, "steps"), usual),
        "data": ((feature, interface, "data"), usual),
    }
    return {gap: (costs[own], costs[base]) for gap, (own, base) in pairs.items() if own in costs and base in costs}


def _ratios(gaps, names):
    return [times(gaps[name][0].cpu / gaps[name][1].cpu) if name in gaps else "" for name in names]


def _show_details(costs):
    head = ["Feature", "Interface", "CPU, ms", "Of children", "Wall, ms", "Start, ms"]
    rows = [
        [feature, interface, *map(figure, each), *_ratios(find_gaps(costs, feature, interface), _GAPS)]
        for (feature, interface, size), each in costs.items()
        if size == "usual"
    ]
    page.show_details([*head, *map(str.capitalize, _GAPS.values())], rows, labels=2)


def summarise(costs):
    """Return a table with one row for each feature. Its growth is the range over the interfaces."""
    rows = []
    for feature in dict.fromkeys(feature for feature, _, _ in costs):
        usual = [costs.get((feature, interface, "usual")) for interface in INTERFACES]
        growth = [_ratios(find_gaps(costs, feature, interface), ("steps", "data")) for interface in INTERFACES]
        cells = [figure(each.cpu) if each else "" for each in usual]
        rows.append([feature.replace("_", " "), *cells, *map(page.span, zip(*growth, strict=True))])
    head = [
        "Feature",
        *(f"{name.capitalize()}, ms" for name in INTERFACES),
        "Ten times the steps",
        "Ten times the data",
    ]
    return page.table(head, rows, labels=1)


def list_worst(costs):
    """Yield lines for the gaps of each kind that add the most CPU time to a step, worst first."""
    gaps = {(feature, interface): find_gaps(costs, feature, interface) for feature, interface, _ in costs}
    for gap, words in _GAPS.items():
        found = [(job, *pairs[gap]) for job, pairs in gaps.items() if gap in pairs]
        found = [(own.cpu - base.cpu, job, own, base) for job, own, base in found if own.cpu > base.cpu]
        if found:
            yield f"Worst gaps {words}:"
        for added, job, own, base in sorted(found, reverse=True)[:_WORST]:
            wall = f"wall time {figure(own.wall)} ms against {figure(base.wall)} ms"
            yield f"  {', '.join(job)}: {figure(added)} ms more CPU for a step, {times(own.cpu / base.cpu)}; {wall}"


def main():
    arguments = _arguments()
    temporal = os.environ.get("ADK_LIVE_TEMPORAL")
    if not temporal and "temporal" in (arguments.interface or ()):
        sys.exit("Set ADK_LIVE_TEMPORAL to the address of a Temporal server on 127.0.0.1.")
    interfaces = arguments.interface or [name for name in INTERFACES if temporal or name != "temporal"]
    costs, failures = {}, []
    for case in itertools.product(arguments.only or JOBS, interfaces, arguments.size or _SIZES):
        feature, interface, size = case
        if interface == "command" and feature in _NOT_FOR_COMMAND:
            continue
        factor, scale = _SIZES[size]
        length = arguments.steps * factor
        try:
            costs[case] = measure(feature, interface, length, scale, temporal=temporal, profiles=arguments.profile)
        except AssertionError as error:
            failures.append(f"{', '.join(case)} failed. {error}")
            print(failures[-1], file=sys.stderr)
        else:
            figures = (f"{name} {figure(value)} ms" for name, value in costs[case]._asdict().items())
            print(f"{', '.join(case)}: {', '.join(figures)}", file=sys.stderr)
    _show_details(costs)
    text = f"{summarise(costs)}\n\nThe usual job has {arguments.steps} steps."
    page.publish("interfaces", text, None if failures else arguments.write)
    sys.stdout.flush()
    print("", *list_worst(costs), sep="\n", file=sys.stderr)
    if failures:
        sys.exit("\n".join(["Failed jobs:", *(failure.splitlines()[0] for failure in failures)]))


if __name__ == "__main__":
    main()
