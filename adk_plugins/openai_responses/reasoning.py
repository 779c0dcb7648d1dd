"""Replays reasoning items, and keeps each with the item that followed it.

The API wants a response's reasoning and its item ids together or not at all. So the hooks render
items without ids, and `arrange` adds them to a response whose reasoning is all there and all paired.
"""

from collections.abc import Sequence

from adk_core import Json, Opaque, Request, Thought, hookimpl
from adk_core.battery import RenderedReply, payload_item
from adk_plugins.openai_responses.approvals import may_ask


def _replay_mode(request: Request) -> str:
    """An approval request or a program goes on only if its item goes back, which takes the response's reasoning.

    The API gives ciphertext unasked, and refuses to be asked for it on a model that does not reason.
    """
    mode: str = request.options.reasoning_replay
    if mode != "off":
        return mode
    hosted = request.options.hosted_tools or ()
    may_wait = may_ask(request) or any(each.get("type") == "programmatic_tool_calling" for each in hosted)
    return "encrypted" if may_wait else mode


@hookimpl(pure=True)
async def render_reasoning(
    request: Request, thought: Thought, prefix_matches: bool, exchange_open: bool
) -> Sequence[Json]:
    mode = _replay_mode(request)
    item = payload_item(thought) if prefix_matches and mode != "off" else None
    if item is None:
        return []
    item.pop("status", None)
    item["summary"] = item.get("summary") or []
    if mode == "summary-only":
        item.pop("content", None)
        item.pop("encrypted_content", None)
    elif not (item.get("encrypted_content") or item.get("content")):
        return []  # With `store` false, the API cannot look a bare id up.
    return [item]


def arrange(request: Request, reply: RenderedReply) -> list[Json] | None:
    items = _paired(request, reply) if reply.replayed else _unpaired(request, reply)
    return None if items is None else items + reply.results


def _paired(request: Request, reply: RenderedReply) -> list[Json] | None:
    arranged: list[Json] = []
    awaited: Json | None = None  # the payload of a reasoning item whose follower has yet to come
    for entry, items in reply.parts:
        if not items:
            if isinstance(entry, Thought):
                return None
            continue
        first = items[0]
        if item_id := entry.provider_data.get(request.wire, {}).get("id"):
            first = {**first, "id": item_id}
        if awaited is not None:
            is_anonymous_message = first.get("type", "message") == "message" and not first.get("id")
            if is_anonymous_message or awaited.get("followed_by") != first.get("id"):
                return None
        awaited = None
        if isinstance(entry, Thought):
            if first.get("type") != "reasoning":
                return None
            awaited = entry.payload
        arranged.append(first)
        arranged += items[1:]
    return None if awaited is not None else arranged


def _unpaired(request: Request, reply: RenderedReply) -> list[Json]:
    had_reasoning = any(isinstance(entry, Thought) and entry.payload for entry, _ in reply.parts)
    arranged: list[Json] = []
    calls: list[Json] = []
    for index, (entry, items) in enumerate(reply.parts):
        if isinstance(entry, Opaque) and had_reasoning and items and items[0].get("type") != "compaction":
            detail = "A hosted tool's item cannot go without its id, nor its id without the reasoning."
            request.report("opaque_dropped", detail, entry=entry)
            reply.parts[index] = entry, ()
            continue
        for item in items:
            if item.get("type") == "function_call":
                calls.append(item)
                continue
            if calls:
                # Some servers read an item between a call and its result as the end of the call's turn.
                request.report("message_moved", "It is sent before the calls of its response.", entry=entry)
            arranged.append(item)
    return arranged + calls
