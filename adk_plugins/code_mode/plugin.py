"""The `CodeMode` plugin and its tool `run_code`.

The core's `InnerCalls` stores, guards and runs each call of a program. The tools stay directly callable, because a
single call needs no program, and a file in a result can reach the model in no other way.
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from adk_core import (
    Conversation,
    ConversationError,
    InnerCalls,
    LateTool,
    OptionsError,
    PluginError,
    Proceed,
    Request,
    Tool,
    ToolCall,
    ToolContext,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.battery import follows_untrusted, json_text, visible_text
from adk_plugins.code_mode.signatures import name_functions, signature_of
from adk_plugins.code_mode.values import is_unknown, read_text, read_value

if TYPE_CHECKING:
    from adk_plugins.code_mode.interpreter import Interpreter

MAX_CODE = 100_000
_MAX_LISTED = 8
_MAX_ARGUMENTS_SHOWN = 100
_DESCRIPTION = (
    "Run Python to call many tools in one step. You see only what it prints and its last expression. "
    "Call a tool with `await name(argument=value)`, or several with `await asyncio.gather(...)`, which takes no "
    "keywords. A failed call raises RuntimeError. No files, network, packages or variables from earlier runs."
)
_DEFERRED = "Tools that you find by searching can be called too, with _ for any - in the name."
_NO_OUTPUT = "The program printed nothing and has no result."
_CANNOT_RESUME = "The program was interrupted and cannot be resumed. No call has run twice."
_HEADINGS = {
    "ran": "These calls have run, so do not repeat their effects",
    "failed": "These calls failed or were denied",
    "unknown": "These calls were cut off, and their outcome is unknown",
    "not run": "These calls did not run",
}


class CodeMode:
    """Adds the tool `run_code`, which runs Python in a sandbox where the agent's tools are async functions.

    A program may compute for `max_seconds`, not counting the time of its tools, and make `max_calls` calls.
    `max_memory_mb` limits its memory, and also the total size of its calls' arguments and results.

    A program can call deferred tools and children, but not hand-offs or `direct_only` tools. The tool `get-user`
    becomes the function `get_user`, and `from` becomes `from_`. An error result or a denial raises `RuntimeError`. The
    clock stands still, there is no `sleep`, and no variable outlasts its program.

    The output is trusted only if every result was trusted, and the model had read nothing untrusted before it wrote the
    program. A new prompt ends a waiting program. If a resumed program makes different calls, as it may after a tool is
    removed, it stops and the model is told so.

    A process that is forked after its parent has run a program cannot use code mode, and gets a `PluginError`.
    """

    def __init__(self, *, max_seconds: float = 10, max_memory_mb: int = 64, max_calls: int = 1000) -> None:
        if type(max_seconds) not in (int, float) or not 0 < max_seconds < math.inf:
            raise OptionsError(f"`max_seconds` must be a positive number, not {max_seconds!r:.80}.")
        for name, value in (("max_memory_mb", max_memory_mb), ("max_calls", max_calls)):
            if type(value) is not int or not 0 < value <= 1_000_000:
                raise OptionsError(f"`{name}` must be a whole number from 1 to 1,000,000, not {value!r:.80}.")
        try:
            from adk_plugins.code_mode.interpreter import Limits, check_not_forked
        except ModuleNotFoundError as error:
            raise PluginError(
                "CodeMode needs pydantic-monty. Install adk-core with the extra 'code-mode': "
                'pip install ".[code-mode]" in its source folder.'
            ) from error
        self._check_not_forked = check_not_forked
        self._limits = Limits(max_seconds, max_memory_mb * 2**20, max_calls)
        # A program may call a sequential tool, which must not run beside the response's other calls.
        self._tool = tool(
            self._run_code,
            name="run_code",
            description=_DESCRIPTION,
            calls_tools=True,
            direct_only=True,
            sequential=True,
        )

    @hookimpl
    def provide_tools(self) -> list[Tool]:
        self._check_not_forked()
        return [self._tool]

    @hookimpl
    async def offer_tools(self, tools: Sequence[Tool], proceed: Proceed) -> Sequence[Tool | LateTool]:
        """Add the signatures of the tools that `list_tools` chose to the description of `run_code`."""
        functions = name_functions([each for each in tools if not each.direct_only])
        lines = [name + signature_of(each).text for name, each in functions.items() if not each.deferred]
        if len(lines) < len(functions):
            lines.append(_DEFERRED)
        described = [_with_lines(each, tuple(lines)) if self._is_own(each) else each for each in tools]
        offered: Sequence[Tool | LateTool] = await proceed(tools=described)
        return offered

    @hookimpl
    async def finalize_tool_result(
        self, request: Request, result: ToolResult, call: ToolCall, proceed: Proceed
    ) -> ToolResult | None:
        """Tell the model which calls had run if a program failed, whatever ended it, and which were cut off."""
        log = request.call_log.children.get(call.key)
        if log is None or not any(each.name == call.name and self._is_own(each) for each in request.tools):
            return None
        report = _report_calls(log, has_failed=result.is_error)
        if not report:
            return None
        content = f"{result.content}\n{report}" if isinstance(result.content, str) else [*result.parts, report]
        trusted = result.trusted and _is_trusted(request, call, log)
        finalized: ToolResult = await proceed(result=attrs.evolve(result, content=content, trusted=trusted))
        return finalized

    def _is_own(self, tool: Tool) -> bool:
        return tool.handler is self._tool.handler

    async def _run_code(self, code: str, context: ToolContext) -> ToolResult:
        from adk_plugins.code_mode.interpreter import Interpreter, ProgramError

        request, call = context.request, context.call
        if len(code) > MAX_CODE:
            return ToolResult(call.id, f"`code` may have {MAX_CODE:,} characters.", is_error=True, trusted=True)
        inner = InnerCalls(context)
        functions = name_functions(inner.tools)
        seed = json_text([call.id, code])
        async with Interpreter(code, functions, self._limits, now=call.created_at, seed=seed) as program:
            try:
                await _run_rounds(request, program, inner, functions)
                outcome, is_error = program.output, False
            except (ProgramError, ConversationError) as error:
                outcome, is_error = str(error), True
        if inner.has_stored_calls:
            outcome, is_error = f"{outcome}\n{_CANNOT_RESUME}" if is_error else _CANNOT_RESUME, True
        text = "\n".join(filter(None, [program.printed.rstrip("\n"), outcome])) or _NO_OUTPUT
        trusted = _is_trusted(request, call, request.call_log.children[call.key])
        return ToolResult(call.id, text, is_error=is_error, trusted=trusted)


async def _run_rounds(request: Request, program: "Interpreter", inner: InnerCalls, functions: dict[str, Tool]) -> None:
    """Run the program to its end, and answer each round of its calls."""
    answers: list[Any] = []
    while calls := await program.advance(answers):
        results = await inner.run((functions[each.function].name, each.arguments) for each in calls)
        answers = []
        for each, result in zip(calls, results, strict=True):
            text = await read_text(request, result)
            program.count_data(len(text))
            # A program could re-encode whatever it gets, so redacting only its output would not be enough.
            call = ToolCall(result.call_id, functions[each.function].name, each.arguments)
            text = await visible_text(request, result, call, text)
            error = RuntimeError(f"{each.function}: {text}") if result.is_error else None
            answers.append(error or read_value(functions[each.function], result, text))


@functools.lru_cache(maxsize=64)
def _with_lines(tool: Tool, lines: tuple[str, ...]) -> Tool:
    """Return `tool` with `lines` after its description. It is the same object each time, so the render cache hits."""
    return attrs.evolve(tool, description="\n".join([tool.description, *lines]))


def _is_trusted(request: Request, call: ToolCall, log: Conversation) -> bool:
    """Return whether a program's output can be trusted. It may repeat any result, and any text in the program."""
    return all(result.trusted for result in log.tool_results().values()) and not follows_untrusted(request, call)


