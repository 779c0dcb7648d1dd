"""Writes `docs/hooks.md` from `adk_core/hookspecs.py`: `python -m tests.hook_reference`."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "hooks.md"


def page():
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


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
