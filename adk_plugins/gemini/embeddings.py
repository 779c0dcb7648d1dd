"""Embeds texts with the Gemini API or Vertex AI. The profile's `embedding_api` names the method that a model has.

Vertex AI is told to reject a text that is too long, because by default it cuts the text without an error.
"""

from collections.abc import Mapping, Sequence

from adk_core import EmbeddingSettings, Json, Request, hookimpl
from adk_core.battery import finish_request, send_embedding_request, usage_number
from adk_plugins.gemini.http import resource_name

_TASKS = {"document": "RETRIEVAL_DOCUMENT", "query": "RETRIEVAL_QUERY"}
_Reply = tuple[list[list[float]], int]


@hookimpl
async def embed(request: Request, texts: Sequence[str]) -> Sequence[Sequence[float]]:
    settings = request.embedding or EmbeddingSettings()
    task = {} if request.profile.embedding_prefixes else {"taskType": _TASKS[settings.purpose]}
    size = {"outputDimensionality": settings.dimensions} if settings.dimensions else {}
    contents = [{"content": {"parts": [{"text": text}]}} for text in texts]
    bodies: list[Json]
    match request.profile.embedding_api:
        case "predict":
            instances = [{"content": text, "task_type": _TASKS[settings.purpose]} for text in texts]
            bodies, read = [{"instances": instances, "parameters": {"autoTruncate": False, **size}}], _read_predictions
        case "embedContent":
            config = {"embedContentConfig": {**task, "autoTruncate": False, **size}}
            bodies, read = [content | config for content in contents], _read_one
        case _:
            model = resource_name(request.model)
            requests = [{"model": model, **content, **task, **size} for content in contents]
            bodies, read = [{"requests": requests}], _read_batch
    vectors: list[Sequence[float]] = []
    forbids_cutting = read is not _read_batch
    for body in bodies:
        finished = finish_request(request, body).body
        vectors += await send_embedding_request(request, finished, read, forbids_cutting=forbids_cutting)
    return vectors


def _read_batch(response: Json, _: Mapping[str, str]) -> _Reply:
    vectors = [each["values"] for each in response["embeddings"]]
    return vectors, usage_number(response, "usageMetadata", "promptTokenCount")


def _read_one(response: Json, _: Mapping[str, str]) -> _Reply:
    return [response["embedding"]["values"]], usage_number(response, "usageMetadata", "promptTokenCount")


def _read_predictions(response: Json, _: Mapping[str, str]) -> _Reply:
    embeddings = [each["embeddings"] for each in response["predictions"]]
    tokens = sum(int(each.get("statistics", {}).get("token_count", 0)) for each in embeddings)
    return [each["values"] for each in embeddings], tokens
