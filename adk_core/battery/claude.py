"""Claude's rules for signed reasoning, which are the same on every wire that serves it."""

import re

from adk_core.battery.reasoning import payload_item
from adk_core.conversation import Thought
from adk_core.errors import ProviderError
from adk_core.jsonio import Json

_REFUSAL = re.compile(
    r"signature.{0,80}(thinking|reasoning)|(thinking|reasoning).{0,80}(signature|cannot be modified)"
    r"|invalid.{0,20}data.{0,20}redacted_thinking",
    re.IGNORECASE | re.DOTALL,
)


def signed_reasoning(thought: Thought, *, prefix_matches: bool, exchange_open: bool) -> list[Json]:
    """For `render_reasoning`. Claude needs the open exchange's blocks, and takes older ones while their prefix holds."""
    block = payload_item(thought) if prefix_matches or exchange_open else None
    return [] if block is None else [block]


def refuses_signature(error: ProviderError) -> bool:
    """For `classify_error`: whether the failure is Claude refusing a signed or redacted block."""
    return error.status in (None, 400) and _REFUSAL.search(error.message) is not None
