"""The `@tool` decorator, which builds a `Tool` from a function's signature and docstring."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from types import UnionType
from typing import Any, get_args, overload

import attrs

from adk_core._util.jsonio import Json
from adk_core.conversation import Artifact, Media, ToolResult
from adk_core.errors import OptionsError
from adk_core.tools.docstrings import split_docstring
from adk_core.tools.parameters import Binding, TypedHandler, hint_of, innermost, is_async, wants_context
from adk_core.tools.type_hints import Field, has_description
from adk_core.tools.type_schemas import Shape, Shapes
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
    needs_approval: bool | Callable[..., Any] = False,
    idempotent: bool = False,
    spool: bool = True,
    deferred: bool = False,
    sequential: bool = False,
    external: bool = False,
    pausable: bool = False,
    calls_tools: bool = False,
    direct_only: bool = False,
    replayable: bool = True,
    returns: Json | None = None,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    trusted: bool = False,
    timeout: float | None = None,
    needs_approval: bool | Callable[..., Any] = False,
    idempotent: bool = False,
    spool: bool = True,
    deferred: bool = False,
    sequential: bool = False,
    external: bool = False,
    pausable: bool = False,
    calls_tools: bool = False,
    direct_only: bool = False,
    replayable: bool = True,
    returns: Json | None = None,
) -> Callable[[_Function], Tool]: ...
def tool(
    function: _Function | None = None, /, *, name: str | None = None, description: str | None = None, **settings: Any
) -> Any:
    """Turn a synchronous or asynchronous function into a `Tool`. Use it as `@tool` or `@tool(...)`.

    The function's name, docstring and type hints describe the tool to the model. A parameter's description comes from
    `Annotated[str, "text"]`, or else from the docstring, in Google, NumPy or Sphinx style. `Tool` explains the other
    arguments. `tool(existing_tool, name="other")` returns a changed copy.

    - A parameter can have any type that `output_type` can. Enums, dates, `Decimal`, `Path`, IP addresses and pydantic's
      types work too. `Annotated` takes constraints from msgspec's `Meta` or pydantic's `Field`.
    - Arguments are not coerced, except that `5.0` fits an `int` and a pydantic model follows its own settings. A
      class's validators may run more than once for one call.
    - Arguments that `functools.partial` has bound are hidden from the model.
    - The function may return text, `Media`, an `Artifact`, a list of these, or a whole `ToolResult`. `None` becomes
      empty text, and bytes are decoded as UTF-8, so return a file as `Media`. Any other value is sent as JSON, in which
      iterators become lists and awaitables are awaited.
    - A returned iterator may be read in another thread. If it works in only one thread, return a list instead. An
      `sqlite3` cursor is safe to return.
    """
    if function is None:
        return functools.partial(tool, name=name, description=description, **settings)
    if isinstance(function, Tool):
        description = function.description if description is None else description
        return attrs.evolve(function, name=name or function.name, description=description, **settings)
    if hasattr(function, "as_tool") and not callable(function):
        raise OptionsError("An agent is not a tool: give agent.as_tool(), or put it in handoffs.")
    if getattr(function, "__qualname__", None) == "Agent.as_tool":
        raise OptionsError("as_tool has to be called: give agent.as_tool().")
    if not callable(function):
        raise OptionsError(f"A tool is a function or a Tool, not {type(function).__name__}.")
    described = function.func if isinstance(function, functools.partial) else function
    name = name or getattr(described, "__name__", type(described).__name__)
    try:
        shape, context_names, summary = _inspect_function(function, described.__doc__ or "")
    except (TypeError, NameError, ValueError) as error:
        raise OptionsError(f"Cannot make a tool of {name!r}: {error}.") from error
    return Tool(
        name=name,
        description=summary if description is None else description,
        parameters=shape.schema,
        handler=TypedHandler(function, Binding(shape.read, context_names, is_async(function))),
        **settings,
    )


def _inspect_function(function: _Function, docstring: str) -> tuple[Shape, tuple[str, ...], str]:
    """Return the parameters' shape, the names of the `ToolContext` parameters, and the rest of the docstring."""
    inner = innermost(function)
    if isinstance(getattr(inner, "__self__", None), Tool):
        raise TypeError("it wraps a Tool, whose approval and checks would be lost. Apply @tool last, to the wrapper")
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError("it is a generator, and a tool has to return its result")
    # A partial's bound arguments belong to the application and may be secret, so the model cannot see or set them.
    hidden = list(function.keywords) if isinstance(function, functools.partial) else []
    fields, context_names, others = {}, [], None
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.POSITIONAL_ONLY or parameter.name == "self":
            raise TypeError(f"{parameter.name!r} cannot be passed by keyword (for a method, pass obj.method)")
        if type(parameter.default).__name__ == "FieldInfo":
            raise TypeError(f"write the Field of {parameter.name!r} in its hint, as in Annotated[int, Field(ge=1)]")
        if parameter.kind is parameter.VAR_KEYWORD:
            others = hint_of(function, parameter)
        elif wants_context(function, parameter):
            context_names.append(parameter.name)
        elif parameter.kind is not parameter.VAR_POSITIONAL and parameter.name not in hidden:
            required = parameter.default is parameter.empty
            fields[parameter.name] = Field(hint_of(function, parameter), required, parameter.default)
    summary, entries = split_docstring(docstring, [*fields, *context_names, *hidden])
    for name, field in fields.items():
        if entries.get(name) and not has_description(field.hint):
            fields[name] = field._replace(description=entries[name])
    shapes = Shapes()
    return shapes.root(shapes.record(fields, others=others, forbidden=hidden)), tuple(context_names), summary


def result_schema(tool: Tool) -> Json | None:
    """Return the JSON Schema of a tool's result, from `returns` or else the return hint. Return `None` if unknown."""
    if tool.returns is not None:
        return tool.returns
    try:
        annotation = inspect.signature(tool.handler).return_annotation
        hint = hint_of(tool.handler, inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation))
        members = [each for each in get_args(hint) if each is not ToolResult] if isinstance(hint, UnionType) else [hint]
        if any(each in (ToolResult, Media, Artifact) for each in members):
            return None
        shapes = Shapes()
        return shapes.root(shapes.of(functools.reduce(operator.or_, members))).schema or None
    except (TypeError, NameError, ValueError):  # A result, unlike a parameter, may have a type with no schema.
        return None


def as_tools(values: Iterable[Tool | _Function]) -> tuple[Tool, ...]:
    """Return `values` as tools, converting plain functions. Raise `OptionsError` if two have the same name."""
    if not isinstance(values, Iterable):
        raise OptionsError(f"`tools` must be a list, not {type(values).__name__}. Write tools=[function].")
    tools = tuple([value if isinstance(value, Tool) else tool(value) for value in values])
    names = [each.name for each in tools]
    if len(set(names)) != len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise OptionsError(f"Two tools are named {repeated!r}. Rename one with tool(function, name=...).")
    return tools
