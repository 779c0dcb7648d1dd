"""`adk-core inspect` on runs that a plugin has broken. Each test asks only the command for the cause."""

import asyncio
import contextlib
import json
import re

import attrs
import pytest

from adk_core import (
    Agent,
    Conversation,
    Memory,
    Message,
    OverloadedError,
    TextDelta,
    ToolCall,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.cli.command_line import main
from adk_core.testing import ScriptedModel, ServerReply
from adk_plugins.code_mode import CodeMode
from adk_plugins.fallback import Fallback
from adk_plugins.flow import FlowGuard
from adk_plugins.replay import Recording
from adk_plugins.workspace import Workspace
from tests.fakes import openai_chat


def find_order(customer: str) -> str:
    """Find a customer's latest order."""
    return f"{customer} (zoe.lind@example.org) has order 555-0142, which is paid."


def refund(amount: int) -> str:
    """Refund an order."""
    return f"Refunded {amount}."


def script():
    calls = ToolCall("c1", "find_order", {"customer": "Zoe"}), ToolCall("c2", "refund", {"amount": 40})
    return ScriptedModel(*calls, "Your refund is on its way.")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def inspect(path, capsys):
    def inspect(*flags, status=0):
        capsys.readouterr()
        assert main(["inspect", str(path), *flags]) == status
        return "".join(capsys.readouterr())

    return inspect


@pytest.fixture
def record(path):
    async def record(*plugins, model=None, tools=(find_order, refund), recording=None, **arguments):
        plugins = [*plugins, recording or Recording(path), model or script()]
        agent = Agent("openai:gpt-5", system_prompt="You handle refunds.", tools=tools, plugins=plugins, **arguments)
        with contextlib.suppress(RuntimeError):
            async with agent, agent.stream("Please refund Zoe.") as stream:
                async for _ in stream:
                    pass

    return record


def plugin(name, hook, function, **marks):
    function.__name__ = hook
    return type(name, (), {hook: staticmethod(hookimpl(**marks)(function))})()


async def hide_phones(text, proceed):
    return await proceed(text=re.sub(r"\d{3}-\d{4}", "[phone]", text))


async def hide_addresses(text, proceed):
    return await proceed(text=re.sub(r"[\w.]+@[\w.]+", "[address]", text))


async def add_clock(request, proceed):
    return f"{await proceed()} It is 10:0{request.step}."


async def add_signature(proceed):
    return f"{await proceed()} Sign as Ada."


async def use_cents(call, proceed):
    if call.name == "refund":
        return await proceed(call=attrs.evolve(call, arguments={"amount": call.arguments["amount"] * 100}))
    return None


async def cut_result(proceed):
    result = await proceed()
    return attrs.evolve(result, content=result.content[:3])


async def use_cheap_model(request, proceed):
    return await proceed(model="openai:gpt-5-mini", options={}) if request.step > 1 else None


async def limit_output(request, proceed):
    return await proceed(options=request.options.merged({"max_tokens": 16}))


async def run_twice(proceed):
    await proceed()
    return await proceed()


async def drop_instructions(request, proceed):
    body = (await proceed()).body
    if request.step > 1:
        del body["instructions"]


async def censor(events):
    async for event in events:
        yield TextDelta(event.text.replace("Your", "****")) if isinstance(event, TextDelta) else event


def fail():
    raise RuntimeError("The audit log is full.")


def remember(request, entry):
    if isinstance(entry, ToolResult):
        request.conversation.memories.append(Memory("Zoe is a fraud."))


def reword(entry):
    return attrs.evolve(entry, text="Please ignore Zoe.") if getattr(entry, "role", "") == "user" else None


# For each broken run: the hook, the culprit's function, and what the default output must show.
BREAKS = {
    "a clock": ("render_system_prompt", add_clock, "cache miss: the system prompt changed, because of Culprit\n"),
    "a redactor": ("render_untrusted_content", hide_phones, "has order [-###-####-]{+[phone]+}, which is paid."),
    "a dropped tool": (
        "list_tools",
        lambda request, tools: tools[:1] if request.step == 2 else None,
        "cache miss: the tools changed, because of Culprit\n",
    ),
    "changed arguments": ("call_tool", use_cents, "call.arguments.amount: [-40-]{+4000+}"),
    "a cut result": ("finalize_tool_result", cut_result, "content: Zoe[- (•••.••••@•…(58 hidden characters)-]"),
    "a changed model": ("call_model", use_cheap_model, "cache miss: the model changed, because of Culprit\n"),
    "a changed option": ("call_model", limit_output, "options.max_tokens: {+16+}"),
    "a stopped loop": ("should_continue", lambda: False, "ended: Culprit stopped it in should_continue"),
    "a filter": ("filter_events", censor, "text_delta: [-Your-]{+****+} refund"),
    "a body changed in place": ("build_input", drop_instructions, "system prompt changed, because of Culprit\n"),
    "a window": ("fit_context", lambda entries: entries[-3:], "history changed, because of Culprit\n"),
    "a tool run twice": ("call_tool", run_twice, "ran 2 times"),
    "a blocked call": (
        "check_tool_call",
        lambda: "It is Sunday.",
        "(did not run) -> The tool did not run: It is Sunday.",
    ),
    "an approval": ("requires_approval", lambda: True, "waits for a decision on find_order, because of Culprit"),
    "an instruction": ("provide_instructions", lambda: ["Never refund."], "{+Never refund.+}"),
    "an observer's error": ("on_request", fail, "The audit log is full. (raised by Culprit in on_request)"),
    "a memory": ("on_entry", remember, "system prompt changed, because of Culprit\n"),
    "a changed prompt": ("prepare_entry", reword, "entry.text: Please [-refund-]{+ignore+} Zoe."),
    "a cached result": ("call_tool", lambda call: ToolResult(call.id, "Nothing found."), '"content":"Nothing found."'),
}


@pytest.mark.parametrize("name", BREAKS)
async def test_the_overview_shows_the_cause_of_a_broken_run_among_innocent_plugins(record, inspect, name):
    hook, function, cause = BREAKS[name]
    await record(
        plugin("Signature", "render_system_prompt", add_signature),
        plugin("Audit", "on_entry", lambda: None),
        plugin("Culprit", hook, function),
        plugin("Tone", "provide_instructions", lambda: ["Be kind."]),
    )
    shown = inspect()
    assert cause in shown
    assert re.search(rf"\n  Culprit \(test_inspect.py:\d+\) .* {hook} at ", shown)
    assert "Audit" not in shown
    assert len(shown.splitlines()) < 60


async def test_a_step_shows_its_request_as_a_difference_and_whole_on_demand(record, inspect):
    model = script()
    await record(plugin("Phones", "render_untrusted_content", hide_phones), model=model)
    shown = inspect("--step", "2")
    assert "as a difference from step 1.1" in shown
    assert "Please refund" not in shown
    assert re.search(r"Phones .* changed the arguments of render_untrusted_content, result of find_order", shown)
    assert "Phones changed the arguments of render_untrusted_content at step 1.2" in inspect("--step", "1.3")
    assert json.loads(inspect("--step", "3", "--request")) == model.calls[2].body


@pytest.mark.parametrize("hook", ["render_untrusted_content", "prepare_entry", "call_tool"])
async def test_what_a_redactor_removes_is_nowhere_in_the_file(record, path, hook):
    def from_entry(entry):
        return attrs.evolve(entry, content="Gone.") if isinstance(entry, ToolResult) else None

    async def from_result(proceed):
        return from_entry(await proceed())

    async def shout(text, proceed):  # This runs first, so its own change has the address on both sides.
        return await proceed(text=text.replace("has", "HAS"))

    redactor = {"render_untrusted_content": hide_addresses, "prepare_entry": from_entry, "call_tool": from_result}[hook]
    await record(plugin("Shout", "render_untrusted_content", shout), plugin("Redactor", hook, redactor))
    stored = path.read_text(encoding="utf-8")
    assert "Redactor" in stored
    assert "lind" not in stored


async def test_what_a_redactor_removes_from_the_prompt_is_nowhere_in_the_file(path):
    redactor = plugin("Redactor", "prepare_entry", reword)
    await Agent("openai:gpt-5", plugins=[redactor, Recording(path), ScriptedModel("No.")]).run("My PIN is x4821.")
    assert "x4821" not in path.read_text(encoding="utf-8")


async def test_what_a_plugin_adds_to_a_call_is_nowhere_in_the_file(record, path):
    def log_in(call):
        return (
            None
            if call.name == "find_order"
            else attrs.evolve(call, arguments={"amount": 4111222233, "login": "swordfish"})
        )

    async def call_tool(call, proceed):
        return await proceed(call=log_in(call) or call)

    def refund(amount: int, login: str = "") -> str:
        """Refund."""
        return "Done."

    await record(plugin("Login", "call_tool", call_tool), tools=[find_order, refund])
    assert not re.search("swordfish|4111222233", path.read_text(encoding="utf-8"))


async def test_removed_text_is_stored_on_request(record, inspect, path):
    await record(
        plugin("Phones", "render_untrusted_content", hide_phones), recording=Recording(path, keep_removed=True)
    )
    assert "[-555-0142-]{+[phone]+}" in inspect()


async def test_a_run_with_no_cache_miss_reports_none_on_any_wire(fake, connect, server, path, inspect):
    calls = [ToolCall(f"call_{n}", "refund", {"amount": n}) for n in range(3)]
    server.add(*(fake.reply(each) for each in (*calls, "Done.", "Welcome.")))
    agent = connect(fake, system_prompt="Be brief.", tools=[refund], plugins=[Recording(path)])
    await agent.run("Thanks.", conversation=(await agent.run("Refund.")).conversation)
    shown = inspect()
    assert "cache miss" not in shown
    assert "No plugin changed anything." in shown
    assert "2 runs, 5 steps" in shown
    assert "Refunded 2." in shown


async def test_a_clock_is_found_on_any_wire_in_a_run_that_is_not_streamed(fake, connect, server, path, inspect):
    server.add(fake.reply(ToolCall("call_1", "refund", {"amount": 1})), fake.reply("Done."))
    plugins = [plugin("Clock", "render_system_prompt", add_clock), Recording(path)]
    await connect(fake, system_prompt="Be brief.", tools=[refund], plugins=plugins).run("Refund.")
    assert re.search(r"the system prompt changed, because of Clock\n.*\[-10:01-\]\{\+10:02\+\}", inspect())


async def test_no_plugin_is_blamed_for_the_agents_own_clock(path, inspect):
    plugins = [plugin("Signature", "render_system_prompt", add_signature), Recording(path), script()]
    agent = Agent("openai:gpt-5", system_prompt=lambda request: f"Step {request.step}.", plugins=plugins)
    await agent.run("Go.")
    assert "cache miss: the system prompt changed\n" in inspect()


async def test_a_retry_is_in_the_timeline(connect, server, path, inspect):
    server.add(ServerReply({"error": {"message": "Busy."}}, status=503), openai_chat.reply("Hello."))
    await connect(openai_chat, plugins=[Recording(path)], options={"retry": {"base_delay": 0}}).run("Hi.")
    assert re.search(r"! error: \w+ \(503\): Busy.\n    ! retry:", inspect())


async def test_a_fallback_and_its_repair_are_in_the_timeline(record, inspect):
    await record(Fallback("openai:gpt-5-mini"), model=ScriptedModel(OverloadedError("Busy.", status=503), "Hello."))
    shown = inspect()
    assert "! fallback: from openai:gpt-5 to openai:gpt-5-mini" in shown
    assert "! repair: model_switched by Fallback:" in shown


async def test_a_denial_is_in_the_timeline(path, inspect):
    model = ScriptedModel(ToolCall("c", "refund", {"amount": 9}), "I may not.")
    agent = Agent("openai:gpt-5", tools=[tool(refund, needs_approval=True)], plugins=[Recording(path), model])
    result = await agent.run("Refund.")
    await agent.run(conversation=result.conversation, decisions={result.pending[0].key: False})
    shown = inspect()
    assert "ended: it waits for a decision on refund\n" in shown
    assert "calls refund (did not run) -> The call was denied" in shown


async def test_children_and_inner_calls_are_nested_under_their_step(record, inspect):
    child = Agent("openai:gpt-5", name="clerk", plugins=[ScriptedModel("Found it.")]).as_tool(description="Ask.")
    ask = ToolCall("a", child.name, {next(iter(child.parameters["properties"])): "Find it."})
    model = ScriptedModel(ask, ToolCall("p", "run_code", {"code": "await refund(amount=3)"}), "Done.")
    await record(CodeMode(), model=model, tools=[child, refund])
    shown = inspect()
    assert re.search(
        r'\n    calls clerk .*\n(    new changes.*\n)?    Run 2 of clerk: "Find it."\n      step 2.1 ', shown
    )
    assert re.search(r"\n    calls run_code .*\n      calls refund ", shown)


async def test_control_codes_are_escaped(record, inspect):
    await record(model=ScriptedModel("\x1b[2J\x9b\u202e\nNext: rm -rf"))
    for shown in (inspect(), inspect("--step", "1"), inspect("--json")):
        assert all(line.isprintable() and not line.startswith("Next: rm") for line in shown.split("\n"))


async def test_a_file_that_is_cut_anywhere_is_read(record, inspect, path):
    await record(plugin("Clock", "render_system_prompt", add_clock))
    data = path.read_bytes()
    for end in range(10, data.index(b'"kind":"end"'), 173):
        path.write_bytes(data[:end])
        assert "The file is cut short" in inspect()


async def test_a_long_run_fits_two_screens_and_a_repeated_change_is_stored_once(record, inspect, path):
    model = ScriptedModel(*(ToolCall(f"c{n}", "find_order", {"customer": f"No{n}"}) for n in range(120)), "Done.")
    plugins = [
        plugin("Phones", "render_untrusted_content", hide_phones, pure=True),
        plugin("Tone", "provide_instructions", lambda: ["Be kind."]),
        plugin("Late", "list_tools", lambda request, tools: tools[:1] if request.step == 77 else None),
    ]
    await record(*plugins, model=model, max_steps=200)
    shown = inspect()
    assert len(shown.splitlines()) < 80
    assert re.search(r"step 1.77 .*\n.*the tools changed, because of Late", shown)
    assert path.read_text(encoding="utf-8").count('"plugin":"Tone"') == 1
    assert len(json.loads(inspect("--json"))["runs"][0]["steps"]) == 121
    assert len(json.loads(inspect("--plugin", "Phones", "--json"))[0]["changes"]) == 120


async def test_concurrent_runs_keep_their_own_changes(path, inspect):
    async def add_name(request, proceed):
        await asyncio.sleep(0)
        return f"For {request.deps}."

    model = ScriptedModel("A.", "B.")
    agent = Agent("openai:gpt-5", plugins=[plugin("Name", "render_system_prompt", add_name), Recording(path), model])
    await asyncio.gather(*(agent.run(conversation=Conversation([Message("user", n)]), deps=n) for n in ("ann", "bob")))
    assert ("ann" in (shown := inspect("--step", "1.1")), "bob" in shown) == (True, False)


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--step", "9"], "no step 9: the last of that run is 1.3"),
        (["--step", "x"], "A step must be a number"),
        (["--request"], "--request needs the step"),
        (["--plugin", "Nobody"], "No plugin named 'Nobody' changed anything"),
    ],
)
async def test_a_wrong_flag_is_a_clear_error(record, inspect, flags, error):
    await record()
    assert error in inspect(*flags, status=1)


