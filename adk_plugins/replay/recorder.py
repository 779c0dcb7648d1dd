"""Records what passes through the hooks.

An exchange is recorded below the other plugins, so that the file has what was really sent. If one of those plugins
answers by itself, as a cache or another transport does, the exchange is recorded above them and marked `by_plugin`.
"""

import contextlib
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Self
from weakref import WeakKeyDictionary

import attrs

from adk_core import (
    Charge,
    Conversation,
    Generation,
    HttpRequest,
    Json,
    Message,
    NetworkError,
    OptionsError,
    Pause,
    ProviderError,
    QuotaError,
    Request,
    RunResult,
    ToolCall,
    ToolResult,
)
from adk_core.battery import SecretFinder, is_body_stable, redact, secrets_in_options
from adk_plugins.replay import codec
from adk_plugins.replay.comparison import count_common_start
from adk_plugins.replay.edits import apply_edits, find_edits
from adk_plugins.replay.errors import ReplayError
from adk_plugins.replay.event_log import EventLog
from adk_plugins.replay.session import Exchange, RunState, find_parent_call
from adk_plugins.replay.writer import Writer

_KEPT_BODIES = 256  # The latest body of so many conversations is kept, to write the next one as edits.


@attrs.define(eq=False)
class _Call:
    """An exchange that is being recorded. It gets its `number` when its request is queued."""

    exchange: Exchange
    run: RunState
    attempt: "_Attempt"
    is_by_plugin: bool
    number: int | None = None
    start: float = attrs.Factory(time.time)


@attrs.define(eq=False)
class _Attempt:
    """One call of a hook's whole chain. `call` is the latest exchange below the plugins, or else the one above them."""

    call: _Call | None = None
    is_http: bool = False


