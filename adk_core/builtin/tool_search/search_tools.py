"""The tool `search_tools`, which is offered in place of the deferred tools.

The names that a search found are stored on its result and nowhere else, so every process offers the same tools.
"""

import functools
from collections.abc import Sequence
from typing import Annotated, NamedTuple
from weakref import WeakKeyDictionary

from adk_core import Conversation, Entry, LateTool, Request, Tool, ToolContext, ToolResult, hookimpl, tool
from adk_core.battery import alias, can_add_tools, in_call_order
from adk_core.builtin.tool_search.dispatcher import DATA_KEY, DISPATCHER_NAME, SEARCH_NAME, choose_name, make_dispatcher

_MAX_QUERY_CHARACTERS = 1_000
_MAX_HITS = 5
_MAX_HINTS = 30
_SUMMARY_CHARACTERS = 120


def _search(
    context: ToolContext, query: Annotated[str, "Keywords for the action and its object, or tools' exact names."]
) -> ToolResult:
    """Find tools that are not listed here. There are more, so search before you decide that none fits a task."""
    from adk_core.builtin.tool_search.ranking import common_words, rank  # Its patterns are slow to compile.

    call = context.call
    if len(query) > _MAX_QUERY_CHARACTERS:
        text = f"A query has at most {_MAX_QUERY_CHARACTERS} characters."
        return ToolResult(call.id, text, is_error=True, trusted=True, call_key=call.key)
    deferred = _select_deferred(context.request, context.request.listed_tools)
    hits = rank(deferred, query, _MAX_HITS)
    if not hits:
        hints = ", ".join(word[:40] for word in common_words(deferred, _MAX_HINTS))
        return ToolResult(call.id, f"No tool matches. Common words in the tools' names: {hints}.", call_key=call.key)
    text = "\n".join(["These tools can now be called:", *map(_format_hit, hits)])
    return ToolResult(call.id, text, call_key=call.key, provider_data={DATA_KEY: {"found": [hit.name for hit in hits]}})


def _format_hit(hit: Tool) -> str:
    summary = hit.description.strip()[:_SUMMARY_CHARACTERS].partition("\n")[0]
    return f"- {alias(hit.name)}: {summary}" if summary else f"- {alias(hit.name)}"


@functools.cache
def _make_search_tool(name: str) -> Tool:
    """Return the search tool. It is the same object each time, so that the render cache hits."""
    return tool(_search, name=name, idempotent=True, spool=False, replayable=False)


def _select_deferred(request: Request, tools: Sequence[Tool]) -> list[Tool]:
    """Return the deferred tools, except for one that `tool_choice` forces."""
    choice = request.options.tool_choice
    forced = choice["name"] if isinstance(choice, dict) else None
    return [each for each in tools if each.deferred and each.name != forced]


class _Index(NamedTuple):
    """The tools that searches found in the first `length` entries of a conversation."""

    length: int
    last_key: str | None
    found: dict[str, str]  # For each tool's name, the key of the first result that has it.


# With an index, a step reads only the entries that are new since the previous step.
_indexes: WeakKeyDictionary[Conversation, _Index] = WeakKeyDictionary()


def _read_found_tools(conversation: Conversation) -> dict[str, str]:
    """Return the name of each tool that was found in `conversation`, with the key of the result that found it."""
    entries = conversation.entries
    index = _indexes.get(conversation)
    if index is None or not 0 < index.length <= len(entries) or entries[index.length - 1].key != index.last_key:
        index = _Index(0, None, {})
    # The latest response is read again next time, since a call of it may finish after one that came later.
    end = len(entries)
    while end > index.length and isinstance(entries[end - 1], ToolResult):
        end -= 1
    latest = entries[end - 1].response_key if end else None
    while end > index.length and latest and entries[end - 1].response_key == latest:
        end -= 1
    found = _add_found_tools(index.found, entries[index.length : end])
    _indexes[conversation] = _Index(end, entries[end - 1].key if end else None, found)
    return _add_found_tools(dict(found), entries[end:])


def _add_found_tools(found: dict[str, str], entries: Sequence[Entry]) -> dict[str, str]:
    for entry in in_call_order(entries):
        for name in _read_found_names(entry):
            found.setdefault(name, entry.key)
    return found


def _read_found_names(entry: Entry) -> list[str]:
    marks = entry.provider_data.get(DATA_KEY) if isinstance(entry, ToolResult) else None
    found = marks.get("found") if isinstance(marks, dict) else None
    return [name for name in found if isinstance(name, str)] if isinstance(found, list) else []


@hookimpl
async def should_keep_result(request: Request, result: ToolResult) -> bool | None:
    """Protect a search's result, since it may be the only place where the tools that it found are defined."""
    return True if _read_found_names(result) else None


@hookimpl
async def offer_tools(request: Request, tools: Sequence[Tool]) -> Sequence[Tool | LateTool] | None:
    """Offer the search in place of the deferred tools, followed by the tools that it has found."""
    if not any(each.deferred for each in tools):
        return None
    deferred = {each.name: each for each in _select_deferred(request, tools)}
    search = _make_search_tool(choose_name(SEARCH_NAME, tools))
    offered: list[Tool | LateTool] = [*(each for each in tools if each.name not in deferred), search]
    can_declare = can_add_tools(request)
    if not can_declare:
        offered.append(make_dispatcher(choose_name(DISPATCHER_NAME, tools), search.name))
    conversation = request.conversation
    found = _read_found_tools(conversation)
    # A call may have begun to wait for approval before its tool was deferred. `pending` also has children's calls.
    waiting = [call.name for call in conversation.pending if call in reversed(conversation.entries)]
    for name in dict.fromkeys([*found, *waiting]):
        if name in deferred:
            offered.append(LateTool(deferred[name], after=found.get(name), declared=can_declare))
    return offered
