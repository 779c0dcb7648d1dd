"""The context that a tool's handler can ask for."""

import asyncio
from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from adk_core.conversation import Charge, ToolCall
from adk_core.values.events import Event
from adk_core.values.notices import post_notice
from adk_core.values.pause import Resumption
from adk_core.values.request import Request, key_in_timeline
from adk_core.values.results import Usage
from adk_core.values.state_keys import ACCOUNT, EXECUTIONS

_Deps = TypeVar("_Deps", default=Any, covariant=True)


@attrs.frozen(eq=False)
class ToolContext(Generic[_Deps]):
    """What a tool can know about the call that it is answering: the run's `deps`, the `call` and the `request`.

    To get it, annotate a parameter of the handler with this type. The model never sees that parameter. Synchronous
    tools may use it too.
    """

    deps: _Deps = attrs.field(repr=False)
    call: ToolCall
    request: Request
    resumption: Resumption | None = attrs.field(default=None, kw_only=True, repr=False)
    """The stored state and the decision, if the tool goes on after a `Pause`. Otherwise `None`."""
    _loop: asyncio.AbstractEventLoop | None = attrs.field(default=None, kw_only=True, repr=False)
    _was_stored: bool = attrs.field(default=False, kw_only=True, repr=False)

    @property
    def is_approved(self) -> bool:
        """Whether this very call waited and was approved. A call that `Allow(always=True)` covers did not wait."""
        execution = EXECUTIONS.of(self.request).get(self.call.key)
        return execution is not None and execution.is_approved and execution.is_unchanged(self.call)

    def add_usage(self, usage: Usage, *, model: str = "") -> None:
        """Add tokens that the tool spent to the run's usage. Pass `model` as `battery:model-id` to have them priced."""
        ACCOUNT.of(self.request).add_plugin_charge(
            Charge(usage, model=model, key=key_in_timeline(self.request, self.call))
        )

    def emit(self, event: Event) -> None:
        """Send `event` to the run's stream. This does nothing if the run is not streamed."""
        self.request.emit(event)

    def notify(self, text: str) -> None:
        """Give the model `text` at its next step or run, as untrusted content. It is stored with the conversation.

        Any thread or task may call this, also after the tool has returned and the run has ended.
        """
        post_notice(self.request, self.call, text, self._loop, was_stored=self._was_stored)