def _report_calls(log: Conversation, *, has_failed: bool) -> str:
    """Return the lines that tell the model what became of a program's calls."""
    results = log.tool_results()
    waiting = {call.key for call in log.timeline.calls_in_state("waiting", "queued")}
    groups: dict[str, list[ToolCall]] = {name: [] for name in _HEADINGS}
    for call in (entry for entry in log.entries if isinstance(entry, ToolCall)):
        if (result := results.get(call.key)) is None:
            groups["not run" if call.key in waiting else "unknown"].append(call)
        else:
            groups["unknown" if is_unknown(result) else "failed" if result.is_error else "ran"].append(call)
    shown = [name for name, calls in groups.items() if calls and (has_failed or name == "unknown")]
    return "\n".join(f"{_HEADINGS[name]}: {_list_calls(groups[name])}" for name in shown)


def _list_calls(calls: Sequence[ToolCall]) -> str:
    """Return `calls` with their arguments. Of a long list, the earlier calls are only counted."""
    earlier = Counter(call.name for call in calls[:-_MAX_LISTED])
    counts = ", ".join(f"{count} to {name}" for name, count in earlier.items())
    latest = ", ".join(
        f"{call.name}({json_text(call.arguments):.{_MAX_ARGUMENTS_SHOWN}})" for call in calls[-_MAX_LISTED:]
    )
    return f"{counts}, and then {latest}" if earlier else latest
