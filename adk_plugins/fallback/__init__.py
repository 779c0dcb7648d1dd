"""A plugin that asks other models when the agent's own is unavailable.

`plugin.py` decides when to change models, and `targets.py` validates the models beforehand.
"""

from adk_plugins.fallback.plugin import Fallback

__all__ = ["Fallback"]
