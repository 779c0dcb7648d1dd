"""A plugin that asks other models when the agent's own is unavailable."""

from adk_plugins.fallback.plugin import Fallback

__all__ = ["Fallback"]
