"""`adk-core render` on a request body or its list of messages."""

import json

import pytest

from tests.cli import test_commands
from tests.fakes import anthropic_messages, openai_chat

adk = test_commands.adk

CALL = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
REFUSED = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Grüße"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "user", "content": "Well?"},
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_refused_history_is_mended_and_the_repair_says_why(adk, encoding):
    assert openai_chat.problems({"messages": REFUSED})
    saved = json.dumps(REFUSED, ensure_ascii=False).encode(encoding)
    code, out, err = await adk("render", "-m", openai_chat.MODEL, "--json", "-", stdin=saved)
    shown = json.loads(out)
    assert (code, err, openai_chat.problems(shown["body"])) == (0, "", [])
    assert shown["body"]["messages"][:2] == REFUSED[:2]
    assert [repair["code"] for repair in shown["repairs"]] == ["call_unanswered"]
    assert shown["repairs"][0]["detail"].startswith("messages[2]: The call to 'look' has no result")


async def test_a_body_moves_to_another_wire_and_its_settings_are_named(adk):
    saved = json.dumps({"model": "gpt-4.1", "messages": REFUSED, "temperature": 0}).encode()
    _, out, _ = await adk("render", "-m", anthropic_messages.MODEL, "--from", "openai-chat", "--json", "-", stdin=saved)
    shown = json.loads(out)
    assert anthropic_messages.problems(shown["body"]) == []
    assert "Be brief." in json.dumps(shown["body"]["system"])
    assert "'temperature'" in shown["repairs"][0]["detail"]


async def test_a_file_in_another_wire_gets_its_place_and_advice(adk):
    saved = json.dumps([*REFUSED, {"role": "tool", "content": "x"}]).encode()
    code, out, err = await adk("render", "-m", anthropic_messages.MODEL, "-", stdin=saved)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert "messages[2].tool_calls" in err and "--from" in err


async def test_the_printed_request_is_json_in_any_locale(adk, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    _, out, _ = await adk("render", "-m", openai_chat.MODEL, "-", stdin=json.dumps(REFUSED).encode())
    assert json.JSONDecoder().raw_decode(out)[0]["messages"][1]["content"] == "Grüße"


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_log_with_a_message_on_each_line_reads_as_their_list(adk, encoding):
    messages = [*REFUSED, {"role": "assistant", "content": "One\u2028line."}]
    lines = "".join(json.dumps(message, ensure_ascii=False) + "\r\n" for message in messages)
    command = ("render", "-m", openai_chat.MODEL, "-")
    shown = await adk(*command, stdin=lines.encode(encoding))
    assert shown[0] == 0 and shown == await adk(*command, stdin=json.dumps(messages).encode())


async def test_a_damaged_history_is_not_called_a_stored_conversation(adk):
    code, _, err = await adk("render", "-m", openai_chat.MODEL, "-", stdin=json.dumps(REFUSED).encode()[:-1])
    assert code == 1 and "The history is not valid JSON" in err
