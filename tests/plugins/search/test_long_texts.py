"""Records and queries that are too long for the embedding model."""

import pytest

from adk_core import ContextOverflowError
from adk_core.testing import ServerReply
from adk_plugins._search.embedder import EmbeddingClient


def answer_as_ollama(received):
    texts = received.json.get("input")
    if texts is None:
        return ServerReply({})
    if max(map(len, texts)) > 100:
        return ServerReply({"error": "the input length exceeds the context length"}, status=400)
    return ServerReply({"embeddings": [[text.count("ferry"), text.count("ticket")] for text in texts]})


async def test_all_of_a_text_that_is_too_long_counts_in_its_vector(server):
    server.respond = answer_as_ollama
    client = EmbeddingClient("ollama:all-minilm", {"base_url": server.url})
    vectors = await client.embed(["ferry", f"ferry {'and so on ' * 30} ticket", "ticket"], "document", None)
    assert (vectors[0], vectors[2]) == ([1, 0], [0, 1])
    assert vectors[1] == pytest.approx([0.5**0.5] * 2)


async def test_an_embedder_that_rejects_even_a_short_text_is_an_error():
    def embedder(texts):
        raise ContextOverflowError("Too long.")

    with pytest.raises(ContextOverflowError):
        await EmbeddingClient(embedder, None).embed(["word " * 50] * 4, "document", None)
