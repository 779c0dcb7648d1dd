"""Runs one tool call on a server, through its questions, sign-ins and task, until it has a result or must pause.

- A call is sent again only if the server has said that it did not act on it, or has asked for the repetition.
- Everything that is needed to go on is in `_State`, which is stored when the call pauses. The exception is a request
  that an older server holds open. It lives in this process, and a call that has lost it ends with an error result.
"""

import asyncio
import contextlib
import functools
import hashlib
from collections.abc import AsyncIterator, Callable, Hashable
from typing import NamedTuple

import anyio
import attrs
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from adk_core import CustomEvent, Json, Pause, Resumption, ToolContext, ToolResult
from adk_core.battery import json_text, redact
from adk_plugins.mcp.errors import McpServerError, SignInRequiredError
from adk_plugins.mcp.listing import Declaration
from adk_plugins.mcp.open_requests import HeldQuestion, OpenRequest
from adk_plugins.mcp.questions import pause_for_question, pause_for_sign_in, read_input_requests, to_response
from adk_plugins.mcp.results import OutputCheck, convert_content, is_failure, read_structured
from adk_plugins.mcp.session import MAX_SIGN_INS, Session
from adk_plugins.mcp.settings import Settings

_STATE_VERSION = 1
_MAX_DETAIL_LENGTH = 1000
_MAX_SILENT_ROUNDS = 100  # rounds in which the server asks to be called again, and has no question
_ROUND_SECONDS = 0.1
_MAX_FAILED_POLLS = 5
_MIN_POLL_SECONDS, _DEFAULT_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 1, 60
_CANCEL_SECONDS = 1
_UNKNOWN = "Whether the call had any effect is unknown."


@attrs.define
class _State:
    """How far a call has come. `questions` are still to be asked, and `responses` still to be sent, by their keys."""

    user: str  # a digest of the name
    version: int = _STATE_VERSION
    has_begun: bool = False
    request_state: str | None = None
    task_id: str | None = None
    questions: dict[str, Json] = attrs.Factory(dict)
    responses: dict[str, Json] = attrs.Factory(dict)
    answered: list[str] = attrs.Factory(list)  # A task may list a question for a while after its answer.
    waits_for: str = ""  # "question", "held question", "visit" or "sign-in"


class _CallEndedError(Exception):
    """The call cannot go on. The message is the whole text of its error result."""


class PausedCall(NamedTuple):
    """What a paused call has left running on its server: a request with its question, a task, or both."""

    session: Session
    request: OpenRequest | None
    question: HeldQuestion | None
    task_id: str | None
    expiry: asyncio.TimerHandle
    loop: asyncio.AbstractEventLoop


class PausedCalls:
    """The paused calls of one server that have something running, by the key of each call."""

    def __init__(self) -> None:
        self._calls: dict[str, PausedCall] = {}

    def add(
        self,
        key: str,
        session: Session,
        held: tuple[OpenRequest, HeldQuestion] | None,
        task_id: str | None,
        seconds: float,
    ) -> None:
        """Remember a call for `seconds`, after which its open request is cancelled."""
        loop = asyncio.get_running_loop()
        request, question = held or (None, None)
        self._calls[key] = PausedCall(
            session, request, question, task_id, loop.call_later(seconds, self._drop, key), loop
        )

    def take(self, key: str) -> PausedCall | None:
        """Remove and return the call with `key`, if it has paused on this event loop."""
        paused = self._calls.get(key)
        if paused is None or paused.loop is not asyncio.get_running_loop():
            return None
        paused.expiry.cancel()
        return self._calls.pop(key)

    async def abandon(self, key: str) -> None:
        """Cancel on the server whatever the call with `key` has left running."""
        if (paused := self._drop(key)) and paused.task_id:
            await _cancel_task(paused.session, paused.task_id)

    def drop_all(self) -> None:
        for key in list(self._calls):
            self._drop(key)

    def _drop(self, key: str) -> PausedCall | None:
        if (paused := self.take(key)) and paused.request:
            paused.request.task.cancel()
        return paused


