import asyncio
import contextlib
import itertools
import json
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

from adk_core import Conversation, ToolCall, ToolResult
from adk_core.loop import account, approvals, model_call, tool_calls
from adk_core.loop.stream import steering
from adk_core.loop.stream.run_stream import RunStream
from adk_core.window import summaries
from adk_plugins.budget import Budget
from adk_plugins.guardrails import Guardrails
from tests import fakes
from tests.mixed import cast, user
from tests.mixed.trial import conversations


@pytest.mark.slow
def test_mixed_runs_lose_nothing_repeat_no_tool_and_send_nothing_that_is_refused():
    command = [sys.executable, "-m", "tests.mixed", "100", "0"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert counts["run"] == 100
    features = "cancel", "kill", "sent", "approved", "summary made", "result of: agent", "result of: transfer_to_agent"
    assert {*features, *(f"request: {wire}" for wire in fakes.NAMES)} <= set(counts)


async def nothing(*_, **__):
    pass


def wrap(patch, owner, name, wrapper):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))


def forget_messages(patch):
    patch.setattr(RunStream, "send", lambda *_: None)


def announce_what_is_not_stored(patch):
    async def record(_, request, entries):
        await request.hooks.on_entry(entry=entries[0])

    wrap(patch, steering, "store_entries", record)


def ignore_decisions(patch):
    wrap(patch, approvals, "apply_decisions", lambda decide, request, _, **named: decide(request, {}, **named))


def empty_results(patch):
    wrap(
        patch, tool_calls, "_store_result", lambda store, *given: store(*given[:2], attrs.evolve(given[2], content=""))
    )


def run_tools_twice(patch):
    async def twice(outcome, request, attempt):
        if attempt.call.name == "look":
            await request.hooks.call_tool(call=attempt.call)
        return await outcome(request, attempt)

    wrap(patch, tool_calls, "_call_tool", twice)


def ask_nobody(patch):
    wrap(patch, cast, "tool", lambda tool, function, **named: tool(function, **named | {"needs_approval": False}))


def forget_summaries(patch):
    async def forgetful(summarise, request, *given):
        await summarise(request, *given)
        request.conversation.summaries.clear()
        return False

    patch.setattr("adk_core.window.fit.summarise_more", lambda *given: forgetful(summaries.summarise_more, *given))


def charge_nothing_for_summaries(patch):
    wrap(patch, account.Account, "add_charge", lambda add, self, charge: self._payer or add(self, charge))


def charge_responses_twice(patch):
    wrap(patch, account.Account, "charge_response", lambda charge, *given: [charge(*given), charge(*given)])


def spend_without_limit(patch):
    patch.setattr(cast, "Budget", lambda tokens: Budget(tokens=100 * tokens))


def guard_nothing(patch):
    patch.setattr(cast, "Guardrails", lambda **_: Guardrails())


def save_no_results(patch):
    def save(original, chat):
        return nothing() if chat.entries and isinstance(chat.entries[-1], ToolResult | ToolCall) else original(chat)

    wrap(patch, Conversation, "save", save)


def change_bodies(patch, change):
    wrap(
        patch,
        model_call,
        "_encode_body",
        lambda encode, request, body: encode(request, json.loads(change(json.dumps(body)))),
    )


def give_calls_bad_ids(patch):
    change_bodies(patch, lambda text: text.replace("call_L", "call " + "L" * 70))


def garble_messages(patch):
    change_bodies(patch, lambda text: text.replace("Mind", "Never"))


def number_requests(patch):
    numbers = itertools.count()
    change_bodies(patch, lambda text: text.replace("Mind", f"{next(numbers)} Mind"))


def let_tools_go(patch):
    async def together(_, request, attempts):
        stray.extend(asyncio.create_task(tool_calls._run_one(request, attempt)) for attempt in attempts)
        return []

    async def work(self, label: str, size: int):
        self.notes.add("began", label)
        await asyncio.Event().wait()

    stray = []
    patch.setattr(cast.Cast, "work", work)
    patch.setattr(user, "PATIENCE", 0.2)
    wrap(patch, tool_calls, "_run_all", together)


def never_end(patch):
    patch.setattr(user, "PATIENCE", 0.01)
    patch.setattr(account.Account, "authorize_call", lambda *_: asyncio.Event().wait())


def stumble(patch):
    patch.setattr(account.Account, "authorize_call", lambda *_: {}["key"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (forget_messages, "message lost"),
        (announce_what_is_not_stored, "entry lost"),
        (ignore_decisions, "decision lost"),
        (empty_results, "result lost"),
        (run_tools_twice, "tool repeated"),
        (ask_nobody, "tool unapproved"),
        (forget_summaries, "summary lost or repeated"),
        (charge_nothing_for_summaries, "usage wrong"),
        (charge_responses_twice, "usage wrong"),
        (spend_without_limit, "budget passed by"),
        (guard_nothing, "guardrail passed by"),
        (save_no_results, "memory differs"),
        (give_calls_bad_ids, "invalid request"),
        (garble_messages, "unheard"),
        (number_requests, "request depends on the process"),
        (let_tools_go, "tool outlived its run"),
        (never_end, "hang"),
        (stumble, "unexpected error"),
    ],
)
def test_each_check_finds_a_planted_fault(monkeypatch, plant, check):
    plant(monkeypatch)
    with contextlib.closing(conversations(500, 0, fakes.violations, kill_share=0)) as played:
        assert any(check in notes.labels("fault") for _, notes in played)
