"""Tells `on_change` what each plugin's implementation has changed, by comparing what goes in with what comes out.

- `Chains` wraps the implementations only if some plugin has `on_change`. Otherwise none of this code runs.
- No implementation is called an extra time, so the result of a default that a plugin has skipped stays unknown.
- The history is rendered again and again. A change to it is *lasting*, and is reported once in a conversation.
- A plugin is not told of its own changes.
"""

import inspect
import os
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Generator, Iterable, Mapping, Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary

from adk_core.conversation import Conversation, Message, ToolCall, ToolResult
from adk_core.conversation.timeline import Lineage
from adk_core.dispatch.callers import caller
from adk_core.dispatch.differences import Difference, compare, is_same_json, snapshot
from adk_core.dispatch.implementations import Implementation
from adk_core.dispatch.specs import SPECS, Spec
from adk_core.hookspecs import Proceed
from adk_core.values.changes import Change, ChangeKind
from adk_core.values.events import ArgumentsDelta, Event, ReasoningDelta, RefusalDelta, StepFinished, TextDelta
from adk_core.values.request import Request
from adk_core.values.state_keys import TOOL_CHANGES

# These hooks return a version of one of their arguments, so an answer can be compared with that argument.
_VERSIONS_OF = {
    "list_tools": "tools",
    "offer_tools": "tools",
    "filter_forged_tools": "tools",
    "adapt_generation": "generation",
    "adapt_tool_call": "call",
    "adapt_tool_call_id": "call_id",
    "prepare_entry": "entry",
    "finalize_tool_result": "result",
    "fit_context": "entries",
    "filter_thoughts": "thoughts",
    "restore_tool_call": "call",
    "sanitize_schema": "schema",
    "sanitize_tool_call_id": "call_id",
    "enforce_alternation": "turns",
    "classify_error": "error",
}
# An answer to these hooks is reported without its value, which is a whole request or reply, or means nothing to people.
_UNSHOWN_ANSWERS = frozenset(
    {"build_input", "build_http_request", "open_reply", "send_request", "query_server", "parse_input", "embed"}
)
# These hooks are called for each piece of a request, and one example shows what a plugin does with them.
_SAMPLED_HOOKS = frozenset({"count_tokens", "fingerprint_prefix"})
_HISTORY_HOOKS = frozenset({"fit_context", "enforce_alternation"}) | _SAMPLED_HOOKS
_HISTORY_ARGUMENTS = ("body", "http_request", "conversation")
_TOOL_HOOKS = frozenset({"render_tools", "render_tool_schema", "sanitize_schema"})


class ChangeTracker:
    """Wraps the plugins' implementations in one set of chains, and remembers which changes it has reported."""

    def __init__(self, listeners: Sequence[Implementation], plugins: Collection[int]) -> None:
        self._listeners = listeners
        self._plugins = plugins  # the `id` of each source of an implementation that is no default and no battery
        self._reported: WeakKeyDictionary[Lineage, set[int]] = WeakKeyDictionary()

    def wrap(self, spec: Spec, implementations: Sequence[Implementation]) -> list[Implementation]:
        """Return stand-ins for one hook's `implementations`, which also report what these change."""
        if spec.name in ("on_change", "on_close"):
            return list(implementations)
        wrapped = []
        for index, each in enumerate(implementations):
            listeners = [listener for listener in self._listeners if listener.source is not each.source]
            if listeners and id(each.source) in self._plugins:
                later = [other for other in implementations[index + 1 :] if self._is_other_plugin(other)]
                each = _Tracked(self, spec, each, listeners, later).create_stand_in()
            wrapped.append(each)
        return wrapped

    def _is_other_plugin(self, implementation: Implementation) -> bool:
        source = implementation.source
        return id(source) in self._plugins and all(listener.source is not source for listener in self._listeners)

    def is_new(self, request: Request, *key: object) -> bool:
        """Return whether the request's conversation has not had the lasting change with this `key`, and remember it."""
        reported = self._reported.setdefault(request.conversation.timeline.lineage, set())
        count = len(reported)
        reported.add(hash(key))
        return len(reported) > count


