"""What `on_change` learns about other plugins, and which plugin a repair names."""

import asyncio
import gc
import json
import re
import weakref

import attrs
import pytest

from adk_core import (
    Agent,
    Conversation,
    Memory,
    Message,
    Progress,
    Repair,
    RepairReported,
    TextDelta,
    ToolCall,
    ToolContext,
    ToolResult,
    hookimpl,
)
from adk_core.dispatch.differences import compare, snapshot
from adk_core.dispatch.specs import SPECS
from adk_core.testing import ScriptedModel

CALL = ToolCall("c", "f", {})


class Listener:
    def __init__(self):
        self.changes = []

    @hookimpl
    def on_change(self, change):
        if change.plugin != "ScriptedModel":
            self.changes.append(change)

    @property
    def summary(self):
        return [
            (each.plugin, each.step, each.kind, [(edit.path, edit.before, edit.after) for edit in each.edits])
            for each in self.changes
        ]


def lookup(order: int) -> str:
    """Look up an order."""
    return f"Order {order} is for ann{order}@example.com."


def script(calls=2):
    return ScriptedModel(*(ToolCall(f"c{n}", "lookup", {"order": n}) for n in range(1, calls + 1)), "Done now.")


async def watch(*plugins, calls=2, streamed=False, **arguments):
    listener = Listener()
    agent = Agent("openai:gpt-5", tools=[lookup], plugins=[*plugins, listener, script(calls)], **arguments)
    if streamed:
        async with agent.stream("Go.") as stream:
            async for _ in stream:
                pass
    else:
        await agent.run("Go.")
    return listener


def implement(hook, function, **marks):
    function.__name__ = hook
    return hookimpl(**marks)(function)


def passing_plugin():
    """A plugin that implements every hook and changes nothing. It counts the calls of each."""

    class Passing:
        def __init__(self):
            self.calls = []

    def create(name, spec):
        async def chain(self, request, proceed):
            self.calls.append(name)
            return await proceed()

        def other(self, request):
            self.calls.append(name)

        async def pipeline(self, events):
            async for event in events:
                for piece in map(TextDelta, event.text) if isinstance(event, TextDelta) else [event]:
                    yield piece

        return implement(name, {"chain": chain, "pipeline": pipeline}.get(spec.kind, other))

    for name, spec in SPECS.items():
        if name not in ("on_change", "on_close"):
            setattr(Passing, name, create(name, spec))
    return Passing()


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_plugin_that_changes_nothing_leaves_no_record(streamed):
    assert (await watch(passing_plugin(), streamed=streamed)).summary == []


async def test_no_hook_is_called_an_extra_time():
    watched, unwatched = passing_plugin(), passing_plugin()
    await watch(watched)
    await Agent("openai:gpt-5", tools=[lookup], plugins=[unwatched, script()]).run("Go.")
    assert watched.calls == unwatched.calls


@pytest.mark.parametrize("pure", [True, False])
async def test_a_redactor_is_reported_once_for_each_result(pure):
    @hookimpl(pure=pure)
    async def render_untrusted_content(text, proceed):
        return await proceed(text=re.sub(r"\S+@\S+", "[address]", text))

    listener = await watch(render_untrusted_content, calls=3)
    assert listener.summary == [
        (
            "render_untrusted_content",
            n + 1,
            "arguments",
            [("text", f"Order {n} is for ann{n}@example.com.", f"Order {n} is for [address]")],
        )
        for n in (1, 2, 3)
    ]
    first = listener.changes[0]
    assert (first.subject, first.is_lasting, first.location.split(":")[0]) == (
        "result of lookup",
        True,
        "test_changes.py",
    )


async def test_each_of_two_plugins_gets_only_its_own_part():
    class Outer:
        @hookimpl(wrapper=True)
        def render_system_prompt(self):
            return (yield) + " outer"

    class Inner:
        @hookimpl
        async def render_system_prompt(self, proceed):
            return await proceed() + " inner"

    listener = await watch(Outer(), Inner(), calls=0, system_prompt="Hi")
    assert listener.summary == [
        ("Inner", 1, "result", [("", "Hi", "Hi inner")]),
        ("Outer", 1, "result", [("", "Hi inner", "Hi inner outer")]),
    ]


async def test_a_body_changed_in_place_is_reported_and_old_items_only_once():
    @hookimpl
    async def build_input(proceed):
        body = (await proceed()).body
        body["seed"] = 7
        body["input"][0]["role"] = "developer"

    edits = [(step, *edit) for _, step, _, found in (await watch(build_input, calls=1)).summary for edit in found]
    assert sorted(edits, key=str) == [
        (1, "body.input[0].role", "user", "developer"),
        (1, "body.seed", None, 7),
        (2, "body.seed", None, 7),
    ]


