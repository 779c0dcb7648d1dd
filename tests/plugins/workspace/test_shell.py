"""The shell's tools: results, limits, background jobs, processes and approval."""

import asyncio
import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest

from adk_core import Agent, Allow, Artifact, Conversation, Message, OptionsError, hookimpl
from adk_core.testing import ScriptedModel
from adk_plugins.workspace import Workspace
from adk_plugins.workspace.sandbox import Sandbox
from adk_plugins.workspace.sandbox_macos import build_profile
from adk_plugins.workspace.sandbox_rules import Rules
from tests.plugins.workspace.shell_calls import (
    MODEL,
    call,
    daemons,
    last_result,
    needs_sandbox,
    processes_named,
    shell,
    until,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The tests look at /proc.")


@pytest.fixture
def marker():
    return f"sleeper-{uuid.uuid4().hex}"


@pytest.fixture
def no_sandbox(monkeypatch):
    monkeypatch.setattr(Sandbox, "_bubblewrap", None)


@pytest.fixture(params=[pytest.param("confined", marks=needs_sandbox), "unconfined"])
def either_way(request, monkeypatch):
    """Commands run unasked, in the sandbox or as approved ones do where there is none."""
    if request.param == "unconfined":
        monkeypatch.setattr(Sandbox, "is_available", True)
        monkeypatch.setattr(Sandbox, "prepare_confined", lambda self, command, *_: self.prepare_unconfined(command))


async def approve(agent, run, decision):
    decisions = {run.pending[0].key: decision}
    return await agent.run(conversation=run.conversation, decisions=decisions, plugins=[ScriptedModel("Done.")])


async def test_the_result_has_both_streams_as_plain_text_and_the_exit_code(tmp_path, either_way):
    command = r"cat; printf '\e[31mred\e[0m\e]0;title\a é\r\n'; printf 'a\xff\0\b' >&2; yes | head -0; exit 3"
    assert await shell(Workspace(tmp_path), command) == "red é\na\\xff\\x00\\x08\n[exit code 3]"


@needs_sandbox
async def test_long_output_becomes_an_artifact(tmp_path):
    artifact = await shell(Workspace(tmp_path), "seq 100000")
    assert isinstance(artifact, Artifact)
    assert artifact.data.decode().split("\n") == [*map(str, range(1, 100_001)), "[exit code 0]"]


@needs_sandbox
async def test_a_flood_of_output_is_stopped_and_only_its_ends_are_kept(tmp_path):
    artifact = await shell(Workspace(tmp_path), "yes 0123456789")
    assert len(artifact.data) < 5 * 2**20
    assert b" bytes left out]" in artifact.data
    assert artifact.data.endswith(b"[stopped after 64 MiB of output]")


@pytest.mark.parametrize("command", ["echo \0", "#" * 100_001], ids=["NUL", "long"])
async def test_a_command_that_cannot_be_passed_on_gets_an_error(tmp_path, either_way, command):
    assert "at most 100,000 bytes, and no NUL" in await shell(Workspace(tmp_path), command)


async def test_no_process_outlives_its_command(tmp_path, either_way, marker):
    assert await shell(Workspace(tmp_path), f"{daemons(marker)}; sleep 0.1") == "[exit code 0]"
    assert processes_named(marker) == []


async def test_a_timeout_keeps_the_output_and_leaves_no_process(tmp_path, either_way, marker):
    result = await shell(Workspace(tmp_path, timeout=1), f"trap '' TERM; {daemons(marker)}; echo begun; sleep 60")
    assert result == "begun\n[timed out after 1 s]"
    assert processes_named(marker) == []


@pytest.mark.slow
async def test_a_cancel_leaves_no_process(tmp_path, either_way, marker):
    task = asyncio.create_task(shell(Workspace(tmp_path), f"{daemons(marker)}; sleep 60"))
    await until((tmp_path / "started").exists)
    assert processes_named(marker)
    task.cancel()
    await asyncio.wait([task])
    assert processes_named(marker) == []


async def test_closing_the_agent_ends_its_jobs(tmp_path, either_way, marker):
    async with Agent(MODEL, plugins=[Workspace(tmp_path)]) as agent:
        await call(agent, "shell", command=f"{daemons(marker)}; sleep 60", background=True)
        await until((tmp_path / "started").exists)
    assert processes_named(marker) == []


KILLED_AGENT = """
import os, pathlib, sys
from adk_plugins.workspace.commands import Command
from adk_plugins.workspace.sandbox import Sandbox
sandbox, command = Sandbox(pathlib.Path(sys.argv[1]), [], [], [], False), os.environ["COMMAND"]
launch = sandbox.prepare_confined(command, []) if sys.argv[2] == "confined" else sandbox.prepare_unconfined(command)
Command(lambda: launch, 60).run()
"""


@pytest.mark.parametrize("mode", [pytest.param("confined", marks=needs_sandbox), "unconfined"])
async def test_killing_the_agents_process_leaves_no_process(tmp_path, marker, mode):
    environment = os.environ | {"COMMAND": f"{daemons(marker)}; sleep 60"}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED_AGENT, tmp_path, mode, env=environment)
    await until((tmp_path / "started").exists)
    assert processes_named(marker)
    process.kill()
    await process.wait()
    await until(lambda: not processes_named(marker))


