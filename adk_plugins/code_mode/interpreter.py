"""Runs one program in a Monty sandbox, which is a process of its own with no files, network or environment.

The program advances in rounds: it runs until it can only wait for tools, and then gets all their results at once. Its
clock stands still and its random numbers are seeded. So the same results always lead to the same calls, and a program
is resumed by running it again. A saved interpreter would grow with each call, and is safe to load only from a trusted
store and in a compatible version.

Monty's synchronous API runs in a thread, where converting large values does not hold up the event loop. Its
asynchronous API can abort a Python process that exits soon after a program.
"""

import asyncio
import contextlib
import datetime
import os
import re
import signal
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import pydantic_monty as monty

from adk_core import Json, PluginError, Tool
from adk_core.battery import json_text
from adk_plugins.code_mode.signatures import bind_arguments
from adk_plugins.code_mode.values import to_json_value

MAX_PRINTED = 20_000
_MAX_ERROR = 2_000
_MAX_SOURCE_LINE = 200
_MAX_FRAMES = 4
_PRELUDE_FILE = "<python-input-0>"
# Monty starts a host's function when it is called. Python starts a coroutine only when it is awaited, and a program
# that builds calls and then decides against them relies on that.
_ASYNC_PRELUDE = """
def _make_function(name):
    async def run(args, kwargs):
        return await _call_tool(name, args, kwargs)
    def function(*args, **kwargs):
        _count_call(name)
        return run(args, kwargs)
    return function
"""
_SYNC_PRELUDE = """
def _make_function(name):
    def function(*args, **kwargs):
        _count_call(name)
        return _call_tool(name, args, kwargs)
    return function
"""
_USES_ASYNC = re.compile(r"\bawait\b|\basync")

_started_in: set[int] = set()  # the ids of the processes that have started Monty: this one, or one that forked it


def check_not_forked() -> None:
    """Raise `PluginError` if this process was forked from one that had started Monty.

    Monty's runtime is global and does not survive a fork. A program would hang, and could crash the parent process,
    whose event queue the child still shares.
    """
    if _started_in - {os.getpid()}:
        raise PluginError(
            "CodeMode cannot work in a process that was forked after its parent had run a program. Fork before the "
            "first program, or start the process with multiprocessing's method 'spawn'."
        )


class ProgramError(Exception):
    """The program has failed or was stopped. The message is for the model."""


class Limits(NamedTuple):
    seconds: float
    memory_bytes: int
    calls: int


class Call(NamedTuple):
    """A call that the program waits for."""

    function: str
    arguments: Json


