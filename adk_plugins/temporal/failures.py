"""Converts errors to and from Temporal's failures. Temporal stores their text, so it must hold no secret."""

import logging

from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, TerminatedError

import adk_core
from adk_core import AdkError, ConflictError, OutputError, ProviderError, StoreError
from adk_core.battery import redacted_error

_log = logging.getLogger("adk_core")
_MESSAGE_CHARACTER_LIMIT = 2000
_PROVIDER_FACTS = ("status", "code", "request_id", "retry_after", "context_window", "input_tokens")
# These come from a fault in the code or the data, which waiting does not cure.
_LASTING_ERRORS = (TypeError, ValueError, LookupError, AttributeError, AssertionError, NotImplementedError)


def may_pass(error: BaseException) -> bool:
    """Return whether a store's error may be gone at the next attempt. Each database's driver has classes of its own."""
    return not (isinstance(error, (ConflictError, *_LASTING_ERRORS)) or isinstance(error.__cause__, _LASTING_ERRORS))


def describe_safely(error: Exception) -> str:
    """Return the message of one of the kit's errors, or only the class of another library's."""
    return str(error) if isinstance(error, AdkError) else type(error).__name__


def for_temporal(error: Exception) -> ApplicationError:
    """Return the failure for an activity's error.

    The core has retried the model, and `SharedStore` the conversation's store. So the failure is retryable only if a
    plugin's own database failed, which is a `StoreError` that was raised from its driver's error.
    """
    name = type(error).__name__
    if not isinstance(error, AdkError):
        # Another library's message may hold a secret.
        _log.debug("An activity raised %s", name, exc_info=redacted_error(error))
        message = f"A plugin, prompt function or store raised {name}. The worker logs it at the level DEBUG."
        return ApplicationError(message, type="AdkError", non_retryable=True)
    kind = next(each.__name__ for each in type(error).__mro__ if each.__name__ in adk_core.__all__)
    message = str(error)
    facts = {}
    if isinstance(error, ProviderError):
        message = error.message
        facts = {fact: getattr(error, fact) for fact in _PROVIDER_FACTS if hasattr(error, fact)}
        facts = {fact: value[:200] if isinstance(value, str) else value for fact, value in facts.items()}
    elif isinstance(error, OutputError):  # Its own message may quote the model.
        message = "The model gave no valid value of output_type. The conversation has its attempts."
    is_retryable = isinstance(error, StoreError) and error.__cause__ is not None and may_pass(error)
    return ApplicationError(message[:_MESSAGE_CHARACTER_LIMIT], facts, type=kind, non_retryable=not is_retryable)


def from_temporal(cause: BaseException | None) -> AdkError:
    """Return the adk-core error that a workflow's failure stands for."""
    if isinstance(cause, ActivityError):
        cause = cause.cause
    if isinstance(cause, CancelledError | TerminatedError):
        return AdkError("The run was cancelled or terminated in Temporal.")
    kind = getattr(adk_core, cause.type or "", None) if isinstance(cause, ApplicationError) else None
    if isinstance(cause, ApplicationError) and isinstance(kind, type) and issubclass(kind, AdkError):
        error = kind(cause.message)
        vars(error).update(cause.details[0] if cause.details else {})  # Not every class takes them as arguments.
        return error
    return AdkError(f"Temporal gave up on the run: {cause}")
