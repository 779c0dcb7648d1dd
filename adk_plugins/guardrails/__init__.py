"""A plugin that checks prompts, the model's text and its tool calls.

- `plugin.py` checks prompts and stores verdicts. `checks.py` says what a check may return.
- `screen.py` checks a response's text, `held_text.py` applies `hold_back`, and `relay.py` filters the stream.
- `answers.py` checks typed answers, and `calls.py` checks tool calls.
"""

from adk_plugins.guardrails.checks import Block
from adk_plugins.guardrails.plugin import Guardrails

__all__ = ["Block", "Guardrails"]
