"""Calls the model or function that turns texts into vectors, and recognises it again later.

A name does not identify an embedder: a function can be rewritten, and a local server can load other weights. An
embedder is therefore known by its name together with the vector that it returns for a fixed text, its probe.
"""

import hashlib
import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import anyio

from adk_core import Agent, ContextOverflowError, OptionsError, PluginError, Request
from adk_plugins._search.backend import Backend, Vector

Embedder: TypeAlias = str | Callable[[list[str]], Any]
PROBE = "The ferry to the island leaves at nine, and a ticket costs 4 euros."
_PROBE_TOLERANCE = 0.05  # Hosted models do not return exactly the same numbers each time.
_SHORTEST_SPLIT = 32  # If a text of this many characters is too long for the model, something else is wrong.


class EmbeddingClient:
    """Returns unit vectors from one embedder."""

    def __init__(self, embedder: Embedder, options: Mapping[str, Any] | None) -> None:
        if isinstance(embedder, str) and ":" in embedder:
            self._name = embedder
        elif callable(embedder):
            self._name = getattr(embedder, "__name__", type(embedder).__name__)
        else:
            given = "a string without a colon" if isinstance(embedder, str) else type(embedder).__name__
            raise OptionsError(
                "`embedder` must be a model such as 'openai:text-embedding-3-small', "
                f"or a function from texts to vectors, not {given}."
            )
        self._embedder = embedder
        self._options = options
        self._identities: dict[object, tuple[bytes, int]] = {}

    async def identify(self, backend: Backend, request: Request | None) -> bytes:
        """Return the key under which this embedder's vectors are stored."""
        address = self._address(request)
        if address not in self._identities:
            [probe] = await self.embed([PROBE], "document", request)
            key = await self._find(backend, probe)
            if key is None:
                stored = json.dumps(probe)
                key = hashlib.sha256((self._name + stored).encode()).digest()[:8]
                await backend.add_embedder(key, self._name, stored)
                key = await self._find(backend, probe) or key  # Another process may have been first.
            self._identities[address] = key, len(probe)
        return self._identities[address][0]

    def _address(self, request: Request | None) -> object:
        """Return what tells servers apart. A model without options of its own may use the address of the run."""
        if request is None or self._options is not None or not self._name.startswith(f"{request.battery}:"):
            return None
        return request.options.base_url

    async def _find(self, backend: Backend, probe: Vector) -> bytes | None:
        for key, stored in await backend.read_embedders(self._name):
            known = json.loads(stored)
            if len(known) == len(probe) and math.dist(known, probe) <= _PROBE_TOLERANCE:
                return key
        return None

    async def embed(
        self, texts: list[str], purpose: Literal["document", "query"], request: Request | None
    ) -> list[Vector]:
        """Return a unit vector for each text. In a run, a model's tokens count in the run's usage and budget.

        A text that is too long for the model gets the mean of the vectors of its halves, so that all of it counts.
        """
        try:
            return await self._embed_whole(texts, purpose, request)
        except ContextOverflowError:
            if len(texts) == 1 and len(texts[0]) <= _SHORTEST_SPLIT:
                raise
        if len(texts) > 1:  # The error does not say which text is too long.
            middle = len(texts) // 2
            first = await self.embed(texts[:middle], purpose, request)
            return first + await self.embed(texts[middle:], purpose, request)
        halves = await self.embed(_split_text(texts[0]), purpose, request)
        return [_normalize([sum(numbers) for numbers in zip(*halves, strict=True)])]

    async def _embed_whole(
        self, texts: list[str], purpose: Literal["document", "query"], request: Request | None
    ) -> list[Vector]:
        result = await self._call(texts, purpose, request)
        try:
            vectors = [_normalize([float(number) for number in vector]) for vector in result]
        except (TypeError, ValueError) as error:
            raise PluginError(f"The embedder {self._name} must return a list of finite numbers per text.") from error
        if len(vectors) != len(texts):
            raise PluginError(f"The embedder {self._name} returned {len(vectors)} vectors for {len(texts)} texts.")
        lengths = {len(vector) for vector in vectors}
        if known := self._identities.get(self._address(request)):
            lengths.add(known[1])
        if len(lengths) > 1:
            self._identities.clear()  # If the model was changed, the next search recognises the new one.
            raise PluginError(f"The embedder {self._name} must return vectors of one length, not {sorted(lengths)}.")
        return vectors

    async def _call(self, texts: list[str], purpose: Literal["document", "query"], request: Request | None) -> Any:
        embedder = self._embedder
        if not isinstance(embedder, str):
            result = await anyio.to_thread.run_sync(lambda: _exhaust(embedder(texts)))
            return await result if inspect.isawaitable(result) else result
        if request is not None:
            return await request.embed(texts, model=embedder, options=self._options, purpose=purpose)
        async with Agent(embedder, options=self._options) as agent:
            return (await agent.embed(texts, purpose=purpose)).vectors


def _split_text(text: str) -> list[str]:
    """Return the halves of `text` that are not blank. They meet at a space if one is near the middle."""
    middle = len(text) // 2
    space = text.rfind(" ", middle // 2, middle + 1)
    at = space if space > 0 else middle
    return [half for half in (text[:at], text[at:]) if half.strip()]


def _exhaust(result: Any) -> Any:
    """Return a generator's items as a list, so that its work is done in the calling thread."""
    return list(result) if inspect.isgenerator(result) else result


def _normalize(vector: Sequence[float]) -> Vector:
    length = math.hypot(*vector)
    if not vector or not math.isfinite(length):
        raise ValueError("A vector is empty or not finite.")
    return [number / length for number in vector] if length else vector
