"""The `Guardrails` plugin, which connects each kind of check to a hook.

An entry is checked before it is stored, and the verdict is stored in the entry. So a blocked text never appears in a
later request or summary, and a block holds in whichever process continues the run.
"""

from collections.abc import AsyncIterator, Iterable

import attrs

from adk_core import (
    Entry,
    Event,
    Generation,
    Message,
    OptionsError,
    PluginError,
    Proceed,
    Request,
    TextDelta,
    ToolCall,
    check_tool_names,
    hookimpl,
)
from adk_core.battery import answer_tool_name, follows_untrusted
from adk_plugins.guardrails import calls
from adk_plugins.guardrails.checks import Block, Function, judge, validate_checks
from adk_plugins.guardrails.relay import get_relay

_ANSWER = "guardrails.answer"  # The key in a blocked message's metadata that holds the answer to it.
_WITHHELD = "[This message was blocked.]"

_Checks = Function | Iterable[Function]


class Guardrails:
    """Runs checks on each `prompt`, on the model's `text` and reasoning, and on its `tool_calls`, in children too.

    A check takes the text or the `ToolCall`, and optionally `request`. It returns `None` to pass, `Block(message)`, or
    a replacement: text, or a dict of arguments. Checks run in order until one blocks. A text that another plugin
    changes is checked again, so a check should leave its own output unchanged. Each verdict is reported as the repair
    `guardrail_blocked` or `guardrail_replaced`.

    - `prompt` checks also get a child's task and the messages of `run.send`, but not entries that you append yourself.
      A blocked prompt ends the run with the stop reason `"content_filter"`. Under Temporal the client checks the
      prompt, so it needs the plugin too.
    - `text` checks also get refusals and summaries. Blocked reasoning is only withheld, and a blocked summary is
      replaced by a trim. Text deltas that a tool emits are dropped.
    - `tool_calls` checks get the arguments that the tool will get, with their defaults. A call that an override of
      `call_tool` has changed is checked again just before it runs, and a replacement then blocks it.
    - `hold_back` is the length of the longest text to be found. Without it, a response is held until all of it is
      checked. With it, the stream lags by one to four times that length.
    - `approve_after_untrusted` names tools that need approval once the model has read untrusted content. What a child
      has read counts for its parent, and the reverse. An unknown name raises `OptionsError`.

    With typed output, `text` checks get each string and number of the answer, and a replacement must still fit the
    type. They then get the whole JSON text, which they can only block. A blocked prompt or answer raises `OutputError`.
    """

    def __init__(
        self,
        *,
        prompt: _Checks = (),
        text: _Checks = (),
        tool_calls: _Checks = (),
        hold_back: int | None = None,
        approve_after_untrusted: Iterable[str] = (),
    ) -> None:
        if hold_back is not None and (type(hold_back) is not int or hold_back < 1):
            raise OptionsError(
                f"`hold_back` must be a positive number of characters, or None to hold all, not {hold_back!r}."
            )
        self._prompt = validate_checks("prompt", prompt)
        self._text = validate_checks("text", text)
        self._tool_calls = validate_checks("tool_calls", tool_calls)
        self._tool_calls_id = calls.identify_checks(self._tool_calls)
        self._hold_back = hold_back
        self._names = _validate_names(approve_after_untrusted)

    # This goes first, so that it also sees the other plugins' changes to the entry.
    @hookimpl(tryfirst=True)
    async def prepare_entry(self, request: Request, proceed: Proceed, entry: Entry) -> Entry:
        screen = get_relay(request).screen if entry.response_key else None
        if screen and screen.error:
            raise screen.error  # Raised this late so that the response's usage is counted.
        if isinstance(entry, Message) and _is_prompt(entry):
            return await self._prepare_prompt(request, proceed, entry)
        prepared: Entry = await proceed()
        if isinstance(prepared, ToolCall) and prepared.name != answer_tool_name(request):
            return await self._check_call(request, prepared) if self._tool_calls and not prepared.problem else prepared
        return await screen.check_again(entry, prepared) if screen and self._text else prepared

    async def _prepare_prompt(self, request: Request, proceed: Proceed, message: Message) -> Entry:
        """Check a prompt before any later plugin gets it, and again if a later plugin changes its text."""
        if not _is_blocked(message):
            message = await self._check_prompt(request, message)
        prepared: Entry = await proceed(entry=message)
        if isinstance(prepared, Message) and prepared.text != message.text and not _is_blocked(prepared):
            return message if _is_blocked(message) else await self._check_prompt(request, prepared)
        return prepared

    async def _check_prompt(self, request: Request, message: Message) -> Message:
        verdict = await judge(self._prompt, message.text, request)
        if isinstance(verdict, Block):
            request.report("guardrail_blocked", f"A check blocked the message {message.key}.")
            metadata = message.metadata | {_ANSWER: verdict.message}
            return attrs.evolve(message, text=_WITHHELD, attachments=(), citations=(), metadata=metadata)
        if verdict == message.text:
            return message
        request.report("guardrail_replaced", f"A check changed the message {message.key}.")
        return attrs.evolve(message, text=verdict)

    async def _check_call(self, request: Request, call: ToolCall) -> ToolCall:
        verdict = await calls.judge_call(self._tool_calls, call, request)
        if isinstance(verdict, Block):
            request.report("guardrail_blocked", f"A check blocked the call {call.key} to {call.name!r:.80}.")
            return attrs.evolve(call, problem=f"it was blocked. {verdict.message.rstrip('.')}")
        if verdict != call:
            request.report("guardrail_replaced", f"A check changed the call {call.key} to {call.name!r:.80}.")
        return calls.mark_as_checked(self._tool_calls_id, verdict)

    @hookimpl(tryfirst=True)
    async def check_tool_call(self, request: Request, call: ToolCall) -> str | None:
        """Check a call that was changed after its check, or stored without one. It is too late to replace it."""
        await self._validate_tool_names(request)
        if (
            not self._tool_calls
            or call.name == answer_tool_name(request)
            or calls.was_checked(self._tool_calls_id, call)
        ):
            return None
        verdict = await calls.judge_call(self._tool_calls, call, request)
        if verdict == call:
            return None
        request.report("guardrail_blocked", f"A check blocked the call {call.key} to {call.name!r:.80}.")
        return f"it was blocked. {verdict.message if isinstance(verdict, Block) else 'Its arguments are not allowed.'}"

    @hookimpl(tryfirst=True)
    def requires_approval(self, request: Request, call: ToolCall) -> bool | None:
        return True if call.name in self._names and follows_untrusted(request, call) else None

    async def _validate_tool_names(self, request: Request) -> None:
        """Raise `OptionsError` if `approve_after_untrusted` names an unknown tool.

        This runs once for a run, in the outermost agent that has the plugin. A child knows only its own tools.
        """
        above: Request | None = request
        while above is not None and self not in above.state:
            above = above.parent
        if self._names and above is None:
            await check_tool_names(request, self._names, argument="approve_after_untrusted")
            request.state[self] = True

    # This goes first, so that a cache's or a fallback's response is checked too.
    @hookimpl(tryfirst=True)
    async def call_model(self, request: Request, proceed: Proceed) -> Generation | None:
        if request.step <= request.progress.step:  # This is a tool's own model call, not a step's.
            return None
        await self._validate_tool_names(request)
        if answer := _find_block_message(request):
            # With this stop reason, neither a typed output nor a validator sends the answer back to the model.
            return Generation([Message("assistant", answer)], stop_reason="content_filter")
        if self._text or self._tool_calls:
            get_relay(request).hold_arguments(request.step)
        generation: Generation = await (self._screen_response(request, proceed) if self._text else proceed())
        return generation

    async def _screen_response(self, request: Request, proceed: Proceed) -> Generation:
        relay = get_relay(request)
        if relay.screen and relay.screen.is_open:  # Another `Guardrails` has opened it, or this is a side request.
            relay.screen.add_checks(self._text, self._hold_back)
            generation: Generation = await proceed()
            return generation
        screen = relay.open(request)
        screen.add_checks(self._text, self._hold_back)
        try:
            generation = await screen.finish(await proceed())
        finally:
            screen.is_open = False
            request.hold_deltas(False)
        request.emit(TextDelta(""))  # Wake the filter, so the reader gets the rest before the response is stored.
        return generation

    @hookimpl(tryfirst=True)
    async def summarise(self, request: Request, proceed: Proceed) -> str:
        """Check a summary before it is stored. If it is blocked, the error makes the core trim the history instead."""
        text: str = await proceed()
        try:
            verdict = await judge(self._text, text, request)
        except Exception as error:  # The core would only trim, but a check that raises must end the run.
            if screen := get_relay(request).screen:
                screen.error = error
            raise
        if isinstance(verdict, Block):
            request.report("guardrail_blocked", f"Step {request.step}: a check blocked a summary.")
            raise PluginError("A guardrail blocked the summary.")
        if verdict != text:
            request.report("guardrail_replaced", f"Step {request.step}: a check changed a summary.")
        return verdict

    # This goes first, so that no other filter sees unchecked text.
    @hookimpl(tryfirst=True)
    def filter_events(self, request: Request, events: AsyncIterator[Event]) -> AsyncIterator[Event] | None:
        relay = get_relay(request)
        if not (self._text or self._tool_calls) or relay.is_filtering:
            return None
        relay.is_filtering = True
        return relay.filter(events)

    @hookimpl
    def on_entry(self, request: Request, entry: Entry) -> None:
        if isinstance(entry, ToolCall) and not request.outer_calls:
            get_relay(request).show_arguments(request, entry)


def _validate_names(given: Iterable[str]) -> frozenset[str]:
    names = list(given) if isinstance(given, Iterable) else [given]
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise OptionsError(f"`approve_after_untrusted` must be a list of tool names, not {given!r:.80}.")
    return frozenset(names)


def _is_prompt(message: Message) -> bool:
    return message.response_key is None and message.kind != "correction"


def _is_blocked(message: Message) -> bool:
    """Return whether a prompt was blocked. The text is compared too, as an edited message may keep the metadata."""
    return _ANSWER in message.metadata and message.text == _WITHHELD


def _find_block_message(request: Request) -> str | None:
    """Return the answer to the latest blocked prompt, if every prompt that this step must answer was blocked."""
    answer = None
    for entry in reversed(request.conversation.entries):
        if not isinstance(entry, Message) or not _is_prompt(entry):
            break
        if not _is_blocked(entry):
            return None
        answer = answer or entry.metadata[_ANSWER]
        if entry.key == request.progress.prompt_key:
            break
    return answer
