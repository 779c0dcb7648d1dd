"""A model that says what it is told to, for testing agents."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from adk_core.battery.reading import settle
from adk_core.conversation import Conversation, Entry, Message
from adk_core.hookspecs import hookimpl
from adk_core.jsonio import Json
from adk_core.loop.model import build, for_model
from adk_core.tasks import resolved
from adk_core.values.request import Request
from adk_core.values.results import Generation

_Response = str | Entry | Sequence[str | Entry] | Generation | Exception


@attrs.frozen(kw_only=True)
class ModelCall:
    """What a `ScriptedModel` was sent: the conversation's `entries`, the names of the `tools`, and the wire `body`."""

    entries: tuple[Entry, ...]
    tools: tuple[str, ...]
    body: Json


class ScriptedModel:
    """A plugin that answers in place of any model, with no HTTP and no key. `calls` records what it was sent.

    Each response is text, an entry such as a `ToolCall`, a list of those, a whole `Generation`, an
    exception to raise, or a function of the request that gives one of these. Requests are still
    rendered by the agent's battery, so overrides and repairs are as in production.
    """

    def __init__(self, *responses: _Response | Callable[[Request], Any]) -> None:
        self.calls: list[ModelCall] = []
        self._responses = deque(responses)

    @hookimpl
    async def call_model(self, request: Request, conversation: Conversation, model: str, options: Any) -> Generation:
        request = await for_model(request, conversation, model, options)
        body, _ = await build(request)
        await request.hooks.on_request(body=body)
        self.calls.append(
            ModelCall(entries=conversation.entries, tools=tuple(t.name for t in request.tools), body=body)
        )
        if not self._responses:
            raise AssertionError(f"The ScriptedModel has no response for model call {len(self.calls)}.")
        response = self._responses.popleft()
        if callable(response):
            response = await resolved(response(request))
        if isinstance(response, Exception):
            raise response
        if not isinstance(response, Generation):
            parts: Any = response if isinstance(response, list | tuple) else [response]
            response = Generation([Message("assistant", part) if isinstance(part, str) else part for part in parts])
        generation = await settle(request, response)
        await request.hooks.on_generation(generation=generation, response={})
        return generation

    # Every other plugin sees the call, wherever this one is listed.
    call_model.stands_in_for_the_default = True  # type: ignore[attr-defined]
