"""`RunStream`, the async iterator of events that `Agent.stream` returns.

The run is a task that the `async with` block owns. No cancel scope is open in the caller's task, so
the caller may `yield` inside the block.

The reader may lag behind the run, and send a message when the run has already ended. The run is then resumed.
"""

import asyncio
from collections import deque
from typing import Generic, Self

from adk_core._util.tasks import run_to_completion, wait_uninterrupted
from adk_core.conversation import Message
from adk_core.errors import AdkError, ConversationError
from adk_core.loop.lifecycle import execute_streamed_run, running
from adk_core.loop.run import Run
from adk_core.loop.stream.outlet import Outlet
from adk_core.loop.stream.partial_output import PartialOutputParser
from adk_core.loop.stream.steering import store_late_messages
from adk_core.values.events import Event, StepFinished, StepRestarted, TextDelta
from adk_core.values.results import Output, RunResult


class RunStream(Generic[Output]):
    """A run in progress: enter it with `async with`, read it with `async for`, then take `result`."""

    def __init__(self, run: Run, prompt: Message | None, *, keep_text: bool = False) -> None:
        """Internal. Only `Agent.stream` makes a stream."""
        self._run = run
        self._prompt = prompt
        self._outlet: Outlet | None = None  # while the block is open
        self._events: deque[Event] = deque()
        self._task: asyncio.Task[RunResult[Output]] | None = None
        self._has_ended = False
        self._text: list[str] | None = [] if keep_text else None  # the text read since step `_step` finished
        self._step = run.state.step
        self._partials: PartialOutputParser | None = None
        if any(config.output for config in run.team) if run.team else run.config.output:
            self._partials = PartialOutputParser()
        self._is_watched = keep_text or self._partials is not None

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise AdkError("A stream can be entered once. Call agent.stream again for another run.")
        self._begin(self._prompt)
        return self

    def _begin(self, prompt: Message | None) -> None:
        self._outlet = Outlet()
        self._events = self._outlet.events
        self._task = asyncio.create_task(execute_streamed_run(self._run, prompt, self._outlet))
        self._task.add_done_callback(self._outlet.close)

    async def __aexit__(self, *exc_info: object) -> None:
        self._outlet = None
        self._has_ended = True
        if self._task is None:
            return
        if self._text and self._run.state.awaited_step == self._step + 1:
            self._run.inbox.keep_partial_text("".join(self._text))
        self._task.cancel()
        try:
            await wait_uninterrupted(self._task)
        finally:
            if self._run.inbox and self._run.state.has_begun:
                await run_to_completion(self._store_late_messages())

    async def _store_late_messages(self) -> None:
        async with running(self._run):
            await store_late_messages(self._run)

    def send(self, message: str | Message) -> None:
        """Give the run a message from the user. It is stored after the current step, and the next request has it.

        If the run stops first, the message is stored for the next run, and does not deny a waiting call. A child never
        gets it. Call this on the stream's own event loop. Once the stream has ended, it raises `AdkError`.
        """
        if not isinstance(message, str | Message):
            raise ConversationError(f"`message` must be a string or a Message, not {type(message).__name__}.")
        if self._has_ended:
            raise AdkError("The run has ended, so it cannot take the message. Begin another run with it.")
        self._run.inbox.put(Message("user", message) if isinstance(message, str) else message)

    def discard_text(self) -> None:
        """Undo `keep_text`, so that leaving the block stores nothing of an interrupted response."""
        self._text = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._outlet is None or self._task is None:
                raise AdkError("Read a stream inside its block: async with agent.stream(...) as run.")
            if self._task.done() or not await self._outlet.fill():
                self._has_ended = True
                self._task.result()
                if not self._run.inbox:
                    raise StopAsyncIteration
                self._resume()
        event = self._events.popleft()
        if self._is_watched:
            self._watch(event)
        return event

    def _resume(self) -> None:
        """Resume a finished run for a late message. If a plugin answered in place of the loop, it is a new prompt."""
        self._has_ended = False
        if self._run.state.has_begun:
            self._run.state.resume_from_here()
        self._begin(None if self._run.state.has_begun else self._run.inbox.pop())

    def _watch(self, event: Event) -> None:
        """Collect the text for `keep_text`, and queue a `PartialOutput` if the event extends a typed answer."""
        if self._text is not None and isinstance(event, TextDelta):
            self._text.append(event.text)
        elif self._text is not None and isinstance(event, StepFinished):
            self._text.clear()
            self._step = event.step
        elif self._text is not None and isinstance(event, StepRestarted):
            self._text.clear()
        output = self._run.config.output
        if self._partials and output and (partial := self._partials.read(event, output)):
            self._events.appendleft(partial)

    @property
    def result(self) -> RunResult[Output]:
        """The run's result. It is available once every event has been read."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise AdkError("The stream has no result: it was not read to its end.")
        return self._task.result()
