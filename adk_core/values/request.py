"""The view of one model call that hooks get."""

import operator
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from adk_core.conversation import Conversation, Entry, ToolCall
from adk_core.jsonio import Json
from adk_core.values.options import Options
from adk_core.values.results import Repair
from adk_core.values.tool import Tool

if TYPE_CHECKING:
    from adk_core.dispatch.chains import Chains
    from adk_core.dispatch.hooks import Hooks
    from adk_core.loop.state import Run

Text = str | Callable[["Request"], str | Awaitable[str]]


class CallState:
    """What the core notes while it serves one request. It is no part of the public API."""

    __slots__ = (
        "chains",
        "fingerprint",
        "positions",
        "repairs",
        "replayed",
        "reports",
        "responses",
        "run",
        "running",
        "wrapped",
    )

    def __init__(self, run: "Run", chains: "Chains") -> None:
        self.run = run
        self.chains = chains
        self.repairs: dict[Repair, None] = {}
        self.reports = 0  # how many there have been, counting repeats
        self.positions: dict[str, int] = {}  # of entries by key, once a repair names one
        self.fingerprint: str | None = None  # of the whole request
        self.replayed: list[str] = []  # keys of the entries in the request that the provider may refuse
        self.responses: list[Any] = []  # to release, whatever an override does with them
        self.running: dict[str, ToolCall] = {}  # the stored calls that were given to `call_tool`, by key
        self.wrapped: set[str] = set()  # names of the tools whose schemas were wrapped in an object


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Request:
    """One model call, read-only. `step` counts a run's model calls from 1, and is 0 before the first.

    `options` is an instance of the battery's options class. `output_schema` is set when the answer
    must be JSON of that shape and the battery has said that it can ask for that.
    """

    battery: str
    model: str
    options: Any
    conversation: Conversation
    tools: tuple[Tool, ...]
    deps: Any
    step: int
    system_prompt: Text | None
    standing_instructions: Sequence[Text]
    output_schema: Json | None = None
    _call: CallState

    def __repr__(self) -> str:
        return f"<Request for {self.battery}:{self.model}, step {self.step}>"

    @property
    def hooks(self) -> "Hooks":
        """Every seam, with this request's overrides: `await request.hooks.render_media(media=media)`."""
        return self._call.chains.bind(self)

    @property
    def wire(self) -> str:
        """The tag under which this battery stores opaque data."""
        return self._call.chains.battery.wire

    @property
    def delivered(self) -> bool:
        """Whether a delta of this step has reached the caller, who would see it twice if the call were made again."""
        return self._call.run.delivered

    def report(self, code: str, detail: str, *, entry: Entry | None = None) -> None:
        """Report a repair. With `entry`, the detail says where in the conversation that entry is."""
        call = self._call
        call.reports += 1
        if entry is not None:
            if not call.positions:
                call.positions = {each.key: index for index, each in enumerate(self.conversation.entries)}
            if entry.key in call.positions:
                detail = f"Entry {call.positions[entry.key]}: {detail}"
        call.repairs[Repair(code, detail)] = None


# `request.options`, typed as far as the core knows them.
options_of: Callable[[Request], Options] = operator.attrgetter("options")
