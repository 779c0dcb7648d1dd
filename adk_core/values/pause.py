"""What a running tool and the loop exchange when the tool pauses to ask a question."""

from typing import Any

import attrs

from adk_core._util.jsonio import Json
from adk_core.conversation import ToolResult
from adk_core.conversation.notes import Notes
from adk_core.errors import OptionsError
from adk_core.values.tool import Allow, Denial


class Pause(BaseException):
    """A `pausable` tool raises this to ask a question. Its handler is called again once the question is decided.

    The question appears in `pending` as a call with this `name` and these `arguments`. Without a `schema`, it waits for
    approval. With one, it is among the `external_calls`, and waits for a `ToolResult` whose text fits that JSON Schema.
    `state` is any JSON value. It is stored, and comes back in `context.resumption`, in whichever process goes on.

    The answer's text is JSON, but a string needs no quotes, and an object with one property may be given as that
    property's value. An answer that does not fit raises `ApprovalError`, and the question goes on waiting.

    This is not an `Exception`, so that `except Exception` in a tool or a plugin does not catch it.
    """

    def __init__(self, name: str, arguments: Json, *, schema: Json | None = None, state: Any = None) -> None:
        if not isinstance(name, str) or not name:
            raise OptionsError(f"A question's `name` must be a non-empty string, not {name!r:.80}.")
        for argument, value in (("arguments", arguments), ("schema", {} if schema is None else schema)):
            if not isinstance(value, dict):
                raise OptionsError(f"A question's `{argument}` must be a dict, not {type(value).__name__}.")
        # A value that cannot be stored fails here, inside the tool, and so becomes that tool's error result.
        Notes()["Pause"] = {"arguments": arguments, "schema": schema, "state": state}
        super().__init__(name)
        self.name = name
        self.arguments = arguments
        self.schema = schema
        self.state = state


@attrs.frozen
class Resumption:
    """How a tool's `Pause` ended: the `state` that the tool stored, and the caller's `decision`.

    `answer` is the validated JSON value, if the question had a schema and was accepted.
    """

    state: Any
    decision: bool | Allow | Denial | ToolResult
    answer: Any = None

    @property
    def is_accepted(self) -> bool:
        """Whether the question was approved or answered. A denial or an error result declines it."""
        if isinstance(self.decision, ToolResult):
            return not self.decision.is_error
        return self.decision is True or isinstance(self.decision, Allow)
