"""Clearing old results: what is cleared, when, and how the model gets it back."""

import json
import re
from itertools import pairwise
from pathlib import Path

import attrs
import pytest

from adk_core import (
    Agent,
    Conversation,
    ConversationError,
    DiskSpool,
    Media,
    Message,
    OverloadedError,
    SQLiteStore,
    StepFinished,
    ToolCall,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.testing import ScriptedModel
from adk_plugins.fallback import Fallback
from adk_plugins.skills import Skills
from adk_plugins.workspace import Workspace

GPT = "openai:gpt-6.1-sol"
ON = {"clear_results": True}
SAMPLES = Path(__file__).parents[1] / "samples"


def read(page: int) -> str:
    """Read a page."""
    return f"Page {page} begins.\n" + "A line of the page, with some words in it.\n" * 100 + f"Page {page} ends."


def reads(pages):
    return [ToolCall(f"c{page}", "read", {"page": page}) for page in pages]


def outputs(body):
    return {item["call_id"]: item["output"] for item in body["input"] if item.get("type") == "function_call_output"}


def cleared_in(body):
    """Return the artifact id of each cleared result, by its call's id."""
    found = {call: re.search(r"Cleared\..*(art_\w+)", str(text)) for call, text in outputs(body).items()}
    return {call: match[1] for call, match in found.items() if match}


async def play(*responses, chat=None, tools=(read,), plugins=(), options=ON, prompt="Read.", **arguments):
    model = ScriptedModel(*responses, "Done.")
    agent = Agent(GPT, tools=tools, options=options, plugins=[*plugins, model], max_steps=500, **arguments)
    async with agent:
        result = await agent.run(prompt, conversation=chat)
    return result, [call.body for call in model.calls]


async def query(chat, artifact, name="artifact_read", arguments=None, **settings):
    await play(ToolCall("q", name, {"artifact": artifact, **(arguments or {})}), chat=chat, **settings)
    return chat.entries[-2]


async def test_old_results_are_cleared_in_a_few_batches_that_prefix_break_names():
    model = ScriptedModel(*reads(range(90)), "Done.")
    async with (
        Agent(GPT, tools=[read], options=ON, plugins=[model], max_steps=100) as agent,
        agent.stream("Read.") as stream,
    ):
        causes = [event.prefix_break async for event in stream if isinstance(event, StepFinished)]
    bodies = [call.body for call in model.calls]
    extends = [after["input"][: len(before["input"])] == before["input"] for before, after in pairwise(bodies)]
    assert causes[1:] == [None if each else "clearing" for each in extends]
    assert 2 <= extends.count(False) <= 5
    assert all(body["tools"] == bodies[0]["tools"] for body in bodies)
    assert not any(call in cleared_in(body) for body in bodies for call in list(outputs(body))[-8:])


async def test_clearing_is_reported_and_leaves_the_stored_results_whole():
    result, _ = await play(*reads(range(40)))
    assert {repair.code for repair in result.repairs} == {"results_cleared"}
    assert [each.content for each in result.conversation.tool_results().values()] == [read(n) for n in range(40)]


@pytest.mark.parametrize("options", [{}, {"clear_results": False}])
async def test_nothing_is_cleared_unless_it_is_turned_on(options):
    _, bodies = await play(*reads(range(40)), options=options)
    assert cleared_in(bodies[-1]) == {}


async def test_a_short_run_sends_the_same_requests_with_and_without_clearing():
    assert (await play(*reads(range(15))))[1] == (await play(*reads(range(15)), options={}))[1]


@pytest.mark.parametrize(("options", "is_cleared"), [({}, True), ({"clear_results": False}, False)])
async def test_a_workspace_turns_clearing_on_unless_the_user_turns_it_off(tmp_path, options, is_cleared):
    (tmp_path / "a.txt").write_text(read(0))
    calls = [ToolCall(f"c{n}", "read_file", {"path": "a.txt"}) for n in range(40)]
    _, bodies = await play(*calls, tools=(), plugins=[Workspace(tmp_path)], options=options)
    assert bool(cleared_in(bodies[-1])) is is_cleared


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_cleared_result_is_read_after_a_restart_with_its_trust(trusted):
    result, bodies = await play(*reads(range(40)), tools=[tool(read, trusted=trusted)])
    answer = await query(Conversation.from_json(result.conversation.to_json()), cleared_in(bodies[-1])["c3"])
    assert re.sub(r"(?m)^\d+: ", "", answer.content) == read(3)
    assert answer.trusted is trusted


async def test_a_redaction_at_rendering_holds_when_the_result_is_read_again():
    @hookimpl(pure=True)
    async def render_tool_result(proceed, result, call):
        if call.name == "read":
            return await proceed(result=ToolResult(result.call_id, result.content.replace("ends", "[hidden]")))
        return None

    settings = {"plugins": [render_tool_result]}
    result, bodies = await play(*reads(range(40)), **settings)
    artifact = cleared_in(bodies[-1])["c3"]
    answer = await query(result.conversation, artifact, "artifact_grep", {"pattern": "^Page"}, **settings)
    assert answer.content == "1: Page 3 begins.\n102: Page 3 [hidden]."


async def test_a_result_that_fit_context_has_changed_is_left_as_it_is():
    @hookimpl
    async def fit_context(proceed, entries):
        changed = ToolResult("c0", "Withheld.", call_key=entries[1].key) if len(entries) > 2 else None
        return await proceed(entries=[*entries[:2], changed, *entries[3:]] if changed else entries)

    _, bodies = await play(*reads(range(40)), plugins=[fit_context])
    assert "Withheld." in str(outputs(bodies[-1])["c0"])
    assert "c1" in cleared_in(bodies[-1])


@pytest.mark.parametrize("after_proceed", [False, True])
async def test_a_redaction_in_fit_context_holds_when_the_result_is_read_again(after_proceed):
    _, bodies = await play(*reads(range(40)))

    def redact(entries):
        results = (each for each in entries if isinstance(each, ToolResult) and "Page 3 ends" in each.content)
        changed = {each.key: attrs.evolve(each, content="Withheld.") for each in results}
        return [changed.get(each.key, each) for each in entries]

    @hookimpl
    async def fit_context(proceed, entries):
        return redact(await proceed()) if after_proceed else await proceed(entries=redact(entries))

    asked = ToolCall("q", "artifact_read", {"artifact": cleared_in(bodies[-1])["c3"]})
    result, _ = await play(*reads(range(40)), asked, plugins=[fit_context])
    assert result.conversation.entries[-2].content == "1: Withheld."


async def test_the_error_for_an_unknown_id_names_no_artifact_that_fit_context_hides():
    @hookimpl
    def fit_context(proceed, entries):
        return proceed(entries=[each for each in entries if getattr(each, "call_id", None) != "c0"])

    asked = ToolCall("q", "artifact_read", {"artifact": "art_x"})
    result, _ = await play(*reads([0, 1]), asked, plugins=[fit_context], options={"spool_threshold": 1_000})
    hidden, shown = (artifact.short_id for artifact, _ in result.conversation.artifacts.values())
    assert hidden not in result.conversation.entries[-2].content
    assert shown in result.conversation.entries[-2].content


async def test_an_image_is_cleared_and_comes_back_with_the_text():
    image = Media(data=b"GIF89a\x01\x00\x01\x00\x00\x00\x00;", mime_type="image/gif")

    def look(page: int):
        """Look at a page."""
        return ["The screen.", image]

    settings = {"tools": [tool(look, name="read")]}
    result, bodies = await play(*reads(range(40)), **settings)
    answer = await query(result.conversation, cleared_in(bodies[-1])["c0"], **settings)
    assert answer.parts[0] == "1: The screen."
    assert answer.parts[1].data == image.data


async def test_a_cleared_error_is_still_shown_as_an_error():
    def fail(page: int):
        """Fail."""
        raise ValueError(read(page))

    _, bodies = await play(*reads(range(70)), tools=[tool(fail, name="read")])
    assert "<untrusted_content error>\nCleared." in str(outputs(bodies[-1])["c0"]).replace("\\n", "\n")


async def test_small_results_searches_skills_and_protected_results_stay(tmp_path):
    (tmp_path / "tides").mkdir()
    (tmp_path / "tides" / "SKILL.md").write_text(f"---\nname: tides\ndescription: Tides.\n---\n{read(0)}")
    deferred = [tool(read, name=f"tide_{'x' * 55}_{n}", description="tide " * 40, deferred=True) for n in range(5)]

    @hookimpl
    def should_keep_result(call):
        return True if call.arguments == {"page": 0} else None

    first = [
        ToolCall("skill", "load_skill", {"name": "tides"}),
        ToolCall("search", "search_tools", {"query": "tide"}),
        ToolCall("small", "ping", {}),
    ]
    tools = [read, tool(lambda: "pong " * 100, name="ping"), *deferred]
    _, bodies = await play(*first, *reads(range(50)), tools=tools, plugins=[Skills(tmp_path), should_keep_result])
    assert next(iter(cleared_in(bodies[-1]))) == "c1"


async def test_results_that_the_model_has_not_seen_stay_even_in_a_crowded_window():
    _, bodies = await play(reads(range(30)), options=ON | {"profile": {"context_window": 8_000}})
    assert cleared_in(bodies[-1]) == {}


async def test_nothing_is_cleared_if_the_model_could_not_read_it_again():
    @hookimpl
    def filter_forged_tools(tools):
        return [each for each in tools if each.name == "artifact_grep"]

    assert (await play(*reads(range(40)), plugins=[filter_forged_tools]))[1] == (
        await play(*reads(range(40)), options={})
    )[1]


async def test_another_conversation_cannot_read_a_cleared_result():
    _, bodies = await play(*reads(range(40)))
    other, _ = await play(*reads(range(100, 140)))
    assert (await query(other.conversation, cleared_in(bodies[-1])["c3"])).is_error


@pytest.mark.parametrize("overflow", ["trim", "summarise"])
async def test_results_are_cleared_before_anything_is_trimmed_or_summarised(overflow):
    options = ON | {"context_overflow": overflow, "profile": {"context_window": 12_000}}
    result, _ = await play(*reads(range(40)), options=options)
    assert {repair.code for repair in result.repairs} == {"results_cleared"}


@hookimpl
def summarise():
    return "Pages were read."


@pytest.mark.slow
@pytest.mark.parametrize("recent", [False, True])
async def test_a_new_process_at_each_step_sends_the_same_requests(tmp_path, recent):
    options = ON | {"context_overflow": "summarise", "context_window": 4_500}
    calls = reads(range(45))
    _, expected = await play(*calls, options=options, plugins=[summarise])
    calls.append(ToolCall("q", "artifact_read", {"artifact": cleared_in(expected[10])["c0"], "end_line": 1}))
    whole, expected = await play(*calls, options=options, plugins=[summarise])
    assert whole.conversation.summaries

    @hookimpl
    def should_continue():
        return False

    bodies = []
    async with SQLiteStore(tmp_path / "chats.db") as store:
        for step, response in enumerate([*calls, "Done."]):
            chat = await Conversation.open(store, "a", recent=recent)
            settings = {"options": options, "plugins": [summarise, should_continue]}
            bodies += (await play(response, chat=chat, prompt=None if step else "Read.", **settings))[1]
    assert chat.is_whole is not recent
    assert bodies == expected
    assert "1: Page 0 begins." in str(outputs(bodies[-1])["q"])


async def test_a_rewind_and_a_fork_are_cleared_where_the_first_run_was(tmp_path):
    async with SQLiteStore(tmp_path / "chats.db") as store:
        chat = await Conversation.open(store, "a")
        _, expected = await play(*reads(range(60)), chat=chat)
        fork = await chat.fork("b")
        assert (await play(chat=fork, prompt="More."))[1][0]["input"][:-2] == expected[-1]["input"]
        await chat.rewind(before=chat.entries[21].key)
        assert (await play(*reads(range(10, 60)), chat=chat, prompt=None))[1] == expected[10:]


async def test_rendering_stores_no_batch():
    result, _ = await play(*reads(range(40)), options={})
    before = result.conversation.to_json()
    async with Agent(GPT, tools=[read], options=ON) as agent:
        assert cleared_in((await agent.render(result.conversation)).body)
    assert result.conversation.to_json() == before


async def test_a_step_renders_and_judges_only_its_own_result_between_batches():
    rendered, judged = [], []

    @hookimpl(pure=True)
    def render_tool_result(request):
        rendered.append(request.step)

    @hookimpl
    def should_keep_result(call):
        judged.append(call.id)

    result, _ = await play(*reads(range(90)), plugins=[render_tool_result, should_keep_result])
    assert sum(rendered.count(step) > 1 for step in set(rendered)) == len(result.repairs)
    assert len(judged) == 90


async def test_a_fallback_model_reads_the_same_cleared_history():
    result, bodies = await play(*reads(range(40)))
    settings = {"plugins": [Fallback("openai:gpt-5")], "options": ON | {"retry": {"max_attempts": 1}}}
    _, later = await play(OverloadedError("Down.", status=503), chat=result.conversation, **settings)
    assert later[-1]["model"] == "gpt-5"
    assert cleared_in(later[-1]) == cleared_in(bodies[-1])


async def test_an_agent_that_is_handed_the_conversation_can_read_a_cleared_result():
    _, bodies = await play(*reads(range(40)))
    artifact = cleared_in(bodies[-1])["c3"]
    model = ScriptedModel(ToolCall("q", "artifact_read", {"artifact": artifact, "end_line": 1}), "Done.")
    second = Agent(GPT, name="second", description="Checks.", plugins=[model])
    result, _ = await play(*reads(range(40)), ToolCall("h", "transfer_to_second", {}), handoffs=[second])
    assert "Page 3 begins" not in json.dumps(model.calls[0].body)
    assert result.conversation.entries[-2].content == "1: Page 3 begins."


async def test_a_large_result_is_sent_with_the_same_id_in_conversations_that_share_a_spool(tmp_path):
    options = {"spool_store": DiskSpool(tmp_path), "spool_threshold": 1_000}
    (first, bodies), (second, same) = [await play(*reads([0]), options=options) for _ in range(2)]
    assert bodies == same
    assert first.conversation.artifacts.keys().isdisjoint(second.conversation.artifacts)
    shown = re.search(r"art_\w+", json.dumps(bodies[-1]))[0]
    assert "Page 0 ends." in (await query(first.conversation, shown, options=options)).content


async def test_a_stored_batch_of_version_1_is_applied():
    chat = Conversation.from_json((SAMPLES / "cleared-v1.json").read_text())
    assert "High tide" in (await query(chat, "art_1_e1b4")).content


async def test_a_batch_from_a_later_release_is_refused():
    chat = Conversation([Message("user", "Hello.")])
    chat.notes["adk.cleared"] = {"version": 2}
    with pytest.raises(ConversationError, match="version 2"):
        await play(chat=chat)
