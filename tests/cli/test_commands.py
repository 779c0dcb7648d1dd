import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from adk_core import Conversation, Message, ToolCall, ToolResult
from tests import fakes
from tests.fakes import openai_responses
from tests.installing import install

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
GREETING = Conversation([Message("user", "GREETING")]).to_json().replace("GREETING", "Grüße")


@pytest.fixture
def adk(tmp_path):
    """Runs the command in a process of its own, which sees what is installed in `tmp_path`."""

    async def adk(*arguments, stdin=b"", **environment):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", "from adk_core.cli import main; raise SystemExit(main())", *map(str, arguments)),
            **dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE),
            env=os.environ | {"PYTHONPATH": str(tmp_path)} | environment,
        )
        out, err = await process.communicate(stdin)
        assert b"Traceback" not in err, err.decode()
        return process.returncode, out.decode(), err.decode()

    return adk


async def test_the_demo_shows_a_call_a_repair_and_an_override(adk):
    code, out, _ = await adk("demo")
    assert code == 0
    assert all(
        text in out for text in ("scripted", "tool call find_order", "call_unanswered", "[address hidden]", "0 times")
    )


async def test_run_streams_an_answer_and_reads_options_by_their_types(adk, server):
    server.add(openai_responses.reply("Paris, naturally.", stream=True))
    options = f"base_url={server.url}", "api_key=12345", "temperature=0.5", "reasoning.effort=low", "metadata.n=1"
    outcome = await adk("run", "-m", "openai:m", *(f"-o{each}" for each in options), "-", stdin="Où?".encode())
    assert outcome == (0, "Paris, naturally.\n", "")
    [sent] = server.requests
    assert (sent.json["temperature"], sent.json["reasoning"], sent.json["metadata"]) == (
        0.5,
        {"effort": "low"},
        {"n": "1"},
    )
    assert (sent.headers["authorization"], sent.json["input"][0]["content"]) == ("Bearer 12345", "Où?")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "-m", "gpt-5", "Hi"), "battery:model-id"),
        (("run", "-m", "openai:m", "-o", "temprature=1", "Hi"), "Did you mean 'temperature'"),
        (("run", "-m", "openai:m", "-o", "stream", "Hi"), "KEY=VALUE"),
        (("run", "-m", "openai:m"), "give a prompt"),
        (("render", "-m", "openai:m", "no-such-file.json"), "Cannot read no-such-file.json"),
        (("render", "-m", "openai:m", __file__), "not valid JSON"),
    ],
)
async def test_an_ordinary_mistake_is_one_line(adk, server, arguments, cause):
    code, out, err = await adk(*arguments, OPENAI_BASE_URL=server.url)
    assert (code, out, err.count("\n")) == (1, "", 1) and cause in err


@pytest.mark.slow
async def test_plugins_lists_toolsets_without_creating_them(adk, tmp_path):
    install(tmp_path, "kit", "[adk.toolsets]\nready = kit:create\nlacking = absent:create", "def create(path): 1 / 0")
    _, out, _ = await adk("plugins", "--json")
    found = {row["name"]: (row["kind"], row["state"]) for row in json.loads(out)}
    assert (found["ready"], found["lacking"]) == (("toolset", "available"), ("toolset", "unavailable"))


@pytest.mark.slow
async def test_plugins_lists_each_with_its_state(adk, tmp_path):
    install(
        tmp_path,
        "redact",
        "[adk.plugins]\nredact = redact\nresting = redact",
        (EXAMPLES / "adk-redact/adk_redact.py").read_text(),
    )
    install(tmp_path, "shaky", "[adk.plugins]\nshaky = shaky\n[adk.batteries]\nflat = shaky:battery", "1 / 0")
    _, out, _ = await adk("plugins", "--json", ADK_DISABLE_PLUGINS="resting")
    found = {row["name"]: (row["distribution"], row["state"]) for row in json.loads(out)}
    assert [found[name] for name in ("openai", "flat", "redact", "resting", "shaky")] == [
        ("adk-core", "available"),
        ("shaky", "broken"),
        ("redact", "active"),
        ("redact", "disabled"),
        ("shaky", "broken"),
    ]
    _, out, err = await adk("plugins", ADK_DISABLE_PLUGINS="rdact")
    assert "'rdact'" in err
    assert ["plugin", "redact", "redact", "2.5", "active"] in map(
        str.split, out.splitlines()
    ) and "ZeroDivisionError" in out


