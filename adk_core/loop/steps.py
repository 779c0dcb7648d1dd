"""The first half of a step: get a response and store it."""

from collections.abc import Sequence

import attrs

from adk_core import jsonio
from adk_core.conversation import Entry, Message, Thought, ToolCall, ToolResult
from adk_core.conversation.entries import new_key, restamped
from adk_core.hookspecs import hookimpl
from adk_core.loop.calls import first_state
from adk_core.loop.recording import prepared, record
from adk_core.values.events import ArgumentsDelta, Delta, ReasoningDelta, RefusalDelta, TextDelta
from adk_core.values.request import Request, options_of
from adk_core.values.results import Generation
from adk_core.values.tool import Tool


@hookimpl
async def list_tools(request: Request, tools: Sequence[Tool]) -> Sequence[Tool]:
    return tools


@hookimpl
async def filter_forged_tools(request: Request, tools: Sequence[Tool]) -> Sequence[Tool]:
    return tools


@hookimpl
async def adapt_tool_call_id(request: Request, call_id: str) -> str:
    return call_id


async def generate(request: Request, *, admit_calls: bool) -> Generation:
    """With `admit_calls`, each call is noted as started or waiting in the save that stores it."""
    run, conversation, model = request._call.run, request.conversation, f"{request.battery}:{request.model}"
    run.delivered = False
    generation = await request.hooks.call_model(conversation=conversation, model=model, options=request.options)
    run.usage += generation.usage
    if run.outlet and run.delivered:
        await run.outlet.caught_up()  # A caller who leaves at a delta stops the response from taking effect.
    response_key = new_key()
    entries = [await prepared(request, await _stamped(request, entry, response_key)) for entry in generation.entries]
    if admit_calls:
        states = {entry.key: await first_state(request, entry) for entry in entries if isinstance(entry, ToolCall)}
        conversation._open_calls.update(states)
    if run.outlet and not run.delivered:
        for delta in filter(None, map(_as_delta, entries)):
            run.emit(delta)
    await record(request, entries)
    request._call.repairs.update(dict.fromkeys(generation.repairs))
    await run.announce_repairs(request)
    return attrs.evolve(
        generation, entries=entries, repairs=tuple(request._call.repairs), model=generation.model or model
    )


async def _stamped(request: Request, entry: Entry, response_key: str) -> Entry:
    changes: dict[str, str | None] = {"response_key": response_key}
    if entry.key in request.conversation._keys:  # A cache may give the same generation twice.
        changes["key"] = new_key()
    if isinstance(entry, ToolCall) and "adapt_tool_call_id" not in request._call.chains.plain:
        changes["id"] = await request.hooks.adapt_tool_call_id(call_id=entry.id)
    if not isinstance(entry, ToolResult) and entry.identity is None:
        changes["identity"] = options_of(request).self_identity
    return restamped(entry, **changes)


def _as_delta(entry: Entry) -> Delta | None:
    """A response that was not streamed still reaches a `stream`, as one delta for each entry."""
    if isinstance(entry, ToolCall):
        return ArgumentsDelta(jsonio.json_text(entry.arguments), call_id=entry.id, name=entry.name)
    if isinstance(entry, Thought) and entry.text:
        return ReasoningDelta(entry.text)
    if isinstance(entry, Message) and entry.text:
        return RefusalDelta(entry.text) if entry.kind == "refusal" else TextDelta(entry.text)
    return None
