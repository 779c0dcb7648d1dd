"""Walking a JSON Schema and inlining its references."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from adk_core import jsonio, limits
from adk_core.errors import OptionsError
from adk_core.jsonio import Json

DEFINITIONS = ("$defs", "definitions")
COMBINATORS = ("anyOf", "oneOf", "allOf")

# Where subschemas live. The keys under `_BY_NAME` keywords are names, never keywords.
_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", *DEFINITIONS})
_NESTED = frozenset(
    {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames", *COMBINATORS}
)


def map_subschemas(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A shallow copy of `schema` with `change` applied to each schema directly inside it."""

    def one(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: one(each) for name, each in value.items()}
        elif keyword in _NESTED:
            copy[keyword] = list(map(one, value)) if isinstance(value, list) else one(value)
    return copy


def resolve(root: Json, reference: str) -> Json | None:
    """What a local reference points to. Nothing is ever fetched."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    node: Any = root
    for token in reference.split("/")[1:]:
        name = unquote(token).replace("~1", "/").replace("~0", "~")
        if isinstance(node, list) and name.isdecimal() and int(name) < len(node):
            node = node[int(name)]
        elif isinstance(node, dict) and name in node:
            node = node[name]
        else:
            return None
    return node if isinstance(node, dict) else None


def inline_references(root: Json, stand_in: Callable[[str, Json | None], Json]) -> Json:
    """`root` with each `$ref` replaced by its target, and no definitions.

    `stand_in(reference, target)` gives the schema for one that is recursive, or has no target.
    """
    count = size = 0

    def expand(node: Json, within: tuple[str, ...], depth: int) -> Json:
        nonlocal count, size
        count += 1
        if count > limits.SCHEMA_NODES:
            raise OptionsError(f"A schema's $refs expand past the limit of {limits.SCHEMA_NODES:,} subschemas.")
        if depth > limits.JSON_DEPTH // 2:
            raise OptionsError(f"A schema's $refs nest past the limit of {limits.JSON_DEPTH // 2} subschemas.")
        reference = node.get("$ref")
        rest = {key: value for key, value in node.items() if key != "$ref" and key not in DEFINITIONS}
        size += len(jsonio.canonical(map_subschemas(rest, lambda _: {})))
        if size > limits.SCHEMA_BYTES:
            raise OptionsError(f"A schema's $refs expand past the limit of {limits.SCHEMA_BYTES // limits.MIB} MiB.")
        rest = map_subschemas(rest, lambda child: expand(child, within, depth + 1))
        if not isinstance(reference, str):
            return rest
        target = resolve(root, reference)
        if target is None or reference in within:
            return stand_in(reference, target) | rest
        return expand(target, (*within, reference), depth + 1) | rest

    return expand(root, ("#",), 0)
