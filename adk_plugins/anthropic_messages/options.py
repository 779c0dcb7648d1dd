"""Defines and checks the options of the `anthropic` battery."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import attrs

from adk_core import Options, OptionsError
from adk_core.battery import PORTABLE_OPTIONS, Range
from adk_plugins._shared.options import (
    AlternationPolicy,
    HostedTools,
    PromptCaching,
)
from adk_plugins.anthropic_messages.wire import ContextManagement, Metadata, Thinking

# These options go into the body under their own names, when they are set.
WIRE_OPTIONS = (
    "thinking",
    "temperature",
    "top_p",
    "top_k",
    "stop_sequences",
    "metadata",
    "service_tier",
    "container",
    "context_management",
    "speed",
    "inference_geo",
)


@attrs.frozen(kw_only=True)
class AnthropicOptions(Options):
    """The options of the `anthropic` battery, which speaks the Messages API.

    The address is `base_url`, `ANTHROPIC_BASE_URL` or `https://api.anthropic.com`, without `/v1`. The key is `api_key`
    or `ANTHROPIC_API_KEY`. Without a key, `ANTHROPIC_AUTH_TOKEN` is sent as a bearer token. Only Anthropic's own
    address needs one of them, and `api_key=""` sends neither.

    PNG, JPEG, GIF and WebP images and PDFs can be sent as data, by web URL or by file id. Text files can be sent as
    data.
    """

    address_variables: ClassVar[tuple[str, ...]] = ("ANTHROPIC_BASE_URL",)
    computed_fields: ClassVar[frozenset[str]] = frozenset({"model", "messages", "system", "tools", "stream"})
    portable_options: ClassVar[frozenset[str]] = frozenset(PORTABLE_OPTIONS)
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {"reasoning_effort": ("effort", "thinking")}

    betas: Sequence[str] = ()
    """Names for the header `anthropic-beta`. Those that the other options need are added for you."""
    alternation_policy: AlternationPolicy = "merge"
    """How the user and the assistant are made to take turns. A *filler* is a turn that says `.`.

    - `"merge"` joins neighbouring turns of one role, and adds fillers so that the user is first and last.
    - `"filler"` does the same, but puts a filler between such neighbours.
    - `"reject"` changes nothing, so the server may reject the request.
    """
    prompt_caching: PromptCaching = False
    """Whether the request has markers for the prompt cache. `"5m"` or `"1h"` also sets the cache's lifetime. The API
    allows four markers, so each `cache_control` in `hosted_tools` or at the top of `extra_body` replaces one of the
    kit's."""
    hosted_tools: HostedTools = attrs.field(default=(), repr=False)
    """Tools that the provider runs, such as `{"type": "web_search_20250305", "name": "web_search"}`. They are sent
    as written. If the server pauses its turn, `Agent.run` continues it, and `Agent.generate` returns the stop reason
    `"pause"`."""
    native_output: bool = True
    """Whether a typed answer is asked for with a schema, and not through a tool. Unless you set this, the model's
    profile decides."""
    parallel_tool_calls: bool | None = None
    """Whether one response may have several tool calls."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | str | None = None
    """The API's level of effort. The portable `reasoning_effort` sets both this and `thinking`, or a thinking budget
    before Claude 4.6."""

    max_tokens: Annotated[int, Range(0)] | None = None
    """The limit on the tokens of one response, including its thinking. The API needs one, so by default it comes
    from the model's profile, and is at most 16,384 for an unstreamed request. With hosted tools, the limit applies
    to each of the server's calls to the model. 0 only fills the prompt cache."""
    thinking: Thinking | None = None
    """The API's settings for thinking, such as `{"type": "adaptive"}`.

    `type` is `"enabled"`, `"adaptive"`, `"between_tools"` or `"disabled"`. With `"enabled"`, Claude needs
    `budget_tokens` of at least 1,024, and below `max_tokens` unless thinking is interleaved. `display` is
    `"summarized"`, `"omitted"`, `"updates"` or `"titles"`. `block_binding` is sent as written.
    """
    top_k: Annotated[int, Range(0)] | None = None
    """The model samples only from this many of the likeliest tokens."""
    metadata: Metadata | None = None
    """The API's metadata, whose `user_id` is an opaque id of your end user."""
    service_tier: Literal["auto", "standard_only"] | str | None = None
    """Whether the request may use priority capacity."""
    container: str | Mapping[str, Any] | None = None
    """The id or the settings of the container in which hosted tools run code."""
    context_management: ContextManagement | None = None
    """Edits that the server makes to the context, such as `{"edits": [{"type": "clear_tool_uses_20250919"}]}`.

    What the server clears is reported as the repair `context_edited`. A summary from the edit `compact_20260112` is
    stored, replayed and charged for. The conversation itself stays whole.
    """
    speed: Literal["standard", "fast"] | str | None = None
    """`"fast"` makes the model write its output faster. Only some models have this mode."""
    inference_geo: str | None = None
    """The geographic region in which the model runs. By default the Anthropic workspace's setting applies."""
    task_budget: Annotated[int, Range(1)] | None = None
    """The total budget of tokens for the task, across all its contexts. It is sent in `output_config`."""

    def check(self) -> None:
        if not all(re.fullmatch(r"[\w.-]+", beta, re.ASCII) for beta in self.betas):
            raise OptionsError("Option betas must be a list of names made of letters, digits, '-', '_' and '.'.")
        if self.thinking is None:
            return
        budget = self.thinking.get("budget_tokens")
        if budget is not None and self.thinking["type"] in ("adaptive", "between_tools", "disabled"):
            raise OptionsError(f"Option thinking takes no budget_tokens if its type is {self.thinking['type']!r}.")
        # Interleaved thinking has one budget for the whole turn, which may exceed the limit of one response.
        if any(beta.startswith("interleaved-thinking") for beta in self.betas):
            return
        if budget is not None and self.max_tokens is not None and budget >= self.max_tokens:
            raise OptionsError(
                f"Option max_tokens must be more than thinking's budget_tokens ({budget}), not {self.max_tokens}."
            )
