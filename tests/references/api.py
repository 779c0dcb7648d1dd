"""The pages on exported names. Each function returns a page's blocks of Markdown, with the title first."""

import ast
import re

from tests.references import providers, source
from tests.references.render import code_list, entry

NOTATION = "Arguments after `*` go by keyword. `...` is a default that is computed, or too long to show."
OPTION_NAMES = ("Options", "Retry")
PROFILE_NAMES = ("ModelProfile", "ModelRow", "ModelTable")
PROFILE_NAMES += ("CLAUDE_MODELS", "OPENAI_MODELS", "COMPATIBLE_MODELS", "CHAT_TEMPLATES", "COMMON_IMAGE_TYPES")
# Each name of `adk_core` goes in the section that has the longest start of its module's path.
SECTIONS = {
    "The agent": ["loop.agent", "loop.stream", "values.results", "values.progress", "values.embedding"],
    "Conversations": ["conversation"],
    "Tools": ["tools", "values.tool", "values.tool_context"],
    "Events": ["values.events"],
    "Stores and artifacts": ["stores", "conversation.storage", "conversation.artifact"],
    "For plugins": [""],
    "Errors": ["errors"],
}


def _other_exports(module):
    """Return the module's exports, without those that the pages on options and profiles have."""
    return {name: each for name, each in source.exports(module).items() if name not in OPTION_NAMES + PROFILE_NAMES}


def _entries(definitions, level=3):
    """Return the blocks for `definitions`. `tool` is headed "tool, a function", so that `Tool` has its own anchor."""
    blocks = []
    for name, definition in definitions.items():
        is_ambiguous = name.islower() and name.capitalize() in definitions
        blocks += entry(name, definition, level=level, heading=f"{name}, a function" if is_ambiguous else None)
    return blocks


def _section(module):
    titles = {start: title for title, starts in SECTIONS.items() for start in starts}
    return titles[max((start for start in titles if module.startswith(f"adk_core.{start}")), key=len)]


def types_page():
    blocks = [
        "# Types",
        "The names that `adk_core` exports. [Options](reference/options.md) has `Options` and `Retry`, and\n"
        f"[Profile fields](reference/profiles.md) has `ModelProfile`.\n{NOTATION}",
    ]
    exports = _other_exports("adk_core")
    for title in SECTIONS:
        own = {name: each for name, each in exports.items() if _section(each.module) == title}
        blocks += [f"## {title}", *_entries(own)]
    return blocks


def toolkit_page():
    introduction = (
        "The names that `adk_core.battery` exports, for the authors of batteries and plugins.\n"
        "[Profile fields](reference/profiles.md) has the tables of models.\n"
        f"See also [Write a battery](write-a-battery.md).\n{NOTATION}"
    )
    return ["# Toolkit", introduction, *_entries(_other_exports("adk_core.battery"))]


def options_classes():
    """Return the definition of each bundled battery's options class, with the names of the batteries that take it."""
    found = {}
    for name, battery in providers.batteries().items():
        found.setdefault(source.find(battery.options.__module__, battery.options.__name__), []).append(name)
    return found


def options_page():
    blocks = [
        "# All options",
        "Every battery takes the fields of [`Options`](#options), and adds those of its own class. "
        "Give them as a dict, as in\n"
        '`Agent(model, options={"max_tokens": 500})`, or as an instance of that class. Each is shown with its type and '
        "its default.",
        *_entries({name: source.find("adk_core", name) for name in OPTION_NAMES}, level=2),
    ]
    for cls, names in options_classes().items():
        heading, docstring, extends, *fields = entry(cls.name, cls, level=2, fields_only=True)
        notes = [f"It is in `{cls.module.rpartition('.')[0]}`." if source.is_public(cls) else "", extends]
        if len(names) > 1:
            notes.append(f"The batteries {code_list(names)} take it.")
        notes.append(f"`extra_body` may not set {code_list(sorted(cls.load().computed_fields), 'or')}.")
        blocks += [heading, docstring, "\n".join(filter(None, notes)), *fields]
    return blocks


def profiles_page():
    exports = source.exports("adk_core") | source.exports("adk_core.battery")
    introduction = (
        "A profile is what the kit knows about a model. Change a field with the option `profile`, as in\n"
        '`options={"profile": {"context_window": 32_768}}`. `ModelProfile` is in `adk_core`,\n'
        "and the other names are in `adk_core.battery`."
    )
    return ["# Profile fields", introduction, *_entries({name: exports[name] for name in PROFILE_NAMES}, level=2)]


def _extras(package):
    """Return the extras that errors tell users to install, in the package or in a private package that it imports."""
    text = _all_source(package)
    text += "".join(map(_all_source, set(re.findall(r"^from (adk_plugins\._\w+)", text, re.MULTILINE))))
    return sorted(set(re.findall(r"pip install \S*\[([\w-]+)\]", text)))


def _all_source(package):
    return "".join(path.read_text(encoding="utf-8") for path in source.path_of(package).parent.rglob("*.py"))


def _package(package):
    exports = {name: each for name, each in source.exports(package).items() if each not in _core_exports()}
    blocks = [f"## {package}", ast.get_docstring(source.parse(package)).partition("\n\n")[0]]
    if extras := _extras(package):
        blocks.append(f"It uses the extra{'s' * (len(extras) > 1)} {code_list(extras)}.")
    factories = []
    for name, target in source.entry_points("adk.toolsets").items():
        module, _, attribute = target.partition(":")
        if f"{module}.".startswith(f"{package}."):
            if attribute in exports:
                blocks.append(f"In an agent file, the table `[plugins.{name}]` has the arguments of `{attribute}`.")
            else:
                factories += entry(name, source.find(module, attribute), heading=f"{name} in an agent file")
                blocks.append(f"In an agent file, it is the table [`[plugins.{name}]`](#{name}-in-an-agent-file).")
    return blocks + _entries(exports) + factories


def _core_exports():
    return source.exports("adk_core").values()


def plugins_page():
    introduction = (
        "The bundled plugins, and the tools for tests. Their hooks are in [Hooks](reference/hooks.md),\n"
        f"and the batteries are in [Bundled batteries](reference/providers.md).\n{NOTATION}"
    )
    batteries = {".".join(re.split("[.:]", target)[:2]) for target in source.entry_points("adk.batteries").values()}
    packages = [*(each for each in source.plugin_packages() if each not in batteries), "adk_core.testing"]
    return ["# Plugins", introduction, *(block for package in packages for block in _package(package))]
