"""Tools from Model Context Protocol servers, through the official SDK.

- `plugin.py` has the hooks, and marks a server's instructions. `server.py` builds the tools.
- `session.py` is one user's view of a server, and retries a server that is down. `pool.py` has a connection for each
  user and event loop.
- `calls.py` takes a call through questions, sign-ins and tasks. `open_requests.py` holds an older server's request open
  meanwhile.
- `listing.py` repairs the list of tools, and `names.py` renames tools that have the same name.
- `results.py` converts a result's content.
- `transports.py` knows which secrets and tokens to redact. `message_limits.py` limits the size of a server's messages.
- `config_file.py` reads a file with `mcpServers`.
- `agent_server.py` serves an agent as an MCP server.
"""

from adk_core import PluginError

try:
    from adk_plugins.mcp.errors import McpServerError
    from adk_plugins.mcp.oauth import OAuth
    from adk_plugins.mcp.plugin import McpServer
except ImportError as error:
    raise PluginError(
        f'adk_plugins.mcp needs the mcp package, 2.4 or later ({error}). Install the extra: pip install ".[mcp]"'
    ) from error

__all__ = ["McpServer", "McpServerError", "OAuth"]
