"""Only their owner can read the files in which the kit stores users' data, whatever the umask allows."""

import os

import pytest

from adk_core import Agent, Conversation, SQLiteStore
from adk_core.cli.batch.results_file import open_results
from adk_core.testing import ScriptedModel
from adk_plugins.knowledge import Knowledge
from adk_plugins.pytest_plugin.recording_files import replace_recording
from adk_plugins.replay import Recording

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows has no permission bits.")


async def write_recording(path):
    await Agent("openai:gpt-5", plugins=[Recording(path), ScriptedModel("Hello.")]).run("Hi.")


async def write_recording_of_a_test(path):
    await write_recording(draft := path.with_name("draft"))
    replace_recording(path, draft)


async def write_results(path):
    with open_results(path, "salt", 1) as results:
        results.add(0, {"id": 1})
        results.sort()


async def write_store(path):
    async with SQLiteStore(path) as store:
        chat = await Conversation.open(store, "chat")
        await Agent("openai:gpt-5", plugins=[ScriptedModel("Hello.")]).run("Hi.", conversation=chat)


async def write_index(path):
    async with Knowledge(path) as knowledge:
        await knowledge.add("pay.md", "Ann earns a lot.")


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("write", [write_recording, write_recording_of_a_test, write_results, write_store, write_index])
async def test_a_new_file_is_private(write, is_link, tmp_path):
    if is_link:
        (tmp_path / "data").symlink_to(tmp_path / "elsewhere")
    await write(tmp_path / "data")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize("write", [write_results, write_store, write_index])
async def test_a_file_that_its_owner_has_shared_stays_shared(write, tmp_path):
    (tmp_path / "data").touch(0o640)
    await write(tmp_path / "data")
    assert (tmp_path / "data").stat().st_mode & 0o777 == 0o640
