"""Embeddings on each wire, and their batches, errors and usage."""

import math
import zlib

import pytest

from adk_core import (
    Agent,
    BudgetError,
    ContextOverflowError,
    OptionsError,
    ProviderError,
    ToolCall,
    ToolContext,
    hookimpl,
)
from adk_core.testing import ScriptedModel, ServerReply
from adk_plugins.budget import Budget, cost

KEY = "key-that-must-stay-secret"
OPENAI = "openai:text-embedding-3-small"


def vector(text):
    return [float(text.split()[-1]), 0.5]


def text_of(each):
    return each["content"]["parts"][0]["text"]


def answer(received):
    """Answer in the form of the API that the path names. OpenAI's vectors come in reverse order."""
    body, path = received.json, received.path
    if path.endswith("/embeddings"):
        data = [{"index": index, "embedding": vector(text)} for index, text in enumerate(body["input"])]
        return ServerReply({"data": data[::-1], "usage": {"prompt_tokens": 3 * len(data)}})
    if path.endswith(":batchEmbedContents"):
        found = [{"values": vector(text_of(each))} for each in body["requests"]]
        return ServerReply({"embeddings": found, "usageMetadata": {"promptTokenCount": 3 * len(found)}})
    if path.endswith(":embedContent"):
        return ServerReply({"embedding": {"values": vector(text_of(body))}, "usageMetadata": {"promptTokenCount": 3}})
    if path.endswith(":predict"):
        found = [{"values": vector(each["content"]), "statistics": {"token_count": 3.0}} for each in body["instances"]]
        return ServerReply({"predictions": [{"embeddings": each} for each in found]})
    if "inputText" in body:
        return ServerReply({"embedding": vector(body["inputText"]), "inputTextTokenCount": 3})
    headers = {"X-Amzn-Bedrock-Input-Token-Count": str(3 * len(body["texts"]))}
    return ServerReply({"embeddings": {"float": list(map(vector, body["texts"]))}}, headers=headers)


@pytest.fixture
def embed(server):
    server.respond = answer

    async def embed(texts, model=OPENAI, options=None, **arguments):
        usual = {"base_url": server.url, "api_key": KEY, "retry": {"base_delay": 0}}
        async with Agent(model, options=usual | (options or {})) as agent:
            return await agent.embed(texts, **arguments)

    return embed


WIRES = [
    (OPENAI, "/embeddings", 1, '"dimensions":2'),
    ("openai-chat:house-model", "/embeddings", 4, '"dimensions":2'),
    ("azure:text-embedding-3-small", "/openai/v1/embeddings", 1, '"dimensions":2'),
    ("gemini:gemini-embedding-001", "/models/gemini-embedding-001:batchEmbedContents", 2, "RETRIEVAL_QUERY"),
    ("gemini:gemini-embedding-2", ":batchEmbedContents", 2, "task: search result | query: text "),
    ("vertex:gemini-embedding-001", ":embedContent", 101, '"autoTruncate":false'),
    ("vertex:text-embedding-005", ":predict", 1, '"task_type":"RETRIEVAL_QUERY"'),
    ("bedrock:amazon.titan-embed-text-v2:0", "/model/amazon.titan-embed-text-v2%3A0/invoke", 101, '"dimensions":2'),
    ("bedrock:cohere.embed-v4:0", "/invoke", 2, '"input_type":"search_query"'),
]


@pytest.mark.parametrize(("model", "path", "requests", "field"), WIRES)
async def test_each_wire_returns_vectors_in_order_from_batches_within_its_limit(
    embed, server, model, path, requests, field
):
    texts = [f"text {number}" for number in range(101)]
    result = await embed(texts, model, purpose="query", dimensions=2)
    assert result.vectors == list(map(vector, texts))
    assert result.usage.input_tokens == 303
    assert {charge.model for charge in result.charges} == {model}
    assert len(server.requests) == requests
    assert server.requests[0].path.endswith(path)
    assert field.encode() in server.requests[0].body


async def test_a_batch_is_also_limited_by_its_size(embed, server):
    await embed(["é" * 100_000 + " 1", "x" * 150_000 + " 2", "short 3"])
    assert sorted(len(each.json["input"]) for each in server.requests) == [1, 2]


async def test_a_transient_failure_is_retried_and_charged_once(embed, server):
    server.add(ServerReply({"error": {"message": "Busy."}}, status=503))
    result = await embed(["text 1"])
    assert (result.vectors, result.usage.input_tokens) == ([[1.0, 0.5]], 3)


async def test_a_silent_server_is_given_up_on(embed, server):
    server.add(ServerReply({"data": []}, stall_at=1))
    with pytest.raises(ProviderError, match="request_timeout"):
        await embed(["text 1"], options={"request_timeout": 0.05, "retry": {"max_attempts": 1}})


