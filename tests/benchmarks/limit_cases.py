"""Inputs that are past a limit. Each case builds its input and gives an async function that hands it over."""

import functools
import json
from collections.abc import Callable
from typing import NamedTuple

from adk_core import Artifact, Conversation, Message, Tool, ToolCall, ToolResult, hookimpl, limits
from adk_core.battery import rewrite_schema
from adk_core.builtin.artifacts import query_limits
from tests.benchmarks import feature_limit_cases as features
from tests.benchmarks import workloads
from tests.benchmarks.contenders.with_adk_core import new_agent
from tests.benchmarks.oversized import FAR_TOO_DEEP, nested_text


class Case(NamedTuple):
    title: str
    limit: str
    """Words that the refusal must hold."""
    prepare: Callable
    is_for_the_model: bool = False
    """What a model asked for is refused by an error result, so that the run goes on."""


def _reply(name, wire="openai"):
    def prepare(url):
        async def act():
            async with new_agent(wire, f"{url}/oversized/{name}") as agent:
                await agent.generate(chat := Conversation([Message("user", "Go on.")]))
                results = await agent.run_tools(chat)
            workloads.expect("tool calls", workloads.counted, [])
            return results

        return act

    return prepare


@hookimpl
def sanitize_schema(request, schema, tool):
    """Insists on inlining. A battery's own dialect describes what it cannot inline."""
    return rewrite_schema(request, schema, tool, inline_refs=True)


def _schema(schema):
    def prepare(url):
        async def act():
            agent = new_agent("bedrock", url, tools=[Tool(name="big", parameters=schema, handler=dict)])
            await agent.render(Conversation([Message("user", "Go on.")]), plugins=[sanitize_schema])

        return act

    return prepare


def _references(levels, width):
    """Each definition refers `width` times to the next."""
    definitions = {
        f"d{level}": {
            "type": "object",
            "properties": {f"p{n}": {"$ref": f"#/$defs/d{level + 1}"} for n in range(width)},
        }
        for level in range(levels)
    }
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{levels}": {"type": "string"}}}


def _stored(write_metadata):
    def prepare(url):
        chat = Conversation([Message("user", "Go on.", metadata={"note": "HERE"})])
        text = chat.to_json().replace('"HERE"', write_metadata())

        async def act():
            Conversation.from_json(text)

        return act

    return prepare


