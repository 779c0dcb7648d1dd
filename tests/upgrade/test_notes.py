"""The notes that release 0.3 stored still have their effect. `noted_runs.py` has the runs behind the samples.

Each check runs twice: it must hold for the sample, and must not hold once its note is renamed.
"""

import hashlib
import json
import os
import re

import pytest
from temporalio.client import WorkflowHistory
from temporalio.converter import value_to_type
from temporalio.worker import Replayer

from adk_core import Conversation, SQLiteStore, hookimpl, tool
from adk_plugins.knowledge import Knowledge
from adk_plugins.memory import Memories
from adk_plugins.temporal.activities import Activities
from adk_plugins.temporal.payloads import Run
from adk_plugins.temporal.workflow import AgentWorkflow
from adk_plugins.workspace import Workspace
from tests.plugins.chat_ui.clients import AgUi, AiSdk, Exchange
from tests.plugins.mcp.local import last_result
from tests.plugins.temporal.test_redelivery import deliver
from tests.plugins.temporal.test_upgrade import attributes
from tests.upgrade import noted_runs
from tests.upgrade.kettle import SAMPLES
from tests.upgrade.noted_runs import ADA, CHAT, EVE, PROTECTED, call, guard, new_agent, run, served

HISTORY = WorkflowHistory.from_json(f"adk-core:{CHAT}", (SAMPLES / "temporal-finished-0.3.json").read_text())
CHECKS = []


def effect_of(note, sample):
    """Register a check of the notes whose names start with `note`. A check returns whether it saw the effect."""

    def register(check):
        CHECKS.append(pytest.param(note, sample, check, id=f"{note}: {check.__name__}"))
        return check

    return register


async def render(chat, *plugins):
    async with new_agent(plugins=plugins) as agent:
        return await agent.render(chat)


def reason_codes(chat):
    return [reason.code for reasons in chat.approval_reasons.values() for reason in reasons]


@effect_of("adk.lessons", "core")
async def the_lesson_applies(chat, store, folder):
    return (await render(chat)).body["max_tokens"] == 3000


@effect_of("adk.allowed", "core")
async def the_allowed_tool_runs_unasked(chat, store, folder):
    return not (await run(chat, "And order 18.", call("refund", order=18), "Done.")).pending


@effect_of("adk.notice.", "core")
async def the_notice_is_delivered(chat, store, folder):
    await run(chat, "Any news?", "Yes.")
    return "The parcel has arrived." in [getattr(entry, "text", None) for entry in chat.entries]


@effect_of("adk.approval_reasons", "flow")
async def the_waiting_call_has_its_reason(chat, store, folder):
    return [(each.argument, each.value) for each in chat.approval_reasons.get(chat.pending[0].key, ())] == [("to", EVE)]


@effect_of("flow.person.", "flow")
async def the_users_address_needs_no_approval(chat, store, folder):
    decisions = {chat.pending[0].key: False}
    return not (await run(chat, None, call("mail", to=ADA), "Done.", decisions=decisions, plugins=[guard()])).pending


@effect_of("flow.written.", "flow")
async def what_the_model_wrote_stays_ungiven(chat, store, folder):
    def contacts() -> str:
        return EVE

    script = call("contacts"), call("mail", to=EVE), "Done."
    tools = [tool(contacts, trusted=True)]
    return bool((await run(chat, "Go on.", *script, plugins=[guard()], tools=tools)).pending)


@effect_of("adk.untrusted_passages", "knowledge")
async def a_removed_passage_still_counts_as_read(chat, store, folder):
    chat.retrievables.clear()
    return bool((await run(chat, "Go on.", call("mail", to=EVE), "Done.", plugins=[guard()])).pending)


@effect_of("knowledge.", "knowledge")
async def the_next_prompt_replaces_the_passages(chat, store, folder):
    await run(chat, "And toasters?", "No.", plugins=[Knowledge(folder / "index.db", mode="bucket")])
    return not chat.retrievables