@pytest.mark.parametrize("status", [200, 401])
async def test_an_error_does_not_show_the_key(embed, server, status):
    server.add(ServerReply({"error": {"message": f"Wrong key {KEY}."}}, status=status))
    with pytest.raises(ProviderError, match=r"Wrong key \[redacted\]"):
        await embed(["text 1"])


def data(*vectors, indexes=(0, 1)):
    return {"data": [{"index": index, "embedding": each} for index, each in zip(indexes, vectors, strict=False)]}


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (data([1.0]), "1 vectors for 2 texts"),
        (data([1.0], [2.0], indexes=(1, 1)), "each index must occur once"),
        (data([1.0], [2.0], indexes=(1, 2)), "each index must occur once"),
        (data([1.0], [None]), "finite numbers"),
        (data([1.0], ["NaN"]), "finite numbers"),
        (data([1.0], [math.nan]), "JSON|finite numbers"),
        (data([1.0], []), "finite numbers"),
        (data([1.0], "AACAPw=="), "finite numbers"),
        (data([1.0], [1.0, 2.0]), "lengths"),
        ({"data": 7}, "expected form"),
        ({"choices": []}, "expected form"),
    ],
)
async def test_a_bad_reply_is_an_error(embed, server, reply, problem):
    server.add(ServerReply(reply))
    with pytest.raises(ProviderError, match=problem):
        await embed(["text 1", "text 2"], options={"retry": {"max_attempts": 1}})


async def test_a_server_that_ignores_the_dimensions_is_an_error(embed):
    with pytest.raises(ProviderError, match=r"lengths \[2\], not 8"):
        await embed(["text 1"], dimensions=8)


async def test_usage_that_is_not_reported_is_estimated(embed, server):
    server.add(ServerReply(data([1.0])))
    (charge,) = (await embed(["text 1"])).charges
    assert charge.is_estimate and charge.usage.input_tokens > 0


async def test_a_lone_surrogate_is_replaced_and_reported(embed):
    result = await embed(["\ud83d 1"])
    assert [repair.code for repair in result.repairs] == ["surrogate_replaced"]


@pytest.mark.parametrize(
    ("texts", "arguments", "problem"),
    [
        ([], {}, "at least one"),
        ("text", {}, "list of strings"),
        (["text 1", " "], {}, r"texts\[1\]` is empty"),
        ([7], {}, r"texts\[0\]` must be a string"),
        (["text 1"], {"purpose": "search"}, "purpose"),
        (["text 1"], {"dimensions": 0}, "dimensions"),
        (["text 1"], {"model": "anthropic:claude-sonnet-5-6"}, "'anthropic' has no embeddings"),
        (["text 1"], {"model": "bedrock:amazon.nova-2-lite-v1:0"}, "'bedrock' has no embeddings"),
    ],
)
async def test_bad_input_is_named_before_anything_is_sent(embed, server, texts, arguments, problem):
    with pytest.raises(OptionsError, match=problem):
        await embed(texts, **arguments)
    assert not server.requests


async def test_a_plugin_can_embed_for_any_battery_and_is_checked_too(embed):
    class Lengths:
        @hookimpl
        def embed(self, texts):
            return [[len(text)] if text != "bad" else [math.nan] for text in texts]

    assert (await embed(["abc"], "anthropic:any", plugins=[Lengths()])).vectors == [[3.0]]
    with pytest.raises(ProviderError, match="finite"):
        await embed(["bad"], "anthropic:any", plugins=[Lengths()])


def searching_agent(server, *plugins, count=1, options=None):
    server.respond = answer

    async def search(context: ToolContext) -> str:
        """Search."""
        texts = [f"text {number}" for number in range(count)]
        return str(len(await context.request.embed(texts, model=OPENAI, options=options)))

    model = ScriptedModel(ToolCall("c1", "search", {}), "Done.")
    own = {"base_url": server.url, "api_key": KEY, "extra_body": {"user": "chat"}}
    return Agent(
        "openai:gpt-6.1-sol" if options is None else "anthropic:claude-sonnet-5-6",
        tools=[search],
        options=own,
        plugins=[*plugins, model],
    )


async def test_embeddings_in_a_run_count_in_its_usage_and_have_a_price(server):
    async with searching_agent(server, Budget(dollars=1), count=2) as agent:
        result = await agent.run("Go.")
    charges = [charge for charge in result.charges if charge.model == OPENAI]
    assert [charge.usage.input_tokens for charge in charges] == [6]
    assert result.usage.input_tokens >= 6
    assert cost(charges) > 0
    assert "user" not in server.requests[0].json


async def test_another_batterys_model_gets_none_of_the_runs_keys(server):
    async with searching_agent(server, options={"base_url": server.url}) as agent:
        await agent.run("Go.")
    assert KEY not in str(server.requests[0].headers)


