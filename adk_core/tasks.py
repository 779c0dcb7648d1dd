"""Async plumbing."""

import asyncio
import inspect
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio

_T = TypeVar("_T")


async def resolved(value: Any) -> Any:
    """The result of a user's function, which may have been sync or async."""
    return await value if inspect.isawaitable(value) else value


async def wait_out(task: "asyncio.Future[_T]") -> None:
    """Wait until `task` is done even if we are cancelled meanwhile; the cancellation then goes on."""
    cancelled = None
    while not task.done():
        with anyio.CancelScope(shield=True):
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancelled = error
    if not task.cancelled():
        task.exception()  # Whoever wants it asks the task; asyncio need not log it as forgotten.
    if cancelled:
        raise cancelled


async def to_the_end(work: Coroutine[Any, Any, _T]) -> _T:
    """Do `work` whole: a cancellation waits for it."""
    task = asyncio.create_task(work)
    await wait_out(task)
    return task.result()
