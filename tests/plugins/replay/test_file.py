"""The file of a recording: its size, its secrets, and reading one that is cut, damaged or from elsewhere."""

import json
import random
from pathlib import Path

import pytest

from adk_core import Conversation, Media, Message, OptionsError, ProviderError, hookimpl, load_toolset
from adk_core.battery import protected_paths
from adk_core.testing import ModelCallBlockedError, ScriptedModel, ServerReply, block_model_calls
from adk_plugins.replay import Recording, ReplayError
from adk_plugins.replay.edits import apply_edits, find_edits
from adk_plugins.replay.inspection.requests import compare_bodies
from adk_plugins.replay.reader import read_recording
from tests import fakes
from tests.fakes import anthropic_messages, openai_chat
from tests.plugins.replay.recorded import call, offline, records, scripted, weather

SAMPLE = Path(__file__).parents[2] / "samples" / "recording-v1.jsonl"


@hookimpl
def count_tokens(text):
    return len(text) // 4


async def record_two_steps(path):
    await scripted(Recording(path, mode="record"), call("weather", city="Oslo"), "Sunny.", tools=[weather]).run("Oslo?")


async def replay_two_steps(path):
    return (await offline(Recording(path), tools=[weather]).run("Oslo?")).text


class NoWordsOfTheKit:
    """Keeps the kit's own prompts out of the sample, which must stay valid when they change."""

    @hookimpl
    def filter_forged_tools(self):
        return []

    @hookimpl
    def render_untrusted_content(self, text):
        return text


async def test_the_sample_of_version_1_replays():
    recording = Recording(SAMPLE, mode="replay", replay_tools=True)
    agent = offline(
        recording, NoWordsOfTheKit, model="openai-chat:gpt-4.1", tools=[weather], system_prompt="Be brief. " * 200
    )
    assert (await agent.run("Oslo?")).text == "It is sunny."
    recording.check_finished()


@pytest.mark.parametrize("options", [{"prompt_caching": True}, {"context_window": 3000, "context_overflow": "trim"}])
async def test_each_step_adds_about_as_much_as_the_one_before(path, options):
    image = Media.from_bytes(fakes.PNG + random.Random(0).randbytes(30_000))
    sent, sizes = [], []

    @hookimpl
    def on_request(body):
        sent.append(json.loads(json.dumps(body)))

    def step(request):
        sizes.append(path.stat().st_size if path.exists() else 0)
        return call("weather", f"c{request.step}", city=f"{request.step} " * 80) if request.step < 60 else "Done."

    plugins = ScriptedModel(*[step] * 60), Recording(path), count_tokens, on_request
    options = options | {"max_tokens": 100, "stream": False}
    agent = offline(*plugins, model=anthropic_messages.MODEL, options=options, tools=[weather], max_steps=60)
    await agent.run(Message("user", "Go.", attachments=[image]))
    assert sizes[59] - sizes[49] < 1.4 * (sizes[12] - sizes[2]) < 40_000
    file = read_recording(path)
    assert [file.body(each) for each in file.calls] == sent


async def test_a_chat_that_is_rebuilt_for_each_turn_stores_its_history_once(path):
    agent, chat = scripted(Recording(path), *["Yes."] * 10), Conversation()
    for number in range(10):
        chat = Conversation.from_json(chat.to_json())
        await agent.run(f"Question {number}.", conversation=chat)
    assert str(records(path, "edit")).count("Question 0.") == 1


def test_edits_turn_any_body_into_any_other_and_change_neither():
    rng = random.Random(0)

    def value(depth):
        kind = rng.randrange(4 if depth else 2)
        if kind < 2:
            return rng.choice([None, 0, 1, False, True, 3.5, "a", "b" * 50])
        items = [value(depth - 1) for _ in range(rng.randrange(6))]
        return items if kind == 2 else dict(zip(rng.sample("abcdef", 6), items, strict=False))

    for _ in range(1000):
        old, new = ({name: value(3) for name in rng.sample("abc", 2)} for _ in range(2))
        before = json.dumps([old, new])
        edited = apply_edits(old, json.loads(json.dumps(find_edits(old, new))))
        assert json.dumps(edited, sort_keys=True) == json.dumps(new, sort_keys=True)
        assert json.dumps([old, new]) == before


