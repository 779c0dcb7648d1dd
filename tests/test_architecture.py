"""Checks that the architecture page lists every package, and that it and the packages' docstrings name real files."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
PACKAGES = sorted(path.parent for path in ROOT.glob("adk_*/*/**/__init__.py"))


def named_paths(text):
    """Return the Python files and the folders that `text` names in code spans."""
    return re.findall(r"`([\w/]+(?:\.py|/))`", text)


def first_column(section):
    return named_paths(" ".join(re.findall(r"^\|([^|]*)", SECTIONS[section], re.MULTILINE)))


@pytest.mark.parametrize(("section", "root"), [("The core", "adk_core"), ("The plugins", "adk_plugins")])
def test_a_table_lists_every_package_and_nothing_else(section, root):
    listed = first_column(section)
    assert [name for name in listed if not (ROOT / root / name).exists()] == []
    assert {name.partition("/")[0] for name in listed if "/" in name} == {
        package.name for package in PACKAGES if package.parent == ROOT / root
    }


def test_the_files_that_batteries_share_exist_in_a_full_battery():
    names = named_paths(SECTIONS["The plugins"].partition("Batteries use the same file names")[2])
    assert names and [name for name in names if not (ROOT / "adk_plugins/anthropic_messages" / name).is_file()] == []


def test_the_files_named_by_their_whole_path_exist():
    names = [name for name in named_paths(PAGE) if name.startswith("adk_")]
    assert names and [name for name in names if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.relative_to(ROOT).as_posix())
def test_the_files_named_in_a_package_s_docstring_exist(package):
    docstring = ast.get_docstring(ast.parse((package / "__init__.py").read_text(encoding="utf-8")))
    assert [name for name in named_paths(docstring) if not (package / name).exists()] == []
