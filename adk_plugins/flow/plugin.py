"""The `FlowGuard` plugin, which decides by code whether a call to a tool that acts waits for approval.

- After untrusted content, a call runs unasked only if it names a destination, and every destination was given.
- After a private result, every such call waits. No search of the arguments could find data that a model has re-encoded.
- A trusted result gives values only if untrusted content cannot have steered its call, and never what it merely echoes.
  That includes what the model has put in an earlier call, since a tool such as a notepad returns it later.
"""

import asyncio
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple, TypeVar

import attrs

from adk_core import (
    ApprovalReason,
    Json,
    OptionsError,
    PluginError,
    Proceed,
    Request,
    Tool,
    ToolCall,
    ToolContext,
    ToolResult,
    check_tool_names,
    hookimpl,
    hookspec,
)
from adk_core.battery import effective_arguments, follows_untrusted, json_text
from adk_plugins.flow import reasons
from adk_plugins.flow.arguments import EVERY_ARGUMENT, Destination, find_chosen_values, find_destinations, squeeze
from adk_plugins.flow.record import APPROVED, GIVEN, PRIVATE_MEMORY, UNKNOWN_TOOL, Record, digest, read_records
from adk_plugins.flow.values import MAX_VALUES, find_in_prose, find_in_result, list_given_keys

_THREAD_CHARACTERS = 20_000  # A longer text is read in a thread.

_T = TypeVar("_T")
_Sink = Sequence[str] | Literal["storage"]


class _Objections(NamedTuple):
    """What stands against a call: the `private` tools that were read, and the destinations that are `not_given`."""

    records: Sequence[Record] = ()
    private: Sequence[str] = ()
    not_given: Sequence[Destination] = ()
    lacks_destination: bool = False
    is_storage: bool = False


