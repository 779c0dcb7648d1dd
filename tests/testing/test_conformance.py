import json
import re
import runpy
from pathlib import Path
from unittest import SkipTest

import pytest

from adk_core import ArgumentsDelta, Generation, Message, StreamError, TextDelta, ToolCall, Usage, hookimpl
from adk_core import battery as kit
from adk_core.testing import BatteryConformance, ServerReply
from adk_plugins.ollama import battery as ollama_battery
from tests.testing import acme, suites
from tests.testing.suites import CHECKS, outcome

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "adk-cohere"
NO_FLAG = "test_a_failed_result_has_the_wires_flag"
NO_ALTERNATION = "test_turns_alternate"
NO_FILTER = "test_a_filter_is_the_stop_reason_content_filter"
NO_REFUSAL = "test_a_refusal_is_kept_apart_from_the_text"
# Each is skipped because the wire has no such thing.
SKIPPED = {
    suites.Responses: {NO_FLAG, NO_ALTERNATION},
    suites.Chat: {NO_FLAG, NO_ALTERNATION},
    suites.Anthropic: {NO_FILTER},
    suites.Bedrock: {NO_REFUSAL},
    suites.Gemini: {NO_ALTERNATION, NO_REFUSAL},
}


def outcomes(suite):
    """The messages of the checks that fail, and the reasons of those that are skipped."""
    found = {check: outcome(suite, check) for check in CHECKS}
    return [
        {check: str(raised) for check, raised in found.items() if isinstance(raised, kind)}
        for kind in (AssertionError, SkipTest)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("suite", SKIPPED, ids=lambda suite: suite.__name__)
def test_each_bundled_battery_conforms(suite):
    failed, skipped = outcomes(suite)
    assert failed == {}
    assert skipped.keys() == SKIPPED[suite]


@pytest.fixture
def ollama():
    return type("Ollama", (suites.Ollama,), {"battery": ollama_battery})


def as_in_0_1(suite, *hooks):
    """With only `reply`, which has no more keywords, and with `hooks` before the battery's own."""

    class Plain(suite):
        features = ()
        request_problems = BatteryConformance.request_problems
        battery = suite.battery.derive(hooks=hooks)

        def reply(self, text, calls, *, stream):
            return super().reply(text, calls, stream=stream)

    return Plain


def test_the_example_battery_conforms(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    assert outcomes(runpy.run_path(EXAMPLE / "tests" / "test_conformance.py")["TestCohere"])[0] == {}


def test_a_suite_written_for_0_1_passes_and_each_skip_says_what_to_add():
    failed, skipped = outcomes(as_in_0_1(acme.Suite))
    assert failed == {}
    assert "the keyword signature" in skipped["test_signed_reasoning_goes_back_as_it_came"]
    assert "add 'is_error' to features" in skipped[NO_FLAG]
    assert all(re.search("keyword|features|request_problems", reason) for reason in skipped.values())


@hookimpl(specname="extract_generation")
async def never_truncated(response, proceed):
    return await proceed(response=response | {"done_reason": "stop"})


@hookimpl(specname="extract_generation")
async def swaps_counts(response, proceed):
    counts = {"prompt_eval_count": response["eval_count"], "eval_count": response["prompt_eval_count"]}
    return await proceed(response=response | counts)


@hookimpl(specname="create_slot_machine")
async def ignores_errors(proceed):
    machine = await proceed()
    feed = machine.feed
    machine.feed = lambda event: [] if "error" in event else feed(event)


@hookimpl(specname="create_slot_machine")
async def reads_only_the_end_of_the_last_line(proceed):
    machine = await proceed()
    feed = machine.feed
    machine.feed = lambda event: feed(event | {"message": {}} if event.get("done") else event)


@hookimpl(specname="build_input")
async def forgets_to_think(proceed):
    (await proceed()).body.pop("think", None)


@pytest.mark.parametrize(
    ("bug", "check"),
    [
        (reads_only_the_end_of_the_last_line, "test_calls_are_read_with_their_ids_names_and_arguments"),
        (forgets_to_think, "test_the_usual_options_are_sent_or_their_loss_reported"),
        (never_truncated, "test_the_token_limit_is_the_stop_reason_length"),
        (swaps_counts, "test_usage_is_read"),
        (ignores_errors, "test_a_failure_inside_a_stream_is_raised_with_its_message"),
    ],
)
def test_a_well_known_form_of_reply_is_checked_without_keywords(ollama, bug, check):
    assert outcome(as_in_0_1(ollama), check) is None
    assert isinstance(outcome(as_in_0_1(ollama, bug), check), AssertionError)


def test_a_misspelt_feature_is_named():
    class Misspelt(acme.Suite):
        features = ("is_eror",)

    assert "['is_eror']" in str(outcome(Misspelt, CHECKS[0]))


class Prompted:
    """A battery with no HTTP, whose whole request is one text."""

    @hookimpl
    async def build_input(self, request, entries):
        parts = await kit.assemble(request, entries, fingerprint=False)
        if parts.tool_choice:
            request.report("tool_choice_dropped", "A prompt forces nothing.")
        lines = [("system", parts.system), *(("tool", kit.json_text(each)) for each in parts.tools)]
        lines += [*((each["who"], each["text"]) for each in parts.items), ("system", parts.trailing)]
        return kit.finish_request(request, {"prompt": "".join(f"<{who}>{text}\n" for who, text in lines if text)})

    def role(self, request, message):
        return "user" if kit.is_peer(request, message) else message.role

    @hookimpl
    async def render_message(self, request, message):
        content = await kit.message_content(request, message)
        return [{"who": self.role(request, message), "text": text} for text in content]

    @hookimpl
    def render_tool_call(self, call):
        return [{"who": "call", "text": f"{call.name}({kit.json_text(call.arguments)})"}]

    @hookimpl
    async def render_tool_result(self, request, result, call):
        return [{"who": "result", "text": "\n".join(await kit.result_content(request, result, call))}]

    @hookimpl
    async def render_tools(self, request, tools):
        return [{each.name: [each.description, each.schema]} for each in await kit.declare_tools(request, tools)]

    @hookimpl
    def open_reply(self):
        raise AssertionError("The suite stands in for the transport.")

    @hookimpl
    def create_slot_machine(self):
        return Tokens()

    @hookimpl
    def extract_generation(self, response):
        calls = [ToolCall("", *json.loads(each)) for each in response["calls"]]
        return Generation([Message("assistant", response["text"]), *calls], usage=Usage(output_tokens=response["n"]))


class Tokens:
    end = None

    def feed(self, event):
        self.end = event.get("end")
        if self.end is None:
            return [TextDelta(event["token"])]
        calls = map(json.loads, self.end["calls"])
        return [ArgumentsDelta(json.dumps(arguments), call_id="", name=name) for name, arguments in calls]

    def finish(self):
        if self.end is None:
            raise StreamError("The generation broke off.")
        return self.end


class InProcess(BatteryConformance):
    model = "prompted:small"
    battery = kit.Battery(wire="prompted", hooks=[Prompted])

    def reply(self, text, calls, *, stream, output_tokens=3):
        whole = {"text": text, "calls": [json.dumps([each.name, each.arguments]) for each in calls], "n": output_tokens}
        return [*({"token": letter} for letter in text), {"end": whole}] if stream else whole


def test_a_battery_without_http_is_checked_with_no_server(monkeypatch):
    monkeypatch.delattr("adk_core.testing.conformance.harness.LoopbackServer")
    failed, skipped = outcomes(InProcess)
    assert failed == {}
    assert skipped["test_the_key_is_sent_in_a_header_and_nowhere_else"] == "The battery does not use HTTP."


def test_bugs_are_caught_without_http_and_in_a_prompt_that_is_one_text(monkeypatch):
    monkeypatch.setattr(Prompted, "role", lambda self, request, message: message.role)
    monkeypatch.setattr(Tokens, "end", {"text": "", "calls": [], "n": 0})
    assert "A peer speaks as the assistant" in str(outcome(InProcess, "test_each_speaker_has_its_role"))
    assert "A cut stream results in" in str(outcome(InProcess, "test_a_cut_stream_is_an_error_and_stores_nothing"))


def test_the_least_battery_of_the_manual_conforms():
    page = (EXAMPLE.parents[1] / "write-a-battery.md").read_text(encoding="utf-8")
    names = {}
    exec(page.partition("```python\n")[2].partition("agent = ")[0], names)

    class Least(BatteryConformance):
        model, battery, streams = "acme:small", names["battery"], False

        def reply(self, text, calls, *, stream):
            assert not stream
            calls = [{"id": each.id, "name": each.name, "with": each.arguments} for each in calls]
            return ServerReply({"text": text, "calls": calls})

    assert outcomes(Least)[0] == {}