def _too_large_to_store(url):
    text = "x" * limits.MIB
    chat = Conversation(Message("user", text) for _ in range(10 * limits.STORED_CONVERSATION_BYTES // limits.MIB))

    async def act():
        chat.to_json()

    return act


def _query(tool, write_text, **arguments):
    def prepare(url):
        artifact = Artifact.from_text(write_text())
        query = ToolCall("b", tool, {"artifact": artifact.id, **arguments})
        chat = Conversation([Message("user", "Go on."), ToolCall("a", "fetch"), ToolResult("a", artifact), query])
        return functools.partial(new_agent("openai", url).run_tools, chat)

    return prepare


def _size(limit):
    return f"limit of {limit // limits.MIB} MiB"


def _grep(pattern):
    return _query("artifact_grep", lambda: "a" * 80 + "!", pattern=pattern)


_EVENT, _BODY = _size(limits.STREAM_EVENT_BYTES), _size(limits.RESPONSE_BYTES)
_STORED, _DEPTH = _size(limits.STORED_CONVERSATION_BYTES), f"limit of {limits.JSON_DEPTH} levels"
_TOO_DEEP = limits.JSON_DEPTH + 1
_LONG = "x" * limits.MIB
_SERVERS = {"shop": {"command": "shop", "envFile": ".env"}}

CASES = [
    Case("An endless stream line", _EVENT, _reply("line")),
    Case("An endless stream line, in gzip", _EVENT, _reply("line-gzip")),
    Case("An endless event of 1 KiB lines", _EVENT, _reply("event")),
    Case("A Converse frame one byte too long", _EVENT, _reply("frame", "bedrock")),
    Case("An endless stream of 4 KiB deltas", _size(limits.STREAM_BYTES), _reply("deltas", "anthropic")),
    Case("An endless response body", _BODY, _reply("body")),
    Case("An endless response body, in gzip", _BODY, _reply("body-gzip")),
    Case(f"A reply nested {FAR_TOO_DEEP:,} deep", _DEPTH, _reply("deep-body")),
    Case(f"A stream event nested {FAR_TOO_DEEP:,} deep", _DEPTH, _reply("deep-event")),
    Case(f"An item of a reply nested {_TOO_DEEP} deep", _DEPTH, _reply("deep-block")),
    Case(f"Arguments nested {_TOO_DEEP} deep", _DEPTH, _reply("deep-arguments"), is_for_the_model=True),
    Case(f"Stored metadata nested {_TOO_DEEP} deep", _DEPTH, _stored(lambda: nested_text(limits.JSON_DEPTH))),
    Case(f"Stored metadata nested {FAR_TOO_DEEP:,} deep", _DEPTH, _stored(lambda: nested_text(FAR_TOO_DEEP))),
    Case(f"A schema nested {_TOO_DEEP} deep", _DEPTH, _schema(json.loads(nested_text(_TOO_DEEP).replace("a", "not")))),
    Case(
        "Inlining a chain of 1,000 `$ref`s",
        f"limit of {limits.JSON_DEPTH // 2} subschemas",
        _schema(_references(1000, 1)),
    ),
    Case(
        "Inlining `$ref`s that expand to 10¹² schemas",
        f"limit of {limits.SCHEMA_NODES:,}",
        _schema(_references(12, 10)),
    ),
    Case("Loading too large a conversation", _STORED, _stored(lambda: f'"{"x" * limits.STORED_CONVERSATION_BYTES}"')),
    Case("Storing a conversation ten times too large", _STORED, _too_large_to_store),
    Case(
        "A JSON query of too large an artifact",
        _size(query_limits.ARTIFACT_JSON_BYTES),
        _query("artifact_json", lambda: json.dumps(["x" * query_limits.ARTIFACT_JSON_BYTES]), path="$[0]"),
        is_for_the_model=True,
    ),
    *(
        Case(title, words, _grep(pattern), is_for_the_model=True)
        for title, words, pattern in (
            (
                "Too long a pattern",
                f"{query_limits.QUERY_CHARACTERS} characters",
                "a" * (query_limits.QUERY_CHARACTERS + 1),
            ),
            ("A pattern of a billion repeats", "repeats too much", "((a{1000}){1000}){1000}"),
            ("A pattern that backtracks without end", "takes too long", "^(a|aa)+$"),
        )
    ),
    Case("An agent file of 4 GiB", f"limit of {limits.AGENT_FILE_BYTES:,} bytes", features.agent_file),
    Case("A `SKILL.md` of 4 GiB", "limit of 1,048,576 bytes", features.skill),
    Case("An `AGENTS.md` of 4 GiB", "10 MiB", features.agents_md),
    Case("A document of 4 GiB", "limit of 64 MiB", features.document("a.pdf", lambda: 2**32)),
    Case("A small PDF that takes minutes", "s for parsing", features.document("a.pdf", features.slow_pdf)),
    Case("An `mcpServers` file of 4 GiB", "16 MiB", features.mcp_file(2**32)),
    Case("An `envFile` of 4 GiB", "limit of 256 KiB", features.mcp_file(_SERVERS, 2**32)),
    Case("An `envFile` that doubles", "limit of 256 KiB", features.mcp_file(_SERVERS, b"A=x${A}${A}\n" * 60)),
    Case("An MCP message of 128 MiB over stdio", "limit of 64 MiB", features.mcp_message),
    Case("A chat's upload of 1 GiB", "limit of 8,388,608 bytes", features.chat_upload),
    Case("A batch's line of 4 GiB", f"limit of {limits.BATCH_JSON_CHARACTERS:,}", features.batch(lambda: 2**32)),
    Case(
        "A batch of ten times too many rows",
        f"limit of {limits.BATCH_ROWS:,} rows",
        features.batch(lambda: b'"Hi."\n' * 10 * limits.BATCH_ROWS),
    ),
    Case("A recording of 4 GiB", "limit of 1,024 MiB", features.recording),
    *(
        Case(title, words, prepare, is_for_the_model=True)
        for title, words, prepare in (
            ("A workspace's file of 4 GiB", "10 MiB", features.workspace_call("read_file", path="huge.txt")),
            ("A workspace's path of 1 MiB", "1024 characters", features.workspace_call("read_file", path=_LONG)),
            (
                "A workspace's search of 1 MiB",
                "2000 characters",
                features.workspace_call("search_files", pattern=_LONG),
            ),
            ("A workspace's plan of 1 MiB", "8000 characters", features.workspace_call("plan", text=_LONG)),
            ("A memory of 10 MiB", "1,000 characters", features.memory),
            ("A notice of 10 MiB", f"{limits.NOTICE_CHARACTERS:,} characters", features.notice),
            ("A program of 1 MiB", "100,000 characters", features.program(_LONG)),
            ("A program that fills memory", "memory", features.program("a = []\nwhile True: a.append('x' * 10**6)")),
        )
    ),
]
