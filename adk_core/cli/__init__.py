"""The `adk-core` command."""

from adk_core.cli.parser import main

__all__ = ["main"]
