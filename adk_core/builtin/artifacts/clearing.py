"""Clears old tool results from a request. The stored entries stay whole, and the query tools read them from there.

`offer_tools` plans a step's batch, because the tools that read a cleared result must arrive with it. The hooks here
apply that plan before the request is trimmed or summarised, and store it when the request is sent.
"""

from collections.abc import Sequence

from adk_core import Entry, Proceed, Request, ToolCall, ToolResult, hookimpl
from adk_core.battery import ClearedResults, record_cleared_results
from adk_core.builtin.artifacts import batches
from adk_core.builtin.artifacts.cleared_results import is_finding_visible
from adk_core.builtin.artifacts.query_tools import LIST_TOOL_NAME, offered_tool_names
from adk_core.builtin.artifacts.result_index import index_results


@hookimpl
async def should_clear_results(request: Request) -> bool:
    return False


@hookimpl(trylast=True)
async def should_keep_result(request: Request, result: ToolResult, call: ToolCall) -> bool:
    return False


@hookimpl
async def fit_context(request: Request, proceed: Proceed, entries: Sequence[Entry]) -> Sequence[Entry] | None:
    """Fit the entries as the model will read them, which is with the old results cleared."""
    if is_finding_visible.get():
        return entries
    plan = batches.plan_of(request)
    if plan is None or request.options.clear_results is False:  # A fallback model may have its own setting.
        return None
    conversation = request.conversation
    offered = offered_tool_names(request)
    method = batches.choose_method(request)
    if method is None or (method == "provider" and LIST_TOOL_NAME not in offered):
        if plan.batch or (method is None and await batches.find_due_cut(request, None)):
            request.report(
                "clearing_skipped", "Old tool results are sent whole, or the model would lose its reasoning."
            )
        return None
    # A fallback model may have a smaller window than the one that the step was planned for.
    if "artifact_read" in offered and (due := await batches.find_due_cut(request, plan.batch)):
        tools_after = next(each.after for each in request.late_tools if each.tool.name == "artifact_read")
        plan.add_batch(due, tools_after)
    if plan.batch is None or "artifact_read" not in offered:
        return None

    index = await index_results(request)
    cut = batches.place_of(conversation, plan.batch.cut)
    view = index.view(cut, batches.place_of(conversation, plan.batch.made_at))
    if entries is conversation.entries:
        cleared = tuple(view.entries)
    else:  # An entry that another plugin has changed is left as that plugin wants it.
        cleared = tuple(view.replacements.get(id(entry), entry) for entry in entries)
    request.report("results_cleared", f"Old tool results before entry {plan.batch.cut} are cleared.")
    sent: Sequence[Entry] = await proceed(entries=cleared)
    if method == "placeholders":
        record_cleared_results(request, ClearedResults(cut=plan.batch.cut))
        return sent

    first = batches.first_sent_place(request, index)
    recent = frozenset(entry.key for entry in index.entries[max(cut, first) :] if isinstance(entry, ToolCall))
    protected = index.protected_tools(first, cut)
    record_cleared_results(request, ClearedResults(cut=plan.batch.cut, kept_calls=recent, kept_tools=protected))
    if sent is cleared:
        return entries
    originals = {entry.key: entry for entry in entries}
    return [originals.get(entry.key, entry) for entry in sent]


@hookimpl
async def on_request(request: Request) -> None:
    if (plan := batches.plan_of(request)) and plan.batch:
        batches.store_batch(plan.conversation, plan.batch)
