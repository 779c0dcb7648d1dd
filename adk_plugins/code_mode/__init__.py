"""Code mode: the model calls tools from a Python program, and sees only that program's result.

- `plugin.py` decides whether a result is trusted, and tells the model which calls had run.
- `interpreter.py` runs a program in rounds, and enforces its limits.
- `signatures.py` names the functions and describes their results, and `values.py` converts arguments and results.
"""

from adk_plugins.code_mode.plugin import CodeMode

__all__ = ["CodeMode"]
