"""Long-term memory: facts that the model stores for one user, and gets back in that user's later conversations.

- `plugin.py` has the tools, chooses ids and trust tiers, and puts recalled memories in the conversation.
- `scopes.py` decides whose memories a run has, and `selection.py` decides which of them fit.
"""

from adk_plugins.memory.plugin import Memories

__all__ = ["Memories"]
