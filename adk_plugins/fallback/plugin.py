"""The `Fallback` plugin, which decides when to give up on a model and which model to ask next.

A model is never replaced once part of its response has been delivered to the caller.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from adk_core import (
    Generation,
    NetworkError,
    NoAnswerError,
    Options,
    OptionsError,
    OverloadedError,
    Proceed,
    ProviderError,
    QuotaError,
    RateLimitError,
    Request,
    StreamError,
    hookimpl,
)
from adk_core.battery import Battery
from adk_plugins.fallback.targets import parse_target

_Options = Options | Mapping[str, Any]
_UNAVAILABLE = (RateLimitError, QuotaError, OverloadedError, NetworkError, StreamError, NoAnswerError)


class Fallback:
    """Tries `models` in order when a model is rate-limited, out of quota, overloaded or unreachable.

    Each model is `"battery:model-id"`, or a pair of such a name and its options. A run stays with the model that
    answered last. `batteries` adds batteries that are not installed, as it does for `Agent`.

    Unless a model sets them itself, it inherits the agent's portable options and these: `context_overflow`,
    `context_window`, `token_encoding`, `restart_steps`, `thought_surfacing`, `unsupported_media`, `stash_keys`,
    `spool_store`, `spool_threshold`, `clear_results`, `self_identity`, `former_identities`, `bucket_order`,
    `tool_choice` and `strict_tool_choice`.

    If every model fails, the last error is raised, and its message lists all the failures. List this plugin after
    any plugin whose `call_model` changes the model or the options. Several agents can share one instance.
    """

    def __init__(self, *models: str | tuple[str, _Options], batteries: Mapping[str, Battery] | None = None) -> None:
        if not models:
            raise OptionsError("Fallback needs at least one model.")
        self._targets = [parse_target(model, batteries) for model in models]

    def __repr__(self) -> str:
        return f"<Fallback to {', '.join(model for model, _ in self._targets)}>"

    @hookimpl(inherit=False)
    async def call_model(self, request: Request, proceed: Proceed, model: str, options: _Options) -> Generation:
        targets = [(model, options), *self._targets]
        # This maps each agent's own model in the run to the index in `targets` of the model that last answered for it.
        positions: dict[str, int] = request.state.setdefault(self, {})
        own, first = model, positions.get(model, 0)
        failures: list[tuple[str, ProviderError]] = []
        for position in (first, *(other for other in range(len(targets)) if other != first)):
            model, options = targets[position]
            if failures:
                failed, cause = failures[-1]
                detail = f"Step {request.step}: {failed} failed with {type(cause).__name__}, so {model} is asked."
                request.report("model_switched", detail)
            try:
                generation: Generation = await proceed(model=model, options=options)
            except Exception as error:
                if isinstance(error, _UNAVAILABLE) and not request.delivered:
                    failures.append((model, error))
                    continue
                if failures:
                    earlier = _format_failures(failures)
                    error.add_note(f"This came from {model}, which was asked after these failed:\n{earlier}")
                raise
            positions[own] = position
            return generation
        raise _combine_failures(failures)


def _format_failures(failures: Sequence[tuple[str, ProviderError]]) -> str:
    return "\n".join(f"- {model}: {type(error).__name__}: {error}" for model, error in failures)


def _combine_failures(failures: Sequence[tuple[str, ProviderError]]) -> ProviderError:
    """Return one error for all `failures`, with the last failure's class so that the caller's handlers match."""
    *earlier, (model, last) = failures
    error = last.recast(type(last))
    # `str(error)` appends the status, code and request id of the last failure.
    last_line = f"- {model}: {type(last).__name__}: {last.message}"
    error.message = f"Every model failed:\n{_format_failures(earlier)}\n{last_line}"
    error.args = (error.message,)
    return error


def create_toolset(*, model: str, options: Mapping[str, Any] | None = None) -> Fallback:
    """Return the plugin for the toolset `fallback`, with which an agent file names a model to fall back to."""
    return Fallback((model, options or {}))