class Call:
    """One run of a tool's handler: from the start of the call, or from its last pause."""

    def __init__(
        self, session: Session, settings: Settings, paused: PausedCalls, tool: Declaration, context: ToolContext
    ) -> None:
        self._session = session
        self._settings = settings
        self._paused = paused
        self._tool = tool
        self._context = context
        self._state = _State(user=hashlib.sha256(session.user.encode(errors="surrogatepass")).hexdigest()[:16])
        self._request: OpenRequest | None = None  # a request that the server has held open over a question
        self._held: HeldQuestion | None = None

    async def run(self, check: OutputCheck) -> ToolResult:
        """Return the call's result, or raise `Pause`. A failure is an error result that says whether the tool ran."""
        call, session = self._context.call, self._session
        server = f"the MCP server {session.name!r}"
        try:
            json_text(call.arguments).encode()
        except UnicodeEncodeError:  # In the SDK, this would end the connection that every run shares.
            return ToolResult(call.id, "The arguments hold a lone surrogate, so the tool did not run.", is_error=True)
        try:
            result = await self._run_or_clean_up()
        except _CallEndedError as error:
            problem = str(error)
        except McpServerError as error:
            problem = f"The MCP server {session.name!r} is unavailable, so the tool did not run: {error}."
            if self._state.has_begun:
                problem = f"The call to {server} could not be finished: {session.describe(error)}. {_UNKNOWN}"
        except ConnectionClosedError as error:
            problem = f"The connection to {server} was lost: {session.describe(error)}. {_UNKNOWN}"
        except Exception as error:
            problem = f"The call to {server} failed: {session.describe(error)}."
        else:
            return await self._convert(session.transport.hide_tokens(result), check)
        return ToolResult(call.id, problem, is_error=True)

    async def _run_or_clean_up(self) -> Json:
        try:
            if self._context.resumption is not None:
                self._resume(self._context.resumption)
            return await self._run_with_sign_ins()
        except Pause:
            held = (self._request, self._held) if self._request and self._held else None
            if held or self._state.task_id:
                key = self._context.call.key
                self._paused.add(key, self._session, held, self._state.task_id, self._settings.task_timeout)
            raise
        except BaseException:
            if self._request is not None:
                self._request.task.cancel()
            if self._state.task_id is not None:
                await _cancel_task(self._session, self._state.task_id)
            raise

    def _resume(self, resumption: Resumption) -> None:
        """Restore the stored state, and apply the caller's decision to it."""
        if paused := self._paused.take(self._context.call.key):
            self._request = paused.request
        if resumption.state["version"] > _STATE_VERSION:
            raise _CallEndedError(f"The call was paused by a newer release of adk-core, and cannot go on. {_UNKNOWN}")
        if resumption.state["user"] != self._state.user:
            raise _CallEndedError(f"The call was begun for another user, and cannot go on. {_UNKNOWN}")
        state = self._state = _State(**resumption.state)
        if state.waits_for == "held question":
            if paused is None or paused.question is None:
                raise _CallEndedError(
                    "The server asked its question on a request that has since ended, so the answer was not "
                    f"delivered. The call was not repeated. {_UNKNOWN}"
                )
            if paused.question.response.done():
                self._context.request.report("answer_unused", "An MCP server stopped waiting before it was answered.")
            else:
                paused.question.response.set_result(to_response(paused.question.params, resumption))
        elif state.waits_for == "question":
            key = next(iter(state.questions))
            state.responses[key] = to_response(state.questions.pop(key), resumption)
        elif not resumption.is_accepted:
            outcome = _UNKNOWN if state.has_begun else "The tool did not run."
            raise _CallEndedError(f"The user declined the {state.waits_for} that the server requires. {outcome}")
        elif state.waits_for == "visit":
            del state.questions[next(iter(state.questions))]
        else:
            self._session.note_sign_in()

    async def _run_with_sign_ins(self) -> Json:
        sign_ins = 0
        while True:
            try:
                return await self._run_rounds()
            except SignInRequiredError as error:
                if sign_ins == MAX_SIGN_INS:
                    raise
                sign_ins += 1
                await sign_in(self._session, error, lambda: self._stored("sign-in"))

    async def _run_rounds(self) -> Json:
        state = self._state
        for _ in range(_MAX_SILENT_ROUNDS):
            if state.questions:
                raise self._ask(
                    next(iter(state.questions.values())), "visit" if state.waits_for == "visit" else "question"
                )
            state.waits_for = ""
            if state.task_id is None:
                result = await self._call_tool()
            else:
                async with _time_limit(self._settings.task_timeout):
                    result = await self._follow_task(state.task_id)
            if result is not None:
                return result
            if not (state.questions or state.task_id):
                await asyncio.sleep(_ROUND_SECONDS)
        raise McpServerError(f"it asked to be called again {_MAX_SILENT_ROUNDS} times")

    async def _call_tool(self) -> Json | None:
        """Send `tools/call`, and return its result. Return `None` if the server asks or begins a task instead."""
        state = self._state
        params: Json = {"name": self._tool.name, "arguments": self._context.call.arguments}
        optional = {"inputResponses": state.responses or None, "requestState": state.request_state}
        params |= {name: value for name, value in optional.items() if value is not None}
        try:
            async with _time_limit(self._settings.timeout):
                try:
                    result = await self._send("tools/call", params)
                except SessionNotFoundError:  # The server has restarted, and rejected the call without running it.
                    if state.has_begun:
                        raise
                    result = await self._send("tools/call", params)
        except MCPError as error:
            match error.code, error.data:
                case types.URL_ELICITATION_REQUIRED, {"elicitations": [_, *_] as visits}:
                    state.questions = {str(index): each | {"mode": "url"} for index, each in enumerate(visits)}
                    state.waits_for = "visit"
                    return None
            raise
        state.has_begun, state.responses = True, {}
        match result:
            case {"resultType": "input_required"}:
                state.request_state = result.get("requestState")
                state.questions = read_input_requests(result.get("inputRequests"))
            case {"resultType": "task", "taskId": str(task_id)}:
                state.task_id = task_id
            case {"task": {"taskId": str(task_id)}} if self._tool.needs_task:
                state.task_id = task_id
            case _:
                return result
        return None

    async def _follow_task(self, task_id: str) -> Json | None:
        """Poll a task, and return its result. Return `None` if it has questions."""
        state, named = self._state, {"taskId": task_id}
        if self._request is not None:
            return await self._fetch_task_result(named)
        if state.responses:
            async with _time_limit(self._settings.timeout):
                await self._send("tasks/update", named | {"inputResponses": state.responses})
            state.answered, state.responses = [*state.answered, *state.responses], {}
        shown = None
        while True:
            task = await self._get_task(named)
            if (message := task.get("statusMessage")) and message != shown:
                self._emit_progress(None, None, shown := str(message))
            match task:
                case {"status": "completed", "result": dict(result)}:
                    return result
                case {"status": "input_required", "inputRequests": requests}:
                    asked = read_input_requests(requests)
                    state.questions = {key: each for key, each in asked.items() if key not in state.answered}
                    if state.questions:
                        return None
                case {"status": "cancelled"} | {"status": "failed", "error": _}:
                    state.task_id = None
                    error = task.get("error")
                    cause = error.get("message") if isinstance(error, dict) else message
                    raise McpServerError(
                        f"its task has the status {task['status']!r}" + (f": {cause}" if cause else "")
                    )
                case {"status": "completed" | "failed" | "input_required"}:
                    return await self._fetch_task_result(named)
            await asyncio.sleep(_poll_seconds(task))

    async def _get_task(self, named: Json) -> Json:
        """Return a task's status. Asking has no effect, so a lost connection is tried again."""
        for _ in range(_MAX_FAILED_POLLS - 1):
            try:
                async with _time_limit(self._settings.timeout):
                    return await self._send("tasks/get", named)
            except SignInRequiredError:
                raise
            except (ConnectionClosedError, McpServerError):
                await asyncio.sleep(_DEFAULT_POLL_SECONDS)
        async with _time_limit(self._settings.timeout):
            return await self._send("tasks/get", named)

    async def _fetch_task_result(self, named: Json) -> Json:
        """Return a task's result in protocol 2025-11-25, where this request stays open and carries the questions."""
        return await self._send("tasks/result", named)

    async def _send(self, method: str, params: Json) -> Json:
        """Send a request, or go on with the one that was held open, and return the response. A question pauses."""
        if self._request is None:
            connection = self._session.connection()
            send = functools.partial(connection.send, method, params, needs_task=self._tool.needs_task)
            self._request = OpenRequest(send, self._owner())
        try:
            outcome = await self._request.wait(self._emit_progress)
        except BaseException:
            self._request = None
            raise
        if isinstance(outcome, HeldQuestion):
            self._held, self._state.has_begun = outcome, True
            raise self._ask(outcome.params, "held question")
        self._request = None
        return outcome

    def _owner(self) -> Hashable:
        """Return who may see this call's questions: its user if users are told apart, or else its conversation."""
        if self._settings.user is not None:
            return self._session.user
        conversation = self._context.request.outermost.conversation
        return conversation.id or id(conversation)

    def _ask(self, params: Json, waits_for: str) -> Pause:
        session = self._session
        if not self._settings.elicitation:
            raise McpServerError("it asked a question, and `elicitation` is off")
        return pause_for_question(session.name, session.transport.hide_tokens(params), self._stored(waits_for))

    def _stored(self, waits_for: str) -> Json:
        self._state.waits_for = waits_for
        self._state.questions = self._session.transport.hide_tokens(self._state.questions)
        return attrs.asdict(self._state)

    def _emit_progress(self, progress: float | None, total: float | None, message: str | None) -> None:
        call = self._context.call
        text = message and redact(message, self._session.transport.secrets)[:_MAX_DETAIL_LENGTH]
        data = {"call": call.key, "tool": call.name, "progress": progress, "total": total, "message": text}
        self._context.emit(CustomEvent("tool_progress", data))

    async def _convert(self, result: Json, check: OutputCheck) -> ToolResult:
        call, request = self._context.call, self._context.request
        secrets, trusted = self._session.transport.secrets, self._settings.trusted
        # The tool has run, and an error result would make the model run it again.
        if mismatch := await check(result):
            name = self._tool.name
            detail = f"The result of {name!r:.200} does not fit its output schema, and is passed on: {mismatch}"
            request.report("result_irregular", redact(detail, secrets)[:_MAX_DETAIL_LENGTH])
        if request.outer_calls and not (mismatch or is_failure(result)) and result.get("structuredContent") is not None:
            value = read_structured(result, self._tool.output_schema)  # Another tool reads this, and wants the data.
            text, marks = (value, {"json": False}) if isinstance(value, str) else (json_text(value), {"json": True})
            return ToolResult(call.id, text, trusted=trusted, provider_data={"adk-core": marks})
        content = convert_content(request, result, trusted=trusted)
        if is_failure(result):
            hide = functools.partial(redact, secrets=secrets, public=json_text(call.arguments))
            content = [hide(part) if isinstance(part, str) else part for part in content]
        whole = content[0] if len(content) == 1 else content or ""
        return ToolResult(call.id, whole, is_error=is_failure(result), trusted=trusted)


