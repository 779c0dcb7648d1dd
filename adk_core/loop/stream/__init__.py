"""Streamed runs: the queue of events, their filters, and messages from the reader.

- `outlet.py` is the queue between the run and its reader.
- `inbox.py` holds the messages that `send` was given, and `steering.py` stores them in the conversation.
"""
