"""What the batteries for self-hosted servers share: asking the server about its model, and reading its address."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from adk_core import HttpRequest, Json, ModelProfile, ProviderError, Request, hookimpl
from adk_core.battery import ModelRow

# A server's parsers miss some calls and reasoning. Small models imitate the tags around a thought that is sent as text.
# An output schema is enforced from the first token, so the model cannot write a call under it.
SELF_HOSTED = ModelRow(
    self_hosted=True,
    inline_tool_calls=True,
    inline_reasoning=True,
    takes_thoughts_as_text=False,
    native_output=True,
    native_output_with_tools=False,
)
# The rejections of Ollama, of vLLM without a parser for calls, and of llama.cpp without `--jinja`.
_TAKES_NO_TOOLS = r"does not support tools|--enable-auto-tool-choice|--tool-call-parser|requires --jinja"
_UNSPECIFIED_HOSTS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class ServerFacts:
    """The base of the hooks that add a server's own facts to a profile. Each agent has one instance.

    The server is asked once for each model and address. It is asked again after it has rejected a request, because it
    may have been restarted with other settings. If it cannot be reached, the run's model calls fail with that error:
    a request that is built without the facts could get a wrong answer.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Mapping[str, Any]] = {}
        self._locks: dict[tuple[object, ...], asyncio.Lock] = {}

    def address(self, request: Request) -> str:
        """Return the address of the request's server."""
        raise NotImplementedError

    def table_profile(self, request: Request) -> ModelProfile:
        """Return what is known about the model without asking the server."""
        raise NotImplementedError

    async def fetch_facts(self, request: Request) -> Mapping[str, Any] | None:
        """Return the profile fields that the server states, or `None` if the next run should ask again."""
        raise NotImplementedError

    async def query(self, request: Request, http_request: HttpRequest) -> Json | None:
        """Return the server's answer, or `{}` if it has none to give, or `None` if it was not asked."""
        try:
            return await request.hooks.query_server(http_request=http_request) or None
        except ProviderError as error:
            if error.should_retry is False and error.status not in (408, 429, 502, 503, 504):
                return {}
            raise

    def _key(self, request: Request) -> tuple[str, str]:
        return self.address(request), request.model

    @hookimpl
    async def describe_model(self, request: Request) -> ModelProfile:
        key = self._key(request)
        facts = self._known.get(key)
        if facts is None:
            facts = await self._fetch_once(request, key)
        return self.table_profile(request).merged(facts or {})

    async def _fetch_once(self, request: Request, key: tuple[str, str]) -> Mapping[str, Any] | None:
        """Ask the server, unless a run that began at the same time gets the answer first."""
        lock_key = asyncio.get_running_loop(), *key
        lock = self._locks.setdefault(lock_key, asyncio.Lock())
        if lock.locked():
            async with lock:
                if (facts := self._known.get(key)) is not None:
                    return facts
            return await self._fetch(request, key)  # Outside the lock, so that runs do not fail one after the other.
        try:
            async with lock:
                return await self._fetch(request, key)
        finally:
            self._locks.pop(lock_key, None)

    async def _fetch(self, request: Request, key: tuple[str, str]) -> Mapping[str, Any] | None:
        request.state.pop((self, key), None)
        try:
            facts = await self.fetch_facts(request)
        except ProviderError as error:
            request.state[self, key] = error  # It is raised in the model call, where a fallback model can take over.
            return None
        if facts is not None:
            self._known[key] = facts
        return facts

    def raise_if_unreachable(self, request: Request) -> None:
        """Raise the error with which this run's question to the server failed, if it did."""
        if (error := request.state.get((self, self._key(request)))) is not None:
            failure = error.recast(type(error))
            failure.should_retry = False  # The question has been retried already.
            raise failure

    @hookimpl
    def learn_from_refusal(self, request: Request, error: ProviderError, profile: ModelProfile) -> ModelProfile | None:
        if not profile.tools_as_text and re.search(_TAKES_NO_TOOLS, error.message):
            return profile.merged({"tools_as_text": True})
        self._known.pop(self._key(request), None)
        return None


def without_suffix(base: str, *suffixes: str) -> str:
    """Return the URL `base` without a last path segment such as `/v1`."""
    parts = urlsplit(base)
    path = parts.path.rstrip("/")
    path = next((path.removesuffix(suffix) for suffix in suffixes if path.endswith(suffix)), path)
    return urlunsplit((parts.scheme, parts.netloc, path, parts.query, ""))


def reachable_host(host: str) -> str:
    """Return the host for a URL that reaches a server which listens on `host`."""
    host = _UNSPECIFIED_HOSTS.get(host, host)
    return f"[{host}]" if ":" in host else host


def field_at(value: Any, *path: str) -> Any:
    """Return the value at `path` in a server's JSON, or `None` if it has another shape."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def objects_at(value: Any, name: str) -> list[Json]:
    """Return the objects in the list `name` of a server's JSON."""
    items = field_at(value, name)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