class Recorder:
    """Turns the hooks' arguments and results into records. Any thread and event loop may use it."""

    def __init__(self, writer: Writer, secrets: SecretFinder) -> None:
        self._writer = writer
        self._secrets = secrets
        self._lock = threading.RLock()
        self._attempt: ContextVar[_Attempt | None] = ContextVar("adk_recorded_attempt", default=None)
        self._reached_tools: ContextVar[list[tuple[ToolCall, bool]] | None] = ContextVar(
            "adk_recorded_tools", default=None
        )
        self._conversations: WeakKeyDictionary[Conversation, int] = WeakKeyDictionary()
        self._stored_conversations: dict[str, int] = {}
        self._bodies: OrderedDict[tuple[str, str, int], tuple[int, Json]] = OrderedDict()
        self._times: defaultdict[str, dict[str, list[float]]] = defaultdict(dict)
        self._options: object = None  # These two are the latest whose credentials were noted.
        self._last_sent: object = None

    # Runs

    async def wrap_run(
        self, run: RunState, request: Request, prompt: Message | None, proceed: Callable[[], Awaitable[Any]]
    ) -> RunResult[Any]:
        start, run.is_wrapped = time.time(), True
        self._number_run(run, request, has_prompt=prompt is not None)
        try:
            result: RunResult[Any] = await proceed()
        except BaseException as error:
            with contextlib.suppress(ReplayError):  # The run's own error matters more.
                self._end_run(run, start, {"error": self._encode_error(error)}, error)
            raise
        pending = {"pending": [call.name for call in result.pending]} if result.pending else {}
        self._end_run(run, start, {"stop_reason": result.stop_reason, **pending}, None)
        return result

    def _number_run(self, run: RunState, request: Request, **fields: Any) -> int:
        """Return the number of `run`, and queue its record if it has none yet."""
        with self._lock:
            if run.number is None or fields:
                self._learn_secrets(request)
                run.number = self._writer.take_number("run")
                record = {"kind": "run", "run": run.number, **self._describe_place(request), **fields}
                if run.parent is not None and run.parent.number is not None:
                    record["parent"] = run.parent.number
                if parent_call := find_parent_call(request):
                    record["parent_call"], record["parent_index"] = parent_call
                self._writer.add(record)
            return run.number

    def _end_run(self, run: RunState, start: float, outcome: Json, error: BaseException | None) -> None:
        with self._lock:
            self._writer.add({"kind": "end", "run": run.number, **outcome})
            self._note_time("run", run.number, start)
            if run.parent is None:
                self._writer.add({"kind": "times", **self._times})
                self._times.clear()
            self._flush(run, error)

    def _describe_place(self, request: Request) -> Json:
        conversation = request.conversation
        if conversation.id is not None and conversation.call_key is None:  # It may be opened again for each turn.
            numbers: Any = self._stored_conversations
            key: object = conversation.id
        else:
            numbers, key = self._conversations, conversation
        if key not in numbers:
            numbers[key] = self._writer.take_number("conversation")
        return {"conversation": numbers[key], "agent": request.options.self_identity}

    def write(self, run: RunState, request: Request, kind: str, fields: Json) -> None:
        """Queue a record of any kind, with the run and the step of `request`."""
        with self._lock:
            self._writer.add({"kind": kind, "run": self._number_run(run, request), "step": request.step, **fields})

    def is_outdated(self) -> bool:
        return self._writer.is_outdated()

    def flush(self, run: RunState) -> None:
        """Write the records that were queued after the end of `run`."""
        if self._writer.has_begun:
            with self._lock:
                self._flush(run)

    def _note_time(self, kind: str, number: int | None, start: float) -> None:
        self._times[kind][str(number)] = [round(start, 3), round(time.time() - start, 3)]

    def _flush(self, run: RunState, error: BaseException | None = None) -> None:
        """Write the queued records, unless they would begin the file with an `error` that is not worth replaying.

        A wrong setting, such as a missing key, creates no file. A model that is out of reach replaces none.
        """
        if not self._writer.has_begun and isinstance(error, OptionsError):
            return
        if _is_out_of_reach(error) and self._writer.would_replace:
            return
        try:
            self._writer.flush()
        except ReplayError as failure:
            raise run.fail(failure) from None

    # Secrets

    def _learn_secrets(self, request: Request) -> None:
        if request.options is not self._options:
            self._options = request.options
            self._secrets.add(secrets_in_options(request.options))

    def before_sending(self, run: RunState, request: Request, http_request: HttpRequest) -> None:
        """Note the request's credentials. If the file is known to be unwritable, the request is not paid for."""
        if attempt := self._attempt.get():
            attempt.is_http = True
        with self._lock:
            if (sent := (http_request.url, http_request.headers)) != self._last_sent:
                self._last_sent = sent
                self._secrets.add(secrets_in_options(request.options, http_request))
            is_first = not (self._writer.has_begun or self._writer.would_replace)
            if is_first or self._writer.has_failed:  # Otherwise it is written with its reply.
                self._flush(run)

    def _encode_error(self, error: BaseException) -> Json:
        """Return `error` as JSON. A server may echo a key in part or escaped, which only `redact` recognises."""
        fields = codec.encode_error(error)
        if not isinstance(error, ProviderError):
            fields["message"] = redact(fields["message"], self._secrets.known)
        redacted: Json = self._secrets.redact_echoes(fields)
        return redacted

    # Exchanges

    async def above_plugins(self, run: RunState, exchange: Exchange) -> Any:
        attempt = _Attempt()
        attempt.call = _Call(exchange, run, attempt, is_by_plugin=True)
        self._attempt.set(attempt)
        return await self._exchange(attempt.call)

    async def below_plugins(self, run: RunState, exchange: Exchange) -> Any:
        attempt = self._attempt.get() or _Attempt()
        call = attempt.call = _Call(exchange, run, attempt, is_by_plugin=False)
        if exchange.hook == "open_reply":
            self._queue_request(call)
        return await self._exchange(call)

    def _is_superseded(self, call: _Call) -> bool:
        return call.is_by_plugin and call.attempt.call is not call

    async def _exchange(self, call: _Call) -> Any:
        exchange = call.exchange
        self._learn_secrets(exchange.request)
        first_charge = exchange.request.conversation.charge_count
        try:
            reply = await exchange.proceed()
        except BaseException as error:
            self.finish(call, {}, error)
            raise
        if self._is_superseded(call):
            return reply
        if exchange.hook == "embed":
            vectors = [[float(number) for number in vector] for vector in reply] if _is_matrix(reply) else None
            self.finish(call, {"response": vectors, "charges": self._claim_charges(call, first_charge)}, None)
        elif not isinstance(reply, dict):
            return _RecordedStream(self, call, reply)
        elif reply or exchange.hook == "open_reply":  # An empty answer says that the server was not asked.
            self.finish(call, {"response": codec.encode_reply(reply)}, None)
        return reply

    def _claim_charges(self, call: _Call, first: int) -> list[Json]:
        """Return the charges of a batch of embeddings, without those that a batch beside it has recorded."""
        request = call.exchange.request
        claimed: dict[int, Charge] = request.state.setdefault((self, "charges"), {})
        charges = [
            charge
            for charge in request.conversation.charges_between(first)
            if charge.model == call.exchange.model and id(charge) not in claimed
        ]
        claimed.update((id(charge), charge) for charge in charges)
        return [codec.encode(charge) for charge in charges]

    def _queue_request(self, call: _Call) -> None:
        exchange, request = call.exchange, call.exchange.request
        with self._lock:
            is_in_run = exchange.hook != "query_server"  # The question comes before `wrap_run`.
            run = {"run": self._number_run(call.run, request), "step": request.step} if is_in_run else {}
            place = self._describe_place(request)
            call.number = self._writer.take_number("call")
            record = {"kind": "request", "call": call.number, "hook": exchange.hook, "model": exchange.model}
            key = exchange.hook, exchange.model, place["conversation"]
            base, old = self._bodies.pop(key) if key in self._bodies else self._find_similar(exchange)
            edits = find_edits(old, exchange.body)
            for edit in edits:
                self._writer.add({"kind": "edit", "call": call.number, **edit})
            extras = {"base": base, "by_plugin": call.is_by_plugin}
            self._writer.add(record | run | place | {name: value for name, value in extras.items() if value})
            if exchange.hook == "open_reply":
                # The next body shares most items with this one, and identical items are the quickest to compare.
                self._bodies[key] = call.number, exchange.body if is_body_stable(request) else apply_edits(old, edits)
                if len(self._bodies) > _KEPT_BODIES:
                    self._bodies.popitem(last=False)

    def _find_similar(self, exchange: Exchange) -> tuple[int | None, Json]:
        """Return the number and body of the latest request to the model that shares the most with this one."""
        best: tuple[int | None, Json] = None, {}
        best_score = 0
        for (hook, model, _), (number, body) in self._bodies.items():
            if (hook, model) == (exchange.hook, exchange.model):
                score = sum(
                    count_common_start(old, new) if isinstance(old, list) and isinstance(new, list) else old == new
                    for old, new in ((body.get(name), value) for name, value in exchange.body.items())
                )
                if score >= best_score:
                    best, best_score = (number, body), score
        return best

    def finish(self, call: _Call, fields: Json, error: BaseException | None, log: EventLog | None = None) -> None:
        """Write the reply to `call`. An `error` that is no `Exception` means that the reply was not read to its end."""
        if self._is_superseded(call):
            return
        if isinstance(error, Exception):
            fields["error"] = self._encode_error(error)
        elif error is not None:
            fields["interrupted"] = True
        events = None if log is None else log.to_json(self._secrets, has_failed=error is not None)
        with self._lock:
            if call.number is None:
                self._queue_request(call)
            self._writer.add({"kind": "reply", "call": call.number, **fields}, events=events)
            self._note_time("call", call.number, call.start)
            # The generation follows at once, and is written together with the reply.
            # A provider's error has no class yet, so it cannot decide whether an earlier recording is replaced.
            is_undecided = isinstance(error, ProviderError) and self._writer.would_replace
            if (error is not None or call.exchange.hook != "open_reply") and not is_undecided:
                with contextlib.suppress(ReplayError):  # The run fails with it at its next step or at its end.
                    self._flush(call.run, error)

    def on_generation(self, generation: Generation) -> None:
        fields = codec.encode(generation)
        for entry in fields["entries"]:  # The reply has these, and they are of no use to a reader.
            entry.pop("payload", None)
            entry.pop("provider_data", None)
        self._write_outcome("generation", fields)

    def on_request_error(self, error: ProviderError) -> None:
        attempt = self._attempt.get()
        # Another transport's error, such as a scripted one, may have been kept from the battery's classification.
        is_final = {"is_final": True} if attempt and not attempt.is_http and type(error) is ProviderError else {}
        self._write_outcome("failure", {"error": self._encode_error(error), **is_final}, error)

    def _write_outcome(self, kind: str, fields: Json, error: ProviderError | None = None) -> None:
        attempt = self._attempt.get()
        if attempt and (call := attempt.call) and call.number and call.exchange.hook == "open_reply":
            self._attempt.set(None)
            attempt.call = None  # The cycle would keep the request alive.
            with self._lock:
                self._writer.add({"kind": kind, "call": call.number, **fields})
                with contextlib.suppress(ReplayError):  # What has been paid for is stored, and then the run fails.
                    self._flush(call.run, error)

    # Tools

    async def call_tool(
        self, run: RunState, request: Request, call: ToolCall, proceed: Callable[[], Awaitable[Any]]
    ) -> ToolResult:
        """Record the result of `call` if its tool runs. A call that a guard stops is stopped again on replay."""
        start, first_charge = time.time(), request.conversation.charge_count
        reached: list[tuple[ToolCall, bool]] = []
        token = self._reached_tools.set(reached)
        outcome: ToolResult | Pause | None = None
        try:
            result: ToolResult = await proceed()
            outcome = result
            return result
        except Pause as pause:
            outcome = pause
            raise
        finally:
            self._reached_tools.reset(token)
            if reached:
                fields = _describe_tool(*reached[0], outcome)
                if request.outer_calls:
                    fields["outer"] = [outer.id for outer in request.outer_calls]
                charges = request.conversation.charges_between(first_charge)
                if own := [codec.encode(charge) for charge in charges if charge.key == call.key]:
                    fields["charges"] = own
                self._write_tool(run, request, start, fields)

    def note_tool_runs(self, call: ToolCall, *, is_for_replay: bool) -> None:
        """Note that the tool of `call` is about to run, and whether a replay needs its arguments and its result."""
        if (reached := self._reached_tools.get()) is not None:
            reached.append((call, is_for_replay))

    def _write_tool(self, run: RunState, request: Request, start: float, fields: Json) -> None:
        with self._lock:
            number = self._writer.take_number("tool")
            self.write(run, request, "tool", {"tool": number, **fields})
            self._note_time("tool", number, start)
            if not run.is_wrapped:  # Otherwise it is written with the next reply, or at the run's end.
                with contextlib.suppress(ReplayError):  # The result is stored, and then the run fails.
                    self._flush(run)


