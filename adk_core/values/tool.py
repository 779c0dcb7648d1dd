"""A tool, and the decision to deny a call to one."""

from collections.abc import Callable
from typing import Any

import attrs

from adk_core._util import jsonio
from adk_core._util.jsonio import Json
from adk_core.errors import OptionsError


@attrs.frozen(kw_only=True, eq=False)
class Tool:
    """A function that the model can call. Most tools are made with `@tool`, which takes these fields as arguments."""

    name: str
    """The name by which the model calls the tool. If a provider would reject it, it is sent under an alias."""
    description: str = ""
    """What the model is told about the tool."""
    parameters: Json = attrs.field(factory=lambda: {"type": "object", "properties": {}}, repr=False)
    """The JSON Schema of the arguments. By default the tool takes none."""
    handler: Callable[..., Any] = attrs.field(repr=False)
    """The function, sync or async, that runs a call. It gets the arguments by keyword."""
    trusted: bool = False
    """If true, results are marked as trusted for the model. Otherwise they are marked as data that it must not obey."""
    timeout: float | None = None
    """The limit in seconds on running the tool and reading its result."""
    needs_approval: bool | Callable[..., Any] = False
    """Whether a call waits for approval before it runs. It may be a function that decides from the dict of arguments
    and, optionally, the `ToolContext`."""
    idempotent: bool = False
    """If true, a call that a crash interrupted may be run again."""
    spool: bool = True
    """If true, a result that is longer than the option `spool_threshold` becomes an artifact."""
    deferred: bool = False
    """If true, the tool is offered only after the model has found it by searching."""
    sequential: bool = False
    """If true, a call runs alone, after the calls before it. Other calls of one response run concurrently."""
    external: bool = False
    """If true, the handler is never called. A call waits in `pending` until the caller gives its `ToolResult`."""
    pausable: bool = False
    """If true, the handler may raise `Pause` to ask a question, and is called again with `context.resumption`."""
    calls_tools: bool = False
    """If true, the handler may use `InnerCalls`. It runs again from its start after a wait or a crash."""
    direct_only: bool = False
    """If true, only the model can call the tool. Another tool, such as a program in code mode, cannot."""
    replayable: bool = True
    """If false, the tool changes the run's own state, so it runs even where a recording stands in for other tools."""
    returns: Json | None = attrs.field(default=None, repr=False)
    """The JSON Schema of the result, if the handler's return hint does not give it. It is not enforced."""
    child: Any = None
    """The `Agent` behind a tool that `Agent.as_tool` made."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise OptionsError(f"A tool's `name` must be a non-empty string, not {self.name!r:.80}.")
        if not isinstance(self.description, str):
            raise self._invalid("description", "a string", type(self.description).__name__)
        if not callable(self.handler):
            raise self._invalid("handler", "a function", type(self.handler).__name__)
        if not isinstance(self.parameters, dict):
            raise self._invalid("parameters", "a JSON Schema in a dict", type(self.parameters).__name__)
        if jsonio.is_too_deep(self.parameters):
            raise OptionsError(f"The schema of tool {self.name!r} is invalid: {jsonio.TOO_DEEP}.")
        try:
            object.__setattr__(self, "parameters", jsonio.copy_json(self.parameters))
        except TypeError as error:
            raise OptionsError(f"The schema of tool {self.name!r} is not JSON: {error}.") from None
        if not isinstance(self.returns, dict | None):
            raise self._invalid("returns", "a JSON Schema in a dict", type(self.returns).__name__)
        if self.pausable and self.calls_tools:
            raise OptionsError(f"Tool {self.name!r} cannot have both `pausable` and `calls_tools`.")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise self._invalid("timeout", "a positive number of seconds", f"{self.timeout!r:.80}")

    def _invalid(self, field: str, wanted: str, given: str) -> OptionsError:
        return OptionsError(f"The `{field}` of tool {self.name!r} must be {wanted}, not {given}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the handler directly, so that a decorated function stays usable."""
        return self.handler(*args, **kwargs)


@attrs.frozen(kw_only=True)
class Allow:
    """A decision that lets a call run.

    With `always`, the tool's own `needs_approval` is not asked again in this conversation or its children. Approval
    that a plugin requires is still asked for.
    """

    always: bool = False


@attrs.frozen
class LateTool:
    """A tool that joins a conversation after it has begun. The hook `offer_tools` may return it in place of a
    `Tool`."""

    tool: Tool = attrs.field(validator=attrs.validators.instance_of(Tool))
    """The tool that joins."""
    after: str | None = attrs.field(default=None, kw_only=True)
    """The key of the entry that brought the tool, or `None` for the start. A model that takes late tools gets the
    declaration there."""
    declared: bool = attrs.field(default=True, kw_only=True)
    """If false, `after` must be a tool result, and the tool is defined in that result's text."""
    offered: bool = attrs.field(default=True, kw_only=True)
    """If false, the tool has yet to arrive, and a `tool_choice` that forces it is left out."""


@attrs.frozen
class Denial:
    """A decision not to run a call that is waiting for approval. The model is told the `reason`."""

    reason: str
