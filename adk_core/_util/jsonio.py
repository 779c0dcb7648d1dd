"""Encodes, decodes and copies JSON.

msgspec does the work. It cannot handle lone surrogates, so values that contain them fall back to the standard library.
"""

import copy
import json
from typing import Any

import msgspec

from adk_core import limits
from adk_core.errors import ConversationError

Json = dict[str, Any]
"""A JSON object, as a dict."""

TOO_DEEP = f"JSON is nested deeper than the limit of {limits.JSON_DEPTH} levels"

_CONTAINERS = (dict, list, tuple)

encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode_strictly = msgspec.json.Decoder().decode


def decode(data: bytes | str) -> Any:
    """Parse JSON, or raise `ValueError`."""
    try:
        try:
            return _decode_strictly(data)
        except (msgspec.DecodeError, UnicodeError):
            text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
            return json.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def make_encoding_error(error: Exception) -> ConversationError:
    """Return the error to raise when part of a request cannot be encoded as JSON."""
    return ConversationError(f"The request holds a value that is not JSON: {error}.")


def canonical(value: Any) -> bytes:
    """Encode `value` with sorted keys, so that equal values produce the same bytes."""
    try:
        return _encode_sorted(value)
    except UnicodeEncodeError:
        return _encode_sorted(without_surrogates(value))


def json_text(value: Any) -> str:
    """Encode `value` as compact JSON text, for APIs that carry a call's arguments in a string."""
    try:
        return encode(value).decode()
    except UnicodeEncodeError:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=msgspec.to_builtins)


def copy_json(value: Any) -> Any:
    """Return a deep copy of a JSON value. Stored data is copied into a request, because hooks may edit the request."""
    try:
        return _decode_strictly(encode(value))
    except UnicodeEncodeError:
        return copy.deepcopy(value)


def without_surrogates(value: Any) -> Any:
    """Return a copy of `value` with surrogate pairs joined, and each lone surrogate replaced by U+FFFD."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_surrogates(item) for item in value]
    return value


def is_too_deep(value: Any, depth: int = limits.JSON_DEPTH) -> bool:
    """Return whether objects and arrays are nested more than `depth` levels deep. A cycle counts as too deep."""
    level: Any = (value,) if isinstance(value, _CONTAINERS) else ()
    for _ in range(depth):
        below = {}
        for node in level:
            for child in node.values() if isinstance(node, dict) else node:
                if type(child) is not str and isinstance(child, _CONTAINERS):
                    below[id(child)] = child
        if not below:
            return False
        level = below.values()
    return True