def _is_out_of_reach(error: BaseException | None) -> bool:
    """Return whether `error` says that the network, the key or the account kept the request from the model."""
    is_denied = isinstance(error, ProviderError) and error.status in (401, 403)
    return is_denied or isinstance(error, NetworkError | QuotaError)


def _describe_tool(call: ToolCall, is_for_replay: bool, outcome: ToolResult | Pause | None) -> Json:
    """Return the fields of a `tool` record. Content is left out unless needed, as a plugin may hide it from models."""
    fields: Json = {"name": call.name, "id": call.id} | ({"arguments": call.arguments} if is_for_replay else {})
    if outcome is None:
        return fields | {"interrupted": True}
    if isinstance(outcome, Pause):
        names = ("name", "arguments", "schema", "state") if is_for_replay else ("name",)
        return fields | {"pause": {name: getattr(outcome, name) for name in names}}
    return fields | {"result": codec.encode(outcome) if is_for_replay else {"is_error": outcome.is_error}}


def _is_matrix(vectors: Any) -> bool:
    return all(
        isinstance(vector, list | tuple) and all(isinstance(each, int | float) for each in vector) for vector in vectors
    )


class _RecordedStream:
    """Passes on the events of a reply, and has them written when the reply ends, fails or is closed."""

    def __init__(self, recorder: Recorder, call: _Call, source: AsyncIterable[Json]) -> None:
        self._recorder = recorder
        self._call = call
        self._source = source
        self._iterator = aiter(source)
        self.has_time_limits = getattr(source, "has_time_limits", False)
        self._log: EventLog | None = EventLog()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Json:
        try:
            event = await anext(self._iterator)
        except BaseException as error:
            self._finish(None if isinstance(error, StopAsyncIteration) else error)
            raise
        if self._log is not None:
            self._log.add(codec.encode_reply(event))
        return event

    def _finish(self, error: BaseException | None) -> None:
        if self._log is not None:
            log, self._log = self._log, None
            self._recorder.finish(self._call, {}, error, log)

    async def aclose(self) -> None:
        self._finish(GeneratorExit())
        try:
            if self._iterator is not self._source:  # `__aiter__` may be a generator.
                await _close(self._iterator)
        finally:
            await _close(self._source)


async def _close(events: object) -> None:
    if close := getattr(events, "aclose", None):
        await close()
