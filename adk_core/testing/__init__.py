"""Tools for testing agents, plugins and batteries.

- `scripted.py` has `ScriptedModel`, and `server.py` has `LoopbackServer`.
- `conformance/` is the suite for batteries, and `store_conformance.py` is the suite for stores.
"""

from adk_core.dispatch.call_block import ModelCallBlockedError, block_model_calls
from adk_core.testing.conformance import BatteryConformance
from adk_core.testing.scripted import ModelCall, ScriptedModel
from adk_core.testing.server import LoopbackServer, ReceivedRequest, ServerReply
from adk_core.testing.store_conformance import StoreConformance

__all__ = [
    "BatteryConformance",
    "LoopbackServer",
    "ModelCall",
    "ModelCallBlockedError",
    "ReceivedRequest",
    "ScriptedModel",
    "ServerReply",
    "StoreConformance",
    "block_model_calls",
]
