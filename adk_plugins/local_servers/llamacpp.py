"""The battery `llamacpp`: llama.cpp's `llama-server`, whose `/props` has the window and what the template supports."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote

import attrs

from adk_core import Json, Proceed, RenderedRequest, Request, hookimpl
from adk_core.battery import ModelRow, usage_number
from adk_plugins._shared.self_hosted import field_at, reachable_host
from adk_plugins.local_servers.chat_server import ChatServer, force_by_offering_one_tool, make_table
from adk_plugins.openai_chat import OpenAIChatOptions
from adk_plugins.openai_chat import battery as chat

# The server passes these to the chat template, which uses whichever it knows.
_EFFORT_FIELDS = {
    "none": {"chat_template_kwargs": {"enable_thinking": False}},
    "*": {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "$effort"}},
}


@attrs.frozen(kw_only=True)
class LlamaCppOptions(OpenAIChatOptions):
    """The options of the `llamacpp` battery.

    The address is `base_url`, `LLAMACPP_BASE_URL`, `LLAMA_ARG_HOST` with `LLAMA_ARG_PORT`, or the local port 8080. The
    key, if any, is `api_key` or `LLAMA_API_KEY`. The battery asks `/props` for the model's window, whether it sees
    images, and what its chat template shows.
    """

    address_variables: ClassVar[tuple[str, ...]] = ("LLAMACPP_BASE_URL", "LLAMA_ARG_HOST", "LLAMA_ARG_PORT")


class LlamaCppServer(ChatServer):
    """The hooks that reach a llama.cpp server."""

    address_variable = "LLAMACPP_BASE_URL"
    key_variable = "LLAMA_API_KEY"
    default_port = 8080
    table = make_table(ModelRow(schema_dialect="grammar", effort_fields=_EFFORT_FIELDS))

    def default_address(self) -> str:
        """Return the address at which a server that was started in this environment listens."""
        host = reachable_host(os.environ.get("LLAMA_ARG_HOST", "").strip())
        port = os.environ.get("LLAMA_ARG_PORT", "").strip()
        return f"http://{host}:{port if port.isdecimal() else self.default_port}/v1"

    async def fetch_facts(self, request: Request) -> Mapping[str, Any] | None:
        # A server with one model ignores the parameter, and one that routes among several needs it.
        props = await self.get(request, f"/props?model={quote(request.model, safe='')}")
        return None if props is None else _read_facts(props)

    @hookimpl(pure=True)
    async def build_input(self, request: Request, proceed: Proceed) -> RenderedRequest:
        rendered: RenderedRequest = await proceed()
        force_by_offering_one_tool(request, rendered)
        return rendered


def _read_facts(props: Json) -> dict[str, Any]:
    """Return the profile fields that follow from an answer of `/props`. Older builds lack some of its fields."""
    facts: dict[str, Any] = {}
    if window := usage_number(props, "default_generation_settings", "n_ctx"):
        facts["context_window"] = window
    if field_at(props, "chat_template_caps", "supports_tools") is False:
        facts["tools_as_text"] = True
    if field_at(props, "chat_template_caps", "supports_tool_calls") is False:
        # The server derives its parser and its grammar for calls from the way in which the template shows them.
        facts |= {"calls_as_text": True, "forced_tool_choice": False}
    if field_at(props, "chat_template_caps", "supports_system_role") is False:
        facts["system_role"] = "user"
    if field_at(props, "modalities", "vision") is False:
        facts["max_images"] = 0
    return facts


battery = chat.derive(options=LlamaCppOptions, hooks=[LlamaCppServer])
