"""`adk-core chat`. The main thread reads the keyboard, and the agent lives on an event loop in another thread.

- `command.py` loads `--tools`, and sets the chat's exit status. `tool_flags.py` handles `--mcp` and `--allow`.
- `session.py` has the slash commands, and asks for approvals.
- `display.py` formats events. `screen.py` chooses between stdout and stderr, and escapes control codes.
"""
