"""Code that several bundled batteries share. This package is private, and uses only the public API of `adk_core`.

- `claude.py` has Claude's rules for thinking and typed output, on every wire.
- `openai.py` has the options, request fields and usage that OpenAI's two wires have in common.
- `options.py`, `requests.py`, `replies.py` and `roles.py` have the small steps that are the same on several wires.
- `self_hosted.py` asks a local server about its model.
- `credentials.py` requires a key and refreshes tokens. `threads.py` runs blocking libraries outside the event loop.
"""