async def sign_in(session: Session, required: SignInRequiredError, get_state: Callable[[], Json]) -> None:
    """Sign in with this machine's browser, or raise the `Pause` that hands the address to a served user."""
    assert session.authorizer is not None
    if session.authorizer.uses_browser:
        return await session.sign_in_with_browser(required.challenge)
    url = await session.authorizer.start_sign_in(session.user, required.challenge)
    raise pause_for_sign_in(session.name, url, get_state())


@contextlib.asynccontextmanager
async def _time_limit(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds) as limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        raise _CallEndedError(
            f"The tool timed out after {seconds:g} s. Whether it had any effect is unknown."
        ) from None


def _poll_seconds(task: Json) -> float:
    milliseconds = task.get("pollIntervalMs", task.get("pollInterval"))
    if not isinstance(milliseconds, int | float):
        return _DEFAULT_POLL_SECONDS
    return max(_MIN_POLL_SECONDS, min(milliseconds, _MAX_POLL_SECONDS * 1000) / 1000)


async def _cancel_task(session: Session, task_id: str) -> None:
    """Ask the server to cancel a task. This may run while a run is being cancelled, so it is brief and never fails."""
    with anyio.move_on_after(_CANCEL_SECONDS, shield=True), contextlib.suppress(Exception):
        await session.connection().send("tasks/cancel", {"taskId": task_id}, None)
