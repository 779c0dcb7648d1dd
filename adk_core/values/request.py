"""`Request`, the read-only view of one model call that every hook gets."""

import operator
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from adk_core._util.jsonio import Json
from adk_core.conversation import Charge, Conversation, Entry, ToolCall, Usage
from adk_core.errors import PluginError
from adk_core.values.embedding import EmbeddingSettings, Purpose
from adk_core.values.events import ChildEvent, Event
from adk_core.values.options import Options
from adk_core.values.profile import ModelProfile
from adk_core.values.progress import Progress
from adk_core.values.state_keys import ACCOUNT, EVENTS, PROGRESS, REPAIRS, RUN, StateTable
from adk_core.values.tool import LateTool, Tool

if TYPE_CHECKING:
    from adk_core.values.hooks_protocol import Hooks

Text = str | Callable[["Request"], str | Awaitable[str]]


class ChargeAccount(Protocol):
    """The part of a run's `Account` that the layers below the loop use."""

    def add_charge(self, charge: Charge) -> None:
        """Count a charge in the run and in every run above it."""

    def add_plugin_charge(self, charge: Charge) -> None:
        """Count a charge from a plugin, unless it is for a response that has been charged already."""

    async def authorize_call(self, request: "Request") -> None:
        """Let the plugins forbid a model call, if anything was charged since they last allowed one."""

    async def authorize_embedding(self, request: "Request") -> None:
        """Let the plugins forbid a request for embeddings."""


class ProgressSource(Protocol):
    """The part of a run's `RunState` that the layers below the loop use."""

    @property
    def progress(self) -> Progress: ...


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Request:
    """A read-only view of one model call, which every hook gets as its first argument.

    `step` counts the run's model calls from 1, and is 0 before the first. `options` is an instance of the battery's
    options class. `output_schema` is set if the answer must be JSON of that shape and the battery can ask the provider
    for it natively.
    """

    battery: str
    """The name of the battery, which is the part of the model's name before the colon."""
    model: str
    """The model's id, without the battery's name."""
    wire: str
    """The tag under which this battery stores opaque data."""
    options: Any
    profile: ModelProfile
    """What is known about the model."""
    conversation: Conversation
    """The conversation that is being run."""
    tools: tuple[Tool, ...]
    """The tools that are offered in this step."""
    deps: Any
    """The object that the caller passed as `deps`, or `None`."""
    step: int
    system_prompt: Text | None
    """The agent's system prompt, as text or as a function that has yet to be called."""
    standing_instructions: Sequence[Text]
    """The standing instructions, each as text or as a function that has yet to be called."""
    state: dict[Any, Any]
    """A dict for your own data, shared by all hooks and tools during one call of an `Agent` method."""
    output_schema: Json | None = None
    parent: "Request | None" = None
    """In a child's run, the request of the step in which the parent called the child. Otherwise `None`."""
    outer_calls: tuple[ToolCall, ...] = ()
    """For the calls that a tool makes, that tool's own call, after any calls that led to it. Otherwise empty."""
    late_tools: tuple[LateTool, ...] = ()
    """The tools that `offer_tools` marked as late."""
    embedding: EmbeddingSettings | None = None
    """What is asked for, if this is a request for embeddings. Otherwise `None`."""
    _listed: tuple[Tool, ...] | None = None
    _bind_hooks: Callable[["Request"], Any]
    _tables: tuple[StateTable, StateTable, StateTable, StateTable]  # by `Scope`
    _copies: "dict[str, Request]" = attrs.field(init=False)  # by plugin; unset until `for_plugin` makes one

    def __repr__(self) -> str:
        return f"<Request for {self.battery}:{self.model}, step {self.step}>"

    def __eq__(self, other: object) -> bool:
        """Return whether both are the same request. Each plugin gets a copy of its own, and the copies are equal."""
        return self is other or (isinstance(other, Request) and for_plugin(self, None) is for_plugin(other, None))

    def __hash__(self) -> int:
        return hash((id(self.conversation), self.step))

    @property
    def outermost(self) -> "Request":
        """The request at the end of the chain of `parent`s, which is this one unless the run is a child's."""
        return self if self.parent is None else self.parent.outermost

    @property
    def listed_tools(self) -> tuple[Tool, ...]:
        """The tools that `list_tools` chose for this step, including deferred ones that are not in `tools`."""
        return self.tools if self._listed is None else self._listed

    @property
    def call_log(self) -> Conversation:
        """The conversation that stores this request's calls: `conversation`, or the child of the last outer call."""
        log = self.conversation
        for call in self.outer_calls:
            log = log.children[call.key]
        return log

    @property
    def hooks(self) -> "Hooks":
        """Calls any hook with this request's overrides, as in `await request.hooks.render_media(media=media)`."""
        hooks: Hooks = self._bind_hooks(self)
        return hooks

    @property
    def progress(self) -> Progress:
        """A snapshot of how far the run has come, with its usage and every repair reported so far."""
        progress = PROGRESS.of(self).progress
        if reported := REPAIRS.of(self).all():  # The run's state gets repairs only once they are announced.
            return attrs.evolve(progress, repairs=tuple(dict.fromkeys((*progress.repairs, *reported))))
        return progress

    @property
    def delivered(self) -> bool:
        """Whether a delta of this step has reached the caller, who would see it twice if the call were repeated."""
        return EVENTS.of(self).delivered

    def hold_deltas(self, is_holding: bool) -> None:
        """Declare whether your `filter_events` is withholding all of this response's deltas from the caller.

        While it is, a stream that breaks can still be retried or fall back to another model. The filter then gets
        `StepRestarted`, and must discard the deltas that it holds.
        """
        EVENTS.of(self).hold_deltas(is_holding)

    def emit(self, event: Event) -> None:
        """Send `event` to the run's stream. This does nothing if the run is not streamed."""
        if not isinstance(event, Event):
            raise PluginError(f"emit takes an Event, such as CustomEvent(name, data), not {type(event).__name__}.")
        for call in reversed(self.outer_calls):
            event = ChildEvent(call, event)
        EVENTS.of(self).emit(event)

    def add_usage(self, usage: Usage, *, model: str = "") -> None:
        """Add tokens that a hook spent to the run's usage. Pass `model` as `battery:model-id` to have them priced."""
        ACCOUNT.of(self).add_plugin_charge(Charge(usage, model=model))

    async def embed(
        self,
        texts: Sequence[str],
        *,
        model: str | None = None,
        options: Options | Mapping[str, Any] | None = None,
        purpose: Purpose = "document",
        dimensions: int | None = None,
    ) -> list[list[float]]:
        """Return a vector for each of `texts`, and count the tokens in the run's usage and budget.

        `model` is `battery:model-id`, and `options` is its whole set of options. Without `options`, a model of this
        request's battery gets the same connection, and any other gets none of this request's keys.
        """
        settings = EmbeddingSettings(purpose=purpose, dimensions=dimensions)
        return await RUN.of(self).embed(self, texts, model, options, settings)

    def report(self, code: str, detail: str, *, entry: Entry | None = None) -> None:
        """Report a repair. If `entry` is given, the detail starts with that entry's position in the conversation."""
        plugin = self._bind_hooks.plugin if isinstance(self._bind_hooks, _PluginBinding) else None
        REPAIRS.of(self).report(code, detail, entry, self.conversation, plugin)


