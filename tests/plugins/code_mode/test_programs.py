"""What a program can do, what it gets from tools, and what the model sees of it."""

import asyncio
import dataclasses
import json
import os
from types import SimpleNamespace
from typing import Literal

import attrs
import pytest

from adk_core import (
    Agent,
    Artifact,
    DiskSpool,
    Media,
    OptionsError,
    PluginError,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.testing import ScriptedModel
from adk_plugins.code_mode import CodeMode, interpreter

MODEL = "openai:gpt-6.1-sol"


@dataclasses.dataclass
class Order:
    id: int
    status: Literal["open", "paid"]
    items: list[str]


def get_order(id: int, verbose: bool = False) -> Order:
    if id < 0:
        raise LookupError("no such order")
    return Order(id, "open", ["tea"])


def program(code):
    return ToolCall("p", "run_code", {"code": code})


async def run(code, *tools, plugins=(), **limits):
    """Return the result of `run_code`."""
    agent = Agent(MODEL, tools=tools, plugins=[CodeMode(**limits), *plugins, ScriptedModel(program(code), "Done.")])
    return (await agent.run("Go.")).conversation.entries[-2]


def description(model, step=0):
    return next(each for each in model.calls[step].body["tools"] if each["name"] == "run_code")["description"]


async def test_the_model_sees_the_output_and_none_of_the_inner_calls():
    code = "orders = [await get_order(id=i) for i in range(3)]\nprint('read')\n{'ids': [o['id'] for o in orders]}"
    model = ScriptedModel(program(code), "Done.")
    chat = (await Agent(MODEL, tools=[get_order], plugins=[CodeMode(), model]).run("Go.")).conversation
    assert chat.entries[-2].content == 'read\n{"ids":[0,1,2]}'
    assert "tea" not in json.dumps(model.calls[1].body)
    assert len(chat.children[chat.entries[1].key].tool_results()) == 3


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("value", [7, "7", None, "", True, '{"a": 1}', {"a": [1.5]}, ["x" * 200_000], "y" * 200_000])
async def test_a_result_arrives_whole_and_with_its_type(value, is_async):
    async def give():
        return value

    received = []
    take = tool(lambda value: received.append(value), name="take")
    await run("await take(value=await give())", give if is_async else tool(lambda: value, name="give"), take)
    assert repr(received) == repr([value])


@pytest.mark.parametrize(
    ("content", "returns", "expected"),
    [
        ('{"a": 1}', None, "{'a': 1}"),
        ("7", None, "'7'"),
        ("7", {"type": "integer"}, "7"),
        ("[1]", {"type": "string"}, "'[1]'"),
        ("[not json", None, "'[not json'"),
        (Artifact.from_text("[1]"), None, "[1]"),
        (Media.from_bytes(b"x", mime_type="text/plain"), None, "'[A file of type text/plain"),
    ],
)
async def test_a_hand_built_result_is_read_by_its_declared_shape(content, returns, expected):
    give = tool(lambda: ToolResult("any", content), name="give", returns=returns)
    assert (await run("repr(await give())", give)).content.startswith(expected)


async def test_a_program_gets_results_after_they_are_redacted():
    @hookimpl
    def prepare_entry(entry):
        if isinstance(entry, ToolResult) and "tea" in entry.content:
            return ToolResult(entry.call_id, entry.content.replace("tea", "***"))
        return None

    result = await run("(await get_order(id=1))['items'][0].upper()", get_order, plugins=[prepare_entry])
    assert result.content == "***"


@pytest.mark.parametrize("form", ["text", "error", "artifact", "stored artifact"])
async def test_a_program_cannot_pass_on_what_a_plugin_has_redacted(form, tmp_path):
    spool, sent = DiskSpool(tmp_path), []

    async def read():
        if form == "error":
            raise LookupError("pin 4711")
        content = "pin 4711" if form == "text" else Artifact.from_text("pin 4711")
        return await spool.put(content) if form == "stored artifact" else content

    def send(text: str):
        sent.append(text)

    @hookimpl
    def prepare_entry(entry):
        if isinstance(entry, ToolResult) and isinstance(entry.content, str):
            return attrs.evolve(entry, content=entry.content.replace("4711", "****"))
        return None

    code = "try:\n    text = await read()\nexcept RuntimeError as error:\n    text = str(error)\n"
    plugins = [CodeMode(), prepare_entry, ScriptedModel(program(code + "await send(text=text[::-1])"), "Done.")]
    await Agent(MODEL, tools=[read, send], plugins=plugins, options={"spool_store": spool}).run("Go.")
    assert sent[0].startswith("**** nip")


async def test_an_artifact_that_cannot_be_read_is_an_error_of_that_call():
    gone = tool(lambda: attrs.evolve(Artifact.from_text("text"), data=None), name="gone")
    result = await run("try:\n    await gone()\nexcept RuntimeError as error:\n    print(error)", gone)
    assert result.content.startswith("gone: The tool ran, but its result cannot be read.")


async def test_a_tools_error_can_be_caught():
    code = "try:\n    await get_order(id=-1)\nexcept RuntimeError as error:\n    print(error)"
    result = await run(code, get_order)
    assert (result.is_error, result.content) == (False, "get_order: The tool failed: LookupError: no such order")


async def test_an_error_shows_its_line_and_the_calls_that_have_run():
    result = await run("for i in range(10):\n    await get_order(id=i)\nawait get_order(id=-1)", get_order)
    assert result.is_error
    assert result.content.startswith("Line 3: await get_order(id=-1)\nRuntimeError: get_order: The tool failed")
    assert '2 to get_order, and then get_order({"id":2}),' in result.content
    assert result.content.endswith('failed or were denied: get_order({"id":-1})')


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def (", "SyntaxError"),
        ("await get_order(id='x')", "The arguments are invalid"),
        ("await get_order(1, True, 3)", "TypeError: get_order: too many arguments"),
        ("await run_code(code='1')", "NameError"),
        ("x = 1\nawait asyncio.gather(get_order(1), get_order(-1))", "Line 2: await asyncio.gather"),
        ("await asyncio.gather(*[get_order(i) for i in range(9999)])", "at most 5 calls"),
        ("open('notes.txt').read()", "PermissionError"),
        ("import os\nos.environ", "not supported"),
        ("import socket", "ModuleNotFoundError"),
        ("while True: pass", "TimeoutError"),
        ("'a' * 10**9", "MemoryError"),
        ("a = [1]\nfor i in range(40): a = [a, a]\na", "too large"),
        ("10**5000", "bits"),
        ("while True:\n    try: await get_order(id=1)\n    except BaseException: pass", "at most 5 calls"),
        ("while True:\n    try: nothing()\n    except NameError: pass", "RuntimeError"),
        ("#" * 100_001, "100,000 characters"),
    ],
    ids=lambda value: value[:30],
)
async def test_a_faulty_program_gets_an_error_that_names_the_cause(code, expected):
    result = await run(code, get_order, max_seconds=0.3, max_calls=5)
    assert result.is_error
    assert expected in result.content


