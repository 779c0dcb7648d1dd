"""Renders a class, function or constant as Markdown. Every page of the API uses `entry`."""

import ast
import functools
import re
import textwrap

import attrs

from tests.references import source

LINE_LENGTH = 100
LONGEST_DEFAULT = 80


def _expand(module, annotation):
    """Return `annotation` with each alias that is not public written out, since a reader could not look it up."""

    class Expand(ast.NodeTransformer):
        def visit_Name(self, node):
            found = source.find(module, node.id)
            value = found.node.value if found and isinstance(found.node, ast.Assign) else None
            if isinstance(value, ast.Subscript | ast.BinOp) and not source.is_public(found):
                return _expand(found.module, value)
            return ast.Name(node.id.lstrip("_"))

        def visit_Subscript(self, node):
            return node if ast.unparse(node.value) == "Literal" else self.generic_visit(node)

        def visit_Call(self, node):
            return node

        def visit_Constant(self, node):
            return self.visit(ast.parse(node.value, mode="eval").body) if isinstance(node.value, str) else node

    return Expand().visit(ast.parse(ast.unparse(annotation), mode="eval").body)


def hint(module, annotation):
    """Return the text of a type hint, without the metadata of `Annotated`."""

    class DropMetadata(ast.NodeTransformer):
        def visit_Subscript(self, node):
            is_annotated = ast.unparse(node.value) == "Annotated"
            return self.visit(node.slice.elts[0]) if is_annotated else self.generic_visit(node)

        def visit_BinOp(self, node):  # An alias for a union needs no brackets inside another union.
            return ast.Name(" | ".join(ast.unparse(self.visit(side)) for side in (node.left, node.right)))

    return ast.unparse(DropMetadata().visit(_expand(module, annotation)))