class _Tracked:
    """One implementation whose changes are reported."""

    def __init__(
        self,
        tracker: ChangeTracker,
        spec: Spec,
        implementation: Implementation,
        listeners: Sequence[Implementation],
        later: Sequence[Implementation],
    ) -> None:
        self.spec = spec
        self.implementation = implementation
        self.later = tuple(each.owner for each in later)
        self._tracker = tracker
        self._notify = caller(SPECS["on_change"], listeners, is_overridden=True)
        self._location = _locate(implementation)

    def create_stand_in(self) -> Implementation:
        original = self.implementation
        if original.is_wrapper and self.spec.kind != "chain":
            return original._replace(on_wrapped=self._report_wrapped)
        function: Any = self._filter_events if self.spec.kind == "pipeline" else self._call
        return original._replace(function=function, wants=self.spec.parameters, is_wrapper=False)

    def _call(self, request: Request, proceed: Proceed | None = None, **arguments: Any) -> Awaitable[Any]:
        return _Call(self, request, arguments).run(proceed)

    async def _report_wrapped(self, request: Request, before: Sequence[Any], after: Sequence[Any]) -> None:
        await self.announce(request, "provided", compare(snapshot(before), snapshot(after)))

    def _filter_events(self, request: Request, events: AsyncIterator[Event]) -> Any:
        taken = _TakenEvents(events)
        offered = {"request": request, "events": taken}
        changed = self.implementation.function(**{name: offered[name] for name in self.implementation.wants})
        return self._compare_events(request, taken, changed) if isinstance(changed, AsyncIterator) else changed

    async def _compare_events(
        self, request: Request, taken: "_TakenEvents", changed: AsyncIterator[Event]
    ) -> AsyncIterator[Event]:
        """Yield the filter's events, and compare them step by step with those that it took."""
        given: list[Event] = []
        step = 1
        try:
            async for event in changed:
                given.append(event)
                if isinstance(event, StepFinished):
                    await self.announce(request, "result", _compare_streams(taken.pop_step(), given), step=event.step)
                    given, step = [], event.step + 1
                yield event
        except Exception as error:
            if error is not taken.failure:
                await self.announce(request, "error", [Difference((), None, error)], step=step)
            raise
        finally:
            if close := getattr(changed, "aclose", None):
                await close()
        if not taken.is_exhausted:
            await self.announce(request, "answer", [Difference(("events",), None, "<the rest is dropped>")], step=step)
        await self.announce(
            request, "result", _compare_streams(taken.events, given), step=step if step == 1 else step - 1
        )

    async def announce(
        self,
        request: Request,
        kind: ChangeKind,
        differences: Iterable[Difference],
        *,
        subject: str = "",
        step: int | None = None,
        even_if_empty: bool = False,
    ) -> None:
        """Tell the listeners of `differences`, except for the lasting ones that the conversation has had already."""
        differences = list(differences)
        if not (differences or even_if_empty):
            return
        hook = self.spec.name
        if hook in _TOOL_HOOKS and kind != "error":
            TOOL_CHANGES.of(request).append(
                lambda later: self.announce(later, kind, differences, subject=subject, even_if_empty=even_if_empty)
            )
        always_lasts = kind != "error" and (self.spec.cache in ("text", "items") or hook in _HISTORY_HOOKS)
        key = (self.implementation.owner, self._location, hook, kind, subject)
        groups: dict[bool, list[Difference]] = {}
        if not differences and (not always_lasts or self._tracker.is_new(request, key)):
            groups[always_lasts] = []
        for each in differences:
            lasts = always_lasts or _is_in_history(each)
            if not lasts or self._tracker.is_new(request, key, hook in _SAMPLED_HOOKS or each.identify()):
                groups.setdefault(lasts, []).append(each)
        for lasts, group in groups.items():
            change = Change(
                plugin=self.implementation.owner,
                hook=hook,
                kind=kind,
                step=request.step if step is None else step,
                edits=tuple(each.to_edit() for each in group),
                subject=subject,
                location=self._location,
                skipped=self.later if kind == "answer" and self.spec.kind == "chain" else (),
                is_lasting=lasts,
            )
            await self._notify(request, change=change)


