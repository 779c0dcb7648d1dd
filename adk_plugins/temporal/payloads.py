"""All that Temporal is given. Open workflows hold these values, so a new field needs a default."""

from dataclasses import dataclass, field

VERSION = 1

WORKFLOW = "adk_core.run"
MODEL_ACTIVITY = "adk_core.call_model"
TOOL_ACTIVITY = "adk_core.call_tool"


@dataclass(frozen=True)
class Outcome:
    """What a response's entries do not say about it."""

    stop_reason: str
    model: str
    usage: dict[str, int]
    repairs: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    """How far a run is. `token` tells its responses from the others in the conversation."""

    conversation_id: str
    token: str
    heartbeat_timeout: float
    steps: int = 0
    empty: dict[str, Outcome] = field(default_factory=dict)  # by step: responses that left no entry in the store
    calls: list[str] = field(default_factory=list)  # keys of the calls that must end before the next step
    is_done: bool = False
    version: int = VERSION


@dataclass(frozen=True)
class Decision:
    is_approved: bool
    reason: str | None = None


@dataclass(frozen=True)
class Call:
    conversation_id: str
    key: str
    decision: Decision | None = None
