"""The subset of JSON Schema that each provider accepts.

A profile's `schema_dialect` names a row of `DIALECTS`. This module is only data: `rewrite.py` applies a `Dialect`, and
`strict_mode.py` applies a `Strictness`. `any` changes nothing, and `plain` is the last resort after a rejection.
"""

from typing import Literal, NamedTuple

DialectName = Literal[
    "any",
    "openai",
    "inlined",
    "claude",
    "bedrock-claude",
    "bedrock",
    "nova",
    "gemini",
    "gemini-json",
    "moonshot",
    "xai",
    "grammar",
    "plain",
]


class Dialect(NamedTuple):
    """The rules of one provider's subset of JSON Schema. The defaults accept all of draft 2020-12.

    A constraint that the dialect cannot express is moved into the schema's description.
    """

    keywords: frozenset[str] | None = None  # The accepted keywords. `None` accepts all.
    rejected_keywords: frozenset[str] = frozenset()
    root_keywords: frozenset[str] | None = None
    formats: frozenset[str] | None = None
    rejected_patterns: str | None = None  # A `pattern` in which this regular expression is found is rejected.
    property_keys: str | None = None  # Each property key must match this regular expression in full.
    # "unless-recursive" inlines either all references or none. "defs" does the same, and makes any that remain point
    # into `$defs`.
    references: Literal["kept", "unless-recursive", "defs", "inlined"] = "kept"
    # The keywords allowed next to `anyOf`. With "annotations" or "nothing", a list of types also becomes `anyOf`.
    beside_any_of: Literal["anything", "annotations", "nothing"] = "anything"
    needs_items: bool = False
    needs_types: bool = False
    boolean_schemas: bool = True
    text_enums_only: bool = False


class Strictness(NamedTuple):
    """The rules of one provider's strict mode. A schema that exceeds one of the `limits` cannot be enforced."""

    dialect: Dialect
    requires_all: bool
    limits: dict[str, int]  # The keys are those that `strict_mode.measure` returns.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_STRUCTURE = _words("type description enum anyOf properties required items")
_BOUNDS = _words("minimum maximum minLength maxLength minItems maxItems")
_CLAUDE_KEYS = r"[a-zA-Z0-9_.-]{1,64}"  # The API quotes this pattern when it rejects a key.
# OpenAI checks a pattern with Python's `re`, which has no \p{...} and no (?<name>...).
_NOT_PYTHON = r"\\[pP]\{|\(\?<[A-Za-z_]"

# OpenAI rejects an array without `items`: "array schema missing items".
_OPENAI = Dialect(needs_items=True, rejected_patterns=_NOT_PYTHON)
_BEDROCK = Dialect(keywords=_STRUCTURE | _BOUNDS | _words("title allOf additionalProperties"), references="inlined")

DIALECTS: dict[DialectName, Dialect] = {
    "any": Dialect(),
    "openai": _OPENAI,
    # Some chat templates never show `$defs` to the model. Source: pydantic-ai's profiles of Llama, Qwen, GLM and
    # gpt-oss.
    "inlined": _OPENAI._replace(references="unless-recursive"),
    "claude": Dialect(property_keys=_CLAUDE_KEYS),
    "bedrock-claude": Dialect(property_keys=_CLAUDE_KEYS, references="inlined"),
    "bedrock": _BEDROCK,
    # Source: Amazon's guide to tool use with Nova.
    "nova": _BEDROCK._replace(root_keywords=_words("type properties required")),
    # Sources: `Schema` in google-genai, and the API's errors for other formats, other enums and keywords next to
    # `anyOf`. In both Gemini dialects, a request is rejected if its `maxItems` add up to about a thousand.
    "gemini": Dialect(
        keywords=_STRUCTURE
        | (_BOUNDS - {"maxItems"})
        | _words("title default format pattern minProperties maxProperties additionalProperties propertyOrdering"),
        formats=_words("date-time enum int32 int64 float double"),
        references="inlined",
        beside_any_of="nothing",
        needs_items=True,
        needs_types=True,
        boolean_schemas=False,
        text_enums_only=True,
    ),
    # Source: `response_json_schema` in google-genai. A `$ref` must stand alone, and these keywords are ignored.
    "gemini-json": Dialect(
        rejected_keywords=_words("const exclusiveMinimum exclusiveMaximum maxItems"), references="unless-recursive"
    ),
    # Source: the API's errors that say "not a valid moonshot flavored json schema".
    "moonshot": Dialect(
        rejected_keywords=_words("oneOf allOf not prefixItems"),
        references="defs",
        beside_any_of="annotations",
        needs_items=True,
        needs_types=True,
        boolean_schemas=False,
    ),
    # Source: xAI's guide to structured outputs.
    "xai": _OPENAI._replace(
        rejected_keywords=_words("minLength maxLength minItems maxItems minContains maxContains allOf"),
        boolean_schemas=False,
    ),
    # llama.cpp, and so Ollama and LM Studio, compile a schema to a grammar. Many patterns do not compile, lengths
    # add up across tools to a limit, and a schema with no type is not recognised.
    "grammar": Dialect(
        rejected_keywords=_words("pattern minLength maxLength maxItems not allOf"),
        formats=_words("date-time date time uuid"),
        references="unless-recursive",
        beside_any_of="annotations",
        needs_items=True,
        needs_types=True,
        boolean_schemas=False,
    ),
    # The fallback after a rejected schema. It obeys the rules of every row above, so that one retry is enough.
    "plain": Dialect(
        keywords=_STRUCTURE,
        root_keywords=_words("type properties required"),
        property_keys=r"[a-zA-Z0-9_-]{1,64}",
        references="inlined",
        beside_any_of="nothing",
        needs_items=True,
        needs_types=True,
        boolean_schemas=False,
        text_enums_only=True,
    ),
}

# Source: OpenAI's guide to structured outputs, as recorded in pydantic-ai's profile.
OPENAI_STRICT = Strictness(
    Dialect(
        keywords=_STRUCTURE
        | _BOUNDS
        | _words("title const pattern format multipleOf exclusiveMinimum exclusiveMaximum additionalProperties")
        | _words("$schema $ref $defs definitions"),
        formats=_words("date-time time date duration email hostname ipv4 ipv6 uuid"),
        rejected_patterns=rf"\(\?<?[=!]|\\[1-9]|{_NOT_PYTHON}",
    ),
    requires_all=True,
    limits={
        "properties": 5000,
        "levels of objects": 10,
        "enum values": 1000,
        "characters in names and values": 120_000,
        "characters in an enum of over 250 values": 15_000,
    },
)

# Sources: `transform_schema` in the anthropic package, and the limits that the API's errors state.
CLAUDE_STRICT = Strictness(
    Dialect(keywords=_STRUCTURE | _words("title const additionalProperties"), references="inlined"),
    requires_all=False,
    limits={"unions": 16, "optional properties": 24},
)
