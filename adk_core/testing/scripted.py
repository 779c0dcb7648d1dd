"""`ScriptedModel`, which answers with prepared responses, for testing agents. It uses only public hooks."""

import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

import attrs

from adk_core._util.jsonio import Json, json_text
from adk_core._util.tasks import maybe_await
from adk_core.conversation import Entry, Message, Thought, ToolCall
from adk_core.errors import ProviderError
from adk_core.hookspecs import hookimpl
from adk_core.replies.prepared import PreparedResponse, PreparedSlotMachine
from adk_core.values.events import ArgumentsDelta, Delta, ReasoningDelta, RefusalDelta, TextDelta
from adk_core.values.request import Request
from adk_core.values.results import Generation
from adk_core.values.wire import SlotMachine

_Response = str | Entry | Sequence[str | Entry] | Generation | Exception

_PIECE_SIZE = 4  # characters, about a token
_MAX_PIECES = 200  # for one entry


@attrs.frozen(kw_only=True)
class ModelCall:
    """One request to a `ScriptedModel`: the conversation's `entries`, the names of the `tools`, and the `body`."""

    entries: tuple[Entry, ...]
    tools: tuple[str, ...]
    body: Json


class ScriptedModel:
    """A plugin that answers in place of any model, with no HTTP and no key. `calls` records each request.

    Each response is text, an entry such as a `ToolCall`, a list of texts and entries, a whole `Generation`, an
    exception to raise, or a function that takes the request and returns one of these. Requests are still rendered by
    the agent's battery, so overrides and repairs work as in production. Unless the option `stream` is off, each text
    and each call's arguments arrive in several deltas.

    The model also answers for children and hand-offs that have no scripted model of their own. A `ProviderError` is not
    retried unless its `should_retry` is `True`, and a fallback model gets the next response.
    """

    def __init__(self, *responses: _Response | Callable[[Request], Any]) -> None:
        self.calls: list[ModelCall] = []
        self._responses = deque(responses)
        self._streaming: WeakSet[Request] = WeakSet()
        self._errors: list[ProviderError] = []

    # This runs last, so that every other plugin sees the attempt, wherever the model is in the list of plugins.
    @hookimpl(trylast=True)
    async def open_reply(self, request: Request, body: Json) -> Json | AsyncIterator[Json]:
        tools = tuple(tool.name for tool in request.tools)
        self.calls.append(ModelCall(entries=request.conversation.entries, tools=tools, body=body))
        generation = await self._next_generation(request)
        if not request.options.stream:
            return PreparedResponse(generation)
        self._streaming.add(request)
        return _events(generation)

    @hookimpl(trylast=True)
    def query_server(self) -> Json:
        """Keep a battery from asking its server about the model."""
        return {}

    async def _next_generation(self, request: Request) -> Generation:
        """Return the next response of the script as a `Generation`, or raise it if it is an exception."""
        if not self._responses:
            raise AssertionError(f"The ScriptedModel has no response for model call {len(self.calls)}.")
        response = self._responses.popleft()
        if callable(response):
            response = await maybe_await(response(request))
        if isinstance(response, ProviderError):
            self._errors.append(response)
            if response.should_retry is None:
                response.should_retry = False  # A scripted error is the outcome of the whole model call.
        if isinstance(response, Exception):
            raise response
        if isinstance(response, Generation):
            return response
        parts: Any = response if isinstance(response, list | tuple) else [response]
        return Generation([Message("assistant", part) if isinstance(part, str) else part for part in parts])

    @hookimpl(tryfirst=True)
    def classify_error(self, error: ProviderError) -> ProviderError | None:
        """Return a scripted error unchanged, so that the battery does not give it another class."""
        return error if any(error is each for each in self._errors) else None

    # The next two run first, because an override that parses a provider's reply cannot parse a scripted one.
    @hookimpl(tryfirst=True)
    def create_slot_machine(self, request: Request) -> SlotMachine | None:
        if request not in self._streaming:
            return None
        self._streaming.remove(request)
        return PreparedSlotMachine()

    @hookimpl(tryfirst=True)
    def extract_generation(self, response: Json) -> Generation | None:
        return response.generation if isinstance(response, PreparedResponse) else None


async def _events(generation: Generation) -> AsyncIterator[Json]:
    for entry in generation.entries:
        for delta in _deltas(entry):
            yield {"type": "scripted.delta", "delta": delta}
    yield {"type": "scripted.completed", "response": PreparedResponse(generation)}


def _deltas(entry: Entry) -> Iterator[Delta]:
    if isinstance(entry, ToolCall):
        arguments = entry.raw_arguments or json_text(entry.arguments)
        return (ArgumentsDelta(piece, call_id=entry.id, name=entry.name) for piece in _pieces(arguments))
    if isinstance(entry, Thought):
        return map(ReasoningDelta, _pieces(entry.text))
    if isinstance(entry, Message):
        return map(RefusalDelta if entry.kind == "refusal" else TextDelta, _pieces(entry.text))
    return iter(())


def _pieces(text: str) -> list[str]:
    """Split `text` into pieces of about a token, with at least two if possible and at most `_MAX_PIECES`."""
    size = max(min(_PIECE_SIZE, math.ceil(len(text) / 2)), math.ceil(len(text) / _MAX_PIECES), 1)
    return [text[start : start + size] for start in range(0, len(text), size)]
