"""Looks into type hints: the fields of a class, and the notes in `Annotated`."""

import dataclasses
from typing import Annotated, Any, NamedTuple, NotRequired, Required, get_args, get_origin, get_type_hints

import attrs
from typing_extensions import is_typeddict


class Field(NamedTuple):
    hint: Any
    required: bool
    default: Any = None


def is_pydantics(note: Any) -> bool:
    return type(note).__module__.startswith(("pydantic", "annotated_types"))


def has_notes(hint: Any, within: tuple[Any, ...]) -> bool:
    """Whether it holds a description or constraint that msgspec would overlook."""
    if hint in within:
        return False
    arguments = get_args(hint)
    if get_origin(hint) is Annotated and any(isinstance(note, str) or is_pydantics(note) for note in arguments[1:]):
        return True
    parts = arguments or [field.hint for field in (fields_of(hint) or {}).values()]
    return any(has_notes(part, (*within, hint)) for part in parts)


def fields_of(hint: Any) -> dict[str, Field] | None:
    """By the names that the class is called with."""
    if not isinstance(hint, type) or not (is_typeddict(hint) or attrs.has(hint) or dataclasses.is_dataclass(hint)):
        return None
    cls: Any = hint
    hints = get_type_hints(cls, include_extras=True)
    if attrs.has(cls):
        taken = (field for field in attrs.fields(cls) if field.init)
        return {
            each.alias: Field(hints.get(each.name, Any), each.default is attrs.NOTHING, each.default) for each in taken
        }
    if dataclasses.is_dataclass(cls):
        return {
            each.name: Field(
                hints[each.name], each.default is each.default_factory is dataclasses.MISSING, each.default
            )
            for each in dataclasses.fields(cls)
            if each.init
        }
    # With postponed annotations, `__required_keys__` does not know of these two markers.
    marked = {name: each for name, each in hints.items() if get_origin(each) in (Required, NotRequired)}
    return {name: Field(each, name in cls.__required_keys__) for name, each in hints.items()} | {
        name: Field(get_args(each)[0], get_origin(each) == Required) for name, each in marked.items()
    }
