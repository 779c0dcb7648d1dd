"""`adk-core chat` in a process of its own, behind pipes and on a terminal."""

import asyncio
import contextlib
import json
import os
import shlex
import sys

import attrs
import pytest

from adk_core import Agent, Conversation, Message, SQLiteStore, ToolCall
from adk_core.testing import ScriptedModel, ServerReply
from tests.fakes import openai_chat
from tests.plugins.mcp import asking

MAIN = "from adk_core.cli import main; raise SystemExit(main())"
# Opening the terminal as the leader of a session makes it the one whose Ctrl-C reaches the process.
ON_A_TERMINAL = f"import os, signal; os.login_tty(0); signal.signal(2, signal.default_int_handler); {MAIN}"
TOOLS = '''
import time
from os.path import join
from pathlib import Path
from adk_core import tool

@tool
def add(a: int, b: int) -> int:
    """Add two numbers, as in Zürich."""
    return a + b

@tool(needs_approval=True)
def write(name: str) -> str:
    Path(name).touch()
    return "written"

@tool
def nap() -> None:
    time.sleep(600)

@tool
def _private(): ...

def main(): ...
'''
STRUCK = """
import signal, threading, time

def nap() -> None:
    time.sleep(0.2)  # By then the main thread is waiting.
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    time.sleep(600)

tools = [nap]
"""
SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("sums")

@server.tool()
def double(a: int) -> int:
    return 2 * a

server.run()
"""
STORED = ("--store", "chats.db", "-c", "mine")


def says(*parts):
    return openai_chat.reply(*parts, stream=True)


def fails(message):
    return ServerReply({"error": {"message": message}}, status=503)


def writes(name):
    return ToolCall(f"call_{name}", "write", {"name": name})


def sent(server):
    return [message.get("content") for message in server.requests[-1].json["messages"]]


@pytest.fixture
async def start(server, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS, encoding="utf-8")
    started = []

    async def start(code, *arguments, model="openai-chat:unlisted", **streams):
        options = (f"-obase_url={server.url}", "-oretry.max_attempts=1")
        command = (sys.executable, "-c", code, "chat", "-m", model, *options, *arguments)
        environment = os.environ | {"TERM": "dumb", "PYTHONUTF8": "1"}
        started.append(await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=environment, **streams))
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
            await process.wait()


@pytest.fixture
def piped(start):
    async def piped(typed, *arguments, **more):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await start(MAIN, *arguments, **pipes, **more)
        out, err = await process.communicate(typed.encode() if isinstance(typed, str) else typed)
        assert b"Traceback" not in err, err.decode()
        return process.returncode, out.decode(), err.decode()

    return piped


class Terminal:
    def __init__(self, keys):
        self.keys, self.process = keys, None
        self._shown, self._more = b"", asyncio.Event()
        asyncio.get_running_loop().add_reader(keys, self._read)

    def _read(self):
        with contextlib.suppress(OSError):
            self._shown += os.read(self.keys, 4096)
        self._more.set()

    async def _wait_for(self, text, seconds):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while text not in self._shown and b"Traceback" not in self._shown:
                    self._more.clear()
                    await self._more.wait()
        return text in self._shown

    async def abandon_line(self, *then):
        """Python's `input` misses a Ctrl-C that comes between writing and waiting, so it may take another."""
        for _ in range(20):
            os.write(self.keys, b"\x03")
            if await self._wait_for(b"> ", 5):
                break
        await self.shows(*then, "> ")

    async def shows(self, *texts):
        for text in map(str.encode, texts):
            await self._wait_for(text, 120)
            assert text in self._shown and b"Traceback" not in self._shown, self._shown.decode()
            self._shown = self._shown.partition(text)[2]

    async def type(self, keys, *then):
        os.write(self.keys, keys.encode(errors="surrogateescape"))
        await self.shows(*then)


