"""Every note that the source writes is in a sample. To add one, see `noted_runs.py` and `test_notes.py`."""

import ast
import fnmatch
import importlib
import inspect
import json
import re

from tests import surface
from tests.upgrade.kettle import SAMPLES

# These assignments only copy or restore a note that was written elsewhere.
UNNAMED = [
    ("adk_core.conversation.storage.replay", "name"),
    ("adk_core.values.notices", "name"),
    ("adk_plugins.workspace.undo", "name"),
]


def written_names(tree):
    """Yield each function that assigns to a note, with the expression for the note's name."""
    for function in (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)):
        for node in ast.walk(function):
            match node:
                case (
                    ast.Subscript(value=notes, slice=name, ctx=ast.Store())
                    | ast.Call(func=ast.Attribute(value=notes, attr="setdefault" | "update"), args=[name, *_])
                ) if re.search(r"\b_?notes$", ast.unparse(notes)):
                    yield function, name


def assigned_values(tree, name):
    for assignment in (each for each in ast.walk(tree) if isinstance(each, ast.Assign)):
        [target, *_], value = assignment.targets, assignment.value
        is_unpacked = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
        pairs = zip(target.elts, value.elts, strict=False) if is_unpacked else [(target, value)]
        yield from (value for target, value in pairs if ast.unparse(target) == name)


def to_pattern(node, function, tree, module):
    """Return the text of the expression `node`, with `*` for each part that is known only when the code runs."""
    parts = []
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name) if isinstance(text := getattr(module, name, None), str):
            return text
        case ast.JoinedStr(values=parts):
            pass
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            parts = [left, right]
        case ast.FormattedValue(value=value) | ast.IfExp(body=value):
            parts = [value]
        case ast.Name() | ast.Attribute():
            parts = list(assigned_values(function if isinstance(node, ast.Name) else tree, ast.unparse(node)))[:1]
        case ast.Call(func=ast.Name(id=name)) if "_note" in name:
            called = getattr(module, name)
            [returned] = [
                each for each in ast.walk(ast.parse(inspect.getsource(called))) if isinstance(each, ast.Return)
            ]
            return to_pattern(returned.value, returned, returned, inspect.getmodule(called))
    return re.sub(r"\*+", "*", "".join(to_pattern(part, function, tree, module) for part in parts) or "*")


def names_in(value):
    if isinstance(value, dict):
        yield from value["notes"] if isinstance(value.get("notes"), dict) else ()
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from names_in(each)


def test_every_note_that_the_source_writes_is_in_a_sample():
    patterns, unnamed = set(), []
    for path in (*surface.sources("adk_core"), *surface.sources("adk_plugins")):
        if "notes" not in (source := path.read_text(encoding="utf-8")):
            continue
        module_name = ".".join(path.relative_to(surface.ROOT).with_suffix("").parts)
        for function, name in written_names(tree := ast.parse(source)):
            pattern = to_pattern(name, function, tree, importlib.import_module(module_name))
            if pattern.startswith("*"):
                unnamed.append((module_name, ast.unparse(name)))
            else:
                patterns.add(pattern)
    texts = [path.read_text(encoding="utf-8") for path in SAMPLES.glob("*-v*.json")]
    texts += [line for path in SAMPLES.glob("notes-*/*") for line in path.read_text(encoding="utf-8").splitlines()]
    stored = set(names_in([json.loads(text) for text in texts]))
    assert {"adk.allowed", "chat_ui.outcome.*", "lasting.workspace.dropped_edit.*"} <= patterns
    assert unnamed == UNNAMED
    assert sorted(pattern for pattern in patterns if not fnmatch.filter(stored, pattern)) == []
