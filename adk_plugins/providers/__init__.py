"""Hosted providers that speak the wire of another battery. `docs/reference/providers.md` lists them.

This module imports none of them, so a program loads only the wire that its model needs.

`compatible.py` has every provider except Azure and Vertex AI.
"""

__all__: list[str] = []
