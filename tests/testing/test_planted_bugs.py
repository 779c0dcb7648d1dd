"""Each bug is an edit to the text of a battery, and must fail the check that is about it, with the right words."""

import types
from pathlib import Path

import pytest

from tests.testing import acme
from tests.testing.suites import CHECKS, outcome

SOURCE = Path(acme.__file__).read_text(encoding="utf-8")
ROLE = "SHAPE.role_of(request, message)"
CONTENT = "await kit.result_content(request, result, call)"
ARGUMENTS = "kit.copy_json(call.arguments)"
HTTP = 'kit.http_request(request, body, base=base, path=f"/chat/{quote(request.model)}", headers=headers)'
SAMPLING = 'kit.options_that_are_set(request, ["temperature", "top_p"])'

# The bug: the text, what it becomes, a part of the check's name, and a part of its message.
BUGS = {
    "a peer is the assistant": (ROLE, '"user" if message.role == "user" else "bot"', "each_speaker", "A peer speaks"),
    "any identity is a peer": (ROLE, f'"user" if message.identity else {ROLE}', "each_speaker", "own stored message"),
    "all are the user": (ROLE, '"user"', "each_speaker", "the same role"),
    "another wire's role": ('assistant="bot"', 'assistant="assistant"', "the_assistants_role", "calls its model"),
    "turns are not joined": ("SHAPE.alternate(request, turns)", "turns", "turns_alternate", "do not alternate"),
    "text is stripped": ('{"say": block} if', '{"say": block.strip()} if', "text_is_sent", "trimmed"),
    "an empty system prompt": ("if parts.system:", "if True:", "system_prompt", "an empty one"),
    "no trailing buckets": ("if parts.trailing:", "if False:", "a_bucket", "trailing bucket is lost"),
    "a cached turn is changed": (
        "SHAPE.add_trailing(request, turns, parts.trailing)",
        'turns[-1]["blocks"].append({"say": parts.trailing})',
        "does_not_depend",
        "third request",
    ),
    "no arguments": (ARGUMENTS, "{}", "a_call_is_sent", "without its arguments"),
    "arguments as text": (ARGUMENTS, "kit.json_text(call.arguments)", "a_call_is_sent", "gets str"),
    "false arguments go": (ARGUMENTS, "{k: v for k, v in call.arguments.items() if v}", "a_call_is_sent", "changed"),
    "arguments are shared": (ARGUMENTS, "call.arguments", "editing_a_body", "would change the conversation"),
    "a result has the stored id": ('"to": call.id', '"to": result.call_id', "an_aliased_id", "under its alias"),
    "a result is named by its id": ('"tool_name": call.name', '"tool_name": call.id', "is_paired", "is named"),
    "only a result's first part": (CONTENT, f"({CONTENT})[:1]", "all_its_parts", "loses some"),
    "no error flag": (', "failed": result.is_error', "", "wires_flag", "lacks the wire's flag"),
    "an inverted error flag": ('"failed": result', '"failed": not result', "a_failed_result_differs", "as failed"),
    "an empty schema": ('"takes": tool.schema', '"takes": {"type": "object"}', "is_declared", "schema is not sent"),
    "no required": (
        '"takes": tool.schema',
        '"takes": {k: v for k, v in tool.schema.items() if k != "required"}',
        "a_schema_is_sent",
        "loses its required",
    ),
    "a tool's own name": ('{"name": tool.name,', '{"name": tools[0].name,', "an_aliased_tool", "everywhere"),
    "no tool_choice": ("choice := parts.tool_choice", "choice := None", "tool_choice_is_sent", "quietly ignored"),
    "required is auto": ('"required": "any"', '"required": "auto"', "tool_choice_is_sent", "'required' is sent like"),
    "the forced tool is unnamed": ("if choice.name else", "if False else", "tool_choice_is_sent", "is sent like"),
    "no output schema": ('body["shape"] = schema', "pass", "an_output_schema_is_sent", "schema is not sent"),
    "a raw output schema": (
        "await kit.sanitized_output_schema(request)",
        "request.output_schema",
        "an_output_schema_is_sent",
        "bypasses sanitize_schema",
    ),
    "no key": ("headers=headers", "headers={}", "the_key", "api_key is not sent"),
    "the key in the URL": ('model)}"', "model)}?key={headers['X-Key']}\"", "the_key", "in the URL"),
    "a constant model": ("{quote(request.model)}", "small", "the_model_is_named", "id is not sent"),
    "no headers": (
        HTTP,
        'adk.HttpRequest(url=base.rstrip("/") + "/chat", body=body, headers={"Content-Type": "application/json"})',
        "headers_are_used",
        "headers is not sent",
    ),
    "always a stream": ('"live": request.options.stream', '"live": True', "asked_for", "does not change the request"),
    "no extra_body": ("kit.finish_request(request, body)", "adk.RenderedRequest(body)", "extra_body", "is not sent"),
    "a shallow extra_body": (
        "kit.finish_request(request, body)",
        "adk.RenderedRequest(body | dict(request.options.extra_body))",
        "extra_body",
        "replaces the object",
    ),
    **{
        f"{name} is listed and not sent": (
            "class AcmeOptions(adk.Options):\n",
            f"class AcmeOptions(adk.Options):\n    portable_options = frozenset({{{name!r}}})\n",
            check,
            f"{name} is quietly ignored",
        )
        for name, check in [
            ("max_tokens", "usual_options"),
            ("reasoning_effort", "usual_options"),
            ("stop_sequences", "stop_sequences"),
        ]
    },
    "temperature 0 is unset": (
        SAMPLING,
        f"{{k: v for k, v in {SAMPLING}.items() if v}}",
        "usual_options",
        "if it is 0",
    ),
    "every image is a PNG": ('"mime": media.mime_type', '"mime": "image/png"', "an_attachment", "labelled as"),
    "an empty image for a URL": (" or not media.data:", ":", "media_by_url", "by URL is quietly lost"),
    "other media is nothing": ("            return None", "            return []", "an_attachment", "quietly lost"),
    "a result's media goes": (
        CONTENT,
        f"[each for each in {CONTENT} if isinstance(each, str)]",
        "media_in_a_result",
        "quietly lost",
    ),
    "cached tokens are apart": ("input_tokens=fresh + cached", "input_tokens=fresh", "usage_is_read", "is read as"),
    "a stream has no usage": ('{"blocks": self.blocks}', '{"blocks": self.blocks, "bill": {}}', "the_usage", "changes"),
    "the limit is a stop": ('"spent": "length"', '"spent": "stop"', "token_limit", "stop reason 'stop'"),
    "a filter is a stop": ('"blocked": "content_filter"', '"blocked": "stop"', "a_filter", "stop reason 'stop'"),
    "an error event is ignored": ('if "fault" in event:', "if False:", "inside_a_stream", "An error inside a stream"),
    "a cut stream is an answer": (
        'raise adk.StreamError("The stream ended early.")',
        'self.ending = {"ended": "over"}',
        "a_cut_stream",
        "A cut stream results in",
    ),
    "one machine for all": ("return Slots()", "return vars(self).setdefault('s', Slots())", "at_one_time", "one time"),
    "blank pieces go": (
        '        block = self.blocks[-1].get("ask"',
        '        piece = piece if piece.strip() else ""\n        block = self.blocks[-1].get("ask"',
        "text_is_read",
        "The text is read as",
    ),
    "a delta is all so far": ("kinds[field](piece)", "kinds[field](block[field])", "text_deltas", "add up to"),
    "no arguments deltas": ('if field == "with":', "if False:", "arguments_deltas", "add up to ''"),
    "reasoning streams as text": ('"muse": adk.ReasoningDelta', '"muse": adk.TextDelta', "reasoning_is_kept", "deltas"),
    "a refusal is text": (', kind="refusal"', "", "a_refusal", "A refusal, the text"),
    "a call's id goes": ('ToolCall(block["ask"]["ref"]', 'ToolCall(""', "calls_are_read", "ids for its calls"),
    "the signature is not kept": (
        'kit.replayable_thought(request, block["muse"], block)',
        'adk.Thought(block["muse"])',
        "goes_back",
        "is sent back 0 times",
    ),
    "a streamed signature is cut": (
        'block.get(field, "") + piece',
        'piece if field == "seal" else block.get(field, "") + piece',
        "goes_back",
        "With stream=True",
    ),
    "stale reasoning is replayed": ("item and prefix_matches", "item", "older_reasoning", "after an edit"),
    "no envelope on results": (CONTENT, "[str(result.content)]", "test_overrides_hold", "render_untrusted_content"),
    "its own hook, directly": (
        "await request.hooks.enforce_alternation(turns=turns)",
        "self.enforce_alternation(request, turns)",
        "of_enforce_alternation",
        "is bypassed",
    ),
    "a misspelt field": ('body["shape"]', 'body["format"]', "would_take", "'typed output': ['format is unknown"),
    "an empty list of tools": ("if parts.tools:", "if True:", "would_take", "'no tools': ['tools is unknown or empty"),
    "the environment wins": (
        'kit.api_key(request, "ACME_KEY")',
        '__import__("os").environ.get("ACME_KEY") or request.options.api_key',
        "the_key",
        "environment variable wins",
    ),
    "the environment's key goes anywhere": (
        'kit.api_key(request, "ACME_KEY")',
        'request.options.api_key or __import__("os").environ.get("ACME_KEY")',
        "another_server",
        "whichever base_url",
    ),
    "a URL as data": (
        ' or not media.data:\n            return None\n        return [{"picture": kit.base64_data(media)',
        ':\n            return None\n        return [{"data": media.url or kit.base64_data(media)',
        "media_by_url",
        "the field for its bytes",
    ),
    "a turn for each result": (
        "turns=turns))\n",
        'turns=turns))\n        body["turns"][-1:] = [turns[-1] | {"blocks": [b]} for b in turns[-1]["blocks"]]\n',
        "results_are_not",
        "results of one response are in separate turns",
    ),
    "no scheme": ('"X-Key"', '"Authorization"', "has_a_scheme", "the bare key"),
    "a failed result's media goes": (
        CONTENT,
        f"[each for each in {CONTENT} if isinstance(each, str) or not result.is_error]",
        "media_in_a_result",
        "quietly lost",
    ),
    "a tool is always forced": (
        "choice := parts.tool_choice",
        'choice := kit.ToolChoice("required") if request.options.tool_choice == "required" else parts.tool_choice',
        "first_step_alone",
        "still forced",
    ),
    "errors stay plain": (
        "class Replies:\n",
        "class Replies:\n    @hookimpl\n    def classify_error(self, error):\n        return error\n\n",
        "has_its_class",
        "HTTP 429 results in",
    ),
}