@needs_sandbox
async def test_a_job_is_read_in_parts_and_reports_its_end(tmp_path):
    async with Agent(MODEL, plugins=[Workspace(tmp_path)]) as agent:
        command = "echo one; touch started; until [ -e go ]; do sleep 0.02; done; echo two"
        run = await call(agent, "shell", command=command, background=True)
        assert last_result(run).content == "Started job 1."
        chat = run.conversation
        await until((tmp_path / "started").exists)
        await asyncio.sleep(0.1)
        assert last_result(await call(agent, "shell_job", chat, job=1)).content == "one\n[still running]"
        notes = len(chat.notes)
        (tmp_path / "go").touch()
        await until(lambda: len(chat.notes) > notes)
        assert last_result(await call(agent, "shell_job", chat, job=1)).content == "two\n[exit code 0]"
    assert "Job 1 ended: exit code 0\ntwo" in [entry.text for entry in chat.entries if isinstance(entry, Message)]


@needs_sandbox
async def test_only_its_own_conversation_can_read_or_stop_a_job(tmp_path, marker):
    async with Agent(MODEL, plugins=[Workspace(tmp_path)]) as agent:
        chat = (await call(agent, "shell", command=f"{daemons(marker)}; sleep 60", background=True)).conversation
        await until((tmp_path / "started").exists)
        assert last_result(await call(agent, "shell_job", job=1, stop=True)).content == "There is no job 1."
        assert processes_named(marker)
        assert last_result(await call(agent, "shell_job", chat, job=1, stop=True)).content == "[stopped]"
        assert processes_named(marker) == []


async def test_with_no_sandbox_a_command_waits_and_always_covers_that_command_alone(tmp_path, no_sandbox, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "secret")
    async with Agent(MODEL, plugins=[Workspace(tmp_path)]) as agent:
        command = "echo x$SHOP_KEY >> log"
        run = await call(agent, "shell", command=command)
        assert list(tmp_path.iterdir()) == []
        chat = (await approve(agent, run, Allow(always=True))).conversation
        assert not (await call(agent, "shell", chat, command=command)).pending
        assert (await call(agent, "shell", chat, command=f"{command}; true")).pending
    assert (tmp_path / "log").read_text() == "x\nx\n"


async def test_a_command_waits_if_bubblewrap_cannot_start(tmp_path, monkeypatch, caplog):
    (program := tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces; exit 1")
    program.chmod(0o755)
    (root := tmp_path / "root").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert (await call(Agent(MODEL, plugins=[Workspace(root)]), "shell", command="true")).pending
    assert "no namespaces" in caplog.text


@needs_sandbox
async def test_programs_that_a_command_could_have_written_are_not_run_outside(tmp_path, monkeypatch):
    for name in ("bwrap", "git"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{shutil.which('touch')} {tmp_path}/ran")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert await shell(Workspace(tmp_path), "true") == "[exit code 0]"
    assert not (tmp_path / "ran").exists()


async def test_a_command_that_was_admitted_as_confined_does_not_run_unconfined(tmp_path, monkeypatch):
    @hookimpl
    def check_tool_call():
        monkeypatch.setattr(Sandbox, "is_available", False)

    monkeypatch.setattr(Sandbox, "is_available", True)
    assert "did not run" in await shell(Workspace(tmp_path), "touch ran", check_tool_call)
    assert list(tmp_path.iterdir()) == []


@needs_sandbox
async def test_the_network_needs_approval_which_does_not_cover_running_unconfined(tmp_path, monkeypatch):
    agent = Agent(MODEL, plugins=[Workspace(tmp_path, network=True)])
    run = await approve(agent, await call(agent, "shell", command="echo hi"), Allow(always=True))
    assert last_result(run).content == "hi\n[exit code 0]"
    monkeypatch.setattr(Sandbox, "_bubblewrap", None)
    elsewhere = Agent(MODEL, plugins=[Workspace(tmp_path, network=True)])
    assert (
        await call(elsewhere, "shell", Conversation.from_json(run.conversation.to_json()), command="echo hi")
    ).pending


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("readable", "/usr"), ("writable", ["no-such-folder"]), ("env", "PATH"), ("env", ["A=secret"])),
        *(("env", {"A": 1}), ("network", "yes"), ("timeout", 0), ("private", ".env"), ("private", ["a/b"])),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, name, value):
    with pytest.raises(OptionsError, match=f"`{name}` must") as caught:
        Workspace(tmp_path, **{name: value})
    assert "secret" not in str(caught.value)


def test_the_macos_profile_quotes_paths_and_has_no_rule_without_one():
    root = str(Path('/a "b"'))
    lines = build_profile([root], Rules([root]), "/t", has_network=False).splitlines()
    assert '(allow file-write* (subpath "/a \\"b\\"") (subpath "/t"))' in lines
    assert [line for line in lines if line.endswith("* )") or "network" in line] == []
