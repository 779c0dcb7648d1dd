"""The `Recording` plugin, which passes each hook on to a `Recorder` or a `Player`.

Each hook that may reach a server is implemented twice: before all other plugins, and after them. A replay therefore
runs the other plugins' overrides, and yet none of them can take the request to the network by itself.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from adk_core import (
    Change,
    Entry,
    Generation,
    HttpRequest,
    Json,
    Message,
    OptionsError,
    Proceed,
    ProviderError,
    Repair,
    Request,
    RunResult,
    SlotMachine,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)
from adk_core.battery import PreparedResponse, PreparedSlotMachine, SecretFinder, protect_path, secrets_in_options
from adk_plugins.replay import codec
from adk_plugins.replay.errors import ReplayError
from adk_plugins.replay.player import Player
from adk_plugins.replay.reader import Call, read_recording
from adk_plugins.replay.recorder import Recorder
from adk_plugins.replay.session import Exchange, RunState
from adk_plugins.replay.trace import Trace
from adk_plugins.replay.writer import Writer

Mode = Literal["auto", "record", "replay", "append"]


class Recording:
    """Records every model call in the file at `path` if it is absent, and otherwise replays the file with no network.

    `mode` can force the choice: `"record"` replaces the file, `"append"` adds to it, and `"replay"` requires it.
    Tools run again in a replay, except those that `replay_tools` names, or all if it is `True`; the recording must
    have been made with it too. `secrets` are further strings to keep out of the file. With `keep_removed`, the
    record of a plugin's change also has the text that the model never saw, such as what a redactor removed.
    Without it, that text is masked, except for field names and JSON numbers of up to five digits.

    One instance serves any number of agents and concurrent runs, and `is_replaying` is true if it replays. A
    process that resumes a recorded run needs `mode="append"`. Work outside a run, such as `Knowledge.ingest`, is not
    recorded.

    A replay runs the other plugins and the battery, but skips retry delays and the HTTP hooks. A run that failed fails
    in the same way. A run that was cancelled waits for a cancel at the same point, and raises `ReplayError` if none
    comes. A file that a kill has cut replays as far as it goes.

    Tools with `replayable=False` always run, such as children, hand-offs and artifact queries. Mark your own tool so if
    it writes notes or calls `context.notify`. A replay still asks an MCP server for its list of tools, and the battery
    `transformers` still loads its model.

    A redacted string in a request matches any secret of the replay. So the replay may have another key or none, and
    `secrets=[str(folder)]` lets a path vary. Media is not searched for secrets.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        mode: Mode = "auto",
        replay_tools: bool | Collection[str] = False,
        secrets: Iterable[str] = (),
        keep_removed: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise OptionsError(f"`path` must be the path of a file, not {path!r:.80}.")
        if mode not in get_args(Mode):
            raise OptionsError(f"`mode` must be 'auto', 'record', 'replay' or 'append', not {mode!r:.40}.")
        self.path = Path(os.path.abspath(path))
        if self.path.is_dir():
            raise OptionsError(f"`path` must be the path of a file, and {self.path} is a folder.")
        if mode == "replay" and not self.path.exists():
            raise ReplayError(f"There is no recording at {self.path} to replay.")
        self.is_replaying = mode in ("auto", "replay") and self.path.exists()
        if not isinstance(keep_removed, bool):
            raise OptionsError(f"`keep_removed` must be True or False, not {keep_removed!r:.40}.")
        self.first_error: ReplayError | None = None
        """The first `ReplayError` that has ended a run, even if the program caught it."""
        self._mode = mode
        self._trace = Trace(self.write, lambda: self._secrets, keep_removed=keep_removed)
        self._replay_tools = replay_tools if isinstance(replay_tools, bool) else _strings("replay_tools", replay_tools)
        self._given_secrets = _strings("secrets", secrets)
        self._secrets = SecretFinder(self._given_secrets)
        self._session: Recorder | Player | None = None
        self._lock = threading.Lock()
        self._enclosing_run: ContextVar[RunState | None] = ContextVar("adk_recorded_run", default=None)
        protect_path(self.path, private=True)
        if self.is_replaying:
            hooks = _ReplayHooks(self._find_replayed_call)
            for name in ("wait_to_retry", "create_slot_machine", "extract_generation", "classify_error"):
                setattr(self, name, getattr(hooks, name))

    def __repr__(self) -> str:
        return f"<Recording that {'replays' if self.is_replaying else 'records'} {self.path}>"

    def check_finished(self) -> None:
        """Raise `ReplayError` if this is a replay, and some of the recorded model calls have not been replayed."""
        if self.is_replaying and isinstance(player := self._open(), Player):
            player.check_finished()

    def is_outdated(self) -> bool:
        """Return whether something else has changed the file since this instance wrote to it. A new one can append."""
        return isinstance(self._session, Recorder) and self._session.is_outdated()

    def write(self, request: Request, kind: str, **fields: Any) -> None:
        """Add a record of your own `kind`, with JSON `fields`. This does nothing in a replay."""
        if not self.is_replaying and isinstance(recorder := self._open(), Recorder):
            recorder.write(self._find_run(request), request, kind, fields)

    def _open(self) -> Recorder | Player:
        with self._lock:
            if self._session is None:
                self._secrets = SecretFinder(self._given_secrets)  # The program may have loaded a `.env` file since.
                if self.is_replaying:
                    self._session = Player(read_recording(self.path), self._secrets)
                else:
                    existing = read_recording(self.path) if self._mode == "append" and self.path.exists() else None
                    writer = Writer(self.path, self._secrets, replaces=self._mode == "record", existing=existing)
                    self._session = Recorder(writer, self._secrets)
            return self._session

    async def _get_session(self) -> Recorder | Player:
        if self._session is None and (self.is_replaying or self._mode == "append"):
            return await asyncio.to_thread(self._open)
        return self._session or self._open()

    def _find_replayed_call(self) -> Call | None:
        return self._session.current_call.get() if isinstance(self._session, Player) else None

    def _find_run(self, request: Request) -> RunState:
        """Return the state of the request's run. An agent that a tool runs by itself counts as that run's child."""
        run: RunState | None = request.state.get(self)
        if run is None:
            parent = self._find_run(request.parent) if request.parent else self._enclosing_run.get()
            run = request.state[self] = RunState(parent, self._note_error)
        return run

    def _note_error(self, error: ReplayError) -> None:
        self.first_error = self.first_error or error

    @hookimpl(tryfirst=True)
    async def wrap_run(self, request: Request, proceed: Proceed, prompt: Message | None) -> RunResult[Any]:
        session, run = await self._get_session(), self._find_run(request)

        async def trace_run() -> Any:
            if self._mode == "append":
                self._trace.name_conversation(request)
            try:
                return await proceed()
            finally:
                self._trace.end_run(request)

        token = self._enclosing_run.set(run)
        try:
            result: RunResult[Any] = await (
                session.wrap_run(run, request, prompt, trace_run) if isinstance(session, Recorder) else proceed()
            )
        except Exception as error:
            if run.error is None or error is run.error:
                raise
        finally:
            self._enclosing_run.reset(token)
        run.raise_if_failed()
        return result

    # The hooks that may reach a server

    async def _above_plugins(self, exchange: Exchange) -> Any:
        session, run = await self._get_session(), self._find_run(exchange.request)
        run.raise_if_failed()
        if isinstance(session, Player):  # The difference that an error shows must not hold this run's key.
            self._secrets.add(secrets_in_options(exchange.request.options))
        return await session.above_plugins(run, exchange)

    async def _below_plugins(self, exchange: Exchange) -> Any:
        return await (await self._get_session()).below_plugins(self._find_run(exchange.request), exchange)

    @hookimpl(specname="open_reply", tryfirst=True, readonly=True)
    async def open_reply_first(self, request: Request, proceed: Proceed, body: Json) -> Json | AsyncIterable[Json]:
        reply: Json | AsyncIterable[Json] = await self._above_plugins(Exchange("open_reply", request, body, proceed))
        return reply

    @hookimpl(trylate=True, readonly=True)
    async def open_reply(self, request: Request, proceed: Proceed, body: Json) -> Json | AsyncIterable[Json]:
        if not self.is_replaying:
            self._trace.add_request(request, body)
        reply: Json | AsyncIterable[Json] = await self._below_plugins(Exchange("open_reply", request, body, proceed))
        return reply

    @hookimpl(specname="query_server", tryfirst=True)
    async def query_server_first(self, request: Request, proceed: Proceed, http_request: HttpRequest) -> Any:
        return await self._above_plugins(self._describe_query(request, proceed, http_request))

    @hookimpl(trylate=True)
    async def query_server(self, request: Request, proceed: Proceed, http_request: HttpRequest) -> Any:
        return await self._below_plugins(self._describe_query(request, proceed, http_request))

    def _describe_query(self, request: Request, proceed: Proceed, http_request: HttpRequest) -> Exchange:
        """Return the question with only the end of its URL's path. The server may be elsewhere in a replay."""
        self._secrets.add(secrets_in_options(request.options, http_request))
        path = urlsplit(http_request.url).path.rpartition("/")[2]
        body = {"method": http_request.method, "path": path, "body": http_request.body.decode(errors="replace")}
        return Exchange("query_server", request, body, proceed)

    @hookimpl(specname="embed", tryfirst=True)
    async def embed_first(self, request: Request, proceed: Proceed, texts: Sequence[str]) -> Any:
        return await self._above_plugins(_describe_embedding(request, proceed, texts))

    @hookimpl(trylate=True)
    async def embed(self, request: Request, proceed: Proceed, texts: Sequence[str]) -> Any:
        return await self._below_plugins(_describe_embedding(request, proceed, texts))

    # What follows from a reply

    @hookimpl(tryfirst=True)
    async def build_http_request(self, request: Request, proceed: Proceed) -> HttpRequest:
        http_request: HttpRequest = await proceed()
        if isinstance(self._session, Recorder):
            self._session.before_sending(self._find_run(request), request, http_request)
        return http_request

    @hookimpl(tryfirst=True)
    def on_generation(self, request: Request, generation: Generation, response: Json) -> None:
        if isinstance(self._session, Recorder):
            self._trace.add_generation(request, generation, response)
            self._session.on_generation(generation)

    @hookimpl(tryfirst=True)
    def on_request_error(self, error: ProviderError) -> None:
        if isinstance(self._session, Recorder):
            self._session.on_request_error(error)
        elif self._session is not None:
            self._session.restore_details(error)

    # What only explains a run

    @hookimpl
    def on_change(self, request: Request, change: Change) -> None:
        if not self.is_replaying and self._trace.add_change(request, change):
            self._flush(request)

    @hookimpl(tryfirst=True)
    def on_repair(self, request: Request, repair: Repair) -> None:
        if not self.is_replaying:
            self._trace.add_repair(request, repair)

    @hookimpl(tryfirst=True)
    def on_entry(self, request: Request, entry: Entry) -> None:
        if not self.is_replaying:
            self._trace.add_entry(request, entry)

    def _flush(self, request: Request) -> None:
        if isinstance(self._session, Recorder):
            self._session.flush(self._find_run(request))

    # Tools

    @hookimpl(trylate=True)
    async def call_tool(self, request: Request, proceed: Proceed, call: ToolCall) -> ToolResult | None:
        session, run = await self._get_session(), self._find_run(request)
        return await session.call_tool(run, request, call, proceed) if isinstance(session, Recorder) else None

    @hookimpl(trylate=True)
    async def stub_tool_call(self, request: Request, tool: Tool, call: ToolCall) -> ToolResult | None:
        is_chosen = self._replay_tools if isinstance(self._replay_tools, bool) else tool.name in self._replay_tools
        is_replayed = is_chosen and tool.replayable and not tool.calls_tools
        if isinstance(self._session, Recorder):
            self._session.note_tool_runs(call, is_for_replay=is_replayed)
        elif self._session is not None and is_replayed:
            return await self._session.replay_tool(self._find_run(request), request, call)
        return None


