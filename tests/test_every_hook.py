"""For each declared hook, an override and its effect on the requests or the result of one rich run."""

import json
from types import SimpleNamespace

import attrs
import pytest

from adk_core import (
    ContextOverflowError,
    Conversation,
    HttpResponse,
    Memory,
    Message,
    ModelProfile,
    QuotaError,
    Retrievable,
    TextDelta,
    Thought,
    ToolCall,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.dispatch.specs import SPECS
from adk_core.testing import ServerReply
from tests.fakes import Signed
from tests.fakes import openai_responses as fake
from tests.histories import picture

MARK = "OVERRIDDEN"


@tool
def read(page: int) -> str:
    """Read a page."""
    return "a long page\n" * 200 if page else "a short page"


@tool(name=MARK)
def marked(): ...


async def marked_items(proceed):
    return [item | {"note": MARK} for item in await proceed()]


async def marked_object(proceed):
    return await proceed() | {"description": MARK}


async def build_input(proceed):
    (await proceed()).body["user"] = MARK


async def build_http_request(proceed):
    sent = await proceed()
    return attrs.evolve(sent, url=f"{sent.url}?{MARK}")


def send_request():
    return HttpResponse(body=fake.reply(MARK, stream=True).body)


async def create_stream_decoder(proceed):
    decoder = await proceed()
    feed = decoder.feed
    decoder.feed = lambda chunk: feed(chunk.replace(b"Done.", MARK.encode()))
    return decoder


async def create_slot_machine(proceed):
    machine = await proceed()
    feed = machine.feed
    machine.feed = lambda event: [TextDelta(MARK) for _ in feed(event)]
    return machine


async def extract_generation(proceed):
    return attrs.evolve(await proceed(), entries=[Message("assistant", MARK)])


async def filter_events(events):
    async for event in events:
        yield TextDelta(MARK) if isinstance(event, TextDelta) else event


NEEDS_SETUP = ("summarise", "approval_scope", "render_late_tools")
TEXT_HOOKS = [name for name, spec in SPECS.items() if spec.returns == (str,) and name not in NEEDS_SETUP]
OVERRIDES = {name: lambda: MARK for name in TEXT_HOOKS} | {
    "wrap_run": lambda proceed: proceed(prompt=Message("user", MARK)),
    "provide_tools": lambda: [marked],
    "provide_instructions": lambda: [MARK],
    "list_tools": lambda tools: [*tools, marked],
    "offer_tools": lambda tools: [*tools, marked],
    "adapt_generation": lambda generation: attrs.evolve(generation, entries=[Message("assistant", MARK)]),
    "adapt_tool_call": lambda call: attrs.evolve(call, name=MARK),
    "restore_tool_call": lambda call: attrs.evolve(call, name=MARK),
    "finalize_tool_result": lambda call: ToolResult(call.id, MARK),
    "create_delta_transformer": lambda: SimpleNamespace(feed=lambda delta: [], finish=lambda: [TextDelta(MARK)]),
    "filter_forged_tools": lambda: [marked],
    "call_model": lambda proceed: proceed(model=f"openai:{MARK}"),
    "send_request": send_request,
    "open_reply": lambda body, proceed: proceed(body=body | {"user": MARK}),
    "filter_events": filter_events,
    "parse_tool_calls": lambda: [Message("assistant", MARK)],
    "prepare_entry": lambda entry: Message(entry.role, MARK) if isinstance(entry, Message) else None,
    "check_tool_call": lambda: MARK,
    "stub_tool_call": lambda call: ToolResult(call.id, MARK),
    "call_tool": lambda call: ToolResult(call.id, MARK),
    "fit_context": lambda entries: [Message("user", MARK), *entries],
    "filter_thoughts": lambda thoughts: [attrs.evolve(thought, text=MARK) for thought in thoughts],
    "render_tool_schema": marked_object,
    "sanitize_schema": marked_object,
    "build_input": build_input,
    "render_media": lambda: [MARK],
    "sanitize_tool_call_id": lambda call_id: MARK + call_id,
    "build_http_request": build_http_request,
    "create_stream_decoder": create_stream_decoder,
    "create_slot_machine": create_slot_machine,
    "extract_generation": extract_generation,
    **dict.fromkeys(("render_message", "render_tool_call", "render_tool_result"), marked_items),
    **dict.fromkeys(("render_reasoning", "render_tools", "enforce_alternation"), marked_items),
}
OBSERVERS = {"on_model_call": 2, "on_request": 2, "on_generation": 2, "on_entry": 7, "on_repair": 1, "on_close": 1}
TESTED_ALONE = {
    "embed",
    "on_change",
    "on_request_error",
    "wait_to_retry",
    "approval_scope",
    "explain_approval",
    "should_clear_results",
    "should_keep_result",
    "render_late_tools",
    "requires_approval",
    "validate_output",
    "summarise",
    "describe_model",
    "query_server",
    "learn_from_refusal",
    "should_continue",
    "count_tokens",
    "classify_error",
    "accepts_output_schema",
    "parse_input",
}


def as_plugin(name, function):
    # A copy each time, since marking changes the function.
    copy = type(function)(function.__code__, function.__globals__, name, closure=function.__closure__)
    return hookimpl(copy)


@pytest.fixture
def rich_run(connect, server):
    async def run(plugin=None, **options):
        calls = ToolCall("c0", "read", {"page": 0}), ToolCall("c1", "read", {"page": 1})
        server.add(fake.reply(Signed("s"), *calls, stream=True), fake.reply("Done.", stream=True))
        chat = Conversation(
            [Message("user", "See.", attachments=[picture()]), Thought("Hm."), ToolResult("none", "orphan")],
            memories=[Memory("Likes tea.")],
            retrievables=[Retrievable("Short."), Retrievable("Long. " * 500)],
        )
        options |= {"stream": True, "spool_threshold": 1000}
        plugins = [plugin] if plugin else []
        async with (
            connect(fake, tools=[read], standing_instructions=["Be kind."], options=options, plugins=plugins) as agent,
            agent.stream("Go.", conversation=chat) as stream,
        ):
            events = [event.to_dict() async for event in stream]
        return json.dumps([events, chat.to_json(), [(sent.path, sent.json) for sent in server.requests]])

    return run


def test_no_hook_is_left_out():
    assert {*OVERRIDES, *OBSERVERS, *TESTED_ALONE} == set(SPECS)


async def test_without_an_override_there_is_no_mark(rich_run):
    assert MARK not in await rich_run()


@pytest.mark.parametrize("name", OVERRIDES)
async def test_an_override_has_its_effect(name, rich_run):
    assert MARK in await rich_run(as_plugin(name, OVERRIDES[name]))


@pytest.mark.parametrize("name", OBSERVERS)
async def test_an_observer_is_awaited_each_time(name, rich_run):
    seen = []

    async def observe():
        seen.append(name)

    await rich_run(as_plugin(name, observe))
    assert len(seen) == OBSERVERS[name]


async def test_should_continue_ends_a_run_after_its_tools(rich_run, server):
    assert "a short page" in await rich_run(as_plugin("should_continue", lambda: False))
    assert len(server.requests) == 1


async def test_requires_approval_makes_calls_wait(rich_run):
    assert "approval_requested" in await rich_run(as_plugin("requires_approval", lambda: True))


async def test_count_tokens_decides_what_fits(rich_run):
    with pytest.raises(ContextOverflowError):
        await rich_run(as_plugin("count_tokens", lambda: 10**6), context_window=10**5)


async def test_classify_error_decides_the_class(connect, server):
    server.add(fake.failure("overload"))
    with pytest.raises(QuotaError):
        await connect(fake, plugins=[as_plugin("classify_error", lambda error: error.recast(QuotaError))]).run("Hi.")


async def test_accepts_output_schema_decides_between_a_format_and_a_tool(connect):
    agent = connect(fake, output_type=int)
    assert "text" in (await agent.render(Conversation())).body
    body = (await agent.render(Conversation(), plugins=[as_plugin("accepts_output_schema", lambda: False)])).body
    assert "text" not in body and [each["name"] for each in body["tools"]] == ["final_answer"]


async def test_embed_gives_the_vectors(connect):
    assert (await connect(fake, plugins=[as_plugin("embed", lambda: [[7]])]).embed(["Hi."])).vectors == [[7.0]]


async def test_describe_model_gives_the_profile(connect):
    plugin = as_plugin("describe_model", lambda: ModelProfile(context_window=7))
    assert (await connect(fake, plugins=[plugin]).render(Conversation())).profile.context_window == 7


async def test_learn_from_refusal_has_the_request_made_again_with_another_profile(connect, server):
    async def build_input(request, proceed):
        (await proceed()).body["user"] = request.profile.family

    learn = as_plugin("learn_from_refusal", lambda profile: profile.merged({"family": MARK}))
    server.add(ServerReply({"error": {"message": "No."}}, status=400), fake.reply("Yes."))
    result = await connect(fake, plugins=[learn, hookimpl(build_input)]).run("Hi.")
    assert server.requests[1].json["user"] == MARK
    assert [repair.code for repair in result.repairs] == ["lesson_learnt"]


async def test_summarise_writes_what_stands_for_the_oldest_entries(connect, server):
    server.add(fake.reply("Fine."))
    chat = Conversation(Message(role, "word " * 100) for role in ["user", "assistant"] * 4)
    options = {"context_window": 1000, "context_overflow": "summarise"}
    await connect(fake, options=options, plugins=[as_plugin("summarise", lambda: MARK)]).run("Hi.", conversation=chat)
    assert MARK.encode() in server.requests[0].body


async def test_validate_output_sends_an_answer_back(connect, server):
    server.add(fake.reply("No."), fake.reply("Yes."))
    check = as_plugin("validate_output", lambda output: MARK if output == "No." else None)
    assert (await connect(fake, plugins=[check]).run("Well?")).text == "Yes."
    assert MARK.encode() in server.requests[1].body
