"""From a type hint to a JSON Schema, and from JSON to a value of that type.

msgspec does both. It cannot tell the members of a union of classes apart, so where a hint holds such
a union we take the hint apart ourselves, down to the pieces that msgspec can do.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import attrs
import msgspec
from typing_extensions import is_typeddict

from adk_core import jsonio
from adk_core.jsonio import Json
from adk_core.schemas import inline_references

_PLAIN = {str: "string", int: "integer", bool: "boolean"}


class Shape(NamedTuple):
    """`read` raises `ValueError`, in words for the model, if a JSON value does not fit."""

    schema: Json
    read: Callable[[Any], Any]


class Field(NamedTuple):
    hint: Any
    required: bool
    default: Any = None


class Shapes:
    """Builds the shapes of one schema. `definitions` collects what recursive types refer to."""

    def __init__(self) -> None:
        self.definitions: Json = {}
        self._within: list[Any] = []

    def root(self, shape: Shape) -> Shape:
        return Shape(shape.schema | {"$defs": self.definitions}, shape.read) if self.definitions else shape

    def of(self, hint: Any) -> Shape:
        """Raises `TypeError` for a hint that has no JSON form."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated and (notes := [note for note in arguments[1:] if isinstance(note, str)]):
            others = [note for note in arguments[1:] if not isinstance(note, str)]
            inner = self.of(Annotated[arguments[0], *others] if others else arguments[0])
            return Shape(inner.schema | {"description": " ".join(notes)}, inner.read)
        try:
            return self._by_msgspec(hint)
        except TypeError:
            if hint in self._within:
                raise
            self._within.append(hint)
            try:
                if origin in (Union, UnionType):
                    return _union([self.of(member) for member in arguments])
                if origin in (list, Sequence):
                    return _list(self.of(arguments[0]))
                if (fields := _fields_of(hint)) is not None:
                    record = self.record(fields)
                    return Shape(record.schema, lambda value: hint(**record.read(value)))
                raise
            finally:
                self._within.pop()

    def record(self, fields: Mapping[str, Field], *, is_open: bool = False) -> Shape:
        """An object with named fields, read into a dict. Unless `is_open`, it has no others."""
        shapes = {name: self.of(field.hint) for name, field in fields.items()}
        required = [name for name, field in fields.items() if field.required]
        properties = {name: shapes[name].schema | _default(field) for name, field in fields.items()}

        def read(value: Any) -> Json:
            if not isinstance(value, dict):
                raise ValueError("expected an object")
            if missing := [name for name in required if name not in value]:
                raise ValueError(f"missing: {', '.join(missing)}")
            found = {}
            for name, item in value.items():
                if name not in shapes and not is_open:
                    raise ValueError(f"{name!r:.80} is not one of: {', '.join(shapes) or 'nothing is expected'}")
                try:
                    found[name] = shapes[name].read(item) if name in shapes else jsonio.copy_json(item)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
            return found

        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": is_open}
        return Shape(schema, read)

    def _by_msgspec(self, hint: Any) -> Shape:
        decoder = msgspec.json.Decoder(hint, dec_hook=_read_model)
        schema = {"type": _PLAIN[hint]} if isinstance(hint, type) and hint in _PLAIN else self._schema(hint)

        def read(value: Any) -> Any:
            if type(value) is hint and hint in _PLAIN:
                return value
            try:
                return decoder.decode(jsonio.without_surrogates(jsonio.json_text(value)))
            except (msgspec.MsgspecError, TypeError) as error:
                raise ValueError(str(error)) from None

        return Shape(schema, read)

    def _schema(self, hint: Any) -> Json:
        definitions: Json = {}

        def model_schema(cls: Any) -> Json:
            if not hasattr(cls, "model_json_schema"):
                raise TypeError(f"{getattr(cls, '__name__', cls)} has no JSON form")
            schema: Json = cls.model_json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema

        (schema,), found = msgspec.json.schema_components([hint], schema_hook=model_schema)
        definitions.update(found)

        def keep(reference: str, _: Json | None) -> Json:
            for name, definition in definitions.items():
                if self.definitions.setdefault(name, definition) != definition:
                    raise TypeError(f"two different types are named {name}")
            return {"$ref": reference}

        return inline_references(schema | {"$defs": definitions}, keep)


def _read_model(cls: Any, value: Any) -> Any:
    return cls.model_validate_json(jsonio.encode(value))


def _default(field: Field) -> Json:
    is_shown = not field.required and type(field.default) in (str, int, float, bool)
    return {"default": field.default} if is_shown else {}


def _fields_of(hint: Any) -> dict[str, Field] | None:
    if is_typeddict(hint):
        required = dict.fromkeys(hint.__annotations__, False) | dict.fromkeys(hint.__required_keys__, True)
    elif isinstance(hint, type) and attrs.has(hint):
        required = {field.name: field.default is attrs.NOTHING for field in attrs.fields(hint) if field.init}
    elif isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = (field for field in dataclasses.fields(hint) if field.init)
        required = {field.name: field.default is field.default_factory is dataclasses.MISSING for field in fields}
    else:
        return None
    hints = get_type_hints(hint, include_extras=not is_typeddict(hint))
    return {name: Field(hints.get(name, Any), needed) for name, needed in required.items()}


def _list(item: Shape) -> Shape:
    def read(value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise ValueError("expected an array")
        found = []
        for index, each in enumerate(value):
            try:
                found.append(item.read(each))
            except ValueError as error:
                raise ValueError(f"item {index}: {error}") from None
        return found

    return Shape({"type": "array", "items": item.schema}, read)


def _union(members: list[Shape]) -> Shape:
    def read(value: Any) -> Any:
        # Classes ignore keys that they do not know, so try first the one that would lose the fewest.
        keys = value.keys() if isinstance(value, dict) else set()
        reasons = []
        for member in sorted(members, key=lambda member: len(keys - member.schema.get("properties", {}).keys())):
            try:
                return member.read(value)
            except ValueError as error:
                reasons.append(f"as {member.schema.get('title') or member.schema.get('type', 'one')}, {error}")
        raise ValueError("it fits no alternative: " + "; ".join(reasons))

    return Shape({"anyOf": [member.schema for member in members]}, read)