class FlowGuard:
    """Asks for approval before untrusted content can choose where a tool acts, or private data can leave.

    `sinks` maps each tool that acts to the arguments that say on whom or what, or to `["*"]` for all of them. `False`
    overrules a plugin that declares the tool as a sink. `private` names the tools whose results must not leave. An
    unknown tool or argument raises `OptionsError`. The bundled plugins declare these sinks:

    - `McpServer` declares every tool with all its arguments, unless the tool's hints say read-only and not open-world.
    - `Workspace` declares `shell` if it has the network, `writable` folders or no sandbox. Other commands and edits
      wait only after private data.
    - `Memories` declares `remember`, which waits only after private data.

    The `code` of an `ApprovalReason` says why a call waits:

    - `value_not_given`: the call follows untrusted content, and one of its destinations was not given.
    - `no_destination`: the call follows untrusted content, and names no destination.
    - `private_data`: a private tool has returned, or a private memory was recalled.

    A user's message or a first-party memory gives addresses, URLs, paths, long numbers, quoted text, `#channel` names
    and capitalised names within a sentence. A short number is given only for the noun before it, so "file 13" gives a
    `file_id`. An address inside a quoted sentence, a `>` line, a fenced block or a forwarded mail is not given as a
    destination.

    A trusted tool gives the same kinds of values, and each field of its result, except values that the model itself put
    in the call. After untrusted content, it gives values only if its own arguments were given values or the user's
    words. Errors, attachments, passages, instructions, summaries, and a child's task and answer give nothing.
    """

    def __init__(
        self, sinks: Mapping[str, Sequence[str] | Literal[False]] | None = None, *, private: Iterable[str] = ()
    ) -> None:
        if not isinstance(sinks, Mapping | None) or not all(isinstance(name, str) for name in sinks or ()):
            raise OptionsError(f"`sinks` must map the names of tools to lists of arguments, not {sinks!r:.80}.")
        self._sinks = {
            name: None if each is False else _read_names(f"sinks[{name!r}]", each)
            for name, each in (sinks or {}).items()
        }
        self._private = _read_names("private", private)

    @hookspec
    def describe_sink(self, request: Request, tool: Tool) -> _Sink | None:
        """Declare that a plugin's own `tool` acts, by returning the arguments that say on whom or what.

        `[]` says that no argument does, and `["*"]` that all do. `"storage"` is for a tool that sends nothing, but
        keeps its arguments where another conversation can read them. An entry in `sinks` takes precedence.
        """
        return None

    @hookimpl(tryfirst=True)
    async def call_model(self, request: Request) -> None:
        """Check the settings, and bring the record up to date before a summary can replace any entry."""
        await self._check_names(request)
        for tool in request.listed_tools:
            _validate_arguments(tool, self._sinks.get(tool.name) or ())
        read_records(request)

    async def _check_names(self, request: Request) -> None:
        above: Request | None = request
        while above is not None and self not in above.state:
            above = above.parent
        if above is None:  # A child knows only its own tools, so the outermost agent with the guard checks the names.
            await check_tool_names(request, self._sinks, argument="sinks")
            await check_tool_names(request, self._private, argument="private")
            request.state[self] = True

    @hookimpl
    async def requires_approval(self, request: Request, tool: Tool, call: ToolCall) -> bool:
        found = await self._find_objections(request, tool, call)
        return bool(found.private or found.not_given or found.lacks_destination)

    @hookimpl
    async def explain_approval(
        self, request: Request, proceed: Proceed, tool: Tool, call: ToolCall
    ) -> Sequence[ApprovalReason]:
        found = await self._find_objections(request, tool, call)
        own = reasons.explain_values(found.records, found.not_given) if found.not_given else []
        if found.lacks_destination:
            own.append(reasons.explain_no_destination(found.records))
        if found.private:
            own.append(reasons.explain_private(found.private, is_stored=found.is_storage))
        return list(dict.fromkeys([*own, *await proceed()]))

    @hookimpl
    async def check_tool_call(self, request: Request, tool: Tool, call: ToolCall) -> None:
        """Record what the model puts in a call, and a private tool that no entry will name, as after a redirect."""
        await self._check_names(request)  # A resumed run may reach a child before it calls the model.
        if tool.name in self._private:
            stored = next((each for each in reversed(request.call_log.entries) if each.key == call.key), None)
            if not isinstance(stored, ToolCall) or stored.name != tool.name:
                Record(request.call_log, has_user=False).add_tool(tool.name, is_untrusted=not tool.trusted)
        # A sink's values are checked, and the calls of a child or a program come here one by one.
        is_unchecked = not (tool.child or tool.calls_tools) and await self._find_sink(request, tool) is None
        if is_unchecked and call.arguments and follows_untrusted(request, call):
            written = await _compute(lambda: _list_written_digests(tool, call), len(json_text(call.arguments)))
            read_records(request)[-1].add_written(written)

    @hookimpl(optionalhook=True)
    def has_read_private(self, request: Request) -> bool | None:
        """Tell `Memories` that what the model remembers now may be private."""
        return bool(self._list_private(read_records(request))) or None

    @hookimpl(tryfirst=True)
    async def finalize_tool_result(
        self, request: Request, proceed: Proceed, result: ToolResult, call: ToolCall
    ) -> ToolResult | None:
        """Store with a result what a person approved and what the result gives, before it can become an artifact."""
        tool = next((each for each in request.tools if each.name == call.name), None)
        if tool is None:
            return None
        keys = {
            APPROVED: await _list_approved_keys(request, tool, call),
            GIVEN: await _list_result_keys(request, tool, call, result),
        }
        marks = {name: " ".join(dict.fromkeys(map(digest, each))) for name, each in keys.items() if each}
        if not marks:
            return None
        finalized: ToolResult = await proceed()
        return attrs.evolve(finalized, metadata=finalized.metadata | marks)

    async def _find_objections(self, request: Request, tool: Tool, call: ToolCall) -> _Objections:
        sink = await self._find_sink(request, tool)
        if sink is None:
            return _Objections()
        records = read_records(request)
        private = self._list_private(records)
        if sink == "storage" or not follows_untrusted(request, call):
            return _Objections(records, private, is_storage=sink == "storage")
        destinations = await _read_destinations(tool, call, sink)
        not_given = _select_not_given(records, tool, destinations)
        names_one = any(each.argument in sink or EVERY_ARGUMENT in sink for each in destinations)
        return _Objections(records, private, not_given, lacks_destination=not names_one)

    def _list_private(self, records: Sequence[Record]) -> list[str]:
        """Return the private sources that the model may have read."""
        watched = [*self._private, UNKNOWN_TOOL, PRIVATE_MEMORY] if self._private else [PRIVATE_MEMORY]
        return [name for name in watched if any(record.has_read(name) for record in records)]

    async def _find_sink(self, request: Request, tool: Tool) -> _Sink | None:
        sink: _Sink | None = self._sinks.get(tool.name)
        if tool.name not in self._sinks:
            sink = await request.hooks.describe_sink(tool=tool)
        if sink is None or sink == "storage":
            return sink
        if not isinstance(sink, list | tuple):
            raise PluginError(f'describe_sink must return a list of arguments, "storage" or None, not {sink!r:.80}.')
        _validate_arguments(tool, sink)
        # Without declared properties a misspelt name could not be noticed, so every argument counts.
        return sink if not sink or "properties" in tool.parameters else [EVERY_ARGUMENT]


