"""The battery `anthropic`: Anthropic's Messages API, and servers that imitate it.

`docs/architecture.md` describes the files that most batteries have. These are particular to this one:

- `hosted.py` repairs the blocks of server tools, and finds a paused turn.
- `reasoning.py` resolves the settings that conflict with thinking.
- `context_management.py` handles compaction, and asks the server to clear old results.
"""

from adk_plugins.anthropic_messages.options import AnthropicOptions
from adk_plugins.anthropic_messages.plugin import battery

__all__ = ["AnthropicOptions", "battery"]