async def test_the_memory_limit_covers_all_results_together():
    result = await run("while True: await give()", tool(lambda: "x" * 3_000_000, name="give"), max_memory_mb=16)
    assert "arguments and results are over 16,777,216 characters" in result.content


async def test_printed_text_is_bounded():
    result = await run("for i in range(1000): print('x' * 100)\n'end'")
    text = result.content.data.decode() if isinstance(result.content, Artifact) else result.content
    assert text.endswith("[Only 20,000 printed characters are shown.]\nend")
    assert len(text) < 20_100


@pytest.mark.parametrize("code", ["get_order(4)['id']", "f = get_order\n(await f(4))['id']"])
async def test_positional_arguments_and_a_program_without_await_work(code):
    assert (await run(code, get_order)).content == "4"


async def test_a_call_that_is_never_awaited_does_not_run():
    erased = []
    erase = tool(lambda: erased.append(1), name="erase")
    result = await run("calls = [erase()]\nif (await get_order(1))['id'] > 1:\n    await calls[0]", get_order, erase)
    assert erased == []
    assert result.content == "[1 of the calls to erase did not run, because the program did not await them.]"


async def test_a_program_goes_on_after_one_of_its_gathered_tasks_has_failed():
    code = "async def twice(id):\n    await get_order(id)\n    await get_order(id)\n"
    code += "try:\n    await asyncio.gather(twice(1), twice(-1), twice(2))\nexcept RuntimeError:\n    pass\n"
    assert (await run(f"{code}(await get_order(7))['id']", get_order)).content == "7"


