"""A plugin that keeps runs under a provider's limits on requests and tokens per minute.

`gate.py` counts each minute's use and admits requests in order of arrival. `plugin.py` applies it to each attempt.
"""

from adk_plugins.pacing.plugin import Pacing

__all__ = ["Pacing"]
