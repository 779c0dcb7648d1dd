"""A tool, and what its handler can ask for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic

import attrs
from typing_extensions import TypeVar

from adk_core import jsonio
from adk_core.conversation import ToolCall
from adk_core.errors import OptionsError
from adk_core.jsonio import Json
from adk_core.values.results import Usage

if TYPE_CHECKING:
    from adk_core.values.request import Request

_Deps = TypeVar("_Deps", default=Any, covariant=True)


@attrs.frozen(eq=False)
class ToolContext(Generic[_Deps]):
    """Given to a handler's parameter of this type, which the model never sees."""

    deps: _Deps = attrs.field(repr=False)
    call: ToolCall
    request: "Request"

    def add_usage(self, usage: Usage) -> None:
        """Count tokens that the tool spent, say on another agent, toward this run's usage."""
        self.request._call.run.usage += usage


@attrs.frozen(kw_only=True, eq=False)
class Tool:
    """Something that the model can call. `parameters` is a JSON Schema; `handler` gets the arguments by keyword.

    Results are untrusted unless `trusted`. `timeout` is in seconds. `needs_approval` is a flag, or a
    function of the arguments dict. An `idempotent` tool may run again after a crash.
    """

    name: str
    description: str = ""
    parameters: Json = attrs.field(factory=lambda: {"type": "object", "properties": {}}, repr=False)
    handler: Callable[..., Any] = attrs.field(repr=False)
    trusted: bool = False
    timeout: float | None = None
    needs_approval: bool | Callable[[Json], Any] = False
    idempotent: bool = False
    # How the handler is called: `tools.binding` fills it in, once.
    _binding: list[Any] = attrs.field(factory=list, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise OptionsError("A tool's name must be text, and not empty.")
        if not isinstance(self.description, str) or not callable(self.handler):
            raise OptionsError(f"Tool {self.name!r} needs text as its description and a function as its handler.")
        if not isinstance(self.parameters, dict):
            raise OptionsError(f"The parameters of tool {self.name!r} must be a JSON Schema in a dict.")
        if jsonio.is_too_deep(self.parameters):
            raise OptionsError(f"The schema of tool {self.name!r} is refused: {jsonio.TOO_DEEP}.")
        try:
            object.__setattr__(self, "parameters", jsonio.copy_json(self.parameters))
        except TypeError as error:
            raise OptionsError(f"The schema of tool {self.name!r} is not JSON: {error}.") from None
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise OptionsError(f"The timeout of tool {self.name!r} must be a positive number of seconds.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the handler directly, so that a decorated function stays usable."""
        return self.handler(*args, **kwargs)


@attrs.frozen
class Denial:
    """A decision against a call, with a reason for the model."""

    reason: str
