"""The definition of a battery, and the values that a battery exchanges with the transport."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import attrs

from adk_core._util.jsonio import Json
from adk_core.errors import PluginError
from adk_core.values.events import Delta
from adk_core.values.options import Options
from adk_core.values.provider import ProfileRow, Provider, derive_provider, merge_headers, read_models


@attrs.frozen(kw_only=True)
class Battery:
    """Support for one provider's API. It gets its name from an entry point in the group `adk.batteries`.

    `hooks` are modules or objects with `@hookimpl` functions. A class among them is instantiated once for each agent.
    `options` is the class of the battery's options. `wire` tags the opaque data that the battery stores in
    conversations, so it must never change. `derive` sets `provider` and `headers`.
    """

    wire: str
    hooks: Sequence[object]
    options: type[Options] = Options
    provider: Provider | None = None
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False, hash=False)

    def derive(
        self,
        *,
        base_url: str | None = None,
        base_url_env: str | None = None,
        api_key_env: str | None = None,
        headers: Mapping[str, str] | None = None,
        models: Iterable[ProfileRow] = (),
        hooks: Iterable[object] = (),
        options: type[Options] | None = None,
        wire: str | None = None,
    ) -> "Battery":
        """Return a battery that is built on this one, such as another provider that speaks the same API.

        `base_url` is the provider's address, which the environment variable named by `base_url_env` overrides.
        `api_key_env` names the variable with its key. With any of the three, this battery's own variables are not
        read. `headers` go with every request. `models` are `ModelRow`s that override this battery's facts.

        The new `hooks` run first. `options` must be a subclass of this battery's options class. If `wire` stays the
        same, each of the two batteries can replay the other's reasoning.
        """
        if not isinstance(hooks, Iterable) or isinstance(hooks, str):
            raise PluginError(f"`hooks` must be a list, not {type(hooks).__name__}. Write derive(hooks=[plugin]).")
        if options is not None and not (isinstance(options, type) and issubclass(options, self.options)):
            given = options.__name__ if isinstance(options, type) else f"an instance of {type(options).__name__}"
            raise PluginError(f"`options` must be a subclass of {self.options.__name__}, not {given}.")
        rows = read_models(models)
        added = [*hooks, rows] if rows.rows else hooks
        # Headers may hold a credential, so another address does not inherit them.
        inherited_headers = {} if base_url or base_url_env else self.headers
        return Battery(
            wire=wire or self.wire,
            hooks=[*map(Derived, added), *self.hooks],
            options=options or self.options,
            provider=derive_provider(self.provider, base_url, base_url_env, api_key_env),
            headers=inherited_headers if headers is None else merge_headers(inherited_headers, headers),
        )


class Derived(NamedTuple):
    """Marks a member of `Battery.hooks` that `derive` added. The render cache treats it like a plugin's override."""

    hook: object


@attrs.frozen(kw_only=True)
class HttpRequest:
    """An HTTP request. `url`, `headers` and `body` may contain a secret, so `repr` shows only `method`.

    `url` is sent exactly as given, so it must already be escaped. `ca_bundle` is a file or folder of certificate
    authorities to trust instead of the default ones.
    """

    url: str = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes = attrs.field(repr=False)
    ca_bundle: str | None = attrs.field(default=None, repr=False)
    method: str = "POST"


@attrs.frozen(kw_only=True)
class HttpResponse:
    """An HTTP response with its `status` and `headers`, whose body may still be arriving.

    The core reads `body`, and then calls the body's `aclose` method if it has one.
    """

    status: int = 200
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    body: bytes | AsyncIterable[bytes] = attrs.field(repr=False)


class StreamDecoder(Protocol):
    """Splits the bytes of one streamed reply into events. It does no I/O, and raises `StreamError` on invalid data."""

    def feed(self, chunk: bytes) -> Iterable[Json]:
        """Return the events that `chunk` completes. A chunk may end at any byte."""

    def finish(self) -> Iterable[Json]:
        """Return any events that the end of the stream completes."""


class SlotMachine(Protocol):
    """Builds one response from the events of its stream, with a slot for each content block. It does no I/O.

    Two members are optional. `ignored_events` names the server-sent events that need not be parsed. `charges_so_far()`
    returns the usage that the server had reported when a stream broke or was cancelled.
    """

    def feed(self, event: Json) -> Sequence[Delta]:
        """Return the deltas in `event`. For an error event, raise a `ProviderError`, which goes to `classify_error`."""

    def finish(self) -> Json:
        """Return the whole response in the form of an unstreamed one. Raise `StreamError` if the stream ended early."""
