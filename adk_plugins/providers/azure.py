"""The battery `azure`: the Responses API of an Azure OpenAI or Microsoft Foundry resource. A model id is a deployment.

The variables and headers are those of `AzureOpenAI` in openai 3.77.0. The path is that of Azure's v1 API, which takes
no `api-version`.
"""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import attrs

from adk_core import HttpRequest, NetworkError, OptionsError, Request, hookimpl
from adk_core.battery import api_key, base_url, http_request
from adk_plugins._shared.threads import start_in_thread
from adk_plugins.openai_responses import OpenAIOptions
from adk_plugins.openai_responses import battery as responses

_ENDPOINT_VARIABLE = "AZURE_OPENAI_ENDPOINT"
_KEY_VARIABLE = "AZURE_OPENAI_API_KEY"
_RESOURCE_HOSTS = r"[a-z0-9-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"


@attrs.frozen(kw_only=True)
class AzureOptions(OpenAIOptions):
    """The options of the `azure` battery. The address is the resource's endpoint, with or without `/openai/v1`."""

    token_provider: Callable[..., Any] | None = attrs.field(default=None, repr=False)
    """A function, async or not, that returns a current Microsoft Entra ID token to send in place of a key. It is called
    for each attempt, so it should cache the token, as `get_bearer_token_provider` of azure-identity does."""

    def check(self) -> None:
        super().check()
        if self.token_provider is not None and self.api_key:
            raise OptionsError("Give the option token_provider or api_key, not both.")


async def _fetch_token(provider: Callable[[], Any], timeout: float) -> str:
    """Return a token from `provider`. A plain function runs in a thread, because renewing a token blocks."""
    try:
        async with asyncio.timeout(timeout):
            is_async = inspect.iscoroutinefunction(provider)
            token = provider() if is_async else await asyncio.wrap_future(start_in_thread(provider, "adk-core token"))
            if inspect.isawaitable(token):
                token = await token
    except TimeoutError:
        raise NetworkError(f"Azure's token did not come within request_timeout ({timeout:g} s).") from None
    if not isinstance(token, str):
        raise OptionsError(f"Option token_provider must return the token as a string, not {type(token).__name__}.")
    if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
        raise OptionsError("Option token_provider returned a token that is empty or that an HTTP header cannot carry.")
    return token


def _api_path(base: str) -> str:
    """Return the part of `/openai/v1` that `base` lacks. Azure's portal shows an endpoint both with and without it."""
    path = urlsplit(base).path.rstrip("/")
    if path.endswith("/v1"):
        return ""
    return "/v1" if path.endswith("/openai") else "/openai/v1"


@hookimpl
async def build_http_request(request: Request, body: bytes) -> HttpRequest:
    options: AzureOptions = request.options
    base = base_url(request, _ENDPOINT_VARIABLE, "", other_hosts=_RESOURCE_HOSTS)
    if options.token_provider is None:
        headers = {"api-key": api_key(request, _KEY_VARIABLE)}
    else:
        headers = {"Authorization": f"Bearer {await _fetch_token(options.token_provider, options.request_timeout)}"}
    path = _api_path(base) + ("/embeddings" if request.embedding else "/responses")
    return http_request(request, body, base=base, path=path, headers=headers)


battery = responses.derive(
    base_url_env=_ENDPOINT_VARIABLE, api_key_env=_KEY_VARIABLE, options=AzureOptions, hooks=[build_http_request]
)