async def test_a_boolean_is_not_taken_for_a_number(path):
    async def ask_with(*values):
        agent, chat = scripted(Recording(path), *["Yes."] * len(values)), Conversation()
        for value in values:
            await agent.run("Go.", conversation=chat, options={"extra_body": {"flags": [{"on": value}]}})

    await ask_with(1, True)
    await ask_with(1.0, True)
    with pytest.raises(ReplayError, match=r"flags\[0\]\.on:\n  - true\n  \+ 1\n"):
        await ask_with(1, 1)
    file = read_recording(path)
    assert ("flags", 0, "on") in [each.path for each in compare_bodies(*map(file.body, file.calls))]


async def test_two_recordings_of_one_run_differ_only_in_their_last_line(path):
    await record_two_steps(path)
    first = path.read_text().splitlines()
    await record_two_steps(path)
    assert path.read_text().splitlines()[:-1] == first[:-1]


async def test_a_file_that_is_cut_anywhere_replays_as_far_as_it_goes_and_says_so(path):
    await record_two_steps(path)
    whole = path.read_bytes()
    last_reply_end = whole.index(b"\n", whole.rindex(b'"kind":"reply"'))
    for size in [*range(0, len(whole), 97), *(index + 1 for index, byte in enumerate(whole) if byte == 10)]:
        path.write_bytes(whole[:size])
        if size >= last_reply_end:
            assert await replay_two_steps(path) == "Sunny."
        else:
            with pytest.raises(ReplayError, match="cut short"):
                await replay_two_steps(path)


async def test_a_reply_is_in_the_file_before_its_tools_run(path):
    def look() -> int:
        return len(records(path, "reply"))

    result = await scripted(Recording(path), call("look"), "Done.", tools=[look]).run("Go.")
    assert result.conversation.entries[2].content == "1"


async def test_appending_to_a_cut_file_drops_its_incomplete_line(path):
    await record_two_steps(path)
    path.write_bytes(path.read_bytes()[:-20])
    await scripted(Recording(path, mode="append"), "Hello.").run("Hi")
    assert (await replay_two_steps(path), (await offline(Recording(path)).run("Hi")).text) == ("Sunny.", "Hello.")


async def test_a_checkout_with_crlf_and_a_byte_order_mark_reads_the_same(path):
    await record_two_steps(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert await replay_two_steps(path) == "Sunny."


@pytest.mark.parametrize("text", ["\u2028 \r\n \x85 \x00 \U0001f600", "\ud83d alone", '{"$text": 1}', "é" * 3000])
async def test_any_text_survives(path, text):
    def note(data: dict) -> str:
        return text

    responses = call("note", data={"$text": 1}), text
    await scripted(Recording(path, replay_tools=True), *responses, tools=[note], options={"stream": False}).run(text)
    result = await offline(Recording(path, replay_tools=True), tools=[note], options={"stream": False}).run(text)
    assert [result.conversation.entries[1].arguments, result.text] == [{"data": {"$text": 1}}, text]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "has version 2.*Upgrade"),
        ('"format"', '"other"', "is not a recording"),
        ('{"kind":"reply"', '<<<<<<< HEAD\n{"kind":"reply"', r"damaged at line \d+ \(it is not JSON"),
        ('"base":1', '"base":2', "its base is missing"),
        ('"path":["input",1]', '"path":["nothing",1]', "damaged at call 2"),
        ('"type":"tool_call"', '"type":"os.system"', "damaged at the reply to call 1"),
        ('"call":1,"hook"', '"call":"1","hook"', "`call` must be of type int"),
    ],
)
async def test_a_file_that_cannot_be_used_is_an_error_that_says_why(path, old, new, message):
    await record_two_steps(path)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ReplayError, match=message):
        await replay_two_steps(path)


@pytest.mark.parametrize("name", ["SystemExit", "eval", "subprocess.Popen"])
async def test_an_error_in_a_file_cannot_name_code_to_run(path, name):
    with pytest.raises(ValueError, match="exit"):
        await scripted(Recording(path), ValueError("exit()")).run("Hi")
    path.write_text(path.read_text().replace("ValueError", name))
    with pytest.raises(Exception, match="exit") as raised:
        await offline(Recording(path)).run("Hi")
    assert type(raised.value).__name__ == "AdkError"


