"""The tools that query artifacts, and the rules for when they are offered.

Their schemas never change and name no artifact, so that prompt caches stay valid. Their docstrings are sent to the
model. Each tool imports its implementation on first use, because most runs never query an artifact.
"""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated
from weakref import WeakKeyDictionary

import attrs
from msgspec import Meta

from adk_core import (
    Conversation,
    LateTool,
    Media,
    Proceed,
    Request,
    StoreError,
    Tool,
    ToolContext,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.battery import can_add_tools
from adk_core.builtin.artifacts import batches
from adk_core.builtin.artifacts.cleared_results import list_cleared
from adk_core.builtin.artifacts.pages import QueryError
from adk_core.builtin.artifacts.sources import Source, find_source, large_retrievables

_Position = Annotated[int, Meta(ge=1)]


async def _run_query(
    context: ToolContext, artifact: str, query: Callable[[Source], Awaitable[str]], *, with_media: bool = False
) -> ToolResult:
    """Run `query` on the artifact with the id `artifact`. The result is as trusted as the artifact's origin."""
    call = context.call
    try:
        source = await find_source(context.request, artifact)
        text = await query(source)
        content: str | list[str | Media] = [text, *source.media] if with_media and source.media else text
        return ToolResult(call.id, content, trusted=source.trusted, call_key=call.key)
    except (QueryError, StoreError) as error:
        return ToolResult(call.id, str(error), is_error=True, call_key=call.key)


async def artifact_read(
    context: ToolContext,
    artifact: str,
    start_line: _Position = 1,
    end_line: _Position | None = None,
    start_column: _Position = 1,
) -> ToolResult:
    """Read lines of an artifact, given its id. They count from 1."""
    from adk_core.builtin.artifacts.line_ranges import read_lines

    read = functools.partial(read_lines, start_line=start_line, start_column=start_column, end_line=end_line)
    return await _run_query(context, artifact, read, with_media=start_line == start_column == 1)


async def artifact_grep(
    context: ToolContext,
    artifact: str,
    pattern: str,
    ignore_case: bool = False,
    start_line: _Position = 1,
    start_column: _Position = 1,
) -> ToolResult:
    """Find an artifact's lines that match a regex."""
    from adk_core.builtin.artifacts.grep import grep

    return await _run_query(
        context, artifact, lambda source: grep(source, pattern, ignore_case, start_line, start_column)
    )


async def artifact_json(
    context: ToolContext,
    artifact: str,
    path: str,
    skip: Annotated[int, Meta(ge=0)] = 0,
) -> ToolResult:
    """Query a JSON artifact by JSONPath, such as $.a[?@.b > 1].c"""
    from adk_core.builtin.artifacts.json_paths import query_json

    return await _run_query(context, artifact, lambda source: query_json(source, path, skip))


async def artifact_markdown(
    context: ToolContext,
    artifact: str,
    section: str | None = None,
    start_line: _Position = 1,
) -> ToolResult:
    """List a Markdown artifact's headings, or read the section under one."""
    from adk_core.builtin.artifacts import markdown

    if section:
        return await _run_query(context, artifact, lambda source: markdown.section(source, section, start_line))
    return await _run_query(context, artifact, lambda source: markdown.outline(source, start_line))


async def artifact_list(context: ToolContext, containing: str = "") -> str:
    """Cleared tool results are kept as artifacts. List the ids of those whose call contains a text, newest first."""
    return await list_cleared(context.request, containing)


_HANDLERS = (artifact_read, artifact_grep, artifact_json, artifact_markdown)
LIST_TOOL_NAME = artifact_list.__name__
ARTIFACT_TOOL_NAMES = frozenset(handler.__name__ for handler in _HANDLERS)
# In a smaller context window, tools that may never be needed would take too large a share.
_MIN_WINDOW_FOR_ADVANCE = 4_000

# The tools keep their place in the prompt for a whole run, even if a large retrievable is added or removed.
_anchors: WeakKeyDictionary[Conversation, str | None] = WeakKeyDictionary()


@functools.cache
def _make_query_tools() -> tuple[Tool, ...]:
    return tuple(_simplify_schema(tool(handler, idempotent=True, replayable=False)) for handler in _HANDLERS)


@functools.cache
def _make_list_tool() -> Tool:
    return _simplify_schema(tool(artifact_list, idempotent=True, spool=False))


def _simplify_schema(full: Tool) -> Tool:
    """Return a tool whose schema shows only each parameter's type, to save tokens. The handler checks the rest."""
    properties = {}
    for name, schema in full.parameters["properties"].items():
        properties[name] = {"type": schema.get("anyOf", [schema])[0]["type"]}
    schema = {"type": "object", "properties": properties, "required": full.parameters.get("required", [])}
    return attrs.evolve(full, parameters=schema)


@hookimpl
async def filter_forged_tools(request: Request, tools: Sequence[Tool]) -> Sequence[Tool]:
    return tools


@hookimpl
async def offer_tools(request: Request, proceed: Proceed, tools: Sequence[Tool]) -> Sequence[Tool | LateTool] | None:
    """Add the query tools once there is an artifact, or in advance if the model cannot be given a tool later.

    Clearing old results makes artifacts too, so this also plans the step's batch.
    """
    conversation = request.conversation
    if request.step <= 1:
        _anchors.pop(conversation, None)
    stored = batches.read_batch(conversation)
    plan = await batches.begin_plan(request, stored)
    due = await batches.find_due_cut(request, stored) if plan and batches.choose_method(request) else None
    in_advance = _is_needed_in_advance(request, tools)
    is_needed = in_advance or bool(stored or conversation.timeline.first_artifact_result or large_retrievables(request))
    choice = request.options.tool_choice
    forced = choice["name"] if isinstance(choice, dict) else None
    if not (is_needed or due) and forced not in ARTIFACT_TOOL_NAMES:
        return None
    own_names = {each.name for each in request.tools}
    available = tuple(each for each in _make_query_tools() if each.name not in own_names)
    chosen: Sequence[Tool] = ()
    if (is_needed or due) and available:
        chosen = await request.hooks.filter_forged_tools(tools=available)
        chosen = [each if isinstance(each, Tool) else tool(each) for each in chosen]
    can_read = any(each.name == "artifact_read" for each in chosen)
    if not (is_needed or can_read):
        chosen = ()

    anchor = stored.tools_after if stored else None
    if chosen and not (stored or in_advance):
        anchor = _anchors.setdefault(conversation, _find_anchor(request)) if is_needed else _find_anchor(request)
    if plan and due and can_read:
        plan.add_batch(due, anchor)
    added = [LateTool(each, after=anchor) if each.name in ARTIFACT_TOOL_NAMES else each for each in chosen]
    names = {each.name for each in chosen}
    if (
        can_read
        and LIST_TOOL_NAME not in own_names
        and (lister := _offer_list(request, plan.batch if plan else stored))
    ):
        added.append(lister)
        names.add(LIST_TOOL_NAME)
    return [
        *_drop_namesakes(request, await proceed(), names - own_names),
        *added,
        *(LateTool(each, offered=False) for each in available if each.name == forced and forced not in names),
    ]


def _offer_list(request: Request, batch: batches.Batch | None) -> LateTool | None:
    """Return `artifact_list` if the provider clears results, since its own placeholders name no artifact.

    The tool stays after the provider has rejected the clearing, because reasoning is bound to it by then.
    """
    profile = request.profile
    if not (profile.binds_reasoning and (profile.native_clearing or "native_clearing" in profile.learnt)):
        return None
    if not can_add_tools(request):
        return LateTool(_make_list_tool()) if request.options.clear_results or batch else None
    return LateTool(_make_list_tool(), after=batch.first_after) if batch else None


def _is_needed_in_advance(request: Request, tools: Sequence[Tool]) -> bool:
    """Return whether a result may become an artifact, while adding the query tools then would spoil the prefix."""
    if can_add_tools(request):
        return False
    if tools and request.options.clear_results and batches.choose_method(request) == "provider":
        return True
    if not any(each.spool for each in tools):
        return False
    window: int | None = request.options.context_window
    return window is None or window >= _MIN_WINDOW_FOR_ADVANCE


def _drop_namesakes(request: Request, tools: Sequence[Tool | LateTool], taken: set[str]) -> list[Tool | LateTool]:
    """Drop each plugin's tool whose name is `taken`, so that a remote server cannot stand in for a query tool."""
    remaining = []
    for each in tools:
        name = each.tool.name if isinstance(each, LateTool) else each.name
        if name in taken:
            request.report("tool_dropped", f"A plugin's tool is not offered, since the kit has one named {name!r}.")
        else:
            remaining.append(each)
    return remaining


def _find_anchor(request: Request) -> str | None:
    """Return the key of the entry after which the tools are first needed, or `None` if that is from the start."""
    conversation = request.conversation
    if request.step <= 1 and large_retrievables(request):
        return None
    if first := conversation.timeline.first_artifact_result:
        return first
    return conversation.entries[-1].key if conversation.entries else None


def offered_tool_names(request: Request) -> frozenset[str]:
    """Return the names of the query tools that `request` offers. A user's tool with such a name does not count."""
    late = (each.tool.name for each in request.late_tools if each.offered and not each.tool.deferred)
    return frozenset(name for name in late if name in ARTIFACT_TOOL_NAMES or name == LIST_TOOL_NAME)
