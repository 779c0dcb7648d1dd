"""Collects the secrets of a model call, so that they can be redacted from its errors."""

import contextlib
from collections.abc import Iterable

import attrs

from adk_core.errors import OptionsError
from adk_core.redaction.secret_settings import find_in_url, find_in_value
from adk_core.transport.pool import Pool
from adk_core.values.options import Options
from adk_core.values.wire import HttpRequest


def secrets_in_options(options: Options, http_request: HttpRequest | None = None) -> set[str]:
    """Return the secrets in the key, headers and address of `options`, and in those of `http_request`."""
    found = {*find_in_url(options.base_url or ""), *find_in_value("api_key", options.api_key)}
    found.update(find_in_value("", options.headers))
    if http_request is not None:
        # An AWS signature is new in each request, and reveals no key.
        headers = {name: value.partition(", SignedHeaders=")[0] for name, value in http_request.headers.items()}
        found.update(find_in_value("", headers), find_in_url(http_request.url))
    return found - {""}


def collect_secrets(options: Options, sent: Iterable[HttpRequest], pool: Pool) -> set[str]:
    """Return the secrets in the options, the requests that were sent, their proxies and the user's session."""
    found = set(find_in_url(options.base_url or ""))
    for field in attrs.fields(type(options)):
        if field.repr is False:
            found.update(find_in_value(field.name, getattr(options, field.name)))
    for name, value in options.headers.items():
        found.update(find_in_value(name, value, is_sensitive=True))
    for http_request in sent:
        found.update(find_in_value("", http_request.headers))
        found.update(find_in_url(http_request.url))
        with contextlib.suppress(ValueError, OptionsError):
            found.update(find_in_url(pool.route(http_request.url).proxy or ""))
    if pool.user_session is not None:
        found.update(find_in_value("", pool.user_session.headers))
    return found - {""}
