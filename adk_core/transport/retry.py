"""Sends a model request, and retries it with backoff after a transient failure.

- Once deltas have reached the caller, a request is retried only if the step may be restarted.
- A failed attempt is charged for whatever the model had already done.
- An `AdkError` that leaves this module has been classified, and holds no secrets.
"""

import asyncio
import functools
import logging
import random
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import TypeVar

import attrs

from adk_core._util import jsonio
from adk_core._util.jsonio import Json
from adk_core.errors import (
    AdkError,
    ContextOverflowError,
    NetworkError,
    NoAnswerError,
    OverloadedError,
    ProviderError,
    QuotaError,
    RateLimitError,
    ReasoningRefusedError,
    StreamError,
)
from adk_core.hookspecs import hookimpl
from adk_core.redaction.redactor import Redactor
from adk_core.transport import overflow_errors, provider_errors
from adk_core.transport.attempt_charges import charges_of_answer, charges_of_failure
from adk_core.transport.attempt_state import CURRENT_ATTEMPT, RequestAttempt
from adk_core.transport.decoders import SseDecoder
from adk_core.transport.key_scope import key_scope
from adk_core.transport.override_events import EventReader, close_events
from adk_core.transport.reply_reader import StreamReader, WireEvents
from adk_core.transport.request_secrets import collect_secrets
from adk_core.transport.timeouts import OverrideTimeout
from adk_core.values.event_sink import TransformedSource
from adk_core.values.events import StepRestarted
from adk_core.values.options import Retry
from adk_core.values.request import Request, options_of
from adk_core.values.results import Generation
from adk_core.values.state_keys import ACCOUNT, CHAINS, EVENTS, POOL
from adk_core.values.stop_sequences import StopTransformer, unsent_stop_sequences

_T = TypeVar("_T")
_log = logging.getLogger("adk_core")

# As in the providers' own SDKs: a longer Retry-After is for the caller to deal with.
_RETRY_AFTER_LIMIT = 120
_TRANSIENT_ERRORS = (NetworkError, StreamError, RateLimitError, OverloadedError, NoAnswerError)
_RESTARTABLE_ERRORS = (*_TRANSIENT_ERRORS, QuotaError)  # Another attempt, or another model, may do better.


async def send_with_retries(request: Request, body: Json, data: bytes) -> tuple[Generation, Json]:
    """Send `data`, the encoded `body`, retrying as the options allow. Return the generation and the raw response."""
    attempt = 1
    while True:
        try:
            await request.hooks.on_request(body=body)
            return await run_attempt(request, data, functools.partial(_generate, request, body))
        except ProviderError as error:
            await request.hooks.on_request_error(error=error)
            delay = await prepare_retry(request, attempt, error)
            if delay is None:
                raise
        await ACCOUNT.of(request).authorize_call(request)  # The failed attempt may have been billed.
        await request.hooks.wait_to_retry(seconds=delay)
        attempt += 1


