"""The `Tracing` plugin, which creates the spans. It uses no hook that sees rendered items, so the render cache stays
on.
"""

import asyncio
import contextlib
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from adk_core import (
    Conversation,
    Generation,
    Json,
    Message,
    Options,
    OptionsError,
    Proceed,
    ProviderError,
    Repair,
    Request,
    RunResult,
    ToolCall,
    ToolResult,
    hookimpl,
)
from adk_core.battery import json_text, redact
from adk_plugins.otel import attributes, content
from adk_plugins.otel.attributes import Attributes


class Tracing:
    """Records a span for each run, model call and tool call, with `tracer_provider` or else the global provider.

    `agent_name` replaces the agent's own name in the run's span. The spans have these attributes:

    - Every span has `gen_ai.operation.name`. A failed span has the status `ERROR` and `error.type`, which is
      `tool_error` for a tool's error result. A provider's error adds `http.response.status_code` and `adk.request_id`.
      A cancelled span has `adk.cancelled` and no error.
    - Runs and model calls have `gen_ai.provider.name`, `gen_ai.request.model`, `gen_ai.agent.name`,
      `gen_ai.conversation.id`, `gen_ai.response.finish_reasons`, `adk.battery` and the token counts `gen_ai.usage.*`.
      `adk.usage.is_estimate` is true if the counts include an estimate.
    - A run also has `adk.answered_by`, which is `result.model`, and the number `adk.pending_calls`.
    - A model call also has `adk.step`, `gen_ai.response.id`, `gen_ai.response.model` and the sampling options
      `gen_ai.request.*`. If `base_url` is set, it has `server.address` and `server.port`.
    - A tool call has `gen_ai.tool.name`, `gen_ai.tool.call.id` and `gen_ai.tool.type`.
    - An `adk.repair` event has `adk.repair.code` and, for a plugin's repair, `adk.repair.plugin`.

    `record_content` adds `gen_ai.input.messages`, `gen_ai.output.messages`, `gen_ai.system_instructions`,
    `gen_ai.tool.call.arguments` and `gen_ai.tool.call.result`. It also adds `adk.repair.detail`, `exception.message`
    and `exception.stacktrace`, which may quote the content.

    A plugin that answers in the model's place, such as a cache, leaves no `chat` span.
    """

    def __init__(
        self,
        *,
        tracer_provider: TracerProvider | None = None,
        agent_name: str | None = None,
        record_content: bool = False,
    ) -> None:
        if not isinstance(record_content, bool):  # "false" from an environment variable would turn it on.
            raise OptionsError(f"`record_content` must be True or False, not {type(record_content).__name__}.")
        self._tracer = trace.get_tracer("adk_core", tracer_provider=tracer_provider)
        self._state_key = (Tracing, id(tracer_provider))
        self._agent_name = agent_name
        self._record_content = record_content

    @hookimpl
    async def wrap_run(self, request: Request, proceed: Proceed, prompt: Message | None) -> RunResult[Any] | None:
        if not self._is_tracer_of(request):
            return None
        initial = attributes.of_model(request, f"{request.battery}:{request.model}")
        is_inherited = request.parent is not None and request.parent.state.get(self._state_key) is self
        name = (None if is_inherited else self._agent_name) or _agent_name_of(request)
        with self._span("invoke_agent", name, initial | {"gen_ai.agent.name": name}) as span:
            if prompt is not None and self._wants_content(span):
                _set_attributes(span, {"gen_ai.input.messages": content.input_messages([prompt])})
            result: RunResult[Any] = await proceed()
            _set_attributes(span, attributes.of_outcome(result))
            _set_attributes(
                span, {"adk.answered_by": result.model or None, "adk.pending_calls": len(result.pending) or None}
            )
            if self._wants_content(span):
                answer = Message("assistant", result.refusal or result.text)
                _set_attributes(span, {"gen_ai.output.messages": content.output_messages([answer], result.stop_reason)})
            return result

    # This runs last, so that it sees each model that is really called, whichever plugin chose the model.
    @hookimpl(trylast=True)
    async def call_model(
        self,
        request: Request,
        proceed: Proceed,
        conversation: Conversation,
        model: str,
        options: Options | Mapping[str, Any],
    ) -> Generation | None:
        if not self._is_tracer_of(request):
            return None
        initial = attributes.of_model(request, model) | attributes.of_options(request, model, options)
        initial["adk.step"] = request.step
        initial["gen_ai.agent.name"] = _agent_name_of(request)
        with self._span("chat", initial["gen_ai.request.model"], initial, SpanKind.CLIENT) as span:
            if self._wants_content(span):
                _set_attributes(span, {"gen_ai.input.messages": content.input_messages(conversation.entries)})
                if isinstance(request.system_prompt, str):
                    _set_attributes(
                        span, {"gen_ai.system_instructions": content.system_instructions(request.system_prompt)}
                    )
            generation: Generation = await proceed()
            _set_attributes(span, attributes.of_outcome(generation) | {"gen_ai.response.id": generation.response_id})
            if self._wants_content(span):
                said = content.output_messages(generation.entries, generation.stop_reason)
                _set_attributes(span, {"gen_ai.output.messages": said})
            return generation

    @hookimpl
    async def call_tool(self, request: Request, proceed: Proceed, call: ToolCall) -> ToolResult | None:
        if not self._is_tracer_of(request):
            return None
        # An unknown tool name is text that the model wrote, so it counts as content.
        name = call.name if self._record_content or any(tool.name == call.name for tool in request.tools) else None
        initial = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}
        with self._span("execute_tool", name, initial) as span:
            if self._wants_content(span):
                _set_attributes(span, {"gen_ai.tool.call.arguments": json_text(call.arguments)})
            result: ToolResult = await proceed()
            if result.is_error:
                span.set_attribute("error.type", "tool_error")
                span.set_status(StatusCode.ERROR)
            if self._wants_content(span):
                _set_attributes(span, {"gen_ai.tool.call.result": content.tool_result(result)})
            return result

    @hookimpl
    def on_generation(self, generation: Generation, response: Json) -> None:
        _set_attributes(trace.get_current_span(), attributes.of_response(generation, response))

    @hookimpl
    def on_repair(self, request: Request, repair: Repair) -> None:
        if not self._is_tracer_of(request):
            return
        facts = {"adk.repair.code": repair.code, "adk.repair.detail": repair.detail if self._record_content else None}
        facts["adk.repair.plugin"] = repair.plugin
        trace.get_current_span().add_event("adk.repair", _clean_attributes(facts))

    def _is_tracer_of(self, request: Request) -> bool:
        """Return whether this instance traces the request's run.

        Several instances may share a provider, as when a child has its own. The first one to see a run traces it.
        """
        return request.state.setdefault(self._state_key, self) is self

    def _wants_content(self, span: Span) -> bool:
        return self._record_content and span.is_recording()

    @contextlib.contextmanager
    def _span(
        self, operation: str, subject: str | None, initial: Attributes, kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[Span]:
        """Open a span with the `initial` attributes, and record a cancellation or an error that leaves it."""
        with self._tracer.start_as_current_span(
            _replace_surrogates(f"{operation} {subject}") if subject else operation,
            kind=kind,
            attributes=_clean_attributes({"gen_ai.operation.name": operation, **initial}),
            record_exception=False,  # Both would record the exception's text.
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except asyncio.CancelledError:
                span.set_attribute("adk.cancelled", True)
                raise
            except Exception as error:
                self._record_error(span, error)
                raise

    def _record_error(self, span: Span, error: Exception) -> None:
        kind = type(error).__qualname__
        message = _replace_surrogates(redact(str(error))) if self._record_content else None
        _set_attributes(span, {"error.type": kind})
        if isinstance(error, ProviderError):
            _set_attributes(span, {"http.response.status_code": error.status, "adk.request_id": error.request_id})
        span.set_status(StatusCode.ERROR, message)
        # A library's error may hold a secret in a form that `redact` does not know, so the causes are left out.
        stack = redact("".join(traceback.format_exception(error, chain=False))) if self._record_content else None
        facts = {"exception.type": kind, "exception.message": message, "exception.stacktrace": stack}
        span.add_event("exception", _clean_attributes(facts))


def _agent_name_of(request: Request) -> str | None:
    """Return the name of the request's agent, or `None` if the agent has no name."""
    options: Options = request.options
    return options.self_identity if options.is_given("self_identity") else None


def _replace_surrogates(text: str) -> str:
    """Return `text` with lone surrogates replaced, because exporters write UTF-8."""
    return text.encode(errors="replace").decode()


def _clean_attributes(values: Attributes) -> Attributes:
    """Return `values` without `None` and without lone surrogates, neither of which can be exported."""
    return {
        name: _replace_surrogates(value) if isinstance(value, str) else value
        for name, value in values.items()
        if value is not None
    }


def _set_attributes(span: Span, values: Attributes) -> None:
    span.set_attributes(_clean_attributes(values))
