"""The provider-neutral conversation and its values. Nothing in this package depends on a provider's wire format.

- `timeline.py` holds the entries and keeps their keys unique. `turns.py` pairs results with calls.
- `ledger.py` says whether a call waits, has started or has an unknown outcome.
- `checkpoints.py` holds the progress of runs.
- `revisions.py` logs the values that a rewind restores.
- `omitted.py` describes the part of a conversation that `recent=True` left unread.
- `media_types.py` detects a file's type.
- `memories.py` defines both memories and retrievables.
"""

from adk_core.conversation.approval_reasons import ApprovalReason
from adk_core.conversation.artifact import Artifact, MemorySpool, SpoolStore
from adk_core.conversation.citation import Citation
from adk_core.conversation.conversation import Conversation, HistoryPage
from adk_core.conversation.entries import Entry, Message, Opaque, Part, Thought, ToolCall, ToolResult
from adk_core.conversation.media import Media, StandIn
from adk_core.conversation.memories import Memory, Retrievable
from adk_core.conversation.storage.protocol import ConversationStore
from adk_core.conversation.summary import Summary
from adk_core.conversation.trust import TrustTier
from adk_core.conversation.usage import Charge, Usage

__all__ = [
    "ApprovalReason",
    "Artifact",
    "Charge",
    "Citation",
    "Conversation",
    "ConversationStore",
    "Entry",
    "HistoryPage",
    "Media",
    "Memory",
    "MemorySpool",
    "Message",
    "Opaque",
    "Part",
    "Retrievable",
    "SpoolStore",
    "StandIn",
    "Summary",
    "Thought",
    "ToolCall",
    "ToolResult",
    "TrustTier",
    "Usage",
]
