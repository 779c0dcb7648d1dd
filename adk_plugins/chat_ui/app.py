"""The ASGI app and its routes. No conversation is opened before the application has allowed the request."""

import asyncio
import contextlib
import functools
import logging
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import Any, Self
from urllib.parse import quote

import attrs
import msgspec

from adk_core import (
    AdkError,
    Agent,
    ApprovalError,
    ConflictError,
    ConversationStore,
    OptionsError,
    ToolResult,
    read_media,
)
from adk_core.battery import read_answer, redacted_error
from adk_plugins.chat_ui import asgi, files, history
from adk_plugins.chat_ui.access import Access, Authorization, Authorize
from adk_plugins.chat_ui.ag_ui import AgUi
from adk_plugins.chat_ui.ai_sdk import AiSdk
from adk_plugins.chat_ui.asgi import HttpError, Receive, Scope, Send
from adk_plugins.chat_ui.cache import ChatCache
from adk_plugins.chat_ui.chat_list import ChatList
from adk_plugins.chat_ui.claims import RunNote
from adk_plugins.chat_ui.display import Cost, Display, ErrorText
from adk_plugins.chat_ui.feed import ChatProtocol, Feed, Snapshot, View
from adk_plugins.chat_ui.inspector import Inspector
from adk_plugins.chat_ui.live_run import QUIET_SECONDS
from adk_plugins.chat_ui.page import Page
from adk_plugins.chat_ui.parts import Turn
from adk_plugins.chat_ui.plans import UNSEEN_NOTE, Plan, has_named_messages, plan_for
from adk_plugins.chat_ui.posted import ChatInput, decode_body, validate_id
from adk_plugins.chat_ui.prompts import short_hash
from adk_plugins.chat_ui.runs import Runs
from adk_plugins.chat_ui.transcript import Transcript
from adk_plugins.chat_ui.turns import message_ids

_log = logging.getLogger("adk_plugins.chat_ui")

_PROTOCOLS: dict[str, Callable[[Display], ChatProtocol]] = {"ai-sdk": AiSdk, "ag-ui": AgUi}
_ROUTE = re.compile(
    rf"/(?P<protocol>ai-sdk|ag-ui)(?:/(?P<chat>.+)/(?P<what>messages|stream|stop|inspect|files/{files.NAME_PATTERN}))?/?",
    re.DOTALL,
)
_BUSY_SECONDS = 2  # A request waits this long, since a run may be ending or a duplicate request starting one.
_BUSY_RETRY_SECONDS = 0.1
_STOP_SECONDS = 15
_DEFAULT_CHATS = 50
_MAX_CHATS = 200
_NO_TURN = Turn("", None, (), "complete")

Batches = AsyncGenerator[list[Any], None]


class _Stop(msgspec.Struct, rename="camel"):
    """The optional body of a stop, which names the run that is meant."""

    message_id: str | None = None
    run_id: str | None = None

    def is_meant(self, transcript: Transcript) -> bool:
        last = transcript.last
        if self.message_id is not None:
            return last is not None and (
                self.message_id in message_ids(last.prompt) or last.has_in_reply(self.message_id)
            )
        return self.run_id is None or short_hash(self.run_id) == RunNote.of(transcript.chat).request


def _no_details(error: Exception | ToolResult) -> str:
    return "The tool failed." if isinstance(error, ToolResult) else "The agent could not answer."


async def _validate_answers(transcript: Transcript, plan: Plan) -> None:
    """Reject an answer that does not fit its question. The reason is about the user's own input, so it is shown."""
    for call in transcript.chat.pending if plan.results else ():
        try:
            await read_answer(call, plan.results.get(call.key))
        except ApprovalError as error:
            raise HttpError(400, str(error)) from None


