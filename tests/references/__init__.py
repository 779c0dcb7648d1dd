"""Generates the pages in `docs/reference`, and the type of `request.hooks`. Run `python -m tests.references`.

The pages come from signatures and docstrings. A field is documented by a string literal under it, and a comment such as
`# --- Connection` starts a group of fields or hooks. A docstring names a page of the manual as `docs/tools.md`, or
links to it as if the docstring were a page in `docs`: `[rules](approvals.md#approval-rules)`.
"""

import posixpath
import re

from tests.references import api, command_line, hooks, providers
from tests.references.source import ROOT

FOLDER = ROOT / "docs" / "reference"
PAGES = {
    "command-line.md": command_line.page,
    "hooks.md": hooks.page,
    "options.md": api.options_page,
    "plugins.md": api.plugins_page,
    "profiles.md": api.profiles_page,
    "providers.md": providers.page,
    "toolkit.md": api.toolkit_page,
    "types.md": api.types_page,
}
NOTICE = "<!-- Do not edit. `python -m tests.references` generates this page from the source. -->"


def _relink(text):
    """Return `text` with the pages that it names as links, and with all links relative to `docs/reference`."""
    text = re.sub(r"`docs/([\w/-]+\.md)(#[\w-]+)?`", r"[\1](\1\2)", text)
    return re.sub(r"(?<=\]\()[\w./-]+\.(md|py)(?=[#)])", lambda path: _from_reference(path[0]), text)


def _from_reference(path):
    return posixpath.relpath(f"/docs/{path}", "/docs/reference")


def generate():
    """Return the path and the text of each generated file."""
    files = {hooks.PROTOCOL: hooks.protocol()}
    for name, page in PAGES.items():
        title, *blocks = filter(None, page())
        files[FOLDER / name] = _relink("\n\n".join([title, NOTICE, *blocks])) + "\n"
    return files
