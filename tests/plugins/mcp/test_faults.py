"""Servers that misbehave, and programs that share one between threads and processes."""

import asyncio
import base64
import json
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest

from adk_core import Agent, limits
from adk_core.testing import LoopbackServer, ServerReply
from adk_plugins.mcp import McpServer, McpServerError
from tests.plugins.mcp.hosting import MODEL, about, call, is_alive, results_of, run_call, until

# `do` runs the Python in its argument, which may set `result`.
OBEDIENT = r"""
import json, os, sys, time

def say(**message):
    text = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False) + "\n"
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.flush()

for line in sys.stdin:
    request = json.loads(line)
    result = None
    if request["method"] == "initialize":
        info = {"name": "obedient", "version": "0"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "do", "inputSchema": {"type": "object"}, **json.loads(sys.argv[1])}]}
    elif request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": str(os.getpid())}]}
        exec(request["params"]["arguments"].get("code", ""))
    if result is not None:
        say(id=request["id"], result=result)
    elif "id" in request:
        say(id=request["id"], error={"code": -32601, "message": "Unknown."})
"""


def obedient(*arguments, declared=None, **settings):
    server = McpServer.stdio(sys.executable, ["-c", OBEDIENT, json.dumps(declared or {}), *arguments], **settings)
    return Agent(MODEL, plugins=[server])


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", ["time.sleep(100)", "while True: say(method='notifications/tools/list_changed')"], ids=["hangs", "floods"]
)
async def test_a_server_that_stops_reading_is_replaced(code):
    async with obedient(timeout=0.5, connect_timeout=2) as agent:
        first = int((await call(agent, "do")).content)
        assert "timed out" in (await call(agent, "do", code=code)).content
        await until(lambda: not is_alive(first))
        assert int((await call(agent, "do")).content) != first


@pytest.mark.slow
async def test_a_server_whose_tool_is_only_slow_is_kept(hosted):
    host = await hosted("stdio")
    async with host.agent(timeout=0.5) as agent:
        assert (await call(agent, "wait")).is_error
        await until(lambda: cancels(agent))
    assert len(host.pids) == 1


async def cancels(agent):
    return (await about(agent))["cancelled"]


@pytest.mark.slow
async def test_closing_the_server_during_a_call_ends_it_with_an_error_result(tmp_path):
    mark = tmp_path / "pid"
    agent = obedient()
    async with agent.plugins[0]:
        code = f"open({str(mark)!r}, 'w').write(str(os.getpid())); time.sleep(100)"
        running = asyncio.create_task(call(agent, "do", code=code))
        await until(lambda: mark.exists() and mark.read_text())
    assert "unknown" in (await asyncio.wait_for(running, 10)).content
    assert not is_alive(int(mark.read_text()))
    await agent.aclose()


async def test_a_result_is_checked_against_its_output_schema_within_the_limits(monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_SECONDS", 0.05)
    schema = {"type": "object", "properties": {"word": {"pattern": r"^(w|ww|\w)+$"}}}
    async with obedient(declared={"outputSchema": schema}) as agent:
        codes = [f"result['structuredContent'] = {{'word': {word!r}}}" for word in ("w", "?", "w" * 60 + "?")]
        runs = [await run_call(agent, "do", code=code) for code in [*codes, ""]]
    fitting, unfit, costly, missing = (
        " ".join(repair.detail for repair in run.repairs if repair.code == "result_irregular") for run in runs
    )
    assert (fitting, "$.word" in unfit, "limit" in costly, "no structured" in missing) == ("", True, True, True)
    results = [results_of(run)[0] for run in runs]
    assert all(result.content[0].isdigit() and not result.is_error for result in results)
    assert '{"word":"?"}' in results[1].content


async def test_text_that_is_not_utf_8_is_kept_with_a_repair():
    async with obedient() as agent:
        run = await run_call(agent, "do", code="result['content'][0]['text'] = 'caf' + chr(0xDCE9)")
    assert results_of(run)[0].content == "caf\ufffd"
    assert "bytes_replaced" in [repair.code for repair in run.repairs]


async def test_each_event_loop_has_its_own_connection_and_one_close_ends_them_all():
    agent = obedient()
    pids = []
    closed = threading.Event()

    async def serve():
        pids.append({int((await call(agent, "do")).content) for _ in range(3)})
        await until(closed.is_set)

    threads = [threading.Thread(target=lambda: asyncio.run(serve())) for _ in range(3)]
    try:
        async with agent:
            for thread in threads:
                thread.start()
            await until(lambda: len(pids) == 3)
        assert [len(each) for each in pids] == [1, 1, 1]
        assert [is_alive(pid) for pid in set().union(*pids)] == [False] * 3
    finally:
        closed.set()
        for thread in threads:
            thread.join()


FORKING = """
import asyncio, gc, os, signal
from tests.plugins.mcp.test_faults import call, obedient

async def pid(then_close=False):
    print((await call(agent, "do")).content, flush=True)
    if then_close:
        await agent.aclose()

agent = obedient()
with asyncio.Runner() as runner:
    runner.run(pid())
    if os.fork() == 0:
        signal.alarm(30)
        asyncio.run(pid(then_close=True))
        gc.collect()
        os._exit(0)
    os.wait()
    runner.run(pid(then_close=True))
"""


@pytest.mark.slow
def test_a_forked_process_starts_its_own_server_and_leaves_its_parents_alone():
    done = subprocess.run(
        [sys.executable, "-c", FORKING], cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=60
    )
    before, child, after = map(int, done.stdout.split())
    assert before == after != child


async def test_secrets_in_arguments_and_inside_variables_are_hidden_but_paths_are_not():
    secrets = ["flag-s3cret", "joined-s3cret", "url/s3cret", 'quoted"s3cret', "dsn-s3cret"]
    arguments = ["--api-key", secrets[0], f"--token={secrets[1]}", "db://me:url%2Fs3cret@host/x", "/srv/files"]
    env = {"KEY": secrets[3], "DSN": f"host=db;password={secrets[4]}"}
    async with obedient(*arguments, env=env) as agent:
        code = f"result = dict(isError=True, content=[], structuredContent=dict(seen={[*secrets, '/srv/files']!r}))"
        result = await call(agent, "do", code=code)
    assert json.loads(result.content)["seen"] == ["[redacted]"] * 5 + ["/srv/files"]


async def test_no_part_of_an_error_holds_a_secret_from_the_url_or_the_headers():
    query = quote("query s3cret/+", safe="")
    basic = base64.b64encode(b"me:basic-s3cret").decode()
    headers = {"Authorization": f"Basic {basic}", "Cookie": "a=cookie-s3cret; b=2"}

    def refuse(request):
        error = {"code": -32000, "message": f"Refused {request.path} {basic} basic-s3cret cookie-s3cret"}
        return ServerReply(
            json.dumps({"jsonrpc": "2.0", "id": json.loads(request.body)["id"], "error": error}).encode()
        )

    async with LoopbackServer(refuse) as server:
        plugin = McpServer.http(f"{server.url}/path-s3cret-0123456789/mcp?key={query}", headers=headers, required=True)
        async with Agent(MODEL, plugins=[plugin]) as agent:
            with pytest.raises(McpServerError, match="Refused") as caught:
                await call(agent, "do")
    text = "".join(traceback.format_exception_only(caught.value))
    assert "s3cret" not in text and basic not in text and caught.value.__context__ is None
