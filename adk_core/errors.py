"""The exception classes of the kit. All of them derive from `AdkError`."""

from collections.abc import Mapping
from typing import Any, TypeVar

_E = TypeVar("_E", bound="ProviderError")


class AdkError(Exception):
    """The base class of the kit's errors. An error that ended a run has that run's `usage` and `conversation`.

    None comes wrapped in an `ExceptionGroup`. An exception from your own hook or prompt function reaches you as it is.
    """

    usage: Any = None
    conversation: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the error without its conversation, which may hold a store that cannot be pickled."""
        return type(self), self.args, {name: value for name, value in vars(self).items() if name != "conversation"}


class OptionsError(AdkError):
    """An agent, an option or a tool is configured wrongly, or credentials are missing."""


class PluginError(AdkError):
    """A plugin or battery cannot be found or imported, or does not follow a hook's contract."""


class ConversationError(AdkError):
    """An entry or a stored conversation is invalid, or the conversation is busy."""


class ApprovalError(AdkError):
    """A decision does not match the calls that are waiting for approval. None of the decisions was applied."""


class StoreError(AdkError):
    """A conversation store or spool cannot be read or written."""


class ConflictError(StoreError):
    """Another writer is running the stored conversation, or has changed it since it was opened."""


class MediaError(AdkError):
    """Media cannot be read or is described wrongly."""


class UnsupportedMediaError(MediaError):
    """The model does not accept this media, and `unsupported_media` is `"throw"`."""


class StepLimitError(AdkError):
    """The run reached `max_steps`. `conversation` holds everything that the run did, and can take a new prompt."""

    def __init__(self, message: str, *, conversation: Any = None) -> None:
        super().__init__(message)
        self.conversation = conversation

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self)


class BudgetError(AdkError):
    """The run has reached its spending limit, or its usage has no known price.

    Unlike other failures of a summary request, this one ends the run.
    """


class OutputError(AdkError):
    """The run produced no valid value of `output_type`. `text` is the model's last attempt."""

    def __init__(self, message: str, *, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class ProviderError(AdkError):
    """A model call failed.

    `message`, `code`, `status` and `request_id` come from the provider, and `body` is its decoded reply. `retry_after`
    is in seconds. If `should_retry` is not `None`, it decides whether to retry instead of the status.
    """

    should_retry: bool | None = None

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        body: Any = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.request_id = request_id
        self.retry_after = retry_after
        self.body = body

    def __str__(self) -> str:
        facts = [
            f"HTTP {self.status}" if self.status else None,
            self.code,
            f"request {self.request_id}" if self.request_id else None,
        ]
        known = ", ".join(filter(None, facts))
        return f"{self.message} ({known})" if known else self.message

    def recast(self, kind: type[_E]) -> _E:
        """Return a copy of this error as an instance of `kind`, for use in `classify_error`."""
        error = kind(self.message)
        vars(error).update(vars(self))
        return error


class RateLimitError(ProviderError):
    """The provider is limiting the rate of requests or tokens. It is raised once the retries are used up."""


class QuotaError(ProviderError):
    """The account has run out of credit or quota. Waiting does not help, so it is not retried."""


class OverloadedError(ProviderError):
    """The provider is overloaded or failing on its own side. It is raised once the retries are used up."""


class NetworkError(ProviderError):
    """The provider could not be reached, or did not answer in time. It is raised once the retries are used up."""


class StreamError(ProviderError):
    """The reply was cut, stalled or garbled after it began. Nothing of it is stored, and none of its tools runs."""


class NoAnswerError(ProviderError):
    """The response was empty, or stopped for tool calls but had none. It was charged for, but not stored.

    It is raised once the retries are used up.
    """


class ReasoningRefusedError(ProviderError):
    """The provider rejected reasoning that was replayed to it. The call is retried once without that reasoning."""


class ContextOverflowError(ProviderError):
    """The request does not fit the model's context window.

    `buckets` has the token counts if the kit counted them. `context_window` and `input_tokens` are the limit and the
    request's size, if the provider stated them.
    """

    context_window: int | None = None
    input_tokens: int | None = None

    def __init__(self, message: str, *, buckets: Mapping[str, int] | None = None) -> None:
        super().__init__(message)
        self.buckets = dict(buckets or {})
