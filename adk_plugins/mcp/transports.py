"""The two ways to reach an MCP server: a child process and HTTP.

Their settings may be secret, so the classes have no `repr`, and an error names a setting without showing its value.
"""

import abc
import copy
import json
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any, Self, TypeVar, cast

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from adk_core import OptionsError
from adk_core.battery import protect_path, redact, secrets_in
from adk_plugins.mcp.message_limits import MESSAGE_BYTES, STDIO_ENCODING, limit_body

Streams = tuple[Any, Any]  # Incoming and outgoing. The SDK does not export their types.
PathLike = str | os.PathLike[str]
_Value = TypeVar("_Value")

NO_PROXY_FOR_LOOPBACK = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
_REMEMBERED_TOKENS = 4

_URL_LOGGERS = ("httpx2", "mcp.client.streamable_http", "mcp.client.sse")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def _validate_strings(values: Mapping[str, str] | None, what: str) -> dict[str, str]:
    if not isinstance(values, Mapping | None):
        raise OptionsError(f"An MCP server's `{what}` must be a mapping of names to text, not {type(values).__name__}.")
    for name, value in (values or {}).items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise OptionsError(f"In an MCP server's {what}, {name!r} must be text, not {type(value).__name__}.")
    return dict(values or {})


class Transport(abc.ABC):
    """How to reach a server, as one user. It knows the secrets that the server could quote."""

    def __init__(self, name: str, secrets: set[str]) -> None:
        self.name = name
        self._secrets = secrets
        self.auth: httpx2.Auth | None = None
        self._tokens: tuple[str, ...] = ()  # the latest OAuth access tokens that were sent

    @abc.abstractmethod
    def open(self, hints: dict[str, None]) -> AbstractAsyncContextManager[Streams]:
        """Connect and yield the streams. Advice for the error of a failed start is added to `hints`."""

    @property
    def secrets(self) -> set[str]:
        return {*self._secrets, *self._tokens}

    def add_secret(self, secret: str | None) -> None:
        if secret:
            self._secrets.add(secret)

    def with_auth(self, auth: httpx2.Auth) -> Self:
        """Return a copy that sends one user's OAuth tokens."""
        copied = copy.copy(self)
        copied.auth = auth
        return copied

    def hide_tokens(self, value: _Value) -> _Value:
        """Return a JSON value from the server without the user's access tokens, so that no conversation stores one."""
        if not self._tokens:
            return value
        if isinstance(value, dict):
            return cast(_Value, {name: self.hide_tokens(each) for name, each in value.items()})
        if isinstance(value, list):
            return cast(_Value, [self.hide_tokens(each) for each in value])
        if isinstance(value, str):
            return cast(_Value, re.sub("|".join(map(re.escape, self._tokens)), "[redacted]", value))
        return value


class Stdio(Transport):
    """A server that runs as a child process."""

    def __init__(
        self, command: PathLike, args: Sequence[PathLike], env: Mapping[str, str] | None, cwd: PathLike | None
    ) -> None:
        if isinstance(args, str) or not isinstance(args, Sequence):
            raise OptionsError(
                f"`args` must be a list, not {type(args).__name__}: "
                'write McpServer.stdio("program", ["first", "second"]).'
            )
        if not command:
            raise OptionsError(f"An MCP server's `command` must be the name or path of a program, not {command!r}.")
        for what, value in (("`command`", command), ("`cwd`", cwd or ""), *(("each of `args`", each) for each in args)):
            if not isinstance(value, str | os.PathLike):
                raise OptionsError(f"For an MCP server, {what} must be text or a path, not {type(value).__name__}.")
        env = _validate_strings(env, "env")
        program, *rest = (os.fspath(each) for each in (command, *args))
        folder = os.fspath(cwd) if cwd else None
        for path in (os.path.join(folder or "", each) for each in (program, *rest)):
            if os.path.isfile(path):  # The server's script runs outside any sandbox.
                protect_path(path)
        self._parameters = StdioServerParameters(
            command=program, args=rest, env=env, cwd=folder, encoding=STDIO_ENCODING
        )
        super().__init__(os.path.basename(command), secrets_in(args=rest, env=env))

    @asynccontextmanager
    async def open(self, hints: dict[str, None]) -> AsyncIterator[Streams]:
        # A notebook replaces sys.stderr with an object that a child cannot inherit.
        async with stdio_client(self._parameters, errlog=sys.__stderr__ or sys.stderr) as streams:
            hints["see what it wrote to standard error"] = None
            yield streams


