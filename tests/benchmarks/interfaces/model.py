"""The fake model, which plays a job's script, checks each request, and reads the clocks of the measured process."""

import contextlib
import json
import os
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from adk_core import ToolCall
from tests.benchmarks import replies
from tests.benchmarks.interfaces.jobs import CYCLE, SUMMARY, WIRE
from tests.benchmarks.workloads import expect

_SUMMARY_REQUEST = "Write a summary of this conversation"


class Clocks(NamedTuple):
    """Seconds so far. `cpu` includes `children`, and `wall` leaves out the time that the model took."""

    cpu: float
    children: float
    wall: float


def _own_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # This is the id that Linux gives to a process's CPU clock.


def _children_seconds(pid):
    """Return the CPU time of a process's descendants. Linux counts those that have ended in ticks of 10 ms."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # A thread or a child may end meanwhile.
            for child in map(int, listing.read_text().split()):
                seconds += _own_seconds(child) + _children_seconds(child)
    return seconds


class Model:
    """Answers with `steps` in order. The time from the end of the first cycle to the last request is measured."""

    def __init__(self, job, steps):
        self.pid = None  # of the measured process
        self.readings = []
        self.problem = None
        self._steps = steps
        self._done = 0
        self._unseen = job.shows
        self._due_results = {}
        self._own_time = 0

    async def answer(self, request):
        data = await request.text()
        began = time.perf_counter()
        body = json.loads(data)
        try:
            said = SUMMARY if _SUMMARY_REQUEST in data else self._play_step(data, body["messages"], began)
        except AssertionError as error:
            self.problem = self.problem or f"Step {self._done}: {error}"
            return web.json_response({"error": {"message": str(error)}}, status=400)
        if body.get("stream"):
            content_type, reply = replies.stream(WIRE, said, delta_size=16)
        else:
            content_type, reply = "application/json", replies.FAKES[WIRE].reply(said).body
        # The kit corrects its own token counts by these.
        reply = re.sub(rb'("prompt_tokens": ?)\d+', rb"\g<1>%d" % (len(data) // 4), reply)
        self._own_time += time.perf_counter() - began
        return web.Response(body=reply, content_type=content_type)

    def _play_step(self, data, messages, began):
        expect("number of requests", min(self._done + 1, len(self._steps)), self._done + 1)
        if self._done in (CYCLE, len(self._steps) - 1):
            children = _children_seconds(self.pid)
            self.readings.append(Clocks(_own_seconds(self.pid) + children, children, began - self._own_time))
            os.kill(self.pid, signal.SIGUSR1)  # It starts or stops the profiler.
        step = self._steps[self._done]
        for message in messages:
            wanted = self._due_results.pop(message.get("tool_call_id"), "")
            if wanted and wanted not in str(message["content"]):
                raise AssertionError(f"A result lacks {wanted!r}: {message['content']!r:.500}")
        expect(f"presence of {step.needs!r}", step.needs in data, True)
        expect(f"presence of {step.lacks!r}", bool(step.lacks) and step.lacks in data, False)
        if self._unseen in data:
            self._unseen = ""
        self._done += 1
        if not step.tool:
            return step.says
        self._due_results[f"call_{self._done}"] = step.returns
        return ToolCall(f"call_{self._done}", step.tool, step.arguments)

    def check_finished(self):
        """Raise `AssertionError` unless the whole script was played as it should be."""
        if self.problem:
            raise AssertionError(self.problem)
        expect("number of requests", self._done, len(self._steps))
        expect("calls without a result", list(self._due_results), [])
        expect("text that no request had", self._unseen, "")
