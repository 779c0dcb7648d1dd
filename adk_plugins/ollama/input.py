"""Builds the body of `/api/chat`. A message has no content blocks: it is one text and a list of images."""

from collections.abc import Sequence

from adk_core import (
    Entry,
    Json,
    Media,
    Message,
    RenderedRequest,
    Request,
    Thought,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)
from adk_core.battery import (
    RenderedReply,
    assemble,
    base64_data,
    copy_json,
    declare_tools,
    finish_request,
    fitted_media,
    is_peer,
    merge_fields,
    message_content,
    options_that_are_set,
    payload_item,
    portable_fields,
    result_content,
    sanitized_output_schema,
    wants_native_output,
)
from adk_plugins._shared.requests import add_filler, rename_options, split_reply
from adk_plugins.ollama.context_size import choose_context_size
from adk_plugins.ollama.options import MODEL_OPTIONS


def _make_message(role: str, content: Sequence[Json | str]) -> Json:
    text = "\n\n".join([part for part in content if isinstance(part, str) and part])
    images = [part["image"] for part in content if not isinstance(part, str)]
    return {"role": role, "content": text} | ({"images": images} if images else {})


def _arrange(request: Request, reply: RenderedReply) -> list[Json] | None:
    """Return a response as one assistant message and its results, or `None` if it would hold only reasoning."""
    others, messages, calls = split_reply(request, reply)
    message = _make_message("assistant", [each.get("content", "") for each in messages])
    if not (message["content"] or calls):
        return None if reply.replayed else [*others, *reply.results]
    if thinking := "\n\n".join([each["thinking"] for each in messages if "thinking" in each]):
        message["thinking"] = thinking
    if calls:
        message["tool_calls"] = calls
    return [*others, message, *reply.results]


@hookimpl(pure=True)
async def build_input(request: Request, entries: Sequence[Entry]) -> RenderedRequest:
    parts = await assemble(request, entries, arrange=_arrange, fingerprint=False)
    messages = [*([_make_message("system", [parts.system])] if parts.system else []), *parts.items]
    if parts.trailing:
        messages.append(_make_message("user", [parts.trailing]))
    body: Json = {"model": request.model, "messages": list(await request.hooks.enforce_alternation(turns=messages))}
    mode = parts.tool_choice.mode if parts.tool_choice else "auto"
    if parts.tools and mode != "none":
        body["tools"] = parts.tools
    if mode in ("required", "tool"):
        request.report("tool_choice_dropped", "Ollama cannot force a tool call.")
    if schema := await sanitized_output_schema(request):
        body["format"] = schema
    body = merge_fields(body | options_that_are_set(request, ("think", "keep_alive")), portable_fields(request))
    body["options"] = rename_options(request, MODEL_OPTIONS)
    if (request.tools or schema) and request.profile.repeat_penalty is not None:
        body["options"].setdefault("repeat_penalty", request.profile.repeat_penalty)
    body["options"]["num_ctx"] = choose_context_size(request, body)
    # By default Ollama drops the oldest messages of a long request, and the oldest tokens during a long answer.
    return finish_request(request, body | {"stream": request.options.stream, "truncate": False, "shift": False})


@hookimpl(pure=True)
def enforce_alternation(request: Request, turns: Sequence[Json]) -> Sequence[Json]:
    """Add a filler after a final assistant message, which Ollama would continue instead of answering."""
    return [*turns, add_filler(request, "user", "at the end")] if turns[-1]["role"] == "assistant" else turns


@hookimpl
def accepts_output_schema(request: Request) -> bool:
    return wants_native_output(request)


@hookimpl(pure=True)
async def render_media(request: Request, media: Media) -> Sequence[Json] | None:
    if media.kind != "image" or media.data is None:
        return None
    return [{"image": base64_data(await fitted_media(request, media))}]


@hookimpl(pure=True)
async def render_message(request: Request, message: Message) -> Sequence[Json]:
    content = await message_content(request, message)
    return [_make_message("user" if is_peer(request, message) else message.role, content)] if content else []


@hookimpl(pure=True)
def render_reasoning(request: Request, thought: Thought) -> Sequence[Json]:
    item = payload_item(thought) if (thought.payload or {}).get("model") == request.model else None
    return [{"role": "assistant", **item}] if item else []


@hookimpl(pure=True)
def render_tool_call(call: ToolCall) -> Sequence[Json]:
    return [{"id": call.id, "function": {"name": call.name, "arguments": copy_json(call.arguments)}}]


@hookimpl(pure=True)
async def render_tool_result(request: Request, result: ToolResult, call: ToolCall) -> Sequence[Json]:
    message = _make_message("tool", await result_content(request, result, call))
    return [message | {"tool_name": call.name, "tool_call_id": call.id}]


@hookimpl(pure=True)
async def render_tools(request: Request, tools: Sequence[Tool]) -> Sequence[Json]:
    declared = await declare_tools(request, tools)
    functions = [{"name": each.name, "description": each.description, "parameters": each.schema} for each in declared]
    return [{"type": "function", "function": function} for function in functions]
