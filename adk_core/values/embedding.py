"""The settings and the result of a request for embeddings."""

from typing import Literal

import attrs

from adk_core.conversation import Charge, Usage
from adk_core.values.results import Repair

Purpose = Literal["document", "query"]


@attrs.frozen(kw_only=True)
class EmbeddingSettings:
    """What is asked of the hook `embed`, which finds it in `request.embedding`.

    `purpose` says whether the texts will be searched, or searched with. Some models embed the two differently.
    `dimensions` is the length of each vector, or `None` for the model's own.
    """

    purpose: Purpose = "document"
    dimensions: int | None = None


@attrs.frozen(kw_only=True)
class EmbeddingResult:
    """The result of `Agent.embed`. `vectors` has one vector for each text, in the order of the texts."""

    vectors: list[list[float]] = attrs.field(repr=False)
    usage: Usage
    """The tokens of all requests together."""
    charges: tuple[Charge, ...]
    """The usage of each request, from which the cost can be computed."""
    repairs: tuple[Repair, ...]
    """The changes that were made to the requests."""
