"""The values that rendering, a model call and a run return."""

from collections.abc import Iterable
from typing import Any, Generic, Literal, cast

import attrs
from typing_extensions import TypeVar

from adk_core._util.jsonio import Json
from adk_core.conversation import Charge, Citation, Conversation, Entry, Media, Message, Thought, ToolCall
from adk_core.conversation import Usage as Usage
from adk_core.errors import OutputError
from adk_core.values.profile import ModelProfile

StopReason = Literal["stop", "tool_calls", "length", "content_filter", "refusal", "pause"]
"""Why a response ended. `"length"` means that the answer was cut off, and `"pause"` that the provider interrupted its
own turn, which `Agent.run` continues. A reason that the kit does not know is read as `"length"`, or as `"tool_calls"`
if the response has calls."""
Output = TypeVar("Output", default=str, covariant=True)

NO_OUTPUT: Any = object()


@attrs.frozen
class Repair:
    """One change that was made to a request or a response, so that it could be sent or stored.

    `code` is a stable identifier for programs to test. `detail` is a sentence for people, and its wording may change.
    `plugin` is the name of the plugin whose hook or tool reported the repair. It is `None` for the core and batteries.
    """

    code: str
    detail: str
    plugin: str | None = None

    def __str__(self) -> str:
        return f"{self.code} by {self.plugin}: {self.detail}" if self.plugin else f"{self.code}: {self.detail}"


@attrs.frozen
class RenderedRequest:
    """The `body` of a request as it would be sent, with the repairs made and the profile used in rendering it.

    The core fills in `repairs` and `profile`. A hook reports a repair with `request.report`.
    """

    body: Json
    repairs: tuple[Repair, ...] = attrs.field(default=(), kw_only=True)
    profile: ModelProfile | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)


def _entries(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    return tuple(entries)


@attrs.frozen
class Generation:
    """One response of a model.

    `model` is the `battery:model-id` that produced the response, and `response_id` is the provider's id for it. `usage`
    is what the server reported. `charges` itemise that usage, with the charge for the answer itself last. The core adds
    estimated charges for anything that the server did not report.
    """

    entries: tuple[Entry, ...] = attrs.field(converter=_entries)
    """The messages, thoughts, tool calls and opaque items of the response, in order."""
    stop_reason: StopReason = attrs.field(kw_only=True)
    """Why the response ended. It defaults to `"tool_calls"` if there are any, and otherwise to `"stop"`."""
    usage: Usage = attrs.field(default=Usage(), kw_only=True)
    repairs: tuple[Repair, ...] = attrs.field(default=(), kw_only=True)
    """The changes that were made to the request or the response."""
    model: str = attrs.field(default="", kw_only=True)
    response_id: str | None = attrs.field(default=None, kw_only=True)
    charges: tuple[Charge, ...] = attrs.field(default=(), kw_only=True, repr=False, eq=False)
    prefix_break: str | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)
    """Why the request did not extend the previous one, and so missed the provider's cache. It is known only if the run
    is streamed, or a plugin has `on_change`."""

    @stop_reason.default
    def _default_stop_reason(self) -> StopReason:
        return "tool_calls" if self.tool_calls else "stop"

    def _joined_text(self, *kinds: str) -> str:
        return "".join([entry.text for entry in self.entries if isinstance(entry, Message) and entry.kind in kinds])

    @property
    def text(self) -> str:
        """All visible text of the response, including commentary."""
        return self._joined_text("text", "commentary")

    @property
    def refusal(self) -> str | None:
        """The text with which the model refused the task, or `None` if it did not refuse."""
        return self._joined_text("refusal") or None

    @property
    def reasoning(self) -> str:
        """The readable text of the response's thoughts."""
        return "\n\n".join([entry.text for entry in self.entries if isinstance(entry, Thought) and entry.text])

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The tool calls that the model made, in order."""
        return tuple([entry for entry in self.entries if isinstance(entry, ToolCall)])


@attrs.frozen(kw_only=True)
class RunResult(Generic[Output]):
    """The outcome of a run."""

    text: str
    """The final answer, without any commentary that came before it."""
    conversation: Conversation
    """The conversation, with all that the run has added."""
    stop_reason: StopReason = "stop"
    """Why the model's last response ended, such as `"length"` if it reached the output limit."""
    refusal: str | None = None
    """The model's words, if it refused the task."""
    usage: Usage = attrs.field(default=Usage())
    """The tokens of all steps together."""
    repairs: tuple[Repair, ...] = ()
    """Each change that the kit made to a request or a response, listed once."""
    pending: tuple[ToolCall, ...] = ()
    """The calls that wait for a decision or an external result, if the run stopped for them."""
    charges: tuple[Charge, ...] = attrs.field(default=(), repr=False, eq=False)
    """The usage of each model call, from which the cost can be computed."""
    citations: tuple[Citation, ...] = ()
    """The answer's sources, with their spans in `text`."""
    attachments: tuple[Media, ...] = ()
    """The images and speech that came with the answer."""
    model: str = ""
    """The `battery:model-id` that wrote the answer."""
    agent: str | None = None
    """The name of the agent that was in charge when the run ended, after any hand-offs."""
    _output: Any = attrs.field(repr=False, alias="output")

    @_output.default
    def _default_output(self) -> str:
        return self.text

    @property
    def output(self) -> Output:
        """The answer as a value of `output_type`, or `text` if the run has no `output_type`.

        Reading it raises `OutputError` if the run stopped before the typed answer.
        """
        if self._output is NO_OUTPUT:
            why = "calls are waiting for a decision" if self.pending else "should_continue ended it"
            raise OutputError(f"The run stopped before its output: {why}.", text=self.text)
        return cast(Output, self._output)
