"""Tools for testing agents, plugins and batteries."""

from adk_core.testing.scripted import ModelCall, ScriptedModel
from adk_core.testing.server import LoopbackServer, ReceivedRequest, ServerReply

__all__ = ["LoopbackServer", "ModelCall", "ReceivedRequest", "ScriptedModel", "ServerReply"]
