"""The decorators that mark a plugin's functions."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

import pluggy

PROJECT = "adk"

_F = TypeVar("_F", bound=Callable[..., object])
_mark_implementation = pluggy.HookimplMarker(PROJECT)
_mark_specification = pluggy.HookspecMarker(PROJECT)


class _HookimplMarker:
    """The type of `hookimpl`. It takes pluggy's options and four more."""

    project_name = PROJECT

    @overload
    def __call__(self, function: _F) -> _F: ...
    @overload
    def __call__(
        self,
        function: None = None,
        *,
        optionalhook: bool = False,
        tryfirst: bool = False,
        trylast: bool = False,
        trylate: bool = False,
        readonly: bool = False,
        specname: str | None = None,
        wrapper: bool = False,
        pure: bool = False,
        inherit: bool | None = None,
    ) -> Callable[[_F], _F]: ...
    @overload
    def __call__(self, function: _F, **marks: Any) -> _F: ...
    def __call__(
        self,
        function: Any = None,
        *,
        pure: bool = False,
        inherit: bool | None = None,
        trylate: bool = False,
        readonly: bool = False,
        **marks: Any,
    ) -> Any:
        mark = _mark_implementation(**marks)

        def decorate(function: Any) -> Any:
            marked = mark(function)
            marked.adk_impl.update(pure=pure, inherit=inherit, trylate=trylate, readonly=readonly)
            return marked

        return decorate if function is None else decorate(function)


hookimpl = _HookimplMarker()
"""Marks a function or method as the implementation of the hook of its name. Use it bare, or with these options:

- `specname` names the hook, if the function has another name.
- `optionalhook=True` allows a hook that no plugin of the agent declares.
- `tryfirst=True` and `trylast=True` run it before or after the unmarked implementations. `trylate=True` runs it after
  the unmarked implementations of every agent's plugins, and before those marked `trylast`.
- `wrapper=True` marks a generator that yields once to run the rest of the chain, as in pluggy.
- `pure=True` promises that the result depends only on the arguments, the model and the options.
- `inherit` says whether it also runs for the agent's children and hand-offs. By default it does, except for the hooks
  that define one agent, such as `provide_tools` and `render_system_prompt`.
- `readonly=True` promises never to change `body`, which spares `open_reply` a copy of it.
"""


def hookspec(function: _F) -> _F:
    """Declare a new hook, with this function's name and arguments. Its body is never run.

    The hook exists for the agent or call that has the declaring plugin, and is called through `request.hooks`. If it is
    annotated `-> None`, every implementation is called. If it is named `provide_...` and takes only `request`, the
    lists of all implementations are joined. Otherwise the first answer wins.
    """
    return _mark_specification(function)
