"""The tests that every battery should pass. Each `*_checks.py` file has the tests for one topic.

The tests know no wire. Each text, argument and result is a marker such as `FIRST_WORDS`. A check looks at where the
markers end up in the request, or at what differs between two requests. A battery that cannot send what it is asked to
send passes if it reports a repair.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from adk_core._util.jsonio import Json
from adk_core.conversation import ToolCall
from adk_core.testing.conformance.connection_checks import ConnectionChecks
from adk_core.testing.conformance.failure_checks import FailureChecks
from adk_core.testing.conformance.harness import ProviderReply
from adk_core.testing.conformance.history_checks import HistoryChecks
from adk_core.testing.conformance.media_checks import MediaChecks
from adk_core.testing.conformance.override_checks import OverrideChecks
from adk_core.testing.conformance.reasoning_checks import ReasoningChecks
from adk_core.testing.conformance.reply_checks import ReplyChecks
from adk_core.testing.conformance.tool_checks import ToolChecks
from adk_core.testing.conformance.validity_checks import ValidityChecks
from adk_core.values.wire import Battery


class BatteryConformance(
    HistoryChecks,
    ToolChecks,
    MediaChecks,
    ValidityChecks,
    ConnectionChecks,
    ReplyChecks,
    FailureChecks,
    ReasoningChecks,
    OverrideChecks,
):
    """The tests for a battery. Subclass it under a name that starts with `Test`, set `model`, and write `reply`.

    If a test does not fit your wire, set its name to `None` in your class. For a battery without HTTP, the suite takes
    the place of `open_reply`, which therefore needs tests of its own.
    """

    model: ClassVar[str]
    """The model to test, as `battery:model-id`."""
    options: ClassVar[Mapping[str, Any]] = {}
    """The options that the battery needs besides `base_url` and `api_key`."""
    battery: ClassVar[Battery | None] = None
    """The battery itself, if it is not installed."""
    server_facts: ClassVar[Mapping[str, Any]] = {}
    """The server's answer to `query_server`, for a battery that asks about its model."""
    streams: ClassVar[bool] = True
    """Whether the wire supports streaming."""
    features: ClassVar[Collection[str]] = ()
    """The features that the wire supports natively. For these, the tests accept no repair or envelope as a substitute.

    Any of `"call_ids"`, `"is_error"`, `"tool_choice"`, `"output_schema"`, `"alternating_turns"`, `"assistant_peers"`,
    `"image/png"`, `"image/jpeg"`, `"application/pdf"` and `"audio/wav"`.
    """

    def reply(self, text: str, calls: Sequence[ToolCall], *, stream: bool) -> ProviderReply:
        """Return the provider's reply that says `text` and then makes `calls`. A stream should split the text.

        Return a `ServerReply`. For a battery without HTTP, return a whole response or a list of events.

        Add each of the following keywords that the wire can express, with a default. Each turns on more checks.

        - `input_tokens`, `output_tokens`, `cached_tokens`, `cache_write_tokens`, `reasoning_tokens`: as in `Usage`.
        - `truncated`, `filtered`: if true, the token limit or a content filter has ended the response.
        - `reasoning`, `signature`: the text of the model's reasoning, and the opaque text that must be sent back.
        - `refusal`: the model's words, in the wire's field for a refusal.
        - `error`: the message of a failure, which in a stream comes after `text`.
        """
        raise NotImplementedError("Write reply(): the suite cannot know what your provider's replies look like.")

    def request_problems(self, body: Json) -> Sequence[str] | None:
        """Return the reasons why the provider would reject `body`, judged by its schema or its SDK's types.

        Return `[]` for a valid body. The default returns `None`, which skips the test that needs this method.
        """
        return None
