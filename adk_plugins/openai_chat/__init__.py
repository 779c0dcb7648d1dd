"""The battery `openai-chat`: OpenAI's Chat Completions API, and the many servers that speak it."""

from adk_plugins.openai_chat.options import OpenAIChatOptions
from adk_plugins.openai_chat.plugin import battery

__all__ = ["OpenAIChatOptions", "battery"]
