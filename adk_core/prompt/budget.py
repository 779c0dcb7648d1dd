"""The token budget."""

from collections.abc import Sequence

from adk_core.conversation import Entry
from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request


@hookimpl
async def fit_context(request: Request, entries: Sequence[Entry]) -> Sequence[Entry]:
    return entries