class ChatApp:
    """Serves `agent` at `/ai-sdk` and `/ag-ui`, and stores its conversations in `store`. See `docs/chat-ui.md`.

    - `authorize` returns an `Access` for a request that it allows, and otherwise `None`.
    - `error_text` returns what the browser is told about a run's exception or a tool's error result.
    - `max_body_bytes` limits a request's body. A longer body gets 413.
    - `page=True` serves a chat page at the app's root. The page's own files are served without `authorize`.
    - `cost` returns the dollars for a reply's charges, as `adk_plugins.budget.cost` does.
    - `browser_tools` names the external tools that a browser may answer. The default is all of them.
    - `max_cached_conversations` limits the conversations that a worker holds in memory between requests.
    - `single_user` says that all chats are one person's, so that they share memories without a `user`.
    - `inspector` records every run. Whoever may read a chat can then also see its requests to the model.

    A turn opens its conversation with `recent=True` and `media=False`, so plugins and tools do not see the entries that
    a summary has replaced. The metadata key `"chat_ui"` and the notes that start with `chat_ui.` or `lasting.chat_ui.`
    belong to the app.

    **Routes.** `PROTOCOL` is `ai-sdk` or `ag-ui`. A posted body must have the type `application/json`.

    - `POST /PROTOCOL` takes a message or decisions, and streams the reply. Files must be posted as base64. Add
      `lastMessageId` to the body, or to AG-UI's `forwardedProps`, to get 409 if the chat has continued in another tab.
    - `GET /ai-sdk/ID/stream` streams the last reply from its start, or responds with 204 if there is none.
    - `POST /PROTOCOL/ID/stop` cancels the run. The optional body names the run by `messageId` or `runId`.
    - `GET /PROTOCOL/ID/messages` returns the history. With `?limit=`, it returns the newest whole turns that fit in
      that many messages. To get older turns, pass the response's `x-next-before` header as `&before=`.
    - `GET /PROTOCOL/ID/files/NAME` returns an uploaded or generated file, at the URL that its message has.
    - `GET /chats?limit=&after=` returns `{"chats": [{"id", "title", "updatedAt"}], "next": ...}`, newest first. Pass
      `next` as `after`. A title is the conversation's `metadata["title"]`, or the start of its first message.

    **In the AI SDK**, a reply is one assistant message, even across approvals.

    - The message's `metadata` has `usage`, `cost` and `outcome`. The outcome is `complete`, `waiting`, `stopped`,
      `length`, `content_filter` or `unfinished`.
    - A waiting call has the state `approval-requested`, with any reasons in `approval.requestReason`. To always allow
      its tool, respond with `options: { body: { alwaysAllow: [id] } }`.
    - A citation is a `source-url` or `source-document` part, with `start`, `end`, `quote` and `label` in
      `providerMetadata.adk`. A generated file is a `file` part.
    - After a hand-off, `providerMetadata.adk.agent` names the speaker. A child agent appears as `data-child` and
      `data-child-delta` parts, and its calls have `toolMetadata.parentToolCallId`.
    - A `CustomEvent` is a transient `data-custom` part, which a disconnected client misses.
    - The option `restart_steps` sends `reset-step`, which needs `ai` 7.

    **In AG-UI**, each response is a message. Shared state and tools that the client declares are not supported.

    - `RUN_FINISHED` has the same `metadata`. A waiting call is an interrupt, with any reasons in its `message`. The
      `payload` that resolves it has `approved`, and optionally `reason` or `always`.
    - Citations and generated files are activity messages of the types `source` and `file`.
    - After a hand-off, the message's `name` is the speaker. A child agent appears as `SUBAGENT_*` events.
    - A `CustomEvent` is a `CUSTOM` event. The `CUSTOM` event `too_late` says that another answer came first.
    - A failed call has `metadata.isError` on its `TOOL_CALL_RESULT`.
    - An answer that is cut short or filtered ends in `RUN_ERROR`, with the `code` `length` or `content_filter`. After
      any `RUN_ERROR` the client keeps its `pendingInterrupts`, so send the same `resume` with the next message.
    """

    def __init__(
        self,
        agent: Agent[Any],
        store: ConversationStore,
        *,
        authorize: Authorize,
        error_text: ErrorText = _no_details,
        max_body_bytes: int = 8 * 2**20,
        page: bool = False,
        cost: Cost | None = None,
        browser_tools: Collection[str] | None = None,
        max_cached_conversations: int = 128,
        single_user: bool = False,
        inspector: Inspector | None = None,
    ) -> None:
        for name, function in (("authorize", authorize), ("error_text", error_text)):
            if not callable(function):
                raise OptionsError(f"`{name}` must be a function, not {type(function).__name__}.")
        if not isinstance(max_body_bytes, int) or max_body_bytes < 1:
            raise OptionsError(f"`max_body_bytes` must be a positive integer, not {max_body_bytes!r:.40}.")
        if cost is not None and not callable(cost):
            raise OptionsError(f"`cost` must be a function or None, not {type(cost).__name__}.")
        if browser_tools is not None and not (
            isinstance(browser_tools, list | tuple | set | frozenset)
            and all(type(each) is str for each in browser_tools)
        ):
            raise OptionsError(f"`browser_tools` must be a list of tools' names or None, not {browser_tools!r:.80}.")
        if not isinstance(max_cached_conversations, int) or max_cached_conversations < 0:
            raise OptionsError(
                f"`max_cached_conversations` must be an integer from 0, not {max_cached_conversations!r:.40}."
            )
        if not hasattr(agent, "with_plugins") or not hasattr(store, "load"):
            given = f"{type(agent).__name__} and {type(store).__name__}"
            raise OptionsError(
                f"ChatApp(agent, store, ...) takes an Agent and a store such as SQLiteStore, not {given}."
            )
        if not isinstance(inspector, Inspector | None):
            raise OptionsError(f"`inspector` must be a ChatRecordings or None, not {type(inspector).__name__}.")
        self._inspector = inspector
        self._page = Page(has_inspector=inspector is not None) if page else None
        self._store = store
        self._authorize = authorize
        self._error_text = error_text
        self._max_body_bytes = max_body_bytes
        self._display = Display(error_text=error_text, cost=cost, browser_tools=browser_tools)
        self._cache = ChatCache(store, max_cached_conversations)
        self._chat_list = ChatList(store)
        self._runs = Runs(agent, store, self._cache, error_text, single_user=single_user, inspector=inspector)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self, *, timeout: float = 10) -> None:
        """Wait up to `timeout` seconds for the runs, then cancel them. The agent and the store stay open."""
        await self._runs.close(timeout)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            respond = await self._route(scope, receive, send)
        except HttpError as error:
            respond = asgi.send_text(send, error.status, str(error))
        except Exception as error:
            _log.error("A request failed.", exc_info=redacted_error(error))
            respond = asgi.send_text(send, 500, self._error_text(error))
        return await respond

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Do all the work that can change the HTTP status, and return an awaitable that sends the response."""
        if self._page and (respond := self._page.respond(scope, send)):
            return respond
        path = asgi.path_within_mount(scope)
        if path.rstrip("/") == "/chats" and scope["method"] == "GET":
            limit = min(_limit_of(scope) or _DEFAULT_CHATS, _MAX_CHATS)
            authorization = Authorization(self._authorize, scope, "")
            return asgi.send_json(
                send, await self._chat_list.page(authorization, limit, asgi.query_of(scope).get("after"))
            )
        route = _ROUTE.fullmatch(path)
        if route is None or scope["method"] != ("POST" if route["what"] in (None, "stop") else "GET"):
            raise HttpError(404, "There is no such route.")
        if route["what"] == "stream" and route["protocol"] == "ag-ui":
            raise HttpError(404, "An AG-UI client reconnects by posting its request again.")
        display = attrs.evolve(self._display)
        protocol = _PROTOCOLS[route["protocol"]](display)
        if route["chat"]:
            chat_input = ChatInput(chat_id=validate_id(route["chat"]), intent="resume")
        else:
            chat_input = protocol.read(await asgi.read_body(scope, receive, self._max_body_bytes))
        mount = quote(scope.get("root_path", "").rstrip("/"))
        display.chat_path = f"{mount}/{route['protocol']}/{quote(chat_input.chat_id, safe='')}"
        authorization = Authorization(self._authorize, scope, chat_input.chat_id)
        access = await authorization.require("read")
        match (route["what"] or "").partition("/"):
            case "stop", _, _:
                await authorization.require("send")
                body = await asgi.read_body(scope, receive, self._max_body_bytes, is_optional=True)
                return await self._stop(access, decode_body(body, _Stop) if body else _Stop(), send)
            case "messages", _, _:
                return await self._history(access, protocol, scope, send)
            case "inspect", _, _:
                return await self._inspect(access, scope, send)
            case "files", _, name:
                return await self._file(access, name, scope, send)
        batches = await self._answer(protocol, display, authorization, access, chat_input)
        if batches is None:
            return asgi.send_text(send, 204, "")
        return asgi.send_events(receive, send, protocol.headers, batches)

    async def _stop(self, access: Access, stop: _Stop, send: Send) -> Awaitable[None]:
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                return asgi.send_json(send, {"stopped": await self._runs.stop(access.conversation_id, stop.is_meant)})
        except TimeoutError:
            raise HttpError(504, f"The run has not ended within {_STOP_SECONDS} s. Send the stop again.") from None

    async def _history(self, access: Access, protocol: ChatProtocol, scope: Scope, send: Send) -> Awaitable[None]:
        limit, before = _limit_of(scope), asgi.query_of(scope).get("before")
        chat = await self._cache.open(access.conversation_id)
        messages, older = await history.read_page(self._store, chat, protocol.history, limit, before)
        return asgi.send_json(send, messages, headers={"x-next-before": older} if older else None)

    async def _inspect(self, access: Access, scope: Scope, send: Send) -> Awaitable[None]:
        if self._inspector is None:
            raise HttpError(404, "There is no such route.")
        if not RunNote.of(await self._cache.open(access.conversation_id)).number:
            return asgi.send_json(send, None)  # Any recording is that of a deleted chat, which had the same id.
        try:
            return asgi.send_json(send, await self._inspector.describe(access.conversation_id, asgi.query_of(scope)))
        except AdkError as error:
            raise HttpError(404, self._error_text(error)) from None

    async def _file(self, access: Access, name: str, scope: Scope, send: Send) -> Awaitable[None]:
        headers = files.response_headers(name, asgi.query_of(scope))
        if dict(scope["headers"]).get(b"if-none-match") == headers["etag"].encode():
            return asgi.send_bytes(send, 304, headers, b"")
        data = await read_media(self._store, access.conversation_id, name)
        if data is None:
            raise HttpError(404, "This chat has no such file.")
        return asgi.send_bytes(send, 200, headers | {"content-length": str(len(data))}, data)

    async def _answer(
        self,
        protocol: ChatProtocol,
        display: Display,
        authorization: Authorization,
        access: Access,
        chat_input: ChatInput,
    ) -> Batches | None:
        """Start a run, or join the turn that an earlier copy of this request started.

        Return the batches of events to send, or `None` if the request resumes a stream and there is no turn to show.
        """
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            chat = await self._cache.open(access.conversation_id)
            transcript = await self._cache.read(chat, functools.partial(_is_enough, chat_input))
            plan = plan_for(chat_input, transcript, display)
            runner = await authorization.access_to_run(chat_input, plan)
            if runner:
                await _validate_answers(transcript, plan)
            if runner and (run := await self._runs.start(runner, transcript, plan)):
                if plan.prompt and chat_input.intent == "infer":  # An AG-UI client is compared with the last two turns.
                    transcript = await self._cache.read(chat, _has_two_turns)
                return self._stream_batches(protocol, transcript, plan, run.views(with_past_events=True))
            if not plan.has_new_input:
                break
            if time.monotonic() > deadline:
                raise HttpError(409, "The conversation is in another run. Send this again when that has ended.")
            await asyncio.sleep(_BUSY_RETRY_SECONDS)
        if plan.turn is None:
            return (
                None
                if chat_input.intent == "resume"
                else self._stream_batches(protocol, transcript, plan, _empty_views())
            )
        if chat.notes.get(UNSEEN_NOTE) == plan.turn.id:  # From here on, a request without this reply regenerates it.
            del chat.notes[UNSEEN_NOTE]
            with contextlib.suppress(ConflictError):
                await chat.save()
        return self._stream_batches(
            protocol, transcript, plan, self._runs.follow(access.conversation_id, chat, plan.turn)
        )

    async def _stream_batches(
        self, protocol: ChatProtocol, transcript: Transcript, plan: Plan, views: AsyncGenerator[View, None]
    ) -> Batches:
        """Yield the protocol's events for each view of a turn. An empty batch keeps a quiet connection open."""
        stored = plan.turn.parts if plan.turn else ()
        received = protocol.received(stored)
        feed = Feed(protocol, received)
        has_begun = False
        last_sent = time.monotonic()
        async with contextlib.aclosing(views):
            async for view in views:
                batch: list[Any] = []
                if not has_begun:
                    batch += protocol.begin(
                        transcript, view.turn, [each for each in stored if each.id in received], plan.late
                    )
                    has_begun = True
                batch += feed.update(view)
                for position, event in enumerate(batch):
                    if isinstance(event, Snapshot):
                        messages, _ = await history.read_page(self._store, transcript.chat, event.render)
                        batch[position] = event.build(messages)
                if batch or time.monotonic() - last_sent >= QUIET_SECONDS:
                    yield batch
                    last_sent = time.monotonic()


def _has_two_turns(transcript: Transcript) -> bool:
    return transcript.last is not None and transcript.before(transcript.last) is not None


def _is_enough(chat_input: ChatInput, transcript: Transcript) -> bool:
    """Return whether `transcript` has the turns that a request names, and those that its client is compared with."""
    return has_named_messages(chat_input, transcript) and (not chat_input.later_ids or _has_two_turns(transcript))


def _limit_of(scope: Scope) -> int | None:
    given = asgi.query_of(scope).get("limit")
    if given is not None and not re.fullmatch(r"[1-9][0-9]{0,8}", given):
        raise HttpError(400, f"`limit` must be a positive integer, not {given!r:.40}.")
    return None if given is None else int(given)


async def _empty_views() -> AsyncGenerator[View, None]:
    yield View(_NO_TURN, is_over=True)