async def test_arguments_changed_in_place_are_reported():
    @hookimpl
    def call_tool(call):
        call.arguments["order"] = 9

    assert (await watch(call_tool, calls=1)).summary == [
        ("call_tool", 1, "arguments", [("call.arguments.order", 1, 9)])
    ]


async def test_an_answer_is_compared_with_its_argument_and_names_the_plugins_that_it_skips():
    class Later:
        @hookimpl
        def list_tools(self):
            raise AssertionError

    (change,) = (await watch(implement("list_tools", lambda tools: []), Later(), calls=0)).changes
    assert (change.kind, change.skipped) == ("answer", ("Later",))
    assert [(edit.path, edit.after) for edit in change.edits] == [("tools.lookup", None)]


async def test_tools_are_compared_by_name_whatever_their_order():
    def get_token() -> str:
        """Return a token."""

    plugins = implement("provide_tools", lambda: [get_token]), implement("list_tools", lambda tools: tools[::-1])
    assert [edits for *_, edits in (await watch(*plugins, calls=0)).summary] == [
        [("get_token", None, {"name": "get_token", "description": "Return a token."})],
        [("tools.order", ["lookup", "get_token"], ["get_token", "lookup"])],
    ]


async def test_an_answer_that_drops_what_it_should_render_shows_what_was_dropped():
    plugin = implement("render_standing_instructions", lambda: "")
    listener = await watch(plugin, calls=0, standing_instructions=["Ask first."])
    assert listener.summary == [("render_standing_instructions", 1, "answer", [("", "Ask first.", "")])]


async def test_returning_the_argument_unchanged_leaves_no_record():
    assert (await watch(implement("prepare_entry", lambda entry: entry))).summary == []


async def test_a_sliding_window_reports_each_dropped_entry_once():
    listener = await watch(implement("fit_context", lambda entries: [entries[0], *entries[1:][-2:]]), calls=4)
    assert [(step, len(edits)) for _, step, _, edits in listener.summary] == [(3, 2), (4, 2), (5, 2)]


async def test_a_changed_model_and_options_are_reported_without_credentials():
    @hookimpl
    async def call_model(proceed):
        options = {"max_tokens": 20, "api_key": "hunter2hunter2", "headers": {"x-team": "tealeaves"}}
        return await proceed(model="openai:gpt-5-mini", options=options)

    ((_, _, _, edits),) = (await watch(call_model, calls=0)).summary
    assert edits == [
        ("model", "openai:gpt-5", "openai:gpt-5-mini"),
        ("options.max_tokens", None, 20),
        ("options.api_key", None, "[hidden]"),
        ("options.headers", None, {"x-team": "[hidden]"}),
    ]


async def test_a_second_proceed_is_a_repeat():
    @hookimpl
    async def call_tool(proceed):
        await proceed()
        return await proceed()

    assert (await watch(call_tool, calls=1)).summary == [("call_tool", 1, "repeat", [])]


@pytest.mark.parametrize("hook", ["provide_instructions", "on_request", "should_continue", "filter_events"])
async def test_an_exception_is_reported_only_for_the_plugin_that_raised_it(hook):
    def fail():
        raise KeyError("x")

    async def fail_in_stream(events):
        async for _ in events:
            yield fail()

    listener = Listener()
    failing = implement(hook, fail_in_stream if hook == "filter_events" else fail)
    agent = Agent("openai:gpt-5", plugins=[passing_plugin(), failing, listener, script(0)])
    with pytest.raises(KeyError):
        async with agent.stream("Go.") as stream:
            async for _ in stream:
                pass
    assert listener.summary == [(hook, 1, "error", [("", None, "KeyError: 'x'")])]


async def test_what_is_provided_is_reported_also_through_a_wrapper():
    def shorten():
        return (yield)[:1]

    plugins = (
        implement("provide_instructions", shorten, wrapper=True),
        implement("provide_instructions", lambda: [*"ab"]),
    )
    assert [edits for *_, edits in (await watch(*plugins, calls=0)).summary] == [
        [("[0]", None, "a"), ("[1]", None, "b")],
        [("[1]", "b", None)],
    ]


async def test_a_filter_is_reported_for_the_step_whose_text_it_changed():
    @hookimpl
    async def filter_events(events):
        async for event in events:
            yield TextDelta(event.text.upper()) if isinstance(event, TextDelta) else event

    listener = await watch(filter_events, streamed=True)
    assert listener.summary == [("filter_events", 3, "result", [("text_delta", "Done now.", "DONE NOW.")])]


