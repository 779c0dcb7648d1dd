"""Decides when old tool results are cleared, and stores how far the latest batch has reached.

A batch changes the prefix, so the provider has to write its cache again. Waiting costs a cache read of the old results
at every step. Nobody knows how many steps are left, so a batch is due once waiting has cost a multiple of the miss.
A run that ends right after a batch has then lost only a share of its bill, and a long one saves most of it.

The decision depends only on the entries, the stored batch and the model, so every process makes the same one.
"""

from bisect import bisect_left
from typing import Literal

import attrs

from adk_core import Conversation, ConversationError, Request
from adk_core.battery import available_tokens, can_add_tools
from adk_core.builtin.artifacts.result_index import ResultIndex, index_results

NOTE = "adk.cleared"
VERSION = 1

# The usual prices of a token that is read from a provider's cache and written to it, relative to an uncached one.
_READ_PRICE = 0.1
_WRITE_PRICE = 1.25
_PATIENCE = 2  # how many times the price of a miss waiting must have cost
_MIN_SAVING = 32_000  # bytes. A shorter run is not given the artifact tools for the sake of clearing.
_RECENT_RESPONSES = 8  # The results of this many responses stay.
_BYTES_PER_TOKEN = 3.5

# When the history fills this share of the window, a smaller batch is due at any price, to put off trimming.
_CROWDED = 0.6
_MIN_SHARE_WHEN_CROWDED = 0.125
_RECENT_RESPONSES_WHEN_CROWDED = 2


@attrs.frozen(kw_only=True)
class Batch:
    """The latest batch, which covers the earlier ones too. It was made when the conversation had `made_at` entries."""

    cut: int
    """The position of the entry before which results are cleared."""
    made_at: int
    first_after: str
    """The key of the newest entry at the time of the first batch."""
    tools_after: str | None
    """The key of the entry after which the query tools are declared, or `None` for the start."""


def read_batch(conversation: Conversation) -> Batch | None:
    """Return the conversation's stored batch, if it has one."""
    if NOTE not in conversation.notes:
        return None
    fields = conversation.notes[NOTE]
    if (version := fields.pop("version")) > VERSION:
        raise ConversationError(
            f"The note on cleared results has version {version}, and this release reads {VERSION}. Upgrade adk-core."
        )
    return Batch(**fields)


def store_batch(conversation: Conversation, batch: Batch) -> None:
    conversation.notes[NOTE] = {"version": VERSION, **attrs.asdict(batch)}


def choose_method(request: Request) -> Literal["placeholders", "provider"] | None:
    """Return how results can be cleared for the request's model without losing its reasoning, or `None`."""
    if not request.profile.binds_reasoning:
        return "placeholders"
    # Reasoning is bound to the tools too. A model that cannot be given tools later needs them from the first step,
    # and only a user who has asked for clearing pays for that.
    has_tools = can_add_tools(request) or request.options.clear_results
    return "provider" if request.profile.native_clearing and has_tools else None


def place_of(conversation: Conversation, position: int) -> int:
    """Return the index in `conversation.entries` for a position. An omitted one lies before all that is sent."""
    return max(position - conversation.timeline.omitted_entries, 0)


def first_sent_place(request: Request, index: ResultIndex) -> int:
    """Return the place of the first entry that no summary replaces."""
    summaries = request.conversation.summaries
    if not summaries or request.options.context_overflow != "summarise":
        return 0
    places = reversed(range(len(index.entries)))
    return next((place for place in places if index.entries[place].key == summaries[-1].before), 0)


async def find_due_cut(request: Request, latest: Batch | None) -> int | None:
    """Return the position before which a new batch should clear results now, or `None` if none is due."""
    conversation = request.conversation
    index = await index_results(request)
    responses = index.response_places
    first = first_sent_place(request, index)
    start = max(first, place_of(conversation, latest.cut) if latest else 0)
    waiting_responses = len(responses) - bisect_left(responses, start)

    def size_from(place: int, cut: int) -> int:
        return index.size(place, len(index.entries)) - index.saving(place, cut)

    tokens = available_tokens(request)
    room = float("inf") if tokens is None else tokens * _BYTES_PER_TOKEN
    if waiting_responses > _RECENT_RESPONSES:
        cut = responses[-_RECENT_RESPONSES]
        if index.saving(start, cut) >= _MIN_SAVING:
            # A marked cache holds only the ends of earlier requests, so none of the history is found in it.
            changed = first if request.profile.caching == "marked" else index.first_large_from(start)
            rewritten = min(size_from(changed, cut), room) if request.profile.caching != "none" else 0
            if index.forgone_saving(start, cut) * _READ_PRICE >= _PATIENCE * rewritten * (_WRITE_PRICE - _READ_PRICE):
                return conversation.timeline.position_of(cut)
    if waiting_responses > _RECENT_RESPONSES_WHEN_CROWDED and size_from(first, start) > room * _CROWDED:
        cut = responses[-_RECENT_RESPONSES_WHEN_CROWDED]
        if index.saving(start, cut) >= room * _MIN_SHARE_WHEN_CROWDED:
            return conversation.timeline.position_of(cut)
    return None


@attrs.define(eq=False)
class StepPlan:
    """The batch that a step applies to `conversation`. It is stored only once a request is sent with it."""

    conversation: Conversation
    batch: Batch | None

    def add_batch(self, cut: int, tools_after: str | None) -> None:
        """Clear up to `cut` from this step on. The tools stay where the first batch had them."""
        made_at = len(self.conversation.timeline)
        if self.batch:
            self.batch = attrs.evolve(self.batch, cut=cut, made_at=made_at)
        else:
            newest = self.conversation.entries[-1].key
            self.batch = Batch(cut=cut, made_at=made_at, first_after=newest, tools_after=tools_after)


async def begin_plan(request: Request, stored: Batch | None) -> StepPlan | None:
    """Return a new plan for the step, which starts from the `stored` batch, or `None` if clearing is off."""
    setting = request.options.clear_results
    if await request.hooks.should_clear_results() if setting is None else setting:
        plan = request.state[StepPlan] = StepPlan(request.conversation, stored)
        return plan
    request.state.pop(StepPlan, None)
    return None


def plan_of(request: Request) -> StepPlan | None:
    """Return the step's plan if clearing is on. A side request, such as for a summary, has none."""
    plan: StepPlan | None = request.state.get(StepPlan)
    return plan if plan and plan.conversation is request.conversation else None
