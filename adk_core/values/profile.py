"""The facts about a model that decide how its requests are built.

Only the tables of profiles look at a model's name. All other code reads a `ModelProfile`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import attrs

from adk_core._util import converters, validation
from adk_core._util.validation import Range
from adk_core.errors import OptionsError
from adk_core.schemas.dialects import DialectName

_Count = Annotated[int, Range(0)]
_Size = Annotated[int, Range(1)]


@attrs.frozen(kw_only=True)
class ModelProfile:
    """What is known about one model: its limits, its features and the rules that its requests must follow.

    A profile comes from the battery's table, then from the option `profile`, then from what the provider's rejections
    have shown. The later source wins. A limit that is `None` is unknown, and is not enforced.
    """

    family: str = ""
    """The family of models, such as `"claude"`, `"gpt"` or `"mistral"`. On Bedrock it selects the rules for the
    request, and `"voxtral"` stands for Mistral's rules with audio."""

    # --- Tokens
    context_window: _Size | None = None
    """The limit on the tokens of a request and its answer together."""
    max_output_tokens: _Size | None = None
    """The limit on the tokens of one response."""
    default_output_tokens: _Size | None = None
    """The output limit to send if the wire needs one and the option `max_tokens` is not set. Without it,
    `max_output_tokens` is sent, or else 16,384."""
    token_ratio: Annotated[float, Range(0.01)] = 1
    """How many tokens the provider counts for each one that the kit counts."""

    # --- Typed output and answers
    forced_tool_choice: bool = True
    """Whether the kit may force a tool call to get a typed answer."""
    native_output: bool = False
    """Whether the model takes a schema for its answer."""
    native_output_with_tools: bool = True
    """Whether the model can still call tools when it has a schema for its answer."""
    takes_tools: bool = True
    """Whether a typed answer may go through a tool."""
    answers_beside_calls: bool = False
    """Whether the model may write its answer beside its last tool calls. An empty response after those calls is then
    accepted, and is not asked for again."""

    # --- Media
    max_request_bytes: _Size | None = None
    """The limit on the size of the request body. One file may fill nine tenths of it. Past the limit, the oldest files
    are replaced by descriptions."""
    max_images: _Count | None = None
    """The limit on the images in a request, or 0 for a model that takes none. Past the limit, the oldest are replaced
    by descriptions."""
    max_image_bytes: _Size | None = None
    """The limit on the size of one image, before base64. The extra `images` shrinks a larger one."""
    max_image_side: _Size | None = None
    """The limit on an image's width and height in pixels. The extra `images` shrinks a larger one."""
    many_images: _Count | None = None
    """The number of images above which `many_images_side` applies."""
    many_images_side: _Size | None = None
    """The limit on each image's width and height in a request with more than `many_images`. Larger images are shrunk.
    Without the extra `images`, the oldest are replaced by descriptions."""
    image_types: tuple[str, ...] | None = None
    """The MIME types of the images that the model takes. The extra `images` converts others."""
    max_documents: _Count | None = None
    """The limit on the documents in a request. Past it, the oldest are replaced by descriptions. With 0, text files are
    sent as text."""
    max_document_bytes: _Size | None = None
    """The limit on the size of one document. The option `unsupported_media` decides what happens to a larger one."""
    max_images_and_documents: _Count | None = None
    """The limit on the images and documents of a request together. Past it, the oldest are replaced by descriptions."""

    # --- Schemas
    schema_dialect: DialectName = "any"
    """The subset of JSON Schema to which schemas are rewritten for this model. See `docs/tools.md#schemas`."""
    plain_schemas: frozenset[str] = frozenset()
    """The names of the tools whose schemas are sent in the simplest dialect, `plain`. The name `"output_type"` stands
    for the schema of the answer."""
    strict_schemas: bool = True
    """Whether the kit may ask for strict mode when you have not."""

    # --- Caching and reasoning
    caching: Literal["none", "automatic", "marked"] = "none"
    """Whether the provider caches the start of a request: never, by itself, or only up to markers in the request."""
    caches_instructions: bool = True
    """Whether the Responses API caches the field `instructions`. If it does not, the system prompt is sent as the first
    item."""
    binds_reasoning: bool = False
    """Whether the provider rejects signed reasoning once anything before it has changed."""
    native_clearing: bool = False
    """Whether the provider can clear old tool results on its own side. This is used if `binds_reasoning` is true.

    Anthropic's server also clears small results, and can protect a result only by keeping all results of that tool.
    The model finds a cleared result with the tool `artifact_list`. A model without `takes_late_tools` needs that
    tool from the first step, so its results are cleared only if you set `clear_results=True`.
    """
    takes_late_tools: bool = False
    """Whether a tool can be declared in the middle of a conversation, which preserves the cache. Set it to false for
    a server that ignores such a declaration.

    If it is false for a model that caches, the artifact tools are offered from the first step, and the model calls
    the tools that a search found through `call_found_tool`.
    """
    required_reasoning: Literal["reasoning_content", "thought_signature"] | None = None
    """The field without which the provider rejects an earlier tool call. A call that lacks it, such as another model's,
    gets a placeholder."""

    # --- Text in the prompt
    template_markers: tuple[str, ...] | None = None
    """The markers of the model's chat template, which are escaped in the text that is sent. An example is `["<|*|>",
    "[INST]"]`, where `*` stands for any word. `None` stands for every known marker."""
    takes_thoughts_as_text: bool = True
    """Whether a thought that cannot be replayed in the wire's own form is sent as text. It is false for Claude and for
    self-hosted models."""

    # --- Local models
    self_hosted: bool = False
    """Whether the model runs on a server of your own. Tokens are then estimated unless `token_encoding` is set, so that
    no vocabulary is downloaded."""
    default_context: _Size | None = None
    """The `num_ctx` in an Ollama model's Modelfile. The battery never asks for a smaller context."""
    repeat_penalty: float | None = None
    """The `repeat_penalty` that `ollama` sends with tools or a schema, unless you set the option. It is 1, which is no
    penalty, if the model's Modelfile names none. Some releases of Ollama apply 1.1 to such a model, which makes it
    alter the paths and text that it should copy into a call."""
    cuts_long_input: bool = False
    """Whether the server may silently drop input that does not fit. A count of input tokens that is far too low is then
    an error. A long text is also embedded twice, to check that the server has read its end."""
    tools_as_text: bool = False
    """Whether tools are described in the system prompt, because the model takes no declarations. It implies
    `calls_as_text`."""
    calls_as_text: bool = False
    """Whether earlier calls and results are sent as text, because the chat template would drop them. It implies
    `inline_tool_calls`."""
    inline_tool_calls: bool = False
    """Whether the model may leave tool calls in its text. The option `local_tool_call_parser` then defaults to
    `"auto"`."""
    inline_reasoning: bool | Literal["opened"] = False
    """The default of the option `inline_reasoning`."""

    # --- Turns, names and ids
    alternating_turns: bool = False
    """Whether the user and the assistant must take turns on Chat Completions."""
    beside_results: Literal["nothing", "all-but-documents", "anything"] = "anything"
    """What else may be in a turn that holds tool results."""
    short_call_ids: bool = False
    """Whether a call's id must be nine letters and digits on Chat Completions, as for Mistral's models."""
    named_call_ids: bool = False
    """Whether a call's id must have the form `functions.NAME:NUMBER`, as for Kimi."""
    letter_first_names: bool = False
    """Whether a tool's name must start with a letter or `_`. Any other name is sent under an alias."""
    system_role: Literal["system", "developer", "user"] = "system"
    """The role of the system prompt. With `"user"`, the system prompt opens the user's first turn on Chat Completions
    and Converse."""
    stream_usage: bool = True
    """Whether a Chat Completions server takes `stream_options`, which asks for the usage of a stream."""

    # --- Portable options
    sampling: Literal["always", "without-reasoning", "never"] = "always"
    """When the model takes the options `temperature` and `top_p`."""
    temperature_with_top_p: bool = True
    """Whether the model takes `temperature` and `top_p` in one request."""
    max_stop_sequences: _Count | None = None
    """How many stop sequences the server takes. The kit applies the others to the reply."""
    max_tokens_field: str = "max_tokens"
    """The name under which the option `max_tokens` is sent on Chat Completions."""
    reasons_by_default: bool = False
    """Whether the model reasons when no effort is set."""
    reasoning_efforts: tuple[str, ...] | None = None
    """The levels of `reasoning_effort` that the model takes. `None` allows any level, and an empty list allows none."""
    effort_fields: Mapping[str, Mapping[str, Any]] | None = attrs.field(default=None, hash=False)
    """The body fields that ask for each level of effort. The key `"*"` matches any level, and the value `"$effort"` is
    replaced by the level, as in `{"*": {"reasoning": {"effort": "$effort"}}}`. On Bedrock the fields go into
    `additionalModelRequestFields`."""
    web_search_tool: Mapping[str, Any] | None = attrs.field(default=None, hash=False)
    """The hosted tool that the option `web_search` adds."""
    web_search_fields: Mapping[str, Any] | None = attrs.field(default=None, hash=False)
    """The body fields that the option `web_search` adds. A model with neither these nor `web_search_tool` cannot
    search."""
    web_search_with_tools: bool = True
    """Whether the model can search in a request that has other tools."""

    # --- Embeddings
    embedding_api: str = ""
    """The variant of the API for embeddings. It is `"titan"` or `"cohere"` on Bedrock, the method's name on Gemini, and
    `"mistral"` for Mistral."""
    embedding_prefixes: Mapping[str, str] | None = attrs.field(default=None, hash=False)
    """The text to put before each `"query"` and each `"document"`, for a model that was trained with such prefixes."""
    embedding_batch_size: _Count = 32
    """The limit on the texts in one request for embeddings. 0 means that the provider has no embeddings."""
    embedding_batch_bytes: _Size | None = None
    """The limit on the bytes of text in one request for embeddings."""

    # --- Corrections
    learnt: frozenset[str] = frozenset()
    """The names of the fields that were corrected after a provider rejected a request. Only the core sets this."""

    def merged(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with `changes` applied. Raise `OptionsError` for an unknown field or an invalid value."""
        known = attrs.fields_dict(type(self))
        validated = {}
        for name, value in changes.items():
            if name not in known or name == "learnt":
                raise OptionsError(f"A profile has no field {name!r} to set.{validation.suggestion(name, known)}")
            validated[name] = converters.read_option(f"profile.{name}", value, known[name].type)
        return attrs.evolve(self, **validated)