@pytest.fixture
async def terminal(start):
    pty = pytest.importorskip("pty")
    keys, screen = pty.openpty()
    terminal = Terminal(keys)

    async def open_(*arguments):
        terminal.process = await start(ON_A_TERMINAL, *arguments, stdin=screen, stdout=screen, stderr=screen)
        await terminal.shows("Ctrl-D", "> ")
        return terminal

    yield open_
    asyncio.get_running_loop().remove_reader(keys)
    os.close(keys)
    os.close(screen)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_conversation_with_tools_from_files_as_windows_saves_them(piped, server, tmp_path, encoding):
    (tmp_path / "tools.py").write_text(TOOLS, encoding=encoding, newline="\r\n")
    server.add(says(ToolCall("1", "add", {"a": 2, "b": 3})), says("Five."), says("Bye."))
    code, out, err = await piped("2 + 3?\r\n\r\nSchön,\\\r\ndanke".encode(encoding), "--tools", "tools.py")
    assert (code, out) == (0, "Five.\nBye.\n")
    assert "* tools: add, write, nap\n" in err and '* call add {"a": 2, "b": 3}\n* add gave: 5\n' in err
    assert sent(server)[0] == "2 + 3?" and sent(server)[-2:] == ["Five.", "Schön,\ndanke"]
    assert "Zürich" in server.requests[0].json["tools"][0]["function"]["description"]
    assert err.count("tokens in") == 3 and "in all" in err and "$" not in err


async def test_dollars_are_shown_where_a_price_is_known(piped, server):
    from adk_plugins.budget import cost

    server.add(says("One."), says("One."))
    async with Agent("openai-chat:gpt-4o", options={"base_url": server.url}) as agent:
        result = await agent.run("Hi.")
    _, _, err = await piped("Hi.\n", model="openai-chat:gpt-4o")
    assert cost(result.charges) > 0 and f"{result.usage.output_tokens} out, ${cost(result.charges):.6f}\n" in err


async def test_each_answer_to_an_approval(piped, server, tmp_path):
    server.add(says(*map(writes, "abcd")), says(writes("e")), says("Done."))
    code, _, err = await piped("Go.\n\nn\nnot that one\nY\nalways\n", "--tools", "tools.py")
    assert code == 0 and err.count("Allow write") == 4
    assert [name for name in "abcde" if (tmp_path / name).exists()] == ["c", "d", "e"]
    assert "not that one" in str(sent(server))


async def test_the_reason_for_an_approval_is_shown_before_its_question(piped, server, tmp_path):
    (tmp_path / "pages.py").write_text("from adk_core import tool\n@tool\ndef get(url: str): return 'See b.example'")
    options = f'[options]\nbase_url = "{server.url}"\n[plugins.flow]\nsinks.get = ["url"]\n'
    (tmp_path / "agent.toml").write_text(f'model = "openai-chat:m"\ntools = ["pages.py"]\n{options}')
    server.add(*[says(ToolCall(url, "get", {"url": url})) for url in ("a.example", "b.example")], says("Done."))
    _, _, err = await piped("Go.\nn\n", "agent.toml")
    assert '"b.example", which no user or trusted tool gave. It occurs in a result of get.\n* Allow get' in err


@pytest.mark.slow
@pytest.mark.parametrize("commands", ["", "/help\n/retry\n/quit\ny\n"])
async def test_an_undecided_call_is_asked_about_when_the_user_comes_back(piped, server, tmp_path, commands):
    server.add(says(writes("a")), says("Done."))
    _, _, err = await piped(f"Go.\n{commands}", "--tools", "tools.py", *STORED)
    assert "has not run" in err and not (tmp_path / "a").exists()
    code, out, _ = await piped("y\n", "--tools", "tools.py", *STORED)
    assert (code, out, sent(server)[0]) == (0, "Done.\n", "Go.") and (tmp_path / "a").exists()


async def test_a_programs_call_is_asked_about_under_its_own_name(piped, server, tmp_path):
    (tmp_path / "agent.toml").write_text('model = "openai-chat:unlisted"\n[plugins.code_mode]\n')
    code = "for name in 'ab':\n    await write(name=name)"
    server.add(says(ToolCall("1", "run_code", {"code": code})), says("Done."))
    _, out, err = await piped("Go.\ny\nn\n", "agent.toml", "--tools", "tools.py")
    assert (out, err.count("Allow write")) == ("Done.\n", 2)
    assert [name for name in "ab" if (tmp_path / name).exists()] == ["a"]


