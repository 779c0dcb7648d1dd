"""`Agent`, the class that users call. Each method checks its arguments, makes a `Run` and hands that to the loop."""

import contextlib
import copy
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack, overload

import aiohttp
import attrs
from typing_extensions import TypeForm

from adk_core._util.tasks import run_to_completion
from adk_core._util.validation import suggestion
from adk_core.conversation import Conversation, Message, ToolResult
from adk_core.conversation.entries import UNNAMED
from adk_core.dispatch.lifetimes import PluginHolder
from adk_core.dispatch.registry import PluginRegistry
from adk_core.errors import ApprovalError, ConversationError, OptionsError
from adk_core.loop import approvals, call_order, loop
from adk_core.loop.config import AgentConfig, Configured, Tools, at_least, read_instructions, read_options, split_model
from adk_core.loop.decisions import Decisions
from adk_core.loop.defaults import CORE
from adk_core.loop.history_import import import_history
from adk_core.loop.lifecycle import agents_in_use, execute_run, running
from adk_core.loop.model_call import build, with_output
from adk_core.loop.run import Run
from adk_core.loop.step import get_and_store_response
from adk_core.loop.step_tools import begin_step
from adk_core.loop.stream.run_stream import RunStream
from adk_core.loop.sync_runner import wait_for
from adk_core.loop.teams.children import Child
from adk_core.tools.define import as_tools, tool
from adk_core.tools.typed_output import output_spec
from adk_core.transport.pool import Pool
from adk_core.values.embedding import EmbeddingResult, Purpose
from adk_core.values.options import Options
from adk_core.values.progress import Progress
from adk_core.values.request import Text
from adk_core.values.results import Generation, Output, RenderedRequest, RunResult
from adk_core.values.state_keys import RUN_RENDER_STATE
from adk_core.values.tool import Tool
from adk_core.values.wire import Battery

_T = TypeVar("_T")
_TEXT: Any = str  # With `| None` in its hint, mypy would not take a union as the output type.


class _PerCall(TypedDict, total=False):
    deps: Any
    tools: Tools
    options: Mapping[str, Any] | None
    plugins: Iterable[object]


class _PerRun(_PerCall, total=False):
    conversation: Conversation | None
    decisions: Decisions | None
    progress: Progress | None


_KEYWORDS = frozenset({*_PerRun.__optional_keys__, "output_type"} - {"conversation"})
_COPIED = (
    "model",
    "name",
    "description",
    "system_prompt",
    "standing_instructions",
    "tools",
    "plugins",
    "max_steps",
    "output_retries",
)
_NOT_FOR = {
    "advance": {"decisions"},
    "generate": {"decisions", "progress"},
    "import_history": {"decisions", "progress", "output_type"},
    "render": {"decisions", "progress"},
}


