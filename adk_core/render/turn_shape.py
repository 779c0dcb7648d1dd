"""Describes how a wire writes turns, and uses that description to arrange, alternate and extend them.

The render cache reuses turns from step to step, so these functions never change a turn in place. They replace it with a
copy.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import attrs

from adk_core._util.jsonio import Json
from adk_core.conversation import Message, Thought
from adk_core.hookspecs import hookimpl
from adk_core.render.history import RenderedReply
from adk_core.render.prompt.thoughts import is_peer
from adk_core.values.request import Request

# Providers reject blank text, so a filler is the visible text that says the least.
FILLER = "."
"""The text of a turn that is there only because the wire needs one."""


def _never(block: Json) -> bool:
    return False


def _always(turn: Json) -> bool:
    return True


@attrs.frozen(kw_only=True)
class TurnShape:
    """How a wire writes a turn: `{"role": user or assistant, parts_key: [blocks]}`.

    `text_block` makes a block of text. `make_turn(role, blocks)` is for a wire whose turn has another form, and
    `trailing_role` for one that gives the trailing buckets a turn of their own. With `user_may_repeat`, one user
    turn may follow another, so those are neither joined nor parted by a filler. `tools_item(declarations)` makes
    the item that declares tools in mid-conversation, if the wire has one. The `is_` functions take a block.
    `is_reasoning` is for a block that must open its turn and cannot end it, as Claude's thinking. What may share a
    turn with results is the profile's `beside_results`.
    """

    text_block: Callable[[str], Any]
    user: str = "user"
    """The wire's name for the user's role."""
    assistant: str = "assistant"
    """The wire's name for the model's role."""
    parts_key: str = "content"
    """The key under which a turn has its blocks."""
    make_turn: Callable[[str, list[Any]], Json] | None = None
    trailing_role: str | None = None
    user_may_repeat: bool = False
    is_result: Callable[[Json], bool] = _never
    """Returns whether a block is a tool's result."""
    is_reasoning: Callable[[Json], bool] = _never
    is_document: Callable[[Json], bool] = _never
    """Returns whether a block is a document."""
    tools_item: Callable[[list[Json]], Json] | None = None

    def role_of(self, request: Request, message: Message) -> str:
        """Return the role under which a message is sent.

        A peer's message goes in a user turn. In an assistant turn, the model would read it as its own words, or as the
        start of an answer to continue.
        """
        return self.user if message.role == "user" or is_peer(request, message) else self.assistant

    def holds_results(self, turn: Json) -> bool:
        """Return whether `turn` has tool results, which always come first in it."""
        return any(map(self.is_result, self._blocks(turn)[:1]))

    def arrange(self, request: Request, reply: RenderedReply) -> list[Json]:
        """Return one assistant turn, and then a user turn that begins with all the results.

        Pass this to `assemble` as `arrange`. The hooks may have returned whole turns, as `render_message` does, or bare
        blocks.
        """
        turns = []
        if reply.replayed:
            self._drop_joined_reasoning(request, reply)
        if said := self._flattened(reply.items):
            if self.is_reasoning(said[-1]):
                detail = f"A turn cannot end in reasoning, so {FILLER!r} follows it."
                request.report("filler_added", detail, entry=reply.parts[-1][0])
                said.append(self.text_block(FILLER))
            turns.append(self._turn(self.assistant, said))
        results: list[Json] = []
        rest: list[Json] = []
        for block in self._flattened(reply.results):
            (results if self.is_result(block) else rest).append(block)
        groups = [results, rest] if rest and not self._may_follow_results(request, rest) else [results + rest]
        return turns + [self._turn(self.user, blocks) for blocks in groups if blocks]

    def _drop_joined_reasoning(self, request: Request, reply: RenderedReply) -> None:
        """Drop signed reasoning that follows other signed reasoning only because an entry between them is left out.

        Claude rejects a request that has such a pair.
        """
        previous: Thought | None = None  # the last entry that is sent, if it is replayed reasoning
        for index, (entry, items) in enumerate(reply.parts):
            if not items:
                continue
            if not (isinstance(entry, Thought) and any(map(self.is_reasoning, self._flattened(items)))):
                previous = None
            elif previous is None or _only_thoughts_between(request, previous, entry):
                previous = entry
            else:
                detail = "The reasoning is not replayed: what parted it from the reasoning before it was left out."
                request.report("reasoning_dropped", detail, entry=entry)
                reply.parts[index] = entry, ()

    def keeps_apart(self, request: Request, first: Json, second: Json) -> bool:
        """Return whether two adjacent turns of the same role must not be joined."""
        if first["role"] == self.assistant:
            return any(map(self.is_reasoning, self._blocks(second)[:1]))
        return not self._may_follow_results(request, self._blocks(second)) and self.holds_results(first)

    def alternate(
        self,
        request: Request,
        turns: Sequence[Json],
        *,
        policy: Literal["merge", "filler", "reject"] = "merge",
        keep_apart: Callable[[Json, Json], bool] | None = None,
        may_end_with_assistant: bool = False,
    ) -> list[Json]:
        """Return turns that begin and end with the user's and alternate in between. `turns` is not changed.

        Under `"merge"`, adjacent turns of the same role are joined unless `keep_apart` forbids it, which defaults to
        `keeps_apart`. Otherwise a filler turn goes between them. `"reject"` changes nothing, so that the provider's own
        error shows.
        """
        if policy == "reject":
            return list(turns)
        result: list[Json] = []
        key = self.parts_key

        def fill(role: str, where: str) -> None:
            request.report("filler_added", f"A {role} turn that says {FILLER!r} was added {where}.")
            result.append(self._turn(role, [self.text_block(FILLER)]))

        def may_join(first: Json, second: Json) -> bool:
            return not (keep_apart(first, second) if keep_apart else self.keeps_apart(request, first, second))

        role = self.assistant
        own_copy = None  # It may grow in place, which keeps a long run of one role linear.
        for turn in turns:
            if turn["role"] != role or (self.user_may_repeat and role == self.user):
                role = turn["role"]
            elif not result:
                fill(self.user, "at the start")
            elif policy == "merge" and may_join(result[-1], turn):
                request.report("turns_merged", f"Turn {len(result) - 1} is made of several {role} turns.")
                if result[-1] is not own_copy:
                    own_copy = result[-1] = result[-1] | {key: list(self._blocks(result[-1]))}
                result[-1][key] += self._blocks(turn)
                continue
            else:
                fill(self.assistant if role == self.user else self.user, f"as turn {len(result)}")
            result.append(turn)
        if role == self.assistant and not (may_end_with_assistant and result):
            fill(self.user, "at the end")
        return result

    def add_system_prompt(self, request: Request, turns: list[Json], text: str) -> None:
        """Put `text` at the start of the user's first turn, for a model that has no system role."""
        request.report("system_prompt_moved", "The model takes no system prompt, so it opens the user's first turn.")
        blocks = [self.text_block(text)]
        if turns and turns[0].get("role") == self.user:
            turns[0] = turns[0] | self._turn(self.user, [*blocks, *self._blocks(turns[0])])
        else:
            turns.insert(0, self._turn(self.user, blocks))

    def add_trailing(self, request: Request, turns: list[Json], text: str, *, resumes: bool = False) -> None:
        """Put the trailing buckets at the end, in the user's last turn if it can take them and otherwise in a new one.

        Text after a turn that the server `resumes` would end that turn, so the buckets then go where the user last
        spoke.
        """
        if not text.strip():
            return
        blocks = [self.text_block(text)]
        place = len(turns) - 1
        while resumes and place >= 0 and (turns[place].get("role") != self.user or self.holds_results(turns[place])):
            place -= 1
        if self.trailing_role is None and place >= 0 and self._can_take(request, turns[place], blocks):
            turns[place] = turns[place] | self._turn(self.user, [*self._blocks(turns[place]), *blocks])
        else:
            turns.insert(place + 1, self._turn(self.trailing_role or self.user, blocks))

    def cache_places(
        self, tools: list[Json], system: list[Json], turns: list[Json], *, may_mark: Callable[[Json], bool] = _always
    ) -> list[list[Json]]:
        """Return the lists of blocks whose ends are worth a cache marker, best first. The battery may change each list.

        They are the history, the system prompt, the previous request's history and the tools. The previous history
        needs its own marker, because a provider looks back only a few blocks from each marker and one response may have
        many calls. A turn for which `may_mark` is false is skipped.
        """
        ends: list[list[Json]] = []
        for place in reversed(range(len(turns))):
            turn = turns[place]
            is_followed_by_user = place + 1 < len(turns) and turns[place + 1]["role"] == self.user
            if turn["role"] == self.user and not is_followed_by_user and may_mark(turn):
                ends.append(list(self._blocks(turn)))
                turns[place] = turn | {self.parts_key: ends[-1]}
                if len(ends) == 2:
                    break
        return [blocks for blocks in (*ends[:1], system, *ends[1:], tools) if blocks]

    def may_think(self, request: Request, turns: Sequence[Json]) -> bool:
        """Return whether thinking with a fixed budget can stay on. A result of `False` is reported as a repair.

        It cannot stay on in a tool exchange that began without thinking.
        """
        opening = None
        for turn in reversed(turns):
            if turn["role"] == self.assistant:
                opening = turn
            elif not self.holds_results(turn):
                break
        if opening is None or any(map(self.is_reasoning, opening[self.parts_key])):
            return True
        request.report("thinking_disabled", "This tool exchange began without thinking, so it goes on without.")
        return False

    def _turn(self, role: str, blocks: list[Any]) -> Json:
        return self.make_turn(role, blocks) if self.make_turn else {"role": role, self.parts_key: blocks}

    def _blocks(self, turn: Json) -> Sequence[Any]:
        parts = turn.get(self.parts_key) or ()
        return [self.text_block(parts)] if isinstance(parts, str) else parts

    def _flattened(self, items: Sequence[Json]) -> list[Json]:
        return [block for item in items for block in (self._blocks(item) if "role" in item else (item,))]

    def _can_take(self, request: Request, turn: Json, blocks: Sequence[Json]) -> bool:
        if turn.get("role") != self.user:
            return False
        return self._may_follow_results(request, blocks) or not self.holds_results(turn)

    def _may_follow_results(self, request: Request, blocks: Sequence[Json]) -> bool:
        allowed = request.profile.beside_results
        if allowed == "all-but-documents":
            return not any(map(self.is_document, blocks))
        return allowed == "anything"


def _only_thoughts_between(request: Request, first: Thought, second: Thought) -> bool:
    """Return whether the stored conversation has only thoughts between these two.

    It reads the stored entries, because a battery may have left some out before it called `assemble`.
    """
    earlier = itertools.dropwhile(lambda entry: entry.key != second.key, reversed(request.conversation.entries))
    between = itertools.takewhile(lambda entry: entry.key != first.key, earlier)
    return all(isinstance(entry, Thought) for entry in between)


@hookimpl
async def enforce_alternation(request: Request, turns: Sequence[Json]) -> Sequence[Json]:
    return turns
