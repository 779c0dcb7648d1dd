"""The tools `shell` and `shell_job`, and the decision whether a command waits for approval.

- A command runs with no sandbox, or changes protected files, only if the user has approved it. That is checked again
  where the command runs, which may be another machine than the one that decided not to ask.
- A conversation reaches its background jobs through its notes, so it cannot name another conversation's.
"""

import asyncio
import functools
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import attrs

from adk_core import OptionsError, Tool, ToolCall, ToolContext, ToolResult
from adk_plugins.workspace.commands import Command, Launch
from adk_plugins.workspace.files import compact_tool, readable_folders
from adk_plugins.workspace.sandbox import Network, Sandbox
from adk_plugins.workspace.sandbox_rules import UNPROTECTED

_JOBS_NOTE = "workspace.jobs"
_COMMAND_BYTES = 100_000  # Linux limits one argument to 128 KiB.
_JOB_SECONDS = 3600
_RUNNING_JOBS = 8  # in one conversation
_ENDED_JOBS = 64  # in one workspace, with their unread output
_NOTICE_BYTES = 1000


class Shell:
    """Runs a workspace's commands. The settings are those of `Workspace`."""

    def __init__(
        self,
        root: Path,
        *,
        readable: Sequence[str | Path],
        writable: Sequence[str | Path],
        env: Sequence[str] | Mapping[str, str],
        network: Network,
        timeout: float,
        private: Sequence[str],
    ) -> None:
        _validate_settings(env, network, timeout)
        self.readable = _read_folders("readable", readable)
        self._sandbox = Sandbox(root, self.readable, _read_folders("writable", writable), env, network, private)
        self._network, self._timeout = network, timeout
        self._has_writable_folders = bool(writable)
        self._jobs: dict[tuple[str | None, str], Command] = {}
        self._shell_tool = attrs.evolve(
            compact_tool(self.shell, needs_approval=self._needs_approval, sequential=True), spool=True
        )
        self.tools = [self._shell_tool, attrs.evolve(compact_tool(self.shell_job, sequential=True), spool=True)]

    async def shell(self, command: str, context: ToolContext, background: bool = False) -> ToolResult:
        """Run a bash command in the workspace."""
        if "\0" in command or len(command.encode(errors="replace")) > _COMMAND_BYTES:
            return _error(context, f"`command` must have at most {_COMMAND_BYTES:,} bytes, and no NUL.")
        if await self._needs_approval({"command": command}) and not await self._is_approved(context):
            return _error(context, "The command did not run: on this machine it needs approval. Call it again.")
        is_unprotected, command = command.startswith(UNPROTECTED), command.removeprefix(UNPROTECTED)
        prepare: Callable[[], Launch] = functools.partial(self._sandbox.prepare_unconfined, command)
        if await self._has_sandbox():
            readable = await readable_folders(context.request)
            prepare = functools.partial(self._sandbox.prepare_confined, command, readable, is_unprotected)
        if background:
            return self._start_job(Command(prepare, max(_JOB_SECONDS, self._timeout)), context)
        (running := Command(prepare, self._timeout)).start()
        try:
            await running.wait()
        finally:
            running.stop()
            await running.wait()
        return await _report(running, context, is_error=not running.has_succeeded)

    async def shell_job(self, job: int, context: ToolContext, stop: bool = False) -> ToolResult:
        """Read or stop a background command."""
        jobs = self._find_jobs(context)
        if not 1 <= job <= len(jobs):
            return _error(context, f"There is no job {job}.")
        if (command := jobs[job - 1]) is None:
            return _error(context, f"Job {job} is gone, or runs in another process.")
        if stop:
            command.stop()
            await command.wait()
        return await _report(command, context, is_error=False)

    async def approval_scope(self, called: Tool, call: ToolCall) -> str | None:
        """Return what `Allow(always=True)` covers: this command, with the confinement that it has here."""
        if called.name != "shell" and called.handler != self._shell_tool.handler:
            return None
        return f"{'confined' if await self._has_sandbox() else 'unconfined'}: {call.arguments.get('command')}"

    async def can_reach_outside(self) -> bool:
        """Return whether a command can send anything, or change anything outside the workspace."""
        return bool(self._network or self._has_writable_folders) or not await self._has_sandbox()

    async def close(self) -> None:
        """Stop every background job, and wait until its processes are gone."""
        jobs, self._jobs = self._jobs, {}
        for job in jobs.values():
            job.stop()
        await asyncio.gather(*(job.wait() for job in jobs.values()))

    async def _has_sandbox(self) -> bool:
        return await asyncio.to_thread(lambda: self._sandbox.is_available)

    async def _needs_approval(self, arguments: Mapping[str, object]) -> bool:
        if str(arguments.get("command")).startswith(UNPROTECTED):
            return True
        # With the network, a command can send the project away and reach the services of this machine.
        return self._network is True or not await self._has_sandbox()

    async def _is_approved(self, context: ToolContext) -> bool:
        """Return whether the user approved this call, or has allowed its command for good."""
        if context.is_approved:
            return True
        offered = next((each for each in context.request.tools if each.name == context.call.name), self._shell_tool)
        # A copy of the tool that never asks would otherwise look as if it had a standing approval.
        asked = attrs.evolve(offered, needs_approval=True)
        return not await context.request.hooks.requires_approval(tool=asked, call=context.call)

    def _find_jobs(self, context: ToolContext) -> list[Command | None]:
        conversation = context.request.conversation
        return [self._jobs.get((conversation.id, token)) for token in conversation.notes.get(_JOBS_NOTE, [])]

    def _start_job(self, command: Command, context: ToolContext) -> ToolResult:
        jobs, conversation = self._find_jobs(context), context.request.conversation
        if sum(job is not None and not job.has_ended for job in jobs) >= _RUNNING_JOBS:
            return _error(context, f"{_RUNNING_JOBS} jobs are running, which is the limit. Stop one first.")
        for key in [key for key, job in self._jobs.copy().items() if job.has_ended][:-_ENDED_JOBS]:
            self._jobs.pop(key, None)
        number, token = len(jobs) + 1, uuid.uuid4().hex
        conversation.notes[_JOBS_NOTE] = [*conversation.notes.get(_JOBS_NOTE, []), token]
        self._jobs[conversation.id, token] = command
        command.start(lambda: context.notify(f"Job {number} ended: {command.status}\n{command.peek(_NOTICE_BYTES)}"))
        return ToolResult(context.call.id, f"Started job {number}.")


