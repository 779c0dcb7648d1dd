"""A rewind undoes the file edits that it takes back."""

import asyncio
import json
import os
import threading

import pytest

from adk_core import Conversation, ConversationError, Message, SQLiteStore, StoreError, ToolCall
from adk_plugins.code_mode import CodeMode
from adk_plugins.workspace import Workspace, undo
from adk_plugins.workspace.paths import Root
from tests import surface
from tests.plugins.workspace.file_calls import Session, call, scripted


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "a").write_bytes(b"one\r\n\xe9\n")
    return tmp_path / "root"


@pytest.fixture
async def store(tmp_path):
    async with SQLiteStore(tmp_path / "chats.db") as store:
        yield store


def prompt(chat, index):
    return [entry.key for entry in chat.entries if isinstance(entry, Message) and entry.role == "user"][index]


def first_word(root):
    return (root / "a").read_bytes().split()[0].decode()


@pytest.mark.slow
async def test_the_next_run_undoes_the_rewound_edits_in_another_process(root, store):
    session = Session(root, await Conversation.open(store, "c"))
    await session.edit("a", "one", "two")
    await session.edit("a", "two", "three\nfour")
    await session.write("new/deep/b", "x")
    chat = await Conversation.open(store, "c", recent=True)
    await chat.rewind(before=prompt(chat, 1))
    later = Session(root, await Conversation.open(store, "c"))
    await later.run()
    assert {each.name: each.read_bytes() for each in root.iterdir()} == {"a": b"two\r\n\xe9\n"}
    assert not (await later.edit("a", "two", "five")).is_error


async def test_rewinds_add_up_and_can_be_applied_at_once(root):
    session = Session(root)
    for old, new in (("one", "two"), ("two", "three"), ("three", "four")):
        await session.edit("a", old, new)
    await session.chat.rewind(before=prompt(session.chat, 2))
    await session.chat.rewind(before=prompt(session.chat, 1))
    assert await session.workspace.undo_rewound(session.chat) == {}
    assert first_word(root) == "two"
    await session.edit("a", "two", "three")
    await session.run()
    assert first_word(root) == "three"
    await session.chat.rewind(before=prompt(session.chat, 0))
    await session.run()
    assert first_word(root) == "one"


async def test_a_file_that_somebody_changed_since_is_left_and_reported(root):
    session = Session(root)
    await session.run(call("edit_file", path="a", old="one", new="two"), call("write_file", path="b", content="x"))
    (root / "a").write_text("mine")
    await session.chat.rewind(before=prompt(session.chat, 0))
    result = await session.run()
    assert {each.name: each.read_text() for each in root.iterdir()} == {"a": "mine"}
    assert [repair.code for repair in result.repairs] == ["edit_not_undone"]


async def test_a_fork_leaves_the_files_alone(root, store):
    session = Session(root, await Conversation.open(store, "c"))
    await session.read("a")
    await session.edit("a", "one", "two")
    fork = Session(root, await session.chat.fork("fork", before=prompt(session.chat, 1)))
    assert "has changed" in (await fork.edit("a", "two", "three")).content
    assert first_word(root) == "two"
    assert not any(name.startswith("lasting.") for name in fork.chat.notes)


async def test_a_childs_edits_are_undone_with_the_call_to_the_child(root):
    edit = call("edit_file", path="a", old="one", new="two")
    child, _ = scripted(Workspace(root), edit, "Edited.", name="child")
    parent, _ = scripted(Workspace(root), call("child", prompt="Edit."), "Done.", "Hi.", tools=[child.as_tool()])
    chat = (await parent.run("Go.")).conversation
    assert first_word(root) == "two"
    await chat.rewind(before=chat.entries[0].key)
    await parent.run("Hello.", conversation=chat)
    assert first_word(root) == "one"


async def test_rendering_and_a_workspace_without_undo_change_no_file(root):
    session = Session(root)
    await session.run()
    await session.edit("a", "one", "two")
    await session.chat.rewind(before=prompt(session.chat, 1))
    await session.agent.render(session.chat)
    await Session(root, session.chat, undo=False).run()
    assert first_word(root) == "two"


