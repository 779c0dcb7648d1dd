"""One prompt, many steps and a small window, in a process that is killed again and again.

It fails unless each request is valid, fits the window and holds the task, and each summary is made once. With
enough steps to tell, it also fails if a late step takes over 1.5 times the CPU of an early one.

The run uses loopback HTTP and a `SQLiteStore`, and gets SIGKILL during and just after summaries and responses. Requests
are measured with the tokeniser `pieces`.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from adk_core import Agent, Conversation, SQLiteStore, ToolCall, ToolResult, hookimpl, tool
from adk_core.testing import LoopbackServer
from tests import fakes
from tests.benchmarks import page
from tests.benchmarks.isolation import ENVIRONMENT, isolate
from tests.benchmarks.processes import ROOT
from tests.benchmarks.tokenising import count_pieces

WINDOW = 16_000
TASK = "Read the logbook of the Marigold to its last page."
MOMENTS = ("during a summary", "just after a summary", "during a response", "while a response is stored")
MOST_GROWTH = 1.5
_STEPS_TO_TELL = 500
_PAGE = re.compile(r"Page (\d+):")
_SUMMARY = re.compile(r"Read up to (\d+)\.")


@tool(idempotent=True)
async def read_page(number: int) -> str:
    """Read a page of the logbook."""
    lines = 700 if number % 97 == 50 else random.Random(number).choice((1, 5, 20, 60))
    return f"Page {number}:\n" + "Calm seas, wind from the north.\n" * lines


async def _work(wire, url, path):
    """Carries the run on, and prints the CPU that the process has used by each result."""

    @hookimpl
    def on_entry(entry):
        if isinstance(entry, ToolResult):
            print(time.process_time(), flush=True)

    fake = fakes.load(wire)
    options = {"base_url": url, "api_key": fakes.KEY, "context_window": WINDOW, "context_overflow": "summarise"}
    agent = Agent(fake.MODEL, tools=[read_page], plugins=[on_entry], options=fake.OPTIONS | options, max_steps=10**6)
    async with agent, SQLiteStore(path) as store:
        chat = await Conversation.open(store, "trial")
        await agent.run_tools(chat)  # the call that a kill has left without its result
        result = await agent.run(None if chat.entries else TASK, conversation=chat)
    assert result.text == "Done."
    assert not {"summary_failed", "context_trimmed"} & {repair.code for repair in result.repairs}, result.repairs


def _strings(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
    elif isinstance(value, str):
        yield value


class Provider:
    """It has no memory of the run: the next page follows from the request alone."""

    def __init__(self, fake, steps, kills):
        self.fake = fake
        self.steps = steps
        self.due = [(steps * (kill + 1) // (kills + 2), MOMENTS[kill % len(MOMENTS)]) for kill in range(kills)]
        self.worker = None
        self.faults = []
        self.summaries = []
        self.largest = 0
        self._follows_summary = False
        self._doomed = None

    async def __call__(self, request):
        body = request.json
        text = "\n".join(_strings(body))
        tokens = count_pieces(text)
        self.largest = max(self.largest, tokens)
        pages = [int(number) for number in _PAGE.findall(text)]
        first = max((int(number) + 1 for number in _SUMMARY.findall(text)), default=0)
        rules = {
            "it holds the task": TASK in text,
            "it fits the window": tokens <= WINDOW,
            "the summary and the pages join up": pages == list(range(first, first + len(pages))),
        }
        broken = [*self.fake.problems(body), *(rule for rule, holds in rules.items() if not holds)]
        number = first + len(pages)
        self.faults += [f"Before page {number}, not so: {rule}" for rule in broken]
        is_summary = "Write a summary of this conversation" in text
        if await self._kills(number, is_summary):
            return self.fake.failure("overload")
        self._follows_summary = is_summary
        if is_summary:
            self.summaries.append(f"Read up to {number - 1}." + " Nothing but calm seas." * 60)
            parts = [self.summaries[-1]]
        else:
            call = ToolCall(f"call_{number}", "read_page", {"number": number})
            parts = [fakes.Signed(f"sealed-{number}", "On we go."), call if number < self.steps else "Done."]
        return self._reply(parts, tokens)

    def _reply(self, parts, tokens):
        """The fakes tell of a fixed usage, and the kit is to hear this request's."""
        reply = self.fake.reply(*parts, stream=True)
        if reply.content_type != "text/event-stream":
            return self.fake.reply(*parts, stream=True, usage={"inputTokens": tokens, "outputTokens": 8})
        body, found = re.subn(
            rb'("(?:input_tokens|prompt_tokens|promptTokenCount)": )\d+', rb"\g<1>%d" % tokens, reply.body
        )
        assert found
        return type(reply)(body, content_type=reply.content_type)

    async def _kills(self, number, is_summary):
        if self._doomed is self.worker:
            return True
        if not self.due or number < self.due[0][0]:
            return False
        moment = self.due[0][1]
        if is_summary != (moment == MOMENTS[0]) or (moment == MOMENTS[1] and not self._follows_summary):
            return False
        del self.due[0]
        self._doomed = self.worker
        delay = random.Random(number).uniform(0.001, 0.008) if moment == MOMENTS[3] else 0
        asyncio.get_running_loop().call_later(delay, self.worker.kill)
        return not delay


