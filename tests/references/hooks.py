"""The page on hooks, and the protocol that gives `request.hooks` its type."""

import ast

from adk_core.dispatch.specs import SPECS
from tests.references import render, source

MODULE = "adk_core.hookspecs"
PROTOCOL = source.path_of("adk_core.values.hooks_protocol")
IMPLICIT = ("self", "request", "proceed")


def _core_hooks():
    return [each for each in source.definitions(MODULE, source.parse(MODULE).body).values() if each.name in SPECS]


def _plugin_hooks():
    """Yield each hook that a bundled plugin declares, after the plugin's name."""
    for package in source.plugin_packages():
        for name, cls in source.exports(package).items():
            members = source.members(cls).values() if isinstance(cls.node, ast.ClassDef) else ()
            yield from ((name, each) for each in members if "hookspec" in source.decorators(each.node))


def protocol():
    """Return the file with one method for each hook after its marker. Its imports are maintained by hand."""
    head, marker, _ = PROTOCOL.read_text(encoding="utf-8").partition("    # fmt: off\n")
    methods = []
    for hook in _core_hooks():
        if SPECS[hook.name].kind != "pipeline":
            arguments = ["self", *(ast.unparse(each) for each in hook.node.args.args if each.arg not in IMPLICIT)]
            result = ast.unparse(hook.node.returns)
            methods.append(f"    async def {hook.name}({', '.join(arguments)}) -> {result}: ...\n")
    return "".join([head, marker, *methods])


def _entry(hook, note):
    arguments = ", ".join(render.parameters(hook, omit=IMPLICIT))
    signature = f"`{hook.name}({arguments}) -> {render.hint(hook.module, hook.node.returns)}`"
    return f"### {hook.name}\n\n{signature}{note}\n\n{hook.docstring}"


def page():
    by_line = {line: f"## {title}" for line, title in source.group_titles(MODULE).items()}
    for hook in _core_hooks():
        by_line[hook.node.lineno] = _entry(hook, " (cached)" if SPECS[hook.name].cache in ("text", "items") else "")
    return [
        "# Hooks",
        "The core's hooks are in [hookspecs.py](../adk_core/hookspecs.py). See also [Write a plugin](plugins.md).",
        ast.get_docstring(source.parse(MODULE)).partition("\n\n")[2],
        *(by_line[line] for line in sorted(by_line)),
        "## Hooks that plugins declare",
        "Each of these exists only for an agent that has the plugin. To implement one in a plugin that is also used "
        "without it,\nmark the implementation `@hookimpl(optionalhook=True)`.",
        *(
            _entry(hook, f" (declared by [`{plugin}`](reference/plugins.md#{plugin.lower()}))")
            for plugin, hook in _plugin_hooks()
        ),
    ]
