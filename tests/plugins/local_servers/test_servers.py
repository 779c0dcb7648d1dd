"""What the batteries for self-hosted servers ask their servers, and what they do with the answers."""

import asyncio
import json
from dataclasses import dataclass

import pytest

from adk_core import (
    Agent,
    ContextOverflowError,
    Conversation,
    Message,
    OptionsError,
    OverloadedError,
    ProviderError,
    TextDelta,
    ToolCall,
    hookimpl,
)
from adk_core.testing import ScriptedModel, ServerReply
from adk_core.window import tokenizer
from adk_plugins.fallback import Fallback
from tests.fakes import openai_chat
from tests.testing import ollama

WRITTEN_CALL = '<tool_call>\n{"name": "stock", "arguments": {"item": "kettle"}}\n</tool_call>'
CALL = ToolCall("call_1", "stock", {"item": "kettle"})
TOO_LONG = ServerReply({"error": "the input length exceeds the context length"}, status=400)


def props(**capabilities):
    return {"default_generation_settings": {"n_ctx": 6000}, "chat_template_caps": capabilities}


def loaded(*instances):
    return {"models": [{"key": "other"}, {"key": "m", "loaded_instances": instances, "max_context_length": 99_000}]}


# For each battery, the path that it asks and an answer with a window of 6,000 tokens.
ANSWERS = {
    "ollama": ("/api/show", ollama.shown("tools", "thinking", window=6000)),
    "llamacpp": ("/props?model=m", props(supports_tools=True, supports_tool_calls=True)),
    "vllm": ("/v1/models", {"data": [{"id": "base", "max_model_len": 6000}, {"id": "m", "parent": "base"}]}),
    "lmstudio": ("/api/v1/models", loaded({"id": "m", "config": {"context_length": 6000}})),
}
each_battery = pytest.mark.parametrize("battery", ANSWERS)


def stock(item: str) -> str:
    """Look up how many of an item are in stock."""
    return "37 in stock"


