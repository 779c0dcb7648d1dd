"""The chains of one battery under one set of plugins."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from adk_core.dispatch.calling import Caller, caller
from adk_core.dispatch.hooks import Hooks
from adk_core.dispatch.links import SPECS, Link, Links
from adk_core.values.request import Request
from adk_core.values.wire import Battery


class Chains:
    """`memo` is for results that depend on these chains: it lives exactly as long as they do."""

    def __init__(self, battery: Battery, plugins: Links, defaults: Mapping[str, list[Link]]) -> None:
        self.battery = battery
        self.overridden = frozenset(plugins)
        self.links = {hook: [*plugins.get(hook, ()), *defaults.get(hook, ())] for hook in SPECS}
        self.callers: dict[str, Caller] = {
            hook: caller(hook, links, is_overridden=hook in plugins) for hook, links in self.links.items()
        }
        self.memo: dict[str, Any] = {}
        self.bind: Callable[[Request], Hooks] = functools.partial(Hooks, self.callers)
