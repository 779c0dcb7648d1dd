"""Has the table of facts about the models on this wire. No other file of the battery looks at a model's name."""

from adk_core import ModelProfile, Request, hookimpl
from adk_core.battery import CLAUDE_MODELS, COMMON_IMAGE_TYPES, COMPATIBLE_MODELS, ModelRow, ModelTable, profile_address
from adk_plugins._shared import claude

_TABLE = ModelTable(
    ModelRow(image_types=COMMON_IMAGE_TYPES, native_output=True, schema_dialect="claude"),
    # Other makers' servers imitate the thinking budget. Every Claude has this version of the search tool.
    ModelRow(
        effort_fields=claude.BUDGET_THINKING, web_search_tool={"type": "web_search_20250305", "name": "web_search"}
    ),
    ModelRow(host=r":(8000|8080|11434|1234)$", web_search_tool=None),
    *COMPATIBLE_MODELS,
    # The wire requires an output limit. These models count it against their window, so it is below their maximum.
    ModelRow(r"deepseek|\bglm-|minimax|\bkimi-", default_output_tokens=32_768),
    ModelRow(named_call_ids=False),  # The wire takes no `.` or `:` in an id.
    *CLAUDE_MODELS,
    *claude.EFFORT_ROWS,
    ModelRow(r"claude", native_clearing=True),  # `clear_tool_uses_20250919` in Anthropic's SDK 2.25.0
    # Models that accept `tool_addition`: pydantic-ai 2.84.0, providers/anthropic.py. A prefixed id is a gateway's.
    ModelRow(r"^claude-(opus-4-8|[a-z]+-([5-9]|\d\d))\b", takes_late_tools=True),
    ModelRow(r"claude-sonnet-5(-\d{8}|-latest)?$|claude-.*@", takes_late_tools=False),
)


@hookimpl
async def describe_model(request: Request) -> ModelProfile:
    return _TABLE.find(request.model, base_url=profile_address(request, "ANTHROPIC_BASE_URL"))
