"""`adk-core run --batch` against a loopback model. Most tests run the command in a thread, and some in a process."""

import asyncio
import json
import os
import pty
import shutil
import signal
import sys
from pathlib import Path

import pytest

from adk_core import Conversation, SQLiteStore, ToolCall, limits
from adk_core.cli import main
from adk_core.testing import ServerReply
from tests.fakes import USAGE, openai_chat

TOKENS = USAGE["input_tokens"] + USAGE["output_tokens"]
SAMPLES = Path(__file__).parents[1] / "samples"
COMMAND = (sys.executable, "-c", "from adk_core.cli import main; raise SystemExit(main())")
ARGUMENTS = ("run", "agent.toml", "--batch", "in.jsonl")
OUTPUT = Path("in.results.jsonl")
TOOLS = """
import asyncio, dataclasses, datetime, pathlib
from adk_core import tool

def _log(text):
    with open("calls.log", "a") as log:
        log.write(text + "\\n")

@tool
async def note(text: str) -> str:
    "Write a note."
    _log(text)
    while text.startswith("hang") and pathlib.Path("hang").exists():
        await asyncio.sleep(0.01)
    return "noted"

@tool(needs_approval=True)
def pay(text: str) -> str:
    "Pay."
    _log(text)
    return "paid"

@dataclasses.dataclass
class Trip:
    day: datetime.date
    nights: int = 1
"""


class Model:
    """Echoes a prompt. For one such as "note: a", it first calls that tool. `before` can delay or replace a reply."""

    def __init__(self, server):
        self.server = server
        self.asked = []
        self.in_flight = self.peak = 0
        server.respond = self.respond

    async def before(self, prompt, step):
        return None

    async def respond(self, request):
        messages = request.json["messages"]
        prompt = next(each["content"] for each in messages if each["role"] == "user")
        step = 1 + sum(each["role"] == "assistant" for each in messages)
        self.asked.append((prompt, step))
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            if reply := await self.before(prompt, step):
                return reply
        finally:
            self.in_flight -= 1
        name, _, text = prompt.partition(": ")
        if text and step == 1:
            return openai_chat.reply(ToolCall("call_1", name, {"prompt" if name == "child" else "text": text}))
        return openai_chat.reply(f"Re: {prompt}")

    def write_agent(self, top="", tables="", name="agent.toml"):
        options = f'base_url = "{self.server.url}"\nstream = false\nretry.max_attempts = 1\nmax_tokens = 5'
        Path(name).write_text(f'model = "openai-chat:mock"\n{top}\n[options]\n{options}\n{tables}\n')


