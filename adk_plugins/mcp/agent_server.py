"""Serves an agent as an MCP server with one tool, which takes a prompt and returns the agent's answer.

The caller is another model, so it cannot approve a call. A call that needs approval waits in the stored conversation
for a person, and the caller gets an error result that says so.
"""

import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from adk_core import Agent, Conversation, ConversationStore, OptionsError, RunResult
from adk_core.battery import alias, redact

_ID_PREFIX = "mcp-"
_MAX_BODY_BYTES = 8 * 2**20
_PARAMETERS = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The task or question. The agent sees nothing else."},
        "conversation_id": {"type": "string", "description": "To continue, the id that an earlier result gave."},
    },
    "required": ["prompt"],
}


class AgentServer:
    """An MCP server for `agent`, whose conversations are kept in `store`."""

    def __init__(self, agent: Agent[Any], store: ConversationStore) -> None:
        self._agent = agent
        self._store = store
        description = agent.description or "Give a task to an agent, and get its answer."
        self._tool = types.Tool(name=alias(agent.name or "ask"), description=description, input_schema=_PARAMETERS)
        self._server = Server(agent.name or "adk-core", on_list_tools=self._list_tools, on_call_tool=self._call_tool)

    async def serve_stdio(self) -> None:
        """Serve one client on standard input and output, until the input ends."""
        async with stdio_server() as (read, write):
            await self._server.run(read, write, self._server.create_initialization_options())

    @contextlib.asynccontextmanager
    async def http_app(self) -> AsyncIterator[Any]:
        """Yield an ASGI app that speaks Streamable HTTP. The caller must check each request's host and origin."""
        manager = StreamableHTTPSessionManager(self._server, stateless=True, max_request_body_size=_MAX_BODY_BYTES)
        async with manager.run():
            yield manager.handle_request

    async def _list_tools(self, context: Any, parameters: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[self._tool])

    async def _call_tool(self, context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = call.arguments or {}
        prompt = arguments.get("prompt")
        try:
            if call.name != self._tool.name or not (isinstance(prompt, str) and prompt.strip()):
                raise OptionsError(f"Call the tool {self._tool.name!r} with a `prompt` that is a non-empty string.")
            chat = await self._open(arguments.get("conversation_id"))
            result = await self._agent.run(prompt, conversation=chat)
        except Exception as error:
            return _result([redact(f"The agent failed: {type(error).__name__}: {error}")], is_error=True)
        problem = _problem(result)
        return _result([problem or result.text, f"conversation_id: {chat.id}"], is_error=problem is not None)

    async def _open(self, conversation_id: object) -> Conversation:
        """Open a new conversation, or one that this server began. The store's other chats are out of reach."""
        if not conversation_id:
            return await Conversation.open(self._store, _ID_PREFIX + secrets.token_hex(12))
        if isinstance(conversation_id, str) and conversation_id.startswith(_ID_PREFIX):
            chat = await Conversation.open(self._store, conversation_id)
            if chat.entries:
                return chat
        raise OptionsError(f"`conversation_id` must be an id from an earlier result, not {conversation_id!r:.80}.")


def _problem(result: RunResult[Any]) -> str | None:
    """Return why a run has no complete answer, or `None` if it has one."""
    if result.pending:
        names = ", ".join(dict.fromkeys(call.name for call in result.pending))
        return (
            f"The agent stopped, because its call to {names} needs a person's decision and has not run. "
            "A person can decide it by opening this conversation with `adk-core chat`."
        )
    if result.stop_reason != "stop":
        return f"The agent did not finish: its answer ended in {result.stop_reason!r}. {result.refusal or result.text}"
    return None


def _result(texts: list[str], *, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)
