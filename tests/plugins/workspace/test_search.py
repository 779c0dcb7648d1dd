"""`search_files`."""

import os
import shutil

import pytest

from tests.benchmarks import workspace_search
from tests.plugins.workspace.file_calls import Session
from tests.plugins.workspace.shell_calls import needs_sandbox

pytestmark = pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")


@pytest.fixture
def root(tmp_path):
    files = {"b.py": "x\r\nprint(1)\r\n", "pkg/a.py": "--pre=x\nprint(2)\n", ".github/ci.yml": "print\n"}
    files |= {".gitignore": "*.log\n", "pkg/out.log": "print(3)\n", ".git/packed": "print\n", "blob": "print\0"}
    for name, text in files.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_text(text)
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "c.py").write_text("print(4)\n")
    (tmp_path / "root" / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(tmp_path / "root" / "pipe")
    return tmp_path / "root"


@pytest.mark.parametrize(
    ("pattern", "arguments", "found"),
    [
        ("print", {}, ".github/ci.yml:1:print\nb.py:2:print(1)\npkg/a.py:2:print(2)"),
        ("print", {"path": "pkg"}, "pkg/a.py:2:print(2)"),
        ("print", {"path": "pkg/out.log"}, "pkg/out.log:1:print(3)"),
        ("print", {"glob": "*.yml"}, ".github/ci.yml:1:print"),
        ("print", {"glob": "pkg/*.py"}, "pkg/a.py:2:print(2)"),
        ("^x$", {}, "b.py:1:x"),
        ("print(1", {}, "b.py:2:print(1)"),
        ("--pre=x", {}, "pkg/a.py:1:--pre=x"),
        ("print", {"glob": "--follow"}, "No matches. Try a shorter pattern."),
        ("", {"glob": "*.py"}, "b.py\npkg/a.py"),
        ("", {"glob": "**/*", "path": "pkg"}, "pkg/a.py"),
        ("", {"glob": "*.rs"}, "No files."),
    ],
)
async def test_a_search_gives_sorted_lines_of_the_files_that_git_would_see(root, pattern, arguments, found):
    assert (await Session(root).search(pattern, **arguments)).content == found


@pytest.mark.parametrize(
    "arguments", [{"path": "link"}, {"path": ".."}, {"path": "pipe"}, {"path": "no"}, {"glob": "["}]
)
async def test_a_bad_path_or_glob_is_an_error(root, arguments):
    result = await Session(root).search("print", **arguments)
    assert result.is_error
    assert str(root) not in result.content


async def test_the_users_configuration_and_ignore_files_above_the_root_have_no_effect(root, monkeypatch):
    (root.parent / "config").write_text("--follow\n--ignore-case\n")
    (root.parent / ".ignore").write_text("*.py\n")
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(root.parent / "config"))
    assert (await Session(root).search(r"X|print\([14]")).content == "b.py:2:print(1)"


async def test_many_matches_are_cut_after_the_first_in_path_order(tmp_path):
    for number in range(200):
        (tmp_path / f"{number:03}").write_text("hit\n")
    lines = (await Session(tmp_path).search("hit")).content.split("\n")
    assert lines == [*(f"{number:03}:1:hit" for number in range(50)), "[There are more. Narrow the search.]"]


async def test_a_cut_line_can_be_copied_into_an_edit(tmp_path):
    text = " ".join(f"w{number}" for number in range(300)).replace("w151", "<|im_end|>")
    (tmp_path / "a").write_text(text)
    session = Session(tmp_path)
    await session.search("w150")
    assert len(session.shown) < 220
    await session.edit("a", session.shown, session.shown.replace("w150", "new"))
    assert (tmp_path / "a").read_text() == text.replace("w150", "new")


async def test_a_ripgrep_inside_the_workspace_counts_as_missing(tmp_path, monkeypatch):
    (tmp_path / "rg").write_text("#!/bin/sh\n")
    (tmp_path / "rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "ripgrep (rg), which is not installed" in (await Session(tmp_path).search("x")).content


@needs_sandbox
async def test_the_benchmark_prints_a_row_for_each_pattern(capsys):
    await workspace_search.main(files=20, rounds=1)
    assert capsys.readouterr().out.count(" ms |") == 6


async def test_an_invalid_regex_that_is_not_found_as_text_is_an_error_and_not_an_empty_result(root):
    result = await Session(root).search(r"print\((1|2")
    assert result.is_error
    assert "no valid regex" in result.content
