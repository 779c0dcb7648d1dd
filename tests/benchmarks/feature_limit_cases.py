"""Inputs that are past a limit of a plugin or a command. Files are written to the process's working directory.

Each case imports its own plugin, because every case runs in a fresh process.
"""

import io
import json
import sys
from pathlib import Path

from adk_core import Agent, Conversation, Message, SQLiteStore, ToolCall, ToolContext, limits
from tests.benchmarks.contenders.with_adk_core import new_agent

_ENDLESS_MCP_SERVER = r"""
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        sys.stdout.write('{"jsonrpc": "2.0", "id": %s, "result": {"x": "' % json.dumps(request["id"]))
        sys.stdout.writelines(["x" * 2**20] * 128)
        print('"}}', flush=True)
"""


def slow_pdf():
    """Return a PDF of a few kilobytes whose thousand pages each draw the same 100,000 lines."""
    import pypdf
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    writer = pypdf.PdfWriter()
    page = writer.add_blank_page(300, 300)
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): DictionaryObject()})
    content = ContentStream(None, writer)
    content.set_data(b"0 0 l\n" * 100_000)
    page.replace_contents(content.flate_encode())
    writer.root_object["/Pages"]["/Kids"].extend([page.indirect_reference] * 999)
    writer.write(output := io.BytesIO())
    return output.getvalue()


def _write(name, content):
    """Write a file. A number stands for that many NUL bytes, which take no room on the disk."""
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content)
    return path


def _blocking(function, *arguments, **settings):
    async def act():
        function(*arguments, **settings)

    return act


def _call(url, name, arguments, tools=(), plugins=()):
    chat = Conversation([Message("user", "Go on."), ToolCall("a", name, arguments)])

    async def act():
        async with new_agent("openai", url, tools=tools) as agent:
            return await agent.run_tools(chat, plugins=plugins)

    return act


def _repairs(url, plugin):
    async def act():
        async with new_agent("openai", url) as agent:
            rendered = await agent.render(Conversation([Message("user", "Go on.")]), plugins=[plugin])
        return " ".join(repair.detail for repair in rendered.repairs)

    return act


def agent_file(url):
    return _blocking(Agent.from_file, _write("agent.toml", 2**32))


def skill(url):
    from adk_plugins.skills import Skills

    _write("skills/huge/SKILL.md", 2**32)
    return _repairs(url, Skills("skills"))


def agents_md(url):
    from adk_plugins.workspace import Workspace

    _write("AGENTS.md", 2**32)
    return _repairs(url, Workspace("."))


def workspace_call(name, **arguments):
    def prepare(url):
        from adk_plugins.workspace import Workspace

        _write("huge.txt", 2**32)
        return _call(url, name, arguments, plugins=[Workspace(".")])

    return prepare


def document(name, make_content):
    def prepare(url):
        from adk_plugins.knowledge import Knowledge

        path = _write(name, make_content())

        async def act():
            async with Knowledge("index.db") as knowledge:
                return " ".join((await knowledge.ingest(path)).problems.values())

        return act

    return prepare


def memory(url):
    from adk_plugins.memory import Memories

    return _call(url, "remember", {"text": "x" * 10 * limits.MIB}, plugins=[Memories("index.db")])


def mcp_file(servers, env_file=b""):
    def prepare(url):
        from adk_plugins.mcp import McpServer

        _write(".env", env_file)
        content = servers if isinstance(servers, int) else json.dumps({"mcpServers": servers}).encode()
        return _blocking(McpServer.from_file, _write("mcp.json", content), required=True)

    return prepare


def mcp_message(url):
    from adk_plugins.mcp import McpServer

    return _repairs(url, McpServer.stdio(sys.executable, ["-c", _ENDLESS_MCP_SERVER], required=True))


def program(code):
    def prepare(url):
        from adk_plugins.code_mode import CodeMode

        def count() -> int:
            return 1

        return _call(url, "run_code", {"code": code}, tools=[count], plugins=[CodeMode()])

    return prepare


def notice(url):
    def tell(context: ToolContext) -> None:
        context.notify("x" * 10 * limits.MIB)

    return _call(url, "tell", {}, tools=[tell])


def chat_upload(url):
    from adk_plugins.chat_ui import Access, ChatApp
    from tests.plugins.chat_ui.clients import Exchange

    async def act():
        async with ChatApp(
            new_agent("openai", url), SQLiteStore("chats.db"), authorize=lambda request: Access("a")
        ) as app:
            return (await Exchange(app, "POST", "/ai-sdk", [b" " * limits.MIB] * 1024)).body.decode()

    return act


def batch(make_content):
    def prepare(url):
        from adk_core.cli.batch.prompts_file import read_prompts

        return _blocking(read_prompts(str(_write("prompts.jsonl", make_content()))).__enter__)

    return prepare


def recording(url):
    from adk_plugins.replay.reader import read_recording

    return _blocking(read_recording, _write("run.jsonl", 2**32))
