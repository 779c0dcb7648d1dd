import ast
import functools
import inspect
import re
import tomllib

import pytest

import adk_core
from adk_core import battery, hookspecs
from adk_plugins.bedrock_converse import BedrockOptions
from adk_plugins.openai_responses import OpenAIOptions
from tests import references, surface

DOCS = surface.ROOT / "docs"
PAGES = [surface.ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("reference/*.md"))]
MANUAL = "\n".join(
    page.read_text(encoding="utf-8") for page in PAGES if page.stem not in ("architecture", "contributing")
)
CHANGELOG = (surface.ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
NAMES = surface.public_names()
LOGGERS = {"adk_core.importing"}
# The variables by which the manual refers to instances of these classes.
INSTANCES = {"agent": "Agent", "conversation": "Conversation", "context": "ToolContext", "request": "Request"}


def names_in_code(markdown):
    """Return the identifiers and flags in code spans, code blocks and headings."""
    code = " ".join(re.findall(r"```.*?```|`[^`]+`|^### \w+", markdown, re.DOTALL | re.MULTILINE))
    return {*re.findall(r"\w+", code), *re.findall(r"--?[a-z][\w-]*", code)}


def names_that_do_not_exist(markdown):
    """Return the imports, dotted paths, members, hooks and keywords that `markdown` shows and that are not public."""
    owners = {owner.rpartition(".")[2]: owner for owner in reversed(NAMES) if owner.startswith("adk_")}
    classes = {name: owner for name, owner in owners.items() if name[0].isupper()}
    classes |= {variable: f"adk_core.{name}" for variable, name in INSTANCES.items()}
    shown = re.findall(r"`(adk_core(?:\.battery|\.testing)?+|adk_plugins\.\w++)\.(\w+)", markdown)
    declared = re.findall(r"@hookspec.*\n *(?:async )?def (\w+)", markdown)  # A recipe may add a hook.
    shown += [("hooks", hook) for hook in re.findall(r"\brequest\.hooks\.(\w+)\(", markdown) if hook not in declared]
    for module, imported in re.findall(r"from (adk_(?:core|plugins)[\w.]*) import (\([^)]*|[\w, ]+)", markdown):
        shown += [(module, name) for name in re.findall(r"(\w+)(?: as \w+)?", imported)]
    for name, member, arguments in re.findall(r"`(\w+)(?:\.(\w+))?(?:\(([^`(]*))?", markdown):
        if name in classes and member not in ("py", "toml"):
            shown += [(classes[name], each) for each in (member, *re.findall(r"(\w+)=", arguments)) if each]
    missing = {f"{owner}.{name}" for owner, name in shown if name not in NAMES.get(owner, ())}
    return sorted(missing - NAMES.keys() - LOGGERS)


def test_every_exported_name_is_in_the_manual():
    shown = names_in_code(MANUAL)
    assert [f"{module}.{name}" for module in surface.MODULES for name in sorted(NAMES[module] - shown)] == []


def test_every_name_that_the_manual_shows_exists():
    assert names_that_do_not_exist(MANUAL) == []


@pytest.mark.parametrize(
    "markdown",
    [
        "from adk_core import Agent, gone",
        "from adk_core.loop.agent import Agent",
        "`adk_core.battery.gone`",
        "`Conversation.gone`",
        "`agent.run(prompt, gone=True)`",
        "await request.hooks.gone()",
    ],
)
def test_the_search_of_the_manual_finds_each_form_of_a_missing_name(markdown):
    assert len(names_that_do_not_exist(markdown)) == 1


def test_every_name_in_the_manual_of_0_2_exists_or_has_an_upgrade_step():
    """Each line of the list has a module, export, hook or command, and the documented names within it."""
    steps = CHANGELOG.partition("\n## 0.2.0")[0]
    explained = names_in_code(" ".join(re.findall(r"^### Upgrading.*?(?=^## |\Z)", steps, re.DOTALL | re.MULTILINE)))
    missing = []
    for line in (surface.ROOT / "tests/upgrade/documented-names-0.2.txt").read_text(encoding="utf-8").splitlines():
        owner, names = line.split(": ")
        # An export, hook or command that has gone is reported once, on the line of the owner above it.
        if owner in NAMES or owner.rpartition(".")[0] not in NAMES:
            missing += [f"{owner}.{name}" for name in sorted({*names.split()} - NAMES.get(owner, set()) - explained)]
    assert missing == []


def test_an_event_s_type_is_its_name_in_snake_case():
    kinds = [each for each in vars(adk_core).values() if inspect.isclass(each) and adk_core.Event in each.__bases__]
    assert kinds and all(kind.type.title().replace("_", "") == kind.__name__ for kind in kinds)


def test_the_changelogs_latest_release_is_this_version():
    version = tomllib.loads((surface.ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert re.search(r"^## ([\d.]+)$", CHANGELOG, re.MULTILINE)[1] == version


def test_every_package_tells_type_checkers_that_it_is_typed():
    packages = [surface.ROOT / "adk_core", *(path.parent for path in surface.ROOT.glob("adk_plugins/*/__init__.py"))]
    assert [package.name for package in packages if not (package / "py.typed").exists()] == []


def test_the_fingerprint_that_payloads_store_never_changes():
    items = [{"b": number, "a": "é"} for number in range(100)]
    assert (
        battery.canonical_fingerprint(items, previous="p")
        == "40b9330949aeeb9bc5ff3a35d0c55ceef34d517af695081ed4ec971b5d016202"
    )


def test_bundled_plugins_touch_nothing_private_of_the_core():
    private = {name for path in surface.sources("adk_core") for name in re.findall(r"\.(_[a-z]\w+)", path.read_text())}
    touched = [
        f"{path.name}: {ast.unparse(node)}"
        for path in surface.sources("adk_plugins")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in private and ast.unparse(node.value) != "self"
    ]
    assert "_tables" in private and touched == []


def test_the_manual_lists_exactly_the_repair_codes():
    terms = re.findall(r"^- (`.*?`):", (DOCS / "repairs.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(terms))) == surface.repair_codes()


def test_the_generated_pages_are_up_to_date():
    stale = [path.name for path, text in references.generate().items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run: python -m tests.references"


def test_every_python_name_in_the_table_of_typescript_names_exists():
    scope = {name: getattr(adk_core, name) for name in adk_core.__all__}
    scope |= {"battery": battery, "hookspecs": hookspecs}
    scope |= {"OpenAIOptions": OpenAIOptions, "BedrockOptions": BedrockOptions}
    cells = [
        line.split("|")[2] for line in (DOCS / "from-typescript.md").read_text().splitlines() if line.startswith("|")
    ]
    names = re.findall(r"`([\w.]+)(?:\((\w+)\))?`", " ".join(cells))
    assert len(names) == " ".join(cells).count("`") // 2 > 80
    for path, parameter in names:
        first, *rest = path.split(".")
        found = functools.reduce(getattr, rest, scope[first])
        assert not parameter or parameter in inspect.signature(found).parameters
