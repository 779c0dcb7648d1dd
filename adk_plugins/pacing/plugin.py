"""The `Pacing` plugin, which delays each attempt until it fits the limits. The attempt's timeouts start after the
delay.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

from adk_core import Generation, Json, OptionsError, Request, hookimpl
from adk_core.battery import estimate_input_tokens
from adk_plugins.pacing.gate import Gate, Ticket

_WEIGHT = 0.25  # the weight of the latest response in the running means
_MAX_RATIO = 4.0  # A higher ratio comes from a hosted tool's work, which says nothing about the next request.


class _Attempt(NamedTuple):
    ticket: Ticket
    guess: float  # the input tokens, estimated from the body's size


class Pacing:
    """Keeps all runs that share this instance under `requests_per_minute` and `tokens_per_minute` (input plus output).

    Requests wait in order of arrival. Each attempt counts, on any thread or event loop of this process.

    Children, hand-offs, fallbacks and summaries count too. The wait does not count toward `request_timeout`, but a
    child's wait counts toward the `timeout` of its tool. A request that exceeds the limit by itself gets a minute of
    its own.
    """

    def __init__(self, *, requests_per_minute: int | None = None, tokens_per_minute: int | None = None) -> None:
        if requests_per_minute is None and tokens_per_minute is None:
            raise OptionsError("Pacing needs requests_per_minute, tokens_per_minute or both.")
        for name, limit in (("requests_per_minute", requests_per_minute), ("tokens_per_minute", tokens_per_minute)):
            if limit is not None and (type(limit) is not int or limit < 1):
                raise OptionsError(f"`{name}` must be a positive integer, not {limit!r:.40}.")
        self._gate = Gate(requests_per_minute or math.inf, tokens_per_minute or math.inf)
        self._counts_tokens = tokens_per_minute is not None
        self._attempts: WeakKeyDictionary[Request, _Attempt] = WeakKeyDictionary()
        self._ratio = 1.0  # the provider's input tokens per estimated token
        self._output = 0.0  # the tokens of an average response
        self._weight = 1.0

    @hookimpl
    async def on_request(self, request: Request, body: Json) -> None:
        guess = estimate_input_tokens(body) if self._counts_tokens else 0
        ticket = await self._gate.enter(lambda: math.ceil(guess * self._ratio + self._output))
        self._attempts[request] = _Attempt(ticket, guess)

    @hookimpl
    def on_generation(self, request: Request, generation: Generation) -> None:
        """Replace the attempt's estimate with its real usage, and improve later estimates.

        An attempt that fails, or whose usage is not reported, keeps its estimate.
        """
        attempt = self._attempts.pop(request, None)
        usage = generation.usage
        if attempt is None or not attempt.guess or not usage.input_tokens:
            return
        self._ratio += self._weight * (min(usage.input_tokens / attempt.guess, _MAX_RATIO) - self._ratio)
        self._output += self._weight * (usage.output_tokens - self._output)
        self._weight = _WEIGHT
        self._gate.correct(attempt.ticket, usage.input_tokens + usage.output_tokens)
