"""Workspace, memories, flow guard, code mode, clearing, external calls, stop, rewind and replay, all at once."""
