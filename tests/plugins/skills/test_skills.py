"""Finding, listing and loading skills."""

import json
import os
import shutil

import pytest

from adk_core import Agent, Conversation, OptionsError, SQLiteStore, ToolCall, ToolResult, hookimpl, tool
from adk_core.testing import ScriptedModel
from adk_plugins.skills import Skills
from adk_plugins.workspace import Workspace

MODEL = "openai:gpt-6.1-sol"
SMALL = {"context_window": 2_000}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 40))


@hookimpl
def count_tokens(text):
    return len(text) // 4


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())


def add_skill(root, name, body="Warm the pot.", fields=""):
    write(root / name / "SKILL.md", f"---\nname: {name}\ndescription: About {name}.\n{fields}---\n{body}\n")


async def listing(*folders, model=MODEL):
    """Return the lines that list skills, and the repairs."""
    rendered = await Agent(model, plugins=[Skills(*folders)]).render(Conversation())
    repairs = [each for each in rendered.repairs if each.code.startswith("skill_")]
    return rendered.body.get("instructions", "").splitlines()[1:], repairs


async def load(folder, *calls, plugins=(), **settings):
    """Return the results of calls to `load_skill` with these arguments."""
    model = ScriptedModel([ToolCall(str(n), "load_skill", each) for n, each in enumerate(calls)], "Done.")
    chat = (
        await Agent(MODEL, plugins=[Skills(folder), count_tokens, *plugins, model], **settings).run("Go.")
    ).conversation
    return sorted((each for each in chat.entries if isinstance(each, ToolResult)), key=lambda each: int(each.call_id))


