"""The agent's connections, and the default of `send_request`."""

import asyncio
import functools
import time
import urllib.request

import aiohttp
import aiohttp.abc
from yarl import URL

from adk_core.errors import NetworkError, OptionsError, StreamError
from adk_core.hookspecs import hookimpl
from adk_core.values.options import Options
from adk_core.values.request import Request, options_of
from adk_core.values.wire import HttpRequest, HttpResponse

_CONNECT_SECONDS = 30
_LARGE_BODY = 2**20  # past this, aiohttp warns of plain bytes


class Pool:
    """One aiohttp session, opened on first use. A session that the user gave is used as it is and never closed."""

    def __init__(self, session: aiohttp.ClientSession | None) -> None:
        self._given = session
        self._own: aiohttp.ClientSession | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._proxies: dict[tuple[str, str | None], str | None] = {}

    def session(self) -> aiohttp.ClientSession:
        if self._given is not None:
            return self._given
        loop = asyncio.get_running_loop()
        if self._own is None or self._loop is not loop:
            # No cap on connections, or conversations would queue; no cookies, or they would share them.
            connector = aiohttp.TCPConnector(limit=0)
            self._own = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
            self._loop = loop
        return self._own

    def proxy(self, url: URL) -> str | None:
        """From the usual variables, once for each host: aiohttp's `trust_env` takes a thread on every request."""
        key = url.scheme, url.raw_host
        if key not in self._proxies:
            host = url.raw_host or ""
            direct = self._given is not None or host in ("localhost", "127.0.0.1", "::1")
            proxy = None if direct else urllib.request.getproxies().get(url.scheme)
            self._proxies[key] = None if proxy is None or urllib.request.proxy_bypass(host) else proxy
        return self._proxies[key]

    async def close(self) -> None:
        session, self._own = self._own, None
        if session is not None:
            await session.close()


def _describe(error: Exception) -> str:
    """aiohttp's own text for some errors has the URL, whose query may be secret."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{type(error).__name__}: {error.message}"
    return type(error).__name__ if isinstance(error, aiohttp.InvalidURL) else f"{type(error).__name__}: {error}"


class _LargeBody(aiohttp.Payload):
    """Written in one piece, as small bodies are. aiohttp's `BytesIO` would copy it twice."""

    _autoclose = True

    @property
    def size(self) -> int:
        return len(self._value)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: aiohttp.abc.AbstractStreamWriter) -> None:
        await writer.write(self._value)


class SocketBody:
    """The bytes of a reply as they arrive. Any task may read them, and a cancelled read loses none.

    One timer watches a stream for silence. aiohttp's `sock_read` would set a new one for every chunk.
    """

    __slots__ = ("_options", "_response", "_silent_since", "_size", "_timer")

    def __init__(self, response: aiohttp.ClientResponse, options: Options) -> None:
        self._response = response
        self._options = options
        self._silent_since: float | None = None  # since a read began that has had nothing yet
        self._size = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_arrived(self) -> bool:
        return self._response.content.is_eof()

    def __aiter__(self) -> "SocketBody":
        return self

    async def __anext__(self) -> bytes:
        self._silent_since = self._silent_since or time.monotonic()
        if self._timer is None and self._options.stream and not self.has_arrived:
            self._watch()
        try:
            chunk = await self._response.content.readany()
        except TimeoutError:
            name = "stream_idle_timeout" if self._options.stream else "request_timeout"
            raise StreamError(f"The reply stalled for longer than {_limit(self._options, name)}.") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise StreamError(f"The connection broke during the reply: {_describe(error)}") from None
        self._silent_since = None
        self._size += len(chunk)
        if not chunk:
            raise StopAsyncIteration
        return chunk

    def _watch(self) -> None:
        content, now, allowed = self._response.content, time.monotonic(), self._options.stream_idle_timeout
        left = allowed - (now - (self._silent_since or now))
        # Bytes may have come that nobody has read yet, as when the loop was blocked or a read was cancelled.
        if left > 0 or content.total_bytes > self._size:
            self._timer = asyncio.get_running_loop().call_later(left if left > 0 else allowed, self._watch)
        elif not content.is_eof():
            content.set_exception(TimeoutError())

    def release(self) -> None:
        """Give the connection back to the pool, or close it if the reply is unfinished."""
        if self._timer is not None:
            self._timer.cancel()
        self._response.release()


def _limit(options: Options, name: str) -> str:
    return f"{name} ({getattr(options, name):g} s)"


@functools.lru_cache(maxsize=32)
def _timeout(total: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total, sock_connect=_CONNECT_SECONDS)


@hookimpl
async def send_request(request: Request, http_request: HttpRequest) -> HttpResponse:
    # Conversations that are ready together all render, and then all send. That takes less CPU than alternating.
    await asyncio.sleep(0)
    options, pool, body = options_of(request), request._call.run.pool, http_request.body
    # A stream has no limit on its length, only on the wait for it to begin and on its silences.
    is_idle_first = options.stream and options.stream_idle_timeout < options.request_timeout
    limit = "stream_idle_timeout" if is_idle_first else "request_timeout"
    url = URL(http_request.url, encoded=True)
    try:
        async with asyncio.timeout(getattr(options, limit) if options.stream else None):
            response = await pool.session().post(
                url,
                data=_LargeBody(body) if len(body) > _LARGE_BODY else body,
                headers=http_request.headers,
                timeout=_timeout(None if options.stream else options.request_timeout),
                proxy=pool.proxy(url),
                allow_redirects=False,  # A redirect would take the key to another host.
                raise_for_status=False,
            )
    except aiohttp.ConnectionTimeoutError:
        raise NetworkError(f"Cannot connect to {url.raw_authority} within {_CONNECT_SECONDS} s.") from None
    except TimeoutError:
        raise NetworkError(f"No answer from {url.raw_authority} within {_limit(options, limit)}.") from None
    except (aiohttp.ClientError, OSError) as error:
        raise NetworkError(f"The request to {url.raw_authority} failed: {_describe(error)}") from None
    except ValueError:
        raise OptionsError("A header or the URL of the request holds a character that HTTP cannot carry.") from None
    request._call.responses.append(reply := SocketBody(response, options))
    return HttpResponse(status=response.status, headers=response.headers, body=reply)
