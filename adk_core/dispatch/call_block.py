"""The switch that forbids real model calls in the whole process, for tests.

A call is real once it has passed every plugin: it reaches the network, or a battery that runs its model itself. So a
`ScriptedModel`, a replay and a test's own override of `send_request` still answer.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from adk_core._util.tasks import maybe_await
from adk_core.dispatch.implementations import Implementation
from adk_core.dispatch.specs import SPECS
from adk_core.errors import OptionsError
from adk_core.values.request import Request
from adk_core.values.state_keys import CHAINS

_VARIABLE = "ADK_BLOCK_MODEL_CALLS"

# The errors raised under each open block, by the list's `id`. This is no context variable, because a block must also
# reach threads and event loops that were started before it.
_blocks: dict[int, list["ModelCallBlockedError"]] = {}


class ModelCallBlockedError(OptionsError):
    """A real model was about to be called under `block_model_calls`. Nothing was sent."""


@contextlib.contextmanager
def block_model_calls() -> Iterator[None]:
    """Make every real model call raise `ModelCallBlockedError`, in this process and in those that it starts.

    If the code inside catches such an error, the error is raised again when the block ends. Embeddings and models in
    the process are blocked too, but an override of `send_request` may still answer. Setting the environment variable
    `ADK_BLOCK_MODEL_CALLS=1` blocks the calls of a whole program.
    """
    blocked: list[ModelCallBlockedError] = []
    _blocks[id(blocked)] = blocked
    sets_variable = not os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = "1"
    try:
        yield
    except Exception as error:
        if blocked and error not in blocked:
            error.add_note(f"Before this error: {blocked[0]}")
        raise
    finally:
        del _blocks[id(blocked)]
        if sets_variable:
            os.environ.pop(_VARIABLE, None)
    if blocked:
        raise ModelCallBlockedError(f"{blocked[0]} The code that made the call caught this error.") from blocked[0]


def model_calls_are_blocked() -> bool:
    """Return whether a test has forbidden real model calls. A battery can then skip costly work, such as a download."""
    return bool(_blocks or os.environ.get(_VARIABLE))


def raise_if_blocked(request: Request) -> None:
    """Raise `ModelCallBlockedError` if real model calls are forbidden."""
    if model_calls_are_blocked():
        error = ModelCallBlockedError(
            f"A real call to {request.battery}:{request.model} is blocked. "
            "Give its agent a ScriptedModel or a Recording to replay."
        )
        for blocked in list(_blocks.values()):
            blocked.append(error)
        raise error


def raise_if_blocked_and_sent(request: Request) -> None:
    """Do what `raise_if_blocked` does, unless an override of `send_request` may still answer in the server's place."""
    if "send_request" not in CHAINS.of(request).hooks_needing_timeouts:
        raise_if_blocked(request)


# The hooks in which a battery may run a model itself, and the check for each. Most batteries embed over HTTP.
BATTERY_CHECKS = {"open_reply": raise_if_blocked, "embed": raise_if_blocked_and_sent}


def add_block_check(hook: str, implementation: Implementation) -> Implementation:
    """Return a battery's `implementation` with the check of `BATTERY_CHECKS` in front, unless it wraps the rest."""
    if implementation.is_wrapper or "proceed" in implementation.wants:
        return implementation
    names = ("request", *SPECS[hook].arguments)

    async def checked(*args: Any, **arguments: Any) -> Any:
        offered = dict(zip(names, args, strict=False)) | arguments
        BATTERY_CHECKS[hook](offered["request"])
        return await maybe_await(implementation.function(**{name: offered[name] for name in implementation.wants}))

    return implementation._replace(function=checked, wants=names)
