"""The OAuth settings of a server. The SDK does the protocol: discovery, registration, refresh and step-up.

The SDK never gets an authorization handler, so it reports a missing sign-in as an error. The plugin then asks the user
outside any request, where no timeout runs and no other user waits.
"""

import dataclasses
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import anyio
import attrs
import httpx2
from mcp.client import oauth as sdk

from adk_core import OptionsError
from adk_core.battery import protect_path
from adk_plugins.mcp.transports import NO_PROXY_FOR_LOOPBACK

LOCAL_USER = "local"
# The SDK binds a sign-in to a user and a browser session. A run knows only the user, which is what stops one user from
# finishing another's sign-in.
SESSION_ID = "adk-core"


@attrs.frozen(kw_only=True, repr=False)
class OAuth:
    """How to get tokens for an MCP server. With no arguments, the user signs in with this machine's browser.

    In an agent file, `oauth` is a table with the same keys.
    """

    redirect_uri: str | None = None
    """The URL of your callback route. For a sign-in with the browser, it is a loopback URL with a fixed port."""
    store: sdk.OAuthStore | None = None
    """The `OAuthStore` of the MCP SDK that holds the tokens, such as `mcp.client.oauth.FileOAuthStore`.

    For a sign-in with the browser, the default is the folder `$XDG_STATE_HOME/adk-core/mcp`. With `user` or
    `client_credentials`, the default is memory.
    """
    scopes: Sequence[str] | None = None
    """The scopes to ask for, instead of those that the server suggests."""
    client_id: str | None = None
    """The id of a client that you registered in advance. It needs `issuer`."""
    client_secret: str | None = None
    """The secret of the registered client."""
    issuer: str | None = None
    """The URL of the authorization server with which the client is registered."""
    client_credentials: bool = False
    """Whether the registered client gets tokens for itself, so that nobody signs in."""
    client_name: str = "adk-core"
    """The client's name in a dynamic registration."""
    client_metadata_url: str | None = None
    """The URL of your Client ID Metadata Document."""
    open_url: Callable[[str], Awaitable[object]] | None = None
    """An async function that opens the sign-in URL, instead of the system's browser."""
    settings: sdk.ServerSettings = attrs.Factory(sdk.ServerSettings)
    """The SDK's remaining options, such as signed client assertions and other grants.

    Set `allow_fixed_redirect_uri` to use a metadata document with a server that does not advertise `iss`. Set
    `skip_issuer_metadata_validation` for a server whose metadata names another issuer.
    """

    def __attrs_post_init__(self) -> None:
        for name in ("redirect_uri", "client_id", "client_secret", "issuer", "client_name", "client_metadata_url"):
            if not isinstance(value := getattr(self, name), str | None):
                raise OptionsError(f"OAuth's `{name}` must be text, not {type(value).__name__}.")
        if self.store is not None and not hasattr(self.store, "compare_and_set"):
            raise OptionsError(f"OAuth's `store` must be an OAuthStore of the SDK, not {type(self.store).__name__}.")
        if self.client_id and not self.issuer:
            raise OptionsError("OAuth's `client_id` needs `issuer`, the URL of the server that it is registered with.")
        if (self.client_secret or self.client_credentials) and not (self.client_id or self.settings.client):
            raise OptionsError("OAuth's `client_secret` and `client_credentials` need `client_id`.")


class Authorizer:
    """The OAuth client for one server and all its users."""

    def __init__(self, oauth: OAuth, url: str, *, has_users: bool) -> None:
        self._url = url
        self._open_url = oauth.open_url
        try:
            settings = _to_sdk_settings(oauth)
            self.uses_browser = not has_users and settings.grant is None
            self._app = sdk.OAuthApp(
                oauth.client_name,
                store=self._choose_store(oauth),
                client_metadata_url=oauth.client_metadata_url,
                server_settings={url: settings},
                http_client_factory=lambda: httpx2.AsyncClient(mounts=NO_PROXY_FOR_LOOPBACK),
            )
        except (ValueError, TypeError) as error:
            raise OptionsError(f"An MCP server's `oauth` is invalid: {error}.") from None
        if has_users and not (settings.redirect_uri or settings.grant):
            raise OptionsError("With `user`, OAuth needs the `redirect_uri` of your application's callback route.")

    def _choose_store(self, oauth: OAuth) -> sdk.OAuthStore:
        if oauth.store is not None:
            return oauth.store
        return _HomeStore() if self.uses_browser else sdk.InMemoryOAuthStore()

    def auth(self, user: str) -> sdk.UserAuth:
        return self._app.auth(self._url, user_id=user)

    async def sign_in_with_browser(self, challenge: sdk.Challenge | None) -> None:
        await sdk.authorize_in_browser(self.auth(LOCAL_USER), challenge, open_url=self._open_url)

    async def start_sign_in(self, user: str, challenge: sdk.Challenge | None) -> str:
        """Return the URL at which `user` signs in."""
        return (await self.auth(user).start_authorization(challenge, session_id=SESSION_ID)).url

    async def finish_sign_in(self, user: str, callback_url: str) -> None:
        await self._app.finish_authorization(callback_url, user_id=user, session_id=SESSION_ID)


def _to_sdk_settings(oauth: OAuth) -> sdk.ServerSettings:
    settings = oauth.settings
    client = settings.client
    if oauth.client_id and oauth.issuer:
        client = sdk.RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=oauth.client_secret)
    grant = sdk.client_credentials if oauth.client_credentials else settings.grant
    scopes = settings.scopes if oauth.scopes is None else oauth.scopes
    return dataclasses.replace(
        settings,
        client=client,
        issuer=oauth.issuer or settings.issuer,
        grant=grant,
        scopes=[] if grant and scopes is None else scopes,
        redirect_uri=oauth.redirect_uri or settings.redirect_uri,
        # A redirect URI for each issuer guards against mixing issuers up, which cannot happen if only one is allowed.
        allow_fixed_redirect_uri=settings.allow_fixed_redirect_uri or bool(client or oauth.issuer),
    )


class _HomeStore(sdk.FileOAuthStore):
    """The default store of a terminal user: a file that only its owner can read, created at the first sign-in."""

    def __init__(self) -> None:
        self._folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "adk-core" / "mcp"
        protect_path(self._folder, private=True)
        super().__init__(self._folder, encryption_key=None)

    async def get(self, key: sdk.StoreKey) -> str | None:
        return await super().get(key) if await anyio.Path(self._folder).exists() else None
