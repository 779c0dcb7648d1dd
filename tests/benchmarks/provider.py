"""The fake provider, as a process that prints its URL. It refuses a request that lacks part of its workload."""

import asyncio
import collections
import contextlib
import functools
import json
import re
import sys

from aiohttp import web

from adk_core import ToolCall
from tests.benchmarks import oversized, replies, workloads
from tests.benchmarks.isolation import allow_many_files
from tests.benchmarks.workloads import expect

_WIRES = {"responses": "openai", "converse-stream": "bedrock", "completions": "openai-chat", "messages": "anthropic"}
_WIRES["streamGenerateContent"] = "gemini"
_WRITE = 4096
_barriers = {}


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _steps_done(wire, data):
    """Each earlier step must come back: its result, and its id on both the call and the result."""
    reports = re.findall(r"Shelf \d+ of [\w-]+ holds \d+ crates\.", data)
    shelves = range(len(reports))
    expect("tool results", reports, [workloads.shelf_report(**workloads.shelf_arguments(each)) for each in shelves])
    ids = collections.Counter(re.findall(r'"call_(\d+)"', data))
    if ids or wire != "gemini":  # Gemini can also pair calls and results by their order.
        expect("call ids", ids, {str(each): 2 for each in shelves})
    if wire == "gemini":
        expect("signatures", data.count(f'"{replies.FAKES[wire].SIGNATURE}"'), len(reports))
    return len(reports)


@functools.lru_cache(maxsize=4096)
def _reply(wire, script, number, step):
    if script == "stream":
        return replies.stream(wire, workloads.story(number))
    if script == "loop" and step < number:
        return replies.stream(wire, ToolCall(f"call_{step}", workloads.TOOL["name"], workloads.shelf_arguments(step)))
    if script == "arguments":
        return replies.stream(wire, ToolCall("call_0", "file", {"text": workloads.prose(number)}), delta_size=64)
    return replies.stream(wire, workloads.receipt(script, number))


async def _answer(request):
    wire, data = _WIRES[re.split("[/:]", request.path)[-1]], (await request.read()).decode()
    script, number = re.search(r"\[(\w+) (\d+)\]", data).groups()
    number = int(number)
    try:
        for text in (workloads.SYSTEM_PROMPT, *workloads.TOOL.values()):
            expect(f"presence of {text!r}", text in data, True)
        if wire == "bedrock":
            expect("signature", request.headers.get("Authorization", "")[:16], "AWS4-HMAC-SHA256")
        if script == "history":
            sent = [text for text in _texts(json.loads(data)) if text.startswith("Entry ")]
            expect("history", sent, [text for _, text in workloads.earlier_messages(number)])
        content_type, body = _reply(wire, script, number, _steps_done(wire, data) if script == "loop" else 0)
    except AssertionError as error:
        return web.json_response({"message": str(error), "error": {"message": str(error)}}, status=400)
    if script == "history":  # A count far below the request's size would look like a server that drops input.
        body = re.sub(rb'("prompt_tokens": )\d+', rb"\g<1>%d" % (len(data) // 4), body)
    if script == "crowd":  # Nobody is answered until all have asked, so all are open at once.
        await _barriers.setdefault(number, asyncio.Barrier(number)).wait()
    response = web.StreamResponse(headers={"Content-Type": content_type})
    if script in ("ticket", "crowd"):  # Pools keep different numbers of connections, so let none keep any.
        response.headers["Connection"] = "close"
        response.force_close()
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, len(body), _WRITE):
            await response.write(body[start : start + _WRITE])
    return response


async def main():
    allow_many_files()
    application = web.Application(client_max_size=2**26)
    application.router.add_post("/oversized/{name}/{path:.*}", oversized.answer)
    application.router.add_post("/{path:.*}", _answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=8192).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # so that it ends with the command, however that ends


if __name__ == "__main__":
    asyncio.run(main())