async def test_text_with_a_lone_surrogate_does_not_end_the_run():
    result = await run("len(await give())", tool(lambda: "a\ud800b", name="give"))
    assert result.content == "3"


async def test_gathered_calls_overlap_unless_they_are_sequential():
    log = []

    async def work(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0.05)
        log.append("-")

    code = "await asyncio.gather(work(name='a'), work(name='b'), alone(name='c'), work(name='d'))"
    await run(code, work, tool(work, name="alone", sequential=True))
    assert "".join(log) == "+a+b--+c-+d-"


async def test_a_cancel_ends_the_process_of_a_busy_program(monkeypatch):
    started = asyncio.Event()
    loop, processes = asyncio.get_running_loop(), []

    def note_process(self, stream, text):
        processes.append(self._process_id)
        loop.call_soon_threadsafe(started.set)

    monkeypatch.setattr(interpreter.Interpreter, "_print", note_process)
    task = asyncio.create_task(run("print(1)\nwhile True: pass", max_seconds=600))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    with pytest.raises(ProcessLookupError):
        for _ in range(500):
            os.kill(processes[0], 0)
            await asyncio.sleep(0.01)


async def test_signatures_are_short_and_the_same_at_each_step():
    model = ScriptedModel(program("1"), "Done.")
    hidden = tool(lambda: 1, name="rare", deferred=True)
    await Agent(MODEL, tools=[get_order, hidden], plugins=[CodeMode(), model]).run("Go.")
    assert description(model).splitlines()[1] == (
        'get_order(id, verbose=...) -> {"id": int, "status": "open" | "paid", "items": list[str]}'
    )
    assert "rare" not in description(model)
    assert model.calls[0].body["tools"] == model.calls[1].body["tools"]


async def test_names_that_python_does_not_allow_are_renamed():
    schema = {"type": "object", "properties": {"from": {}, "user-id": {}}}
    names = ["get-user", "get_user", "print", "2fa"]
    tools = [Tool(name=name, parameters=schema, handler=lambda name=name, **given: [name, given]) for name in names]
    code = "[await get_user_(from_=1, user_id=2), await get_user(), await print_(), await _2fa(**{'from': 3})]"
    assert json.loads((await run(code, *tools)).content) == [
        ["get-user", {"from": 1, "user-id": 2}],
        ["get_user", {}],
        ["print", {}],
        ["2fa", {"from": 3}],
    ]


@pytest.mark.parametrize("returns", [{"$ref": "#"}, {"anyOf": [{"$ref": "#"}]}, {"type": [[]]}, {"properties": 3}])
async def test_an_odd_result_schema_does_no_harm(returns):
    assert (await run("await give()", tool(lambda: 1, name="give", returns=returns))).content == "1"


async def test_a_deferred_tool_can_be_called():
    assert (await run("await rare()", tool(lambda: 1, name="rare", deferred=True))).content == "1"


async def test_removed_and_direct_tools_and_transfers_cannot_be_called():
    @hookimpl
    def list_tools(tools):
        return [each for each in tools if each.name != "get_order"]

    code = "for f in [lambda: get_order(1), lambda: mine(), lambda: transfer_to_other()]:\n"
    code += "    try: f()\n    except NameError: print('no')"
    model = ScriptedModel(program(code), "Done.")
    tools = [get_order, tool(lambda: 1, name="mine", direct_only=True)]
    agent = Agent(MODEL, tools=tools, handoffs=[Agent(MODEL, name="other")], plugins=[CodeMode(), list_tools, model])
    assert (await agent.run("Go.")).conversation.entries[-2].content == "no\nno\nno"
    assert "\n" not in description(model)


@pytest.mark.parametrize("limits", [{"max_seconds": 0}, {"max_calls": "5"}, {"max_memory_mb": 1.5}])
def test_an_invalid_limit_is_refused(limits):
    with pytest.raises(OptionsError, match=next(iter(limits))):
        CodeMode(**limits)


async def test_a_process_that_was_forked_after_a_program_is_refused_before_it_can_hang(monkeypatch):
    assert (await run("1 + 1")).content == "2"
    monkeypatch.setattr(interpreter, "os", SimpleNamespace(getpid=lambda: os.getpid() + 1))
    with pytest.raises(PluginError, match="forked after its parent had run a program"):
        await run("1 + 1")
