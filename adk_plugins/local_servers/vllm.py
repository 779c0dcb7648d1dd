"""The battery `vllm`: vLLM's server, whose list of models has each model's window.

The list does not say whether the server was started with a parser for calls. One rejected request shows that it was
not, and the tools are then described in the prompt.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from adk_core import Request
from adk_core.battery import ModelRow, usage_number
from adk_plugins._shared.self_hosted import objects_at
from adk_plugins.local_servers.chat_server import ChatServer, make_table
from adk_plugins.openai_chat import OpenAIChatOptions
from adk_plugins.openai_chat import battery as chat

# Older releases reject the level "none".
_EFFORT_FIELDS = {"none": {"chat_template_kwargs": {"enable_thinking": False}}, "*": {"reasoning_effort": "$effort"}}


@attrs.frozen(kw_only=True)
class VllmOptions(OpenAIChatOptions):
    """The options of the `vllm` battery.

    The address is `base_url`, `VLLM_BASE_URL` or the local port 8000. The key, if any, is `api_key` or `VLLM_API_KEY`.
    The battery asks `/v1/models` for the model's window.
    """

    address_variables: ClassVar[tuple[str, ...]] = ("VLLM_BASE_URL",)


class VllmServer(ChatServer):
    """The hooks that reach a vLLM server."""

    address_variable = "VLLM_BASE_URL"
    key_variable = "VLLM_API_KEY"
    default_port = 8000
    table = make_table(ModelRow(effort_fields=_EFFORT_FIELDS))

    async def fetch_facts(self, request: Request) -> Mapping[str, Any] | None:
        listing = await self.get(request, "/v1/models")
        if listing is None:
            return None
        models = {str(model.get("id")): model for model in objects_at(listing, "data")}
        model = models.get(request.model, {})
        base_model = models.get(str(model.get("parent")))  # A LoRA adapter has the window of its base model.
        window = usage_number(model, "max_model_len") or usage_number(base_model, "max_model_len")
        return {"context_window": window} if window else {}


battery = chat.derive(options=VllmOptions, hooks=[VllmServer])