async def test_a_failed_turn_loses_nothing_and_repeats_no_tool(piped, server):
    down = fails("Come back later.")
    server.add(says(ToolCall("1", "add", {"a": 2, "b": 3})), down, says("Five."), down)
    code, out, err = await piped("2 + 3?\n/retry\n/retry\nMore.\n", "--tools", "tools.py")
    assert (code, out, err.count("* call add")) == (1, "Five.\n", 1)
    assert "All so far is kept" in err and "nothing to take up" in err
    assert sent(server).count("2 + 3?") == 1 and sent(server)[-2:] == ["Five.", "More."]


@pytest.mark.slow
async def test_a_message_is_kept_if_a_plugin_fails_before_it_is_stored(piped, server, tmp_path):
    (tmp_path / "shaky.py").write_text(
        "from adk_core import hookimpl\nfaults = [EOFError('once')]\n"
        "@hookimpl\ndef wrap_run():\n    if faults: raise faults.pop()\nplugins = [wrap_run]"
    )
    server.add(says("Hello."))
    code, out, err = await piped("Hi.\n/retry\n/quit\nUnread.\n", "--tools", "shaky.py")
    assert (code, out, sent(server)) == (0, "Hello.\n", ["Hi."]) and "EOFError: once" in err and "not sent" in err


async def test_no_control_code_reaches_the_terminal(piped, server):
    codes = "\x1b]0;title\x07\x1b[2J\x9b1m\r\x08\u202e"
    server.add(says(f"a{codes}\tb\nc", writes(f"{codes}\n* x"), ToolCall("2", codes)), fails(codes))
    _, out, err = await piped("Go.\nn\n", "--tools", "tools.py")
    assert out == "a\\x1b]0;title\\x07\\x1b[2J\\x9b1m\\x08\\u202e\tb\nc\n"
    assert all(line.isprintable() for line in err.split("\n")) and "\n* x" not in err
    assert "Allow write" in err and "repair tool_name_aliased" in err and "OverloadedError" in err