async def test_a_spent_budget_stops_the_remaining_batches(server):
    options = {"base_url": server.url, "profile": {"embedding_batch_size": 10}}
    async with searching_agent(server, Budget(tokens=100), count=1000, options=options) as agent:
        with pytest.raises(BudgetError):
            await agent.run("Go.")
    assert 4 <= len(server.requests) < 10


LONG = "word " * 3000 + "1"


@pytest.mark.parametrize("model", [model for model, *_ in WIRES if "gemini" not in model])
async def test_a_count_far_below_the_words_is_reported_once(embed, model, caplog):
    result = await embed([LONG] * 40, model)
    assert [repair.code for repair in result.repairs] == ["input_undercounted"]
    assert caplog.text.count("only a part of a text") == 1


@pytest.mark.parametrize("model", ["openai-chat:nomic-embed-text:latest", "gemini:gemini-embedding-2"])
@pytest.mark.parametrize("text", [LONG, "東京は晴れです。" * 500 + " 1"], ids=["English", "Japanese"])
async def test_a_low_count_from_a_server_that_cuts_is_an_error(embed, server, model, text):
    with pytest.raises(ContextOverflowError, match="counted 3 input tokens"):
        await embed([text], model)


async def test_a_text_that_the_server_would_cut_is_not_sent(embed, server):
    server.respond = lambda received: pytest.fail("The text was sent.")
    with pytest.raises(ContextOverflowError, match=r"about 300\d words.*at most 2048 tokens"):
        await embed(["short 1", LONG], "gemini:gemini-embedding-001")


async def test_a_long_text_that_is_counted_in_full_has_no_repair(embed, server):
    server.respond = lambda _: ServerReply({"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 3001}})
    assert (await embed([LONG], "openai-chat:nomic-embed-text:latest")).repairs == ()


async def test_a_user_may_ask_the_server_to_cut(embed):
    options = {"extra_body": {"truncate": True}}
    assert (await embed([LONG], "openai-chat:nomic-embed-text:latest", options)).repairs == ()


def cutting_server(window, *, counts=False, rejects=False):
    """Return a server at which each character is a token, and only the first `window` of them are read."""

    def respond(received):
        body = received.json
        texts = body.get("input") or list(map(text_of, body["requests"]))
        if rejects and max(map(len, texts)) > window:
            return ServerReply({"error": {"message": "That is too much."}}, status=400)
        vectors = [[1.0, zlib.crc32(text[:window].encode()) / 2**32] for text in texts]
        tokens = counts * sum(len(text[:window]) for text in texts)
        if "input" in body:
            return ServerReply({"data": [{"embedding": each} for each in vectors], "usage": {"prompt_tokens": tokens}})
        return ServerReply({"embeddings": [{"values": each} for each in vectors]})

    return respond


SERVERS_THAT_CUT = [
    ("gemini:gemini-embedding-001", 2048, False),
    ("lmstudio:text-embedding-nomic", 512, False),
    ("openai-chat:all-minilm:latest", 256, True),
]


@hookimpl
def query_server():
    return {}


@pytest.mark.parametrize(("model", "window", "counts"), SERVERS_THAT_CUT)
async def test_a_text_that_is_one_token_too_long_is_an_error(server, model, window, counts):
    server.respond = cutting_server(window, counts=counts)
    async with Agent(model, options={"base_url": server.url, "api_key": KEY}, plugins=[query_server]) as agent:
        assert len((await agent.embed(["short", "a" * (window - 1)])).vectors) == 2
        with pytest.raises(ContextOverflowError, match=f"{window + 1:,} characters fills the window"):
            await agent.embed(["short", "a" * (window - 1), "b" * (window + 1)])


async def test_only_texts_that_might_fill_the_window_are_embedded_again_and_charged(embed, server):
    server.respond = cutting_server(8000)
    result = await embed(["short", "a" * 2000, "b" * 3000], "gemini:gemini-embedding-001")
    assert [[text_of(each)[0] for each in sent.json["requests"]] for sent in server.requests] == [[*"sab"], ["b"]]
    assert len(result.charges) == 2


async def test_a_count_below_the_window_needs_no_second_request(embed, server):
    await embed(["a" * 3000 + " 1"], "gemini:gemini-embedding-001")
    assert len(server.requests) == 1


async def test_a_server_that_rejects_the_longer_text_has_read_the_original(embed, server):
    server.respond = cutting_server(256, rejects=True)
    assert len((await embed(["a" * 256], "openai-chat:all-minilm:latest")).vectors) == 1


async def test_a_server_that_was_told_not_to_cut_is_not_probed(embed, server):
    server.respond = lambda _: ServerReply({"embedding": {"values": [1.0]}})
    await embed(["a" * 3000], "vertex:gemini-embedding-001")
    assert len(server.requests) == 1