async def test_a_run_without_a_key_leaves_no_file_to_replay(connect, path):
    agent = connect(anthropic_messages, plugins=[Recording(path)], options={"api_key": None, "headers": {}})

    @hookimpl
    def build_http_request():
        raise OptionsError("There is no API key.")

    with pytest.raises(OptionsError):
        await agent.run("Hi", plugins=[build_http_request])
    assert not path.exists()


async def test_the_second_of_two_recordings_on_one_path_fails_before_it_sends(connect, server, path):
    first, second = (connect(openai_chat, plugins=[Recording(path)]) for _ in range(2))
    server.add(openai_chat.reply("Hello."))
    await first.run("Hi")
    before = path.read_bytes()
    with pytest.raises(ReplayError, match="share one Recording"):
        await second.run("Hi")
    assert (path.read_bytes(), len(server.requests)) == (before, 1)


async def test_a_recording_whose_file_was_replaced_stops(path):
    agent = scripted(Recording(path), "One.", "Two.")
    await agent.run("1")
    await record_two_steps(path)
    with pytest.raises(ReplayError, match="something else has written it"):
        await agent.run("2")
    assert await replay_two_steps(path) == "Sunny."


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_no_secret_is_stored_and_a_replay_may_have_others_or_none(
    connect, server, fake, path, monkeypatch, is_streamed
):
    secrets = [fakes.KEY, "h34der/S3cret+9", "env-t0ken-1234567", "ghp_" + "a1B2" * 9, "Pa55w0rd99x", "mine"]
    monkeypatch.setenv("SHOP_TOKEN", secrets[2])

    def settings() -> str:
        return "\n".join([*secrets[:4], f"postgres://shop:{secrets[4]}@db/shop", secrets[5]])

    server.add(
        fake.reply(call("settings"), stream=is_streamed),
        fake.reply(f"The key is {fakes.KEY}, I see.", stream=is_streamed),
    )
    options = {"stream": is_streamed, "headers": {"X-Gateway-Key": secrets[1]}}
    recording = Recording(path, secrets=["mine"])
    await connect(fake, tools=[settings], options=options, plugins=[recording]).run("Show them.")
    text = path.read_text()
    assert [secret for secret in [*secrets, server.url] if secret in text] == []
    monkeypatch.delenv("SHOP_TOKEN")
    for secrets[0] in (fakes.KEY, "another-key-0987", ""):
        options = fake.OPTIONS | {"stream": is_streamed}
        recording = Recording(path, secrets=["mine"])
        result = await offline(recording, model=fake.MODEL, tools=[settings], options=options).run("Show them.")
        assert result.text == "The key is [redacted], I see."


async def test_a_key_that_a_server_echoes_in_part_is_not_stored(connect, server, path):
    server.add(ServerReply({"error": {"message": f"Bad key {fakes.KEY[:20]}..."}}, status=401))
    with pytest.raises(ProviderError):
        await connect(openai_chat, plugins=[Recording(path)]).run("Hi")
    assert fakes.KEY[:12] not in path.read_text()


async def test_a_difference_shows_no_key_and_a_mark_hides_no_other_change(path):
    await scripted(Recording(path), "Yes.", options={"api_key": fakes.KEY}).run(f"Use {fakes.KEY}")
    with pytest.raises(ReplayError, match=r'\+ "Use \[redacted\] and more"'):
        await offline(Recording(path), options={"api_key": "other-key-123"}).run("Use other-key-123 and more")


