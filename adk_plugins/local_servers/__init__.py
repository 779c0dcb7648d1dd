"""Self-hosted servers that speak Chat Completions, and can be asked about their models. See `docs/local-models.md`.

`chat_server.py` has the hooks that the three servers share, on top of the battery `openai-chat`.
"""

__all__: list[str] = []
