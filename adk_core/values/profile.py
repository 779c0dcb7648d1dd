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

    A limit that is `None` is unknown, and is not enforced. `docs/profiles.md` describes the fields.
    """

    family: str = ""

    context_window: _Size | None = None
    max_output_tokens: _Size | None = None
    default_output_tokens: _Size | None = None
    token_ratio: Annotated[float, Range(0.01)] = 1

    forced_tool_choice: bool = True
    native_output: bool = False
    native_output_with_tools: bool = True
    takes_tools: bool = True
    answers_beside_calls: bool = False

    max_request_bytes: _Size | None = None
    max_images: _Count | None = None
    max_image_bytes: _Size | None = None
    max_image_side: _Size | None = None
    many_images: _Count | None = None
    many_images_side: _Size | None = None
    image_types: tuple[str, ...] | None = None
    max_documents: _Count | None = None
    max_document_bytes: _Size | None = None
    max_images_and_documents: _Count | None = None

    schema_dialect: DialectName = "any"
    plain_schemas: frozenset[str] = frozenset()
    strict_schemas: bool = True

    caching: Literal["none", "automatic", "marked"] = "none"
    caches_instructions: bool = True
    binds_reasoning: bool = False
    native_clearing: bool = False
    takes_late_tools: bool = False
    required_reasoning: Literal["reasoning_content", "thought_signature"] | None = None

    template_markers: tuple[str, ...] | None = None
    takes_thoughts_as_text: bool = True

    self_hosted: bool = False
    default_context: _Size | None = None
    cuts_long_input: bool = False
    tools_as_text: bool = False
    calls_as_text: bool = False
    inline_tool_calls: bool = False
    inline_reasoning: bool | Literal["opened"] = False

    alternating_turns: bool = False
    beside_results: Literal["nothing", "all-but-documents", "anything"] = "anything"
    short_call_ids: bool = False
    named_call_ids: bool = False
    letter_first_names: bool = False
    system_role: Literal["system", "developer", "user"] = "system"
    stream_usage: bool = True

    sampling: Literal["always", "without-reasoning", "never"] = "always"
    temperature_with_top_p: bool = True
    max_stop_sequences: _Count | None = None
    max_tokens_field: str = "max_tokens"
    reasons_by_default: bool = False
    reasoning_efforts: tuple[str, ...] | None = None
    effort_fields: Mapping[str, Mapping[str, Any]] | None = attrs.field(default=None, hash=False)
    web_search_tool: Mapping[str, Any] | None = attrs.field(default=None, hash=False)
    web_search_fields: Mapping[str, Any] | None = attrs.field(default=None, hash=False)
    web_search_with_tools: bool = True

    embedding_api: str = ""
    embedding_prefixes: Mapping[str, str] | None = attrs.field(default=None, hash=False)
    embedding_batch_size: _Count = 32
    embedding_batch_bytes: _Size | None = None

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