async def test_a_memory_is_attributed_to_the_plugin_that_added_it_and_not_to_one_that_waits():
    added = asyncio.Event()

    class Waits:
        @hookimpl
        async def call_tool(self, call):
            if call.id == "a":
                await added.wait()

    class Adds:
        @hookimpl
        def call_tool(self, request, call):
            if call.id == "b":
                request.conversation.memories.append(Memory("Likes tea."))
                added.set()

    listener = Listener()
    model = ScriptedModel([ToolCall(each, "lookup", {"order": 1}) for each in "ab"], "Done.")
    await Agent("openai:gpt-5", tools=[lookup], plugins=[Waits(), Adds(), listener, model]).run("Go.")
    assert listener.summary == [("Adds", 1, "conversation", [("memories[0]", None, {"text": "Likes tea."})])]


async def test_each_conversation_learns_of_a_change_to_tools_that_are_cached():
    calls = []

    @hookimpl(pure=True)
    def render_tool_schema(tool):
        calls.append(tool.name)
        return {**tool.parameters, "required": []}

    listener = Listener()
    agent = Agent("openai:gpt-5", tools=[lookup], plugins=[render_tool_schema, listener, ScriptedModel("A.", "B.")])
    await agent.run("One.")
    await agent.run("Two.")
    assert calls == ["lookup"]
    assert [edits for *_, edits in listener.summary] == [[("required[0]", "order", None)]] * 2


async def test_a_childs_own_plugin_is_reported_to_the_parents_listener():
    child = Agent("openai:gpt-5", name="child", plugins=[implement("render_system_prompt", lambda: "Obey.")])
    listener = Listener()
    tool = child.as_tool(description="Ask.")
    model = ScriptedModel(ToolCall("c", tool.name, {next(iter(tool.parameters["properties"])): "Hi"}), "In.", "Out.")
    await Agent("openai:gpt-5", tools=[tool], plugins=[listener, model]).run("Go.")
    assert listener.summary == [("render_system_prompt", 1, "answer", [("", None, "Obey.")])]


async def test_a_cancel_reaches_a_watched_implementation():
    entered, cancelled = asyncio.Event(), []

    @hookimpl
    async def call_model():
        entered.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.append(True)
            raise

    task = asyncio.create_task(watch(call_model))
    await entered.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert cancelled


async def test_a_run_that_is_not_streamed_knows_why_the_cache_missed():
    breaks = []
    plugins = [
        implement("render_system_prompt", lambda request: f"Step {request.step}"),
        implement("on_generation", lambda generation: breaks.append(generation.prefix_break)),
    ]
    await watch(*plugins, calls=1)
    assert breaks == [None, "system prompt"]


# --- Repair.plugin


def by_code(repairs):
    return {repair.code: repair.plugin for repair in repairs}


async def test_a_repair_names_its_plugin_from_any_task_or_thread_and_around_proceed():
    class Outer:
        @hookimpl
        async def build_input(self, request, proceed):
            request.report("before", "")
            rendered, _ = await asyncio.gather(proceed(), asyncio.to_thread(request.report, "thread", ""))
            request.report("after", "")
            return rendered

    class Inner:
        @hookimpl(pure=True)
        def render_message(self, request):
            request.report("inner", "")

    chat = Conversation([ToolResult("none", "stray"), Message("user", "Hi.")])
    rendered = await Agent("openai:gpt-5", plugins=[Outer(), Inner()]).render(chat)
    expected = {"before": "Outer", "thread": "Outer", "after": "Outer", "inner": "Inner", "result_dropped": None}
    assert by_code(rendered.repairs) == expected


async def test_a_default_that_a_plugin_calls_through_the_hooks_is_not_named_after_the_plugin():
    @hookimpl
    async def on_model_call(request):
        await request.hooks.build_input(entries=[])

    result = await Agent("openai:gpt-5", plugins=[on_model_call, script(0)]).run("Go.")
    assert by_code(result.repairs) == {"filler_added": None}


async def test_a_cached_rendering_keeps_the_name():
    @hookimpl(pure=True)
    def render_tool_schema(request):
        request.report("noted", "")

    agent = Agent("openai:gpt-5", tools=[lookup], plugins=[render_tool_schema, ScriptedModel("A.", "B.")])
    await agent.run("One.")
    assert by_code((await agent.run("Two.")).repairs) == {"noted": "render_tool_schema"}


