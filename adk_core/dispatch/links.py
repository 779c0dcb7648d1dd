"""Turns plugins into checked, ordered implementations. pluggy does the work; we add the checks that it lacks."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import pluggy

from adk_core import hookspecs
from adk_core.errors import PluginError
from adk_core.strict import suggestion


def _parameters(function: Any) -> tuple[str, ...]:
    return tuple(function.__code__.co_varnames[: function.__code__.co_argcount])


SPECS: dict[str, Any] = {name: spec for name, spec in vars(hookspecs).items() if hasattr(spec, "adk_spec")}
PARAMETERS = {name: _parameters(spec) for name, spec in SPECS.items()}


_FUNCTIONS = (FunctionType, MethodType, staticmethod, classmethod)


class Plugin(NamedTuple):
    """`source` is what the user gave, by which the same plugin given twice is known."""

    name: str
    value: object
    source: object = None


class _Marked:
    """A plugin's hook functions alone. pluggy compares what it registers, and quotes it in errors."""


class Link(NamedTuple):
    """One implementation of one hook."""

    owner: str
    function: Callable[..., Any]
    wants: tuple[str, ...]
    is_wrapper: bool


Links = dict[str, list[Link]]


def as_plugin(value: Any, name: str | None = None) -> Plugin:
    """A module or object as it is, a class instantiated, a single marked function in a namespace."""
    if isinstance(value, str):
        raise PluginError(f"A plugin is a module, object, class or function, not the text {value!r}.")
    name, source = name or getattr(value, "__name__", type(value).__name__), value
    if isinstance(value, type):
        try:
            value = value()
        except Exception as error:
            raise PluginError(f"The plugin {name!r} cannot be created: {error}. Pass an instance instead.") from error
    elif inspect.isroutine(value):
        value = SimpleNamespace(**{value.__name__: value})
    return Plugin(name, value, source)


def _function_names(plugin: Plugin) -> list[str]:
    """Found without running any property."""
    value = plugin.value
    if isinstance(value, ModuleType | SimpleNamespace):
        members = vars(value)
    else:
        members = {name: inspect.getattr_static(value, name, None) for name in dir(value) if not name.startswith("__")}
    for name, member in members.items():
        if name in SPECS and callable(member) and not isinstance(member, _FUNCTIONS):
            raise PluginError(f"{plugin.name}.{name} is no plain function, so pluggy would skip it. Call it from one.")
    return [name for name, member in members.items() if isinstance(member, _FUNCTIONS)]


def _check(plugin: Plugin, manager: pluggy.PluginManager) -> tuple[_Marked, set[str]]:
    """The plugin's functions and the hooks that they implement. Any mistake is an error."""
    functions, hooks, marked = _Marked(), set(), False
    for attribute in _function_names(plugin):
        function = getattr(plugin.value, attribute)
        options = manager.parse_hookimpl_opts(plugin.value, attribute)
        if options is None:
            imported = isinstance(plugin.value, ModuleType) and function.__module__ != plugin.value.__name__
            if attribute in SPECS and not (imported and function.__name__ == attribute):
                raise PluginError(
                    f"{plugin.name}.{attribute} is named like a hook but is unmarked: add @hookimpl, outermost."
                )
            continue
        marked = True
        hook = options.get("specname") or attribute
        if hook in SPECS:
            _check_function(f"{plugin.name}.{attribute}", hook, function, options)
            hooks.add(hook)
            setattr(functions, attribute, function)
        elif not options.get("optionalhook"):
            raise PluginError(
                f"The plugin {plugin.name!r} implements {hook!r}, which is not a hook.{suggestion(hook, SPECS)} "
                "For a hook of a later version, use @hookimpl(optionalhook=True)."
            )
    if not marked:
        raise PluginError(f"The plugin {plugin.name!r} implements no hook: mark its functions with adk_core.hookimpl.")
    return functions, hooks


def _check_function(where: str, hook: str, function: Any, options: Any) -> None:
    offered = [name for name in PARAMETERS[hook] if not (options.get("wrapper") and name == "proceed")]
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in offered or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise PluginError(
                f"{where} takes {str(parameter).partition(':')[0]!r}, which the hook does not give it."
                f"{suggestion(name, set(offered) - {name})} It can name: {', '.join(offered) or 'nothing'}."
            )
    if options.get("hookwrapper") or inspect.isasyncgenfunction(function):
        raise PluginError(f"{where}: use a plain generator with wrapper=True, or an async function with proceed.")
    if inspect.isgeneratorfunction(function) != bool(options.get("wrapper")):
        raise PluginError(f"{where}: a generator needs @hookimpl(wrapper=True), and wrapper=True needs a generator.")


_lock = threading.RLock()


@functools.cache
def _manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("adk")
    manager.add_hookspecs(hookspecs)
    return manager


def read_links(plugins: Sequence[Plugin]) -> Links:
    """Each hook's implementations in the order that they run.

    A new manager costs milliseconds, so one is shared, and it holds the plugins only in here.
    """
    if not plugins:
        return {}
    distinct: dict[int, Plugin] = {}
    for plugin in plugins:
        distinct.setdefault(id(plugin.value if plugin.source is None else plugin.source), plugin)
    registered: dict[str, str] = {}
    hooks: set[str] = set()
    with _lock:
        manager = _manager()
        try:
            for key, plugin in reversed(distinct.items()):  # pluggy calls the last one first
                functions, implemented = _check(plugin, manager)
                hooks |= implemented
                registered[str(key)] = plugin.name
                manager.register(functions, str(key))
            return {hook: _links(getattr(manager.hook, hook).get_hookimpls(), registered) for hook in hooks}
        finally:
            for name in registered:
                manager.unregister(name=name)


def _links(implementations: Iterable[pluggy.HookImpl], names: dict[str, str]) -> list[Link]:
    ordered = list(implementations)[::-1]
    # pluggy runs those marked trylast in the reverse of our order, which is first to last throughout.
    for is_wrapper in (True, False):
        places = [at for at, each in enumerate(ordered) if each.trylast and each.wrapper == is_wrapper]
        for at, each in zip(places, [ordered[at] for at in reversed(places)], strict=True):
            ordered[at] = each
    ordered.sort(key=lambda each: hasattr(each.function, "stands_in_for_the_default"))  # `ScriptedModel` does.
    return [
        Link(names[each.plugin_name], each.function, tuple(inspect.signature(each.function).parameters), each.wrapper)
        for each in ordered
    ]
