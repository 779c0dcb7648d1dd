"""Defines the options of the `ollama` battery."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import attrs

from adk_core import Options
from adk_core.battery import PORTABLE_OPTIONS, Range
from adk_plugins._shared.options import TokenLimit

# These options go into the body's `options`, each under the name that it maps to.
MODEL_OPTIONS = {
    "max_tokens": "num_predict",
    "stop_sequences": "stop",
    **{name: name for name in ("num_predict", "temperature", "top_p", "top_k", "min_p", "repeat_penalty", "seed")},
}


@attrs.frozen(kw_only=True)
class OllamaOptions(Options):
    """The options of the `ollama` battery, which speaks Ollama's `/api/chat`.

    The address is `base_url`, `OLLAMA_HOST` or the local port 11434. The key, if any, is `api_key` or `OLLAMA_API_KEY`.
    The battery asks `/api/show` for the model's window, and whether it takes tools, thinks and sees images. Ollama's
    other options go in `extra_body={"options": {...}}`.
    """

    computed_fields: ClassVar[frozenset[str]] = frozenset({"model", "messages", "tools", "stream"})
    address_variables: ClassVar[tuple[str, ...]] = ("OLLAMA_HOST",)
    portable_options: ClassVar[frozenset[str]] = frozenset(PORTABLE_OPTIONS)
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("num_predict",),
        "reasoning_effort": ("think",),
    }

    native_output: bool = True
    """Whether a typed answer is asked for with the field `format`, and not through a tool. Unless you set this,
    `format` is used when there are no other tools."""
    think: bool | Literal["low", "medium", "high", "max"] | None = None
    """Whether the model thinks, or how much. It is Ollama's name for `reasoning_effort`."""
    keep_alive: int | str | None = None
    """How long the model stays loaded after a request, in seconds or as text such as `"30m"`."""
    num_ctx: TokenLimit | None = None
    """A fixed size for the context, for example to limit memory. It then counts as the model's window.

    By default the size starts at the Modelfile's `num_ctx`, or `OLLAMA_CONTEXT_LENGTH`, or 4,096. It is doubled
    until it holds the request and `max_tokens`, or 4,096 tokens of answer. It never shrinks while the agent lives.
    """
    num_predict: TokenLimit | None = None
    """Ollama's name for `max_tokens`."""
    top_k: Annotated[int, Range(0)] | None = None
    """The model samples only from this many of the likeliest tokens."""
    min_p: Annotated[float, Range(0, 1)] | None = None
    """The model skips tokens whose probability is below this share of the likeliest token's."""
    repeat_penalty: Annotated[float, Range(0)] | None = None
    """A value above 1 makes the model less likely to repeat itself."""
    seed: int | None = None
    """The seed for sampling, which makes answers repeatable."""

    @property
    def fixed_context(self) -> int | None:
        """The context size that the user has chosen, as the option `num_ctx` or in `extra_body`."""
        extra = self.extra_body.get("options")
        size = extra.get("num_ctx", self.num_ctx) if isinstance(extra, Mapping) else self.num_ctx
        return size if isinstance(size, int) and size > 0 else None