async def test_text_that_only_resembles_a_secret_is_replayed_as_it_was(path, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    text = "Basic Information: password = read(), postgres://ann:${PASSWORD}@db, https://a.example/?q=something-long"
    await scripted(Recording(path), text).run("Hi")
    assert (await offline(Recording(path)).run("Hi")).text == text


def test_the_toolset_makes_a_recording_that_is_hidden_from_workspaces(path):
    assert load_toolset("recording", {"path": str(path)}).path == path
    assert protected_paths()[path] is True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": 3}, "`path` must be"),
        ({"path": "."}, "is a folder"),
        ({"mode": "new"}, "`mode` must be"),
        ({"replay_tools": "weather"}, "`replay_tools` must be a list"),
        ({"secrets": [None]}, "Each of `secrets`"),
    ],
)
def test_an_invalid_argument_is_named(path, arguments, message):
    with pytest.raises(OptionsError, match=message):
        Recording(**{"path": path} | arguments)


async def test_an_item_that_a_plugin_changes_in_place_between_steps_is_recorded_anew(path):
    class Reminder:
        def __init__(self):
            self.item = {"role": "user", "content": ""}

        @hookimpl
        async def build_input(self, request, proceed):
            self.item["content"] = f"It is step {request.step}."
            (await proceed()).body["input"].insert(0, self.item)

    script = ScriptedModel(call("weather", city="Oslo"), "Sunny.")
    await offline(script, Recording(path), Reminder(), tools=[weather]).run("Oslo?")
    assert (await offline(Recording(path), Reminder(), tools=[weather]).run("Oslo?")).text == "Sunny."


@pytest.mark.parametrize("sent", ["123-45-6789", "ann@shop.example", "Ann", 'x","admin":"yes', "删除", "/etc/hosts"])
async def test_a_mark_does_not_match_text_that_is_no_secret(path, sent):
    await scripted(Recording(path), "Yes.").run("Look up [redacted].")
    with pytest.raises(ReplayError, match="differs"):
        await offline(Recording(path)).run(f"Look up {sent}.")


async def test_a_folder_may_vary_but_not_the_path_inside_it(path):
    await scripted(Recording(path, secrets=["/a b"]), "Yes.").run("/a b/x and /a b/y")
    assert (await offline(Recording(path, secrets=["/c"])).run("/c/x and /c/y")).text == "Yes."
    with pytest.raises(ReplayError, match="differs"):
        await offline(Recording(path, secrets=["/c"])).run("/c/x and /c/old/y")


@pytest.mark.parametrize("before", ["a\n", "a\t", "密钥是", "a%20", "A" * 2100 + " "], ids=range(5))
@pytest.mark.parametrize("key", ["ghp_" + "a1B2" * 9, "AKIA" + "7Q2X" * 4])
async def test_a_key_is_in_no_file_or_difference_whatever_comes_before_it(path, before, key):
    await scripted(Recording(path), call("weather", city=before + key), "Sunny.", tools=[weather]).run("Hi")
    assert key not in path.read_text()
    with pytest.raises(ReplayError) as raised:
        await offline(Recording(path), tools=[weather]).run(before + key)
    assert key not in str(raised.value)


async def test_a_blocked_call_leaves_no_file_to_replay(connect, path):
    with pytest.raises(ModelCallBlockedError), block_model_calls():
        await connect(openai_chat, plugins=[Recording(path)]).run("Hi")
    assert not path.exists()


@pytest.mark.parametrize(
    ("status", "code", "is_kept"), [(401, "", True), (429, "insufficient_quota", True), (400, "", False)]
)
async def test_a_model_that_is_out_of_reach_replaces_no_recording(connect, server, path, status, code, is_kept):
    await record_two_steps(path)
    before = path.read_bytes()
    server.add(ServerReply({"error": {"message": "No.", "code": code}}, status=status))
    with pytest.raises(ProviderError):
        await connect(openai_chat, plugins=[Recording(path, mode="record")]).run("Hi")
    assert (path.read_bytes() == before) is is_kept


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_FILE_BYTES", "would pass the limit"), ("MAX_RECORD_CHARACTERS", "at most 20,000")]
)
async def test_a_recording_never_outgrows_its_reader(path, monkeypatch, limit, message):
    for module in ("reader", "writer"):
        monkeypatch.setattr(f"adk_plugins.replay.{module}.{limit}", 20_000)
    await record_two_steps(path)
    with pytest.raises(ReplayError, match=message):
        await scripted(Recording(path, mode="append"), "Noted.").run("word " * 5000)
    assert await replay_two_steps(path) == "Sunny."
