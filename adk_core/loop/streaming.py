"""`Agent.stream`.

The run is a task that the `async with` block owns. No cancel scope is open in the caller's task, so
the caller may `yield` inside the block. Deltas do not pass through that task, since a hop for each
would cost more than all the rest: while a reply streams, the run lends its reader to the caller's
`__anext__` and sleeps.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Generic, NamedTuple, Self

from adk_core.errors import AdkError
from adk_core.loop.state import Run
from adk_core.tasks import wait_out
from adk_core.transport.reading import StreamReader
from adk_core.values.events import Event
from adk_core.values.results import Output, RunResult


class _Loan(NamedTuple):
    reader: StreamReader
    run: Run
    returned: "asyncio.Future[Exception | None]"


class Outlet:
    """The run's end of a stream."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.loan: _Loan | None = None
        self.waiter: asyncio.Future[None] | None = None  # the caller's
        self.asked: asyncio.Future[None] | None = None  # the run's

    def wake(self, _: object = None) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)

    def emit(self, *events: Event) -> None:
        self.events += events
        self.wake()

    async def caught_up(self) -> None:
        """Wait until the caller has read every event and asks for the next."""
        if self.events:
            self.asked = asyncio.get_running_loop().create_future()
            await self.asked

    async def relay(self, reader: StreamReader, run: Run) -> None:
        self.loan = loan = _Loan(reader, run, asyncio.get_running_loop().create_future())
        self.wake()
        try:
            error = await loan.returned
        finally:
            self.loan = None
        if error is not None:
            raise error


class RunStream(Generic[Output]):
    """A run in progress: enter it with `async with`, read it with `async for`, then take `result`."""

    def __init__(self, start: Callable[[Outlet], Coroutine[Any, Any, RunResult[Output]]]) -> None:
        self._start = start
        self._outlet = Outlet()
        self._task: asyncio.Task[RunResult[Output]] | None = None
        self._is_open = False

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise AdkError("A stream can be entered once. Call agent.stream again for another run.")
        self._task = asyncio.create_task(self._start(self._outlet))
        self._task.add_done_callback(self._outlet.wake)
        self._is_open = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._is_open = False
        if self._task is not None:
            self._task.cancel()
            await wait_out(self._task)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        outlet = self._outlet
        events = outlet.events
        while not events:
            loan = outlet.loan
            if loan is not None and not loan.returned.done():
                deltas = failure = None
                try:
                    deltas = await loan.reader.read()
                except Exception as error:
                    failure = error
                if loan.returned.done():  # The run was cancelled meanwhile, and has closed the reply.
                    continue
                if deltas:
                    loan.run.delivered = True
                    events += deltas
                else:
                    loan.returned.set_result(failure)
            elif self._task is None or not self._is_open:
                raise AdkError("Read a stream inside its block: async with agent.stream(...) as run.")
            elif self._task.done():
                self._task.result()
                raise StopAsyncIteration
            else:
                if outlet.asked is not None and not outlet.asked.done():
                    outlet.asked.set_result(None)
                outlet.waiter = asyncio.get_running_loop().create_future()
                await outlet.waiter
        return events.popleft()

    @property
    def result(self) -> RunResult[Output]:
        """The result, once every event has been read."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise AdkError("The stream has no result: it was not read to its end.")
        return self._task.result()
