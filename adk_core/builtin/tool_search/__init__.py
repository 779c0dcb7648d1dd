"""Lets the model search for deferred tools, which are not declared until they are found.

- `search_tools.py` defers tools and finds them.
- `dispatcher.py` lets the model call a tool that it has found, without spoiling the prompt cache.
"""

from adk_core.builtin.tool_search.dispatcher import adapt_tool_call, render_late_tools, restore_tool_call
from adk_core.builtin.tool_search.search_tools import offer_tools, should_keep_result

__all__ = ["adapt_tool_call", "offer_tools", "render_late_tools", "restore_tool_call", "should_keep_result"]
