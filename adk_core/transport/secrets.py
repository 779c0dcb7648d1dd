"""Which texts of a request are secrets.

A value is one if its name says so. Any other value that the user's options hide from their `repr`, or that is in a
header or a query, is one unless it reads like a setting: the provider's explanation often has to quote those.
"""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit

import attrs

from adk_core.errors import OptionsError
from adk_core.transport.pool import Pool
from adk_core.values.options import Options
from adk_core.values.wire import HttpRequest

_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|passw|passphrase|credential|signature|^sig$", re.IGNORECASE)
_PUBLIC_NAME = re.compile(r"type|model|content-type|accept|user-agent|x-amz-date|.*[-_](beta|version)", re.IGNORECASE)
_DATE = r"20\d\d-?\d\d-?\d\d"
_WORD = r"(?:[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,14}){0,2}|[A-Z]{1,14})"
# Such as `json_schema`, `DeepInfra` and `web_search_20250305`.
_SETTING = re.compile(rf"(?:{_WORD}|{_DATE})(?:[-_./ ]{_WORD}){{0,2}}(?:[-_.](?:{_DATE}|v?\d{{1,3}})){{0,2}}")
# The values in a cookie, or in an AWS signature's header.
_PARAMETER = re.compile(r"(?:^|[ ;,])(?!SignedHeaders)[\w.-]+=([^\s;,=][^\s;,]*)")
_SHORTEST = 8
_SHORTEST_NAMED = 4


def secrets_of(options: Options, sent: Iterable[HttpRequest], pool: Pool) -> set[str]:
    found = set(_in_url(options.base_url or ""))
    for field in attrs.fields(type(options)):
        if field.repr is False:
            found.update(_in_value(field.name, getattr(options, field.name)))
    for name, value in options.headers.items():
        found.update(_in_value(name, value, is_named=True))
    for http_request in sent:
        found.update(_in_value("", http_request.headers))
        found.update(_in_url(http_request.url))
        with contextlib.suppress(ValueError, OptionsError):
            found.update(_in_url(pool.route(http_request.url).proxy or ""))
    if pool.given is not None:
        found.update(_in_value("", pool.given.headers))
    return found - {""}


def _in_value(name: str, value: Any, *, is_named: bool = False) -> Iterator[str]:
    """`is_named` says that it is inside something with a secret's name."""
    has_secret_name = _SECRET_NAME.search(name) is not None
    is_named = is_named or has_secret_name
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _in_value(str(key), item, is_named=is_named)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _in_value(name, item, is_named=is_named)
    elif isinstance(value, str) and (has_secret_name or not _PUBLIC_NAME.fullmatch(name)):
        for text in (value, *_in_credentials(value)) if is_named else (value,):
            if _is_secret(text, is_named=is_named):
                yield text
        if value.startswith(("http://", "https://")):
            yield from _in_url(value)


def _is_secret(text: str, *, is_named: bool) -> bool:
    if len(text) < _SHORTEST:
        # A short word is a placeholder, as local servers are given: `none`, `ollama`.
        return is_named and len(text) >= _SHORTEST_NAMED and not text.isalpha()
    return is_named or not _SETTING.fullmatch(text) or _SECRET_NAME.search(text) is not None


def _in_credentials(value: str) -> Iterator[str]:
    """The parts of a header such as `Authorization`, which a server may quote alone."""
    scheme, _, rest = value.partition(" ")
    if " " not in rest:
        yield rest
    for parameter in _PARAMETER.findall(value):
        yield parameter.partition("/")[0] if scheme.startswith("AWS4") else parameter
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            yield base64.b64decode(rest).decode().partition(":")[2]


def _in_url(url: str) -> Iterator[str]:
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
    except ValueError:
        yield url
        return
    if parts.password:
        password = unquote(parts.password)
        yield password
        yield base64.b64encode(f"{unquote(parts.username or '')}:{password}".encode(errors="replace")).decode()
    for pair in parts.query.split("&"):
        name, _, value = pair.partition("=")
        if value:
            yield from _in_value(name, unquote_plus(value))
        yield from _in_value(name if value else "", value or name)