class _ReplayHooks:
    """The hooks that only a replay needs. A recording does without them, since each would slow every step."""

    def __init__(self, find_call: Callable[[], Call | None]) -> None:
        self._find_call = find_call

    @hookimpl(trylate=True)
    def wait_to_retry(self) -> float:
        return 0.0

    @hookimpl(tryfirst=True)
    def create_slot_machine(self) -> SlotMachine | None:
        call = self._find_call()
        events = call and call.reply and call.reply.get("events")
        return PreparedSlotMachine() if events and codec.is_prepared(events[0]) else None

    @hookimpl(tryfirst=True)
    def extract_generation(self, response: Json) -> Generation | None:
        return response.generation if isinstance(response, PreparedResponse) else None

    @hookimpl(trylate=True)
    def classify_error(self, error: ProviderError) -> ProviderError | None:
        call = self._find_call()
        return error if call and call.failure and call.failure.get("is_final") else None


def _describe_embedding(request: Request, proceed: Proceed, texts: Sequence[str]) -> Exchange:
    settings = request.embedding
    asked = {"purpose": settings.purpose, "dimensions": settings.dimensions} if settings else {}
    return Exchange("embed", request, {"texts": list(texts), **asked}, proceed)


def _strings(name: str, values: object) -> frozenset[str]:
    """Return `values` as a set, or raise `OptionsError` unless they are strings. The error shows none of them."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise OptionsError(f"`{name}` must be a list of strings, not {type(values).__name__}.")
    listed = list(values)
    for value in listed:
        if not isinstance(value, str):
            raise OptionsError(f"Each of `{name}` must be a string, not {type(value).__name__}.")
    return frozenset(listed)
