"""A run's responses in the stored conversation.

The first entry of each has a note in its metadata. Being in the same write as the response, the note
is how a repeated activity knows that the model has answered.
"""

import dataclasses
from typing import Any, cast

import attrs

from adk_core import (
    Conversation,
    ConversationError,
    Entry,
    Generation,
    Repair,
    StopReason,
    Usage,
    hookimpl,
)
from adk_plugins.temporal.payloads import VERSION, Outcome, Run

_NOTE = "adk_temporal"


class Noting:
    """A plugin for one `generate`, which notes its response as the next step of `run`."""

    def __init__(self, run: Run, known: list[Generation]) -> None:
        self.outcome: Outcome | None = None
        self._note: dict[str, Any] | None = {"version": VERSION, "run": run.token, "step": run.steps + 1}
        self._known = {repair for step in known for repair in step.repairs}
        self._repairs: list[Repair] = []

    @hookimpl
    def on_repair(self, repair: Repair) -> None:
        self._repairs.append(repair)

    @hookimpl(wrapper=True, tryfirst=True)
    def call_model(self, model: str) -> Any:
        generation: Generation = yield
        new = [each for each in dict.fromkeys([*self._repairs, *generation.repairs]) if each not in self._known]
        repairs = [[each.code, each.detail] for each in new]
        usage = attrs.asdict(generation.usage)
        self.outcome = Outcome(generation.stop_reason, generation.model or model, usage, repairs)

    @hookimpl(wrapper=True, tryfirst=True)
    def prepare_entry(self) -> Any:
        entry: Entry = yield
        note, self._note = self._note, None
        if note is None or self.outcome is None:
            return entry
        return attrs.evolve(entry, metadata={**entry.metadata, _NOTE: note | dataclasses.asdict(self.outcome)})


def stored_steps(chat: Conversation, run: Run) -> list[Generation]:
    """The run's responses in order: `run.steps` of them, and any that the workflow has not heard of yet."""
    responses: dict[str | None, list[Entry]] = {}
    steps = {int(step): _generation([], outcome) for step, outcome in run.empty.items()}
    for entry in chat.entries:
        responses.setdefault(entry.response_key, []).append(entry)
    for entries in responses.values():
        note = entries[0].metadata.get(_NOTE, {})
        if note.get("run") == run.token:
            outcome = Outcome(**{field.name: note[field.name] for field in dataclasses.fields(Outcome)})
            steps[note["step"]] = _generation(entries, outcome)
    if not chat.entries or not steps.keys() >= set(range(1, run.steps + 1)):
        raise ConversationError(
            f"The store lacks entries of the conversation {run.conversation_id!r:.80}. "
            "Every worker and client needs the same store."
        )
    return [steps[step] for step in sorted(steps)]


def _generation(entries: list[Entry], outcome: Outcome) -> Generation:
    return Generation(
        entries,
        stop_reason=cast(StopReason, outcome.stop_reason),
        usage=Usage(**outcome.usage),
        repairs=tuple(Repair(*each) for each in outcome.repairs),
        model=outcome.model,
    )
