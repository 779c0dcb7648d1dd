"""Calls of kinds that the kit does not run, such as `custom_tool_call`. The API refuses one that has no output."""

from collections.abc import Sequence

from adk_core import Entry, Opaque, Request


def without_unanswered(request: Request, entries: Sequence[Entry]) -> Sequence[Entry]:
    """`entries` less the opaque calls that the client was to answer and did not."""
    if Opaque not in set(map(type, entries)):
        return entries
    answered: set[str] = set()
    dropped: set[str] = set()
    for entry in reversed(entries):
        if not (isinstance(entry, Opaque) and entry.wire == request.wire and entry.data.get("call_id")):
            continue
        kind, call_id = str(entry.data.get("type")), str(entry.data["call_id"])
        if kind.endswith("_output"):
            answered.add(call_id)
        elif call_id in answered:
            answered.remove(call_id)
        # The server answers a program itself, in a later response if the program waits for our tools.
        elif kind != "program" and entry.data.get("execution") != "server":
            request.report("opaque_dropped", f"The {kind!r:.40} item never got its output.", entry=entry)
            dropped.add(entry.key)
    return [entry for entry in entries if entry.key not in dropped] if dropped else entries
