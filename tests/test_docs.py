"""Runs every Python example in the README and the manual, each in a process of its own."""

import asyncio
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest

from adk_core import ToolCall
from adk_core.testing import ServerReply
from tests import fakes, surface
from tests.plugins.transformers import extra
from tests.references import api, render, source
from tests.stores import cluster
from tests.testing import ollama

ROOT = Path(__file__).parents[1]
LOCAL_SERVER = "http://localhost:11434"
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("reference/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
EXAMPLES = {
    f"{page.stem}-{number}": found.groups()
    for page in PAGES
    for number, found in enumerate(BLOCK.finditer(page.read_text(encoding="utf-8")), 1)
}
# The docstring of each example plugin ends with what it prints.
for path in sorted(DOCS.glob("examples/plugins/*.py")):
    code = path.read_text(encoding="utf-8")
    EXAMPLES[f"plugins-{path.stem}"] = code, textwrap.dedent(code.split('"""')[1].partition("It prints:\n\n")[2])
# Top-level `await` is allowed, as in `python -m asyncio`. An example that defines tests is run by pytest.
RUNNER = """
import ast, asyncio, pathlib
__file__ = "example.py"
_code = compile(pathlib.Path(__file__).read_bytes(), __file__, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if (_pending := eval(_code, globals())) is not None:
    asyncio.run(_pending)
"""
PATHS = {"responses": "openai_responses", "completions": "openai_chat", "messages": "anthropic_messages"}
PATHS |= {"generateContent": "gemini", "streamGenerateContent": "gemini"}


def respond(request):
    if request.path == "/api/show":
        return ServerReply(ollama.shown("tools"))
    if request.path == "/api/chat":
        return ollama.reply("A short answer.", stream=request.json["stream"])
    last = request.path.partition("?")[0].rpartition("/")[2]
    last = last.rpartition(":")[2]
    if last == "embeddings":
        return ServerReply({"data": [{"embedding": [0.6, 0.8]} for _ in request.json["input"]]})
    stream = last in ("converse-stream", "streamGenerateContent") or bool(request.json.get("stream"))
    return fakes.load(PATHS.get(last, "bedrock_converse")).reply("A short answer.", stream=stream)


def respond_as_the_shop(request):
    """The first page's model: it calls the tool, and answers with the number that it gets."""
    if request.path != "/api/chat":
        return respond(request)
    last = request.json["messages"][-1]
    if last["role"] == "tool":
        return ollama.reply(f"There are {re.search('[0-9]+', last['content'])[0]} kettles in stock.", stream=True)
    call = ToolCall("call_1", request.json["tools"][0]["function"]["name"], {"item": "kettle"})
    return ollama.reply("", call, stream=True)


@pytest.mark.parametrize("name", EXAMPLES)
async def test_an_example_runs_and_prints_what_its_page_says(name, server, tmp_path):
    code, printed = EXAMPLES[name]
    if '"transformers:' in code:
        extra.require()
    servers = {"DATABASE_URL": cluster.live_dsn()} if "DATABASE_URL" in code else {}
    if "TEMPORAL_ADDRESS" in code:
        servers["TEMPORAL_ADDRESS"] = os.environ.get("ADK_LIVE_TEMPORAL") or pytest.skip("Set ADK_LIVE_TEMPORAL.")
    (tmp_path / "example.py").write_text(code.replace(LOCAL_SERVER, server.url), encoding="utf-8")
    server.respond = respond_as_the_shop if name.startswith("index-") else respond
    environment = {
        **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AWS_ENDPOINT_URL"), server.url),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "none"),
        "GEMINI_API_KEY": "none",
        "OLLAMA_HOST": server.url,
        **servers,
        "AWS_REGION": "us-east-1",
        **dict.fromkeys(("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"), server.url),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "docs" / "examples" / "adk-cohere")]),
    }
    is_test = re.search(r"^(async def test_|def test_|class Test)", code, re.MULTILINE)
    arguments = ("-m", "pytest", "-q", "--asyncio-mode=auto", "example.py") if is_test else ("-c", RUNNER)
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=tmp_path, env=os.environ | environment, stdout=-1, stderr=-1
    )
    out, err = await process.communicate()
    assert process.returncode == 0, (out + err).decode()
    assert printed is None or out.decode() == printed


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them. MkDocs checks the site's own."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.relative_to(ROOT).as_posix())
def test_each_link_within_the_project_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_and_the_site_list_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    site = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    names = [page.relative_to(DOCS).as_posix() for page in PAGES[1:]]
    assert [name for name in names if f"(docs/{name})" not in readme or f"- {name}\n" not in site] == []


@pytest.mark.parametrize("module", surface.MODULES)
def test_every_public_name_has_a_docstring(module):
    # A package's own docstring describes its `battery`.
    assert [name for name, each in source.exports(module).items() if not each.docstring and name != "battery"] == []


def undocumented_fields(cls):
    """Return the fields that have no docstring of their own, and that the docstring of their class does not name."""
    if not render.fields(cls):
        return []
    named = set(re.findall(r"`(\w+)", " ".join(each.docstring for each in (cls, *source.bases(cls)))))
    return [
        f"{cls.name}.{name}"
        for name, (field, *_) in render.fields(cls).items()
        if not field.docstring and name not in named
    ]


@pytest.mark.parametrize("module", ["adk_core", "adk_core.battery", "adk_core.testing"])
def test_every_public_field_of_the_core_is_documented(module):
    assert [name for each in source.exports(module).values() for name in undocumented_fields(each)] == []


def test_every_option_and_every_field_of_a_profile_has_a_docstring_of_its_own():
    classes = [*api.options_classes(), *(source.find("adk_core", name) for name in ("Retry", "ModelProfile"))]
    fields = {f"{cls.name}.{name}": field for cls in classes for name, (field, *_) in render.fields(cls).items()}
    assert fields and [name for name, field in fields.items() if not field.docstring] == []