class Http(Transport):
    """A server that speaks streamable HTTP, or with `sse` the transport of protocol 2024-11-05."""

    def __init__(self, url: str, headers: Mapping[str, str] | None, *, sse: bool = False) -> None:
        try:
            address = httpx2.URL(url)
        except (httpx2.InvalidURL, TypeError, ValueError):
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host or address.userinfo:
            raise OptionsError(
                "An MCP server's `url` must start with http:// or https://, and credentials go in headers."
            )
        self.url = str(address)
        self._headers = {name: value.strip() for name, value in _validate_strings(headers, "headers").items()}
        for position, (name, value) in enumerate(self._headers.items(), 1):
            if not _HEADER_NAME.fullmatch(name):
                raise OptionsError(f"The name of the MCP server's header number {position} is not valid in HTTP.")
            if not (value.isascii() and value.isprintable()):
                raise OptionsError(f"The MCP server's header {name!r} holds a character that HTTP cannot carry.")
        self.has_authorization = "authorization" in map(str.lower, self._headers)
        self._is_sse = sse
        super().__init__(address.netloc.decode(), secrets_in(url=self.url, headers=self._headers))

    @asynccontextmanager
    async def open(self, hints: dict[str, None]) -> AsyncIterator[Streams]:
        """Connect and yield the streams. HTTP error statuses, which the SDK's errors omit, are added to `hints`."""

        async def note_status(response: httpx2.Response) -> None:
            token = response.request.headers.get("authorization", "").removeprefix("Bearer ")
            if self.auth is not None and token and token not in self._tokens:
                self._tokens = (*self._tokens, token)[-_REMEMBERED_TOKENS:]
            if response.is_error:
                hints[f"HTTP {response.status_code}"] = None
            if await _has_lost_session(response):
                response.status_code = 404  # The SDK recognises a lost session by this status alone.

        client = httpx2.AsyncClient(
            headers=self._headers,
            timeout=None,  # The plugin limits each request itself, and a subscription may be silent for hours.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            mounts=NO_PROXY_FOR_LOOPBACK,
            auth=self.auth,
            event_hooks={"response": [limit_body, note_status]},
        )
        with self._redact_logs():
            if self._is_sse:
                async with sse_client(
                    self.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MESSAGE_BYTES
                ) as streams:
                    yield streams
                return
            transport = streamable_http_client(
                self.url, http_client=client, max_sse_event_size=MESSAGE_BYTES, keep_open_on_network_error=True
            )
            async with client, transport as streams:
                yield streams

    @contextmanager
    def _redact_logs(self) -> Iterator[None]:
        """Redact the URL, which may hold a key, in the logs of the SDK and its HTTP client."""

        def redact_record(record: logging.LogRecord) -> bool:
            if self.url in (message := record.getMessage()):
                record.msg, record.args = redact(message, self.secrets), ()
            return True

        for name in _URL_LOGGERS:
            logging.getLogger(name).addFilter(redact_record)
        try:
            yield
        finally:
            for name in _URL_LOGGERS:
                logging.getLogger(name).removeFilter(redact_record)


async def _has_lost_session(response: httpx2.Response) -> bool:
    """Return whether a 400 response means that the server has forgotten the session.

    The protocol prescribes 404 for that, but many servers send 400.
    A 400 that answers the request by its id, and does not mention the session, is about that request alone.
    """
    request = response.request
    if response.status_code != 400 or request.method != "POST" or "mcp-session-id" not in request.headers:
        return False
    if re.search(rb"session|not initiali[sz]ed", await response.aread(), re.IGNORECASE):
        return True
    with suppress(ValueError, KeyError, TypeError):
        return bool(response.json()["id"] != json.loads(request.content)["id"])
    return True