class _Call:
    """One call of a tracked implementation, of any kind of hook but a pipeline."""

    def __init__(self, tracked: _Tracked, request: Request, arguments: dict[str, Any]) -> None:
        self._tracked = tracked
        self._request = request
        self._arguments = arguments
        wants = tracked.implementation.wants
        # An observer's body and response are no longer used, and its charges are a copy.
        ignored = ("body", "response", "charges") if tracked.spec.kind == "observer" else ()
        self._before = {
            name: snapshot(value, name)
            for name, value in arguments.items()
            if name in wants and name not in ignored and not isinstance(value, Conversation)
        }
        self._sees_result = "proceed" in wants or tracked.implementation.is_wrapper
        self._watch = _ConversationWatch(request.conversation)
        self._passed: list[list[Difference]] = []  # how the arguments differed in each call of `proceed`
        self._results: list[Any] = []
        self._failures: list[Exception] = []

    async def run(self, proceed: Proceed | None) -> Any:
        spec, implementation = self._tracked.spec, self._tracked.implementation
        chain = [implementation]
        if proceed is not None:

            def rest(**arguments: Any) -> Awaitable[Any]:
                return self._run_rest(proceed, arguments)

            chain.append(implementation._replace(function=rest, wants=spec.arguments, is_wrapper=False))
        try:
            result = await self._watch.drive(caller(spec, chain, is_overridden=True)(self._request, **self._arguments))
        except Exception as error:
            await self._report("conversation", self._watch.take())
            if not any(error is each for each in self._failures):
                await self._report("error", [Difference((), self._failures[-1] if self._failures else None, error)])
            raise
        await self._report("conversation", self._watch.take())
        if spec.kind == "collector":
            await self._report("provided", compare([], snapshot(result)))
        elif spec.kind == "observer":
            await self._report("arguments", self._compare_arguments(self._arguments))
        elif not self._passed:
            await self._report_answer(result)
        elif self._sees_result:
            after = snapshot(result, self._result_name)
            if any(is_same_json(each, after) for each in self._results):
                return result
            if self._results:
                await self._report("result", compare(self._results[-1], after))
            elif self._failures:
                await self._report("result", [Difference((), self._failures[-1], self._show_answer(after))])
        return result

    @property
    def _result_name(self) -> str:
        return _VERSIONS_OF.get(self._tracked.spec.name, "")

    async def _run_rest(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        self._watch.enter_rest()
        try:
            differences = self._compare_arguments(arguments)
            is_repeat = differences in self._passed
            self._passed.append(differences)
            await self._report("conversation", self._watch.take())
            if is_repeat:
                await self._report("repeat", [], even_if_empty=True)
            else:
                await self._report("arguments", differences)
            result = await proceed(**arguments)
            if self._sees_result:
                self._results.append(snapshot(result, self._result_name))
            return result
        except Exception as error:
            self._failures.append(error)
            raise
        finally:
            self._watch.leave_rest()

    def _compare_arguments(self, arguments: dict[str, Any]) -> list[Difference]:
        differences: list[Difference] = []
        for name, value in arguments.items():
            if name in self._before or value is not self._arguments[name]:
                differences += compare(self._snapshot_of(name), snapshot(value, name), (name,))
        return differences

    def _snapshot_of(self, name: str) -> Any:
        return self._before[name] if name in self._before else snapshot(self._arguments[name], name)

    def _show_answer(self, answer: Any) -> Any:
        return None if self._tracked.spec.name in _UNSHOWN_ANSWERS else answer

    async def _report_answer(self, result: Any) -> None:
        hook = self._tracked.spec.name
        if name := self._result_name:
            differences = compare(self._snapshot_of(name), snapshot(result, name), (name,))
            await self._report("answer", differences, even_if_empty=bool(self._tracked.later))
        elif hook in _UNSHOWN_ANSWERS:
            await self._report("answer", [], even_if_empty=True)
        elif hook == "render_tool_schema":
            await self._report("answer", compare(self._snapshot_of("tool").get("parameters", {}), snapshot(result)))
        else:
            await self._report("answer", [Difference((), self._find_replaced(result), snapshot(result))])

    def _find_replaced(self, answer: Any) -> Any:
        """Return the argument that a rendering hook's `answer` has reworded or dropped, or else `None`."""
        if not (self._tracked.spec.name.startswith("render_") and self._arguments):
            return None
        name, value = next(iter(self._arguments.items()))
        if name in ("text", "instructions"):
            text = value if name == "text" else "\n".join(value)
            return None if text == answer else text
        return None if answer else self._snapshot_of(name)

    async def _report(self, kind: ChangeKind, differences: Iterable[Difference], even_if_empty: bool = False) -> None:
        if (differences := list(differences)) or even_if_empty:
            subject = "" if kind == "conversation" else _describe_subject(self._request, self._arguments)
            await self._tracked.announce(self._request, kind, differences, subject=subject, even_if_empty=even_if_empty)


class _ConversationWatch:
    """Finds what an implementation changes in a conversation.

    It compares only across the stretches in which the implementation's own code runs. So what another task does while
    the implementation waits, or what the rest of the chain does, is not attributed to it.
    """

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._start: tuple[int, dict[str, list[Any]]] | None = None
        self._open_rests = 0
        self._differences: list[Difference] = []

    def _read(self) -> dict[str, list[Any]]:
        chat = self._conversation
        return {"memories": [*chat.memories], "retrievables": [*chat.retrievables], "summaries": [*chat.summaries]}

    def _resume(self) -> None:
        if not self._open_rests:
            self._start = len(self._conversation.timeline), self._read()

    def _pause(self) -> None:
        if self._start is not None:
            (count, values), self._start = self._start, None
            if (now := self._read()) != values:
                self._differences += compare(values, now)
            if len(self._conversation.timeline) > count:
                added = enumerate(self._conversation.timeline.since(count), count)
                self._differences += [Difference(("entries", at), None, entry) for at, entry in added]

    def enter_rest(self) -> None:
        self._pause()
        self._open_rests += 1

    def leave_rest(self) -> None:
        self._open_rests -= 1
        self._resume()

    def take(self) -> list[Difference]:
        differences, self._differences = self._differences, []
        return differences

    @types.coroutine
    def drive(self, work: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await `work`, and watch the conversation whenever it runs."""
        steps = work.__await__()
        advance: Callable[[Any], Any] = steps.send
        value = None
        while True:
            self._resume()
            try:
                awaited = advance(value)
            except StopIteration as stop:
                return stop.value
            finally:
                self._pause()
            try:
                advance, value = steps.send, (yield awaited)
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                advance, value = steps.throw, error


class _TakenEvents:
    """The events that a filter reads, with a list of those that it has taken."""

    def __init__(self, source: AsyncIterator[Event]) -> None:
        self._source = source
        self.events: list[Event] = []
        self.failure: Exception | None = None
        self.is_exhausted = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            event = await anext(self._source)
        except Exception as error:
            self.failure, self.is_exhausted = error, True
            raise
        self.events.append(event)
        return event

    async def aclose(self) -> None:
        """Do nothing, because the pipeline closes the source."""

    def pop_step(self) -> list[Event]:
        """Remove and return the events up to the end of the earliest step."""
        end = next((at for at, each in enumerate(self.events, 1) if isinstance(each, StepFinished)), 0)
        step, self.events = self.events[:end], self.events[end:]
        return step


def _compare_streams(taken: Sequence[Event], given: Sequence[Event]) -> Iterable[Difference]:
    """Compare two lists of events. Deltas are joined first, so a filter that only regroups them has changed nothing."""

    def group(events: Sequence[Event]) -> dict[str, Any]:
        texts: dict[str, list[str]] = {}
        others = []
        for event in events:
            if isinstance(event, TextDelta | RefusalDelta | ReasoningDelta | ArgumentsDelta):
                texts.setdefault(event.type, []).append(event.text)
            elif isinstance(event, Event):
                others.append(event)
        return {kind: "".join(parts) for kind, parts in texts.items()} | {"events": others}

    return compare(group(taken), group(given))


def _is_in_history(difference: Difference) -> bool:
    path = difference.path
    return bool(path) and path[0] in _HISTORY_ARGUMENTS and any(isinstance(part, int) for part in path)


def _locate(implementation: Implementation) -> str:
    function = getattr(implementation.source, implementation.attribute, implementation.source)
    code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
    return f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}" if code else ""


def _describe_subject(request: Request, arguments: dict[str, Any]) -> str:
    """Return a few words for the tool or the entry that a hook was called for."""
    if isinstance(attributes := arguments.get("attributes"), Mapping) and attributes:
        return f"result of {attributes['tool']}" if "tool" in attributes else attributes.get("kind", "")
    match next((arguments[name] for name in ("call", "entry", "message", "tool") if name in arguments), None):
        case ToolCall(name=name):
            return f"result of {name}" if "result" in arguments else f"call to {name}"
        case ToolResult(call_id=call_id):
            calls = (each for each in reversed(request.call_log.entries) if isinstance(each, ToolCall))
            return f"result of {next((call.name for call in calls if call.id == call_id), 'a tool')}"
        case Message(role=role):
            return f"{role} message"
        case other:
            return str(getattr(other, "name", ""))
