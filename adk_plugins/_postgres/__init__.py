"""Connections to PostgreSQL, for the conversation store and the search index. It is no public API.

- `pool.py` retries and times out queries, and `background.py` finishes a write despite a cancel.
- `settings.py` checks the arguments, and `url.py` checks the URL.
"""