@pytest.fixture
async def local(server):
    """`local(battery, *replies)` gives an agent whose server answers with the replies, and then with "Done."."""
    agents = []

    def local(battery, *replies, answer=None, options=None, **arguments):
        path, usual = ANSWERS[battery]
        answer, waiting = usual if answer is None else answer, list(replies)

        def respond(request):
            if request.path == path:
                return answer if isinstance(answer, ServerReply) else ServerReply(answer)
            reply = waiting.pop(0) if waiting else "Done."
            if isinstance(reply, ServerReply):
                return reply
            if battery != "ollama":
                return openai_chat.reply(reply, stream=request.json["stream"])
            parts = ("", reply) if isinstance(reply, ToolCall) else (reply,)
            return ollama.reply(*parts, stream=request.json["stream"], input_tokens=len(request.body) // 4)

        server.respond = respond
        options = {"base_url": server.url, "retry": {"base_delay": 0}, **(options or {})}
        agents.append(Agent(f"{battery}:m", options=options, **arguments))
        return agents[-1]

    yield local
    for agent in agents:
        await agent.aclose()


def chats(server):
    return [each.json for each in server.requests if each.path in ("/api/chat", "/v1/chat/completions")]


def questions(server, battery):
    return [each for each in server.requests if each.path == ANSWERS[battery][0]]


def long_chat(exchanges, words=300):
    pair = lambda n: [Message("user", f"Part {n}: " + "word " * words), Message("assistant", "Noted.")]  # noqa: E731
    return Conversation([entry for n in range(exchanges) for entry in pair(n)])


@each_battery
async def test_an_agent_asks_its_server_once_for_all_runs(battery, local, server):
    agent = local(battery, options={"api_key": "secret-key"})
    await asyncio.gather(*[agent.run("Hi.") for _ in range(3)])
    await agent.run("Hi.", plugins=[hookimpl(specname="on_entry")(lambda: None)], options={"temperature": 0})
    [question] = questions(server, battery)
    assert question.headers["authorization"] == "Bearer secret-key"
    assert (await agent.render(Conversation())).profile.context_window == 6000


@each_battery
async def test_rendering_and_a_scripted_model_ask_nothing_and_teach_nothing(battery, local, server):
    agent = local(battery)
    assert (await agent.render(Conversation([Message("user", "Hi.")]))).body["model"] == "m"
    assert (await agent.run("Hi.", plugins=[ScriptedModel("Scripted.")])).text == "Scripted."
    assert server.requests == []
    await agent.run("Hi.")
    assert len(questions(server, battery)) == 1


@pytest.mark.parametrize("battery", ["ollama", "llamacpp", "vllm"])
@pytest.mark.parametrize(
    "answer",
    [
        ServerReply("Not found", status=404),
        ServerReply("<html>", content_type="text/html"),
        {"data": [7], "model_info": [], "capabilities": 3, "default_generation_settings": {"n_ctx": "many"}},
    ],
)
async def test_a_server_that_gives_no_facts_is_still_used_and_not_asked_again(battery, answer, local, server):
    agent = local(battery, answer=answer)
    assert [(await agent.run("Hi.")).text for _ in range(2)] == ["Done.", "Done."]
    assert len(questions(server, battery)) == 1


@each_battery
async def test_no_request_is_built_without_the_facts_while_the_server_is_loading(battery, local, server):
    agent = local(battery)
    server.add(*[ServerReply({"error": {"message": "Loading model"}}, status=503)] * 4)
    with pytest.raises(OverloadedError, match="Loading model"):
        await agent.run("Hi.")
    assert chats(server) == []
    assert (await agent.run("Hi.")).text == "Done."


async def test_a_fallback_answers_when_the_server_cannot_be_asked(local, server):
    fallback = Fallback(("openai-chat:other", {"base_url": server.url}))
    agent = local("ollama", plugins=[fallback], options={"retry": {"max_attempts": 1}})
    server.add(ServerReply({"error": "busy"}, status=503), openai_chat.reply("From the fallback.", stream=True))
    assert (await agent.run("Hi.")).text == "From the fallback."


async def test_a_model_that_was_missing_is_asked_about_once_it_is_pulled(local, server):
    agent = local("ollama")
    server.add(*[ServerReply({"error": "model 'm' not found"}, status=404)] * 2)
    with pytest.raises(ProviderError, match="not found"):
        await agent.run("Hi.")
    await agent.run("Hi.")
    assert chats(server)[-1]["options"]["num_ctx"] == 6000


@dataclass
class Stock:
    count: int


@each_battery
async def test_one_program_runs_with_tools_typed_output_and_the_portable_options(battery, local, server):
    options = {"max_tokens": 357, "temperature": 0.375, "top_p": 0.625, "stop_sequences": ["THE END"]}
    answer = ToolCall("call_2", "final_answer", {"count": 37})
    agent = local(
        battery, CALL, answer, tools=[stock], output_type=Stock, options=options | {"reasoning_effort": "low"}
    )
    assert (await agent.run("How many?")).output == Stock(37)
    sent = json.dumps(chats(server)[0])
    assert [text for text in ("357", "0.375", "0.625", "THE END", '"low"') if text not in sent] == []
    with pytest.raises(OptionsError, match="web_search cannot be used"):
        await agent.run("How many?", options={"web_search": True})


@each_battery
async def test_calls_and_reasoning_in_the_text_are_parsed_with_no_option(battery, local):
    result = await local(battery, f"<think>Hm.</think>{WRITTEN_CALL}", "<think>So.</think>37.", tools=[stock]).run("?")
    kinds = [type(entry).__name__ for entry in result.conversation.entries]
    assert kinds == ["Message", "Thought", "ToolCall", "ToolResult", "Thought", "Message"]
    assert result.text == "37."


@pytest.mark.parametrize(
    ("battery", "answer", "declares"),
    [
        ("llamacpp", props(supports_tools=True, supports_tool_calls=False), True),
        ("llamacpp", props(supports_tools=False, supports_tool_calls=False), False),
        ("ollama", ollama.shown("tools", template="{{ .Tools }}{{ .Messages }}"), True),
        ("ollama", ollama.shown(), False),
        ("ollama", ollama.shown("tools", template="{{ .Tools }}{{ .Function }}<tool_call>{{ .ToolCalls }}"), False),
        ("ollama", ollama.shown("tools", template="{{ .Tools }}{{ json .Function }}<tool_call>"), True),
    ],
)
async def test_what_a_template_would_drop_is_sent_as_text(battery, answer, declares, local, server):
    async with local(battery, WRITTEN_CALL, "37.", answer=answer, tools=[stock]).stream("How many?") as run:
        assert "".join([event.text async for event in run if isinstance(event, TextDelta)]) == "37."
    body = chats(server)[1]
    *_, call, result = body["messages"]
    assert (call["role"], call["content"].replace(" ", "")) == ("assistant", WRITTEN_CALL.replace(" ", ""))
    assert result["role"] == "user" and "37 in stock" in result["content"]
    assert ("tools" in body, "Look up how many" in body["messages"][0]["content"]) == (declares, not declares)


async def test_vllm_without_a_parser_is_recognised_from_one_rejection(local, server):
    message = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
    agent = local("vllm", ServerReply({"error": {"message": message}}, status=400), WRITTEN_CALL, tools=[stock])
    result = await agent.run("How many?")
    await agent.run("And now?")
    assert ["tools" in body for body in chats(server)] == [True, False, False, False]
    assert result.conversation.entries[1].name == "stock"


@pytest.mark.parametrize("battery", ["llamacpp", "lmstudio"])
async def test_a_tool_is_forced_by_offering_no_other(battery, local):
    def other(): ...

    agent = local(battery, tools=[other, stock], options={"tool_choice": {"name": "stock"}})
    body = (await agent.render(Conversation([Message("user", "Hi.")]))).body
    assert (body["tool_choice"], [tool["function"]["name"] for tool in body["tools"]]) == ("required", ["stock"])


@each_battery
async def test_a_long_chat_is_trimmed_to_the_servers_window_with_no_download(battery, local, server, monkeypatch):
    monkeypatch.setattr(tokenizer, "_encoding", None)
    agent = local(battery, options={"context_window": 600, "context_overflow": "trim"})
    assert "context_trimmed" in [repair.code for repair in (await agent.render(long_chat(40))).repairs]
    agent = local(battery, options={"context_overflow": "trim"})
    await agent.run("Hi.")
    assert 3000 < len(json.dumps((await agent.render(long_chat(40))).body)) < 6000 * 3.5


async def test_a_summary_from_a_local_model_has_no_think_block(local):
    agent = local("ollama", *["<think>Private.</think>A summary."] * 9, options={"context_overflow": "summarise"})
    result = await agent.run("So?", conversation=long_chat(14))
    assert {summary.text for summary in result.conversation.summaries} == {"A summary."}


async def test_lmstudio_is_not_sent_what_it_would_cut(local, server):
    with pytest.raises(ContextOverflowError, match="context of 6000"):
        await local("lmstudio").run("So?", conversation=long_chat(20))
    assert chats(server) == []


async def test_lmstudio_is_asked_again_until_the_model_is_loaded(local, server):
    agent = local("lmstudio")
    server.add(ServerReply(loaded()))
    for _ in range(3):
        await agent.run("Hi.")
    assert len(questions(server, "lmstudio")) == 2


async def test_an_older_lmstudio_is_asked_through_its_older_api(local, server):
    agent = local("lmstudio")
    listing = {"data": [{"id": "m", "type": "llm", "loaded_context_length": 5000}]}
    server.add(ServerReply({"error": "Unexpected endpoint"}), ServerReply(listing))
    await agent.run("Hi.")
    assert (await agent.render(Conversation())).profile.context_window == 5000


def context_sizes(server):
    return [body["options"]["num_ctx"] for body in chats(server)]


async def test_ollamas_context_grows_in_steps_up_to_the_window_and_never_shrinks(local, server):
    agent = local("ollama", answer=ollama.shown(window=20_000), options={"max_tokens": 100})
    for exchanges in (1, 2, 12, 13, 1, 40):
        await agent.run("So?", conversation=long_chat(exchanges))
    assert context_sizes(server) == [4096, 4096, 8192, 8192, 8192, 20_000]
    assert {(body["truncate"], body["shift"]) for body in chats(server)} == {(False, False)}


async def test_ollamas_context_grows_when_the_estimate_was_too_low(local, server):
    agent = local("ollama", *[TOO_LONG] * 3, answer=ollama.shown(window=10_000), options={"max_tokens": 100})
    with pytest.raises(ContextOverflowError):
        await agent.run("Hi.")
    assert context_sizes(server) == [4096, 8192, 10_000]


async def test_a_context_that_the_user_configured_is_respected(local, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "12000")
    await local("ollama", answer=ollama.shown()).run("Hi.")
    await local("ollama", answer=ollama.shown(parameters='num_ctx    9000\nstop "x"')).run("Hi.")
    with pytest.raises(ContextOverflowError):
        await local("ollama", TOO_LONG, answer=ollama.shown(), options={"num_ctx": 2000}).run("Hi.")
    assert context_sizes(server) == [12_000, 9000, 2000]


@pytest.mark.parametrize(
    ("parameters", "arguments", "sent"),
    [
        ("", {"tools": [stock]}, 1),
        ("", {}, None),
        ("top_k    20\nrepeat_penalty    1.05", {"tools": [stock]}, None),
        ("", {"tools": [stock], "options": {"repeat_penalty": 1.2}}, 1.2),
        ("", {"tools": [stock], "options": {"extra_body": {"options": {"repeat_penalty": 1.3}}}}, 1.3),
    ],
)
async def test_ollamas_own_repeat_penalty_is_off_for_calls_unless_someone_chose_it(
    local, server, parameters, arguments, sent
):
    await local("ollama", answer=ollama.shown("tools", parameters=parameters), **arguments).run("Hi.")
    assert chats(server)[-1]["options"].get("repeat_penalty") == sent


async def test_ollama_gets_its_thinking_back(local, server):
    await local("ollama", ollama.reply("", CALL, reasoning="Hm.", stream=True), tools=[stock]).run("How many?")
    assert chats(server)[1]["messages"][1]["thinking"] == "Hm."


async def test_an_effort_is_an_error_for_a_model_that_cannot_think(local):
    with pytest.raises(OptionsError, match="reasoning_effort cannot be used"):
        await local("ollama", answer=ollama.shown(), options={"reasoning_effort": "low"}).run("Hi.")


@each_battery
async def test_embeddings_come_from_the_same_server(battery, local, server):
    reply = ServerReply({"embeddings": [[0.5, 1.0]], "data": [{"index": 0, "embedding": [0.5, 1.0]}]})
    assert (await local(battery, reply).embed(["tea"])).vectors == [[0.5, 1.0]]
    assert server.requests[-1].path == ("/api/embed" if battery == "ollama" else "/v1/embeddings")


class UnsentError(Exception):
    pass


async def first_request(model, **options):
    """Return the first HTTP request of a run, which is not sent."""

    @hookimpl
    def send_request(http_request):
        raise UnsentError(http_request)

    async with Agent(model, plugins=[send_request], options=options) as agent:
        with pytest.raises(UnsentError) as raised:
            await agent.run("Hi.")
    return raised.value.args[0]


@pytest.mark.parametrize(
    ("battery", "variables", "url"),
    [
        ("ollama", {}, "http://127.0.0.1:11434/api/show"),
        ("ollama", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/api/show"),
        ("ollama", {"OLLAMA_HOST": ":9"}, "http://127.0.0.1:9/api/show"),
        ("ollama", {"OLLAMA_HOST": "::"}, "http://[::1]:11434/api/show"),
        ("ollama", {"OLLAMA_HOST": "box.test:9/llm/"}, "http://box.test:9/llm/api/show"),
        ("ollama", {"OLLAMA_HOST": "https://box.test/v1"}, "https://box.test/api/show"),
        ("llamacpp", {"LLAMA_ARG_HOST": "0.0.0.0", "LLAMA_ARG_PORT": "9"}, "http://127.0.0.1:9/props?model=m"),
        (
            "vllm",
            {"VLLM_BASE_URL": "http://box.test/a/v1", "OPENAI_BASE_URL": "http://b"},
            "http://box.test/a/v1/models",
        ),
        ("lmstudio", {}, "http://127.0.0.1:1234/api/v1/models"),
    ],
)
async def test_the_address_and_the_key_come_from_the_servers_own_variables(battery, variables, url, monkeypatch):
    keys = {"ollama": "OLLAMA_API_KEY", "llamacpp": "LLAMA_API_KEY", "vllm": "VLLM_API_KEY", "lmstudio": "LM_API_TOKEN"}
    for name, value in (variables | {keys[battery]: "own", "OPENAI_API_KEY": "other"}).items():
        monkeypatch.setenv(name, value)
    sent = await first_request(f"{battery}:m")
    assert (sent.url, sent.headers["Authorization"]) == (url, "Bearer own")
    assert "Authorization" not in (await first_request(f"{battery}:m", base_url="http://elsewhere.test")).headers


async def test_an_invalid_ollama_host_is_named(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "box:port")
    with pytest.raises(OptionsError, match="OLLAMA_HOST must look like"):
        await first_request("ollama:m")