@pytest.fixture
def model(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    modules = set(sys.modules)
    Path("tools.py").write_text(TOOLS)
    model = Model(server)
    model.write_agent()
    yield model
    for name in sys.modules.keys() - modules:
        if str(tmp_path) in str(getattr(sys.modules[name], "__file__", "")):
            del sys.modules[name]


@pytest.fixture
def batch(model, capsys):
    async def batch(*flags):
        status = await asyncio.to_thread(main, [*ARGUMENTS, *map(str, flags)])
        out, err = capsys.readouterr()
        assert out == ""
        return status, err

    return batch


def write_rows(*rows):
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def results():
    return [json.loads(line) for line in OUTPUT.read_text(encoding="utf-8").splitlines()]


def column(name):
    return [result[name] for result in results()]


def tool_calls():
    return sorted(Path("calls.log").read_text().splitlines()) if Path("calls.log").exists() else []


def rejection(status):
    return ServerReply({"error": {"message": "No."}}, status=status)


async def start(*flags, stderr=asyncio.subprocess.PIPE):
    def heed_ctrl_c():  # A shell starts a background job with SIGINT ignored, and its children inherit that.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    return await asyncio.create_subprocess_exec(*COMMAND, *ARGUMENTS, *flags, stderr=stderr, preexec_fn=heed_ctrl_c)


async def finish(*flags):
    process = await start(*flags)
    _, err = await process.communicate()
    return process.returncode, err.decode()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_results_are_in_the_order_of_the_input_and_carry_each_row(batch, model):
    async def before(prompt, step):
        if prompt == "slow":
            await until(lambda: OUTPUT.read_bytes().count(b"\n") == 2)

    model.before = before
    row = {"id": "a", "prompt": "slow", "output": "gold", "error": 3, "note": "é\u2028\ud800"}
    write_rows(row, {"prompt": "quick"}, "bare")
    status, err = await batch()
    assert status == 0
    assert f"3/3 done, {3 * TOKENS} tokens" in err and "\r" not in err
    assert column("id") == ["a", 2, 3]
    assert column("output") == ["Re: slow", "Re: quick", "Re: bare"]
    first = results()[0]
    assert (first["input"], first["status"], first["error"], first["dollars"]) == (row, "done", None, None)
    assert first["usage"].items() >= USAGE.items()


async def test_a_second_run_asks_nothing_and_writes_the_same_file(batch, model):
    write_rows("one", "two")
    await batch()
    written = OUTPUT.read_bytes()
    assert (await batch())[0] == 0
    assert (OUTPUT.read_bytes(), len(model.asked)) == (written, 2)


async def test_concurrency_is_reached_and_not_exceeded(batch, model):
    model.before = lambda *_: until(lambda: model.peak >= 3)
    write_rows(*map(str, range(12)))
    await batch("--concurrency", 3)
    assert model.peak == 3


@pytest.mark.parametrize("native", [True, False])
async def test_a_typed_answer_is_json_with_its_defaults(batch, model, server, native):
    model.write_agent('output_type = "tools.py:Trip"', f"native_output = {str(native).lower()}")
    answer = {"day": "2027-03-01"}
    server.add(openai_chat.reply(json.dumps(answer) if native else ToolCall("1", "final_answer", answer)))
    write_rows("Plan.")
    await batch()
    assert column("output") == [{"day": "2027-03-01", "nights": 1}]


async def test_an_answer_that_was_cut_is_pointed_out(batch, server):
    server.add(openai_chat.reply("Half", stop="length"))
    write_rows("Tell all.")
    assert "cut or refused" in (await batch())[1]
    assert column("stop_reason") == ["length"]


ROWS = '{"prompt": "Grüße"}\n{"prompt": "a\u2028b"}\n'


@pytest.mark.parametrize(
    "data",
    [
        ROWS.encode("utf-8-sig"),
        ROWS.replace("\n", "\r\n").encode("utf-16"),
        ROWS.replace("\n", "\r").encode(),
        ROWS.replace("\n", "\n \n\ufeff").encode(),
        ROWS.strip().encode(),
        ("\n[\n" + ROWS.strip().replace("\n", ",\n") + "\n]").encode("utf-16"),
    ],
    ids=["bom", "powershell", "cr", "joined-with-blank-lines", "no-last-newline", "array"],
)
async def test_input_is_read_however_it_was_saved(batch, data):
    Path("in.jsonl").write_bytes(data)
    await batch()
    assert [(each["id"], each["output"]) for each in results()] == [(1, "Re: Grüße"), (2, "Re: a\u2028b")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "cut', "line 3, column 12 is not valid JSON"),
        (b'{"question": "?"}', 'line 3: a row needs the field "prompt", and this has ["question"]'),
        (b'{"prompt": " "}', 'line 3: "prompt" must be a non-empty string'),
        (b'{"prompt": 7}', 'line 3: "prompt" must be a non-empty string, not 7'),
        (b'{"prompt": "b", "id": "a"}', "line 3: the id 'a' is also that of row 1"),
        (b'{"prompt": "b", "id": []}', 'line 3: "id" must be a string or a number'),
        (b'{"prompt": "Gr\xfc\xdfe"}', "line 3 is not UTF-8"),
        (b"7", "line 3: a row must be an object"),
        # The parser of a later Python may reach the end of this line.
        (b'{"a":' * 5000, "nested deeper" if sys.version_info < (3, 12) else "is not valid JSON"),
        (b'"' + b"a" * 30_000 + b'"', "line 3 is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_line_is_named_before_anything_is_paid_for(batch, model, monkeypatch, line, cause):
    monkeypatch.setattr(limits, "BATCH_JSON_CHARACTERS", 30_000)
    Path("in.jsonl").write_bytes(b'{"prompt": "Good.", "id": "a"}\n\n' + line)
    status, err = await batch()
    assert status == 1 and cause in err
    assert (model.asked, list(Path().glob("*results*"))) == ([], [])


async def test_too_many_rows_are_an_error_before_anything_is_paid_for(batch, model, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_ROWS", 2)
    write_rows("a", "b", "c")
    status, err = await batch()
    assert (status, model.asked) == (1, []) and "over the limit of 2 rows" in err
    write_rows("a", "b")
    assert (await batch())[0] == 0


async def test_an_edited_input_pays_only_for_what_is_new(batch, model):
    write_rows({"id": "a", "prompt": "old"}, "same", "same", {"id": "b", "prompt": "kept", "label": 1})
    await batch()
    assert len(model.asked) == 4
    model.asked.clear()
    write_rows("new", {"id": "b", "prompt": "kept", "label": 2}, "same", {"id": "a", "prompt": "edited"})
    await batch()
    assert sorted(model.asked) == [("edited", 1), ("new", 1)]
    assert column("output") == ["Re: new", "Re: kept", "Re: same", "Re: edited"]
    assert results()[1]["input"]["label"] == 2


@pytest.mark.parametrize(
    ("file", "old", "new", "part"),
    [
        ("agent.toml", ":mock", ":other", "model"),
        ("agent.toml", "max_tokens = 5", "max_tokens = 6", "options"),
        ("child.toml", "Be brief.", "Be long.", "system prompt"),
        ("child.toml", "chat:second", "chat:third", "plugins"),
        ("tools.py", '"noted"', '"saved"', "Python code"),
        ("batch_neighbour.py", "1", "22", "Python code"),
    ],
)
async def test_a_changed_agent_gets_old_answers_only_if_told_to(batch, model, file, old, new, part):
    Path("batch_neighbour.py").write_text("RATE = 1")
    Path("tools.py").write_text(f"import batch_neighbour\n{TOOLS}")
    model.write_agent('tools = ["tools.py", "child.toml"]')
    fallback = f'[plugins.fallback]\nmodel = "openai-chat:second"\noptions.base_url = "{model.server.url}"'
    model.write_agent('system_prompt = "Be brief."', fallback, "child.toml")
    write_rows("one")
    await batch()
    written = OUTPUT.read_bytes()
    Path(file).write_text(Path(file).read_text().replace(old, new))
    write_rows("one", "two")
    status, err = await batch()
    assert status == 1 and f"differs in its {part}." in err
    assert (OUTPUT.read_bytes(), len(model.asked)) == (written, 1)
    assert (await batch("--keep-answers"))[0] == 0
    assert model.asked == [("one", 1), ("two", 1)]


async def test_keys_limits_and_comments_are_no_change_of_the_agent(batch, model):
    write_rows("one")
    await batch("-o", "api_key=first")
    model.write_agent("# A comment.\nmax_steps = 9", "request_timeout = 9\n[plugins.pacing]\nrequests_per_minute = 99")
    assert (await batch("-o", "api_key=second"))[0] == 0


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("text", ['{"id": 1, "output": "mine"}\n', '{"id": 1, "output": "mine"}', "Notes"])
async def test_an_unrelated_output_file_is_left_alone(batch, model, has_store, text):
    write_rows("one")
    if has_store:
        await batch()
    OUTPUT.write_text(text)
    status, err = await batch()
    assert status == 1 and "left as it is" in err
    assert (OUTPUT.read_text(), len(model.asked)) == (text, has_store)


async def test_results_that_someone_has_annotated_are_left_alone(batch):
    write_rows("one", "two")
    await batch()
    OUTPUT.write_text(annotated := OUTPUT.read_text().replace('"id": 2,', '"id": 2, "grade": 5,'))
    assert "its line 2" in (await batch())[1]
    assert OUTPUT.read_text() == annotated


async def test_another_input_does_not_replace_the_results(batch):
    write_rows("one")
    await batch()
    Path("other.jsonl").write_text('"two"')
    assert "has the results of in.jsonl" in (await batch("--batch", "other.jsonl", "--output", OUTPUT))[1]
    assert column("output") == ["Re: one"]


@pytest.mark.parametrize("kept", [0, 3, 40, -1])
async def test_a_cut_line_is_written_again_without_paying(batch, model, kept):
    write_rows("one", "twö")
    await batch()
    first, second = OUTPUT.read_bytes().splitlines(keepends=True)
    OUTPUT.write_bytes(first + second[:kept])
    assert (await batch())[0] == 0
    assert (OUTPUT.read_bytes(), len(model.asked)) == (first + second, 2)


async def test_a_failure_costs_only_its_prompt_and_the_next_run_retries_it(batch, model):
    async def before(prompt, step):
        return rejection(400) if step == 2 and prompt == "note: b" else None

    model.write_agent('tools = ["tools.py"]')
    model.before = before
    write_rows("a", "note: b", "c")
    status, err = await batch()
    assert status == 1 and "Prompt 2 failed" in err
    assert column("status") == ["done", "failed", "done"] and "HTTP 400" in column("error")[1]
    del model.before
    model.asked.clear()
    assert (await batch())[0] == 0
    assert (model.asked, tool_calls()) == ([("note: b", 2)], ["b"])
    assert results()[1]["usage"]["input_tokens"] == 2 * USAGE["input_tokens"]


async def test_invalid_answers_are_not_paid_for_again(batch, model):
    model.write_agent('output_type = "tools.py:Trip"\noutput_retries = 1')
    write_rows("Plan.")
    await batch()
    await batch()
    assert "OutputError" in column("error")[0]
    assert model.asked == [("Plan.", 1), ("Plan.", 2)]


async def test_a_response_that_a_plugin_has_discarded_is_not_paid_for_again(batch, model):
    Path("veto.py").write_text(
        "from adk_core import hookimpl\n@hookimpl\ndef on_generation():\n    raise ValueError('Rude.')\n"
        "plugins = [on_generation]"
    )
    model.write_agent('tools = ["veto.py"]')
    write_rows("one")
    await batch()
    await batch()
    assert (column("error"), len(model.asked)) == (["ValueError: Rude."], 1)


@pytest.mark.parametrize(
    ("reply", "requests"),
    [(rejection(401), 1), (openai_chat.failure("quota"), 1), (rejection(400), 10), (rejection(503), 10)],
    ids=["key", "quota", "key-as-400", "outage"],
)
async def test_a_failure_that_all_would_share_stops_the_batch_until_it_is_mended(batch, model, server, reply, requests):
    server.add(*[reply] * requests)
    write_rows(*map(str, range(14)))
    status, err = await batch("--concurrency", 1)
    assert status == 1 and "stopped early" in err
    assert len(server.requests) == requests
    assert (await batch("-m", "openai-chat:mended"))[0] == 0
    assert column("status") == ["done"] * 14


async def test_many_quick_failures_do_not_stop_prompts_that_succeed(batch, model):
    async def before(prompt, step):
        if prompt == "slow":
            await until(lambda: OUTPUT.read_bytes().count(b"\n") >= 10)
        return rejection(400) if prompt.isdigit() else None

    model.before = before
    write_rows("slow", *map(str, range(30)), "last")
    assert "stopped early" not in (await batch())[1]
    assert column("status") == ["done", *["failed"] * 30, "done"]


async def test_a_budget_holds_for_parallel_prompts_and_across_runs(batch, model):
    write_rows(*map(str, range(20)))
    flags = ("--concurrency", 20, "-o", f"max_tokens={TOKENS}", "--budget-tokens")
    status, err = await batch(*flags, 5 * TOKENS)
    assert status == 1 and f"The batch has spent {5 * TOKENS} tokens" in err
    assert column("status") == ["done"] * 5
    await batch(*flags, 5 * TOKENS)
    assert len(model.asked) == len(results()) == 5
    write_rows("another", "input", "entirely")
    await batch(*flags, 7 * TOKENS)
    assert len(model.asked) == 7


async def test_a_budget_covers_children_and_a_raised_one_goes_on_in_mid_prompt(batch, model):
    model.write_agent('tools = ["child.toml"]')
    model.write_agent(name="child.toml")
    write_rows("child: one")
    assert (await batch("--budget-tokens", 2 * TOKENS))[0] == 1
    assert (await batch("--budget-tokens", 3 * TOKENS))[0] == 0
    assert model.asked == [("child: one", 1), ("one", 1), ("child: one", 2)]


async def test_dollars_use_the_prices_of_the_agents_own_budget(batch, model):
    write_rows(*"abcd")
    assert "No price is known" in (await batch("--budget-dollars", 2))[1]
    assert model.asked == []
    Path("prices.py").write_text(
        "from adk_plugins.budget import Budget\nplugins = [Budget(dollars=9, prices={'openai-chat:mock': lambda _: 1})]"
    )
    model.write_agent('tools = ["prices.py"]')
    assert "$2.0000" in (await batch("--budget-dollars", 2))[1]
    assert column("dollars") == [1, 1]


async def test_waiting_calls_are_reported_and_can_be_decided(batch, model):
    model.write_agent('tools = ["tools.py", "child.toml"]')
    model.write_agent('tools = ["tools.py"]', name="child.toml")
    write_rows("pay: a", "pay: b", "child: pay: c", "plain")
    status, err = await batch()
    assert (status, column("status"), tool_calls()) == (1, ["waiting"] * 3 + ["done"], [])
    keys = [result["pending"][0]["key"] for result in results()[:3]]
    assert f'{keys[0]}: pay({{"text":"a"}})' in err
    status, err = await batch("--approve", keys[0], "--deny", "typo")
    assert "No call with the key typo" in err
    assert (column("status"), tool_calls()) == (["done", "waiting", "waiting", "done"], ["a"])
    assert (await batch("--approve", "all", "--deny", keys[1]))[0] == 0
    assert tool_calls() == ["a", "c"]
    assert len(set(model.asked)) == len(model.asked) == 9


@pytest.mark.slow
async def test_a_killed_batch_repeats_no_response_and_no_tool_and_admits_one_process(model):
    async def before(prompt, step):
        if (prompt, step) in in_flight:
            await asyncio.Event().wait()

    in_flight = {("unanswered", 1), ("note: a", 2), ("note: c", 2)}
    model.before = before
    model.write_agent('tools = ["tools.py", "child.toml"]')
    model.write_agent('tools = ["tools.py"]', name="child.toml")
    write_rows("finished", "unanswered", "note: a", "note: hang b", "child: note: c")
    Path("hang").touch()
    process = await start()
    await until(lambda: in_flight <= {*model.asked} and len(tool_calls()) == 3 and OUTPUT.read_bytes())
    status, err = await finish()
    assert status == 1 and "Another process is running the batch" in err
    process.kill()
    await process.communicate()
    del model.before
    Path("hang").unlink()
    model.asked.clear()
    assert (await finish())[0] == 0
    assert sorted(model.asked) == sorted([*in_flight, ("note: hang b", 2), ("child: note: c", 2)])
    assert tool_calls() == ["a", "c", "hang b"]
    assert column("status") == ["done"] * 5
    assert [repair["code"] for repair in results()[3]["repairs"]] == ["call_unanswered"]


@pytest.mark.parametrize("typed", [False, True])
async def test_a_batch_goes_on_from_every_save_without_asking_twice(batch, model, typed):
    """Each prefix of a prompt's records is what a kill between two saves leaves."""

    async def before(prompt, step):
        call = ToolCall("2", "final_answer", {"day": "2027-03-01" if step == 3 else "soon"})
        return openai_chat.reply(call) if typed and step > 1 else None

    model.before = before
    model.write_agent('tools = ["tools.py"]\n' + 'output_type = "tools.py:Trip"' * typed, "native_output = false")
    write_rows("note: a")
    await batch()
    [expected], steps = results(), len(model.asked)
    async with SQLiteStore(f"{OUTPUT}.db") as store:
        records = await store.load(name := expected["conversation"])
    for kept in range(1, len(records)):
        async with SQLiteStore(f"{OUTPUT}.db") as store:
            await store.delete(name)
            for position, record in enumerate(records[:kept]):
                await store.append(name, position, record)
            responses = len((await Conversation.open(store, name)).charges)
        model.asked.clear()
        await batch()
        assert (column("output"), column("usage")) == ([expected["output"]], [expected["usage"]])
        assert len(model.asked) == steps - responses
    assert tool_calls() == ["a", "a"]  # The second is from the prefix that has only the prompt.


async def test_ctrl_c_on_a_terminal_keeps_the_calls_in_flight(model):
    shown = bytearray()
    model.before = lambda *_: until(lambda: b"Waiting for the calls in flight" in shown)
    write_rows("one", "two", "three")
    screen, terminal = pty.openpty()
    loop = asyncio.get_running_loop()
    loop.add_reader(screen, lambda: shown.extend(os.read(screen, 4096)))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TERM", "xterm")
            process = await start("--concurrency=2", stderr=terminal)
        await until(lambda: len(model.asked) == 2)
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 130
    finally:
        loop.remove_reader(screen)
        os.close(screen)
        os.close(terminal)
    assert b"\r\x1b[K[                ] 0/3 done" in shown
    assert (column("output"), len(model.asked)) == (["Re: one", "Re: two"], 2)


async def test_a_stored_batch_of_version_1_goes_on(batch, model):
    shutil.copy(SAMPLES / "batch-v1.sqlite", f"{OUTPUT}.db")
    shutil.copy(SAMPLES / "batch-v1.jsonl", OUTPUT)
    write_rows({"id": "a", "prompt": "one"}, "two", "three")
    assert "differs in its options." in (await batch())[1]  # The sample's server had another port.
    assert (await batch("--keep-answers"))[0] == 0
    assert (column("output"), model.asked) == (["Re: one", "Re: two", "Re: three"], [("three", 1)])


async def test_a_newer_batch_is_refused(batch):
    async with SQLiteStore(f"{OUTPUT}.db") as store:
        header = await Conversation.open(store, "batch/header")
        header.metadata["version"] = 2
        await header.save()
    write_rows("one")
    assert "needs a newer adk-core" in (await batch())[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--output", "in.jsonl"), "left as it is"),
        (("--output", "."), "ordinary file"),
        (("--output", "-"), "need a file"),
        (("--output", "no/out.jsonl"), "folder that exists"),
        (("--batch", "absent.jsonl"), "Cannot read absent.jsonl"),
        (("--batch", os.devnull), "has no prompts"),
        (("--budget-dollars", "nan"), "must be a number"),
        (("--store", "chats.db"), "takes no prompt, --store"),
        (("--approve", "all", "--deny", "all"), "cannot both"),
    ],
)
async def test_wrong_flags_are_explained(batch, model, flags, cause):
    write_rows("one")
    status, err = await batch(*flags)
    assert (status, model.asked) == (1, []) and cause in err


def test_a_flag_for_batches_needs_a_batch(capsys):
    assert main(["run", "-m", "openai-chat:mock", "-obase_url=http://127.0.0.1:1", "--budget-tokens=0", "Hi."]) == 1
    assert "--budget-tokens needs --batch" in capsys.readouterr().err


async def test_a_recorded_batch_goes_on_recording_and_replays_into_another_output(batch, model):
    for text in ('"a"\n', '"a"\n"a"\n"b"\n'):
        Path("in.jsonl").write_text(text)
        assert (await batch("--record", "calls.jsonl"))[0] == 0
    for _ in range(2):
        status, err = await batch("--record", "calls.jsonl", "--output", "again.jsonl")
        assert (status, "replaying" in err) == (0, True)
    assert sorted(model.asked) == [("a", 1), ("a", 1), ("b", 1)]
