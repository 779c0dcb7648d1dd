"""Chooses where to cut a timeline that is too long.

An exchange is a user's message and all the turns up to the next one, and is dropped whole. The newest
exchange, and one that could never fit, can also lose its oldest turns; its user's message then stays.

Cuts lie on a grid, at fixed numbers of tokens from the start of the timeline. So a cut depends on
nothing but the conversation, and stays where it is until the timeline has grown by a whole stride.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from adk_core.conversation import Entry, Message
from adk_core.conversation.turns import Reply, Turns

_MISSING_RESULT = 100  # tokens, for the error result that answers a call which has none


def _entries(turn: Message | Reply) -> list[Entry]:
    return [*turn.entries, *turn.results.values()] if isinstance(turn, Reply) else [turn]


class Timeline:
    """The turns of a request with their sizes in tokens."""

    def __init__(self, entries: Sequence[Entry], counts: Mapping[str, int], self_identity: str) -> None:
        self._turns = Turns(entries, self_identity).turns
        sizes = (
            sum([counts[entry.key] for entry in _entries(turn)])
            + (_MISSING_RESULT * (len(turn.calls) - len(turn.results)) if isinstance(turn, Reply) else 0)
            for turn in self._turns
        )
        self._before = [0, *itertools.accumulate(sizes)]  # the tokens before each turn, and then all of them
        self.tokens = self._before[-1]

    def trim(self, room: int, window: int) -> tuple[set[str], int]:
        """The keys to drop and the tokens that remain: within `room`, or else as few as there can be."""
        stride = window
        while stride > 1 and stride > room * 2 / 3:  # Halving keeps the grid in place when the prompt varies a little.
            stride //= 2
        before, kept, first, tokens = self._before, None, 0, self.tokens
        for kept, first in self._cuts(room, stride):
            tokens = self.tokens - before[first] + (0 if kept is None else before[kept + 1] - before[kept])
            if tokens <= room:
                break
        dropped = (turn for index, turn in enumerate(self._turns[:first]) if index != kept)
        return {entry.key for turn in dropped for entry in _entries(turn)}, tokens

    def _cuts(self, room: int, stride: int) -> Iterator[tuple[int | None, int]]:
        """From the mildest on: the user's message that stays before the cut, if any, and the first turn after it."""
        before, count, mark = self._before, len(self._turns), stride
        prompts = {i for i, turn in enumerate(self._turns) if isinstance(turn, Message) and turn.role == "user"}
        for start, end in itertools.pairwise(sorted({0, *prompts, count})):
            is_newest = end == count
            is_divisible = is_newest or before[end] - before[start] > room
            for index in range(start, end if is_divisible else start + 1):
                if before[index] >= mark or (is_newest and index in (start, end - 1)):
                    mark = (before[index] // stride + 1) * stride
                    yield (start if start in prompts and index > start else None), index
