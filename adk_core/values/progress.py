"""`Progress`, which says how far a run has come, and the form in which a conversation stores it.

- A run stores its progress as a *checkpoint*, in the same record as each entry that it adds.
- A checkpoint leaves out the usage that the conversation's charges already hold.
- Only a run with a `run_id` stores its repairs. Any other run returns them in its result.
"""

import functools
from typing import Literal, Self

import attrs
import cattrs

from adk_core._util import converters
from adk_core._util.jsonio import Json
from adk_core.conversation import Conversation
from adk_core.conversation.usage import total_usage
from adk_core.errors import ConversationError
from adk_core.values.results import Repair, StopReason, Usage

Stage = Literal["ready", "responded", "answered", "finished"]

_NO_USAGE = Usage()
_CHECKPOINT_VERSION = 1


@attrs.frozen(kw_only=True)
class Progress:
    """The state of a run that is not in its entries. With it and the conversation, any process can continue the run.

    It refers to entries by their keys, and holds none of their text except what a repair quotes.
    """

    stage: Stage = "ready"
    """`"ready"` for a model call, `"responded"` until its tools have run, then `"answered"`, and last `"finished"`."""
    step: int = 0
    """The number of steps whose model call is done."""
    usage: Usage = _NO_USAGE
    """The tokens of the run so far."""
    repairs: tuple[Repair, ...] = ()
    """The repairs of the run so far."""
    prompt_key: str | None = None
    """The key of the message that began the run."""
    response_keys: tuple[str, ...] = ()
    """The `response_key` of the latest response, after the keys of any paused responses that it continues."""
    stop_reason: StopReason = "tool_calls"
    """Why the latest response stopped."""
    model: str = ""
    """The `battery:model-id` that gave the latest response."""
    latest_usage: Usage = _NO_USAGE
    """The tokens of the latest response."""
    first_charge: int | None = None
    """The index of the run's first charge in the conversation's `charges`."""
    answer_keys: tuple[str, ...] = ()
    """The `response_keys` of the typed answer that was accepted."""
    invalid_answers: int = 0
    """The number of answers that were sent back to the model as invalid."""
    earlier_steps: int = 0
    """The number of steps that earlier runs took for the same prompt, such as before an approval."""
    run_id: str | None = attrs.field(default=None)
    """A scheduler's unique name for the run. With one, the conversation also stores the run's repairs and its end."""

    @run_id.validator
    def _check_run_id(self, _: object, run_id: object) -> None:
        if run_id is not None and not (isinstance(run_id, str) and run_id):
            raise ConversationError(f"`run_id` must be a non-empty string or None, not {run_id!r:.40}.")

    def to_dict(self) -> Json:
        """Return the progress as JSON values, which every later version reads."""
        fields: Json = _converter().unstructure(self)
        return fields

    @classmethod
    def from_dict(cls, fields: Json) -> Self:
        """Return the progress that `to_dict` wrote."""
        try:
            return _converter().structure(fields, cls)
        except converters.INVALID as error:
            raise ConversationError(f"The stored progress is invalid. {converters.explain(error, '$')}") from None

    @classmethod
    def stored_in(cls, conversation: Conversation, *, run_id: str | None = None) -> Self | None:
        """Return the stored progress of the run with `run_id`, or else of the latest run. Return `None` if it has none.

        A run without a `run_id` is not saved again after its final answer, so its stage may stay `"responded"`.
        """
        checkpoint = find_checkpoint(conversation, run_id)
        if checkpoint is None:
            return None
        progress = cls.from_dict({name: value for name, value in checkpoint.items() if name not in _EXTRA_FIELDS})
        usage = total_usage(conversation.charges_between(progress.first_charge, checkpoint.get("charges_end")))
        if (omitted := conversation.timeline.omitted) and (progress.first_charge or 0) < omitted.charges:
            usage += omitted.run_usage.get(progress.run_id or "", _NO_USAGE)
        return attrs.evolve(progress, usage=progress.usage + usage)


_EXTRA_FIELDS = ("version", "prompt", "charges_end")  # A checkpoint has these beside the fields of `Progress`.
_PLAIN_FIELDS = {
    field.name: field.default for field in attrs.fields(Progress) if isinstance(field.default, str | int | None)
}
_USAGE_FIELDS = tuple(attrs.fields_dict(Usage))


def find_checkpoint(conversation: Conversation, run_id: str | None = None) -> Json | None:
    """Return the checkpoint of the run with `run_id`, or else the latest one. Raise if its version is unknown."""
    checkpoints = conversation.checkpoints
    checkpoint = checkpoints.get(run_id) if run_id else next(reversed(checkpoints.values()), None)
    if checkpoint is not None and checkpoint.get("version") != _CHECKPOINT_VERSION:
        raise ConversationError(
            f"The stored progress has format version {checkpoint.get('version')!r:.20}, "
            f"and this adk-core reads version {_CHECKPOINT_VERSION}. A later one needs a newer adk-core."
        )
    return checkpoint


def to_checkpoint(progress: Progress, uncharged: Usage) -> Json:
    """Return the stored form of `progress`. `uncharged` is the part of its usage that no charge records."""
    fields = {name: value for name, default in _PLAIN_FIELDS.items() if (value := getattr(progress, name)) != default}
    collections = {
        "usage": _nonzero_counts(uncharged),
        "latest_usage": _nonzero_counts(progress.latest_usage),
        "response_keys": list(progress.response_keys),
        "answer_keys": list(progress.answer_keys),
        "repairs": _converter().unstructure(progress.repairs, tuple[Repair, ...]) if progress.run_id else None,
    }
    return {"version": _CHECKPOINT_VERSION} | fields | {name: value for name, value in collections.items() if value}


def _nonzero_counts(usage: Usage) -> dict[str, int]:
    return {name: count for name in _USAGE_FIELDS if (count := getattr(usage, name))}


@functools.cache
def _converter() -> "cattrs.Converter":
    return converters.make_converter(unstruct_collection_overrides={tuple: list})
