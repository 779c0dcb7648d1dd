"""The battery `lmstudio`: LM Studio's server, whose own list of models has the window of each one that is loaded.

LM Studio describes tools itself to a model whose template has none. It may drop the middle of a long request, and this
API has no field that forbids it, so a request that seems too long is not sent.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from adk_core import ContextOverflowError, Json, Proceed, RenderedRequest, Request, hookimpl
from adk_core.battery import ModelRow, estimate_input_tokens, usage_number
from adk_plugins._shared.self_hosted import field_at, objects_at
from adk_plugins.local_servers.chat_server import ChatServer, force_by_offering_one_tool, make_table
from adk_plugins.openai_chat import OpenAIChatOptions
from adk_plugins.openai_chat import battery as chat


@attrs.frozen(kw_only=True)
class LmStudioOptions(OpenAIChatOptions):
    """The options of the `lmstudio` battery.

    The address is `base_url`, `LMSTUDIO_BASE_URL` or the local port 1234. The key, if any, is `api_key` or
    `LM_API_TOKEN`. The battery asks `/api/v1/models` for the window of a loaded model, and whether it sees images.
    """

    address_variables: ClassVar[tuple[str, ...]] = ("LMSTUDIO_BASE_URL",)


class LmStudioServer(ChatServer):
    """The hooks that reach an LM Studio server."""

    address_variable = "LMSTUDIO_BASE_URL"
    key_variable = "LM_API_TOKEN"
    default_port = 1234
    table = make_table(
        ModelRow(cuts_long_input=True, schema_dialect="grammar", effort_fields={"*": {"reasoning_effort": "$effort"}})
    )

    async def fetch_facts(self, request: Request) -> Mapping[str, Any] | None:
        listing = await self.get(request, "/api/v1/models")
        if listing is None:
            return None
        if "models" in listing:
            return _read_facts(listing, request.model)
        listing = await self.get(request, "/api/v0/models")  # LM Studio before 0.4
        return None if listing is None else _read_v0_facts(listing, request.model)

    @hookimpl(pure=True)
    async def build_input(self, request: Request, proceed: Proceed) -> RenderedRequest:
        rendered: RenderedRequest = await proceed()
        force_by_offering_one_tool(request, rendered)
        options, window = request.options, request.profile.context_window
        is_fitted = options.context_overflow != "throw" or options.context_window is not None
        if window and not is_fitted and (tokens := estimate_input_tokens(rendered.body)) > window:
            raise ContextOverflowError(
                f"The request has about {tokens} tokens, and LM Studio has loaded {request.model!r} with a context of "
                f"{window}. Load it with a larger context, or set context_overflow to 'trim' or 'summarise'."
            )
        return rendered


def _read_facts(listing: Json, name: str) -> dict[str, Any] | None:
    """Return the facts about the model `name`, or `None` if it is not loaded, so that its window is not yet known."""
    for model in objects_at(listing, "models"):
        instances = objects_at(model, "loaded_instances")
        named = [instance for instance in instances if instance.get("id") == name]
        if named or model.get("key") == name:
            window = usage_number(next(iter(named or instances), None), "config", "context_length")
            return _make_facts(window, has_vision=field_at(model, "capabilities", "vision") is not False)
    return {}


def _read_v0_facts(listing: Json, name: str) -> dict[str, Any] | None:
    for model in objects_at(listing, "data"):
        if model.get("id") == name:
            return _make_facts(usage_number(model, "loaded_context_length"), has_vision=model.get("type") != "llm")
    return {}


def _make_facts(window: int, *, has_vision: bool) -> dict[str, Any] | None:
    return {"context_window": window} | ({} if has_vision else {"max_images": 0}) if window else None


battery = chat.derive(options=LmStudioOptions, hooks=[LmStudioServer])
