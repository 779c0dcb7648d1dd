"""`request.hooks`: each seam as an async method, typed from its spec."""

from collections.abc import Awaitable, Callable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from adk_core import hookspecs
from adk_core.dispatch.calling import Caller
from adk_core.values.request import Request

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Bound(Generic[_P, _R]):
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, hooks: "Hooks", owner: Any) -> Callable[_P, Awaitable[_R]]:
        return MethodType(hooks._callers[self._name], hooks._request)


def _seam(spec: Callable[Concatenate[Request, hookspecs.Proceed, _P], _R]) -> _Bound[_P, _R]:
    return _Bound(spec.__name__)


def _observer(spec: Callable[Concatenate[Request, _P], None]) -> _Bound[_P, None]:
    return _Bound(spec.__name__)


class Hooks:
    """Call a hook with its arguments other than `request` and `proceed`, and await it."""

    __slots__ = ("_callers", "_request")

    def __init__(self, callers: dict[str, Caller], request: Request) -> None:
        self._callers = callers
        self._request = request

    wrap_run = _seam(hookspecs.wrap_run)
    list_tools = _seam(hookspecs.list_tools)
    filter_forged_tools = _seam(hookspecs.filter_forged_tools)
    call_model = _seam(hookspecs.call_model)
    send_request = _seam(hookspecs.send_request)
    parse_tool_calls = _seam(hookspecs.parse_tool_calls)
    adapt_tool_call_id = _seam(hookspecs.adapt_tool_call_id)
    prepare_entry = _seam(hookspecs.prepare_entry)
    call_tool = _seam(hookspecs.call_tool)
    should_continue = _seam(hookspecs.should_continue)
    fit_context = _seam(hookspecs.fit_context)
    count_tokens = _seam(hookspecs.count_tokens)
    render_system_prompt = _seam(hookspecs.render_system_prompt)
    render_standing_instructions = _seam(hookspecs.render_standing_instructions)
    render_memories = _seam(hookspecs.render_memories)
    render_retrievables = _seam(hookspecs.render_retrievables)
    render_safety_directive = _seam(hookspecs.render_safety_directive)
    render_trust_tier = _seam(hookspecs.render_trust_tier)
    render_retrievable_handle = _seam(hookspecs.render_retrievable_handle)
    render_artifact_handle = _seam(hookspecs.render_artifact_handle)
    render_untrusted_content = _seam(hookspecs.render_untrusted_content)
    render_trusted_content = _seam(hookspecs.render_trusted_content)
    filter_thoughts = _seam(hookspecs.filter_thoughts)
    render_thought = _seam(hookspecs.render_thought)
    fingerprint_prefix = _seam(hookspecs.fingerprint_prefix)
    render_tool_schema = _seam(hookspecs.render_tool_schema)
    build_input = _seam(hookspecs.build_input)
    render_media = _seam(hookspecs.render_media)
    render_message = _seam(hookspecs.render_message)
    render_tool_call = _seam(hookspecs.render_tool_call)
    render_tool_result = _seam(hookspecs.render_tool_result)
    render_reasoning = _seam(hookspecs.render_reasoning)
    render_tools = _seam(hookspecs.render_tools)
    sanitize_schema = _seam(hookspecs.sanitize_schema)
    sanitize_tool_call_id = _seam(hookspecs.sanitize_tool_call_id)
    enforce_alternation = _seam(hookspecs.enforce_alternation)
    accepts_output_schema = _seam(hookspecs.accepts_output_schema)
    build_http_request = _seam(hookspecs.build_http_request)
    create_stream_decoder = _seam(hookspecs.create_stream_decoder)
    create_slot_machine = _seam(hookspecs.create_slot_machine)
    extract_generation = _seam(hookspecs.extract_generation)
    classify_error = _seam(hookspecs.classify_error)
    on_request = _observer(hookspecs.on_request)
    on_generation = _observer(hookspecs.on_generation)
    on_entry = _observer(hookspecs.on_entry)
    on_repair = _observer(hookspecs.on_repair)
