"""What each family of models accepts. No other file looks at a model's name."""

import functools
import re
from typing import Literal

import attrs

from adk_core import Request

FamilyName = Literal["claude", "nova", "llama", "mistral", "writer", "other"]

_SCHEMA_KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "anyOf", "allOf", "properties", "required", "additionalProperties"}
    | {"items", "minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength"}
)


@attrs.frozen
class Family:
    """The defaults are the cautious choices, which suit a model that is not in the table."""

    name: FamilyName
    media: tuple[str, ...] = ("image", "document")
    media_in_results: tuple[str, ...] = ()
    s3_media: bool = False
    # What may share a turn with tool results.
    beside_results: Literal["nothing", "all-but-documents", "anything"] = "nothing"
    result_status: bool = False
    forced_tools: bool = False
    # `None` is every keyword.
    schema_keywords: frozenset[str] | None = _SCHEMA_KEYWORDS
    root_keywords: frozenset[str] | None = None
    signed_reasoning: bool = False
    cache_points: tuple[Literal["tools", "system", "messages", "results"], ...] = ()
    cache_ttl: bool = False
    native_output: Literal["never", "without-tools", "always"] = "never"
    # Sent when the option is not set, where the service's own default would cut answers short.
    max_tokens: int | None = None


_CLAUDE = Family(
    "claude",
    media_in_results=("image", "document"),
    beside_results="all-but-documents",
    result_status=True,
    forced_tools=True,
    schema_keywords=None,
    signed_reasoning=True,
    cache_points=("tools", "system", "messages", "results"),
    cache_ttl=True,
    max_tokens=16_384,
)
_NOVA = Family(
    "nova",
    media=("image", "document", "video"),
    media_in_results=("image",),
    s3_media=True,
    beside_results="anything",
    result_status=True,
    forced_tools=True,
    root_keywords=frozenset({"type", "properties", "required"}),
    cache_points=("system", "messages"),
)
_MISTRAL = Family("mistral", media_in_results=("document",))

# The first pattern that is found in the model's id wins. A family's last row is its general one.
_TABLE = (
    (r"claude-(instant|v2|3-(haiku|sonnet|opus))", attrs.evolve(_CLAUDE, max_tokens=None)),
    (r"claude-3-5", attrs.evolve(_CLAUDE, max_tokens=8192)),
    (r"claude-[a-z]+-4-[56]\b", attrs.evolve(_CLAUDE, native_output="always")),
    (r"\banthropic\.|\bclaude", _CLAUDE),
    (r"\bamazon\.nova", _NOVA),
    (r"\bmeta\.llama", Family("llama", media_in_results=("image", "document"))),
    (r"\bmistral\.voxtral", attrs.evolve(_MISTRAL, media=("audio", "document"))),
    (r"\bmistral\.", _MISTRAL),
    (r"\bwriter\.", Family("writer")),
    (r"\b(qwen\.qwen3|minimax\.|nvidia\.nemotron)", Family("other", native_output="without-tools")),
    (r"", Family("other")),
)


@functools.lru_cache(maxsize=256)
def find_family(model: str, name: FamilyName | None = None) -> Family:
    rows = [(pattern, family) for pattern, family in _TABLE if name in (None, family.name)]
    return next((family for pattern, family in rows if re.search(pattern, model)), rows[-1][1])


def family_of(request: Request) -> Family:
    return find_family(request.model, request.options.model_family)