def _read_names(argument: str, given: Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else (None,)
    if not all(isinstance(name, str) and name for name in names):
        raise OptionsError(f"`{argument}` must be a list of names, not {given!r:.80}.")
    return tuple(map(str, names))


def _validate_arguments(tool: Tool, names: Sequence[str]) -> None:
    """Raise `OptionsError` if one of `names` is not an argument of `tool`."""
    declared = tool.parameters.get("properties")
    for name in names if isinstance(declared, dict) else ():
        if name != EVERY_ARGUMENT and name not in (declared or ()):
            raise OptionsError(
                f"`sinks` names the argument {name!r:.80}, which the tool {tool.name!r} does not have. "
                f"Its arguments are: {', '.join(declared or ()) or 'none'}."
            )


async def _read_destinations(tool: Tool, call: ToolCall, names: Sequence[str]) -> list[Destination]:
    arguments: Json = await effective_arguments(tool, call)
    return await _compute(lambda: find_destinations(tool, call, arguments, names), len(json_text(arguments)))


def _select_not_given(records: Sequence[Record], tool: Tool, values: Sequence[Destination]) -> list[Destination]:
    memories = [each for record in records for each in record.chat.memories if each.trust_tier == "first-party"]

    def is_given(key: str) -> bool:
        wanted = digest(key)
        is_recorded = any(record.has("person", wanted) or record.has("tool", wanted) for record in records)
        return is_recorded or any(key in _list_memory_keys(memory.text) for memory in memories)

    return [
        each for index, each in enumerate(values) if index >= MAX_VALUES or not any(map(is_given, each.keys(tool.name)))
    ]


@functools.lru_cache(maxsize=2_000)
def _list_memory_keys(text: str) -> frozenset[str]:
    return frozenset(list_given_keys(find_in_prose(text)))


async def _list_approved_keys(request: Request, tool: Tool, call: ToolCall) -> list[str]:
    """Return the keys of the values and links in `call`, if a person has approved this very call."""
    if not ToolContext(request.deps, call, request).is_approved:
        return []
    seen = [*await _read_destinations(tool, call, [EVERY_ARGUMENT]), *await _read_destinations(tool, call, [])]
    return [each.approval_key(tool.name) for each in seen[:MAX_VALUES]]


async def _list_result_keys(request: Request, tool: Tool, call: ToolCall, result: ToolResult) -> list[str]:
    """Return the keys of the values that `result` gives. A child's answer and a program's output give none."""
    if not result.trusted or result.is_error or call.key in request.call_log.children:
        return []
    chosen = find_chosen_values(tool, call)
    records = read_records(request)
    if chosen and follows_untrusted(request, call) and _is_steered(records, tool, chosen):
        return []
    arguments = " ".join([squeeze(each.text) for each in chosen])
    written = records[-1].read_digests("written")
    texts = [part for part in result.parts if isinstance(part, str)]

    def is_echo(letters: str) -> bool:
        return letters in arguments or digest(letters) in written

    def list_keys() -> list[str]:
        values = (value for text in texts for value in find_in_result(text, tool.name))
        return list_given_keys(value for value in values if not is_echo(squeeze(value.text)))

    return await _compute(list_keys, sum(map(len, texts)))


def _list_written_digests(tool: Tool, call: ToolCall) -> list[str]:
    """Return the digests of the values that a result could give by repeating an argument of `call`."""
    texts = [each.text for each in find_chosen_values(tool, call)]
    values = chain(texts, (value.text for text in texts for value in find_in_result(text, tool.name)))
    return [digest(squeeze(each)) for each in islice(values, MAX_VALUES)]


def _is_steered(records: Sequence[Record], tool: Tool, chosen: Sequence[Destination]) -> bool:
    """Return whether an argument is neither a given value nor made of the user's own words."""
    words = (word for each in _select_not_given(records, tool, chosen) for word in each.text.casefold().split(" "))
    return not all(any(record.has("word", digest(word)) for record in records) for word in words)


async def _compute(work: Callable[[], _T], characters: int) -> _T:
    return await asyncio.to_thread(work) if characters > _THREAD_CHARACTERS else work()
