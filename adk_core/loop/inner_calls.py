"""Inner calls: tool calls that a tool makes. The loop's own code runs them, so every hook and guard applies.

- They are stored in the child conversation of the outer call, where the model never sees them. The calls of one
  *round* start together and share a `response_key`, as the calls of one response do.
- After a wait or a crash the outer tool runs again from its start. A round that is stored returns its stored results,
  so no call runs twice. A round that differs from the stored one is an error, and runs nothing.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Sequence

import attrs

from adk_core._util import jsonio
from adk_core._util.jsonio import Json
from adk_core.conversation import ToolCall, ToolResult
from adk_core.conversation.entries import KIT, new_key
from adk_core.conversation.turns import Reply, Turns
from adk_core.errors import ConversationError, PluginError
from adk_core.loop import approvals, call_order
from adk_core.loop.entry_writes import prepare_entry_for_storing, store_entries
from adk_core.loop.step_tools import request_for_inner_calls
from adk_core.loop.tool_calls import answer_without_running
from adk_core.tools.execute import EndsRun, StillOpen, error_result, find_tool
from adk_core.values.request import options_of
from adk_core.values.state_keys import EXECUTIONS, RUN
from adk_core.values.tool import Tool
from adk_core.values.tool_context import ToolContext

VERSION = 1
_NOTE = "adk.inner_calls"
_UNKNOWN = "The call was cut off, so its outcome is unknown. It may or may not have had its effect."
_BEHIND_UNKNOWN = "The tool did not run, because a call before it was cut off."
_REPEATS_UNKNOWN = "the same call was cut off before, and may have had its effect"


class InnerCalls:
    """Lets a tool that is declared with `calls_tools=True` call the agent's other tools. Make one in its handler.

    The handler runs again from its start after a wait or a crash, and must then ask for the same calls in the same
    order. So it should have no effects of its own.

    The inner calls are stored in `conversation.children`, under the key of the outer call, and their events are wrapped
    in `ChildEvent`s. Their results hold text in place of artifacts. In a result's `provider_data["adk-core"]`,
    `"json"` says whether the tool returned data rather than text, and `"unknown"` marks a call that a crash cut off.
    """

    def __init__(self, context: ToolContext) -> None:
        request, call = context.request, context.call
        tool, execution = find_tool(request, call.name), EXECUTIONS.of(request).get(call.key)
        if tool is None or not tool.calls_tools or execution is None or execution.call.name != call.name:
            raise PluginError("InnerCalls needs a stored call to a tool that is declared with calls_tools=True.")
        self._call = call
        self._request = request_for_inner_calls(request, call)
        self._log = request.call_log.open_child(call.key)
        version = self._log.notes.setdefault(_NOTE, {"version": VERSION})["version"]
        if version > VERSION:
            problem = f"Inner calls are stored in format {version}, and this release reads up to {VERSION}."
            raise EndsRun(ConversationError(f"{problem} Upgrade adk-core."))
        self._stored_rounds = deque(turn for turn in Turns(self._log.entries).turns if isinstance(turn, Reply))
        self._count = 0
        self._cut_off: set[str] = set()  # the digests of the calls whose outcome is unknown
        self._is_busy = False

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that can be called: those that `list_tools` chose, deferred ones too, unless `direct_only`."""
        return self._request.tools

    @property
    def has_stored_calls(self) -> bool:
        """Whether an earlier run of the handler stored calls that this one has not asked for yet."""
        return bool(self._stored_rounds)

    async def run(self, calls: Iterable[tuple[str, Json]]) -> list[ToolResult]:
        """Run `calls`, each a tool's name and its arguments, as a response's calls run. Return their results in order.

        If one waits for a decision, the handler is left by an exception that it must not catch. A call that a crash cut
        off gets an error result, and so does any later call with the same name and arguments. Raise `ConversationError`
        if other calls are stored at this point.
        """
        if self._is_busy:
            raise PluginError("InnerCalls.run is already running. To run calls concurrently, pass them in one list.")
        asked = [ToolCall(self._next_id(), name, arguments) for name, arguments in calls]
        if not asked:
            return []
        digests = [self._digest(call) for call in asked]
        stored = self._stored_rounds[0] if self._stored_rounds else None
        if stored and digests != [call.provider_data[KIT]["asked"] for call in stored.calls]:
            raise ConversationError("The calls differ from those that were made before the interruption.")
        self._is_busy = True
        try:
            reply = self._stored_rounds.popleft() if stored else await self._store_round(asked, digests)
            results = await self._finish_round(reply)
        except Exception as error:  # An error from a hook or the store ends the run, as it does for a direct call.
            raise EndsRun(error) from None
        self._is_busy = False
        self._cut_off.update(digest for digest, result in zip(digests, results, strict=True) if _is_unknown(result))
        return results

    def _next_id(self) -> str:
        self._count += 1
        return f"{self._call.id}-{self._count}"

    def _digest(self, call: ToolCall) -> str:
        """Return what identifies `call` as the handler asked for it. Hooks may change or redact the stored call."""
        return hashlib.sha256(jsonio.canonical([self._call.key, call.name, call.arguments])).hexdigest()[:24]

    async def _store_round(self, asked: Sequence[ToolCall], digests: Sequence[str]) -> Reply:
        request, response_key = self._request, new_key()
        identity = self._call.identity or options_of(request).self_identity
        calls = []
        for original, digest in zip(asked, digests, strict=True):
            call = await request.hooks.adapt_tool_call(call=original)
            call = attrs.evolve(
                call,
                response_key=response_key,
                identity=identity,
                problem=_REPEATS_UNKNOWN if digest in self._cut_off else call.problem,
                provider_data=call.provider_data | {KIT: {"asked": digest}},
            )
            calls.append(await prepare_entry_for_storing(request, call))
        await store_entries(request, calls)
        return Reply(list(calls), calls)

    async def _finish_round(self, reply: Reply) -> list[ToolResult]:
        """Return the results of a stored round. Only the last round can lack some, and its open calls are run."""
        request = self._request
        if len(reply.results) < len(reply.calls):
            decisions = RUN.of(request).decisions.take_for_child(self._call.key)
            new = await approvals.apply_decisions(request, decisions) if decisions else []
            new += await call_order.run_latest_calls(request, None)
            if self._log.pending:
                raise StillOpen
            reply.results.update((result.call_key or "", result) for result in new)
            # Queued calls are answered first. Otherwise a crash in between would leave nothing in their way.
            for call in reversed(reply.calls):
                if call.key not in reply.results:
                    reply.results[call.key] = await self._give_up(call)
        return [reply.results[call.key] for call in reply.calls]

    async def _give_up(self, call: ToolCall) -> ToolResult:
        """Store the result of a call that a crash has cut off, or that was queued behind such a call."""
        if self._log.timeline.ledger.state(call.key) == "queued":
            return await answer_without_running(self._request, call, error_result(call, _BEHIND_UNKNOWN, trusted=True))
        detail = f"The inner call {call.id!r:.80} to {call.name!r:.80} was cut off, and its outcome is unknown."
        self._request.report("call_unanswered", detail)
        result = attrs.evolve(error_result(call, _UNKNOWN, trusted=True), provider_data={KIT: {"unknown": True}})
        return await answer_without_running(self._request, call, result)


def _is_unknown(result: ToolResult) -> bool:
    return bool(result.provider_data.get(KIT, {}).get("unknown"))
