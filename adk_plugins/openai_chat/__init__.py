"""The battery `openai-chat`: OpenAI's Chat Completions API, and the many servers that speak it.

`docs/architecture.md` describes the files that most batteries have. These are particular to this one:

- `calls.py` joins the fragments of streamed calls.
- `reasoning.py` reads reasoning, for responses and for `importer.py`.
- `media.py` sends files, and `generated_media.py` reads the images and speech that a model made.
- `wire.py` reads the variations of compatible servers.
"""

from adk_plugins.openai_chat.options import OpenAIChatOptions
from adk_plugins.openai_chat.plugin import battery

__all__ = ["OpenAIChatOptions", "battery"]