async def test_only_the_latest_edits_are_recorded(root, monkeypatch):
    monkeypatch.setattr(undo, "MAX_EDITS", 3)
    session = Session(root)
    await session.run([ToolCall(f"{n}", "write_file", {"path": f"f{n}", "content": "x"}) for n in range(5)])
    assert len([name for name in session.chat.notes if ".edit." in name]) == 6
    await session.chat.rewind(before=prompt(session.chat, 0))
    result = await session.run()
    assert sorted(os.listdir(root)) == ["a", "f0", "f1"]
    assert [repair.code for repair in result.repairs] == ["edit_not_undone"]


async def test_an_edit_that_a_cancel_meets_is_finished_and_recorded(root, monkeypatch):
    writing, cancelled = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: (writing.set(), cancelled.wait(10)))
    session = Session(root)
    task = asyncio.create_task(session.edit("a", "one", "two"))
    await asyncio.to_thread(writing.wait, 10)
    task.cancel()
    await asyncio.sleep(0.01)
    cancelled.set()
    await asyncio.wait([task])
    assert first_word(root) == "two"
    await session.chat.rewind(before=prompt(session.chat, 0))
    await session.run()
    assert first_word(root) == "one"


async def test_an_edit_is_undone_although_its_process_died_before_the_result_was_stored(root, store, monkeypatch):
    append = store.append

    async def append_until_the_edit(*record):
        if first_word(root) == "two":
            raise StoreError("The process has died.")
        await append(*record)

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(store, "append", append_until_the_edit)
        await Session(root, await Conversation.open(store, "c")).edit("a", "one", "two")
    chat = await Conversation.open(store, "c")
    await chat.rewind(before=prompt(chat, 0))
    await Session(root, chat).run()
    assert first_word(root) == "one"


async def test_an_edit_that_fails_leaves_nothing_to_undo(root):
    (root / "a").chmod(0o444)
    session = Session(root)
    assert (await session.edit("a", "one", "two")).is_error
    assert not any(name.startswith("lasting.") for name in session.chat.notes)


@pytest.mark.parametrize("maker", ["child", "program"])
async def test_a_child_or_a_program_whose_call_stays_keeps_its_edits_until_that_call_is_rewound(root, maker):
    child, _ = scripted(Workspace(root), call("edit_file", path="a", old="one", new="two"), "Edited.", name="child")
    work = call("child", prompt="Edit.")
    if maker == "program":
        work = call("run_code", code="await edit_file(path='a', old='one', new='two')")
    responses = [[ToolCall("0", "plan"), work], *["Done."] * 3]
    parent, _ = scripted(Workspace(root), *responses, tools=[child.as_tool()], plugins=[CodeMode()])
    chat = (await parent.run("Go.")).conversation
    await chat.rewind(before=chat.entries[3].key)  # the result of `plan`, which came before the edit
    await parent.run(conversation=chat)
    assert first_word(root) == "two"
    await chat.rewind(before=prompt(chat, 0))
    await parent.run("Hello.", conversation=chat)
    assert first_word(root) == "one"


def chat_with_sample_notes(root, version):
    text = (surface.ROOT / "tests" / "samples" / "workspace-notes-v1.json").read_text()
    chat = Conversation()
    chat.notes.update(json.loads(text.replace("ROOT", undo.root_id(Root(root))).replace('n": 1', f'n": {version}')))
    return chat


async def test_the_notes_of_version_1_are_read(root):
    (root / "a").write_bytes(b"two\r\n\xe9\n")
    session = Session(root, chat_with_sample_notes(root, 1))
    assert not (await session.write("a", "new")).is_error  # The sample has read the file as it is after the undo.


async def test_the_notes_of_a_later_version_are_a_clear_error(root):
    with pytest.raises(ConversationError, match="version 2"):
        await Session(root, chat_with_sample_notes(root, 2)).run()