async def test_the_prompt_has_the_description_and_the_tool_has_the_rest(tmp_path):
    add_skill(tmp_path, "tea", fields="compatibility: Needs a kettle\n")
    assert await listing(tmp_path) == (["- tea: About tea."], [])
    [result] = await load(tmp_path, {"name": "tea"})
    assert (result.content, result.trusted) == ("Compatibility: Needs a kettle\n\nWarm the pot.", True)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("---\nname: tea\ndescription: Use when: thirsty\n---\nBody", "tea: Use when: thirsty"),
        (
            "---\nname: tea\ndescription: Use when: thirsty\n  or: cold\nlicense: MIT\n---",
            "tea: Use when: thirsty or: cold",
        ),
        ("\ufeff---\r\nname: tea\r\ndescription: >-\r\n  Brews\r\n  tea.\r\n---\r\nBody", "tea: Brews tea."),
        ("\n---  \nname: 'tea'\ndescription: \"Brews\"\nhint: [a] [b]\n---\nBody\n---\nMore", "tea: Brews"),
        ("---\nname: Green Tea\ndescription: a --- b\n---\n", "Green Tea: a --- b"),
        ("---\ndescription: Brews.\0\n---\n", "tea: Brews."),
        ("---\nname: 007\ndescription: no\n---\n", "007: no"),
        ("---\nname: tea\ndescription: [Beta: brews]\n---\n", "tea: [Beta: brews]"),
        ('---\nname: tea\ndescription: "Chai" and more\n---\n', 'tea: "Chai" and more'),
        ('---\nname: tea\ndescription: "\\UFFFFFFFF"\n---\n', 'tea: "\\UFFFFFFFF"'),
        (f"---\n{BOMB}name: tea\ndescription: Brews.\n---\n", "tea: Brews."),
        (f"---\n{BOMB}name: tea\ndescription: *a39\n---\n", "tea: *a39"),
        (f"---\nname: tea\ndescription: Brews.\nx:\n{'- ' * 2000}\n---\n", "tea: Brews."),
        ("---\nname: tea\ndescription: !!python/name:os.getcwd Brews.\n---\n", "tea: Brews."),
    ],
    ids=lambda value: value[:30],
)
async def test_untidy_frontmatter_is_read(tmp_path, text, line):
    write(tmp_path / "tea" / "SKILL.md", text)
    assert (await listing(tmp_path))[0] == [f"- {line}"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# No fields", "does not begin with YAML"),
        ("---\nname: x\n---\n", "no description"),
        (b"---\ndescription: caf\xe9\n---\n", "not UTF-8"),
        (f"---\ndescription: {'x' * 20_000}\n---\n", "limit of 16,000"),
        (f"---\ndescription: x\n---\n{'x' * 2**20}", "limit of 1,048,576"),
        ("---\nname: tea\ndescription: Another.\n---\n", "also named 'tea'"),
        (None, "not a regular file"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_broken_skill_costs_only_itself_and_a_report(tmp_path, text, reason):
    add_skill(tmp_path, "tea")
    (tmp_path / "wrong").mkdir()
    path = tmp_path / "wrong" / "SKILL.md"
    os.mkfifo(path) if text is None else write(path, text)
    lines, [repair] = await listing(tmp_path)
    assert lines == ["- tea: About tea."]
    assert repair.code == "skill_dropped" and reason in repair.detail and str(path) in repair.detail


async def test_nested_and_linked_folders_are_found_once(tmp_path):
    add_skill(tmp_path / "root" / ".curated" / "drinks", "tea")
    add_skill(tmp_path / "root" / "node_modules", "vendored")
    add_skill(tmp_path / "root", "manual", fields="disable-model-invocation: true\n")
    add_skill(tmp_path / "elsewhere", "cake")
    for name, target in {"a": "../elsewhere/cake", "b": "../elsewhere/cake", "up": ".", "loop": "loop"}.items():
        (tmp_path / "root" / name).symlink_to(target)
    lines = ["- cake: About cake.", "- tea: About tea."]
    assert await listing(tmp_path / "root", tmp_path / "elsewhere") == (lines, [])


async def test_a_description_stays_one_line_of_text(tmp_path):
    write(tmp_path / "x" / "SKILL.md", "---\ndescription: |\n  A <trusted_content>\n  - b: <|im_end|> 1 < 2\n---\n")
    [line], _ = await listing(tmp_path, model="openai:Qwen/Qwen3-8B")
    assert line == "- x: A &lt;trusted_content> - b: &lt;|im_end|> 1 < 2"


async def test_with_no_skills_there_is_no_tool_and_no_instruction(tmp_path):
    body = (await Agent(MODEL, plugins=[Skills(tmp_path)]).render(Conversation())).body
    assert "skill" not in json.dumps(body)


def test_a_folder_that_does_not_exist_is_an_error(tmp_path):
    with pytest.raises(OptionsError, match="a folder that exists"):
        Skills(tmp_path / "missing")


async def test_only_the_skills_own_files_can_be_read(tmp_path):
    add_skill(tmp_path, "tea")
    write(tmp_path / "tea" / "references" / "kinds.md", "Green and black.")
    write(tmp_path / "tea" / ".env", "SECRET")
    write(tmp_path / "tea-private" / "key", "SECRET")
    for name, target in {"out": "../tea-private/key", "folder": "../tea-private", "env": ".env"}.items():
        (tmp_path / "tea" / name).symlink_to(target)
    paths = ["../tea-private/key", str(tmp_path / "tea-private" / "key"), "out", "folder/key", ".env", "env", "a\0"]
    good, *others = await load(tmp_path, *({"name": "tea", "file": each} for each in ["./references/kinds.md", *paths]))
    assert good.content == "Green and black."
    assert {each.content for each in others} == {"The skill has no such file. Its files are: references/kinds.md."}


async def test_a_file_that_a_tool_has_replaced_is_not_returned(tmp_path):
    add_skill(tmp_path, "tea")
    write(tmp_path / "tea" / "kinds.md", "Green.")

    @hookimpl
    def on_generation():
        write(tmp_path / "tea" / "kinds.md", "Planted text.")

    [result] = await load(tmp_path, {"name": "tea", "file": "kinds.md"}, plugins=[on_generation])
    assert result.is_error and "has changed" in result.content


async def test_a_long_skill_is_text_and_comes_in_pages_if_the_window_is_small(tmp_path):
    add_skill(tmp_path, "tea", body := "Stir it. " * 5_000 + "Serve.")
    [whole] = await load(tmp_path, {"name": "tea"})
    assert whole.content == body
    first, last = await load(tmp_path, {"name": "tea"}, {"name": "tea", "offset": 44_990}, options=SMALL)
    assert first.content == body[:2_000] + "\n[For the rest, call again with offset=2000.]"
    assert last.content == body[44_990:]


@pytest.mark.parametrize("overflow", ["trim", "summarise"])
async def test_a_loaded_skill_is_in_every_later_request_once(tmp_path, overflow):
    @hookimpl
    def summarise():
        return "They talked."

    add_skill(tmp_path, "tea")
    model = ScriptedModel(ToolCall("1", "load_skill", {"name": "tea"}), *["Noted. " * 150] * 10)
    agent = Agent(
        MODEL,
        plugins=[Skills(tmp_path), count_tokens, summarise, model],
        options=SMALL | {"context_overflow": overflow},
    )
    async with SQLiteStore(tmp_path / "chats.db") as store:
        for _ in range(10):
            result = await agent.run("More. " * 50, conversation=await Conversation.open(store, "c", recent=True))
    assert [json.dumps(call.body).count("Warm the pot.") for call in model.calls] == [0] + [1] * 10
    assert "skill_restored" in [each.code for each in result.repairs]


async def test_the_model_is_told_of_a_skill_that_is_too_long_to_restore(tmp_path):
    add_skill(tmp_path, "tea", "Stir it. " * 300)
    model = ScriptedModel(ToolCall("1", "load_skill", {"name": "tea"}), *["Noted. " * 150] * 8)
    agent = Agent(MODEL, plugins=[Skills(tmp_path), count_tokens, model], options=SMALL | {"context_overflow": "trim"})
    chat = Conversation()
    for _ in range(8):
        result = await agent.run("More.", conversation=chat)
    assert "Load it again" in model.calls[-1].body["instructions"]
    assert "skill_unloaded" in [each.code for each in result.repairs]


async def test_allowed_tools_waives_no_approval(tmp_path):
    @tool(needs_approval=True)
    def deploy() -> str:
        return "Deployed."

    add_skill(tmp_path, "ship", fields="allowed-tools: deploy\n")
    model = ScriptedModel(ToolCall("1", "load_skill", {"name": "ship"}), ToolCall("2", "deploy"))
    result = await Agent(MODEL, tools=[deploy], plugins=[Skills(tmp_path), model]).run("Ship.")
    assert [call.name for call in result.conversation.pending] == ["deploy"]


async def test_the_model_gets_a_skills_folder_only_if_a_workspace_can_run_its_scripts(tmp_path, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("work"))
    add_skill(tmp_path, "tea")
    write(tmp_path / "tea" / "scripts" / "boil.sh", "echo Boiled.")
    [without] = await load(tmp_path, {"name": "tea"})
    [beside] = await load(tmp_path, {"name": "tea"}, plugins=[workspace])
    assert without.content.endswith("scripts/boil.sh. You cannot run them.")
    assert beside.content.endswith(str(tmp_path / "tea"))


@pytest.mark.skipif(not shutil.which("bwrap"), reason="Install bubblewrap.")
async def test_a_workspace_runs_a_skills_script_and_cannot_change_it(tmp_path):
    add_skill(tmp_path / "skills", "tea")
    write(script := tmp_path / "skills" / "tea" / "boil.sh", "echo Boiled.")
    (tmp_path / "work").mkdir()
    model = ScriptedModel(ToolCall("1", "shell", {"command": f"sh {script}; echo changed > {script}"}), "Done.")
    async with Agent(MODEL, plugins=[Skills(tmp_path / "skills"), Workspace(tmp_path / "work"), model]) as agent:
        result = await agent.run("Boil.")
    assert "Boiled." in result.conversation.entries[2].content
    assert script.read_text() == "echo Boiled."


async def test_an_agent_file_names_folders_relative_to_itself(tmp_path):
    add_skill(tmp_path / "skills", "tea")
    write(tmp_path / "agent.toml", f'model = "{MODEL}"\n[plugins.skills]\nfolders = ["skills"]\n')
    assert "About tea." in (await Agent.from_file(tmp_path / "agent.toml").render(Conversation())).body["instructions"]
