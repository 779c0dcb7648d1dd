import re
from pathlib import Path

import pytest

from adk_core import Agent, OptionsError, ToolCall, hookimpl
from adk_core.loop import agent_file
from adk_core.testing import ScriptedModel

SHOP = '''
from dataclasses import dataclass
from adk_core import tool

@tool
def stock(item: str) -> int:
    """How many are left."""
    return 3

def price(item: str) -> int:
    """The price."""
    return 20

@dataclass
class Count:
    left: int
'''
MANUAL = Path(__file__).parents[2] / "docs" / "agent-files.md"
MODEL = 'model = "openai:m"\n'


@pytest.fixture
def load(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)

    def load(text, *, encoding="utf-8", **others):
        for name, other in others.items():
            (tmp_path / f"{name}.toml").write_text(other)
        (tmp_path / "agent.toml").write_bytes(text.encode(encoding))
        return Agent.from_file(tmp_path / "agent.toml")

    return load


@pytest.mark.parametrize("page", re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL))
def test_the_manuals_files_load(load, monkeypatch, page):
    monkeypatch.setenv("SHOP_OPENAI_KEY", "key")
    monkeypatch.setenv("SHOP_MCP_TOKEN", "token")
    assert len(load(page).plugins) == 1


async def test_an_agent_gets_its_tools_and_type_from_files_beside_it(load):
    agent = load(MODEL + 'tools = ["shop.py", "shop.py:price", "textwrap:dedent"]\noutput_type = "shop.py:Count"')
    model = ScriptedModel(ToolCall("1", "stock", {"item": "kettle"}), '{"left": 3}')
    assert (await agent.run("Kettles?", plugins=[model])).output.left == 3
    assert [tool.name for tool in agent.tools] == ["stock", "price", "dedent"]


def test_children_and_hand_offs_in_a_circle_are_other_files(load):
    billing = MODEL + 'name = "billing"\nhandoffs = ["agent.toml"]'
    agent = load(
        MODEL + 'name = "desk"\ntools = ["clerk.toml"]\nhandoffs = ["billing.toml"]', billing=billing, clerk=MODEL
    )
    assert agent.handoffs[0].handoffs == [agent]
    assert agent.tools[0].name == "clerk"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_the_same(load, encoding):
    text = MODEL + 'system_prompt = """\nGrüße.\nBe brief."""\n'
    assert load(text.replace("\n", "\r\n"), encoding=encoding).system_prompt == "Grüße.\nBe brief."


def test_a_secret_comes_from_its_variable(load, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hunter2")
    options = load(
        MODEL + '[options]\napi_key = {env = "SHOP_KEY"}\nheaders.x = {env = "SHOP_KEY", prefix = "k "}'
    ).options
    assert (options.api_key, options.headers) == ("hunter2", {"x": "k hunter2"})


def test_a_toolsets_paths_are_relative_to_the_file(load, monkeypatch, tmp_path):
    class Files:
        def __init__(self, roots: list[Path] | None = None, script: str = "", command: str = ""):
            self.settings = roots, script, command

        @hookimpl
        def provide_tools(self):
            return []

    monkeypatch.setattr(agent_file, "load_toolset_factory", lambda name: Files)
    monkeypatch.setattr(agent_file, "load_toolset", lambda name, settings: Files(**settings))
    [files] = load(MODEL + '[plugins.files]\nroots = ["docs"]\nscript = "./run.py"\ncommand = "python"').plugins
    assert files.settings == ([tmp_path / "docs"], str(tmp_path / "run.py"), "python")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('# system_promt\nname = "system_promt"\nsystem_promt = "Hi."', "line 4: .*'system_prompt'"),
        ('max_steps = "3"', "line 2: `max_steps` must be a whole number"),
        ("\nmax_steps = 0", "line 3: `max_steps`"),
        ("tools = [1]", "line 2: `tools` must be a list of strings"),
        ('tools = ["shop.py:stok"]', "line 2: .*'stock'"),
        ('tools = ["missing.py"]', "line 2: Cannot read"),
        ('tools = ["agent.toml"]', "line 2: .*its own tools"),
        ('handoffs = ["missing.toml"]', "line 2: Cannot read"),
        ("[options]\nstream = false\ntemprature = 1", "line 4: .*'temperature'"),
        ('[options]\nstream = false\nrequest_timeout = "long"', "line 4: .*request_timeout"),
        ('[options]\napi_key = "sk-hunter2"', "line 3: .*variable"),
        ('[options]\napi_key = {env = "sk-hunter2"}', "line 3: .*not its value"),
        ('[options]\napi_key = {env = "NOT_SET_ANYWHERE"}', "line 3: .*NOT_SET_ANYWHERE"),
        ('[options]\napi_key = {env = "gsk_hunter2"}', "line 3: .*not set"),
        ('[plugins.budget]\ntokens = {env = "SHOP_KEY"}', "line 3: .*`tokens` must be a number"),
        ('tools = ["shop.py"]\noutput_type = {env = "SHOP_KEY"}', "line 3: Expected 'file.py:name'"),
        ('[options]\nstream = false\ntools = ["shop.py"]', "line 4: `tools` .*above the first"),
        ('[plugins.budget]\ntokens = 1\nsystem_prompt = "Hi."', "line 4: `system_prompt` .*above the first"),
        (r'tools = ["lib\tickets.py"]', "line 2: .*backslash"),
        ("\n[plugins.budgit]", "line 3: .*'budget'"),
        ("[[plugins.budget]]\ntokens = 1\n[[plugins.budget]]\ndollars = 1\ntokns = 1", "line 6: .*'tokens'"),
        ("[plugins]\nbudget = 5", "line 3: .*table"),
        ("name = \u201cdesk\u201d", r"not valid TOML: .*line 2"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, monkeypatch, text, said):
    monkeypatch.setenv("SHOP_KEY", "hunter2")
    with pytest.raises(OptionsError, match=f"agent.toml.*{said}") as caught:
        load(MODEL + text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("text", "said"), [("", "model ="), ("#" * 2**21, "limit"), ("# \xe9", "UTF-8")], ids=range(3))
def test_a_file_that_is_no_agent_says_why(load, text, said):
    with pytest.raises(OptionsError, match=said):
        load(text, encoding="latin-1")
