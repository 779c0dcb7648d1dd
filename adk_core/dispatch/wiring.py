"""Which plugins and batteries an agent has."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from adk_core.dispatch import discovery
from adk_core.dispatch.calling import caller
from adk_core.dispatch.chains import Chains
from adk_core.dispatch.links import SPECS, Link, Links, Plugin, as_plugin, read_links
from adk_core.errors import AdkError, ConversationError, PluginError, ProviderError
from adk_core.tasks import resolved
from adk_core.values.wire import Battery

# What indexing into a reply of the wrong shape raises.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ConversationError)


def given_plugins(values: Iterable[object]) -> list[Plugin]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise PluginError("plugins is a list: write plugins=[plugin].")
    return [as_plugin(value) for value in values]


@functools.cache
def _core_links(modules: tuple[object, ...]) -> Links:
    """Registered as one namespace, since pluggy takes a millisecond to look through each module."""
    marked = {name: value for module in modules for name, value in vars(module).items() if name in SPECS}
    return read_links([Plugin("core", SimpleNamespace(**marked))])


def _guarded(link: Link) -> Link:
    """A battery reads a reply as if it were well formed. If it is not, that is the provider's error."""

    async def extract(*args: Any, **arguments: Any) -> Any:
        try:
            return await resolved(link.function(*args, **arguments))
        except MALFORMED as error:
            cause = error if isinstance(error, AdkError) else f"{type(error).__name__}: {error}"
            raise ProviderError(f"The reply is not shaped as the {link.owner} expects: {cause}") from error

    return link if link.is_wrapper else link._replace(function=extract)


class Wiring:
    def __init__(
        self,
        core: tuple[object, ...],
        plugins: Iterable[object],
        installed: Collection[str] | None,
        batteries: Mapping[str, Battery],
    ) -> None:
        self._core = _core_links(core)
        self._given = dict(batteries)
        self._plugins = given_plugins(plugins)
        self._plugins += [as_plugin(value, name) for name, value in discovery.installed_plugins(installed)]
        self._links = read_links(self._plugins)
        self._defaults: dict[str, tuple[Battery, Links]] = {}
        self._chains: dict[str, Chains] = {}

    def _battery(self, name: str) -> tuple[Battery, Links]:
        if name not in self._defaults:
            battery = discovery.load_battery(name, self._given)
            own = read_links([as_plugin(value, f"battery {name}") for value in battery.hooks])
            own["extract_generation"] = list(map(_guarded, own.get("extract_generation", ())))
            self._defaults[name] = battery, {hook: [*own.get(hook, ()), *self._core.get(hook, ())] for hook in SPECS}
        return self._defaults[name]

    def chains(self, name: str, call_plugins: Sequence[Plugin] = ()) -> Chains:
        """The chains of a battery. Those with a call's plugins are not kept."""
        if name in self._chains and not call_plugins:
            return self._chains[name]
        battery, defaults = self._battery(name)
        if call_plugins:
            return Chains(battery, read_links([*call_plugins, *self._plugins]), defaults)
        chains = self._chains[name] = Chains(battery, self._links, defaults)
        return chains

    async def close(self) -> None:
        """Call every `on_close`, even after one has failed."""
        groups = [self._links, *(defaults for _, defaults in self._defaults.values())]
        failure = None
        for link in (link for links in groups for link in links.get("on_close", ())):
            try:
                await caller("on_close", [link], is_overridden=True)(None)
            except Exception as error:
                failure = failure or error
        if failure:
            raise failure
