"""The battery `transformers`: a Hugging Face chat model in this process.

torch and transformers take seconds to import, so they are imported in a thread when a model is first used.

- `hooks.py` has the hooks that need the model, such as `describe_model`.
- `chat_template.py` fits the messages to the model's template.
- `model.py` loads and shares the weights, `generation.py` runs them, and `detokenizer.py` applies stop strings.
"""

from adk_plugins.transformers.options import TransformersOptions
from adk_plugins.transformers.plugin import battery

__all__ = ["TransformersOptions", "battery"]
