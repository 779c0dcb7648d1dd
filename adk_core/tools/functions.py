"""Tools from plain functions."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, overload

from adk_core.errors import OptionsError
from adk_core.jsonio import Json
from adk_core.tools.binding import Binding, TypedHandler, hint_of, is_async, wants_context
from adk_core.tools.shapes import Field, Shapes
from adk_core.values.tool import Tool

_Function = Callable[..., Any]


@overload
def tool(
    function: _Function,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    trusted: bool = False,
    timeout: float | None = None,
    needs_approval: bool | Callable[[Json], Any] = False,
    idempotent: bool = False,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    trusted: bool = False,
    timeout: float | None = None,
    needs_approval: bool | Callable[[Json], Any] = False,
    idempotent: bool = False,
) -> Callable[[_Function], Tool]: ...
def tool(
    function: _Function | None = None, /, *, name: str | None = None, description: str | None = None, **traits: Any
) -> Any:
    """Make a `Tool` of a function, sync or async, as `@tool` or `@tool(...)`.

    Its name, docstring and type hints describe it to the model. `Annotated[str, "text"]` describes a parameter.
    """
    if function is None:
        return functools.partial(tool, name=name, description=description, **traits)
    if not callable(function):
        raise OptionsError(f"A tool is a function or a Tool, not {type(function).__name__}.")
    described = function.func if isinstance(function, functools.partial) else function
    name = name or getattr(described, "__name__", type(described).__name__)
    fields, context_names, is_open = {}, [], False
    try:
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.POSITIONAL_ONLY or parameter.name == "self":
                raise TypeError(f"{parameter.name!r} cannot be passed by keyword (for a method, pass obj.method)")
            if parameter.kind is parameter.VAR_KEYWORD:
                is_open = True
            elif wants_context(function, parameter):
                context_names.append(parameter.name)
            elif parameter.kind is not parameter.VAR_POSITIONAL and not _is_preset(function, parameter.name):
                required = parameter.default is parameter.empty
                fields[parameter.name] = Field(hint_of(function, parameter), required, parameter.default)
        shapes = Shapes()
        shape = shapes.root(shapes.record(fields, is_open=is_open))
    except (TypeError, NameError, ValueError) as error:
        raise OptionsError(f"Cannot make a schema for the parameters of tool {name!r}: {error}.") from error
    return Tool(
        name=name,
        description=inspect.cleandoc(described.__doc__ or "") if description is None else description,
        parameters=shape.schema,
        handler=TypedHandler(function, Binding(shape.read, tuple(context_names), is_async(function))),
        **traits,
    )


def _is_preset(function: _Function, name: str) -> bool:
    """What a partial has bound is the application's, perhaps a secret: the model neither sees nor sets it."""
    return isinstance(function, functools.partial) and name in function.keywords


def as_tools(values: Iterable[Tool | _Function]) -> tuple[Tool, ...]:
    """Tools for the functions among `values`. No two may share a name."""
    if not isinstance(values, Iterable):
        raise OptionsError("tools is a list: write tools=[function].")
    tools = tuple([value if isinstance(value, Tool) else tool(value) for value in values])
    names = [each.name for each in tools]
    if len(set(names)) != len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise OptionsError(f"Two tools are named {repeated!r}. Rename one with tool(function, name=...).")
    return tools
