"""The battery `anthropic`: Anthropic's Messages API, and servers that imitate it."""

from adk_plugins.anthropic_messages.options import AnthropicOptions
from adk_plugins.anthropic_messages.plugin import battery

__all__ = ["AnthropicOptions", "battery"]
