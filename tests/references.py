"""Writes the pages on hooks, the toolkit and types, and the type of `request.hooks`: `python -m tests.references`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

from adk_core import battery
from adk_core.dispatch.specs import SPECS
from tests import type_reference

ROOT = Path(__file__).parents[1]


SOURCE = ROOT / "adk_core" / "hookspecs.py"
PROTOCOL = ROOT / "adk_core" / "values" / "hooks_protocol.py"


def _specs(module):
    return [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name in SPECS]


def _arguments(spec):
    return [ast.unparse(each) for each in spec.args.args if each.arg not in ("request", "proceed")]


def protocol():
    """The file as it is, with one method for each hook after its marker. Its imports are kept by hand."""
    head, marker, _ = PROTOCOL.read_text(encoding="utf-8").partition("    # fmt: off\n")
    methods = [
        f"    async def {spec.name}({', '.join(['self', *_arguments(spec)])}) -> {ast.unparse(spec.returns)}: ...\n"
        for spec in _specs(ast.parse(SOURCE.read_text(encoding="utf-8")))
        if SPECS[spec.name].kind != "pipeline"
    ]
    return "".join([head, marker, *methods])


def hooks():
    source = SOURCE.read_text(encoding="utf-8")
    module = ast.parse(source)
    blocks = {
        number: f"## {line.removeprefix('# --- ')}"
        for number, line in enumerate(source.splitlines(), 1)
        if line.startswith("# --- ")
    }
    for spec in _specs(module):
        signature = f"{spec.name}({', '.join(_arguments(spec))}) -> {ast.unparse(spec.returns)}"
        mark = " (cached)" if SPECS[spec.name].cache in ("text", "items") else ""
        blocks[spec.lineno] = f"### {spec.name}\n\n`{signature}`{mark}\n\n{ast.get_docstring(spec)}"
    introduction = re.sub(r"^.*\n\n", "", ast.get_docstring(module), count=1)
    origin = (
        "Generated from [hookspecs.py](../adk_core/hookspecs.py). See also [Override one hook](override-a-hook.md)."
    )
    return "\n\n".join(["# Hooks", origin, introduction, *(blocks[line] for line in sorted(blocks))]) + "\n"


def _entry(name):
    value = getattr(battery, name)
    if isinstance(value, str):
        return f"### {name}\n\n`{value!r}`, the text of a turn that is there only because the wire needs one."
    if name == "JSON_DEPTH":
        return f"### {name}\n\n`{value!r}`, the limit on how deeply JSON may be nested."
    if name == "PORTABLE_OPTIONS":
        return f"### {name}\n\n`{value!r}`, the options that every battery takes."
    if name == "COMMON_IMAGE_TYPES":
        return f"### {name}\n\n`{value!r}`, the `image_types` of most models' profiles."
    if isinstance(value, tuple):
        return f"### {name}\n\n`ModelRow`s to put in a `ModelTable`. See [Model profiles](profiles.md#the-tables)."
    node = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    if isinstance(node, ast.ClassDef):
        fields = [ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)]
        heading = f"`class {name}`" + (f" with `{'`, `'.join(fields)}`" if fields else "")
    else:
        prefix = "async " * isinstance(node, ast.AsyncFunctionDef)
        heading = f"`{prefix}{name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}`"
    assert ast.get_docstring(node), f"{name} needs a docstring"
    members = type_reference.members(value.__module__, node) if isinstance(node, ast.ClassDef) else ""
    return "\n\n".join(filter(None, [f"### {name}", heading, ast.get_docstring(node), members]))


def toolkit():
    origin = "All of `adk_core.battery`, generated from its docstrings. See also [Write a battery](write-a-battery.md)."
    return "\n\n".join(["# Toolkit", origin, *map(_entry, sorted(battery.__all__, key=str.lower))]) + "\n"


def _relink(text):
    """Return `text` with its links, which are relative to `docs`, made relative to `docs/reference`."""
    return re.sub(r"\]\((?!https?:|#)(?=[\w./-]+\.(?:md|py))", "](../", text)


PAGES = {
    ROOT / "docs" / "reference" / "hooks.md": lambda: _relink(hooks()),
    ROOT / "docs" / "reference" / "toolkit.md": lambda: _relink(toolkit()),
    ROOT / "docs" / "reference" / "types.md": lambda: _relink(type_reference.page()),
    PROTOCOL: protocol,
}

if __name__ == "__main__":
    for path, write in PAGES.items():
        path.write_text(write(), encoding="utf-8")
