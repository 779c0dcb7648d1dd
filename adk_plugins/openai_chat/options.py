"""Defines and checks the options of the `openai-chat` battery."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import attrs

from adk_core.battery import PORTABLE_OPTIONS, Range
from adk_plugins._shared.openai import CommonOpenAIOptions
from adk_plugins._shared.options import (
    TokenLimit,
)

# These options go into the body under their own names, when they are set.
WIRE_OPTIONS = (
    "max_completion_tokens",
    "temperature",
    "top_p",
    "frequency_penalty",
    "presence_penalty",
    "seed",
    "stop",
    "parallel_tool_calls",
    "verbosity",
    "service_tier",
    "prompt_cache_key",
    "safety_identifier",
    "prompt_cache_options",
    "prompt_cache_retention",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "metadata",
    "prediction",
    "web_search_options",
)


@attrs.frozen(kw_only=True)
class OpenAIChatOptions(CommonOpenAIOptions):
    """The options of the `openai-chat` battery, which speaks Chat Completions.

    It finds its address and key as the `openai` battery does. On this API, OpenAI's GPT-6 models take tools only with
    `reasoning_effort="none"`, so use `openai` for a model that lacks that level.

    PNG, JPEG, GIF and WebP images can be sent as data or by URL. WAV, MP3, PDF and text files can be sent as data,
    and documents also by file id. For a kind of part that only one server has, override the hook `render_media`.

    Reasoning is read from the fields that compatible servers use, such as `reasoning_content` and
    `reasoning_details`. It is sent back in the same fields, but only to a model of the same name.
    """

    computed_fields: ClassVar[frozenset[str]] = frozenset({"model", "messages", "tools", "stream", "n"})
    portable_options: ClassVar[frozenset[str]] = frozenset(PORTABLE_OPTIONS)
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("max_completion_tokens",),
        "stop_sequences": ("stop",),
    }

    system_role: Literal["system", "developer"] = "system"
    """The role of the system prompt. Unless you set this, the model's profile decides."""
    alternation_policy: Literal["auto", "merge", "filler", "reject"] = "auto"
    """How the user and the assistant are made to take turns. The values are those of the `anthropic` battery. `"auto"`
    is `"merge"` if the model's profile has `alternating_turns`. Otherwise it only adds a filler after a last message of
    the assistant."""
    image_detail: Literal["auto", "low", "high", "original"] | str | None = None
    """The resolution at which the model sees images."""
    stream_usage: bool = True
    """Whether a stream is asked to report its usage. Unless you set this, the model's profile decides."""

    max_completion_tokens: TokenLimit | None = None
    """The API's newer name for `max_tokens`. OpenAI's reasoning models take only this name, so the option `max_tokens`
    is sent to them under it."""
    frequency_penalty: Annotated[float, Range(-2, 2)] | None = None
    """A positive value makes a token less likely the more often it has appeared."""
    presence_penalty: Annotated[float, Range(-2, 2)] | None = None
    """A positive value makes a token less likely once it has appeared."""
    seed: int | None = None
    """The seed for sampling, which makes answers repeatable as far as the server can."""
    stop: str | Sequence[str] | None = None
    """The API's name for `stop_sequences`. It may also be one string."""
    verbosity: Literal["low", "medium", "high"] | str | None = None
    """How concise or detailed the model's answers are. OpenAI's default is `"medium"`."""
    service_tier: Literal["auto", "default", "flex", "scale", "priority", "fast"] | str | None = None
    """The tier of price and speed at which the request is served."""
    prompt_cache_options: Mapping[str, Any] | None = None
    """The API's settings for the prompt cache, such as `mode` and `ttl`, for GPT-5.6 and later. They are sent as
    written."""
    prompt_cache_retention: Literal["in_memory", "24h"] | str | None = None
    """The longest time that the provider may retain a cached prompt. OpenAI has deprecated it in favour of `ttl` in
    `prompt_cache_options`, which sets the shortest time."""
    logit_bias: Mapping[str, Annotated[int, Range(-100, 100)]] | None = None
    """Maps the id of a token to a bias, which makes that token more or less likely."""
    logprobs: bool | None = None
    """Whether the response has the log probability of each token. The hook `on_generation` gets that response."""
    top_logprobs: Annotated[int, Range(0, 20)] | None = None
    """How many of the likeliest tokens to return at each position. It needs `logprobs`."""
    metadata: Mapping[str, str] | None = None
    """Up to 16 labels for the request. A key may have 64 characters, and a value 512."""
    prediction: Mapping[str, Any] | None = attrs.field(default=None, repr=False)
    """Text that the answer is expected to repeat, which lets the model write it faster. It is sent as written."""
    web_search_options: Mapping[str, Any] | None = None
    """The API's settings for web search, which are sent as written."""