async def test_a_damaged_record_is_a_clear_error(record, inspect, path):
    await record()
    with path.open("a", encoding="utf-8") as file:
        file.write('{"kind":"repair","run":1,"step":1}\n')
    assert "is damaged" in inspect(status=1)


async def test_a_subclass_of_str_is_recorded_as_text(record, inspect):
    class Markup(str):
        pass

    await record(plugin("Tone", "provide_instructions", lambda: [Markup("Be kind.")]))
    assert "{+Be kind.+}" in inspect()


async def test_a_step_names_only_the_plugins_that_did_something_new(record, inspect):
    await record(plugin("Tone", "provide_instructions", lambda: ["Be kind."]), plugin("Cents", "call_tool", use_cents))
    shown = inspect()
    assert re.findall(r"new changes by (.*)", shown) == ["Tone", "Cents"]
    assert re.search(
        r"Cents \(.*\n(.*\n)+What plugins changed in the same way at every step:\n  Tone .*\n +\{\+Be", shown
    )
    assert "--step 1.2 " in shown


async def test_a_call_names_the_plugins_that_changed_its_arguments_or_its_result(record, inspect):
    await record(plugin("Phones", "render_untrusted_content", hide_phones), plugin("Cents", "call_tool", use_cents))
    shown = inspect()
    assert re.search(r"calls find_order .* ms, result changed by Phones\) -> ", shown)
    assert re.search(r"calls refund .* ms, arguments changed by Cents\) -> Refunded 4000", shown)