class _PluginBinding:
    """Marks a plugin's copy of a request. It binds the hooks to the original, whose repairs name no plugin."""

    __slots__ = ("_bind_hooks", "_copy", "_original", "plugin")

    def __init__(self, plugin: str, original: Request, copy: Request) -> None:
        self.plugin = plugin
        self._bind_hooks = original._bind_hooks  # noqa: SLF001
        # The original holds the copy, which holds this object, so these references are weak.
        self._original = weakref.ref(original)
        self._copy = weakref.ref(copy)

    def __call__(self, request: Request) -> Any:
        return self._bind_hooks(self.original_of(request))

    def original_of(self, request: Request) -> Request:
        """Return `request` without the mark. The plugin may have changed its copy with `attrs.evolve`."""
        original = self._original() if self._copy() is request else None
        return original or attrs.evolve(request, bind_hooks=self._bind_hooks)


_SHARED_FIELDS = [each.name for each in attrs.fields(Request) if each.name not in ("parent", "_bind_hooks", "_copies")]
_read_shared_fields = operator.attrgetter(*_SHARED_FIELDS)


def for_plugin(request: Request, plugin: str | None) -> Request:
    """Return the copy of `request` whose repairs name `plugin`. A plugin gets the same copy in each of its hooks.

    The name travels with the request, so it holds in whichever task, thread or callback the plugin reports.
    """
    if isinstance(binding := request._bind_hooks, _PluginBinding):  # noqa: SLF001
        request = binding.original_of(request)
    if plugin is None:
        return request
    copies: dict[str, Request] | None = getattr(request, "_copies", None)
    if copies is None:
        object.__setattr__(request, "_copies", copies := {})
    if plugin not in copies:
        copy = object.__new__(Request)  # `attrs.evolve` costs several times as much, for each plugin at each step.
        assign = object.__setattr__.__get__(copy)
        any(map(assign, _SHARED_FIELDS, _read_shared_fields(request)))
        assign("parent", request.parent and for_plugin(request.parent, plugin))
        assign("_bind_hooks", _PluginBinding(plugin, request, copy))
        copies[plugin] = copy
    return copies[plugin]


def key_in_timeline(request: Request, call: ToolCall) -> str:
    """Return the key under which `request.conversation` knows `call`. For an inner call it is the outermost call's."""
    return (request.outer_calls[0] if request.outer_calls else call).key


# Returns `request.options` typed as the base class `Options`, so that the core's use of it is type-checked.
options_of: Callable[[Request], Options] = operator.attrgetter("options")
