"""Every value that is sent to Temporal. Open workflows hold these values, so a new field needs a default.

Temporal holds the conversation's id, the keys of calls, a count of steps, decisions with their reasons, and the first
2,000 characters of the redacted error that ends a run. The run's progress is in the conversation. An external tool's
result travels through the store, as a temporary conversation whose id starts with `adk-core:result:`.
"""

from dataclasses import dataclass, field
from typing import Any

VERSION = 1

WORKFLOW = "adk_core.run"
MODEL_ACTIVITY = "adk_core.call_model"
TOOL_ACTIVITY = "adk_core.call_tool"
STEP_ACTIVITY = "adk_core.call_tools"


@dataclass(frozen=True)
class Outcome:
    """How versions 0.1 and 0.2 recorded a response that had no entries. Only `migration.py` reads it."""

    stop_reason: str
    model: str
    usage: dict[str, int]
    position: dict[str, Any] | None = None  # the rest of `Progress.to_dict()`, which 0.1 did not store


@dataclass(frozen=True)
class Run:
    """The workflow's state. `token` is the `run_id` under which the conversation stores the run's progress."""

    conversation_id: str
    token: str
    heartbeat_timeout: float
    steps: int = 0
    empty: dict[str, Outcome] = field(default_factory=dict)  # by step; only 0.1 and 0.2 added to it
    calls: list[str] = field(default_factory=list)  # keys of the calls that must end before the next step
    is_done: bool = False
    version: int = VERSION
    is_joint: bool = False  # whether one activity runs all of the step's calls; `calls` then has those that wait
    accepted: list[str] | None = None  # `Progress.answer_keys` of a run that 0.2 finished


@dataclass(frozen=True)
class Decision:
    """An approval, a denial or a reference to an external tool's result."""

    is_approved: bool
    reason: str | None = None
    always: bool = False
    result_id: str | None = None  # the id under which the store has an external tool's result


@dataclass(frozen=True)
class Call:
    """The argument of the activity that runs the one call with this `key`."""

    conversation_id: str
    key: str
    decision: Decision | None = None
    run: Run | None = None  # without its `calls`; 0.1 did not set it


@dataclass(frozen=True)
class Step:
    """The argument of the activity that runs all calls of a joint step. `decisions` may be for its children's calls."""

    run: Run
    decisions: dict[str, Decision] = field(default_factory=dict)
