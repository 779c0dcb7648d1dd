"""The events that `Agent.stream` yields. Later versions may add kinds, so ignore any that you do not know."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import attrs

from adk_core._util.jsonio import Json
from adk_core.conversation import ApprovalReason, Artifact, Media, ToolCall, ToolResult
from adk_core.values.results import Repair, StopReason, Usage

_OPTIONAL_FIELDS = ("agent", "reasons")  # An event's JSON has these only if they are set.


def _to_json_value(value: Any) -> Any:
    """Return an event's field as JSON values.

    Events are often sent to browsers, so provider data, metadata and the bodies of media and artifacts are left out.
    """
    match value:
        case ToolCall():
            return {"key": value.key, "id": value.id, "name": value.name, "arguments": value.arguments}
        case ToolResult():
            return {
                "key": value.key,
                "is_error": value.is_error,
                "content": [_to_json_value(part) for part in value.parts],
            }
        case Media():
            return {"type": "media", "mime_type": value.mime_type, "filename": value.filename}
        case Artifact():
            return {"type": "artifact", "id": value.id, "size": value.size, "lines": value.lines, "kind": value.kind}
        case Event():
            return value.to_dict()
        case Repair():
            return attrs.asdict(value, filter=lambda _, field: field is not None)
        case Usage() | ApprovalReason():
            return attrs.asdict(value)
        case (ApprovalReason(), *_):
            return list(map(_to_json_value, value))
    return value


def _agent_field() -> Any:
    return attrs.field(default=None, kw_only=True, eq=False, repr=False)


class Event:
    """The base class of everything that a stream yields. Later versions may add kinds, so ignore any that you do not
    know.

    `agent` is the name of the agent that produced the event, or `None` if that agent has no name.
    """

    __slots__ = ()
    type: ClassVar[str]
    agent: str | None = None

    def to_dict(self) -> Json:
        """Return the event as a dict of JSON values, with its kind under `"type"`, such as `"text_delta"`.

        Provider data and the bodies of media and artifacts are left out.
        """
        event: Any = self  # A plugin's own kind of event need not be an attrs class.
        fields = attrs.asdict(event, recurse=False) if attrs.has(type(event)) else vars(event)
        stated = {name: value for name, value in fields.items() if name not in _OPTIONAL_FIELDS or value}
        known = {name: _to_json_value(value) for name, value in stated.items()}
        return {"type": self.type, **known}

    def to_json(self) -> str:
        """Return `to_dict()` as one line of ASCII JSON."""
        return json.dumps(self.to_dict())


# Deltas are not frozen, because one is created for each token and frozen classes are slower to create.
@attrs.define(weakref_slot=False)
class TextDelta(Event):
    """`text` is the next piece of the response's visible text."""

    type = "text_delta"
    text: str
    agent: str | None = _agent_field()


@attrs.define(weakref_slot=False)
class RefusalDelta(Event):
    """`text` is the next piece of the words with which the model refuses the task."""

    type = "refusal_delta"
    text: str
    agent: str | None = _agent_field()


@attrs.define(weakref_slot=False)
class ReasoningDelta(Event):
    """`text` is the next piece of the model's readable reasoning."""

    type = "reasoning_delta"
    text: str
    agent: str | None = _agent_field()


@attrs.define(weakref_slot=False)
class ArgumentsDelta(Event):
    """`text` is the next piece of the JSON arguments of a tool call.

    `call_id` and `name` are as the provider sent them, so they may differ from those of the stored call.
    """

    type = "arguments_delta"
    text: str
    call_id: str = attrs.field(kw_only=True)
    name: str = attrs.field(kw_only=True)
    agent: str | None = _agent_field()


@attrs.frozen
class ToolStarted(Event):
    """The tool for `call` is about to run."""

    type = "tool_started"
    call: ToolCall
    agent: str | None = _agent_field()


@attrs.frozen
class ToolFinished(Event):
    """`call` has been answered with `result`."""

    type = "tool_finished"
    call: ToolCall
    result: ToolResult
    agent: str | None = _agent_field()


@attrs.frozen
class ApprovalRequested(Event):
    """`call` needs approval before its tool can run. `reasons` are those from `explain_approval`."""

    type = "approval_requested"
    call: ToolCall
    reasons: tuple[ApprovalReason, ...] = attrs.field(default=(), kw_only=True)
    agent: str | None = _agent_field()


@attrs.frozen
class RepairReported(Event):
    """A `repair` was made to a request or a response."""

    type = "repair_reported"
    repair: Repair
    agent: str | None = _agent_field()


@attrs.frozen(kw_only=True)
class StepFinished(Event):
    """A model call and its tool calls have finished."""

    type = "step_finished"
    step: int
    """The number of the step. A prompt's first step is 1."""
    stop_reason: StopReason
    """Why the model's response ended."""
    usage: Usage
    """The tokens of this model call alone."""
    model: str
    """The `battery:model-id` that responded."""
    prefix_break: str | None = None
    """The first thing that changed since the previous request, which explains a miss of the provider's cache. It is
    `None` if nothing changed."""
    agent: str | None = _agent_field()


@attrs.frozen(kw_only=True)
class StepRestarted(Event):
    """The provider's stream broke, and `step` starts again. Discard the step's deltas so far, as none is stored.

    This happens only with the option `restart_steps`.
    """

    type = "step_restarted"
    step: int
    agent: str | None = _agent_field()


@attrs.frozen
class CustomEvent(Event):
    """An event that a plugin or a tool emits for the stream's consumer, under a `name` of its choice.

    `to_json` needs `data` to be JSON values.
    """

    type = "custom_event"
    name: str
    data: Any = None
    agent: str | None = _agent_field()


@attrs.frozen
class ChildEvent(Event):
    """Wraps an `event` of the child agent that answers `call`, or of an inner call. A grandchild's is wrapped twice."""

    type = "child_event"
    call: ToolCall
    event: Event
    agent: str | None = _agent_field()


@attrs.frozen
class PartialOutput(Event):
    """The typed answer so far. `output` is plain JSON values, which are not validated and may be incomplete."""

    type = "partial_output"
    output: Any
    agent: str | None = _agent_field()


def from_agent(event: Event, name: str | None) -> Event:
    """Return `event` with `agent` set to `name`, unless it already names an agent or has no such field."""
    fields: Any = getattr(event, "__attrs_attrs__", None)
    if name is None or event.agent is not None or not hasattr(fields, "agent"):
        return event
    return attrs.evolve(event, agent=name)  # type: ignore[misc]


Delta = TextDelta | RefusalDelta | ReasoningDelta | ArgumentsDelta
"""Any event that is a piece of a response. With the option `stream=False`, each entry comes as one piece."""


class DeltaTransformer(Protocol):
    """Rewrites the deltas of one streamed reply. The hook `create_delta_transformer` returns one."""

    def feed(self, delta: Delta) -> Sequence[Delta]:
        """Return the deltas to pass on in place of `delta`, if any."""

    def finish(self) -> Sequence[Delta]:
        """Return the deltas that were still held back when the reply ended."""
