"""All the parts of a request, for a battery's `build_input` to put in their places."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from adk_core import jsonio
from adk_core.artifacts.tools import ARTIFACT_TOOL_NAMES
from adk_core.battery.alternation import FILLER
from adk_core.battery.history import Arrange, History, RenderedReply
from adk_core.battery.tools import ToolChoice, choose_tool, without_artifact_tools
from adk_core.conversation import Entry, Message
from adk_core.jsonio import Json
from adk_core.prompt.buckets import render_trailing_buckets
from adk_core.values.request import Request, options_of
from adk_core.values.results import RenderedRequest


@attrs.frozen(kw_only=True)
class Assembly:
    """`system` precedes the history and `trailing` follows it; either may be `""`. `items` is never empty."""

    system: str
    tools: list[Json]
    tool_choice: ToolChoice | None
    items: list[Json]
    trailing: str


def _in_order(request: Request, reply: RenderedReply) -> list[Json]:
    return reply.items + reply.results


async def assemble(
    request: Request, entries: Sequence[Entry], *, arrange: Arrange = _in_order, fingerprint: bool = True
) -> Assembly:
    """Render the system prompt, the tools and the repaired history, each through its hook.

    `arrange(request, reply)` turns one `RenderedReply` and its results into wire items, say by joining
    them into turns. It may return `None` if the replayed reasoning cannot stand there, and is then
    asked again without it. A wire that binds no reasoning to its prefix passes `fingerprint=False`.

    The fingerprint is taken here, so all that the battery adds afterwards is outside it.
    """
    hooks, call = request.hooks, request._call
    call.replayed = []
    system = await hooks.render_system_prompt()
    tools = list(await hooks.render_tools(tools=request.tools))
    start = None
    if fingerprint:
        has_forged = any(tool.name in ARTIFACT_TOOL_NAMES for tool in request.tools)
        head = {
            "model": request.model,
            "system": system,
            "tools": without_artifact_tools(tools) if has_forged else tools,
        }
        start = await hooks.fingerprint_prefix(previous="", items=[head])
    history = History(request, arrange, start)
    await history.render(entries)
    call.fingerprint = history.fingerprint
    if not history.items:
        request.report("filler_added", f"There is no message to send, so the user says {FILLER!r}.")
        history.items += await hooks.render_message(message=Message("user", FILLER))
    return Assembly(
        system=system,
        tools=tools,
        tool_choice=choose_tool(request, has_tools=bool(tools)),
        items=history.items,
        trailing=await render_trailing_buckets(request),
    )


def options_that_are_set(request: Request, names: Iterable[str]) -> Json:
    """Those of the named options that are not `None`, as fresh JSON."""
    options = request.options
    found = {name: value for name in names if (value := getattr(options, name)) is not None}
    return jsonio.copy_json(found) if found else found


def finish_request(request: Request, body: Json) -> RenderedRequest:
    """The result of `build_input`: `body` with `extra_body` merged in, object by object."""
    extra = options_of(request).extra_body
    return RenderedRequest(_merged(body, jsonio.copy_json(extra)) if extra else body)


def _merged(base: Any, extra: Any) -> Any:
    if isinstance(base, dict) and isinstance(extra, Mapping):
        return base | {key: _merged(base.get(key), value) for key, value in extra.items()}
    return extra