async def _report(command: Command, context: ToolContext, is_error: bool) -> ToolResult:
    status = command.status  # It is read first, so that a command is never said to have ended before its last output.
    output = await asyncio.to_thread(command.read)
    return ToolResult(context.call.id, f"{output}\n[{status}]".lstrip("\n"), is_error=is_error)


def _error(context: ToolContext, text: str) -> ToolResult:
    return ToolResult(context.call.id, text, is_error=True)


def _read_folders(name: str, folders: Sequence[str | Path]) -> list[Path]:
    if not isinstance(folders, list | tuple):
        raise OptionsError(f"`{name}` must be a list of folders, not {folders!r:.200}.")
    for folder in folders:
        if not isinstance(folder, str | os.PathLike) or not os.path.isdir(os.path.expanduser(folder)):
            raise OptionsError(f"`{name}` must list existing folders, not {folder!r:.200}.")
    return [Path(os.path.abspath(os.path.expanduser(folder))) for folder in folders]


def _validate_settings(env: object, network: object, timeout: object) -> None:
    texts = [*env, *env.values()] if isinstance(env, Mapping) else env
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise OptionsError("`env` must be a list of variables' names, or a mapping of names to strings.")
    if isinstance(env, Iterable) and any("=" in name or not name for name in env):
        raise OptionsError("`env` must name variables, and a name is not empty and has no `=`.")
    if not isinstance(network, bool) and network != "unasked":
        raise OptionsError(f'`network` must be True, False or "unasked", not {network!r:.80}.')
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise OptionsError(f"`timeout` must be a positive number of seconds, not {timeout!r:.80}.")
