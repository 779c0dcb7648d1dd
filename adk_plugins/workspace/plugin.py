"""The `Workspace` plugin, which offers the tools and the instructions for working in one folder."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from adk_core import Conversation, OptionsError, Proceed, Request, Tool, ToolCall, ToolContext, hookimpl, hookspec
from adk_plugins.workspace.escapes import as_shown
from adk_plugins.workspace.files import FileTools, compact_tool
from adk_plugins.workspace.paths import FileError, Root
from adk_plugins.workspace.sandbox import Network
from adk_plugins.workspace.sandbox_rules import PRIVATE_NAMES
from adk_plugins.workspace.shell import Shell
from adk_plugins.workspace.text import TextFile
from adk_plugins.workspace.undo import root_id

_PLAN_NOTE = "workspace.plan"
_MAX_PLAN = 8_000
_MAX_AGENTS_MD = 32_000
# Without the last clause a small model edits text that it has only guessed.
_INSTRUCTIONS = "You work on a project's files with tools. Make one call at a time, and read a file before you edit it."
_WRITING_TOOLS = ("edit_file", "write_file", "shell")


class Workspace:
    """A plugin with tools that work on the files under `root`, and nowhere else. See `docs/workspace.md`.

    - `agents_md` adds the root's AGENTS.md to the instructions. The file is read once for each conversation.
    - `plan` offers the tool `plan`, which stores its checklist in `notes["workspace.plan"]`.
    - `undo` undoes the edits that a rewind takes back, including those of children and from before a restart. A fork
      shares the folder, so rewinding a fork undoes edits too.
    - `private` has glob patterns for the names of files that no tool may read or write. The default is `.env`,
      `.env.local`, `.env.*.local`, `.env.production`, `.netrc`, `.pypirc`, `.git-credentials`, `id_rsa`, `id_ecdsa` and
      `id_ed25519`. `battery.protect_path` makes a single path private or protected.
    - `readable` has further folders that commands and `read_file` may read.
    - `writable` has further folders that commands may change.
    - `env` has the variables that commands get, as a list of names to pass on or as a mapping of values.
    - `network=True` gives commands the network and makes each wait for approval. With `"unasked"`, they do not wait.
    - `timeout` limits the seconds of a command that is not a background job.

    All results are untrusted. A write is atomic, and keeps the file's mode, encoding and line endings. Links are
    followed only while they stay inside the root.

    On Linux, the sandbox needs bubblewrap and kernel 5.9 or later, on x86-64 or ARM64. On macOS it uses `sandbox-exec`,
    and all of `.git` is read-only. Without a sandbox, `Allow(always=True)` covers only the exact command.

    A background job belongs to its conversation and to the process that started it. The model gets a late message when
    the job ends, and closing the agent stops the job.
    """

    def __init__(
        self,
        root: str | Path,
        *,
        agents_md: bool = True,
        plan: bool = True,
        undo: bool = True,
        private: Sequence[str] = PRIVATE_NAMES,
        readable: Sequence[str | Path] = (),
        writable: Sequence[str | Path] = (),
        env: Sequence[str] | Mapping[str, str] = (),
        network: Network = False,
        timeout: float = 120,
    ) -> None:
        if not isinstance(root, str | os.PathLike) or not os.path.isdir(root):
            raise OptionsError(f"`root` must be the path of an existing folder, not {root!r:.200}.")
        if os.open not in os.supports_dir_fd:
            raise OptionsError("A Workspace needs Linux or macOS. On Windows, use WSL.")
        for name, value in {"agents_md": agents_md, "plan": plan, "undo": undo}.items():
            if not isinstance(value, bool):
                raise OptionsError(f"`{name}` must be True or False, not {value!r:.80}.")
        if not isinstance(private, list | tuple) or not all(
            isinstance(each, str) and "/" not in each for each in private
        ):
            raise OptionsError(f"`private` must be a list of file names or patterns with no `/`, not {private!r:.200}.")
        self._root = Root(root, private)
        self.root = self._root.path
        self._agents_md_note = f"workspace.agents_md.{root_id(self._root)}" if agents_md else None
        self._files = FileTools(self._root, undo=undo)
        self._shell = Shell(
            self.root, readable=readable, writable=writable, env=env, network=network, timeout=timeout, private=private
        )
        self._tools = [*self._files.tools, *self._shell.tools]
        if plan:
            self._tools.append(compact_tool(_plan, name="plan", idempotent=True, replayable=False, sequential=True))

    async def __aenter__(self) -> None:
        """Do nothing. A context manager is exited only once no agent or call uses it, which is when jobs must end."""

    async def __aexit__(self, *exc_info: object) -> None:
        await self._shell.close()

    async def undo_rewound(self, conversation: Conversation) -> dict[str, str]:
        """Undo the edits that rewinds have taken back, without waiting for the conversation's next run.

        Return the reason for each file that could not be restored, by its path.
        """
        failures = await self._files.undo_rewound(conversation)
        await conversation.save()
        return failures

    @hookspec
    def provide_readable_folders(self, request: Request) -> Sequence[str | Path]:
        """Return folders that commands and `read_file` may read but not change. Every plugin's list is added."""
        return ()

    @hookimpl(specname="provide_readable_folders")
    def provide_granted_folders(self) -> list[Path]:
        return list(self._shell.readable)

    @hookimpl
    def should_clear_results(self) -> bool:
        return True

    @hookimpl
    def provide_tools(self) -> list[Tool]:
        return self._tools

    @hookimpl
    async def provide_instructions(self, request: Request) -> list[str]:
        """Return AGENTS.md as it was at the conversation's first step, since a change would spoil the prompt cache."""
        notes, name = request.conversation.notes, self._agents_md_note
        if name is None:
            return [_INSTRUCTIONS]
        if name not in notes:
            text, problem = await asyncio.to_thread(self._read_agents_md)
            if problem:
                request.report("agents_md_dropped", problem)
            notes[name] = text
        return [_INSTRUCTIONS, notes[name]]

    def _read_agents_md(self) -> tuple[str, str | None]:
        """Return the instructions from AGENTS.md, and the reason if some or all of the file is left out."""
        try:
            with self._root.locate("AGENTS.md") as location:
                file = location.read()
            text = TextFile.decode(file.data).text.strip() if file else ""
        except (FileError, OSError) as error:
            return "", f"AGENTS.md is not used: {error.strerror if isinstance(error, OSError) else error}"
        problem = f"Only the first {_MAX_AGENTS_MD:,} characters of AGENTS.md are used."
        shown = text and f"AGENTS.md:\n{as_shown(text[:_MAX_AGENTS_MD], None)}"
        return shown, problem if len(text) > _MAX_AGENTS_MD else None

    @hookimpl
    async def requires_approval(self, request: Request, tool: Tool, call: ToolCall) -> bool:
        return await self._files.needs_approval(request, tool, call)

    @hookimpl
    async def approval_scope(self, tool: Tool, call: ToolCall) -> str | None:
        return await self._shell.approval_scope(tool, call)

    @hookimpl(optionalhook=True)
    async def describe_sink(self, proceed: Proceed, tool: Tool) -> Sequence[str] | None:
        """Tell a `FlowGuard` which tools keep data. What a command does depends on files, so it has no destination."""
        own = {each.name: each.handler for each in self._tools if each.name in _WRITING_TOOLS}
        name = next((name for name, handler in own.items() if handler == tool.handler), None)
        if name is None:  # It may be another workspace's tool, or one of these that a plugin has wrapped.
            other: Sequence[str] | None = await proceed()
            if other is not None or tool.name not in own:
                return other
        return [] if (name or tool.name) == "shell" and await self._shell.can_reach_outside() else "storage"

    # A run begins with a model call or a tool. `wrap_run` misses hand-offs, and under Temporal is not on a worker.
    @hookimpl
    async def on_model_call(self, request: Request) -> None:
        await self._files.undo_once(request)

    @hookimpl
    async def check_tool_call(self, request: Request) -> None:
        await self._files.undo_once(request)


async def _plan(context: ToolContext, text: str = "") -> str:
    """Save a checklist for a long task. No text shows it."""
    notes = context.request.conversation.notes
    if not text:
        return str(notes.get(_PLAN_NOTE, "No plan."))
    if len(text) > _MAX_PLAN:
        raise ValueError(f"`text` must have at most {_MAX_PLAN} characters. Shorten it.")
    notes[_PLAN_NOTE] = text
    return "Saved."
