"""Turns large and old tool results into artifacts, and gives the model tools to query them.

- `large_results.py` turns results into artifacts, and `handles.py` writes what the model sees in their place.
- `query_tools.py` decides when the query tools are offered. `sources.py` decides what they may read, and `pages.py`
  limits how much they return.
- `batches.py` decides when old results are cleared, and `result_index.py` finds which ones.
- `clearing.py` clears those results from a request, and `cleared_results.py` lets the query tools read them.
"""

from adk_core.builtin.artifacts.clearing import fit_context, on_request, should_clear_results, should_keep_result
from adk_core.builtin.artifacts.handles import render_artifact_handle, render_retrievable_handle, render_trust_tier
from adk_core.builtin.artifacts.large_results import finalize_tool_result
from adk_core.builtin.artifacts.query_tools import filter_forged_tools, offer_tools

__all__ = [
    "filter_forged_tools",
    "finalize_tool_result",
    "fit_context",
    "offer_tools",
    "on_request",
    "render_artifact_handle",
    "render_retrievable_handle",
    "render_trust_tier",
    "should_clear_results",
    "should_keep_result",
]
