"""Writes tools, calls and results as text, for a model whose chat template would leave them out.

The form is the one that the parser `hermes` reads. Everything is first rendered by the usual hooks, so their overrides
hold, and a result keeps its envelope.
"""

from collections.abc import Sequence

from adk_core._util.jsonio import Json, json_text
from adk_core.conversation import Message, ToolCall, ToolResult
from adk_core.render.as_text import arguments_as_text, result_as_text
from adk_core.render.media_blocks import as_untrusted
from adk_core.render.tool_declarations import ToolChoice
from adk_core.values.request import Request

_HOW_TO_CALL = """You can call these tools:
<tools>
{tools}
</tools>
To call one, answer in this form:
<tool_call>
{{"name": "the tool's name", "arguments": {{"parameter": "value"}}}}
</tool_call>"""


def describe_tools(request: Request, system: str, tools: Sequence[Json], choice: ToolChoice | None) -> str:
    """Return the system prompt followed by the declarations `tools`, and by the way to call them."""
    mode = choice.mode if choice else "auto"
    if not tools or mode == "none":
        return system
    request.report("tools_as_text", "The model takes no tool declarations, so the system prompt describes the tools.")
    if mode != "auto":
        request.report("tool_choice_dropped", "A call cannot be forced when the tools are described in the prompt.")
    listed = "\n".join([json_text(tool.get("function", tool)) for tool in tools])
    return "\n\n".join(filter(None, [system, _HOW_TO_CALL.format(tools=listed)]))


async def call_as_message(request: Request, call: ToolCall) -> Message:
    """Return a call, whose name and arguments are those for the wire, as the assistant's text."""
    request.report("tools_as_text", "The chat template does not show calls and results, so they go as text.")
    arguments = await arguments_as_text(request, call)
    return Message("assistant", f'<tool_call>\n{{"name": "{call.name}", "arguments": {arguments}}}\n</tool_call>')


async def result_as_message(request: Request, result: ToolResult, call: ToolCall) -> Message:
    """Return the result of `call` as the user's text, with its media attached."""
    text, media = await result_as_text(request, result, call, keep_envelopes=True)
    attachments = media if result.trusted else list(map(as_untrusted, media))
    return Message("user", f"<tool_response>\n{text}\n</tool_response>", attachments=attachments)


def join_results(results: Sequence[Message]) -> Sequence[Message]:
    """Return the results of one response as one message, since many templates reject two user turns in a row.

    Results with media stay apart, so that each file follows its own result.
    """
    if len(results) < 2 or any(each.attachments for each in results):
        return results
    return [Message("user", "\n".join([each.text for each in results]))]