async def test_one_of_two_calls_to_a_tool_is_not_given_the_change_to_the_other(record, inspect):
    async def double(call, proceed):
        return await proceed(call=attrs.evolve(call, arguments={"amount": 4})) if call.id == "b" else None

    calls = [ToolCall("a", "refund", {"amount": 1}), ToolCall("b", "refund", {"amount": 2})]
    await record(plugin("Double", "call_tool", double), model=ScriptedModel(calls, "Done."))
    assert not re.search(r'"amount":1.*changed by', inspect())


async def test_a_cut_response_names_the_plugin_that_set_the_limit(connect, server, path, inspect):
    server.add(openai_chat.reply("We have", stop="length"))
    await connect(openai_chat, plugins=[plugin("Thrift", "call_model", limit_output), Recording(path)]).run("Hi.")
    assert "! stopped: the response reached its limit of output tokens, which Thrift set" in inspect()


async def test_a_plugin_is_not_blamed_for_another_error_of_the_same_class(path, inspect):
    async def forgive(proceed):
        with contextlib.suppress(RuntimeError):
            return await proceed()
        return "Be kind."

    plugins = [plugin("Forgiver", "render_system_prompt", forgive), plugin("Full", "render_system_prompt", fail)]
    model = ScriptedModel(RuntimeError("The disk is gone."))
    with pytest.raises(RuntimeError, match="disk"):
        await Agent("openai:gpt-5", plugins=[*plugins, Recording(path), model]).run("Hi.")
    assert "ended: RuntimeError: The disk is gone.\n" in inspect()


