"""The chat page: how its files are served, and the scenarios in node/page-*.js, which drive it in Chromium."""

import asyncio
import re

import aiohttp
import pytest

from tests.plugins.chat_ui import page_site
from tests.plugins.chat_ui.needs import NODE, require_chromium


async def get(app, path, *, root_path="", method="GET", query=b""):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": method, "path": path, "root_path": root_path, "query_string": query}
    await app({**scope, "headers": []}, None, send)
    return sent[0]["status"], {name.decode(): value.decode() for name, value in sent[0]["headers"]}, sent[1]["body"]


async def test_there_is_no_page_unless_it_is_asked_for(app):
    assert (await get(app, "/"))[0] == 404


async def test_the_policy_allows_no_inline_code_and_no_other_origin(worker):
    _, headers, _ = await get(await worker(page=True), "/")
    policy = {name: sources for name, *sources in map(str.split, headers["content-security-policy"].split(";"))}
    assert policy["default-src"] == ["'none'"]
    assert {each for sources in policy.values() for each in sources} == {"'none'", "'self'", "'script'", "blob:"}
    assert policy["script-src"] == policy["connect-src"] == ["'self'"]


@pytest.mark.parametrize("path", ["/static/../__init__.py", "/static/", "/static/missing.js", "/__init__.py"])
async def test_only_the_files_of_the_page_are_served(worker, path):
    assert (await get(await worker(page=True), path))[0] == 404


async def test_a_prefix_without_its_slash_is_redirected(worker):
    status, headers, _ = await get(await worker(page=True), "/a/chat", root_path="/a/chat", query=b"x=1")
    assert (status, headers["location"]) == (307, "./chat/?x=1")


async def test_the_page_is_served_under_a_prefix_without_a_login(tmp_path):
    async with page_site.serving(tmp_path) as address, aiohttp.ClientSession() as client:
        response = await client.get(address)
        assert 'src="static/main.js"' in await response.text()


@pytest.mark.slow
@pytest.mark.parametrize("area", ["markdown", "replies", "controls", "mishaps"])
async def test_the_page_works_in_chromium(tmp_path, area):
    chromium = require_chromium()
    script = NODE / f"page-{area}.js"
    async with page_site.serving(tmp_path) as address:
        node = await asyncio.create_subprocess_exec("node", script, chromium, address, stdout=-1, stderr=-2)
        try:
            output, _ = await asyncio.wait_for(node.communicate(), 280)
        finally:
            if node.returncode is None:
                node.terminate()
                await node.wait()
    names = re.findall(r'^  async "(.*)"', script.read_text(encoding="utf-8"), re.MULTILINE)
    assert output.decode().splitlines() == [f"passed: {name}" for name in names], output.decode()
