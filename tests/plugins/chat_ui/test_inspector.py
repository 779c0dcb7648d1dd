"""The view of a chat's recorded runs: who gets it, and how the page draws it."""

import asyncio
import json
import os
import re

import pytest

from adk_core import Agent, OptionsError, hookimpl
from adk_core.testing import ScriptedModel
from adk_plugins.budget import cost
from adk_plugins.chat_ui import ChatApp
from adk_plugins.replay import ChatRecordings
from tests.plugins.chat_ui import page_site, shop
from tests.plugins.chat_ui.clients import AiSdk, Exchange
from tests.plugins.chat_ui.needs import NODE, require_chromium


class Clock:
    ticks = 0

    @hookimpl
    async def render_system_prompt(self, proceed):
        self.ticks += 1
        return f"{await proceed()} <b>It is</b> 10:{self.ticks:02}."


class HideNumbers:
    @hookimpl(pure=True)
    async def render_untrusted_content(self, text, proceed):
        return await proceed(text=re.sub(r"\d[\d:]+", "[number]", text))


@pytest.fixture
def recording_app(worker, tmp_path):
    def recording_app():
        agent = Agent("openai:gpt-5", plugins=[Clock(), ScriptedModel("First.", "Second.")])
        return worker(agent, inspector=ChatRecordings(tmp_path / "recordings"))

    return recording_app


def inspect(app, chat, query="", **more):
    return Exchange(app, "GET", f"/ai-sdk/{chat}/inspect{query}", **more)


async def test_without_an_inspector_there_is_no_route_and_no_script(worker):
    app = await worker(page=True)
    assert (await inspect(app, "any")).status == 404
    assert b"inspect" not in (await Exchange(app, "GET", "/")).body


async def test_a_chat_is_shown_only_to_those_who_may_read_it(recording_app):
    app, client = await recording_app(), AiSdk()
    await client.say(app, "Ann's plan")
    await AiSdk().say(app, "Bob's plan", user="bob")
    own = (await inspect(app, client.chat)).body
    assert (b"Ann's plan" in own, b"Bob" in own) == (True, False)
    assert (await inspect(app, client.chat, "?request=1.1", user="bob")).body == b"null"
    assert (await inspect(app, client.chat, "?request=2.1")).status == 404
    assert (await inspect(app, client.chat, user="")).status == 403


async def test_a_later_turn_is_compared_with_the_one_before_it(recording_app):
    app, client = await recording_app(), AiSdk()
    await client.say(app, "One")
    await client.say(app, "Two", "m2")
    (note,) = json.loads((await inspect(app, client.chat, "?step=2.1")).body)["notes"]
    assert note["text"] == "the system prompt changed, because of Clock"


async def test_two_workers_record_one_chat_in_turn(recording_app):
    first, second, client = await recording_app(), await recording_app(), AiSdk()
    for number, app in enumerate((first, second, first)):
        await client.say(app, f"Turn {number}", f"m{number}")
    runs = json.loads((await inspect(second, client.chat)).body)["runs"]
    assert [(run["prompt"], run["is_failed"]) for run in runs] == [(f"Turn {number}", False) for number in range(3)]
    assert runs[2]["steps"][-1]["notes"][0]["kind"] == "cache miss"


def test_an_inspector_of_another_kind_is_a_clear_error(tmp_path):
    with pytest.raises(OptionsError, match="`inspector` must be a ChatRecordings"):
        ChatApp(Agent("openai:gpt-5"), shop.store_at(tmp_path), authorize=shop.authorize, inspector=True)


@pytest.mark.slow
async def test_the_view_works_in_chromium(tmp_path):
    chromium = require_chromium()
    inspector = ChatRecordings(tmp_path / "recordings", cost)
    async with page_site.serving(tmp_path, plugins=[Clock(), HideNumbers()], inspector=inspector) as address:
        node = await asyncio.create_subprocess_exec(
            "node", NODE / "page-inspect.js", chromium, address, stdout=-1, stderr=-2
        )
        try:
            output, _ = await asyncio.wait_for(node.communicate(), 120)
        finally:
            if node.returncode is None:
                node.terminate()
                await node.wait()
    assert (node.returncode, output.decode().count("passed: ")) == (0, 2), output.decode()


async def test_a_deleted_chat_is_not_shown_and_a_new_one_under_its_id_has_none_of_it(recording_app, tmp_path):
    app, client = await recording_app(), AiSdk()
    await client.say(app, "The old plan")
    await app.store.delete(*await app.store.list())
    assert (await inspect(app, client.chat)).body == b"null"
    successor = AiSdk()
    successor.chat = client.chat
    await successor.say(app, "The new plan")
    assert [run["prompt"] for run in json.loads((await inspect(app, client.chat)).body)["runs"]] == ["The new plan"]
    assert not any(b"old plan" in each.read_bytes() for each in (tmp_path / "recordings").iterdir())


async def test_pruning_removes_only_the_recordings_of_deleted_chats(recording_app, tmp_path):
    app, folder = await recording_app(), tmp_path / "recordings"
    await AiSdk().say(app, "Ann's plan")
    await AiSdk().say(app, "Bob's plan", user="bob")
    (folder / "mine.jsonl").write_text("Not a chat's.", encoding="utf-8")
    await app.store.delete(*await app.store.list(prefix="bob/"))
    await ChatRecordings(folder).prune(app.store)
    assert len([*folder.iterdir()]) == 3  # A file this new may belong to a chat that is about to be saved.
    for each in folder.iterdir():
        os.utime(each, (0, 0))
    await ChatRecordings(folder).prune(app.store)
    left = b"".join(each.read_bytes() for each in folder.iterdir())
    assert (b"Ann's" in left, b"Bob's" in left, b"Not a chat's" in left) == (True, False, True)


async def test_a_long_chat_goes_on_in_a_new_file_and_all_its_files_are_deleted(worker, tmp_path, monkeypatch):
    monkeypatch.setattr("adk_plugins.replay.inspection.chats._ROTATION_BYTES", 100)
    folder, ann, bob = tmp_path / "recordings", AiSdk(), AiSdk()
    app = await worker(Agent("openai:gpt-5", plugins=[ScriptedModel(*["Yes."] * 6)]), inspector=ChatRecordings(folder))
    for text in ("One", "Two", "Three"):
        await ann.say(app, text, text)
        await bob.say(app, text, text, user="bob")
    assert [run["prompt"] for run in json.loads((await inspect(app, ann.chat)).body)["runs"]] == ["Three"]
    assert len([*folder.iterdir()]) == 6
    for each in folder.iterdir():
        os.utime(each, (0, 0))
    await app.store.delete(*await app.store.list(prefix="bob/"))
    await ChatRecordings(folder).prune(app.store)
    assert len([*folder.iterdir()]) == 3
    await ChatRecordings(folder).delete(*await app.store.list())
    assert not [*folder.iterdir()]
