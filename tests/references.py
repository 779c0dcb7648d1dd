"""Writes `docs/hooks.md` and `docs/toolkit.md` from the docstrings: `python -m tests.references`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

from adk_core import battery

ROOT = Path(__file__).parents[1]


def hooks():
    source = (ROOT / "adk_core" / "hookspecs.py").read_text(encoding="utf-8")
    module = ast.parse(source)
    blocks = {
        number: f"## {line.removeprefix('# --- ')}"
        for number, line in enumerate(source.splitlines(), 1)
        if line.startswith("# --- ")
    }
    for spec in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        arguments = ", ".join(ast.unparse(each) for each in spec.args.args if each.arg not in ("request", "proceed"))
        signature = f"{spec.name}({arguments}) -> {ast.unparse(spec.returns)}"
        blocks[spec.lineno] = f"### {spec.name}\n\n`{signature}`\n\n{ast.get_docstring(spec)}"
    introduction = re.sub(r"^.*\n\n", "", ast.get_docstring(module), count=1)
    origin = (
        "Generated from [hookspecs.py](../adk_core/hookspecs.py). See also [Override one hook](override-a-hook.md)."
    )
    return "\n\n".join(["# Hooks", origin, introduction, *(blocks[line] for line in sorted(blocks))]) + "\n"


def _entry(name):
    value = getattr(battery, name)
    if isinstance(value, str):
        return f"### {name}\n\n`{value!r}`, the text of a turn that is there only because the wire needs one."
    node = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    if isinstance(node, ast.ClassDef):
        fields = [ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)]
        heading = f"`class {name}`" + (f" with `{'`, `'.join(fields)}`" if fields else "")
    else:
        prefix = "async " * isinstance(node, ast.AsyncFunctionDef)
        heading = f"`{prefix}{name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}`"
    assert ast.get_docstring(node), f"{name} needs a docstring"
    return f"### {name}\n\n{heading}\n\n{ast.get_docstring(node)}"


def toolkit():
    origin = "All of `adk_core.battery`, generated from its docstrings. See also [Write a battery](write-a-battery.md)."
    return "\n\n".join(["# Toolkit", origin, *map(_entry, sorted(battery.__all__, key=str.lower))]) + "\n"


PAGES = {ROOT / "docs" / "hooks.md": hooks, ROOT / "docs" / "toolkit.md": toolkit}

if __name__ == "__main__":
    for path, write in PAGES.items():
        path.write_text(write(), encoding="utf-8")
