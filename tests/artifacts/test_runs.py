import asyncio
import json
import re

import pytest

from adk_core import (
    Agent,
    Artifact,
    Conversation,
    DiskSpool,
    MemorySpool,
    Message,
    OptionsError,
    Retrievable,
    ToolCall,
    ToolResult,
    hookimpl,
    tool,
)
from adk_core.builtin.artifacts.query_tools import ARTIFACT_TOOL_NAMES
from adk_core.testing import ScriptedModel
from tests.artifacts.asking import ask, holding
from tests.fakes import Signed, codes
from tests.histories import picture

LOG = "".join(f"{n} {'the valve is stuck' if n == 73_214 else 'all is well'}\n" for n in range(1, 100_001))


@tool
async def fetch() -> str:
    """Fetch the log."""
    return LOG


def id_in(body):
    return re.search(r"the artifact (\w+)", json.dumps(body))[1]


async def run_giving(content, chat=None, **options):
    model = ScriptedModel(ToolCall("c", "give", {}), "Done.")
    give = tool(lambda: ToolResult("c", content), name="give")
    return await Agent("openai:m", tools=[give], plugins=[model], options=options).run("Go.", conversation=chat)


@pytest.mark.slow
@pytest.mark.parametrize("on_disk", [False, True])
async def test_a_model_finds_one_line_in_100000_after_a_save_and_load(connect, server, fake, on_disk, tmp_path):
    def agent():
        return connect(fake, tools=[fetch], options={"spool_store": DiskSpool(tmp_path)} if on_disk else {})

    server.add(fake.reply(ToolCall("c1", "fetch", {})), fake.reply("I have it."))
    stored = (await agent().run("Get the log.")).conversation.to_json()
    assert (len(stored) < 10_000) == on_disk
    search = ToolCall("c2", "artifact_grep", {"artifact": id_in(server.requests[-1].json), "pattern": "valve.*stuck"})
    server.add(fake.reply(search), fake.reply("Found."))
    await agent().run("What is stuck?", conversation=Conversation.from_json(stored))
    assert "73214: 73214 the valve is stuck" in fake.exchanges(server.requests[-1].json)[-1][3]
    assert all(len(sent.body) < 40_000 and not fake.problems(sent.json) for sent in server.requests)


async def test_reasoning_is_replayed_when_the_artifact_tools_appear(connect, server, fake):
    for number in range(2):
        server.add(fake.reply(Signed(f"secret{number}AA", "Hm."), ToolCall(f"c{number}", "fetch", {})))
    server.add(fake.reply("Done."), fake.reply("Again."))
    agent, chat = connect(fake, tools=[fetch], options={"profile": {"caching": "none"}}), Conversation()
    results = [await agent.run(prompt, conversation=chat) for prompt in ("Go.", "More.")]
    assert b"artifact_grep" not in server.requests[0].body and b"artifact_grep" in server.requests[1].body
    assert all(b"secret0AA" in sent.body and b"secret1AA" in sent.body for sent in server.requests[2:])
    assert not [repair for result in results for repair in result.repairs if "reasoning" in repair.code]


async def test_the_tools_are_the_same_for_any_artifact_and_need_no_repair(connect, fake):
    rendered = [await connect(fake).render(holding(Artifact.from_text(text))) for text in ("text", '{"a": 1}')]
    first, second = (each.body.get("tools") or each.body["toolConfig"] for each in rendered)
    assert first == second and all(name in json.dumps(first) for name in ARTIFACT_TOOL_NAMES)
    assert not codes(rendered[0].repairs)


@pytest.mark.parametrize("trusted", [False, True])
async def test_output_keeps_the_trust_of_its_source_and_is_not_spooled_again(trusted):
    result = await ask(holding(LOG, trusted=trusted), "read", options={"spool_threshold": 10})
    assert result.trusted == trusted and result.content.startswith("1: 1 all is well")


async def test_a_conversation_cannot_read_the_artifacts_of_another_in_the_same_spool(tmp_path):
    options = {"spool_store": DiskSpool(tmp_path)}
    theirs = (await run_giving(LOG, **options)).conversation.entries[2].content
    result = await ask("mine", "read", artifact=theirs.id, options=options)
    assert result.is_error and "no artifact" in result.content


async def test_a_body_in_the_conversation_is_read_whatever_the_spool():
    class Empty(MemorySpool):
        async def read(self, artifact, offset, size):
            return b""

    assert (await ask("inline", "read", options={"spool_store": Empty()})).content == "1: inline"


