"""Asks Ollama's `/api/embed` for embeddings."""

from collections.abc import Mapping, Sequence

from adk_core import Json, Request, hookimpl
from adk_core.battery import finish_request, options_that_are_set, send_embedding_request, usage_number


@hookimpl
async def embed(request: Request, texts: Sequence[str]) -> Sequence[Sequence[float]]:
    # By default Ollama embeds only the start of a text that is too long.
    body: Json = {"model": request.model, "input": list(texts), "truncate": False}
    body |= options_that_are_set(request, ("keep_alive",))
    if request.options.num_ctx:
        body["options"] = {"num_ctx": request.options.num_ctx}
    if request.embedding and request.embedding.dimensions:
        body["dimensions"] = request.embedding.dimensions
    return await send_embedding_request(request, finish_request(request, body).body, _read, forbids_cutting=True)


def _read(response: Json, _: Mapping[str, str]) -> tuple[Sequence[Sequence[float]], int]:
    return response["embeddings"], usage_number(response, "prompt_eval_count")
