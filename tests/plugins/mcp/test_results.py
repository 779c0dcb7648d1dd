import base64
import json

import pytest

from adk_core import Conversation, Media, ToolCall
from adk_core.testing import ScriptedModel
from tests.fakes import PNG
from tests.plugins.mcp.hosting import call, results_of, run_call


def encoded(data):
    return base64.b64encode(data).decode()


def text(value):
    return {"type": "text", "text": value}


IMAGE = {"type": "image", "data": encoded(PNG), "mimeType": "image/png"}
EVERY_KIND = [
    text("Look:"),
    IMAGE,
    {"type": "audio", "data": encoded(b"RIFF"), "mimeType": "audio/wav"},
    {
        "type": "resource",
        "resource": {"uri": "file:///a/b.pdf", "blob": encoded(b"%PDF"), "mimeType": "application/pdf"},
    },
    {"type": "resource", "resource": {"uri": "note://1", "text": "Buy milk."}},
    {"type": "resource_link", "uri": "note://2", "name": "plans", "description": "For May."},
]


@pytest.mark.slow
async def test_each_kind_of_content_arrives_in_order_and_renders_on_every_wire(hosted, fake, connect):
    plugin = (await hosted("stdio")).plugin()
    agent = connect(fake, plugins=[plugin], options={"unsupported_media": "synthetic-description"})
    run = await run_call(agent, "give", result={"content": EVERY_KIND})
    tier = {"trust_tier": "third-party-public"}
    assert results_of(run)[0].content == (
        "Look:",
        Media.from_bytes(PNG, mime_type="image/png", **tier),
        Media.from_bytes(b"RIFF", mime_type="audio/wav", **tier),
        Media.from_bytes(b"%PDF", mime_type="application/pdf", filename="b.pdf", **tier),
        "Resource note://1:\nBuy milk.\nLink to the resource plans at note://2: For May.",
    )
    body = (await agent.render(Conversation.from_json(run.conversation.to_json()))).body
    assert fake.problems(body) == []


async def test_structured_content_is_added_unless_the_text_says_the_same(host):
    data = {"rows": [1, 2]}
    async with host.agent() as agent:
        for blocks, expected in [
            ([], '{"rows":[1,2]}'),
            ([text("Two rows.")], 'Two rows.\n{"rows":[1,2]}'),
            ([text("Two rows."), text(json.dumps(data))], 'Two rows.\n{"rows": [1, 2]}'),
        ]:
            result = await call(agent, "give", result={"content": blocks, "structuredContent": data})
            assert result.content == expected
        assert (await call(agent, "count", up_to=3)).content == "0\n1\n2"
        assert "[]" in (await call(agent, "count", up_to=0)).content
        assert (await call(agent, "give", result={"content": []})).content == ""


async def test_a_trusted_server_gives_trusted_text_and_media(hosted):
    async with (await hosted("stdio")).agent(trusted=True) as agent:
        result = await call(agent, "give", result={"content": [IMAGE]})
    assert (result.trusted, result.content.trust_tier) == (True, "first-party")


@pytest.mark.slow
async def test_an_image_of_several_megabytes_arrives_whole(host):
    data = PNG + bytes(2 * 2**20)
    async with host.agent() as agent:
        result = await call(agent, "give", result={"content": [IMAGE | {"data": encoded(data)}]})
    assert result.content.data == data


@pytest.mark.slow
@pytest.mark.parametrize("data", ["", "not base64!"])
async def test_media_that_cannot_be_read_is_reported_and_the_rest_is_kept(hosted, data):
    async with (await hosted("stdio")).agent() as agent:
        run = await run_call(agent, "give", result={"content": [text("Kept."), IMAGE | {"data": data}]})
    assert results_of(run)[0].content.startswith("Kept.\n[Not shown: image/png")
    assert "media_dropped" in [repair.code for repair in run.repairs]


async def test_errors_of_the_tool_and_of_the_protocol_are_untrusted_error_results(host):
    calls = [ToolCall(f"c{flag}", "fail", {"text": "No such row", "in_protocol": flag}) for flag in (False, True)]
    async with host.agent() as agent:
        run = await agent.run("Go.", plugins=[ScriptedModel(calls, "Done.")])
    outcomes = [(each.is_error, each.trusted, "No such row" in each.content) for each in results_of(run)]
    assert outcomes == [(True, False, True)] * 2
