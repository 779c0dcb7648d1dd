"""The default of `call_model`: from a conversation to a generation."""

from collections.abc import Mapping
from typing import Any

import attrs

from adk_core import jsonio
from adk_core.battery.reading import settle
from adk_core.conversation import Conversation
from adk_core.errors import ConversationError, ReasoningRefusedError
from adk_core.hookspecs import hookimpl
from adk_core.jsonio import Json
from adk_core.loop.state import read_options, split_model
from adk_core.transport.exchange import exchange
from adk_core.values.options import Options
from adk_core.values.request import CallState, Request
from adk_core.values.results import Generation

# These say how the conversation is to be read, so they hold for any model unless it is given its own.
_CARRIED_OVER = (
    "self_identity",
    "bucket_order",
    "thought_surfacing",
    "unsupported_media",
    "stash_keys",
    "spool_store",
    "spool_threshold",
    "tool_choice",
    "strict_tool_choice",
)


async def for_model(
    request: Request, conversation: Conversation, model: str, options: Options | Mapping[str, Any]
) -> Request:
    """The request for the arguments of `call_model`, with its typed output in the wire's own form or as a tool."""
    request = _retargeted(request, conversation, model, options)
    output = request._call.run.output
    if output is None or not await request.hooks.accepts_output_schema(schema=output.schema):
        return request
    tools = tuple(tool for tool in request.tools if tool is not output.tool)
    return attrs.evolve(request, tools=tools, output_schema=output.schema)


async def build(request: Request) -> tuple[Json, bytes]:
    """The body and its encoding. All repairs have been announced when it returns."""
    hooks, call, stored = request.hooks, request._call, request.conversation.entries
    reported = len(call.repairs)
    entries = await hooks.fit_context(entries=stored)
    if entries is not stored and len(call.repairs) == reported and tuple(entries) != stored:
        request.report("context_fitted", "fit_context changed the entries that are sent.")
    rendered = await hooks.build_input(entries=entries)
    call.repairs.update(dict.fromkeys(rendered.repairs))
    body = rendered.body
    try:
        try:
            data = jsonio.encode(body)
        except UnicodeEncodeError:
            request.report("surrogate_replaced", "Lone surrogates in the text became U+FFFD.")
            body = jsonio.without_surrogates(body)
            data = jsonio.encode(body)
    except (TypeError, RecursionError) as error:
        raise ConversationError(f"The request holds a value that is not JSON: {error}.") from None
    await call.run.announce_repairs(request)
    return body, data


def _retargeted(
    request: Request, conversation: Conversation, model: str, options: Options | Mapping[str, Any]
) -> Request:
    battery, model_id = split_model(model)
    is_same = battery == request.battery and options is request.options
    if is_same and model_id == request.model and conversation is request.conversation:
        return request
    run = request._call.run
    call = CallState(run, run.chains(battery))
    call.repairs.update(request._call.repairs)
    if battery != request.battery and options is request.options:
        options = {}
    if isinstance(options, Mapping):
        options = {**{name: getattr(request.options, name) for name in _CARRIED_OVER}, **options}
    options = read_options(call.chains.battery.options, options)
    return attrs.evolve(request, battery=battery, model=model_id, options=options, conversation=conversation, call=call)


@hookimpl
async def call_model(
    request: Request, conversation: Conversation, model: str, options: Options | Mapping[str, Any]
) -> Generation:
    request = await for_model(request, conversation, model, options)
    call = request._call
    try:
        generation, response = await exchange(request, *await build(request))
    except ReasoningRefusedError:
        if request.delivered or not call.replayed:
            raise
        request.report("reasoning_refused", "The provider refused replayed reasoning, which is not sent again.")
        for each in (conversation, call.run.conversation):
            each._refused.update(dict.fromkeys(call.replayed))
        await call.run.conversation.save()
        generation, response = await exchange(request, *await build(request))
    generation = await settle(request, generation)
    if "on_generation" not in call.chains.plain:
        await request.hooks.on_generation(generation=generation, response=response)
    return generation
