"""A battery that sends OpenAI's Responses API over a WebSocket, with a new socket for each attempt.

The events are those of the HTTP stream, so the battery `openai` reads them as usual. It has been run only against a
loopback server. Use it as `Agent("socket:gpt-6.1-sol", batteries={"socket": battery})`.
"""

import aiohttp

from adk_core import NetworkError, hookimpl
from adk_plugins import openai_responses


@hookimpl
async def open_reply(request, body):
    http = await request.hooks.build_http_request(body=b"")  # for the URL and the key
    body.pop("stream")  # A WebSocket always streams.
    try:
        async with aiohttp.ClientSession() as session, session.ws_connect(http.url, headers=http.headers) as socket:
            await socket.send_json({"type": "response.create", **body})
            async for message in socket:
                if message.type is aiohttp.WSMsgType.TEXT:
                    yield (event := message.json())
                    if event["type"] in ("response.completed", "response.incomplete"):
                        return
    except aiohttp.ClientError as error:
        raise NetworkError(f"The WebSocket failed: {type(error).__name__}.") from None


battery = openai_responses.battery.derive(hooks=[open_reply])