@effect_of("memory.recall", "memory")
async def a_deleted_memory_is_dropped(chat, store, folder):
    await run(chat, "Go on.", "Yes.", plugins=[Memories(folder / "index.db")])
    return not chat.memories


@effect_of("memory.private", "memory")
async def a_private_memory_makes_a_sink_wait(chat, store, folder):
    await run(chat, f"Mail {ADA}.", call("mail", to=ADA), "Done.", plugins=[guard()])
    return reason_codes(chat) == ["private_data"]


@effect_of("skills.loaded.", "skills")
async def a_trimmed_skill_is_restored(chat, store, folder):
    @hookimpl(trylast=True)
    def fit_context(entries):
        return entries[:1]

    return "Warm the pot first." in str((await render(chat, noted_runs.new_skills(folder), fit_context)).body)


@effect_of("mcp.owners", "mcp")
async def another_server_does_not_take_the_name(chat, store, folder):
    async with noted_runs.mcp_servers("depot") as servers:
        return "depot_find" in [each["name"] for each in (await render(chat, *servers)).body["tools"]]


def workspace_in(folder):
    """Return the workspace as the sample's run left it."""
    (root := folder / "project").mkdir()
    for name in "abc":
        (root / name).write_text("one\n")
    return Workspace(root)


async def workspace_result(chat, workspace, wanted):
    await run(chat, "Go on.", wanted, "Done.", plugins=[workspace])
    return last_result(chat).content


@effect_of("workspace.plan", "workspace")
async def the_plan_is_shown(chat, store, folder):
    return await workspace_result(chat, workspace_in(folder), call("plan")) == "- [ ] Write three files."


@effect_of("workspace.jobs", "workspace")
async def a_jobs_number_stays_taken(chat, store, folder):
    return "Job 1 is gone" in await workspace_result(chat, workspace_in(folder), call("shell_job", job=1))


@effect_of("workspace.seen.", "workspace")
async def a_known_file_may_be_overwritten(chat, store, folder):
    return await workspace_result(chat, workspace_in(folder), call("write_file", path="c", content="2")) == "Wrote c."


@effect_of("workspace.agents_md.", "workspace")
async def the_first_agents_md_stays(chat, store, folder):
    await run(chat, "Go on.", "Done.")
    return "Indent with tabs." in str((await render(chat, workspace_in(folder))).body.get("system"))


@effect_of("workspace.asked", "workspace")
async def the_approval_covers_the_protected_file(chat, store, folder):
    workspace = workspace_in(folder)
    await run(chat, None, "Done.", decisions={chat.pending[0].key: True}, plugins=[workspace])
    return (workspace.root / PROTECTED).exists()


@effect_of("workspace.edit.", "workspace")
@effect_of("workspace.latest_edit.", "workspace")
async def nothing_is_undone_without_a_rewind(chat, store, folder):
    workspace = workspace_in(folder)
    return (await workspace.undo_rewound(chat), sorted(os.listdir(workspace.root))) == ({}, ["a", "b", "c"])


@effect_of("lasting.workspace.edit.", "workspace")
@effect_of("lasting.workspace.dropped_edit.", "workspace")
async def a_rewind_undoes_the_recorded_edits_and_reports_the_rest(chat, store, folder):
    workspace = workspace_in(folder)
    await chat.rewind(before=chat.entries[0].key)
    return (list(await workspace.undo_rewound(chat)), os.listdir(workspace.root)) == (["."], ["a"])


@effect_of("chat_ui.user", "edited_chat")
async def the_users_memories_are_recalled(chat, store, folder):
    memories = Memories(folder / "index.db")
    await memories.add("Likes tea.", scope="ann")
    await run(chat, "Go on.", "Yes.", plugins=[memories])
    return [each.text for each in chat.memories] == ["Likes tea."]


@effect_of("chat_ui.title", "edited_chat")
async def the_title_outlasts_a_summary(chat, store, folder):
    async with served(store, AiSdk()) as app:
        return [each["title"] for each in (await Exchange(app, "GET", "/chats")).json["chats"]] == ["Message 1."]


