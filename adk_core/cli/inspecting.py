"""`adk-core plugins` and `adk-core hooks`."""

import argparse
import json
from collections.abc import Sequence
from importlib import metadata

from adk_core.dispatch import discovery
from adk_core.dispatch.links import SPECS, as_plugin, read_links
from adk_core.dispatch.wiring import Wiring
from adk_core.errors import AdkError
from adk_core.loop.defaults import CORE
from adk_core.loop.state import split_model
from adk_core.values.wire import Battery


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _state(point: metadata.EntryPoint) -> tuple[str, str | None]:
    """Found by doing what an agent would do."""
    try:
        if point.group == discovery.BATTERIES:
            Wiring(CORE, (), (), {}).chains(point.name)
            return "available", None
        if point.name in discovery.disabled_plugins():
            return "disabled", None
        read_links([as_plugin(discovery.load_plugin(point), point.name)])
    except AdkError as error:
        return "broken", str(error)
    return "active", None


async def plugins(arguments: argparse.Namespace) -> None:
    rows = []
    for kind, group in (("battery", discovery.BATTERIES), ("plugin", discovery.PLUGINS)):
        for point in discovery.entry_points(group):
            version = point.dist.version if point.dist else ""
            rows.append((kind, point.name, discovery.origin(point), version, *_state(point)))
    columns = ("kind", "name", "distribution", "version", "state", "error")
    if arguments.json:
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows]))
        return
    _print_table([[column.upper() for column in columns[:-1]], *(row[:-1] for row in rows)])
    for kind, name, *_, error in rows:
        if error:
            print(f"\n{kind} {name}: {error}")


async def hooks(arguments: argparse.Namespace) -> None:
    battery = split_model(arguments.model)[0] if arguments.model else ""
    links = Wiring(CORE, (), None, {"": Battery(wire="", hooks=())}).chains(battery).links
    chains = {hook: [link.owner + " (wrapper)" * link.is_wrapper for link in links[hook]] for hook in SPECS}
    if arguments.json:
        print(json.dumps(chains))
        return
    _print_table([("HOOK", "CHAIN"), *((hook, " > ".join(owners) or "-") for hook, owners in chains.items())])
    if not battery:
        print("\nA battery comes before the core in each chain. Add -m battery:model-id to see one.")