def _range(module, annotation):
    """Return the words for the `Range` in a type hint, if it has one."""
    for node in ast.walk(_expand(module, annotation)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Range":
            low, *high = map(ast.unparse, node.args)
            return f" (from {low} to {high[0]})" if high else f" (at least {low})"
    return ""


def _default(module, node):
    """Return the text of a default value, with the value of a constant in place of its name."""
    found = source.find(module, node.id) if isinstance(node, ast.Name) else None
    if not found or source.is_public(found):
        return ast.unparse(node)
    value = getattr(found.node, "value", None)
    is_literal = value and not any(isinstance(each, ast.Name) for each in ast.walk(value))
    return ast.unparse(value) if is_literal and len(ast.unparse(value)) < LONGEST_DEFAULT else "..."


def parameters(function, *, omit=("self", "cls")):
    """Return the text of each parameter of a function, with `*` before those that go by keyword."""
    given = function.node.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults

    def write(argument, default=None, stars=""):
        kind = hint(function.module, argument.annotation) if argument.annotation else ""
        text = stars + argument.arg + (f": {kind}" if kind and not kind.startswith("Unpack[") else "")
        return text if default is None else f"{text} = {_default(function.module, default)}"

    found = [write(*pair) for pair in zip(positional, defaults, strict=True) if pair[0].arg not in omit]
    if given.vararg or given.kwonlyargs:
        found.append(write(given.vararg, stars="*") if given.vararg else "*")
    found += map(write, given.kwonlyargs, given.kw_defaults)
    return [*found, write(given.kwarg, stars="**")] if given.kwarg else found


def _call(name, function):
    """Return the parts of a function's signature: what precedes the parameters, the parameters, and what follows."""
    marks = source.decorators(function.node)
    prefix = "async " * isinstance(function.node, ast.AsyncFunctionDef) + "with " * ("contextmanager" in marks)
    return prefix + name, parameters(function), f" -> {hint(function.module, function.node.returns)}"


def _signature(name, parameters, result=""):
    line = f"{name}({', '.join(parameters)}){result}"
    if len(line) > LINE_LENGTH:
        line = "".join([f"{name}(\n", *(f"    {each},\n" for each in parameters), f"){result}"])
    return f"```py\n{line}\n```"


def _attrs_default(default):
    if isinstance(default, attrs.Factory):
        return {dict: "{}", list: "[]"}.get(default.factory, "...")
    if callable(default):
        return "..."
    text = f"{type(default).__name__}()" if attrs.has(type(default)) else repr(default)
    return text if len(text) < LONGEST_DEFAULT else "..."


@functools.cache
def fields(cls):
    """Map each public field of an attrs class to its definition, its text and whether it goes by keyword."""
    if "attrs." not in source.decorators(cls.node):
        return {}
    declared, found = source.members(cls, inherited=True), {}
    for field in sorted(attrs.fields(cls.load()), key=lambda each: each.inherited):
        member = declared[field.name]
        if not field.name.startswith("_") and not _is_internal(member):
            text = f"{field.name}: {hint(member.module, member.node.annotation)}"
            default = "" if field.default is attrs.NOTHING else f" = {_attrs_default(field.default)}"
            found[field.name] = member, text + default, field.kw_only
    return found


def _constructor(cls):
    """Return the signature that builds `cls`. There is none if the list of its documented fields says as much."""
    members = source.members(cls)
    if own := fields(cls).values():
        if all(member.docstring and is_keyword for member, _, is_keyword in own):
            return ""
        keywords = [text for _, text, is_keyword in own if is_keyword]
        positional = [text for _, text, is_keyword in own if not is_keyword]
        return _signature(cls.name, positional + ["*"] * bool(keywords) + keywords)
    if "dataclass" in source.decorators(cls.node) or "NamedTuple" in map(ast.unparse, cls.node.bases):
        return _signature(cls.name, [_attribute(each) for each in members.values() if hasattr(each.node, "annotation")])
    constructor = members.get("__init__")
    return _signature(cls.name, parameters(constructor)) if constructor and not _is_internal(constructor) else ""


def _attribute(member):
    kind = f": {hint(member.module, member.node.annotation)}" if isinstance(member.node, ast.AnnAssign) else ""
    return member.name + kind + (f" = {_default(member.module, member.node.value)}" if member.node.value else "")


def _is_internal(member):
    return member.docstring.startswith("Internal.")


def item(head, docstring):
    """Return an item of a list. The docstring's later paragraphs are indented under it."""
    first, _, rest = docstring.partition("\n\n")
    line = f"- {head}: {' '.join(first.split())}" if first else f"- {head}"
    return f"{line}\n\n{textwrap.indent(rest, '    ')}" if rest else line


def _member(cls, member, has_signature):
    """Return the item for a member of a class, or `""` if users have no need of it."""
    marks = source.decorators(member.node)
    if member.name.startswith(("_", "test_")) or _is_internal(member) or re.search("hookimpl|hookspec", marks):
        return ""
    if "property" in marks:
        return item(f"`{member.name}: {hint(member.module, member.node.returns)}`", member.docstring)
    if isinstance(member.node, source.FUNCTIONS):
        owner = f"{cls.name}." if re.search("classmethod|staticmethod", marks) else ""
        name, arguments, result = _call(owner + member.name, member)
        return item(f"`{name}({', '.join(arguments)}){result}`", member.docstring)
    if not member.docstring or isinstance(member.node, ast.ClassDef):
        return ""
    if member.name not in (own := fields(cls)):
        return item(f"`{_attribute(member)}`", member.docstring)
    code = member.name if has_signature else own[member.name][1]
    return item(f"`{code}`{_range(member.module, member.node.annotation)}", member.docstring)


def _class(cls, level, fields_only):
    notes = [f"It extends `{base.name}`." for base in source.public_bases(cls)]
    if "Protocol" in map(ast.unparse, cls.node.bases):
        notes.append("It is a protocol: any object with these methods will do.")
    signature = _constructor(cls)
    blocks = [cls.docstring, " ".join(notes), signature]
    titles = {line: title for line, title in source.group_titles(cls.module).items() if line > cls.node.lineno}
    for member in source.members(cls).values():
        if member.node in cls.node.body:
            passed = [line for line in titles if line < member.node.lineno]
            blocks += [f"{'#' * (level + 1)} {titles.pop(line)}" for line in passed]
        if member.name in fields(cls) or not fields_only:
            blocks.append(_member(cls, member, bool(signature)))
    return blocks


def _constant(name, constant):
    value = constant.node.value
    if isinstance(value, ast.Subscript | ast.BinOp):
        return f"`{name} = {hint(constant.module, value)}`"
    is_literal = not any(isinstance(each, ast.Name) for each in ast.walk(value))
    return f"`{name} = {ast.unparse(value)}`" if is_literal else ""


def entry(name, definition, *, level=3, heading=None, fields_only=False):
    """Return the blocks of Markdown that describe `definition`, which users know as `name`."""
    if isinstance(definition.node, ast.ClassDef):
        blocks = _class(definition, level, fields_only)
    elif isinstance(definition.node, source.FUNCTIONS):
        blocks = [definition.docstring, _signature(*_call(name, definition))]
    else:
        blocks = [definition.docstring, _constant(name, definition)]
    return [f"{'#' * level} {heading or name}", *blocks]


def code_list(names, conjunction="and"):
    """Return names in code spans, as in "`a`, `b` and `c`"."""
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} {conjunction} {last}" if first else last
