"""The battery `openai`: OpenAI's Responses API, and servers that imitate it.

`docs/architecture.md` describes the files that most batteries have. These are particular to this one:

- `approvals.py` handles the approval requests of hosted MCP servers.
- `hosted.py` drops a hosted tool's item if a related item is missing.
- `reasoning.py` decides when the ids of items are sent.
- `usage.py` includes the fees of hosted tools.
"""

from adk_plugins.openai_responses.options import OpenAIOptions
from adk_plugins.openai_responses.plugin import battery

__all__ = ["OpenAIOptions", "battery"]