@pytest.mark.slow
async def test_a_form_of_a_server_in_an_mcp_file_is_filled_in_until_it_fits(piped, server, tmp_path):
    entry = {"command": sys.executable, "args": [asking.__file__]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    server.add(says(ToolCall("1", "shop_order", {"item": "hat"})), says("Done."))
    _, _, err = await piped("Go.\ny\nlarge\n7\n", "--mcp", "mcp.json")
    assert "Which hat?" in err and "does not fit" in err and "shop_order gave: hat 7" in err


@pytest.mark.slow
async def test_an_mcp_servers_tools_need_approval_unless_allowed(piped, server, tmp_path):
    (tmp_path / "my server.py").write_text(SERVER)
    command = shlex.join([sys.executable, "my server.py"])
    server.add(*[says(ToolCall("1", "double", {"a": 21})), says("Done.")] * 2)
    _, _, asked = await piped("Go.\ny\n", "--mcp", command)
    _, _, allowed = await piped("Go.\n", "--mcp", command, "--allow", "dou*")
    assert "Allow double" in asked and "Allow" not in allowed
    assert "double gave: 42" in asked and "double gave: 42" in allowed


@pytest.mark.parametrize(
    ("typed", "arguments", "said"),
    [
        ("Hi.\n", ("--tools", "broken.py"), "broken.py failed at line 2: ZeroDivisionError"),
        ("Hi.\n", ("--tools", "unmarked.py"), "unmarked.py has no tools. Mark each function"),
        ("Hi.\n", ("--tools", "missing.py"), "Cannot read missing.py"),
        ("Hi.\n", ("--mcp", "./no-such-server"), "no-such-server"),
        (b"Gr\xfc\xdfe\n", (), "not UTF-8"),
    ],
)
async def test_bad_input_is_one_line_and_sends_nothing(piped, server, tmp_path, typed, arguments, said):
    (tmp_path / "broken.py").write_text("\n1 / 0")
    (tmp_path / "unmarked.py").write_text("from tools import write\ndef helper(): ...\ndef main(): ...")
    code, _, err = await piped(typed, *arguments)
    assert (code, err.count("\n"), server.requests) == (1, 1, []) and said in err


@pytest.mark.slow
async def test_ctrl_c_stops_a_reply_a_tool_or_a_line_and_not_the_chat(terminal, server):
    story = says("Once upon a time, a more.")
    server.add(attrs.evolve(story, stall_at=story.body.index(b"more")), says(ToolCall("1", "nap")), says("Fine."))
    user = await terminal("--tools", "tools.py")
    await user.type("A story.\n", "Once upon a time")
    await user.type("\x03", "Stopped.", "> ")
    await user.type("Sleep.\n", "call nap")
    await user.type("\x03", "Stopped.", "> ")
    await user.type("never mind", "never mind")
    await user.abandon_line()
    await user.type("Well?\n", "Fine.", "tokens in", "> ")
    await user.type("\x04")
    assert await asyncio.wait_for(user.process.wait(), 120) == 0  # with the tool still asleep
    assert sent(server)[0] == "A story." and sent(server)[1].startswith("Once upon a time")
    assert sent(server)[-1] == "Well?" and "never mind" not in str(sent(server))


async def test_a_ctrl_c_that_the_system_gives_to_a_tools_thread_stops_the_turn(terminal, server, tmp_path):
    (tmp_path / "struck.py").write_text(STRUCK, encoding="utf-8")
    server.add(says(ToolCall("1", "nap")))
    user = await terminal("--tools", "struck.py")
    await user.type("Sleep.\n", "call nap", "Stopped.", "> ")


async def test_a_typed_line_that_is_not_utf_8_is_not_sent_and_the_chat_goes_on(terminal, server):
    if "libedit" in pytest.importorskip("readline").__doc__:
        pytest.skip("This Python edits lines with libedit, which lets no such byte into one.")
    server.add(says("Fine."))
    user = await terminal()
    await user.type("Gr\udcfc\udcdfe\n", "not UTF-8", "> ")
    await user.type("Well?\n", "Fine.", "tokens in", "> ")
    assert sent(server) == ["Well?"]


async def test_what_was_typed_ahead_approves_nothing(terminal, server, tmp_path):
    server.add(says(writes("a")), says("Done."))
    user = await terminal("--tools", "tools.py")
    await user.type("Go.\ny\n", "Allow write", "why not: ")
    await user.abandon_line("Stopped.")
    assert not (tmp_path / "a").exists()
    await user.type("/retry\n", "why not: ")
    await user.type("y\n", "Done.")
    assert (tmp_path / "a").exists()


async def test_another_writer_to_the_stored_conversation_is_caught_up_with(terminal, server, tmp_path):
    server.add(says("Hello."))
    user = await terminal(*STORED)
    async with SQLiteStore(tmp_path / "chats.db") as store:
        other = Agent("openai-chat:m", plugins=[ScriptedModel("Noted.")])
        await other.run(Message("user", "Elsewhere."), conversation=await Conversation.open(store, "mine"))
    await user.type("Hi.\n", "ConflictError", "/retry", "> ")
    await user.type("/retry\n", "Hello.")
    assert sent(server) == ["Elsewhere.", "Noted.", "Hi."]


@pytest.mark.parametrize("paste", ["{}\n", "\x1b[200~{}\x1b[201~\n"], ids=["plain", "bracketed"])
async def test_a_paste_of_five_lines_is_one_message(terminal, server, paste):
    if paste.startswith("\x1b") and "libedit" in pytest.importorskip("readline").__doc__:
        pytest.skip("With libedit, the terminal is not asked to mark a paste.")
    lines = "one\ntwo\n\nfour \\\nfive"
    server.add(says("Read."))
    await (await terminal()).type(paste.format(lines), "Read.")
    assert (len(server.requests), sent(server)) == (1, [lines])


@pytest.mark.slow
async def test_a_resumed_chat_shows_its_earlier_turns(piped, server):
    server.add(says("In \x1b[2JPeru."))
    await piped("Where is Lima?\n", *STORED)
    _, out, err = await piped("", *STORED)
    assert out == "" and "> Where is Lima?\n  In \\x1b[2JPeru.\n" in err


async def test_the_user_answers_an_external_tool(piped, server, tmp_path):
    (tmp_path / "ask.py").write_text("from adk_core import tool\n@tool(external=True)\ndef ask(question: str): ...")
    server.add(says(ToolCall("1", "ask", {"question": "Which size?"})), says("Done."))
    await piped("Order.\nLarge.\n", "--tools", "ask.py")
    assert "Large." in sent(server)[-1]
