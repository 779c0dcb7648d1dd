"""Every hook of adk-core.

An implementation is a function or method marked `@hookimpl`, sync or async, that names only the arguments it wants.
Besides a hook's own arguments, it can name these two:

- `request` is a read-only view of the model call. Call other hooks only through `request.hooks`, so that their
  overrides apply, and report what you changed with `request.report`.
- `proceed` calls the rest of the chain: `await proceed()`, or `await proceed(text=other)`. Observers, `filter_events`
  and the `provide_` hooks do not have it, because all their implementations are called.

Returning `None` passes the call on to the next implementation. Any other value, even `[]` or `""`, ends the chain.
After you have called `proceed`, `None` stands for its result. A call's own plugins run first, then the agent's, then
installed ones, then the battery, and last the defaults in the built-in plugins and the core. A plugin also applies to
the agent's children and hand-offs, ahead of their own plugins, unless it is marked `@hookimpl(inherit=False)`.

The result of a hook marked *cached* is reused from step to step, as long as all its implementations are marked
`@hookimpl(pure=True)`. Otherwise the hook is called for every entry at every step. A repair that a pure implementation
has reported is reported again whenever its result is reused.

A plugin that is a class is instantiated with no arguments. Installed plugins run in alphabetical order. To give
settings to an installed plugin that is a class, pass an instance of that class in `plugins`. It then takes its place.

A plugin with `__aenter__` and `__aexit__` is entered before its first hook. Agents and concurrent runs that share the
instance enter it only once, and it is exited when the last of those agents closes or the event loop shuts down. A
call's own plugin is entered and exited for that call. Both methods run in one task, so they can hold an anyio task
group. If `__aenter__` raises, the waiting calls raise that error, and the next call tries again. A plugin is entered
only once even if several event loops use it, so it must open anything that belongs to a loop on first use. A
battery's hooks are not entered, and use `on_close`.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from adk_core._util.decorators import hookimpl as hookimpl
from adk_core._util.decorators import hookspec
from adk_core._util.jsonio import Json
from adk_core.conversation import (
    ApprovalReason,
    Artifact,
    Charge,
    Conversation,
    Entry,
    Media,
    Memory,
    Message,
    Retrievable,
    Thought,
    ToolCall,
    ToolResult,
    TrustTier,
)
from adk_core.errors import ProviderError
from adk_core.values.changes import Change
from adk_core.values.events import DeltaTransformer, Event
from adk_core.values.options import Options
from adk_core.values.profile import ModelProfile
from adk_core.values.request import Request
from adk_core.values.results import Generation, RenderedRequest, Repair, RunResult, Usage
from adk_core.values.tool import LateTool, Tool
from adk_core.values.wire import HttpRequest, HttpResponse, SlotMachine, StreamDecoder

Proceed = Callable[..., Awaitable[Any]]
"""The type of a hook's argument `proceed`, which calls the rest of the chain."""

# How a hook relates to the render cache: the cache holds the `"text"` or wire `"items"` that the hook returns, or
# supplies the `"body"` that the hook sees. `render/cache.py` has the rules for each.
Cache = Literal["text", "items", "body"]

_F = TypeVar("_F", bound=Callable[..., object])


def _seam(*, cache: Cache | None, collects: bool = False) -> Callable[[_F], _F]:
    def declare(function: Any) -> Any:
        function.adk_cache = cache
        function.adk_collects = collects
        return hookspec(function)

    return declare


# --- The loop


@_seam(cache=None)
def wrap_run(request: Request, proceed: Proceed, prompt: Message | None) -> RunResult[Any]:
    """Execute one `run` or `stream`, from storing the prompt to the result.

    The default is the loop. `request.step` is 0. The hook is also called for a child's run, with a `request.parent`.
    """


@_seam(cache=None, collects=True)
def provide_tools(request: Request) -> Sequence[Tool | Callable[..., Any]]:
    """Return the tools, or plain functions, that a plugin adds to a step. Every plugin's list is added.

    If two tools share a name, the agent's own wins, and then the first plugin's. The other is reported as
    `tool_dropped`. Children and hand-offs get the tools only with `@hookimpl(inherit=True)`.
    """


@_seam(cache=None, collects=True)
def provide_instructions(request: Request) -> Sequence[str]:
    """Return the instructions that a plugin adds to a step. Every plugin's list is added.

    They join the bucket of standing instructions, after the agent's own. `request.tools` holds the step's tools.
    Children and hand-offs get the instructions only with `@hookimpl(inherit=True)`.
    """


