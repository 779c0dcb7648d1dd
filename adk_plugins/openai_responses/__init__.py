"""The battery `openai`: OpenAI's Responses API, and servers that imitate it."""

from adk_plugins.openai_responses.options import OpenAIOptions
from adk_plugins.openai_responses.plugin import battery

__all__ = ["OpenAIOptions", "battery"]
