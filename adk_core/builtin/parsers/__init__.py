"""Finds the tool calls and reasoning that a server left in a model's text.

The options `local_tool_call_parser` and `inline_reasoning` say what to look for. If the user has not set one of them,
the model's profile decides.

- `text_calls.py` applies the parser that `formats.py` names, and `scanner.py` skips calls that are only quoted.
- `json_calls.py` parses all the formats whose arguments are JSON.
- `blocks.py` makes the call for every format, and sets its `problem` if it is malformed.
- `hidden_calls.py` keeps the markup of calls out of a stream.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from adk_core import DeltaTransformer, Generation, Message, Request, Thought, Tool, ToolCall, hookimpl
from adk_core.battery import wire_tool_name

# The parsers are imported on first use, because their patterns are slow to compile and hosted models need none.


def _choose_parser(request: Request) -> str | Callable[..., Any] | None:
    """Return the name of the format to parse, or the user's function, or `None` to parse nothing."""
    options, profile = request.options, request.profile
    if options.tool_choice == "none":
        return None
    is_expected = profile.inline_tool_calls or profile.calls_as_text or profile.tools_as_text
    if is_expected and not options.is_given("local_tool_call_parser"):
        return "auto"
    parser: str | Callable[..., Any] | None = options.local_tool_call_parser
    return parser


def _choose_reasoning(request: Request) -> bool | Literal["opened"]:
    """Return the value of `inline_reasoning` that applies to the request."""
    if request.profile.inline_reasoning and not request.options.is_given("inline_reasoning"):
        return request.profile.inline_reasoning
    given: bool | Literal["opened"] = request.options.inline_reasoning
    return given


def _tools_by_wire_name(request: Request) -> dict[str, Tool]:
    return {wire_tool_name(request, tool.name): tool for tool in request.tools}


@hookimpl
async def parse_tool_calls(request: Request, text: str) -> Sequence[Message | Thought | ToolCall]:
    """Apply the option `local_tool_call_parser`."""
    parser = _choose_parser(request)
    if parser is None:
        return []
    from adk_core.builtin.parsers.text_calls import parse_text

    return await parse_text(request, text, parser, _tools_by_wire_name(request))


@hookimpl
async def create_delta_transformer(request: Request) -> DeltaTransformer | None:
    """Apply the option `inline_reasoning` to a stream, and hide the calls of a model that writes them all as text."""
    transformer: DeltaTransformer | None = None
    if reasoning := _choose_reasoning(request):
        from adk_core.builtin.parsers.inline_reasoning import ReasoningTransformer

        transformer = ReasoningTransformer(is_opened=reasoning == "opened")
    writes_calls = request.profile.calls_as_text or request.profile.tools_as_text
    if writes_calls and request.tools and isinstance(parser := _choose_parser(request), str):
        from adk_core.builtin.parsers.hidden_calls import CallHider

        tools = _tools_by_wire_name(request) | {tool.name: tool for tool in request.tools}
        transformer = CallHider(parser, tools, transformer)
    return transformer


@hookimpl
async def adapt_generation(request: Request, generation: Generation) -> Generation:
    """Apply the option `inline_reasoning` to a whole response."""
    reasoning = _choose_reasoning(request)
    if not reasoning:
        return generation
    from adk_core.builtin.parsers.inline_reasoning import split_reasoning

    return split_reasoning(request, generation, is_opened=reasoning == "opened")
