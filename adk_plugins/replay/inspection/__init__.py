"""Explains a recording, for `adk-core inspect` and the chat page.

- `timeline.py` groups records into steps, and says why a run ended.
- `requests.py` compares two bodies and finds a cache miss. `causes.py` names the plugin behind it.
- `terminal.py` decides what fits on a screen.
- `chats.py` has one recording for each chat.
"""