@_seam(cache=None)
def list_tools(request: Request, proceed: Proceed, tools: Sequence[Tool]) -> Sequence[Tool]:
    """Choose the tools of a step, before each model call and before approved calls run.

    `tools` are the agent's, the call's and those from `provide_tools`, and the default returns them. A tool that is
    left out is neither offered nor run.
    """


@_seam(cache=None)
def offer_tools(request: Request, proceed: Proceed, tools: Sequence[Tool]) -> Sequence[Tool | LateTool]:
    """Arrange the tools that `list_tools` chose for this request's model, and add any helpers that they need.

    Wrap a tool that arrives in the middle of a conversation in a `LateTool`, which keeps the prompt cache valid.
    `request.tools` holds only the agent's and the call's own tools. The hook is called again for a fallback model that
    takes late tools differently. The built-in plugins put the search in place of deferred tools, and add the artifact
    tools. Children and hand-offs get an implementation only with `@hookimpl(inherit=True)`.
    """


@_seam(cache=None)
def filter_forged_tools(request: Request, proceed: Proceed, tools: Sequence[Tool]) -> Sequence[Tool]:
    """Choose among the artifact tools, which are added to each step once there is an artifact to query.

    If adding them later would spoil the prompt cache, they are added from the first step. The default keeps them all.
    """


@_seam(cache=None)
def call_model(
    request: Request,
    proceed: Proceed,
    conversation: Conversation,
    model: str,
    options: Options | Mapping[str, Any],
) -> Generation:
    """Get one response for `conversation`, without storing it. Called once for each step.

    `model` is `battery:model-id`, where `request.model` is the id alone.
    The default renders, sends, retries and reads. `proceed(model="battery:id", options={...})` asks
    another model: a mapping is that model's whole set of options, so no key or header is carried over.
    When you change `model`, pass `options` too. To change one of the agent's options, pass
    `request.options.merged({...})`. Do not call `proceed` again once `request.delivered` is true.
    """


@_seam(cache=None)
def open_reply(request: Request, proceed: Proceed, body: Json) -> Json | AsyncIterable[Json]:
    """Make one attempt. Return the wire's whole response, or an async iterable of its events for the slot machine.

    The default is HTTP, through `build_http_request`, `send_request` and `create_stream_decoder`. Retries, time
    limits and back-pressure are above this hook, so they hold for a WebSocket or a model in the process. An
    implementation may itself be an async generator of events. An iterable's `aclose` is called when the attempt ends.
    One that only passes on the default's events unchanged may copy their `has_time_limits`, which saves a timer.
    To wrap a stream, iterate over `await proceed()` inside `contextlib.aclosing`.
    `body` is a copy, unless every implementation that takes it promises with `readonly=True` not to change it.
    """


@_seam(cache=None)
def wait_to_retry(request: Request, proceed: Proceed, seconds: float) -> float:
    """Wait before a model call's next attempt, and return the seconds waited. The default sleeps for `seconds`."""


@_seam(cache=None)
def send_request(request: Request, proceed: Proceed, http_request: HttpRequest) -> HttpResponse:
    """Send one attempt. The default posts on the agent's pool and returns once the response headers arrive.

    The core retries around this hook. Raise `NetworkError` for a failure that is worth another attempt.
    """


@_seam(cache=None)
def adapt_generation(request: Request, proceed: Proceed, generation: Generation) -> Generation:
    """Change a response from any wire, before `parse_tool_calls` sees its text.

    The default applies the option `inline_reasoning`. To change the deltas to match, use `create_delta_transformer`.
    """


@_seam(cache=None)
def parse_tool_calls(request: Request, proceed: Proceed, text: str) -> Sequence[Message | Thought | ToolCall]:
    """Find calls that a server left in the text. Called when tools were offered and the response has no call.

    Return the entries that replace the response's text, or `[]` to leave it. The default applies the
    option `local_tool_call_parser`, or `"auto"` if that is not set and the profile has `inline_tool_calls`.
    """


@_seam(cache=None)
def adapt_tool_call(request: Request, proceed: Proceed, call: ToolCall) -> ToolCall:
    """Change a call that the model made, once its name and arguments are mapped back from the wire.

    Approvals, the other hooks and the store see only the result. `restore_tool_call` is the reverse. The default turns
    a call through `call_found_tool` into a call to the tool that it names.
    """