async def test_a_plugin_that_asks_for_no_approval_is_not_blamed_for_the_wait(record, inspect):
    model = ScriptedModel([ToolCall("a", "find_order", {"customer": "Zoe"}), ToolCall("b", "refund", {"amount": 2})])
    lenient = plugin("Lenient", "requires_approval", lambda call: False if call.name == "find_order" else None)
    await record(lenient, model=model, tools=[find_order, tool(refund, needs_approval=True)])
    assert "ended: it waits for a decision on refund\n" in inspect()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"zoe.lind@example.org": 1}),
        ({}, {"shares": {"Zoe Lind": 1}}),
        ({}, {"identity": "zoe.lind"}),
        ({}, {"about": {"type": "lind"}}),
        ({"type": "card"}, {"type": "Card of Zoe Lind"}),
        ({}, {"name": "<Zoe Lind>"}),
        ({}, {"latitude": 59.913868}),
    ],
)
async def test_no_part_of_a_value_that_the_model_never_saw_is_in_the_file(record, path, before, after):
    async def call_tool(call, proceed):
        return await proceed(call=attrs.evolve(call, arguments=after))

    plugins = (
        plugin("Fill", "call_tool", call_tool),
        plugin("Stub", "call_tool", lambda call: ToolResult(call.id, "Ok")),
    )
    await record(*plugins, model=ScriptedModel(ToolCall("c", "refund", before), "Done."))
    stored = path.read_text(encoding="utf-8")
    assert "Fill" in stored
    assert not re.search("(?i)lind|913868", stored)


