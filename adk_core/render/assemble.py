"""Renders all the parts of a request, which a battery's `build_input` then puts into a body."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from adk_core._util import jsonio
from adk_core._util.jsonio import Json
from adk_core.conversation import Entry, Message
from adk_core.media.request_limits import choose_plan
from adk_core.render.cache import CacheSession, RenderedHead, RenderedPrefix
from adk_core.render.history import Arrange, HistoryRenderer, RenderedReply, added_turns
from adk_core.render.inserts import Insert, keys_of
from adk_core.render.late_tools import LateTools, bound_tools, late_tools, set_apart
from adk_core.render.prompt.buckets import render_late_items, render_trailing_buckets
from adk_core.render.prompt_caching import Sent, keeps_prefix
from adk_core.render.text_tools import describe_tools
from adk_core.render.tool_declarations import ToolChoice, choose_tool
from adk_core.render.turn_shape import FILLER, TurnShape
from adk_core.values.repairs import Repairs
from adk_core.values.request import Request, options_of
from adk_core.values.results import RenderedRequest
from adk_core.values.state_keys import FACTS, REPAIRS, RUN_RENDER_STATE, STEP_CACHE, TOOL_CHANGES


@attrs.frozen(kw_only=True)
class Assembly:
    """The rendered parts of a request.

    `system` precedes the history and `trailing` follows it, and either may be `""`. `items` is never empty.
    """

    system: str
    tools: list[Json]
    """The declarations of the tools, in the wire's form."""
    tool_choice: ToolChoice | None
    """Whether the model may or must call a tool, or `None` if no choice is to be sent."""
    items: list[Json]
    trailing: str


def _in_order(request: Request, reply: RenderedReply) -> list[Json]:
    return reply.items + reply.results


async def assemble(
    request: Request,
    entries: Sequence[Entry],
    *,
    arrange: Arrange = _in_order,
    fingerprint: bool = True,
    refusable_opaque: bool = False,
    shape: TurnShape | None = None,
    resumes: bool = False,
) -> Assembly:
    """Render the system prompt, the tools and the repaired history, each through its hook.

    If there is more media than the profile allows in one request, the oldest is replaced by descriptions.

    `arrange(request, reply)` turns one `RenderedReply` and its results into wire items, for example by joining them
    into turns. If the replayed reasoning cannot stand there, it may return `None`, and is then called again without the
    reasoning. A wire that binds no reasoning to its prefix passes `fingerprint=False`. The fingerprint is taken here,
    so it does not cover anything that the battery adds afterwards.

    While every implementation of the cached hooks is `@hookimpl(pure=True)`, the battery's own included, a request
    reuses the tools and items that are unchanged since the previous request. `arrange` must then be pure too. The items
    are copies unless `build_input` and `enforce_alternation` are also marked as pure.

    With `refusable_opaque`, a `ReasoningRefusedError` also covers the opaque entries that were sent, so they are left
    out from then on too. An `arrange` that drops such an entry must empty its items in `reply.parts`.

    With the wire's `shape`, a model that caches or binds its prefix gets the trailing buckets among the `items`, at a
    place that stays fixed. So do tools that were added in mid-conversation, if the shape has a `tools_item`. `resumes`
    has the same meaning as in `TurnShape.add_trailing`.
    """
    system = await request.hooks.render_system_prompt()
    late = late_tools(request, entries, may_inline=shape is not None and shape.tools_item is not None)
    steps = STEP_CACHE.of(request)
    cached = CacheSession(request, steps, system, late)
    head = cached.head() or cached.store_head(await _render_head(request, system, late, fingerprint))
    for report_change in head.changes:  # The head may have been cached for another conversation.
        await report_change(request)
    placed: Sequence[Insert] = ()
    trailing = ""
    if options_of(request).bucket_order[-1] != "timeline":
        placed, trailing = await _place_trailing(request, entries, may_insert=shape is not None, resumes=resumes)
    chat = request.conversation
    if (chat.memories or chat.retrievables) and (late_items := await _place_late_items(request, entries)):
        if shape is None:
            trailing = "\n\n".join(filter(None, [*(str(each.content) for each in late_items), trailing]))
        else:
            placed = (*late_items, *placed)
    inserts = (*late.inline, *placed)
    prefix = cached.take_prefix(head)
    added = None if prefix is None else added_turns(request, prefix, entries, inserts)
    if prefix is None or added is None:
        prefix = RenderedPrefix(head, steps.media_plan(request.battery))
    facts = FACTS.of(request)
    log = REPAIRS.of(request)
    try:
        for attempt in itertools.count():
            tally = prefix.tally
            facts.begin_history(tally)
            history = HistoryRenderer(request, arrange, prefix, cached, refusable_opaque)
            with log.diverted(prefix.repairs):
                digest = await history.render(entries, inserts, added)
            tally.record_other_content((system, head.tools, head.inline, [each.content for each in placed], trailing))
            if not tally.blocks or (plan := choose_plan(request.profile, tally, is_first=not attempt)) == tally.plan:
                break
            # Other media must be described, which changes the items and all fingerprints after them.
            steps.store_media_plan(request.battery, plan)
            prefix = RenderedPrefix(head, plan)
            added = None
    finally:
        log.extend(prefix.repairs)
    cached.store_prefix(prefix)
    choice = choose_tool(request, has_tools=bool(head.tools))
    inserted: list[tuple[int, object]] = [(place, insert.content) for place, insert in prefix.inserts]
    if trailing and keeps_prefix(request):
        inserted.append((len(prefix.items), trailing))
        # The next step moves these buckets, so reasoning that is bound to them must not match its fingerprint.
        if digest is not None and request.profile.binds_reasoning:
            digest = await request.hooks.fingerprint_prefix(previous=digest, items=[{"text": trailing}])
    sent = Sent(
        model=(request.battery, request.model),
        tools=cached.for_record(head.tools),
        system=system,
        tool_choice=choice if request.profile.caching == "marked" else None,
        items=cached.for_record(prefix.items),
        length=len(prefix.items),
        inserts=tuple(inserted),
        shortened_by=facts.shortened_by,
        cleared_before=facts.cleared.cut if facts.cleared else 0,
    )
    facts.record_assembly(sent, digest, prefix.replayed, head.wire_mappings)
    items = cached.for_body(prefix.items)
    if not items:
        request.report("filler_added", f"There is no message to send, so the user says {FILLER!r}.")
        items += await request.hooks.render_message(message=Message("user", FILLER))
    if shape is not None and prefix.inserts:
        items = _with_inserts(request, shape, items, prefix, cached)
    if request.profile.tools_as_text:
        system = describe_tools(request, system, head.tools, choice)
        return Assembly(system=system, tools=[], tool_choice=None, items=items, trailing=trailing)
    return Assembly(
        system=system, tools=cached.for_body(head.tools), tool_choice=choice, items=items, trailing=trailing
    )


