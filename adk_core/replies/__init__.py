"""Helpers for reading a provider's response, on any wire.

- `generation.py` normalises a response before the loop uses it.
- `repeats.py` recognises what a server sent twice, so that it counts once.
- `generated_ids.py` makes an id for a call that came without one.
- `prepared.py` carries a scripted or recorded response through `open_reply`.
"""
