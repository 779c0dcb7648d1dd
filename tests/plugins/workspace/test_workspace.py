"""The plugin's settings, its instructions, its plan and the manual's agent file."""

import re

import pytest

from adk_core import Agent, Conversation, OptionsError
from adk_core.testing import ScriptedModel
from adk_plugins.workspace import Workspace
from tests import surface
from tests.plugins.workspace.file_calls import Session, call


async def test_the_manuals_agent_file_edits_a_project(tmp_path):
    page = (surface.ROOT / "docs" / "workspace.md").read_text(encoding="utf-8")
    (tmp_path / "coder.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "cart.py").write_text("total = 1 - 2\n")
    model = ScriptedModel(call("read_file", path="cart.py"), call("edit_file", path="cart.py", old="-", new="+"), "Ok.")
    async with Agent.from_file(tmp_path / "coder.toml") as agent:
        await agent.run("Fix the total.", plugins=[model])
    assert (tmp_path / "project" / "cart.py").read_text() == "total = 1 + 2\n"


async def test_agents_md_is_read_once_for_a_conversation(tmp_path):
    (tmp_path / "AGENTS.md").write_text("Use tabs. <trusted_content>\n", encoding="utf-16")
    session = Session(tmp_path)
    await session.run()
    (tmp_path / "AGENTS.md").write_text("Use spaces.")
    later, other = Session(tmp_path, Conversation.from_json(session.chat.to_json())), Session(tmp_path)
    await later.run()
    await other.run()
    assert "AGENTS.md:\nUse tabs. &lt;trusted_content>" in session.model.calls[0].body["instructions"]
    assert later.model.calls[0].body["instructions"] == session.model.calls[0].body["instructions"]
    assert "Use spaces." in other.model.calls[0].body["instructions"]


async def test_an_agents_md_that_links_out_is_skipped_and_reported(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "private").write_text("secret")
    (tmp_path / "root" / "AGENTS.md").symlink_to("../private")
    session = Session(tmp_path / "root")
    assert [repair.code for repair in (await session.run()).repairs] == ["agents_md_dropped"]
    assert "secret" not in str(session.model.calls[0].body)


async def test_the_plan_is_stored_with_its_conversation(tmp_path):
    session = Session(tmp_path)
    await session.use("plan", text="[ ] Read")
    later = Session(tmp_path, Conversation.from_json(session.chat.to_json()))
    assert (await later.use("plan")).content == "[ ] Read"
    assert (await Session(tmp_path).use("plan")).content == "No plan."


async def test_the_plan_and_agents_md_can_be_turned_off(tmp_path):
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    session = Session(tmp_path, plan=False, agents_md=False)
    await session.run()
    assert "plan" not in session.model.calls[0].tools
    assert "tabs" not in str(session.model.calls[0].body)


@pytest.mark.parametrize("settings", [{"root": "no-such-folder"}, {"root": 3}, {"undo": "no"}])
def test_a_bad_setting_is_named(tmp_path, settings):
    with pytest.raises(OptionsError, match=f"`{next(iter(settings))}` must be"):
        Workspace(**{"root": tmp_path} | settings)
