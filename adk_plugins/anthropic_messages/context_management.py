"""Anthropic's context management, with which the server clears or summarises the old parts of a request.

The stored conversation stays whole. A summary comes back as a `compaction` block, which is stored and replayed as an
opaque entry. The server then ignores everything before that block.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

import attrs

from adk_core import Entry, Json, ModelProfile, Opaque, ProviderError, Request, ToolCall
from adk_core.battery import cleared_results, is_peer, wire_tool_name

_COMPACT_EDIT = "compact_20260112"
_CLEAR_EDIT = "clear_tool_uses_20250919"
_CLEARING_REJECTION = re.compile(r"context.management|clear_tool_uses", re.IGNORECASE)
# The server neither clears a text of up to this size nor counts it toward `keep`: litellm 1.115.1, clear_tool_uses.py.
_UNCOUNTED_BYTES = 46


def add_clearing_edit(request: Request, entries: Sequence[Entry], body: Json) -> None:
    """Ask the server to clear the results that `fit_context` chose, unless the user has such an edit of their own.

    The server takes only the number of results to keep. That number grows with each step until the next batch, so that
    the same results stay cleared and the prompt cache holds.
    """
    cleared = cleared_results(request)
    if cleared is None or cleared.kept_calls is None or "context_management" in request.options.extra_body:
        return
    edits = body.get("context_management", {}).get("edits", [])
    if any(str(edit.get("type")).startswith("clear_tool_uses") for edit in edits):
        return
    calls = (entry for entry in reversed(entries) if isinstance(entry, ToolCall))
    kept = [
        call
        for call in itertools.takewhile(lambda call: call.key in (cleared.kept_calls or ()), calls)
        if not is_peer(request, call)
    ]
    # Each of the agent's own calls has one result in the body, in the same order.
    results = zip(kept, _newest_results(body), strict=False)
    count = sum(call.name not in cleared.kept_tools and _is_counted(result) for call, result in results)
    edit = {
        "type": _CLEAR_EDIT,
        "trigger": {"type": "tool_uses", "value": 1},
        "keep": {"type": "tool_uses", "value": count},
    }
    if cleared.kept_tools:
        edit["exclude_tools"] = sorted(wire_tool_name(request, name) for name in cleared.kept_tools)
    # The API wants the edit that clears thinking to be first.
    first = [each for each in edits if str(each.get("type")).startswith("clear_thinking")]
    body["context_management"] = {"edits": [*first, edit, *(each for each in edits if each not in first)]}


def _newest_results(body: Json) -> Iterator[Json]:
    blocks = (block for turn in reversed(body["messages"]) for block in reversed(turn["content"]))
    return (block for block in blocks if isinstance(block, dict) and block.get("type") == "tool_result")


def _is_counted(result: Json) -> bool:
    content = result.get("content", "")
    texts = [content] if isinstance(content, str) else [block.get("text") for block in content]
    if None in texts:
        return True
    return not 0 < sum(len(text[: _UNCOUNTED_BYTES + 1].encode(errors="replace")) for text in texts) <= _UNCOUNTED_BYTES


def disable_clearing(request: Request, error: ProviderError, profile: ModelProfile) -> ModelProfile | None:
    """Return the profile without `native_clearing` if the server has rejected the edit that clears them."""
    if profile.native_clearing and cleared_results(request) and _CLEARING_REJECTION.search(error.message):
        return attrs.evolve(profile, native_clearing=False)
    return None


def enable_compaction_if_replayed(request: Request, entries: Sequence[Entry], body: Json) -> None:
    """Add the compaction edit to `body` if it replays a summary, because the API takes the block only with it."""
    blocks = [entry for entry in entries if type(entry) is Opaque]
    if not any(_is_unsigned_summary(request, block) for block in blocks):
        return
    edits = body.get("context_management", {}).get("edits", [])
    is_on = any(str(edit.get("type")).startswith("compact") for edit in edits)
    if not is_on and "context_management" not in request.options.extra_body:
        request.report("option_changed", "Compaction is turned on, since the history has a summary from the server.")
        body["context_management"] = {"edits": [*edits, {"type": _COMPACT_EDIT}]}


def _is_unsigned_summary(request: Request, entry: Opaque) -> bool:
    """Return whether `entry` is a summary from the compaction edit. A signed summary belongs to another beta."""
    return entry.wire == request.wire and entry.data.get("type") == "compaction" and not entry.data.get("signature")


def needed_betas(request: Request, body: bytes) -> list[str]:
    """Return the betas that the request's context management, speed and task budget need."""
    options = request.options
    has_clearing_edit = bool(cleared_results(request)) and f'"type":"{_CLEAR_EDIT}"'.encode() in body
    needs = {
        "context-management-2025-06-27": options.context_management is not None or has_clearing_edit,
        "compact-2026-01-12": f'"type":"{_COMPACT_EDIT}"'.encode() in body,
        "fast-mode-2026-02-01": options.speed == "fast",
        "task-budgets-2026-03-13": options.task_budget is not None,
    }
    return [beta for beta, is_needed in needs.items() if is_needed]


def report_applied_edits(request: Request, response: Json) -> None:
    """Report each part of the request that the server cleared before the model read it."""
    cleared = cleared_results(request)
    match response.get("context_management"):
        case {"applied_edits": list(edits)}:
            for edit in edits:
                tokens, kind = edit.get("cleared_input_tokens"), edit.get("type")
                if kind == _CLEAR_EDIT and cleared and cleared.kept_calls is not None:
                    continue  # `results_cleared` has reported it.
                request.report("context_edited", f"The server cleared {tokens} tokens of the request with {kind}.")
