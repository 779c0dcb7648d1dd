"""A folder in which an agent can read, edit and search files and run commands, and which it cannot leave.

- `plugin.py` handles `AGENTS.md` and the plan.
- `files.py` has the file tools, and decides what may be overwritten. `paths.py` confines paths and writes atomically.
- `edits.py` finds the text to replace, and `escapes.py` reverses the escapes that a model has copied.
- `text.py` preserves encodings and line ends, and `pages.py` cuts a long file into pages.
- `undo.py` restores files after a rewind.
- `shell.py` decides whether a command waits for approval, and has the jobs.
- `commands.py` limits a command's time and output, and `sandbox_supervisor.py` ends all its processes.
- `sandbox.py` chooses what a command sees. On Linux all of that is read-only: `sandbox_seccomp.py` traps each write,
  and `sandbox_broker.py` makes those that are allowed.
- `sandbox_rules.py` says which files are protected or private by name, and `protected.py` finds the other protected
  paths.
"""

from adk_plugins.workspace.plugin import Workspace

__all__ = ["Workspace"]
