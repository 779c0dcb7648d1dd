"""Defines and checks the options of the `transformers` battery."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import attrs

from adk_core import Options, OptionsError
from adk_core.battery import PORTABLE_OPTIONS, Range
from adk_plugins._shared.options import (
    TokenLimit,
)

# These options go into the body under their own names, when they are set.
GENERATION_OPTIONS = ("max_new_tokens", "temperature", "top_p", "top_k", "repetition_penalty", "seed", "stop_strings")
# No server parses the model's output, so calls and reasoning always arrive as text.
_DEFAULTS = {"local_tool_call_parser": "auto", "inline_reasoning": True}


def _with_defaults(_: type, fields: "list[attrs.Attribute[Any]]") -> "list[attrs.Attribute[Any]]":
    return [field.evolve(default=_DEFAULTS.get(field.name, field.default)) for field in fields]


@attrs.frozen(kw_only=True, field_transformer=_with_defaults)
class TransformersOptions(Options):
    """The options of the `transformers` battery, which runs the model in this process and needs the extra of its name.

    Some of the common options differ here:

    - `local_tool_call_parser` defaults to `"auto"`, and `inline_reasoning` to `True`.
    - `reasoning_effort` sets the chat template's variables `enable_thinking` and `reasoning_effort`. It is an error if
      the template has neither.
    - `extra_body` has further arguments for `generate`, such as `{"min_p": 0.1}`. Beam search does not work.
    - `api_key` is a token for the Hugging Face Hub, in place of `HF_TOKEN`.
    - `tool_choice="none"` leaves the tools out. A call cannot be forced.
    - `base_url` and `headers` are errors.

    Agents with the same model and loading options share one copy of it. Requests to that copy take turns, and the
    wait counts toward their timeouts. If the chat template rejects a role or ignores tools, the battery simplifies
    the request and reports a repair.
    """

    computed_fields: ClassVar[frozenset[str]] = frozenset({"messages", "tools", "streamer", "num_return_sequences"})
    portable_options: ClassVar[frozenset[str]] = frozenset(PORTABLE_OPTIONS)
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("max_new_tokens",),
        "stop_sequences": ("stop_strings",),
        "reasoning_effort": ("template_variables.reasoning_effort", "template_variables.enable_thinking"),
    }

    revision: str | None = None
    """The branch, tag or commit of the model. It defaults to the main branch."""
    device: str = "cpu"
    """The torch device that runs the model, such as `"cuda"` or `"mps"`."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The type of the model's weights in memory. `"auto"` uses the type in which they are stored."""
    trust_remote_code: bool = False
    """Whether Python code that comes with the model may run."""
    chat_template: str | None = attrs.field(default=None, repr=False)
    """A Jinja template that replaces the model's own."""
    template_variables: Mapping[str, Any] = attrs.field(factory=dict)
    """Variables for the chat template, such as `{"enable_thinking": False}`."""

    max_new_tokens: TokenLimit | None = None
    """The library's name for `max_tokens`. It defaults to the model's own setting, or else to 4,096, and is lowered to
    the room that is left in the window."""
    temperature: Annotated[float, Range(0)] | None = None
    """How random the sampling is. Setting this, `top_p` or `top_k` turns sampling on, but a temperature of 0 turns it
    off. By default the model's own settings apply."""
    top_k: Annotated[int, Range(1)] | None = None
    """The model samples only from this many of the likeliest tokens."""
    repetition_penalty: Annotated[float, Range(0.01)] | None = None
    """A value above 1 makes the model less likely to repeat itself."""
    seed: Annotated[int, Range(0, 2**63 - 1)] | None = None
    """The seed for sampling. torch has one generator for the whole process, so an answer repeats only if no other
    thread draws from it meanwhile."""
    stop_strings: Sequence[str] | None = None
    """The library's name for `stop_sequences`."""

    def check(self) -> None:
        if self.base_url or self.headers:
            raise OptionsError("The model runs in this process, so it takes no base_url or headers.")
        if not all(self.stop_strings or ()):
            raise OptionsError("Option stop_strings must not contain an empty string.")
        if any(self.template_variables.get(name, value) != value for name, value in self.effort_variables().items()):
            raise OptionsError("Options reasoning_effort and template_variables differ on thinking: set only one.")

    def effort_variables(self) -> dict[str, Any]:
        """Return the variables with which chat templates are told `reasoning_effort`."""
        effort = self.reasoning_effort
        return {} if effort is None else {"enable_thinking": effort != "none", "reasoning_effort": effort}
