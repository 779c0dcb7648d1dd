"""An MCP server with as many tools as its argument says. They have the docstrings of functions in `os`."""

import os
import sys

from mcp.server.mcpserver import MCPServer

NAMES = [name for name in sorted(os.__all__) if callable(getattr(os, name)) and getattr(os, name).__doc__]


async def echo(number: int, text: str) -> str:
    return f"Echo {number}: {text}"


if __name__ == "__main__":
    server = MCPServer("echoes", log_level="WARNING")
    for index, name in enumerate(NAMES[: int(sys.argv[1])]):
        server.add_tool(echo, name=f"echo_{index}", description=getattr(os, name).__doc__)
    server.run()