async def _place_trailing(
    request: Request, entries: Sequence[Entry], *, may_insert: bool, resumes: bool
) -> tuple[list[Insert], str]:
    """Return the trailing buckets either as inserts or as one text for the end. The other value is empty."""
    texts = await render_trailing_buckets(request)
    placed = None
    if may_insert and keeps_prefix(request):
        placed = RUN_RENDER_STATE.of(request).trail(request).place(request, entries, texts, resumes=resumes)
    return ([], "\n\n".join(texts.values())) if placed is None else (placed, "")


async def _place_late_items(request: Request, entries: Sequence[Entry]) -> list[Insert]:
    """Return the memories and retrievables that follow an entry. If it is not sent, they follow the first one."""
    memories = await render_late_items(request, "memories")
    texts = [*memories.items(), *(await render_late_items(request, "retrievables")).items()]
    sent = keys_of(request, entries) if texts else ()
    first = entries[0].key if entries else None
    return [Insert(key if key in sent else first, text) for key, text in texts]


def _with_inserts(
    request: Request, shape: TurnShape, items: list[Json], prefix: RenderedPrefix, cached: CacheSession
) -> list[Json]:
    """Return a new list of `items` with the prefix's trailing buckets and late tools at their places."""
    result: list[Json] = []
    done = 0
    for place, insert in prefix.inserts:
        result += items[done:place]
        done = place
        if isinstance(insert.content, str):
            shape.add_trailing(request, result, insert.content)
        elif shape.tools_item and (declarations := prefix.head.declarations_of(insert.content)):
            result.append(shape.tools_item(cached.for_body(declarations)))
    return result + items[done:]


async def _render_head(request: Request, system: str, late: LateTools, fingerprint: bool) -> RenderedHead:
    repairs: Repairs = {}
    facts = FACTS.of(request)
    facts.begin_tools()
    TOOL_CHANGES.put(request, [])
    start = None
    with REPAIRS.of(request).diverted(repairs):
        declarations = await request.hooks.render_tools(tools=late.declared(request.tools))
        tools, inline = set_apart(declarations, {name for insert in late.inline for name in insert.content})
        if fingerprint:
            first = {"model": request.model, "system": system, "tools": bound_tools(request, tools)}
            start = await request.hooks.fingerprint_prefix(previous="", items=[first])
    return RenderedHead(tools, facts.wire_mappings, start, repairs, late, inline, tuple(TOOL_CHANGES.of(request)))


def options_that_are_set(request: Request, names: Iterable[str]) -> Json:
    """Return a JSON copy of the named options, without those that are `None`.

    `stop_sequences` has only as many as the model takes. The kit applies the others to the reply.
    """
    found = {name: value for name in names if (value := getattr(request.options, name)) is not None}
    if "stop_sequences" in found and (limit := request.profile.max_stop_sequences) is not None:
        found["stop_sequences"] = found["stop_sequences"][:limit]
        if not limit:
            del found["stop_sequences"]
    return jsonio.copy_json(found) if found else {}


def finish_request(request: Request, body: Json) -> RenderedRequest:
    """Return the result of `build_input`, which is `body` with the option `extra_body` merged in recursively."""
    extra = options_of(request).extra_body
    return RenderedRequest(_merge(body, jsonio.copy_json(extra)) if extra else body)


def _merge(base: Any, extra: Any) -> Any:
    if isinstance(base, dict) and isinstance(extra, Mapping):
        return base | {key: _merge(base.get(key), value) for key, value in extra.items()}
    return extra
