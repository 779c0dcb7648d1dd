"""Short forms of the scenarios `shared_agent` and `nested_teams`, and proof that their checks can fail."""

import asyncio
import contextlib
from collections import Counter

import attrs
import pytest

from adk_core import Agent, ProviderError, ToolResult, hookimpl, tool
from adk_plugins.budget import Budget
from adk_plugins.guardrails import Guardrails
from tests import fakes
from tests.mixed import nested_teams, shared_agent
from tests.mixed.scenario import reports

EVERY_WIRE = {f"request: {wire}" for wire in fakes.NAMES}


async def counts_without_faults(scenario, runs):
    counts = Counter()
    async for seed, report in reports(scenario.play, runs, 0):
        assert not report.faults, f"seed {seed}"
        counts.update(report.counts)
    return set(+counts)


async def test_users_of_one_agent_do_not_change_each_others_requests():
    seen = await counts_without_faults(shared_agent, 190)
    refusals = {f"refused: {kind}" for kind in ("refused file", "oversized file", "echo", "echo once", "full window")}
    assert EVERY_WIRE | refusals | {"turn: markers"} <= seen


@pytest.mark.slow
async def test_no_agent_of_a_nested_team_passes_an_outer_guard():
    seen = await counts_without_faults(nested_teams, 60)
    work = {"request at depth 2", "hand-off at depth 1", "parallel children", "request to a fallback", "approved"}
    guards = {"request with redacted text", "forbidden call", "hidden text", "ending: BudgetError"}
    assert EVERY_WIRE | work | guards | {"summary", "failure at depth 1"} <= seen


class NumbersRequests:
    """Carries state from one user's request to the next user's."""

    def __init__(self):
        self.count = 0

    @hookimpl
    def render_system_prompt(self):
        self.count += 1
        return f"This is request {self.count}."


class FailsAfterAnyFile:
    @hookimpl
    def on_request(self, request):
        if any(getattr(entry, "attachments", ()) for entry in request.conversation.entries):
            raise ProviderError("No files.")


class EmptiesResults:
    @hookimpl
    def prepare_entry(self, entry):
        is_from_tool = isinstance(entry, ToolResult) and "job-" in str(entry.content)
        return attrs.evolve(entry, content="", is_error=True) if is_from_tool else None


class CancelsTools:
    @hookimpl
    async def call_tool(self, call, proceed):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.005 if call.name == "look" else None):
                return await proceed()
        return ToolResult(call.id, "Cancelled.", is_error=True)


def agent_with(plugin_class):
    return lambda model, plugins, **arguments: Agent(model, plugins=[*plugins, plugin_class()], **arguments)


def guardrails_without(check):
    return lambda **checks: Guardrails(**checks | {check: lambda _: None})


PLANTED = {
    "request changed by another user": (shared_agent, "Agent", agent_with(NumbersRequests)),
    "chat ended by a file": (shared_agent, "Agent", agent_with(FailsAfterAnyFile)),
    "harmless chat failed": (shared_agent, "Agent", agent_with(FailsAfterAnyFile)),
    "redacted text sent": (nested_teams, "Redactor", nested_teams.SlowHooks),
    "blocked call ran": (nested_teams, "Guardrails", guardrails_without("tool_calls")),
    "hidden text shown": (nested_teams, "Guardrails", guardrails_without("text")),
    "budget passed": (nested_teams, "Budget", lambda tokens: Budget(tokens=100 * tokens)),
    "unapproved call ran": (nested_teams, "tool", lambda function, name, **_: tool(function, name=name)),
    "finished result lost": (nested_teams, "Agent", agent_with(EmptiesResults)),
    "call cancelled by another's failure": (nested_teams, "Agent", agent_with(CancelsTools)),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", PLANTED)
async def test_each_check_finds_a_planted_fault(monkeypatch, check):
    scenario, name, replacement = PLANTED[check]
    monkeypatch.setattr(scenario, name, replacement)
    async with contextlib.aclosing(reports(scenario.play, 190, 0)) as played:
        async for _, report in played:
            if check in dict(report.faults):
                return
    pytest.fail("The planted fault was not found.")
