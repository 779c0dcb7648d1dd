"""All the parts of a request, for a battery's `build_input` to put in their places."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from adk_core import jsonio
from adk_core.artifacts.tools import ARTIFACT_TOOL_NAMES
from adk_core.battery.alternation import FILLER
from adk_core.battery.history import Arrange, History, Progress, RenderedReply, continues
from adk_core.battery.tools import ToolChoice, choose_tool, without_artifact_tools
from adk_core.conversation import Entry, Message
from adk_core.jsonio import Json
from adk_core.prompt.buckets import render_trailing_buckets
from adk_core.values.request import Request, options_of
from adk_core.values.results import RenderedRequest, Repair

# The hooks through which a plugin can neither change nor get hold of the items of a request.
_BLIND_HOOKS = frozenset(
    {"wrap_run", "call_model", "list_tools", "filter_forged_tools", "should_continue", "prepare_entry", "call_tool"}
    | {"render_system_prompt", "fit_context", "count_tokens", "build_http_request", "send_request", "classify_error"}
    | {"create_stream_decoder", "create_slot_machine", "extract_generation", "parse_tool_calls", "adapt_tool_call_id"}
    | {"on_generation", "on_entry", "on_repair", "on_close"}
)


@attrs.frozen(kw_only=True)
class Assembly:
    """`system` precedes the history and `trailing` follows it; either may be `""`. `items` is never empty."""

    system: str
    tools: list[Json]
    tool_choice: ToolChoice | None
    items: list[Json]
    trailing: str


def _in_order(request: Request, reply: RenderedReply) -> list[Json]:
    return reply.items + reply.results


class _Head(NamedTuple):
    """All that precedes the history, rendered under `setting`."""

    setting: tuple[object, ...]
    tools: list[Json]
    wrapped: set[str]
    fingerprint: str | None
    repairs: dict[Repair, None]
    token: object  # what a message keeps in place of the setting, so that it keeps no plugin or tool alive


class _Kept(NamedTuple):
    """What one step of a run leaves for the next."""

    setting: tuple[object, ...]
    progress: Progress
    repairs: dict[Repair, None]


async def assemble(
    request: Request,
    entries: Sequence[Entry],
    *,
    arrange: Arrange = _in_order,
    fingerprint: bool = True,
    reuse: bool = False,
    refusable_opaque: bool = False,
) -> Assembly:
    """Render the system prompt, the tools and the repaired history, each through its hook.

    `arrange(request, reply)` turns one `RenderedReply` and its results into wire items, say by joining
    them into turns. It may return `None` if the replayed reasoning cannot stand there, and is then
    asked again without it. A wire that binds no reasoning to its prefix passes `fingerprint=False`.
    The fingerprint is taken here, so all that the battery adds afterwards is outside it.

    With `reuse`, a request takes the tools and items that are unchanged since the one before, unless a
    plugin could change or see them. It is a promise that the battery's rendering hooks depend only on their arguments,
    the model and the options, and that nothing changes an item or tool in place.

    With `refusable_opaque`, a `ReasoningRefusedError` covers the opaque entries that were sent, so they
    too are left out from then on. An `arrange` that drops one empties its items in `reply.parts`.
    """
    hooks, call, run = request.hooks, request._call, request._call.run
    system = await hooks.render_system_prompt()
    reuse = reuse and call.chains.overridden <= _BLIND_HOOKS
    setting: tuple[object, ...] = (call.chains, request.model, request.options, request.tools, system)
    # Repairs are collected apart, so that those of whatever is reused can be reported again.
    reported, call.repairs = call.repairs, {}
    try:
        head: _Head | None = run.heads.get(request.battery)
        if head is None or head.setting != setting:
            head = await _render_head(request, setting, system, fingerprint)
        setting = (head, request.conversation, len(request.conversation._refused))
        kept: _Kept | None = run.assembled
        run.assembled = None
        if kept is None or kept.setting != setting or not continues(request, kept.progress, entries):
            kept = _Kept(setting, Progress(head.fingerprint), dict(head.repairs))
        call.wrapped, call.repairs, progress = head.wrapped, kept.repairs, kept.progress
        history = History(request, arrange, progress, head.token if reuse else None, refusable_opaque)
        call.fingerprint = await history.render(entries)
        if reuse:
            run.heads[request.battery], run.assembled = head, kept
    finally:
        call.repairs = reported | call.repairs
    call.replayed = progress.replayed
    items = list(progress.items)
    if not items:
        request.report("filler_added", f"There is no message to send, so the user says {FILLER!r}.")
        items += await hooks.render_message(message=Message("user", FILLER))
    return Assembly(
        system=system,
        tools=list(head.tools),
        tool_choice=choose_tool(request, has_tools=bool(head.tools)),
        items=items,
        trailing=await render_trailing_buckets(request),
    )


async def _render_head(request: Request, setting: tuple[object, ...], system: str, fingerprint: bool) -> _Head:
    call, start = request._call, None
    call.wrapped = set()
    tools = list(await request.hooks.render_tools(tools=request.tools))
    if fingerprint:
        has_forged = not ARTIFACT_TOOL_NAMES.isdisjoint([tool.name for tool in request.tools])
        first = {
            "model": request.model,
            "system": system,
            "tools": without_artifact_tools(tools) if has_forged else tools,
        }
        start = await request.hooks.fingerprint_prefix(previous="", items=[first])
    return _Head(setting, tools, call.wrapped, start, call.repairs, object())


def options_that_are_set(request: Request, names: Iterable[str]) -> Json:
    """Those of the named options that are not `None`, as fresh JSON."""
    options = request.options
    found = {name: value for name in names if (value := getattr(options, name)) is not None}
    return jsonio.copy_json(found) if found else found


def finish_request(request: Request, body: Json) -> RenderedRequest:
    """The result of `build_input`: `body` with `extra_body` merged in, object by object."""
    extra = options_of(request).extra_body
    return RenderedRequest(_merged(body, jsonio.copy_json(extra)) if extra else body)


def _merged(base: Any, extra: Any) -> Any:
    if isinstance(base, dict) and isinstance(extra, Mapping):
        return base | {key: _merged(base.get(key), value) for key, value in extra.items()}
    return extra
