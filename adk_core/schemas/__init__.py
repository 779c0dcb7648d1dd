"""Converts JSON Schemas between drafts and providers' dialects, and converts the values that they describe.

- `dialects.py` lists what each provider accepts, and `rewrite.py` converts a schema to a dialect.
- `drafts.py` upgrades old or faulty schemas, and `traversal.py` resolves references.
- `wire_mapping.py` wraps and aliases a tool's arguments for the wire, and maps them back.
- `value_conversion.py` fills in defaults.
"""

from adk_core.schemas.traversal import COMBINATORS, DEFINITIONS, inline_references, map_subschemas, resolve

__all__ = ["COMBINATORS", "DEFINITIONS", "inline_references", "map_subschemas", "resolve"]
