"""The battery `ollama`: Ollama's native API.

`docs/architecture.md` describes the files that most batteries have. These are particular to this one:

- `context_size.py` chooses `num_ctx`.
- `profiles.py` reads the facts about a model from `/api/show`.
"""

from adk_plugins.ollama.options import OllamaOptions
from adk_plugins.ollama.plugin import battery

__all__ = ["OllamaOptions", "battery"]
