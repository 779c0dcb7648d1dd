"""What the tools that Anthropic runs leave in a history.

The API refuses a server tool's result without its call, a call without its result unless the request
resumes that very turn, and a citation or `caller` that names something the request does not hold.
A trim, a token limit or a user who speaks during a pause leaves each of these behind.
"""

from collections.abc import Sequence

import attrs

from adk_core import Entry, Json, Message, Opaque, Request, ToolCall, ToolResult
from adk_core.battery import is_peer
from adk_plugins.anthropic_messages.wire import is_server_call


def _kept(request: Request, entry: Entry) -> Json:
    return entry.provider_data.get(request.wire, {})


def _is_peers(request: Request, entry: Entry) -> bool:
    return not isinstance(entry, ToolResult) and is_peer(request, entry)


def is_paused(request: Request, entries: Sequence[Entry]) -> bool:
    """Whether the last entry ends a response that stopped with `pause_turn`."""
    return bool(entries and _kept(request, entries[-1]).get("paused") and not _is_peers(request, entries[-1]))


def open_turn(request: Request, entries: Sequence[Entry]) -> list[Entry]:
    """The entries since the user last spoke, newest first, if the model is to go on with them."""
    found: list[Entry] = []
    for entry in reversed(entries):
        if (isinstance(entry, Message) and entry.role == "user") or _is_peers(request, entry):
            break
        found.append(entry)
    last = (each for each in found if each is found[0] or each.response_key == (found[0].response_key or ""))
    goes_on = is_paused(request, entries) or any(isinstance(each, ToolCall | ToolResult) for each in last)
    return found if goes_on else []


def running_container(request: Request, entries: Sequence[Entry]) -> str | None:
    """The container in which the open turn ran code. An older one may have expired."""
    ids = (_kept(request, entry).get("container") for entry in open_turn(request, entries))
    return next(filter(None, ids), None)


def without_loose_ends(request: Request, entries: Sequence[Entry]) -> tuple[Sequence[Entry], bool]:
    """`entries` less what the API would refuse, and whether a server tool is still running at their end."""
    wire = request.wire
    notable = [entry for entry in entries if type(entry) is Opaque or entry.provider_data]
    notable = [
        entry for entry in notable if not _is_peers(request, entry)
    ]  # The toolkit sends none of theirs as it is.
    calls: dict[str, Opaque] = {}
    unanswered: dict[str, Opaque] = {}
    sources: set[str] = set()
    replaced: dict[str, Entry | None] = {}
    for entry in notable:
        if isinstance(entry, Opaque) and entry.wire == wire:
            block = entry.data
            if is_server_call(block):
                calls[str(block.get("id"))] = unanswered[str(block.get("id"))] = entry
            elif "tool_use_id" in block and unanswered.pop(str(block["tool_use_id"]), None) is None:
                request.report("opaque_dropped", "The server tool's result answers no call.", entry=entry)
                replaced[entry.key] = None
            elif isinstance(found := block.get("content"), list):
                sources.update(each["url"] for each in found if isinstance(each, dict) and "url" in each)
        elif isinstance(entry, Message) and (citations := _kept(request, entry).get("citations")):
            # A document is cited by its position in the request, which a trim changes.
            sound = [each for each in citations if each.get("url") in sources]
            if len(sound) < len(citations):
                request.report("opaque_dropped", "A citation of no search result here is left out.", entry=entry)
                data = {wire: _kept(request, entry) | {"citations": sound}}
                replaced[entry.key] = attrs.evolve(entry, provider_data=data)

    still_open = {entry.key for entry in open_turn(request, entries)} if unanswered else set()
    for call in unanswered.values():
        if call.key not in still_open:
            request.report("opaque_dropped", "The server tool's call never got its result.", entry=call)
            replaced[call.key] = None
    callers = {call_id for call_id, call in calls.items() if call.key not in replaced}
    for entry in notable:
        if entry.key not in replaced and (freed := _without_absent_caller(request, entry, callers)):
            request.report("opaque_dropped", "Its caller is not in the request, so it names none.", entry=entry)
            replaced[entry.key] = freed
    if replaced:
        entries = [kept for entry in entries if (kept := replaced.get(entry.key, entry)) is not None]
    return entries, any(call.key in still_open for call in unanswered.values())


def _without_absent_caller(request: Request, entry: Entry, callers: set[str]) -> Entry | None:
    """`None` unless `entry` was called from code whose own block is not among `callers`."""
    fields = entry.data if isinstance(entry, Opaque) and entry.wire == request.wire else _kept(request, entry)
    caller = fields.get("caller")
    if not isinstance(caller, dict) or "tool_id" not in caller or str(caller["tool_id"]) in callers:
        return None
    rest = {name: value for name, value in fields.items() if name != "caller"}
    if isinstance(entry, Opaque):
        return attrs.evolve(entry, data=rest)
    return attrs.evolve(entry, provider_data={request.wire: rest})
