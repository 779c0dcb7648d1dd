"""Follows a run's steps to its answer, typed or not."""

from collections.abc import Sequence
from typing import Any

from adk_core import jsonio
from adk_core.conversation import Message, ToolResult
from adk_core.errors import OutputError
from adk_core.loop.state import Run
from adk_core.tools.output import OUTPUT_TOOL, OutputSpec
from adk_core.values.results import NO_OUTPUT, Generation, RunResult


class Answer:
    """`correction` is what the model is to be told before it tries again, if no tool result has told it."""

    def __init__(self, run: Run) -> None:
        self.correction: Message | None = None
        self._run = run
        self._last: Generation | None = None
        self._text = ""
        self._value: Any = NO_OUTPUT
        self._failures = 0
        run.owes_output = run.output is not None

    def read(self, generation: Generation, results: Sequence[ToolResult]) -> None:
        """Take in a step. Raises `OutputError` once no typed answer can be hoped for."""
        paused = self._text if self._last and self._last.stop_reason == "pause" else ""
        self._text = paused + (generation._said("text") or generation.text)
        self._last, self.correction = generation, None
        if self._run.output is not None:
            self._read_typed(self._run.output, generation, results)

    def _read_typed(self, output: OutputSpec, generation: Generation, results: Sequence[ToolResult]) -> None:
        calls = {call.key: call for call in generation.tool_calls if call.name == OUTPUT_TOOL}
        if generation.tool_calls and not calls:
            return
        errors = {result.call_key for result in results if result.is_error}
        text, reason = self._text, ""
        for key, call in calls.items():
            text = call.raw_arguments or jsonio.json_text(call.arguments)
            try:
                value = output.read(call.arguments) if call.problem is None else NO_OUTPUT
            except ValueError as error:
                reason = str(error)
                continue
            if value is not NO_OUTPUT and key not in errors:
                self._text, self._value, self._run.owes_output = text, value, False
                return
            reason = call.problem or "call_tool answered it with an error"
        if generation.stop_reason in ("length", "refusal", "content_filter"):
            text = generation.refusal or text
            raise OutputError(f"There is no output: the response ended in {generation.stop_reason!r}.", text=text)
        if generation.stop_reason == "pause":
            return
        if not calls:
            try:
                self._value, self._run.owes_output = output.read_text(text), False
                return
            except ValueError as error:
                reason = str(error)
            schema = jsonio.json_text(output.schema)
            self.correction = Message(
                "user", f"That answer is invalid: {reason}. Answer again with only JSON that fits this schema: {schema}"
            )
        self._failures += 1
        if self._failures > self._run.output_retries:
            raise OutputError(f"No valid output after {self._failures} attempts. The last: {reason}", text=text)

    def result(self) -> RunResult[Any]:
        run, last, pending = self._run, self._last, self._run.conversation.pending
        is_done = run.output is not None and not run.owes_output and not pending
        return RunResult(
            text=self._text,
            conversation=run.conversation,
            stop_reason="stop" if is_done else last.stop_reason if last else "tool_calls",
            refusal=last.refusal if last else None,
            usage=run.usage,
            repairs=tuple(run.repairs),
            pending=pending,
            model=last.model if last else "",
            output=self._text if run.output is None else self._value if is_done else NO_OUTPUT,
        )
