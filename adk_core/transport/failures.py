"""Reads what providers say about a failure, and gives it its class."""

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from adk_core import jsonio
from adk_core.errors import ContextOverflowError, OverloadedError, ProviderError, QuotaError, RateLimitError
from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request, options_of
from adk_core.values.wire import HttpRequest

_MESSAGE_LENGTH = 2000
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid")
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)

_QUOTA = (
    "insufficient_quota|billing_(error|hard_limit|not_active)|credit balance is too low|insufficient (credits|balance)"
)
_RATE_LIMIT = "rate_?limit|throttl|too_many_requests"
_OVERFLOW = (
    "context[_ ]length[_ ]exceeded|maximum (context|prompt) length|(prompt|input) is too long|exceed_context_size"
    "|exceeds? (the )?(available |model's )?context (window|size|limit|length)|too many input tokens"
)
_OVERLOAD = "overloaded|server_?error|^api_error|service_?unavailable|internal_?server|timeout_error"


def provider_error(body: Any, *, code: str | None = None) -> ProviderError:
    """A plain `ProviderError` from an error body or event in any of the usual shapes."""
    details = body[0] if isinstance(body, list) and body else body
    if isinstance(details, dict) and details.get("error"):
        details = details["error"]
    message, status = details, None
    if isinstance(details, dict):
        message = details.get("message") or details.get("Message") or details.get("detail") or details
        names = [details.get(key) for key in ("code", "type", "status_code")]
        code = code or next((name for name in names if isinstance(name, str) and name not in ("", "error")), None)
        status = next((name for name in names if type(name) is int and 400 <= name < 600), None)
    if not isinstance(message, str):
        message = jsonio.json_text(message) if message and not jsonio.is_too_deep(message) else ""
    return ProviderError(message.strip() or "The provider gave no reason.", status=status, code=code, body=body)


def from_reply(status: int, headers: Mapping[str, str], data: bytes) -> ProviderError:
    try:
        body = jsonio.decode(data)
    except ValueError:
        body = data.decode(errors="replace")
    error = provider_error(body, code=headers.get("x-amzn-errortype", "").partition(":")[0] or None)
    error.status = status
    if 300 <= status < 400:
        error.message = "The server answered with a redirect, which is never followed. Check base_url."
    return error


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return max(email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None


def complete(error: ProviderError, request: Request, sent: HttpRequest, headers: Mapping[str, str]) -> None:
    """Add what the reply's headers say, and take out any secret that the server echoed."""
    error.request_id = error.request_id or next(
        (headers[name] for name in _REQUEST_ID_HEADERS if name in headers), None
    )
    if error.retry_after is None:
        error.retry_after = _retry_after(headers)
    values = [value.rpartition(" ")[2] for name, value in sent.headers.items() if _SECRET_HEADER.search(name)]
    values += [value for name, value in parse_qsl(urlsplit(sent.url).query) if _SECRET_HEADER.search(name)]
    values += options_of(request).headers.values()
    secrets = sorted({value for value in values if len(value) >= 8}, key=len, reverse=True)

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(clean, value))
        for secret in secrets if isinstance(value, str) else ():
            value = value.replace(secret, "[redacted]")
        return value

    error.message = jsonio.without_surrogates(clean(error.message)[:_MESSAGE_LENGTH])
    error.args = (error.message,)
    error.body = None if jsonio.is_too_deep(error.body) else clean(error.body)


@hookimpl
async def classify_error(request: Request, error: ProviderError) -> ProviderError:
    code, status = (error.code or "").lower(), error.status or 0
    said = f"{code} {error.message.lower()}"
    if status == 402 or re.search(_QUOTA, said):
        return error.recast(QuotaError)
    # Before overflow: a throttled request is often told that it has "too many tokens".
    if status == 429 or re.search(_RATE_LIMIT, code):
        return error.recast(RateLimitError)
    if re.search(_OVERFLOW, said):
        return error.recast(ContextOverflowError)
    if status >= 500 or (not status and re.search(_OVERLOAD, code)):
        return error.recast(OverloadedError)
    return error