async def trial(wire, steps, kills, watch=None):
    """The row of the table, and what went wrong. `watch` sees each request's body."""
    provider = Provider(fakes.load(wire), steps, kills)
    seconds = []
    ends = []

    def respond(request):
        server.requests.clear()
        if watch:
            watch(request.json)
        return provider(request)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trial.db")
        async with LoopbackServer(respond) as server:
            while not ends or ends[-1] < 0:
                command = [sys.executable, "-m", __spec__.name, "--work", json.dumps([wire, server.url, str(path)])]
                provider.worker = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=ENVIRONMENT, stdout=-1)
                try:
                    used = list(map(float, (await provider.worker.communicate())[0].split()))
                finally:
                    if provider.worker.returncode is None:
                        with contextlib.suppress(ProcessLookupError):
                            provider.worker.kill()
                seconds += [after - before for before, after in itertools.pairwise(used)]
                ends.append(provider.worker.returncode)
        async with SQLiteStore(path) as store:
            chat = await Conversation.open(store, "trial")
    early = statistics.mean(seconds[: len(seconds) // 5] or [0])
    late = statistics.mean(seconds[-(len(seconds) // 5) :] or [0])
    asked = [entry.arguments["number"] for entry in chat.entries if isinstance(entry, ToolCall)]
    results = [entry for entry in chat.entries if isinstance(entry, ToolResult) and not entry.is_error]
    rules = {
        "each kill happened, and then the run ended": ends == [-9] * kills + [0],
        "each page was read once": asked == list(range(steps)) and len(results) == steps,
        "each summary that was made is stored": provider.summaries == [summary.text for summary in chat.summaries],
        "no summary was made twice": 0 < len(set(provider.summaries)) == len(provider.summaries),
        "a step's CPU stays flat": steps < _STEPS_TO_TELL or late <= MOST_GROWTH * early,
    }
    faults = provider.faults + [f"Not so: {rule}" for rule, holds in rules.items() if not holds]
    figures = [len(ends) - 1, len(chat.summaries), f"{provider.largest:,}", f"{early * 1e3:.1f}", f"{late * 1e3:.1f}"]
    return [f"`{provider.fake.MODEL.partition(':')[0]}`", *map(str, figures)], faults


def summarise_rows(rows):
    """Return a sentence with the range of each figure over the wires."""
    _, *columns = zip(*rows, strict=True)
    kills, summaries, largest, early, late = map(page.span, columns)
    return (
        f"With {kills} kills and {summaries} summaries on each wire, the largest request had {largest} tokens. "
        f"A step took {early} ms of CPU in the first fifth, and {late} ms in the last."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wires", nargs="+", choices=fakes.NAMES, default=fakes.NAMES)
    parser.add_argument("--steps", type=int, default=1_000)
    parser.add_argument("--kills", type=int, default=8)
    parser.add_argument("--write", nargs="?", const=page.PAGE, type=Path, metavar="PAGE")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    isolate()
    if arguments.work:
        return asyncio.run(_work(*arguments.work))
    trials = [asyncio.run(trial(wire, arguments.steps, arguments.kills)) for wire in arguments.wires]
    head = ["Wire", "Kills", "Summaries", "Largest request", "CPU ms a step, first fifth", "Last fifth"]
    rows = [row for row, _ in trials]
    page.show_details(head, rows, labels=1)
    page.publish("endurance", summarise_rows(rows), arguments.write)
    return "\n".join(f"{row[0]}: {fault}" for row, faults in trials for fault in faults[:10]) or None


if __name__ == "__main__":
    sys.exit(main())
