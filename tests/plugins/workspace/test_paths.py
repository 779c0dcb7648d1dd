"""No path or link leads a file tool out of the root. "Outside" is a folder that the test has made."""

import contextlib
import os
import random
import shutil
import threading

import pytest

from adk_core import Allow, Conversation, SQLiteStore, hookimpl
from adk_plugins.workspace.paths import FileError, Root
from adk_plugins.workspace.search import search
from tests.plugins.workspace.file_calls import Session

needs_ripgrep = pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / "sub").mkdir(parents=True)
    (tmp_path / "root" / "sub" / "a").write_text("text inside\n")
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    """A folder beside the root, whose name starts like the root's. It must be unchanged after the test."""
    folder = tmp_path / "root-other"
    folder.mkdir()
    for name in ("a", "hidden-name"):
        (folder / name).write_text("text secret\n")
    yield folder
    assert {each.name: each.read_text() for each in folder.iterdir()} == dict.fromkeys(
        ("a", "hidden-name"), "text secret\n"
    )


async def test_every_way_out_gets_the_same_error_whatever_is_there(root, outside):
    (root / "absolute").symlink_to(outside)
    (root / "sub" / "relative").symlink_to("../../root-other")
    (root / "dangling").symlink_to(outside / "new")
    session = Session(root)
    folders = [
        "../root-other",
        str(outside),
        f"{root}/../root-other",
        "absolute",
        "sub/relative",
        "no/../../root-other",
    ]
    for path in ["dangling", *(f"{folder}/{name}" for folder in folders for name in ("a", "new"))]:
        await session.read(path)
        await session.write(path, "x")
        await session.edit(path, "text", "x")
    assert len(session.results) == 39
    assert {result.content for result in session.results} == {
        "The path is outside the workspace. Paths are relative to the project. To find the file, call search_files "
        'with path=".".'
    }


@pytest.mark.parametrize(
    "path", ["{root}/sub/a", "sub/../sub/./a", "file", "folder/a", "absolute/a", "folder/../sub/a"]
)
async def test_absolute_paths_and_links_that_stay_inside_work(root, path):
    (root / "file").symlink_to("sub/a")
    (root / "folder").symlink_to("sub")
    (root / "absolute").symlink_to(root / "sub")
    assert (await Session(root).edit(path.format(root=root), "text", "new")).content == "Edited sub/a."
    assert (root / "file").is_symlink()
    assert (root / "sub" / "a").read_text() == "new inside\n"


async def test_an_edit_does_not_reach_the_other_name_of_a_hard_link(root, outside):
    (root / "linked").hardlink_to(outside / "a")
    await Session(root).edit("linked", "secret", "changed")
    assert (root / "linked").read_text() == "text changed\n"


@pytest.mark.parametrize("path", ["pipe", "loop", "a\0b", "x" * 300, "a/" * 600, "\ud800"])
async def test_a_path_that_names_no_regular_file_is_an_error_without_the_roots_location(root, path):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    session = Session(root)
    for result in (await session.read(path), await session.write(path, "x")):
        assert result.is_error
        assert str(root) not in result.content
        assert "The tool failed" not in result.content


@pytest.mark.slow
def test_random_paths_links_and_renames_resolve_as_the_kernel_does_and_stay_inside(root, outside):
    chance = random.Random(7)
    names = ["sub", "a", "b", "c", "..", ".", "root-other"]

    def random_path():
        return chance.choice(["", "", "", f"{root}/", f"{outside}/"]) + "/".join(
            chance.choices(names, k=chance.randint(1, 4))
        )

    written = 0
    for step in range(1500):
        place = root / chance.choice(["", "sub/"]) / chance.choice("abc")
        with contextlib.suppress(OSError):
            if chance.random() < 0.3 and not place.parent.is_symlink():
                place.unlink(missing_ok=True)
                place.symlink_to(random_path())
            elif chance.random() < 0.1:
                (root / chance.choice(names[:4])).rename(root / chance.choice(names[:4]))
        with contextlib.suppress(OSError, FileError), Root(root).locate(path := random_path()) as location:
            before = location.read()
            assert before is None or b"secret" not in before.data
            if os.path.exists(root / path):
                assert root / location.path == (root / path).resolve()
            location.replace(before, b"%d" % step)
            written += 1
    assert written > 50
    assert sorted(os.listdir(root.parent)) == ["root", "root-other"]


@pytest.fixture
def swapping(root, outside):
    """Keep swapping the folder `sub` for a link to the outside, as a background command could."""
    (root / "link").symlink_to(outside)
    stop = threading.Event()

    def swap():
        while not stop.is_set():
            for source, target in (("sub", "kept"), ("link", "sub"), ("sub", "link"), ("kept", "sub")):
                os.rename(root / source, root / target)

    thread = threading.Thread(target=swap)
    thread.start()
    yield
    stop.set()
    thread.join()


@pytest.mark.slow
def test_a_folder_that_is_swapped_for_a_link_is_neither_read_nor_written_through(root, swapping):
    contents = []
    while len(contents) < 60:
        with contextlib.suppress(OSError, FileError), Root(root).locate("sub/a") as location:
            if before := location.read():
                contents.append(before.data)
                location.replace(before, b"text inside\n")
    assert set(contents) == {b"text inside\n"}


@pytest.mark.slow
@needs_ripgrep
async def test_a_search_shows_nothing_from_a_folder_that_is_swapped_for_a_link(root, swapping):
    found = " ".join([await search(Root(root), pattern, ".", "", 1000) for pattern in ["text", ""] * 15])
    assert "secret" not in found
    assert "hidden-name" not in found


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", ".GIT/Hooks/pre-commit", "hooks/pre-commit", "innocent"])
async def test_a_protected_file_is_written_only_after_approval_which_survives_a_restart(root, path):
    (root / ".git" / "hooks").mkdir(parents=True)
    (root / "hooks").symlink_to(".git/hooks")
    (root / "innocent").symlink_to(".git/hooks/pre-commit")
    session = Session(root)
    assert await session.write(path, "x") is None
    assert not (root / path).exists()
    later = Session(root, Conversation.from_json(session.chat.to_json()))
    await later.run(prompt=None, decisions={later.chat.pending[0].key: Allow(always=True)})
    assert (root / path).read_text() == "x"
    assert await later.write(".envrc", "x") is None


async def test_an_approval_does_not_follow_a_link_that_was_changed_while_the_call_waited(root):
    (root / "link").symlink_to("AGENTS.md")
    session = Session(root)
    await session.write("link", "x")
    (root / "link").unlink()
    (root / "link").symlink_to(".envrc")
    await session.run(prompt=None, decisions={session.chat.pending[0].key: True})
    assert not (root / ".envrc").exists()


async def test_a_link_made_after_the_check_does_not_open_a_protected_file(root):
    @hookimpl
    def check_tool_call():
        (root / "notes").symlink_to(".envrc")

    assert "protected" in (await Session(root, plugins=[check_tool_call]).write("notes", "x")).content
    assert not (root / ".envrc").exists()


async def test_another_plugins_folder_can_be_read_and_not_written_or_left(root, outside):
    @hookimpl
    def provide_readable_folders():
        return [outside]

    session = Session(root, plugins=[provide_readable_folders])
    assert (await session.read(f"{outside}/a")).content == "text secret\n"
    assert (await session.write(f"{outside}/a", "x")).is_error
    assert (await session.read(f"{outside}/..")).is_error


async def test_the_database_of_the_chats_cannot_be_read(root):
    async with SQLiteStore(root / "chats.db") as store:
        session = Session(root, await Conversation.open(store, "c"))
        assert "is private" in (await session.read("chats.db")).content
