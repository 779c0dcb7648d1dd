"""Sends one request for embeddings, with the credentials, retries, time limits and redaction of a model call."""

import asyncio
import math
from collections.abc import Callable, Mapping

import attrs

from adk_core._util import jsonio
from adk_core._util.jsonio import Json
from adk_core.conversation import Charge, Usage
from adk_core.conversation.usage import terms_of
from adk_core.errors import ProviderError
from adk_core.transport import http
from adk_core.transport.attempt_state import RequestAttempt
from adk_core.transport.cut_embeddings import (
    Vectors,
    check_embedded_count,
    check_ends_were_read,
    check_texts_fit,
    count_text_words,
)
from adk_core.transport.provider_errors import provider_error
from adk_core.transport.retry import compute_delay, run_attempt
from adk_core.transport.usage_estimates import BYTES_PER_TOKEN
from adk_core.values.embedding import EmbeddingSettings
from adk_core.values.options import unchecked_copy
from adk_core.values.request import Request, options_of
from adk_core.values.state_keys import ACCOUNT

_Read = Callable[[Json, Mapping[str, str]], tuple[Vectors, int]]


async def send_embedding_request(
    request: Request, body: Json, read: _Read, *, forbids_cutting: bool = False
) -> Vectors:
    """Send `body` for a battery's `embed`, charge the run, and return the vectors.

    The request goes through `build_http_request`, in which `request.embedding` is set, and `send_request`.
    `read(response, headers)` returns the vectors in the order of the texts, and the input tokens or 0 if the server
    does not report them. It may raise `LookupError`, `TypeError` or `ValueError` for a malformed response.

    If the profile has `cuts_long_input`, each text that might fill the window is embedded a second time with a longer
    ending, to find out whether the server cut it. That request is charged too. Pass `forbids_cutting=True` to skip it
    if `body` tells the server to reject a text that is too long.
    """
    options = unchecked_copy(options_of(request), {"stream": False})
    request = attrs.evolve(request, options=options, embedding=request.embedding or EmbeddingSettings())
    words = count_text_words(body)
    check_texts_fit(request, words)
    vectors, tokens = await _send(request, body, read)
    check_embedded_count(request, words, tokens)

    async def send_probe(probe: Json) -> Vectors:
        await ACCOUNT.of(request).authorize_embedding(request)
        return (await _send(request, probe, read))[0]

    if not forbids_cutting:
        await check_ends_were_read(request, body, vectors, tokens, send_probe)
    return vectors


async def _send(request: Request, body: Json, read: _Read) -> tuple[Vectors, int]:
    """Send `body` with retries, charge the run, and return what `read` makes of the response."""
    options = options_of(request)
    data = jsonio.encode(body)

    async def exchange(attempt: RequestAttempt) -> tuple[Vectors, int]:
        attempt.body = body
        response = await http.open_reply(request, body)
        assert isinstance(response, dict)  # No stream was asked for.
        if response.get("error"):
            raise provider_error(response)
        tokens = 0
        try:
            vectors, tokens = read(response, attempt.headers)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ProviderError(f"The reply does not hold the embeddings in the expected form: {error!r}.") from None
        finally:
            usage = Usage(input_tokens=tokens or math.ceil(len(data) / BYTES_PER_TOKEN))
            model = f"{request.battery}:{request.model}"
            ACCOUNT.of(request).add_charge(Charge(usage, model=model, terms=terms_of(options), is_estimate=not tokens))
        return vectors, tokens

    number = 1
    while True:
        try:
            return await run_attempt(request, data, exchange)
        except ProviderError as error:
            delay = compute_delay(options.retry, number, error)
            if delay is None:
                raise
        await asyncio.sleep(delay)
        number += 1
