"""Clearing old results loses no reasoning, whether or not the provider binds it to its prefix."""

import hashlib
import json
import re
from itertools import pairwise

import pytest

from adk_core import Agent, Generation, StepFinished, ToolCall, hookimpl, tool
from adk_core.battery import replayable_thought
from adk_core.testing import LoopbackServer, ScriptedModel, ServerReply
from tests.artifacts.context_editing import PLACEHOLDER, edited
from tests.artifacts.test_clearing import ON, cleared_in, play, read, reads


def results_in(body):
    return [block for turn in body["messages"] for block in turn["content"] if block["type"] == "tool_result"]


def cleared_ids(body):
    return [block["tool_use_id"] for block in results_in(edited(body)) if block["content"] == PLACEHOLDER]


class Claude:
    """Makes `calls`, signs each step's thinking over the request, and checks that all of it comes back intact."""

    def __init__(self, *calls, rejects_edits=False):
        self.calls, self.rejects_edits, self.bodies = calls, rejects_edits, []

    def sign(self, body, turns=None):
        return hashlib.sha1(json.dumps([body["tools"], body["messages"][:turns]]).encode()).hexdigest()

    def __call__(self, request):
        body = request.json
        if "context_management" in body:
            assert "context-management-2025-06-27" in request.headers["anthropic-beta"]
            if self.rejects_edits:
                return ServerReply(
                    {"error": {"message": "context_management: Extra inputs are not permitted"}}, status=400
                )
        for place, turn in enumerate(body["messages"]):
            if turn["role"] == "assistant":
                assert turn["content"][0].get("signature") == self.sign(body, place)
        step = len(self.bodies)
        self.bodies.append(body)
        last = {"type": "text", "text": "Done."}
        if step < len(self.calls):
            call = self.calls[step](body) if callable(self.calls[step]) else self.calls[step]
            last = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        content = [{"type": "thinking", "thinking": "Next.", "signature": self.sign(body)}, last]
        return ServerReply({"id": "m", "content": content, "stop_reason": "end_turn", "usage": {}})


async def run_claude(claude, *, plugins=(), **options):
    async with LoopbackServer(claude) as server:
        options |= ON | {"base_url": server.url, "api_key": "k", "stream": False}
        tools = [read, tool(lambda: "ok", name="ping"), tool(read, name="rules")]
        arguments = {"tools": tools, "options": options, "plugins": plugins, "max_steps": 200}
        async with Agent("anthropic:claude-sonnet-5-5", **arguments) as agent, agent.stream("Read.") as stream:
            causes = [event.prefix_break async for event in stream if isinstance(event, StepFinished)]
    return stream.result, causes


@pytest.mark.slow
@pytest.mark.parametrize("takes_late_tools", [True, False])
async def test_claudes_server_clears_in_batches_and_the_model_gets_a_result_back(takes_late_tools):
    def read_listed(body):
        return ToolCall("q", "artifact_read", {"artifact": re.search(r"art_\w+", str(results_in(body)[-1]))[0]})

    calls = [each for call in reads(range(45)) for each in (call, ToolCall(f"p{call.id}", "ping", {}))]
    claude = Claude(*calls, ToolCall("l", "artifact_list", {"containing": '"page": 3}'}), read_listed)
    result, causes = await run_claude(claude, profile={"takes_late_tools": takes_late_tools})
    changes = [cleared_ids(before) != cleared_ids(after) for before, after in pairwise(claude.bodies)]
    assert causes[1:] == ["clearing" if each else None for each in changes]
    assert 1 <= changes.count(True) <= 4
    assert "c3" in cleared_ids(claude.bodies[-1])
    assert result.conversation.entries[-3].content.endswith("102: Page 3 ends.")
    assert {repair.code for repair in result.repairs} == {"results_cleared"}


async def test_claudes_server_is_told_to_spare_a_protected_tool_after_the_users_edit_for_thinking():
    @hookimpl
    def should_keep_result(call):
        return call.name == "rules"

    rules = [ToolCall(name, "rules", {"page": 0}) for name in ("first", "last")]
    claude = Claude(rules[0], *reads(range(40)), rules[1])
    thinking = {"type": "clear_thinking_20251015", "keep": "all"}
    await run_claude(claude, plugins=[should_keep_result], context_management={"edits": [thinking]})
    assert claude.bodies[-1]["context_management"]["edits"][0] == thinking
    assert cleared_ids(claude.bodies[-1])[0] == "c0"
    assert cleared_ids(claude.bodies[-1]) == cleared_ids(claude.bodies[-2])


@pytest.mark.parametrize("after_proceed", [False, True])
async def test_a_result_that_fit_context_hides_is_not_listed(after_proceed):
    def hide(entries):
        return [each for each in entries if getattr(each, "call_id", None) != "c3"]

    @hookimpl
    async def fit_context(proceed, entries):
        return hide(await proceed()) if after_proceed else await proceed(entries=hide(entries))

    result, _ = await run_claude(Claude(*reads(range(45)), ToolCall("l", "artifact_list", {})), plugins=[fit_context])
    listed = re.findall(r'"page": ?(\d+)', result.conversation.entries[-3].content)
    assert listed[-4:] == ["4", "2", "1", "0"]


async def test_what_claudes_server_clears_does_not_count_toward_the_window():
    claude = Claude(*reads(range(30)))
    result, _ = await run_claude(claude, context_overflow="summarise", context_window=12_000)
    assert {repair.code for repair in result.repairs} == {"results_cleared"}


async def test_a_server_that_rejects_the_edit_gets_whole_results_and_all_reasoning():
    claude = Claude(*reads(range(40)), rejects_edits=True)
    result, _ = await run_claude(claude)
    assert result.text == "Done."
    assert "clearing_skipped" in {repair.code for repair in result.repairs}


async def test_a_model_with_bound_reasoning_and_no_editing_gets_whole_results_and_a_repair_says_so():
    model = ScriptedModel(*reads(range(40)), "Done.")
    arguments = {"tools": [read], "options": ON | {"region": "us-east-1"}, "plugins": [model], "max_steps": 50}
    async with Agent("bedrock:us.anthropic.claude-sonnet-5-5", **arguments) as agent:
        result = await agent.run("Read.")
    assert "Page 0 ends." in json.dumps(model.calls[-1].body)
    assert [repair.code for repair in result.repairs] == ["clearing_skipped"]


async def test_reasoning_that_is_not_bound_is_still_replayed_after_each_batch():
    def thinking(call):
        item = {"type": "reasoning", "id": f"rs_{call.id}", "summary": [], "encrypted_content": "x"}
        call = ToolCall(call.id, call.name, call.arguments, provider_data={"openai-responses": {"id": f"fc_{call.id}"}})
        return lambda request: Generation([replayable_thought(request, "", item, followed_by=f"fc_{call.id}"), call])

    _, bodies = await play(*map(thinking, reads(range(60))), options=ON | {"reasoning_replay": "encrypted"})
    assert cleared_in(bodies[-1])
    assert [sum(item.get("type") == "reasoning" for item in body["input"]) for body in bodies] == list(range(61))
