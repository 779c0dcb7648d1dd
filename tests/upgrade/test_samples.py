"""Every format that a release has stored has a sample in `tests/samples`, and some test opens that sample."""

import ast
import fnmatch
import re

from adk_core.conversation.storage import codec
from adk_core.stores import sqlite_schema
from adk_plugins._search import sqlite as search_sqlite
from adk_plugins.postgres import schema as postgres_schema
from adk_plugins.replay import reader as recording_reader
from tests import surface

SAMPLES = surface.ROOT / "tests" / "samples"
FORMATS = {
    "conversation 1": "conversation-v1.json",
    "conversation 2": "team-v2.json",
    "conversation 3": "conversation-v3.json",
    "stored progress 1": "checkpoint-v1.json",
    "a paused call 1": "paused-v1.json",
    "a paused MCP call 1": "mcp-question-v1.json",
    "inner calls 1": "program-v1.json",
    "SQLite 1": "store-v1.sqlite",
    "SQLite 2": "store-v2.sqlite",
    "SQLite 3": "store-v3.sqlite",
    "Postgres 1": "postgres-v1.sql",
    "Postgres 2": "postgres-v2.sql",
    "a workspace's notes 1": "workspace-notes-v1.json",
    "the note on cleared results 1": "cleared-v1.json",
    "search index 1": "search-v1.sqlite",
    "search index 1 in Postgres": "search-v1.sql",
    "memories in search index 1": "memories-v1.sqlite",
    "MCP sign-in tokens from 0.3": "mcp-tokens-0.3.sqlite",
    "a flow guard's notes 1": "flow-v1.json",
    "a batch's store 1": "batch-v1.sqlite",
    "a batch's results 1": "batch-v1.jsonl",
    "recording 1": "recording-v1.jsonl",
    "disk spool 1": "spool-v1",
    "a store's records from 0.1": "waiting-0.1.sqlite",
    "a store's records from 0.2": "records-v2.jsonl",
    "a store's records from 0.3": "records-v3.jsonl",
    "signed reasoning from 0.1": "reasoning-0.1",
    "Progress from 0.2": "progress-0.2.json",
    "Temporal's history from 0.1": "temporal-waiting-0.1.json",
    "Temporal's history from 0.2": "temporal-waiting-0.2.json",
    "Temporal's history from 0.3": "temporal-finished-0.3.json",
    "the notes from 0.3": "notes-0.3",
    "Temporal's notes from 0.1": "temporal-waiting-0.1.sqlite",
    "Temporal's notes from 0.2": "temporal-waiting-0.2.sqlite",
}


def file_patterns(path):
    """Yield the strings of a module that look like file names, with `*` for each field of an f-string."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node] if isinstance(node, ast.Constant) else []
        text = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)
        if re.fullmatch(r"[a-z]+-[\w.*-]+", text):
            yield text


def test_every_stored_format_has_a_sample():
    latest = {"conversation": codec.VERSION, "SQLite": sqlite_schema.VERSION, "Postgres": postgres_schema.VERSION}
    latest["search index"] = search_sqlite.VERSION
    latest["recording"] = recording_reader.VERSION
    versions = {f"{name} {version}" for name, last in latest.items() for version in range(1, last + 1)}
    assert versions - FORMATS.keys() == set()
    assert [sample for sample in FORMATS.values() if not (SAMPLES / sample).exists()] == []


def test_every_sample_is_named_by_a_test_that_opens_it():
    tests = [path for path in surface.sources("tests") if not path.samefile(__file__)]
    readers = [path for path in tests if "samples" in path.read_text(encoding="utf-8").lower()]
    patterns = {pattern for path in readers for pattern in file_patterns(path)}
    samples = sorted(path.name for path in SAMPLES.iterdir())
    assert [name for name in samples if not any(fnmatch.fnmatchcase(name, each) for each in patterns)] == []
