"""Defines and checks the options of the `gemini` battery."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Protocol, runtime_checkable

import attrs

from adk_core import Options, OptionsError
from adk_core.battery import PORTABLE_OPTIONS, Range
from adk_plugins._shared.options import (
    HostedTools,
    TokenLimit,
    check_host_label,
)
from adk_plugins.gemini.wire import Thinking


def check_location(location: str, source: str) -> None:
    """Raise `OptionsError` if `location` is malformed. `source` says where the value came from."""
    check_host_label(location, source, "a location such as 'global' or 'us-central1'")


@runtime_checkable
class Credentials(Protocol):
    """The credentials of google-auth, as a protocol, so that the library is not imported until a token is needed."""

    def refresh(self, request: Any) -> None: ...


@attrs.frozen(kw_only=True)
class GeminiOptions(Options):
    """The options of the `gemini` battery, which speaks `generateContent`.

    For the Gemini API, the address is `base_url`, `GOOGLE_GEMINI_BASE_URL` or Google's, without `/v1beta`. The key is
    `api_key`, `GOOGLE_API_KEY` or `GEMINI_API_KEY`. The model's id may start with `models/` or `tunedModels/`.

    Write `extra_body` in camel case, so that it merges with what the battery sends.

    Images, PDFs, text files, audio and video can be sent as data, by web or `gs://` URL, or by the name of a file
    that you have uploaded, as in `Media.from_file_id("files/abc", mime_type="video/mp4")`. Generated speech is raw
    samples, whose rate is in `message.provider_data["gemini"]["mime_type"]`.

    Only the first candidate of a response is read. Vertex AI's `streamFunctionCallArguments` is not supported.
    """

    address_fields: ClassVar[tuple[str, ...]] = ("base_url", "vertex", "project", "location")
    address_variables: ClassVar[tuple[str, ...]] = (
        "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_VERTEX_BASE_URL",
        "GOOGLE_CLOUD_PROJECT",
        "GOOGLE_CLOUD_LOCATION",
    )
    computed_fields: ClassVar[frozenset[str]] = frozenset(
        {"contents", "systemInstruction", "system_instruction", "tools"}
    )
    portable_options: ClassVar[frozenset[str]] = frozenset(PORTABLE_OPTIONS)
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("max_output_tokens",),
        "reasoning_effort": ("thinking.thinking_level", "thinking.thinking_budget"),
    }

    vertex: bool = False
    """Whether requests go to Vertex AI.

    The address is then `base_url`, `GOOGLE_VERTEX_BASE_URL` or that of the location. The credential is `api_key`, an
    `Authorization` in `headers`, `credentials` or the application default credentials. The model's id may start with
    `publishers/`, `endpoints/` or `projects/`.
    """
    project: str | None = None
    """The Google Cloud project on Vertex AI. It defaults to `GOOGLE_CLOUD_PROJECT`, or else to that of the credentials.
    With `api_key`, no project is needed and the variable is ignored."""
    location: str | None = None
    """The location on Vertex AI. It defaults to `GOOGLE_CLOUD_LOCATION`, or else to `"global"`. With `api_key` and no
    `project`, the variable is ignored."""
    credentials: Credentials | None = attrs.field(default=None, repr=False)
    """A `Credentials` object of google-auth, for Vertex AI. It needs the extra `vertex`, as the application default
    credentials do."""

    hosted_tools: HostedTools = attrs.field(default=(), repr=False)
    """Tools that the provider runs, such as `{"googleSearch": {}}`. `tool_choice` does not apply to them, and models
    before Gemini 3 do not take them together with your own tools."""
    native_output: bool | None = None
    """Whether a typed answer is asked for with a schema, and not through a tool. By default the model's profile
    decides. A model that draws takes no tools, so it gives a typed answer only if this is `True`."""
    safety_settings: Sequence[Mapping[str, str]] | None = None
    """The API's content filters. Each has a `category` and a `threshold`."""

    max_output_tokens: TokenLimit | None = None
    """The API's name for `max_tokens`."""
    thinking: Thinking | None = None
    """The settings for thinking. Give either a `thinking_level`, such as `"low"`, or a `thinking_budget` in tokens,
    where 0 turns thinking off and -1 lets the model choose. `include_thoughts` asks for summaries."""
    top_k: Annotated[int, Range(0)] | None = None
    """The model samples only from this many of the likeliest tokens."""
    seed: int | None = None
    """The seed for sampling, which makes answers repeatable as far as the server can."""
    response_modalities: Sequence[str] | None = None
    """The kinds of output that the model may produce, such as `["TEXT", "IMAGE"]`."""
    presence_penalty: Annotated[float, Range(-2, 2)] | None = None
    """A positive value makes a token less likely once it has appeared."""
    frequency_penalty: Annotated[float, Range(-2, 2)] | None = None
    """A positive value makes a token less likely the more often it has appeared."""
    media_resolution: str | None = None
    """The resolution at which the model sees media, such as `"MEDIA_RESOLUTION_LOW"`."""
    service_tier: Literal["standard", "flex", "priority"] | str | None = None
    """The tier of price and speed at which the request is served."""
    labels: Mapping[str, str] | None = None
    """Labels of your own for the request, as keys and values."""

    def check(self) -> None:
        for name in ("project", "location", "credentials"):
            if getattr(self, name) is not None and not self.vertex:
                raise OptionsError(f"Option {name} is for Vertex AI: set vertex=True.")
        if self.vertex and self.service_tier not in (None, "standard", "flex", "priority"):
            raise OptionsError("Option service_tier must be 'standard', 'flex' or 'priority' on Vertex AI.")
        if self.location is not None:
            check_location(self.location, "Option location")
        if self.credentials is not None and self.api_key:
            raise OptionsError("Give the option credentials or api_key, not both.")
        if self.thinking and {"thinking_budget", "thinking_level"} <= self.thinking.keys():
            raise OptionsError("Option thinking takes thinking_budget or thinking_level, not both.")
        if self.reasoning_effort is not None and "thinking_budget" in (self.thinking or {}):
            raise OptionsError(
                "Options reasoning_effort and thinking.thinking_budget set the same thing: set only one."
            )