@hookimpl
async def wait_to_retry(request: Request, seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


async def prepare_retry(request: Request, attempt: int, error: ProviderError) -> float | None:
    """Restart the step if needed and allowed. Return the seconds until the next attempt, or `None` to give up."""
    options = options_of(request)
    is_broken = request.delivered and isinstance(error, _RESTARTABLE_ERRORS)
    if is_broken and (options.restart_steps or await EVENTS.of(request).is_held()):
        request.emit(StepRestarted(step=request.step))
        EVENTS.of(request).begin_response()
    delay = None if request.delivered else compute_delay(options.retry, attempt, error)
    if delay is not None:
        _log.info("Attempt %d failed with %s; the next is in %.2f s", attempt, type(error).__name__, delay)
    return delay


def compute_delay(retry: Retry, attempt: int, error: ProviderError) -> float | None:
    """Return the seconds to wait before the next attempt, or `None` if the error must not be retried."""
    if attempt >= retry.max_attempts or error.should_retry is False:
        return None
    if isinstance(error, QuotaError | ContextOverflowError | ReasoningRefusedError):
        return None
    is_transient = isinstance(error, _TRANSIENT_ERRORS) if error.status is None else error.status in retry.statuses
    if not (is_transient or error.should_retry):
        return None
    retry_after = error.retry_after or 0
    if retry_after > max(retry.max_delay, _RETRY_AFTER_LIMIT):
        return None
    backoff = min(retry.base_delay * 2.0 ** min(attempt - 1, 32), retry.max_delay)
    # Jitter keeps runs that got the same Retry-After from all retrying at once.
    return max(retry_after * random.uniform(1, 1.25), backoff * random.uniform(0.5, 1))


async def _generate(request: Request, body: Json, attempt: RequestAttempt) -> tuple[Generation, Json]:
    """Get one reply from the model. If that fails, charge for what the model had already done."""
    data = attempt.data
    try:
        reply = await _open_reply(request, attempt, body)
        response = reply if isinstance(reply, dict) else await _read_stream(request, attempt, reply)
        generation = await request.hooks.extract_generation(response=response)
        return attrs.evolve(generation, charges=charges_of_answer(request, generation, response, data)), response
    except BaseException:
        for charge in charges_of_failure(request, attempt, data):
            ACCOUNT.of(request).add_charge(charge)
        raise


async def run_attempt(request: Request, data: bytes, exchange: Callable[[RequestAttempt], Awaitable[_T]]) -> _T:
    """Make one attempt to send `data`, with `exchange`. Redact and classify any `AdkError` before it is raised."""
    hooks = request.hooks
    attempt = RequestAttempt(data=data, key_scope=key_scope(request))
    token = CURRENT_ATTEMPT.set(attempt)
    try:
        try:
            return await exchange(attempt)
        finally:
            CURRENT_ATTEMPT.reset(token)
            await attempt.close()
    except AdkError as error:
        failure = error
        headers = attempt.headers
        sent = attempt.sent[-1] if attempt.sent else None
        redactor = Redactor(collect_secrets(options_of(request), attempt.sent, POOL.of(request)))
    finally:
        attempt.clear()
    # This is outside the `except`, so that the classified error does not get the original as its `__context__`.
    if isinstance(failure, ProviderError):
        provider_errors.add_header_details(failure, headers)
    provider_errors.redact_and_truncate(failure, redactor)
    if type(failure) is ProviderError:
        failure = await hooks.classify_error(error=failure)
        redactor.redact_error(failure)
    if isinstance(failure, ContextOverflowError):
        overflow_errors.add_sizes(failure)
    elif isinstance(failure, ProviderError):
        provider_errors.add_advice(request, failure, sent, redactor)
    raise failure


def is_body_stable(request: Request) -> bool:
    """Return whether no plugin can change the body that `open_reply` gets, so a `readonly` override may keep it."""
    chains = CHAINS.of(request)
    return chains.may_share_body and chains.may_share_cached_items


def _open_reply(request: Request, attempt: RequestAttempt, body: Json) -> Awaitable[Json | AsyncIterable[Json]]:
    """Call the hook `open_reply`, under a timeout if it is overridden."""
    chains = CHAINS.of(request)
    if "open_reply" not in chains.hooks_needing_timeouts:
        attempt.body = body
        return request.hooks.open_reply(body=body)
    override_timeout = attempt.override_timeouts["open_reply"] = OverrideTimeout("open_reply", options_of(request))
    if chains.may_share_body:
        attempt.body = body
    else:  # Each attempt gets a fresh copy of the body, so an override may keep or change it.
        body = jsonio.decode(attempt.data)
    return override_timeout.wait_for(request.hooks.open_reply(body=body))


async def _read_stream(request: Request, attempt: RequestAttempt, events: AsyncIterable[Json]) -> Json:
    """Send the stream's deltas to the event sink, and return the complete response."""
    options = options_of(request)
    chains = CHAINS.of(request)
    reader: StreamReader | EventReader | None = None
    try:
        machine = await request.hooks.create_slot_machine()
        if isinstance(events, WireEvents) and not events.is_being_iterated:
            if chains.may_skip_ignored_events and isinstance(events.decoder, SseDecoder):
                events.decoder.ignore(getattr(machine, "ignored_events", ()))
            reader = StreamReader(events, machine)
        else:
            reader = EventReader(events, machine, options)
        attempt.feeder = reader.feeder
        transformer = await request.hooks.create_delta_transformer()
        source = reader if transformer is None else TransformedSource(reader, transformer)
        stops = unsent_stop_sequences(request)
        await EVENTS.of(request).drain(TransformedSource(source, StopTransformer(stops)) if stops else source)
    finally:
        try:
            if isinstance(reader, EventReader) and reader.events is not events:  # `__aiter__` may be a generator.
                await close_events(reader.events, options)
        finally:
            await close_events(events, options)
    return reader.feeder.response
