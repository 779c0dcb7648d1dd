"""Defines and checks the options of the `openai` battery."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import attrs

from adk_core import OptionsError
from adk_core.battery import PORTABLE_OPTIONS, Range
from adk_plugins._shared.openai import CommonOpenAIOptions
from adk_plugins._shared.options import (
    HostedTools,
)
from adk_plugins.openai_responses.wire import Reasoning, StreamOptions, Text

# These options go into the body under their own names, when they are set.
WIRE_OPTIONS = (
    "include",
    "reasoning",
    "max_output_tokens",
    "parallel_tool_calls",
    "temperature",
    "top_p",
    "top_logprobs",
    "truncation",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "metadata",
    "text",
    "background",
    "stream_options",
    "max_tool_calls",
    "context_management",
)


@attrs.frozen(kw_only=True)
class OpenAIOptions(CommonOpenAIOptions):
    """The options of the `openai` battery, which speaks the Responses API.

    The address is `base_url`, `OPENAI_BASE_URL` or `https://api.openai.com/v1`, and includes the `/v1`. The key is
    `api_key` or `OPENAI_API_KEY`. Only OpenAI's own address needs a key.

    PNG, JPEG, GIF and WebP images and documents can be sent as data, by URL or by file id.
    """

    computed_fields: ClassVar[frozenset[str]] = frozenset(
        {"model", "input", "instructions", "tools", "store", "stream", "include", "background"}
    )
    # The API has no stop sequences, so the kit applies them to the reply.
    portable_options: ClassVar[frozenset[str]] = frozenset(PORTABLE_OPTIONS) - {"stop_sequences"}
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning.effort",),
    }

    system_prompt_channel: Literal["instructions", "developer-item", "system-item"] = "instructions"
    """Where the system prompt goes. An item suits a gateway that does not know the field `instructions`. Unless you set
    this, a model that does not cache that field gets a system item."""
    reasoning_replay: Literal["off", "encrypted", "summary-only"] = "off"
    """How earlier reasoning is sent back.

    - `"off"` sends its summary as the assistant's text, with the repair `reasoning_dropped`.
    - `"encrypted"` asks for encrypted reasoning, and sends the items as they came. Use it with reasoning models.
    - `"summary-only"` sends the items without their ciphertext or full text. It suits gateways, but OpenAI itself may
      reject it.

    Reasoning is replayed even under `"off"` if `hosted_tools` has `programmatic_tool_calling`, or an MCP server that
    can ask for approval, because the API requires it for those tools.
    """
    image_detail: Literal["auto", "low", "high", "original"] | str = "auto"
    """The resolution at which the model sees images."""
    file_detail: Literal["auto", "low", "high"] | str | None = None
    """The resolution at which the model sees the pages of files."""
    hosted_tools: HostedTools = attrs.field(default=(), repr=False)
    """Tools that the provider runs, such as `{"type": "web_search"}`. They are sent as written. An MCP server's
    request for approval waits as a call to `hosted_tool_approval`, with the arguments `server`, `tool` and
    `arguments`."""

    include: Sequence[str] | None = None
    """The names of further data that the response should include, such as `"web_search_call.action.sources"`."""
    reasoning: Reasoning | None = None
    """The API's settings for reasoning, such as `{"effort": "low", "summary": "auto"}`. The other keys are `mode`,
    `context`, `experimental` and the deprecated `generate_summary`."""
    max_tokens: Annotated[int, Range(16)] | None = None
    """The limit on the tokens of one response, including its reasoning."""
    max_output_tokens: Annotated[int, Range(16)] | None = None
    """The API's name for `max_tokens`."""
    top_logprobs: Annotated[int, Range(0, 20)] | None = None
    """How many of the likeliest tokens to return at each position, with their log probabilities."""
    truncation: Literal["auto", "disabled"] | str | None = None
    """With `"auto"`, the server drops the oldest items of a request that does not fit the model. By default it
    rejects that request."""
    service_tier: Literal["auto", "default", "flex", "scale", "priority", "fast", "ultrafast"] | str | None = None
    """The tier of price and speed at which the request is served."""
    prompt_cache_options: Mapping[str, Any] | None = None
    """The API's settings for the prompt cache, such as `mode` and `ttl`, for GPT-5.6 and later. They are sent as
    written."""
    prompt_cache_retention: Literal["in_memory", "24h"] | str | None = None
    """The longest time that the provider may retain a cached prompt. OpenAI has deprecated it in favour of `ttl` in
    `prompt_cache_options`, which sets the shortest time."""
    metadata: Mapping[str, str] | None = None
    """Up to 16 labels for the request. A key may have 64 characters, and a value 512."""
    text: Text | None = None
    """The API's settings for the answer's `format` and `verbosity`."""
    background: bool | None = None
    """The API's switch for queued responses. `True` is an `OptionsError`, because the battery does not poll."""
    stream_options: StreamOptions | None = None
    """The API's settings for a stream, such as `{"include_obfuscation": False}`."""
    max_tool_calls: Annotated[int, Range(1)] | None = None
    """The limit on the calls to hosted tools in one response."""
    context_management: Sequence[Mapping[str, Any]] | None = None
    """The API's settings for compacting the context on the server, which are sent as written."""

    def check(self) -> None:
        super().check()
        if self.background:
            raise OptionsError("Option background cannot be true: the battery does not poll for a queued response.")
        pairs = (self.metadata or {}).items()
        if len(pairs) > 16 or any(len(key) > 64 or len(value) > 512 for key, value in pairs):
            raise OptionsError(
                "Option metadata must have at most 16 keys, of up to 64 characters, with values of up to 512."
            )