# A battery for a poorer wire, which says what it cannot do.
HONEST = {
    "a filler": ("turns = parts.items", 'turns = parts.items; request.report("filler_added", "Each has one.")'),
    "no tool_choice": (
        'body["use"] = {"mode": MODES[choice.mode]} | ({"only": choice.name} if choice.name else {})',
        'request.report("tool_choice_dropped", "The wire has none.")',
    ),
    "no system role": (
        'body["brief"] = blocks([parts.system])',
        "SHAPE.add_system_prompt(request, turns, parts.system)",
    ),
    "no images": ('media.kind != "image" or not media.data', "True"),
    "short ids": (
        "class Replies:\n",
        "class Replies:\n"
        "    @hookimpl\n"
        "    def sanitize_tool_call_id(self, call_id):\n"
        "        return 'c' + kit.canonical_fingerprint([{'id': call_id}])[:7]\n\n"
        "    @hookimpl\n"
        "    def sanitize_schema(self, request, schema, tool):\n"
        "        keywords = frozenset({'type', 'properties', 'description'})\n"
        "        return kit.rewrite_schema(request, schema, tool, inline_refs=True, keywords=keywords)\n\n",
    ),
}


def edited_suite(*edits):
    source = SOURCE
    for old, new in edits:
        assert source.count(old) == 1
        source = source.replace(old, new)
    module = types.ModuleType("edited_acme")
    exec(source, vars(module))
    return module.Suite


@pytest.mark.parametrize("check", CHECKS)
def test_the_battery_passes_every_check_before_a_bug_is_planted(check):
    assert outcome(edited_suite(), check) is None


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_fails_the_check_that_is_about_it(bug):
    old, new, name, words = BUGS[bug]
    [check] = [check for check in CHECKS if name in check]
    failure = outcome(edited_suite((old, new)), check)
    assert isinstance(failure, AssertionError)
    assert words in str(failure)


def test_a_battery_that_reports_its_repairs_fails_no_check():
    suite = edited_suite(*HONEST.values())
    suite.features = ("call_ids", "is_error", "alternating_turns")
    outcomes = {check: outcome(suite, check) for check in CHECKS}
    assert {check: found for check, found in outcomes.items() if isinstance(found, AssertionError)} == {}