@pytest.mark.slow
@pytest.mark.parametrize("model", [*(fakes.load(name).MODEL for name in fakes.NAMES), "ollama:smol", "cohere:command"])
async def test_the_example_override_changes_what_render_prints_until_it_is_disabled(adk, tmp_path, model):
    install(
        tmp_path,
        "adk_cohere",
        "[adk.batteries]\ncohere = adk_cohere:battery",
        (EXAMPLES / "adk-cohere/adk_cohere.py").read_text(),
    )
    install(
        tmp_path,
        "adk_redact",
        "[adk.plugins]\nredact = adk_redact",
        (EXAMPLES / "adk-redact/adk_redact.py").read_text(),
    )
    file = tmp_path / "chat.json"
    file.write_text(
        Conversation([Message("user", "Who?"), ToolCall("c", "f"), ToolResult("c", "a@example.com")]).to_json()
    )
    _, active, _ = await adk("render", "-m", model, file)
    _, disabled, _ = await adk("render", "-m", model, "--json", file, ADK_DISABLE_PLUGINS="redact")
    assert "a@example.com" not in active and "address_redacted" in active
    assert "a@example.com" in json.dumps(json.loads(disabled)["body"])


async def test_hooks_shows_each_chain_in_order(adk, tmp_path):
    install(
        tmp_path,
        "adk_redact",
        "[adk.plugins]\nredact = adk_redact",
        (EXAMPLES / "adk-redact/adk_redact.py").read_text(),
    )
    chains = json.loads((await adk("hooks", "-m", "openai:m", "--json"))[1])
    assert [(each["kind"], each["name"]) for each in chains["render_untrusted_content"] + chains["render_media"]] == [
        *(("plugin", "redact"), ("core", "core")),
        *(("battery", "openai"), ("core", "core")),
    ]
    assert "redact > core" in (await adk("hooks"))[1]


@pytest.mark.slow
async def test_run_continues_a_stored_conversation(adk, server, tmp_path):
    server.add(*(openai_responses.reply(text, stream=True) for text in ("Noted.", "Seven.")))
    command = "run", "-m", "openai:m", "-o", f"base_url={server.url}", "--store", tmp_path / "chats.db", "-c", "mine"
    await adk(*command, "Remember 7.")
    assert await adk(*command, "Which number?") == (0, "Seven.\n", "")
    assert [item["role"] for item in server.requests[1].json["input"]] == ["user", "assistant", "user"]


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
async def test_input_is_read_by_its_byte_order_mark(adk, server, encoding):
    server.add(openai_responses.reply("Hallo.", stream=True))
    await adk("run", "-mopenai:m", f"-obase_url={server.url}", "-", stdin="Grüße".encode(encoding))
    assert server.requests[0].json["input"][0]["content"] == "Grüße"


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["latin-1", "cp437"])
async def test_input_that_is_not_utf_8_is_refused_and_nothing_is_sent(adk, server, tmp_path, encoding):
    code, _, err = await adk("run", "-mopenai:m", f"-obase_url={server.url}", "-", stdin="Grüße".encode(encoding))
    assert (code, server.requests) == (1, [])
    assert "Standard input is not UTF-8 at line 1" in err
    saved = tmp_path / "chat.json"
    saved.write_text(GREETING, encoding=encoding)
    code, out, err = await adk("render", "-mopenai:m", saved)
    assert (code, out) == (1, "")
    assert "chat.json is not UTF-8" in err


async def test_a_byte_order_mark_is_not_part_of_the_input(adk):
    saved = GREETING.encode("utf-8-sig")
    code, out, _ = await adk("render", "-mopenai:m", "--json", "-", stdin=saved)
    assert (code, json.loads(out)["body"]["input"][0]["content"]) == (0, "Grüße")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Arguments are text there, not bytes.")
@pytest.mark.parametrize("argument", ["{}", "--system={}", "--option=metadata.a={}", "-c{}", "--model=openai:{}"])
async def test_an_argument_that_cannot_be_decoded_is_refused_and_nothing_is_sent(adk, server, argument):
    undecodable = argument.format("Gr\udcfc\udcdfe")
    code, _, err = await adk("run", "-mopenai:m", f"-obase_url={server.url}", undecodable, PYTHONUTF8="1")
    assert (code, server.requests) == (2, [])
    assert "bytes that are not valid utf-8" in err


async def test_render_shows_the_profile_with_the_users_changes(adk):
    arguments = "render", "-m", "anthropic:claude-opus-5-5", "-o", "profile.context_window=5000", "--profile", "-"
    _, out, _ = await adk(*arguments, stdin=GREETING.encode())
    assert '\nProfile:\n  family: "claude"\n  context_window: 5000\n' in out
    _, out, _ = await adk(*arguments, "--json", stdin=GREETING.encode())
    assert json.loads(out)["profile"]["forced_tool_choice"] is False