async def test_a_spool_of_the_users_may_give_short_reads():
    class Trickle(MemorySpool):
        async def read(self, artifact, offset, size):
            return "é\r\n😀".encode()[offset : offset + 1]

    chat = holding(Artifact(id="it", size=8, lines=2, kind="text"))
    assert (await ask(chat, "read", options={"spool_store": Trickle()})).content == "1: é\n2: 😀"


@pytest.mark.parametrize("size", [60, 101])
async def test_texts_that_are_too_much_together_become_one_artifact(size):
    texts = [str(number % 10) * size for number in range(30)]
    result = await run_giving([picture(), *texts], spool_threshold=100)
    media, artifact = result.conversation.entries[2].content
    assert media.kind == "image" and artifact.data.decode() == "\n".join(texts)
    assert "texts_joined" in [repair.code for repair in result.repairs]


async def test_only_the_large_text_of_a_result_is_spooled():
    small, large = (await run_giving(["x" * 100, "y" * 101], spool_threshold=100)).conversation.entries[2].content
    assert small == "x" * 100 and large.size == 101


async def test_a_result_is_kept_when_the_spool_fails():
    class Broken(MemorySpool):
        async def put(self, artifact):
            raise RuntimeError("a secret")

    result = await run_giving(LOG, spool_store=Broken())
    assert result.conversation.entries[2].content.data.decode() == LOG
    [repair] = result.repairs
    assert repair.code == "spool_failed" and "RuntimeError" in repair.detail and "secret" not in repair.detail


async def test_a_result_is_kept_when_the_run_is_cancelled_while_spooling():
    class Stuck(MemorySpool):
        async def put(self, artifact):
            running.cancel()
            await asyncio.Event().wait()

    chat = Conversation()
    running = asyncio.create_task(run_giving(LOG, chat, spool_store=Stuck()))
    with pytest.raises(asyncio.CancelledError):
        await running
    assert chat.entries[-1].content.data.decode() == LOG


@pytest.mark.parametrize("kept", [set(), {"artifact_json"}, {"artifact_read", "artifact_markdown"}])
async def test_a_handle_names_only_tools_that_are_offered_and_suit_it(kept):
    @hookimpl
    def filter_forged_tools(tools):
        return [each for each in tools if each.name in kept]

    body = (await Agent("openai:m", plugins=[filter_forged_tools]).render(holding('{"a":\n1}'))).body
    handle = json.dumps(body["input"])
    assert "it (json, 8 bytes, 2 lines)" in handle
    assert {name for name in ARTIFACT_TOOL_NAMES if name in handle} == kept - {"artifact_markdown"}
    assert {each["name"] for each in body.get("tools", [])} == kept


async def test_a_tool_of_the_users_keeps_its_name_and_is_spooled():
    model = ScriptedModel(ToolCall("c", "artifact_read", {}), "Done.")
    result = await Agent("openai:m", tools=[tool(lambda: LOG, name="artifact_read")], plugins=[model]).run("Go.")
    assert isinstance(result.conversation.entries[2].content, Artifact)
    assert sorted(model.calls[1].tools) == sorted(ARTIFACT_TOOL_NAMES)


@pytest.mark.parametrize("tier", ["first-party", "third-party-public"])
async def test_a_large_retrievable_has_a_handle_that_holds_after_a_save_and_load(connect, fake, tier):
    chat = Conversation([Message("user", "Look.")], retrievables=[Retrievable(LOG, trust_tier=tier)])
    body, stored = (await connect(fake).render(chat)).body, chat.to_json()
    assert len(json.dumps(body)) < 10_000
    del chat
    result = await ask(Conversation.from_json(stored), "grep", artifact=id_in(body), pattern="stuck")
    assert result.content.startswith("73214: ") and result.trusted == (tier == "first-party")


async def test_a_retrievable_that_is_not_rendered_brings_no_tools():
    chat = Conversation([Message("user", "Look.")], retrievables=[Retrievable(LOG)])
    assert "tools" not in (await Agent("openai:m", options={"bucket_order": ["timeline"]}).render(chat)).body


async def test_forcing_an_artifact_tool_warns_or_when_strict_raises(connect, fake, caplog):
    agent = connect(fake, options={"tool_choice": {"name": "artifact_grep"}})
    forced, free = [(await each.render(holding("text"))).body for each in (agent, connect(fake))]
    assert json.dumps(forced).count("artifact_grep") == json.dumps(free).count("artifact_grep") + 1
    assert "tool_choice forces 'artifact_grep'" in caplog.text
    early = await agent.render(Conversation([Message("user", "Hi.")]))
    assert "tool_choice_dropped" in [repair.code for repair in early.repairs]
    with pytest.raises(OptionsError, match="strict_tool_choice"):
        await agent.render(holding("text"), options={"strict_tool_choice": True})
