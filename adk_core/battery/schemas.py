"""Rewrites JSON Schemas into the dialects that providers take. A constraint is reworded, never just deleted."""

import functools
from collections.abc import Collection
from typing import Any

from adk_core import jsonio
from adk_core.errors import OptionsError
from adk_core.hookspecs import hookimpl
from adk_core.jsonio import Json
from adk_core.schemas import COMBINATORS, DEFINITIONS, inline_references, map_subschemas, resolve
from adk_core.values.request import Request
from adk_core.values.tool import Tool

WRAPPER_KEY = "value"

_UNINFORMATIVE = frozenset({"$schema", "$id", "$comment", "$anchor", "title"})


def needs_wrapper(schema: Json) -> bool:
    if isinstance(reference := schema.get("$ref"), str):
        schema = (resolve(schema, reference) or {}) | schema
    return "anyOf" in schema or "oneOf" in schema or "allOf" in schema


def wrapped(schema: Json) -> Json:
    """An object whose one property has this schema."""

    def repoint(node: Json) -> Json:
        node = map_subschemas(node, repoint)
        reference = node.get("$ref")
        if isinstance(reference, str) and reference.startswith("#") and reference[2:].split("/")[0] not in DEFINITIONS:
            node["$ref"] = f"#/properties/{WRAPPER_KEY}{reference[1:]}"
        return node

    inner = repoint(schema)
    outer = {key: inner.pop(key) for key in ("$schema", *DEFINITIONS) if key in inner}
    return {"type": "object", "properties": {WRAPPER_KEY: inner}, "required": [WRAPPER_KEY], **outer}


def rewrite_schema(
    request: Request,
    schema: Json,
    tool: Tool,
    *,
    inline_refs: bool = False,
    keywords: frozenset[str] | None = None,
    root_keywords: frozenset[str] | None = None,
) -> Json:
    """A copy of `schema` whose root is a plain object that declares what it requires. Changes are reported.

    `inline_refs` replaces each `$ref` by its target. With `keywords`, any other keyword is turned into an
    allowed one or else into words in the description. `root_keywords` are the only ones kept at the root.
    """
    try:
        source = jsonio.encode(schema)
    except UnicodeEncodeError:
        request.report("surrogate_replaced", f"Lone surrogates in the schema of {tool.name!r} became U+FFFD.")
        source = jsonio.encode(jsonio.without_surrogates(schema))
    data, changes = _rewritten(source, inline_refs, keywords, root_keywords)
    if changes:
        request.report("schema_rewritten", f"The schema of {tool.name!r}: {changes}.")
    result: Json = jsonio.decode(data)
    return result


@functools.lru_cache(maxsize=1024)
def _rewritten(
    source: bytes, inline: bool, keywords: frozenset[str] | None, root_keywords: frozenset[str] | None
) -> tuple[bytes, str]:
    """Bytes in and out: the cache depends on content alone, and hands out nothing that could be changed."""
    schema: Json = jsonio.decode(source)
    changes: dict[str, None] = {}

    def stand_in(reference: str, target: Json | None) -> Json:
        changes["a recursive or remote $ref became a description"] = None
        kind = {"type": target["type"]} if target and "type" in target else {}
        return kind | {"description": f"Shaped like {reference}."}

    def reword(node: Json) -> Json:
        return _reworded(map_subschemas(node, reword), keywords or (), changes)

    if inline and b'"$ref"' in source:
        changes["$ref was inlined"] = None
        schema = inline_references(schema, stand_in)
    elif isinstance(reference := schema.get("$ref"), str):
        changes["the $ref at its root was inlined"] = None
        schema = (resolve(schema, reference) or {}) | schema
        del schema["$ref"]
    if keywords is not None:
        schema = reword(schema)
    schema = _plain_root(schema, changes)
    if root_keywords is not None and (extra := [key for key in schema if key not in root_keywords]):
        changes[f"its root lost {', '.join(extra)}"] = None
        schema = {key: value for key, value in schema.items() if key in root_keywords}
    return jsonio.encode(schema), "; ".join(changes)