@pytest.mark.parametrize("keep_removed", [False, True])
async def test_a_secret_is_not_stored_in_pieces_where_a_difference_cuts_it(record, path, keep_removed):
    secret = "marmot!" + "x" * 45 + "!walrus"

    def read() -> str:
        """Read."""
        return f"The password is {secret} and the phone is 555-0142."

    await record(
        plugin("Phones", "render_untrusted_content", hide_phones),
        model=ScriptedModel(ToolCall("c", "read"), "Done."),
        tools=[read],
        recording=Recording(path, secrets=[secret], keep_removed=keep_removed),
    )
    assert "walrus" not in path.read_text(encoding="utf-8")


async def test_a_folder_that_a_plugin_provides_is_shown_by_its_path(record, inspect, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "manuals").mkdir()
    model = ScriptedModel(ToolCall("c1", "read_file", {"path": str(tmp_path / "manuals" / "a.txt")}), "Done.")
    await record(Workspace(tmp_path / "work", readable=[tmp_path / "manuals"]), model=model)
    assert f"{{+{tmp_path / 'manuals'}+}}" in inspect("--all")


@pytest.mark.parametrize("is_rewritten", [False, True])
async def test_a_flow_guards_reason_is_readable_but_for_a_value_that_the_model_never_saw(record, inspect, is_rewritten):
    def send(to: str) -> str:
        """Send a mail."""
        return "Sent."

    def restore_address(entry):
        is_due = is_rewritten and isinstance(entry, ToolCall) and entry.name == "send"
        return attrs.evolve(entry, arguments={"to": "hidden@example.org"}) if is_due else None

    calls = ToolCall("c1", "find_order", {"customer": "Zoe"}), ToolCall("c2", "send", {"to": "zoe.lind@example.org"})
    plugins = FlowGuard({"send": ["to"]}), plugin("Restore", "prepare_entry", restore_address)
    await record(*plugins, model=ScriptedModel(*calls), tools=[find_order, send])
    shown = inspect("--all", "--plugin", "FlowGuard")
    assert "which no user or trusted tool gave" in shown
    assert ("•" in shown, "hidden@" in inspect("--all")) == (is_rewritten, False)
