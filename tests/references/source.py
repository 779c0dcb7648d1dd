"""Finds definitions and docstrings in the project's source. Reading the source gives the same text on any Python."""

import ast
import functools
import importlib
import inspect
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
GROUP_MARK = "# --- "


class Definition(NamedTuple):
    """A statement that defines a name, with the module that it is in."""

    name: str
    module: str
    node: ast.stmt
    docstring: str

    def load(self):
        """Import the module, and return the object that this statement defines."""
        return getattr(importlib.import_module(self.module), self.name)


def entry_points(group):
    """Return the names in a group of the project's entry points, each with its `module:attribute`."""
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["entry-points"][group]


def path_of(module):
    path = ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@functools.cache
def parse(module):
    return ast.parse(path_of(module).read_text(encoding="utf-8"))


@functools.cache
def group_titles(module):
    """Return the title of each group comment in `module`, by its line number."""
    lines = enumerate(map(str.strip, path_of(module).read_text(encoding="utf-8").splitlines()), 1)
    return {number: line.removeprefix(GROUP_MARK) for number, line in lines if line.startswith(GROUP_MARK)}


def definitions(module, statements):
    """Return what `statements` define, by name. Of overloads, the last is the function itself."""
    found = {}
    for node, following in zip(statements, [*statements[1:], None], strict=True):
        match node:
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef() if ".setter" not in decorators(node):
                found[node.name] = Definition(node.name, module, node, ast.get_docstring(node) or "")
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                has_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
                text = inspect.cleandoc(following.value.value) if has_text else ""
                found[name] = Definition(name, module, node, text)
    return found


def decorators(node):
    """Return the decorators of a class or function as one string."""
    return " ".join(map(ast.unparse, getattr(node, "decorator_list", ())))


@functools.cache
def find(module, name):
    """Return the definition of what `module` calls `name`, or `None` if it is not the project's."""
    statements = [
        inner
        for node in parse(module).body
        for inner in (node.body if isinstance(node, ast.With | ast.Try | ast.If) else [node])
    ]
    if found := definitions(module, statements).get(name):
        return found
    for node in statements:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("adk_"):
            for imported in node.names:
                if (imported.asname or imported.name) == name:
                    return find(node.module, imported.name)
    return None


def exports(module):
    """Return the definition of each name in the module's `__all__`, in alphabetical order."""
    names = ast.literal_eval(find(module, "__all__").node.value)
    return {name: find(module, name) for name in sorted(names, key=str.lower)}


def plugin_packages():
    return sorted(f"adk_plugins.{path.parent.name}" for path in ROOT.glob("adk_plugins/[a-z]*/__init__.py"))


@functools.cache
def _public_definitions():
    modules = ["adk_core", "adk_core.battery", "adk_core.testing", *plugin_packages()]
    return frozenset(each for module in modules for each in exports(module).values())


def is_public(definition):
    return definition in _public_definitions()


def bases(cls):
    """Return the definitions of the project's classes from which `cls` directly inherits."""
    names = (ast.unparse(base.value if isinstance(base, ast.Subscript) else base) for base in cls.node.bases)
    return [found for name in names if (found := find(cls.module, name)) and isinstance(found.node, ast.ClassDef)]


def members(cls, *, inherited=False):
    """Return what a class defines, and what it has from bases that are not public. `inherited` adds all other bases."""
    found = definitions(cls.module, cls.node.body)
    for base in bases(cls):
        if inherited or not is_public(base):
            found |= {name: each for name, each in members(base, inherited=inherited).items() if name not in found}
    return found


def public_bases(cls):
    return [each for base in bases(cls) for each in ([base] if is_public(base) else public_bases(base))]