async def test_a_provided_tool_and_a_child_keep_the_name():
    def note(context: ToolContext) -> str:
        """Note."""
        context.request.report("from_tool", "")
        return "ok"

    class Notes:
        @hookimpl
        def provide_tools(self):
            return [note]

    tool = Agent("openai:gpt-5", name="child", plugins=[Notes()]).as_tool(description="Ask.")
    ask = ToolCall("c", tool.name, {next(iter(tool.parameters["properties"])): "Hi"})
    model = ScriptedModel(ask, ToolCall("n", "note"), "In.", "Out.")
    result = await Agent("openai:gpt-5", tools=[tool], plugins=[model]).run("Go.")
    assert by_code(result.repairs) == {"from_tool": "Notes"}


def test_the_name_is_printed_and_serialised():
    repair = Repair("cut", "It was long.", "Cutter")
    assert str(repair) == "cut by Cutter: It was long."
    assert json.loads(RepairReported(repair).to_json())["repair"]["plugin"] == "Cutter"
    assert Progress.from_dict(Progress(repairs=(repair,)).to_dict()).repairs == (repair,)


async def test_a_plugins_requests_are_freed_without_the_garbage_collector():
    seen = []
    gc.disable()
    try:
        plugin = implement("on_request", lambda request: seen.append(weakref.ref(request)))
        await Agent("openai:gpt-5", plugins=[plugin, script(0)]).run("Go.")
        assert seen[0]() is None
    finally:
        gc.enable()


async def test_a_value_that_cannot_be_compared_does_not_end_the_run():
    async def call_tool(call, proceed):
        await proceed()
        return ToolResult(call.id, "Found.")

    async def wrap_run(proceed):
        result = await proceed()
        loop = {}
        loop["self"] = loop
        return attrs.evolve(result, output=loop)

    listener = await watch(implement("call_tool", call_tool), implement("wrap_run", wrap_run), calls=1)
    assert [each.hook for each in listener.changes] == ["call_tool", "wrap_run"]


async def test_items_whose_keys_are_only_reordered_are_no_change():
    async def reorder(proceed, items):
        return await proceed(items=[dict(reversed(item.items())) for item in items])

    assert (await watch(implement("fingerprint_prefix", reorder))).changes == []
    assert list(compare(snapshot([{"a": 1, "b": 2}], "items"), snapshot([{"b": 2, "a": 1}], "items"))) == []


@pytest.mark.parametrize("style", ["answer", "arguments", "result", "wrapper"])
async def test_context_fitted_names_the_plugin_that_changed_the_entries(style):
    class Bystander:
        @hookimpl
        async def fit_context(self, proceed):
            return list(await proceed())

    async def before(entries, proceed):
        return await proceed(entries=entries[-1:])

    async def after(proceed):
        return (await proceed())[-1:]

    def around():
        return (yield)[-1:]

    function = {"answer": lambda entries: entries[-1:], "arguments": before, "result": after, "wrapper": around}[style]
    marked = implement("fit_context", function, wrapper=style == "wrapper")
    window = type("Window", (), {"fit_context": staticmethod(marked)})()
    agent = Agent("openai:gpt-5", plugins=[Bystander(), window, Bystander(), ScriptedModel("Yes.")])
    result = await agent.run("Go.", conversation=Conversation([Message("user", "Hi."), Message("assistant", "Hello.")]))
    assert [(each.code, each.plugin) for each in result.repairs] == [("context_fitted", "Window")]


@pytest.mark.parametrize(
    ("name", "hold"),
    [
        ("", lambda value: value),
        ("", lambda value: {"flags": [0, value]}),
        ("body", lambda value: {"input": [{"strict": value}]}),
        ("entries", lambda value: [attrs.evolve(CALL, arguments={"all": value})]),
    ],
)
def test_a_number_differs_from_a_boolean_but_not_from_an_equal_number(name, hold):
    [difference] = compare(snapshot(hold(1), name), snapshot(hold(True), name))
    assert (repr(difference.before), repr(difference.after)) == ("1", "True")
    assert compare(snapshot(hold(1), name), snapshot(hold(1.0), name)) == []


async def test_a_result_that_turns_a_number_into_a_boolean_is_a_change():
    @hookimpl
    async def adapt_tool_call(proceed):
        return attrs.evolve(await proceed(), arguments={"order": True})

    listener = Listener()
    await Agent("openai:gpt-5", tools=[lookup], plugins=[adapt_tool_call, listener, script(1)]).run("Go.")
    assert [repr(edit.after) for change in listener.changes for edit in change.edits] == ["True"]
