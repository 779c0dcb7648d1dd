"""Describes a model from a table, and from what Ollama's `/api/show` says about it."""

import re
from collections.abc import Mapping
from typing import Any

from adk_core import HttpRequest, Json, ModelProfile, Request, hookimpl
from adk_core.battery import CHAT_TEMPLATES, ModelRow, ModelTable, json_text, usage_number
from adk_plugins._shared.self_hosted import SELF_HOSTED, ServerFacts, field_at
from adk_plugins.ollama.http import build_request, server_address

_TABLE = ModelTable(
    SELF_HOSTED,
    # Releases that do not know the field `truncate` drop the oldest messages whatever it says.
    ModelRow(
        cuts_long_input=True,
        forced_tool_choice=False,
        schema_dialect="grammar",
        image_types=("image/png", "image/jpeg"),
        effort_fields={"none": {"think": False}, **{level: {"think": level} for level in ("low", "medium", "high")}},
    ),
    *CHAT_TEMPLATES,
    ModelRow(r"gpt-oss", reasoning_efforts=("low", "medium", "high")),  # It ignores `think: false`.
)
# Since release 0.14, Ollama prints these two values of a template as Go structs instead of JSON.
_PRINTS_GO_STRUCT = re.compile(r"\{\{-?\s*(\$\w+)?\.Function(\.Parameters)?\s*-?\}\}")


class OllamaServer(ServerFacts):
    """The hooks that reach an Ollama server."""

    def address(self, request: Request) -> str:
        return server_address(request)

    def table_profile(self, request: Request) -> ModelProfile:
        return _TABLE.find(request.model, base_url=server_address(request))

    async def fetch_facts(self, request: Request) -> Mapping[str, Any] | None:
        body = json_text({"model": request.model}).encode()
        shown = await self.query(request, build_request(request, body, "/api/show"))
        return None if shown is None else _read_facts(shown)

    @hookimpl
    async def describe_model(self, request: Request) -> ModelProfile:
        profile = await super().describe_model(request)
        fixed = request.options.fixed_context
        return profile.merged({"context_window": min(fixed, profile.context_window or fixed)}) if fixed else profile

    @hookimpl
    def build_http_request(self, request: Request, body: bytes) -> HttpRequest:
        self.raise_if_unreachable(request)
        return build_request(request, body, "/api/embed" if request.embedding else "/api/chat")


def _read_facts(shown: Json) -> dict[str, Any]:
    """Return the profile fields that follow from an answer of `/api/show`."""
    facts: dict[str, Any] = {}
    architecture = field_at(shown, "model_info", "general.architecture")
    if window := usage_number(shown, "model_info", f"{architecture}.context_length"):
        facts["context_window"] = window
    parameters = str(shown.get("parameters"))
    if configured := re.search(r"^num_ctx\s+([1-9]\d{0,8})\s*$", parameters, re.MULTILINE):
        facts["default_context"] = int(configured[1])
    if not re.search(r"^repeat_penalty\s", parameters, re.MULTILINE):
        facts["repeat_penalty"] = 1.0
    if isinstance(capabilities := shown.get("capabilities"), list):
        facts["tools_as_text"] = "tools" not in capabilities
        if "thinking" not in capabilities:
            facts["reasoning_efforts"] = ()
        if "vision" not in capabilities:
            facts["max_images"] = 0
    # A model with one of Ollama's built-in renderers has neither variable in its template.
    template = str(shown.get("template"))
    facts["calls_as_text"] = ".Tools" in template and ".ToolCalls" not in template
    if "<tool_call>" in template and _PRINTS_GO_STRUCT.search(template):
        facts["tools_as_text"] = True  # The kit's own text has the form that such a template means to produce.
    return facts