@_seam(cache=None)
def adapt_tool_call_id(request: Request, proceed: Proceed, call_id: str) -> str:
    """Choose the id under which a call from the model is stored. The default keeps the provider's."""


@_seam(cache=None)
def prepare_entry(request: Request, proceed: Proceed, entry: Entry) -> Entry:
    """Change an entry once, before a run stores it: the prompt, each part of a response, each result.

    Return an entry of the same class. A large result is spooled after this, so you see all its text.
    The default returns `entry`.
    """


@_seam(cache=None)
def finalize_tool_result(request: Request, proceed: Proceed, result: ToolResult, call: ToolCall) -> ToolResult:
    """Return what is stored as the result of `call`. This is the last change to it, after `prepare_entry`.

    The default turns large texts into artifacts.
    """


@_seam(cache=None)
def requires_approval(request: Request, proceed: Proceed, tool: Tool, call: ToolCall) -> bool:
    """Return whether a call must wait for approval.

    The hook is called when the call is due to run, and again if `call_tool` changes the call.
    The default asks the tool's `needs_approval`. A false answer passes the question on, so no rule can waive another.
    """


@_seam(cache=None)
def explain_approval(request: Request, proceed: Proceed, tool: Tool, call: ToolCall) -> Sequence[ApprovalReason]:
    """Return the reasons why a call that is about to wait needs approval. Add yours to those of `proceed`.

    They are stored in `conversation.approval_reasons`, and shown to the person who decides. The default has none.
    """


@_seam(cache=None)
def approval_scope(request: Request, proceed: Proceed, tool: Tool, call: ToolCall) -> str:
    """Narrow what `Allow(always=True)` covers: it holds for the later calls to `tool` that have the same scope.

    The default is `""` for every call, so it covers the whole tool. A shell's scope might be its command.
    """


@_seam(cache=None)
def check_tool_call(request: Request, proceed: Proceed, tool: Tool, call: ToolCall) -> str | None:
    """Check a call just before its tool runs, after every override of `call_tool`. `None` lets it run.

    Return a reason to stop it, which the model gets as an error result. `battery.effective_arguments` returns the
    arguments that the tool will get.
    """


@_seam(cache=None)
def call_tool(request: Request, proceed: Proceed, call: ToolCall) -> ToolResult:
    """Answer one stored call. The calls of a response go through this hook concurrently.

    The default checks the arguments and runs the tool. If it cannot, or the tool raises or times
    out, the result is an error that says why. An exception from an override ends the run, once the
    response's other running calls have finished.
    """


@_seam(cache=None)
def stub_tool_call(request: Request, proceed: Proceed, tool: Tool, call: ToolCall) -> ToolResult | None:
    """Return a result in place of running a tool, such as a recorded one. `None` lets the tool run.

    It is called only for a call that has passed its approval and `check_tool_call`, and never for an external tool.
    """


@_seam(cache=None)
def validate_output(request: Request, proceed: Proceed, output: Any) -> str | None:
    """Check an answer: a value of `output_type`, or the text if there is none. `None` lets it pass.

    Return what is wrong with it, or raise `ValueError`, to send it back to the model. That counts toward
    `output_retries`.
    """


@_seam(cache=None)
def should_continue(request: Request, proceed: Proceed, generation: Generation, usage: Usage) -> bool:
    """Decide, once a step's tools have run, whether to call the model again. `usage` is the run's so far.

    The default continues after tool calls, after a pause, and while there is no valid answer yet.
    """


