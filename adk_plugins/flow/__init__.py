"""`FlowGuard`, a plugin that keeps untrusted content from choosing where a tool acts, and private data from leaving.

- `plugin.py` decides whether a call waits, and which values a result adds to those that may be used.
- `values.py` finds the values in a text, `links.py` finds its links, and `arguments.py` finds a call's destinations.
- `record.py` stores what a conversation has been given and has read.
- `reasons.py` finds where the model got a value, for the person who approves.
"""

from adk_plugins.flow.plugin import FlowGuard

__all__ = ["FlowGuard"]