class Agent(Configured, Generic[Output]):
    """A model with its prompt, tools and plugins. One agent serves any number of conversations at once.

    - `model` is `battery:model-id`. The id may contain further colons.
    - `name` and `description` are what other agents know this one by. It can hand a conversation to any agent in
      `handoffs`.
    - `system_prompt` and each of `standing_instructions` is text, or a function of the request that is called for each
      step.
    - `tools` are the tools that the model may call, and `plugins` are functions or objects that implement hooks.
    - `options` is an instance of the battery's options class, or a mapping of its fields. See
      `docs/reference/options.md`.
    - `max_steps` limits the model calls for one prompt, across all its approvals and restarts. Past it, the run raises
      `StepLimitError`.
    - `output_type` is the type of the answer, by default text. An invalid answer is sent back to the model at most
      `output_retries` times.
    - `installed_plugins` names the installed plugins that may apply. By default all do.
    - `batteries` adds batteries that are not installed, by name.
    - `session` replaces the agent's own connections, which `async with` or `aclose` closes. The agent never closes your
      session, which works only on the event loop that made it.

    Each method that takes `**call` also takes these, for that call alone:

    - `deps` is any object of yours. Prompt functions, hooks and tools can read it.
    - `tools` and `plugins` are added to the agent's.
    - `options` is a mapping of changes, in which `headers`, `retry` and `profile` are merged key by key.
    - `output_type` replaces the agent's.

    A call that brings tools, plugins or options begins with empty caches. `with_plugins` avoids that. The agent's
    arguments can be read from it, as in `agent.max_steps`.

    Threads, event loops and forked processes may share an agent. Each loop gets connections of its own, which close
    when the loop shuts down. If you manage a loop yourself, run `loop.shutdown_asyncgens()` before you close it.
    """

    def __init__(
        self,
        model: str,
        *,
        name: str | None = None,
        description: str = "",
        handoffs: Iterable["Agent[Any]"] = (),
        system_prompt: Text | None = None,
        standing_instructions: Iterable[Text] = (),
        tools: Tools = (),
        options: Options | Mapping[str, Any] | None = None,
        plugins: Iterable[object] = (),
        max_steps: int = 50,
        output_type: TypeForm[Output] = _TEXT,
        output_retries: int = 2,
        installed_plugins: Collection[str] | None = None,
        batteries: Mapping[str, Battery] | None = None,
        session: aiohttp.ClientSession | None = None,
    ) -> None:
        battery, model_id = split_model(model)
        plugins = tuple(plugins) if isinstance(plugins, Iterator) else plugins
        registry = PluginRegistry(CORE, plugins, installed_plugins, batteries or {})
        if not (name is None or (isinstance(name, str) and name.strip())):
            raise OptionsError(f"`name` must be a non-empty string, not {name!r:.80}.")
        if not isinstance(description, str):
            raise OptionsError(f"`description` must be a string, not {type(description).__name__}.")
        if not isinstance(handoffs, Iterable):
            raise OptionsError(f"`handoffs` must be a list, as in handoffs=[agent], not {type(handoffs).__name__}.")
        # The arguments that `agent_config` does not hold as they were given.
        self._arguments: dict[str, Any] = {
            "options": dict(options) if isinstance(options, Mapping) else options,
            "plugins": tuple(plugins),
            "output_type": output_type,
            "installed_plugins": installed_plugins,
            "batteries": batteries,
            "session": session,
        }
        options = read_options(registry.chains(battery).battery.options, options)
        if name is not None and not options.is_given("self_identity"):
            options = options.merged(
                {"self_identity": name, "former_identities": (*options.former_identities, UNNAMED)}
            )
        self._plugin_holder: PluginHolder | None = None  # Only `with_plugins` sets this.
        self.agent_config = AgentConfig(
            name=name,
            description=description,
            handoffs=handoffs if isinstance(handoffs, list) else list(handoffs),
            battery=battery,
            model=model_id,
            system_prompt=system_prompt,
            standing_instructions=read_instructions(system_prompt, standing_instructions),
            tools=as_tools(tools),
            max_steps=at_least(1, "max_steps", max_steps),
            output=output_spec(output_type),
            output_retries=at_least(0, "output_retries", output_retries),
            options=options,
            registry=registry,
            pool=Pool(session),
        )

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Agent[Any]":
        """Return the agent that a TOML file describes, as in `docs/agent-files.md`. The file can run code.

        A plugin's setting is a path, relative to the file, if its type is `Path` or it starts with `./` or `../`.
        """
        from adk_core.loop.agent_file import AgentLoader  # Most programs read no TOML, so they do not import it.

        agent: Agent[Any] = AgentLoader(cls).load(Path(path))
        return agent

    def __repr__(self) -> str:
        return f"<Agent {self.model}>"

    @property
    def model(self) -> str:
        return f"{self.agent_config.battery}:{self.agent_config.model}"

    @property
    def name(self) -> str | None:
        return self.agent_config.name

    @property
    def description(self) -> str:
        return self.agent_config.description

    @property
    def handoffs(self) -> list["Agent[Any]"]:
        """The agents that this one can hand a conversation to. Append to the list to let two agents hand back.

        If a response has several transfers, the first one counts. Its other calls still run. The `tools` and `options`
        that are passed to `run` apply only to the first agent, and only that agent's `wrap_run` is called.
        """
        return self.agent_config.handoffs

    @property
    def system_prompt(self) -> Text | None:
        return self.agent_config.system_prompt

    @property
    def standing_instructions(self) -> tuple[Text, ...]:
        return self.agent_config.standing_instructions

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The agent's own tools, without those that plugins provide."""
        return self.agent_config.tools

    @property
    def options(self) -> Any:
        """An instance of the battery's options class."""
        return self.agent_config.options

    @property
    def plugins(self) -> tuple[object, ...]:
        """The plugins that the agent was given, without the installed ones."""
        return (*(plugin.source for plugin in self.agent_config.plugins), *self._arguments["plugins"])

    @property
    def max_steps(self) -> int:
        return self.agent_config.max_steps

    @property
    def output_type(self) -> Any:
        return self._arguments["output_type"]

    @property
    def output_retries(self) -> int:
        return self.agent_config.output_retries

    def replace(self, **changes: Any) -> "Agent[Any]":
        """Return a copy of the agent in which `changes`, which are arguments of `Agent`, replace those it was given.

        The copy shares this agent's connections, unless `changes` has a `session`.
        """
        arguments = self._arguments | {name: getattr(self, name) for name in _COPIED}
        arguments["handoffs"] = list(self.handoffs)
        for name in changes.keys() - arguments.keys():
            raise TypeError(
                f"Agent.replace() got an unexpected keyword argument {name!r}.{suggestion(name, arguments)}"
            )
        if "options" not in changes:
            self.agent_config.check_credentials_stay(changes.get("model", self.model))
        other: Agent[Any] = Agent(**arguments | changes)
        if "session" not in changes:
            other.agent_config = attrs.evolve(other.agent_config, pool=self.agent_config.pool)
        return other

    def as_tool(self, *, name: str | None = None, description: str | None = None) -> Tool:
        """Return a tool that runs this agent on a `prompt`, in a conversation of its own.

        `name` and `description` default to the agent's. To change another setting, copy the tool, as in
        `tool(agent.as_tool(), sequential=True)`. A typed answer is returned as JSON.
        """
        name = name or self.name
        if name is None:
            raise OptionsError("as_tool needs a `name`, because the agent has none.")
        description = self.description if description is None else description
        made = tool(Child(self.agent_config), name=name, description=description, idempotent=True, replayable=False)
        return attrs.evolve(made, child=self)

    def with_plugins(self, plugins: Iterable[object]) -> Self:
        """Return an agent that acts as if each call passed `plugins`, but keeps its caches from call to call.

        The two agents share their connections, and closing either closes both.
        """
        other: Self = copy.copy(self)
        other.agent_config = self.agent_config.for_call(plugins=plugins)
        other._plugin_holder = self.agent_config.registry.hold_plugins(other.agent_config.plugins)
        return other

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections and plugins of the agent, its children and its hand-offs. Later use reopens them.

        This does not wait for runs in progress. It calls `on_close` at once, and the last run to end closes the
        connections and calls `on_close` again.
        """
        await run_to_completion(self._close())

    async def _close(self) -> None:
        async with contextlib.AsyncExitStack() as closing:  # Each is closed, even after one has failed.
            for config in self.agent_config.reachable():
                closing.push_async_callback(config.pool.close)
                closing.push_async_callback(config.registry.close)

    def _begin(
        self, method: str, conversation: Conversation | None, start: Progress | None = None, /, **call: Any
    ) -> Run:
        if not isinstance(conversation, Conversation | None):
            raise ConversationError(f"`conversation` must be a Conversation, not {type(conversation).__name__}.")
        conversation = Conversation() if conversation is None else conversation
        keywords = _KEYWORDS.difference(_NOT_FOR.get(method, ()))
        for name in call.keys() - keywords:
            nearest = suggestion(name, {*keywords, "conversation"})
            raise TypeError(f"Agent.{method}() got an unexpected keyword argument {name!r}.{nearest}")
        decisions = call.pop("decisions", None)
        if not isinstance(decisions, Mapping | None):
            raise ApprovalError(
                f"`decisions` must be a mapping, as in {{call.key: True}}, not {type(decisions).__name__}."
            )
        progress = call.pop("progress", start)
        if not isinstance(progress, Progress | None):
            raise ConversationError(f"`progress` must be a Progress from Agent.advance, not {type(progress).__name__}.")
        deps = call.pop("deps", None)
        return Run(
            self.agent_config.for_call(**call),
            conversation,
            deps=deps,
            decisions=decisions,
            progress=progress,
            accepts_empty_response=method == "generate",
            is_offline=method in ("render", "import_history"),
        )

    @overload
    async def run(self, prompt: str | Message | None = None, **call: Unpack[_PerRun]) -> RunResult[Output]: ...
    @overload
    async def run(
        self, prompt: str | Message | None = None, *, output_type: TypeForm[_T], **call: Unpack[_PerRun]
    ) -> RunResult[_T]: ...
    async def run(
        self, prompt: str | Message | None = None, *, conversation: Conversation | None = None, **call: Any
    ) -> RunResult[Any]:
        """Add `prompt` to `conversation`, then call the model and its tools until there is an answer.

        Without a prompt, the conversation continues where it stopped. `decisions` maps the keys of pending calls to
        `True`, `False`, an `Allow`, a `Denial`, or the `ToolResult` of an external tool. After an error or a cancel,
        the conversation keeps all that had finished. With `progress`, this continues a run that `advance` has begun.
        """
        run = self._begin("run", conversation, **call)
        message = _as_message(prompt, run)
        return await execute_run(run, message)

    @overload
    def run_sync(self, prompt: str | Message | None = None, **call: Unpack[_PerRun]) -> RunResult[Output]: ...
    @overload
    def run_sync(
        self, prompt: str | Message | None = None, *, output_type: TypeForm[_T], **call: Unpack[_PerRun]
    ) -> RunResult[_T]: ...
    def run_sync(
        self, prompt: str | Message | None = None, *, conversation: Conversation | None = None, **call: Any
    ) -> RunResult[Any]:
        """Do what `run` does, from a script, a thread or a notebook. Connections stay open until the program ends.

        All such runs share one event loop in a background thread, where async tools and hooks run with the caller's
        context variables. Ctrl-C cancels the run and waits for it to clean up.
        """
        run = self._begin("run_sync", conversation, **call)
        message = _as_message(prompt, run)
        return wait_for(self, lambda: execute_run(run, message))

    @overload
    def stream(
        self, prompt: str | Message | None = None, *, keep_text: bool = False, **call: Unpack[_PerRun]
    ) -> RunStream[Output]: ...
    @overload
    def stream(
        self,
        prompt: str | Message | None = None,
        *,
        output_type: TypeForm[_T],
        keep_text: bool = False,
        **call: Unpack[_PerRun],
    ) -> RunStream[_T]: ...
    def stream(
        self,
        prompt: str | Message | None = None,
        *,
        conversation: Conversation | None = None,
        keep_text: bool = False,
        **call: Any,
    ) -> RunStream[Any]:
        """Do what `run` does, and return a context manager that yields its events. Leaving it early cancels the run.

        With `keep_text`, the text that the caller had read of an interrupted response is stored as the model's message.
        A response is stored, and its tools run, only once the caller has read its deltas.
        """
        run = self._begin("stream", conversation, **call)
        return RunStream(run, _as_message(prompt, run), keep_text=keep_text)

    async def run_without_model(
        self,
        prompt: str | Message | None = None,
        *,
        conversation: Conversation,
        progress: Progress | None = None,
        **call: Unpack[_PerCall],
    ) -> RunResult[Output]:
        """Do what `run` does, but return where it would call the model.

        A scheduler uses this at both ends of a run that it drives with `advance`: to store the prompt, and to get the
        result. Both pass through `wrap_run`. If the first call gets `Progress(run_id=...)`, any process can then read
        the run's progress from the stored conversation with `Progress.stored_in`.
        """
        run = self._begin("run_without_model", conversation, progress=progress, **call)
        run.state.forbid_model_calls()
        return await execute_run(run, _as_message(prompt, run))

    async def advance(
        self,
        conversation: Conversation,
        *,
        progress: Progress | None = None,
        output_type: TypeForm[Any] | None = None,
        **call: Unpack[_PerCall],
    ) -> Progress:
        """Continue a run by at most one model call, for a scheduler that runs the tools itself with `run_tools`.

        It stops at the stage `"responded"`, or else when the run has finished or calls wait. Otherwise it acts as
        `run` does, except that `wrap_run` is not called. `run(progress=...)` returns the result.

        While the stage is `"responded"`, call `run_tools` and then `advance`, both with the latest `progress`. If calls
        wait in `conversation.pending`, pass their `decisions` to `run_tools` first.
        """
        run = self._begin("advance", conversation, progress=progress, output_type=output_type, **call)
        async with running(run):
            run.reuse_earlier_steps()
            await conversation.save()
            await loop.begin_run(run)
            await loop.run_loop(run, await run.request(0), runs_tools=False)
        return run.state.progress

    async def generate(
        self,
        conversation: Conversation,
        *,
        step: int = 1,
        output_type: TypeForm[Any] | None = None,
        **call: Unpack[_PerCall],
    ) -> Generation:
        """Make one model call and append its response. No tool runs.

        `step` becomes `request.step`. Count it up in a loop, since a forced `tool_choice` applies whenever it is 1.
        """
        # Plugins tell a step's own model call from a tool's by `request.step` being ahead of the progress.
        start = Progress(step=min(step - 1, 0))
        run = self._begin("generate", conversation, start, output_type=output_type, **call)
        async with running(run):
            run.state.set_earlier_steps(0)  # The caller counts the steps.
            await run.conversation.save()
            return await get_and_store_response(await begin_step(run, step), admits_calls=False)

    async def run_tools(
        self,
        conversation: Conversation,
        *,
        decisions: Decisions | None = None,
        call_keys: Sequence[str] | None = None,
        step: int = 1,
        progress: Progress | None = None,
        output_type: TypeForm[Any] | None = None,
        **call: Unpack[_PerCall],
    ) -> list[ToolResult]:
        """Apply `decisions`, run the unanswered calls that the conversation ends with, and append the results.

        `call_keys` limits it to those calls. One that needs approval joins `conversation.pending`. One that
        was started before and never answered runs again only if its tool is `idempotent`. `progress`, from
        `advance`, becomes `request.progress` and sets the step.
        """
        run = self._begin(
            "run_tools", conversation, decisions=decisions, progress=progress, output_type=output_type, **call
        )
        async with running(run):
            request = await begin_step(run, step if progress is None else progress.step, for_latest_response=True)
            results = await approvals.apply_decisions(request, run.decisions.take()) if run.decisions else []
            results += await call_order.run_latest_calls(request, call_keys)
            await run.announce_repairs(request)
            await run.account.save_progress()
            return results

    async def render(
        self, conversation: Conversation, *, output_type: TypeForm[Any] | None = None, **call: Unpack[_PerCall]
    ) -> RenderedRequest:
        """Return the request that `generate` would send, with its repairs. This needs no network and no key."""
        run = self._begin("render", conversation, output_type=output_type, **call)
        async with agents_in_use(run):
            request = await with_output(await begin_step(run, 1))
            RUN_RENDER_STATE.of(request).summaries.forbid()
            body, _ = await build(request, is_for_sending=False)
        return RenderedRequest(body, repairs=run.state.progress.repairs, profile=request.profile)

    async def embed(
        self,
        texts: Sequence[str],
        *,
        purpose: Purpose = "document",
        dimensions: int | None = None,
        **call: Unpack[_PerCall],
    ) -> EmbeddingResult:
        """Return a vector for each of `texts` from the agent's model, which must be an embedding model.

        `purpose` is `"query"` for texts to search with. `dimensions` shortens the vectors, if the model can.
        """
        run = self._begin("embed", None, **call)
        async with running(run):
            vectors = await (await run.request(0)).embed(texts, purpose=purpose, dimensions=dimensions)
        progress = run.state.progress
        return EmbeddingResult(
            vectors=vectors, usage=progress.usage, charges=run.account.charges, repairs=progress.repairs
        )

    async def import_history(
        self, body: Mapping[str, Any] | Sequence[Any] | bytes, **call: Unpack[_PerCall]
    ) -> Conversation:
        """Return a conversation that is read from a request body in the format of this agent's provider.

        `body` may also be only the list of messages, the JSON of either, or JSON Lines with one message on each line.
        Reasoning is attributed to the model that `body` names, or else to this agent's. A system message in the middle
        of the history becomes a user's message with the identity `"system"`.

        What is left out or changed goes to `on_repair` and to the log. It contacts no provider and needs no key.
        """
        return await import_history(self._begin("import_history", None, **call), body)


def _as_message(prompt: str | Message | None, run: Run) -> Message | None:
    if not isinstance(prompt, str | Message | None):
        raise ConversationError(f"`prompt` must be a string or a Message, not {type(prompt).__name__}.")
    if prompt is not None and run.state.start.step:
        raise ConversationError("`prompt` begins a new run, so it cannot be given together with `progress`.")
    return Message("user", prompt) if isinstance(prompt, str) else prompt
