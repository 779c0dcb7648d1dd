"""The chains of one battery under one set of plugins."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from adk_core.dispatch.calling import Caller, caller
from adk_core.dispatch.hooks import Hooks
from adk_core.dispatch.links import SPECS, Link, Links
from adk_core.values.request import Request
from adk_core.values.wire import Battery


def _is_the_cores(link: Link) -> bool:
    return link.owner == "core"


class Chains:
    """`memo` is for results that depend on these chains: it lives exactly as long as they do.

    `plain` names the hooks that no plugin or battery implements. Where the core's default would do nothing, the loop
    skips those calls.
    """

    def __init__(self, battery: Battery, plugins: Links, defaults: Mapping[str, list[Link]]) -> None:
        self.battery = battery
        self.overridden = frozenset(plugins)
        self.links = {hook: [*plugins.get(hook, ()), *defaults.get(hook, ())] for hook in SPECS}
        self.plain = frozenset(
            hook for hook, links in self.links.items() if hook not in plugins and all(map(_is_the_cores, links))
        )
        self.callers: dict[str, Caller] = {
            hook: caller(hook, links, is_overridden=hook in plugins) for hook, links in self.links.items()
        }
        self.memo: dict[str, Any] = {}
        self.bind: Callable[[Request], Hooks] = functools.partial(Hooks, self.callers)
