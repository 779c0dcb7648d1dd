"""The `adk-core` command.

- `command_line.py` declares the flags, and chooses the exit status of most commands.
- `run_commands.py` has `run` and `render`. It also builds the agent for `serve` and `chat`.
- `request_guard.py` checks the token, `Origin` and `Host` of each request to `serve`.
"""

from adk_core.cli.command_line import main

__all__ = ["main"]
