"""One model call on the wire: attempts, and the waits between them."""

import asyncio
import logging
import random

from adk_core.errors import (
    ContextOverflowError,
    NetworkError,
    OverloadedError,
    ProviderError,
    QuotaError,
    RateLimitError,
    ReasoningRefusedError,
    StreamError,
)
from adk_core.jsonio import Json
from adk_core.transport import failures
from adk_core.transport.decoders import SseDecoder, ignore_events
from adk_core.transport.reading import StreamReader, parse_response, read_whole
from adk_core.values.options import Retry
from adk_core.values.request import Request, options_of
from adk_core.values.results import Generation
from adk_core.values.wire import HttpResponse

_log = logging.getLogger("adk_core")

# As in the providers' own SDKs: a longer Retry-After is for the caller to deal with.
_LONGEST_RETRY_AFTER = 120


async def exchange(request: Request, body: Json, data: bytes) -> tuple[Generation, Json]:
    """Send `data`, the encoding of `body`, until it is answered. Gives the generation and the raw response."""
    retry, attempt = options_of(request).retry, 1
    while True:
        try:
            return await _attempt(request, body, data)
        except ProviderError as error:
            delay = None if request.delivered else _delay(retry, attempt, error)
            if delay is None:
                raise
            _log.info("Attempt %d failed with %s; the next is in %.2f s", attempt, type(error).__name__, delay)
        await asyncio.sleep(delay)
        attempt += 1


def _delay(retry: Retry, attempt: int, error: ProviderError) -> float | None:
    """Seconds until the next attempt, or `None` if there is to be none."""
    if attempt >= retry.max_attempts:
        return None
    if isinstance(error, QuotaError | ContextOverflowError | ReasoningRefusedError):
        return None
    if error.status is not None:
        if error.status not in retry.statuses:
            return None
    elif not isinstance(error, NetworkError | StreamError | RateLimitError | OverloadedError):
        return None
    asked = error.retry_after or 0
    if asked > max(retry.max_delay, _LONGEST_RETRY_AFTER):
        return None
    backoff = min(retry.base_delay * 2.0 ** min(attempt - 1, 32), retry.max_delay)
    return max(asked, backoff * random.uniform(0.5, 1))


async def _attempt(request: Request, body: Json, data: bytes) -> tuple[Generation, Json]:
    hooks = request.hooks
    if "on_request" not in request._call.chains.plain:
        await hooks.on_request(body=body)
    sent = await hooks.build_http_request(body=data)
    reply = None
    try:
        reply = await hooks.send_request(http_request=sent)
        response = await _read(request, reply)
        return await hooks.extract_generation(response=response), response
    except ProviderError as error:
        failures.complete(error, request, sent, _headers(reply) if reply else {})
        if type(error) is not ProviderError:
            raise
        classified = await hooks.classify_error(error=error)
        if classified is error:
            raise
        raise classified from None
    finally:
        responses = request._call.responses
        while responses:
            responses.pop().release()
        if reply is not None and (close := getattr(reply.body, "aclose", None)):
            await close()


def _headers(reply: HttpResponse) -> dict[str, str]:
    return {name.lower(): value for name, value in reply.headers.items()}


async def _read(request: Request, reply: HttpResponse) -> Json:
    if not 200 <= reply.status < 300:
        try:
            data = await read_whole(reply.body)
        except StreamError:
            data = b""  # The status says enough.
        raise failures.from_reply(reply.status, _headers(reply), data)
    # A gateway may answer a request for a stream with one JSON object, or with a web page.
    content_type = reply.headers.get("Content-Type") or reply.headers.get("content-type") or ""
    if not options_of(request).stream or content_type.partition(";")[0] in ("application/json", "text/html"):
        return parse_response(await read_whole(reply.body))
    decoder, machine = await request.hooks.create_stream_decoder(), await request.hooks.create_slot_machine()
    chains = request._call.chains
    is_unwatched = "create_stream_decoder" in chains.plain and len(chains.links["create_slot_machine"]) == 1
    if is_unwatched and isinstance(decoder, SseDecoder):
        ignore_events(decoder, getattr(machine, "ignored_events", ()))
    reader = StreamReader(reply.body, decoder, machine)
    await request._call.run.drain(reader)
    return reader.response