def _reworded(node: Json, allowed: Collection[str], changes: dict[str, None]) -> Json:
    notes = []
    for keyword in [key for key in node if key not in allowed]:
        value = node.pop(keyword)
        if keyword == "const" and "enum" in allowed and "enum" not in node:
            node["enum"] = [value]
            changes["const became enum"] = None
        elif keyword == "oneOf" and "anyOf" in allowed and "anyOf" not in node:
            node["anyOf"] = value
            changes["oneOf became anyOf"] = None
        elif keyword in _UNINFORMATIVE or keyword in DEFINITIONS:
            changes[f"{keyword} was left out"] = None
        else:
            notes.append(f"{keyword}: {jsonio.json_text(value)}")
            changes[f"{keyword} moved into a description"] = None
    if notes:
        node["description"] = f"{node.get('description') or ''} ({'; '.join(notes)})".lstrip()
    return node


def _plain_root(schema: Json, changes: dict[str, None]) -> Json:
    root = _reworded(dict(schema), schema.keys() - {"enum", "const", "not"}, changes)
    properties, required = root.get("properties"), root.get("required", [])
    properties = dict(properties) if isinstance(properties, dict) else {}
    if not isinstance(required, list):
        del root["required"]
        required = []
    root |= {
        "type": "object",
        "properties": properties | {name: {} for name in map(str, required) if name not in properties},
    }
    if any(root.get(key) != schema.get(key) for key in ("type", "properties", "required")):
        changes["its root became an object that declares its properties"] = None
    return root


class _Open(Exception):
    pass


class _AnnotatedReference(_Open):
    pass


def _closed(node: Json, require_all: bool) -> Json:
    if "$ref" in node and len(node) > 1:
        raise _AnnotatedReference
    node = map_subschemas(node, lambda child: _closed(child, require_all))
    kind: Any = node.get("type")
    kinds = kind if isinstance(kind, list) else [kind]
    if "properties" in node or "object" in kinds:
        if node.get("additionalProperties", "properties" not in node) is not False or "patternProperties" in node:
            raise _Open
        properties = node.setdefault("properties", {})
        node["additionalProperties"] = False
        if require_all:
            node["required"] = list(properties)
    elif kind is None and not node.keys() & {"$ref", "enum", "const", *COMBINATORS}:
        raise _Open
    if "array" in kinds and not isinstance(node.get("items"), dict):
        raise _Open
    if node.keys() & {"allOf", "oneOf", "not", "if", "prefixItems", "uniqueItems", "propertyNames"}:
        raise _Open
    return node


def _cannot_inline(reference: str, target: Json | None) -> Json:
    raise _Open


def strict_schema(schema: Json, *, require_all: bool = True) -> Json | None:
    """`schema` as constrained decoding wants it: every object closed and, with `require_all`, no optional property.

    If a `$ref` has other keywords beside it, references are inlined. `None` if they cannot be, or if closing
    would change what the schema means, as for an object with free keys or a value or item of any type.
    """
    try:
        try:
            return _closed(schema, require_all)
        except _AnnotatedReference:
            return _closed(inline_references(schema, _cannot_inline), require_all)
    except (_Open, OptionsError):
        return None


def optional_properties(schema: Json) -> list[str]:
    """The names of the properties, at any depth, that an instance may leave out."""
    found: dict[str, None] = {}

    def visit(node: Json) -> Json:
        required = set(node.get("required", ()))
        found.update({name: None for name in node.get("properties", ()) if name not in required})
        return map_subschemas(node, visit)

    visit(schema)
    return list(found)


@hookimpl
async def sanitize_schema(request: Request, schema: Json, tool: Tool) -> Json:
    return rewrite_schema(request, schema, tool)
