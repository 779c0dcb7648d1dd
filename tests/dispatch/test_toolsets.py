"""Toolsets: installed plugins that are off until they are named."""

import contextlib
import sqlite3
import sys
import tomllib
from pathlib import Path

import pytest

from adk_core import Agent, Conversation, OptionsError, PluginError, ToolCall, load_toolset
from adk_core.testing import ScriptedModel
from tests.installing import install

ROOT = Path(__file__).parents[2]
GLOSSARY = ROOT / "docs" / "examples" / "adk-glossary"
SOURCE = (GLOSSARY / "adk_glossary.py").read_text()


def declared_toolset(project, name):
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]["entry-points"]["adk.toolsets"][name]


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    install(tmp_path, "adk_glossary", f"[adk.toolsets]\nglossary = {declared_toolset(GLOSSARY, 'glossary')}", SOURCE)
    yield tmp_path
    sys.modules.pop("adk_glossary", None)


def test_the_manual_shows_the_example_package():
    assert SOURCE in (ROOT / "docs" / "plugins.md").read_text()


async def test_a_named_toolset_brings_its_tool_instructions_and_connection(site):
    with contextlib.closing(sqlite3.connect(site / "terms.db")) as db:
        db.executescript("CREATE TABLE terms(term, meaning); INSERT INTO terms VALUES ('spool', 'A file of results.')")
    glossary = load_toolset("glossary", {"path": str(site / "terms.db"), "audience": "a child"})
    model = ScriptedModel(ToolCall("1", "define", {"term": "spool"}), "Done.")
    async with Agent("openai:m", plugins=[glossary, model]) as agent:
        await agent.run("What is a spool?")
    assert "explain it for a child" in str(model.calls[0].body)
    assert "A file of results." in model.calls[1].entries[-1].content
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        glossary.define("spool")


async def test_an_installed_toolset_is_off_and_not_even_imported():
    assert "define" not in str((await Agent("openai:m").render(Conversation())).body)
    assert "adk_glossary" not in sys.modules


@pytest.mark.parametrize(
    ("name", "settings", "error", "words"),
    [
        ("glosary", {}, PluginError, "No toolset is named 'glosary'. Did you mean 'glossary'"),
        ("glossary", {"pth": "hunter2"}, OptionsError, "no setting 'pth'. Did you mean 'path'.*path, audience"),
        ("glossary", None, OptionsError, "needs the setting 'path'"),
        ("glossary", ["hunter2"], OptionsError, "`settings` must be a mapping of names to values, not list"),
        (3, None, OptionsError, "`name` must be the name of a toolset, not int"),
    ],
)
def test_a_wrong_name_or_setting_is_named_without_its_value(name, settings, error, words):
    with pytest.raises(error, match=words) as caught:
        load_toolset(name, settings)
    assert "hunter2" not in str(caught.value)


def test_a_toolset_that_cannot_be_imported_or_called_is_an_error(site):
    install(site, "unfinished", "[adk.toolsets]\nmodule = unfinished\nabsent = unfinished:Tools")
    with pytest.raises(PluginError, match="must be a class, or a function that returns a plugin, not module"):
        load_toolset("module")
    with pytest.raises(PluginError, match="'absent' from unfinished failed to import"):
        load_toolset("absent")


def test_the_mcp_toolset_takes_a_command_or_a_url(site):
    install(site, "bundled", f"[adk.toolsets]\nbundled = {declared_toolset(ROOT, 'mcp')}")
    assert repr(load_toolset("bundled", {"command": "files", "args": ["."], "prefix": "f_"})) == "<McpServer files>"
    assert repr(load_toolset("bundled", {"url": "http://127.0.0.1:1/mcp", "name": "shop"})) == "<McpServer shop>"
    for settings in ({}, {"command": "a", "url": "http://127.0.0.1:1"}, {"command": "a", "headers": {}}):
        with pytest.raises(OptionsError, match="either `command`"):
            load_toolset("bundled", settings)
    with pytest.raises(OptionsError, match="no setting 'prefx'"):
        load_toolset("bundled", {"command": "a", "prefx": "f_"})