class Interpreter:
    """The sandbox for one run of `code`, in which `functions` can be called. Use it with `async with`."""

    def __init__(
        self, code: str, functions: Mapping[str, Tool], limits: Limits, *, now: datetime.datetime, seed: str
    ) -> None:
        self.printed = ""
        self.output = ""
        """The value of the last expression as text, once the program has ended."""
        self._code = code
        self._functions = functions
        self._limits = limits
        self._policy: monty.OSPolicy = {"datetime": now, "sleep": "call_host", "random_start": {"seed": seed}}
        # Small models often forget `await` altogether. Such a program gets each result at once.
        self._is_synchronous = not _USES_ASYNC.search(code)
        self._thread = ThreadPoolExecutor(1, "adk-code-mode")
        self._resources = contextlib.ExitStack()
        self._process_id: int | None = None
        self._is_stopped = False
        self._call_count = 0
        self._not_started = Counter[str]()  # the calls that have not been awaited, by function
        self._data_size = 0
        self._host_seconds = 0.0  # spent on the program's requests, which Monty's own time limit leaves out
        self._waiting: dict[int, Call] = {}  # by Monty's id, in the order in which they were made
        self._snapshot: Any = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        closing = self._thread.submit(self._resources.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))

    async def advance(self, answers: Sequence[Any] = ()) -> list[Call]:
        """Run the program up to its next round, and return that round's calls. There are none once it has ended.

        `answers` has a value or an exception for each call of the previous round. Raise `ProgramError` on a failure.
        """
        running = self._thread.submit(self._advance, answers)
        try:
            return await asyncio.wrap_future(running)
        except asyncio.CancelledError:
            self._is_stopped = True
            if self._process_id is not None and not running.done():
                with contextlib.suppress(OSError):
                    os.kill(self._process_id, signal.SIGTERM)
            raise

    def count_data(self, size: int) -> None:
        """Count the characters of a call's arguments or result. All are stored, so the memory limit covers them."""
        self._data_size += size
        if self._data_size > self._limits.memory_bytes:
            limit = f"{self._limits.memory_bytes:,} characters"
            raise ProgramError(f"The program was stopped, because its calls' arguments and results are over {limit}.")

    def _advance(self, answers: Sequence[Any]) -> list[Call]:
        try:
            snapshot = self._start() if self._snapshot is None else self._resume(answers)
            while not isinstance(snapshot, monty.MontyComplete | monty.FutureSnapshot):
                began = time.thread_time()
                following = self._answer_request(snapshot)
                self._count_time(time.thread_time() - began)
                if following is None:
                    break
                snapshot = following
            self._snapshot = snapshot
            if isinstance(snapshot, monty.MontyComplete):
                self._finish(snapshot.output)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            raise ProgramError(self._describe_error(error)) from None
        except monty.MontyError as error:
            raise ProgramError(f"The interpreter has stopped: {error!s:.{_MAX_ERROR}}") from None
        return list(self._waiting.values())

    def _start(self) -> monty.SyncSnapshot:
        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": self._limits.seconds,
            "max_memory": self._limits.memory_bytes,
            "max_suspensions": 4 * self._limits.calls + 1000,
        }
        _started_in.add(os.getpid())
        pool = self._resources.enter_context(monty.Monty(min_processes=0, max_processes=1))
        session = self._resources.enter_context(pool.checkout(limits=limits, os_policy=self._policy))
        definitions = [f"{name} = _make_function({name!r})" for name in self._functions]
        prelude = _SYNC_PRELUDE if self._is_synchronous else _ASYNC_PRELUDE
        session.feed_run("\n".join(["import asyncio, json", prelude, *definitions]))
        self._process_id = session.worker_pid
        if self._is_stopped:  # The cancel came before there was a process to end.
            raise ProgramError("The program was cancelled.")
        return session.feed_start(self._code, print_callback=self._print)

    def _resume(self, answers: Sequence[Any]) -> Any:
        results = [{"exception" if isinstance(each, Exception) else "return_value": each} for each in answers]
        by_id = dict(zip(self._waiting, results, strict=True))
        self._waiting = {}
        return self._snapshot.resume(results[0] if self._is_synchronous else by_id)

    def _answer_request(self, request: monty.FunctionSnapshot | monty.NameLookupSnapshot) -> monty.SyncSnapshot | None:
        """Answer a name lookup or a function call. Return `None` if the program needs the call's result to go on."""
        if isinstance(request, monty.NameLookupSnapshot):
            return request.resume()
        if request.is_os_function:
            return request.resume_not_handled()
        match request.function_name, request.args:
            case "_count_call", (str(name),):
                self._count_call(name)
                return request.resume({"return_value": None})
            case "_call_tool", (str(name), tuple(args), dict(kwargs)) if self._not_started[name] > 0:
                self._not_started[name] -= 1
                try:
                    arguments, size = to_json_value(bind_arguments(self._functions[name], args, kwargs))
                except (TypeError, ValueError) as error:
                    return request.resume({"exception": type(error)(f"{name}: {error}")})
                self.count_data(size)
                self._waiting[request.call_id] = Call(name, arguments)
                return None if self._is_synchronous else request.resume({"future": ...})
        return request.resume({"exception": NameError(f"name {request.function_name!r} is not defined")})

    def _count_time(self, seconds: float) -> None:
        self._host_seconds += seconds
        if self._host_seconds > self._limits.seconds:
            raise ProgramError(f"The program was stopped, because it may compute for {self._limits.seconds:g} s.")

    def _count_call(self, name: str) -> None:
        self._call_count += 1
        if self._call_count > self._limits.calls:
            raise ProgramError(f"The program was stopped, because it may make at most {self._limits.calls} calls.")
        if name in self._functions:
            self._not_started[name] += 1

    def _finish(self, output: Any) -> None:
        try:
            value, _ = to_json_value(output)
        except ValueError as error:
            raise ProgramError(f"The program ran, but its result cannot be shown, because {error}.") from None
        lines = [] if value is None else [value if isinstance(value, str) else json_text(value)]
        for name, count in (self._not_started + Counter(call.function for call in self._waiting.values())).items():
            lines.append(f"[{count} of the calls to {name} did not run, because the program did not await them.]")
        self.output, self._waiting = "\n".join(lines), {}

    def _print(self, stream: str, text: str) -> None:
        if len(self.printed) <= MAX_PRINTED:
            self.printed += text
            if len(self.printed) > MAX_PRINTED:
                self.printed = f"{self.printed[:MAX_PRINTED]}\n[Only {MAX_PRINTED:,} printed characters are shown.]"

    def _describe_error(self, error: monty.MontyRuntimeError | monty.MontySyntaxError) -> str:
        frames = error.traceback()
        numbers = [frame.line for frame in frames if frame.filename != _PRELUDE_FILE][-_MAX_FRAMES:]
        if frames and not numbers and isinstance(self._snapshot, monty.FutureSnapshot):
            # A gathered call fails in a task of its own, which has no frame in the program.
            numbers = [self._code.encode()[: self._snapshot.position.start].count(b"\n") + 1]
        source = dict(enumerate(self._code.split("\n"), 1))
        lines = [f"Line {number}: {source.get(number, '').strip():.{_MAX_SOURCE_LINE}}" for number in numbers]
        return "\n".join([*lines, error.display("type-msg")[:_MAX_ERROR]])
