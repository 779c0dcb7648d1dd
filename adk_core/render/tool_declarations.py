"""Prepares a request's tool declarations and tool choice in a form that any wire can use."""

import logging
from collections.abc import Sequence
from typing import Literal

import attrs

from adk_core._util import jsonio
from adk_core._util.aliases import tool_alias
from adk_core._util.jsonio import Json
from adk_core._util.validation import suggestion
from adk_core.errors import OptionsError
from adk_core.render.late_tools import is_added_late
from adk_core.render.prompt.escape import markers_of
from adk_core.render.prompt.json_strings import escape_schema
from adk_core.render.tool_schemas import dialect_of, finalize_schema, report_changes, strictness_of
from adk_core.schemas.wire_mapping import WireMapping, needs_wrapper, wrap_in_object
from adk_core.tools.execute import find_tool
from adk_core.values.request import Request, options_of
from adk_core.values.state_keys import FACTS, OUTPUT
from adk_core.values.tool import Tool

_log = logging.getLogger("adk_core")


@attrs.frozen
class ToolDeclaration:
    """A tool's `name`, `description` and `schema` as they go on the wire. `strict` is whether it can be enforced."""

    name: str
    description: str
    schema: Json
    strict: bool


@attrs.frozen
class ToolChoice:
    """`mode` says whether the model may or must call a tool. `name` is the wire name of the tool that
    `"tool"` forces."""

    mode: Literal["auto", "none", "required", "tool"]
    name: str = attrs.field(default="", kw_only=True)


async def declare_tools(request: Request, tools: Sequence[Tool], *, strict: bool = False) -> list[ToolDeclaration]:
    """Return each tool with a valid wire name, and with its schema passed through the schema hooks.

    Property names that the dialect does not allow get aliases. With `strict`, a schema is made enforceable if it can
    be. The core converts the model's calls back to each tool's own names. Markup in the description and schema of a
    tool that is not `trusted` is escaped.
    """
    render, sanitize = request.hooks.render_tool_schema, request.hooks.sanitize_schema
    strictness = strictness_of(request) if strict else None
    markers = markers_of(request.profile.template_markers)
    declared: dict[str, ToolDeclaration] = {}
    for tool in tools:
        name = tool_alias(tool.name, letter_first=request.profile.letter_first_names)
        if name in declared:
            raise OptionsError(f"Two tools would be sent under the name {name!r}. Rename one.")
        if name != tool.name:
            request.report("tool_name_aliased", f"The tool {tool.name!r:.200} is sent as {name!r}.")
        schema = await render(tool=tool)
        is_wrapped = needs_wrapper(schema)
        if is_wrapped:
            request.report("schema_wrapped", f"The schema of {tool.name!r} has alternatives at its root.")
            schema = wrap_in_object(schema)
        schema = await sanitize(schema=schema, tool=tool)
        keys = dialect_of(request, tool.name).property_keys
        mapping = WireMapping(schema, is_wrapped, aliases={}, null_is_absent=False)
        is_strict = False
        if keys or strictness:
            fitted = finalize_schema(request, schema, tool.name, keys=keys, strictness=strictness)
            report_changes(request, tool.name, fitted.changes)
            for key, sent in fitted.aliases.items():
                request.report("property_aliased", f"The property {key!r:.200} of {tool.name!r} is sent as {sent!r}.")
            is_strict = fitted.is_strict
            mapping = WireMapping(fitted.own, is_wrapped, fitted.aliases, null_is_absent=is_strict)
            schema = jsonio.decode(fitted.data)
        description = tool.description
        if not tool.trusted:
            description = markers.escape_enclosed(description)
            schema, escaped = escape_schema(schema, markers)
            mapping = mapping._replace(escaped=escaped)
            if escaped or description is not tool.description:
                detail = f"Envelope tags or chat-template markers in the tool {tool.name!r:.200} were escaped."
                request.report("markup_escaped", detail)
        if mapping.is_wrapped or mapping.aliases or mapping.null_is_absent or mapping.escaped:
            FACTS.of(request).record_wire_mapping(tool.name, mapping)
        declared[name] = ToolDeclaration(name, description, schema, is_strict)
    return list(declared.values())


def _user_chooses(request: Request) -> bool:
    """Return whether the user's `tool_choice` applies to this step.

    A forced choice applies only to a run's first step, because otherwise the model could never answer.
    """
    given = options_of(request).tool_choice
    return given is not None and (given in ("auto", "none") or request.progress.earlier_steps + request.step <= 1)


def forces_answer(request: Request) -> bool:
    """Return whether the kit itself forces a tool call, because a tool takes the typed answer."""
    output = OUTPUT.of(request)
    if output is None or _user_chooses(request):
        return False
    profile = request.profile
    return profile.forced_tool_choice and not profile.tools_as_text and output.tool in request.tools


def wire_tool_name(request: Request, name: str) -> str:
    """Return the name under which the model sees the tool `name`."""
    return tool_alias(name, letter_first=request.profile.letter_first_names)


def choose_tool(request: Request, *, has_tools: bool) -> ToolChoice | None:
    """Return the tool choice to send, or `None` to send none. The user's choice is sent whatever the profile says."""
    options = options_of(request)
    given = options.tool_choice
    if given is None or not _user_chooses(request):
        return ToolChoice("required") if has_tools and forces_answer(request) else None
    choice = ToolChoice(given) if isinstance(given, str) else ToolChoice("tool", name=given["name"])
    if is_added_late(request, choice.name):
        warning = f"tool_choice forces {choice.name!r}, which is not offered at every step."
        if options.strict_tool_choice:
            raise OptionsError(f"{warning} strict_tool_choice forbids that.")
        _log.warning(warning)
        has_tools = has_tools and find_tool(request, choice.name) is not None
    elif choice.mode == "tool" and find_tool(request, choice.name) is None:
        nearest = suggestion(choice.name, (tool.name for tool in request.tools))
        raise OptionsError(f"Option tool_choice names {choice.name!r}, which is not offered.{nearest}")
    if has_tools:
        if not choice.name:
            return choice
        return ToolChoice("tool", name=tool_alias(choice.name, letter_first=request.profile.letter_first_names))
    if choice.mode in ("required", "tool"):
        request.report("tool_choice_dropped", "tool_choice was left out, since what it forces is not offered.")
    return None