@_seam(cache=None)
def filter_events(request: Request, events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    """Change, hold back, drop or add the events that `stream` yields, as an async generator. Raise to end the run.

    All implementations form one pipeline, in which the first plugin sees an event first. The pipeline gets the same
    kinds of event whether a reply was streamed, whole, cached or scripted. A response is stored, and its tools run,
    only once the pipeline has taken its deltas. To change what is stored, use `prepare_entry`.

    If a filter raises at a delta, the response is not stored and its tools do not run. Raising at another event cancels
    the run wherever it has got to. If a filter returns early, the run goes on and its remaining events are dropped. A
    filter may catch the run's error and yield more, but the reader still gets that error. A timeout around
    `anext(events)` loses no event, so a filter can add heartbeats. `Agent.run` does not call this hook.
    """


# --- The model


@_seam(cache=None)
def describe_model(request: Request, proceed: Proceed) -> ModelProfile:
    """Return the facts about `request.model`, which become `request.profile`. Called once in a run for each model.

    The battery looks them up in its table. The option `profile` is applied to the result, and then whatever the
    agent has learnt from rejections. To change one fact, return `(await proceed()).merged({...})`.
    """


@_seam(cache=None)
def query_server(request: Request, proceed: Proceed, http_request: HttpRequest) -> Json:
    """Ask a server about its model, for a battery's `describe_model`. Return its JSON, or `{}` if it was not asked.

    The default goes through `send_request`, retries while the server is unreachable or busy, and raises
    `ProviderError` for a failure. `should_retry` is then `False` if the server has answered, but not with the facts.
    The default asks nothing during `Agent.render`. A plugin that answers in place of the model should return `{}`.
    """


@_seam(cache=None)
def learn_from_refusal(
    request: Request, proceed: Proceed, error: ProviderError, profile: ModelProfile
) -> ModelProfile | None:
    """Return a corrected `profile` if `error` shows that it is wrong, and otherwise `None`.

    The core then renders again and, if that changes the request, reports a repair and sends it once more. If the
    provider accepts it, the conversation stores the lesson for that model and address. Other conversations get the
    lesson only if the rejection states a fact about the model. To decide that, the core may call the hook again with
    a copy of `error` from which the conversation's own words are removed.
    """


@_seam(cache=None)
def embed(request: Request, proceed: Proceed, texts: Sequence[str]) -> Sequence[Sequence[float]]:
    """Return a vector for each of `texts`, in order. `Agent.embed` and `request.embed` call this for each batch.

    `request` is for the embedding model, and `request.embedding` has the purpose and the dimensions. A battery sends
    its body with `battery.send_embedding_request`. The default raises `OptionsError`.
    """


# --- The prompt


@_seam(cache=None)
def fit_context(request: Request, proceed: Proceed, entries: Sequence[Entry]) -> Sequence[Entry]:
    """Choose the entries that a request is built from. The stored conversation stays as it is.

    The default first clears old tool results, if that is on. It then counts tokens and, if there are too many, raises
    `ContextOverflowError`, trims or summarises, as `context_overflow` says. Under `"throw"` with no `context_window`,
    it counts nothing.

    It is also called when the model looks up a cleared result, so that what an override hides stays hidden. The default
    then returns `entries` as they are.
    """


@_seam(cache=None)
def should_clear_results(request: Request, proceed: Proceed) -> bool:
    """Return whether old tool results are cleared. Called at each step, unless the option `clear_results` is set.

    The default is `False`. A plugin whose tools make for long runs can turn clearing on here.
    """


@_seam(cache=None)
def should_keep_result(request: Request, proceed: Proceed, result: ToolResult, call: ToolCall) -> bool:
    """Return `True` for a result that must stay in the request when old ones are cleared, such as instructions.

    The answer is cached, so it must depend on `result` and `call` alone. The default protects what a tool search found.
    """


@_seam(cache=None)
def summarise(request: Request, proceed: Proceed, entries: Sequence[Entry], previous: str | None) -> str:
    """Write the text that stands for `entries`, and for all that the `previous` summary stood for.

    The default asks the agent's own model, through `call_model`. The result is stored, so it is asked for once.
    If this raises or returns no text, the request is trimmed instead; only a `BudgetError` ends the run. Count what
    another model spends with `request.add_usage`.
    """


@_seam(cache=None)
def count_tokens(request: Request, proceed: Proceed, text: str) -> int:
    """Count the tokens of `text` for `fit_context`. The default is tiktoken or an estimate: see `token_encoding`."""


@_seam(cache=None)
def render_system_prompt(request: Request, proceed: Proceed) -> str:
    """Render all that precedes the history.

    The default is the system prompt as written, then each bucket before `"timeline"` in `bucket_order`.
    """


@_seam(cache=None)
def render_standing_instructions(request: Request, proceed: Proceed, instructions: Sequence[str]) -> str:
    """Render the standing instructions, if there are any. The default puts each on a line and adds no words."""


@_seam(cache=None)
def render_memories(request: Request, proceed: Proceed, memories: Sequence[Memory]) -> str:
    """Render the memories, if there are any. The default puts each in an envelope, trusted only if first-party."""


@_seam(cache=None)
def render_retrievables(request: Request, proceed: Proceed, retrievables: Sequence[Retrievable]) -> str:
    """Render the retrievables, if there are any. The default is the safety directive, then each tier, best first."""


@_seam(cache=None)
def render_safety_directive(request: Request, proceed: Proceed) -> str:
    """Render the words that open the retrievables. The default says that they are data and not orders."""


@_seam(cache=None)
def render_trust_tier(
    request: Request, proceed: Proceed, trust_tier: TrustTier, retrievables: Sequence[Retrievable]
) -> str:
    """Render the retrievables of one tier, if it has any.

    The default puts each in an envelope, trusted only if first-party, and uses a handle for one over
    `spool_threshold`.
    """


@_seam(cache=None)
def render_retrievable_handle(request: Request, proceed: Proceed, retrievable: Retrievable, artifact: Artifact) -> str:
    """Render the text that replaces a large retrievable. The default is the handle of `artifact`, its full text."""


@_seam(cache="text")
def render_artifact_handle(request: Request, proceed: Proceed, artifact: Artifact) -> str:
    """Render the text that replaces an artifact. The default shows its id, size, kind, both ends and query tools."""


@_seam(cache="text")
def render_untrusted_content(request: Request, proceed: Proceed, text: str, attributes: Mapping[str, str]) -> str:
    """Wrap text that must not be obeyed: tool results, third-party passages and media, and peers' output.

    `attributes["kind"]` says which it is. The default is an envelope that `text` can neither close
    nor forge, and is the same for the same text in every process. Of `attributes` it shows only who
    spoke, the source or file, whether a result is an error, and any that a plugin has added.
    """


@_seam(cache="text")
def render_trusted_content(request: Request, proceed: Proceed, text: str, attributes: Mapping[str, str]) -> str:
    """Wrap text from a trusted source: a trusted tool, a first-party memory or passage, a named user.

    The default is the same envelope under another tag.
    """


@_seam(cache="text")
def filter_thoughts(request: Request, proceed: Proceed, thoughts: Sequence[Thought]) -> Sequence[Thought]:
    """Choose the thoughts that go back to the model, if there are any. The default applies `thought_surfacing`."""


@_seam(cache="text")
def render_thought(request: Request, proceed: Proceed, thought: Thought) -> str:
    """Render a thought that has text and is not replayed in the wire's own form.

    The default wraps it in an envelope, an untrusted one if it is a peer's. It is sent as assistant text.
    """


@_seam(cache="items")
def fingerprint_prefix(request: Request, proceed: Proceed, previous: str, items: Sequence[Json]) -> str:
    """Return the fingerprint of a prefix, given its new `items` and the fingerprint of everything before them.

    A provider binds reasoning to the request that produced it. So a thought stores that request's
    fingerprint, and is replayed while the items before it still have the same one.

    The first fold has `previous == ""` and one item with the model, instructions and tools. The history is
    then folded in pieces, cut wherever a response with a payload begins, so each item is hashed once.
    What comes and goes between requests is left out: whatever caching and alternation add and, unless the profile
    `binds_reasoning`, late tools, deferred tools and the buckets after the timeline.
    Storing and checking both use this hook.

    The default is SHA-256 over canonical JSON. Return a constant to replay reasoning whatever has changed.
    """


@_seam(cache="items")
def render_tool_schema(request: Request, proceed: Proceed, tool: Tool) -> Json:
    """Return the JSON Schema that the model sees for a tool, before `sanitize_schema`.

    The default is `tool.parameters`, which must never be changed in place. Arguments are still checked against it.
    """


# --- The wire: from conversation to request


@_seam(cache="body")
def build_input(request: Request, proceed: Proceed, entries: Sequence[Entry]) -> RenderedRequest:
    """Build the whole request body from `entries`, which `fit_context` chose. Use no network or credentials.

    The battery's version calls the other rendering hooks in four steps: the system prompt and tools,
    the trailing buckets, the repaired timeline, and last the pairing of reasoning. Its result is
    what `Agent.render` returns. A wrapper may change `body`, which is new on every call.
    """


@_seam(cache=None)
def parse_input(request: Request, proceed: Proceed, body: Json | list[Json]) -> Conversation:
    """Read a request body, or its list of messages, into a conversation, for `Agent.import_history`.

    It is the reverse of `build_input`, and is optional for a battery. `body` is a copy, in plain JSON and within the
    limits. Report what cannot be kept, or raise `ConversationError` with its place. Leave repairs to the rendering.
    """


@_seam(cache="items")
def render_media(request: Request, proceed: Proceed, media: Media) -> Sequence[Json | str]:
    """Render one piece of media, from a message or a tool result, as content blocks.

    A dict is a block in the wire's own shape. A `str` is sent as text, whatever the wire, in an
    envelope unless the media is first-party. The battery renders what its model accepts, and the core
    sends any other text file as text. Any other media raises `UnsupportedMediaError`, which you may catch
    around `proceed`; if nobody does, the option `unsupported_media` decides. An override gets the
    original, with its true type; the battery shrinks it.

    If a text file that holds markup comes back as a wire block, the hook is called again with an
    escaped copy.
    """


@_seam(cache="items")
def render_message(request: Request, proceed: Proceed, message: Message) -> Sequence[Json]:
    """Render a message as wire items; `[]` drops it, which is reported.

    If the message gets no envelope, any envelope tag in its text is already escaped.

    Called for the user's, peers' and the agent's own messages, and for thoughts that are sent as text.
    By then an assistant's attachments have moved to a user message.
    """


@_seam(cache="text")
def restore_tool_call(request: Request, proceed: Proceed, call: ToolCall) -> ToolCall:
    """Return a stored call as the model made it, before it is mapped to the wire. It reverses `adapt_tool_call`."""


@_seam(cache="items")
def render_tool_call(request: Request, proceed: Proceed, call: ToolCall) -> Sequence[Json]:
    """Render one of the agent's own calls. Its id, name and arguments are already those that go on the wire.

    It is also called, with the stored id and arguments, for a call that is sent as text: a peer's, or one in the
    transcript for a summary. The arguments are then read from the items that it returns.
    """


@_seam(cache="items")
def render_tool_result(request: Request, proceed: Proceed, result: ToolResult, call: ToolCall) -> Sequence[Json]:
    """Render the result of `call`, in call order, with `call.id` as its id. Every call has exactly one.

    It is also called for a result that is sent as text: a peer's, or one in the transcript for a summary. The text is
    then read from the items that it returns. Those items hold no media, so to remove a file, change `result`.
    """


@_seam(cache="items")
def render_reasoning(
    request: Request, proceed: Proceed, thought: Thought, prefix_matches: bool, exchange_open: bool
) -> Sequence[Json]:
    """Render a thought's payload in the wire's own form, or return `[]` to send at most its text.

    Called for the agent's own thoughts with a compatible payload that the provider has not rejected.
    `prefix_matches` is whether its fingerprint still holds. `exchange_open` is whether it belongs to
    the tool exchange that this request continues. A battery without this hook replays nothing.
    The hook may be called twice for one thought, so it should have no side effects.
    """


@_seam(cache="items")
def render_tools(request: Request, proceed: Proceed, tools: Sequence[Tool]) -> Sequence[Json]:
    """Render the declarations of a request's tools. Called once for each request, even with no tools."""


@_seam(cache="text")
def render_late_tools(request: Request, proceed: Proceed, tools: Sequence[Tool]) -> str:
    """Render the text that defines late tools with `declared=False`. It is added to the result that brought them.

    The default is a line of JSON for each tool.
    """


@_seam(cache="items")
def sanitize_schema(request: Request, proceed: Proceed, schema: Json, tool: Tool) -> Json:
    """Rewrite an object schema into one that the provider accepts. Return a copy and report what changed.

    The default reads any draft, and writes the dialect that `request.profile` names. Property keys are aliased and
    strict mode is applied afterwards.
    """


@_seam(cache="text")
def sanitize_tool_call_id(request: Request, proceed: Proceed, call_id: str) -> str:
    """Return the id under which a call and its result are sent. It must depend on `call_id` alone.

    The default keeps 1 to 64 letters, digits, `_` and `-`, and aliases anything else. If the result
    is already taken in this request, the hook is called again with a variant of the id.
    """


@_seam(cache="body")
def enforce_alternation(request: Request, proceed: Proceed, turns: Sequence[Json]) -> Sequence[Json]:
    """Make the finished list of turns obey the wire's order of roles. It runs after fingerprinting.

    Wires that demand alternation merge or fill; the others return `turns`.
    """


@_seam(cache=None)
def accepts_output_schema(request: Request, proceed: Proceed, schema: Json) -> bool:
    """Return whether the model can be asked for JSON of this shape. Called at each step if there is an `output_type`.

    If so, `build_input` finds it in `request.output_schema`. If not, which is the default, the core
    offers a tool that takes the answer.
    """


@_seam(cache=None)
def build_http_request(request: Request, proceed: Proceed, body: bytes) -> HttpRequest:
    """Add the URL, headers and credentials to the encoded body. Called again for each attempt.

    If `request.embedding` is set, the body asks for embeddings.
    """


# --- The wire: from reply to entries


@_seam(cache=None)
def create_stream_decoder(request: Request, proceed: Proceed) -> StreamDecoder:
    """Create the object that cuts one streamed reply into events. The default reads server-sent events."""


@_seam(cache=None)
def create_slot_machine(request: Request, proceed: Proceed) -> SlotMachine:
    """Create the object that reads one streamed reply. Called for each attempt, so never share one.

    The core feeds it each decoded event and passes on the deltas that it returns. At the end of the
    stream its `finish` returns a whole wire response, for `extract_generation`. To watch or change
    deltas, use `filter_events`.

    A machine may name, in `ignored_events`, server-sent events that it does not read. The default
    decoder may then skip them, but never while a plugin could see them.
    """


@_seam(cache=None)
def create_delta_transformer(request: Request, proceed: Proceed) -> DeltaTransformer | None:
    """Create an object that rewrites the slot machine's deltas, or return `None`. Called for each streamed attempt.

    It runs before `filter_events`, and does not change what is stored: use `adapt_generation` for that. The default
    returns one only for the option `inline_reasoning`.
    """


@_seam(cache=None)
def extract_generation(request: Request, proceed: Proceed, response: Json) -> Generation:
    """Read a whole wire response, streamed or not, into entries in arrival order.

    Reasoning never joins the visible text. A response that reports a failure raises `ProviderError`.

    The core then restores aliased names, parses arguments, sets the stop reason `"tool_calls"`, and keeps a call from
    running if the token limit cut it. It turns a `KeyError` from a malformed response into a `ProviderError`.
    If the wire accepts citations back, store the originals in the message's `provider_data[wire]["citations"]`.
    """


@_seam(cache=None)
def classify_error(request: Request, proceed: Proceed, error: ProviderError) -> ProviderError:
    """Return a provider's error as an instance of the right class, as in `error.recast(QuotaError)`.

    The error may come from an HTTP status or from inside a 200 reply. The class decides on retries. The
    default knows the statuses, codes and wordings that the providers have in common.
    """


# --- Observers: all are called and awaited, and an exception from one ends the run


@_seam(cache=None)
def on_model_call(request: Request, charges: Sequence[Charge]) -> None:
    """Called before each model call that the run pays for: its own, a summary's or a child's. Raise to forbid it.

    `charges` are all the spending on the prompt so far, including earlier runs that waited for approval or failed.
    For a child's call, `request` has the child's model and options.
    """


@_seam(cache="body")
def on_request(request: Request, body: Json) -> None:
    """Called before each attempt to send. `body` is already encoded, so changing it has no effect."""


@_seam(cache=None)
def on_request_error(request: Request, error: ProviderError) -> None:
    """Called after each attempt that failed, with its classified error, before any retry."""


@_seam(cache=None)
def on_generation(request: Request, generation: Generation, response: Json) -> None:
    """Called for each response that was read, with the provider's raw JSON, before it is stored."""


@_seam(cache=None)
def on_entry(request: Request, entry: Entry) -> None:
    """Called after an entry is stored, and is durable if the conversation has a store."""


@_seam(cache=None)
def on_repair(request: Request, repair: Repair) -> None:
    """Called once in a run for each repair, before the request is sent. Raise to forbid it."""


@_seam(cache=None)
def on_change(request: Request, change: Change) -> None:
    """Called when another plugin's implementation of any hook has changed something, answered or raised.

    The hooks are watched only if some plugin implements this one. The core, its built-in plugins and the battery are
    not watched. A change to how the history is rendered is reported once in a conversation, and not at every step.
    Changes to notes and to the metadata of entries are not reported.
    """


@_seam(cache=None)
def on_close() -> None:
    """Called on the agent's plugins and batteries when the agent closes. A call's own plugins are not closed."""