@effect_of("chat_ui.ids", "edited_chat")
@effect_of("chat_ui.ids.", "edited_chat")
async def a_summarised_message_is_not_stored_twice(chat, store, folder):
    async with served(store, wire := AiSdk(), "Again.") as app:
        await wire.say(app, "Edited.", "m2")
    return len((await chat.reopen()).entries) == len(chat.entries)


@effect_of("chat_ui.discarded", "edited_chat")
async def a_discarded_message_does_not_come_back(chat, store, folder):
    async with served(store, wire := AiSdk(), "Again.") as app:
        return (await wire.say(app, "Message 3.", "m3")).status == 409


@effect_of("lasting.chat_ui.run", "edited_chat")
async def the_runs_numbers_go_on(chat, store, folder):
    async with served(store, wire := AiSdk(), "Noted.") as app:
        await wire.say(app, "Message 8.", "m8")
    return (await chat.reopen()).notes["lasting.chat_ui.run"][0] == 9


@effect_of("chat_ui.outcome.", "stopped_chat")
async def the_turn_is_shown_as_stopped(chat, store, folder):
    async with served(store, wire := AiSdk()) as app:
        return (await wire.history(app))[1]["metadata"]["outcome"] == "stopped"


@effect_of("chat_ui.stopped.", "stopped_chat")
async def the_call_is_shown_as_stopped(chat, store, folder):
    async with served(store, wire := AiSdk()) as app:
        parts = (await wire.history(app))[-1]["parts"]
    return [part["state"] for part in parts if "toolCallId" in part] == ["output-error", "approval-requested"]


@effect_of("chat_ui.unseen", "unseen_chat")
async def an_unseen_reply_is_not_regenerated(chat, store, folder):
    async with served(store, wire := AgUi(), "Another answer.") as app:
        reply = await wire.post(app, wire.regenerate([wire.message("user", "Hello.", "m1")]))
    return wire.texts(reply) == ["The first answer."]


@effect_of("adk.temporal.joint", "temporal")
async def a_repeated_activity_finds_its_step_joint(chat, store, folder):
    scheduled = attributes(HISTORY, "activity_task_scheduled")
    model_calls = [each for each in scheduled if each.activity_type == scheduled[0].activity_type]
    argument = value_to_type(Run, json.loads(model_calls[1].input.payloads[0].data))
    async with noted_runs.new_team() as team:
        return (await deliver(Activities(team, store, None).call_model, argument)).is_joint


@pytest.mark.parametrize(("note", "sample", "check"), CHECKS)
async def test_a_stored_note_has_its_effect(tmp_path, monkeypatch, note, sample, check):
    monkeypatch.setattr("adk_plugins.chat_ui.cache._FIRST_PAGE", 0)  # Otherwise so short a chat is read whole.

    async def has_effect(folder, text):
        folder.mkdir()
        # Some names have a digest of the workspace's path, so the workspace is moved to this test's folder.
        if found := re.search(r'"workspace\.agents_md\.(\w+)"', stored):
            text = text.replace(found[1], hashlib.sha256(bytes(folder.resolve() / "project")).hexdigest()[:8])
        async with SQLiteStore(folder / "store.db") as store:
            for position, record in enumerate(text.splitlines()):
                await store.append(CHAT, position, record)
            return await check(await Conversation.open(store, CHAT), store, folder)

    stored = (SAMPLES / "notes-0.3" / f"{sample}.jsonl").read_text(encoding="utf-8")
    assert await has_effect(tmp_path / "with", stored)
    assert not await has_effect(tmp_path / "without", stored.replace(f'"{note}', f'"renamed.{note}'))


async def test_the_history_of_a_finished_workflow_replays():
    assert len(attributes(HISTORY, "workflow_execution_update_accepted")) == 2
    await Replayer(workflows=[AgentWorkflow]).replay_workflow(HISTORY)
