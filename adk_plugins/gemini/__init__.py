"""The battery `gemini`: Google's `generateContent`, on the Gemini API and on Vertex AI.

`docs/architecture.md` describes the files that most batteries have. These are particular to this one:

- `errors.py` classifies errors, and corrects the profile from them.
- `reasoning.py` handles thought signatures.
- `continuation.py` resumes an answer that was too long for one request.
- `tools.py` handles hosted tools and `tool_choice`, and renders calls and results.
"""

from adk_plugins.gemini.options import GeminiOptions
from adk_plugins.gemini.plugin import battery

__all__ = ["GeminiOptions", "battery"]
