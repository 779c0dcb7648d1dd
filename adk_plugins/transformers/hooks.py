"""Implements the hooks that need the model's tokenizer or weights."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterable, Sequence
from importlib.util import find_spec

import anyio
import attrs

from adk_core import (
    Entry,
    Json,
    ModelProfile,
    OptionsError,
    PluginError,
    ProviderError,
    RenderedRequest,
    Request,
    hookimpl,
)
from adk_core.battery import Assembly, assemble, finish_request, model_calls_are_blocked, options_that_are_set
from adk_plugins._shared.requests import rename_options
from adk_plugins._shared.threads import start_in_thread
from adk_plugins.transformers import chat_template
from adk_plugins.transformers.generation import stream_events
from adk_plugins.transformers.input import SHAPE, arrange
from adk_plugins.transformers.model import Model, ModelSource, shared_model
from adk_plugins.transformers.options import GENERATION_OPTIONS, TransformersOptions

_LOADER_THREAD = "adk-core transformers loader"
_DEFAULT_OUTPUT_TOKENS = 4096  # transformers' own default is 20.


class ModelHooks:
    """The hooks of one agent, which hold that agent's models in memory until it closes."""

    def __init__(self) -> None:
        if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
            raise PluginError(
                f"The battery 'transformers' needs {' and '.join(missing)}. Install adk-core with the extra "
                "'transformers': pip install \".[transformers]\" in its source folder."
            )
        self._models: dict[ModelSource, Model] = {}

    async def _load_tokenizer(self, request: Request) -> Model:
        """Return the request's model with its tokenizer loaded. Its weights may not be loaded yet."""
        options: TransformersOptions = request.options
        token = options.api_key or None
        source = ModelSource(
            request.model, options.revision, options.trust_remote_code, options.device, options.dtype, token
        )
        model = self._models.get(source) or self._models.setdefault(source, shared_model(source))
        if model.tokenizer is None:
            await asyncio.wrap_future(start_in_thread(model.load_tokenizer, _LOADER_THREAD))
        return model

    async def _load_weights(self, request: Request) -> Model:
        """Return the request's model with both its tokenizer and its weights loaded."""
        model = await self._load_tokenizer(request)
        if model.weights is None:
            await asyncio.wrap_future(start_in_thread(model.load_weights, _LOADER_THREAD))
        return model

    @hookimpl
    def on_close(self) -> None:
        self._models = {}

    @hookimpl
    async def describe_model(self, request: Request) -> ModelProfile:
        model = await self._load_tokenizer(request)
        template = str(request.options.chat_template or model.tokenizer.chat_template)
        return ModelProfile(
            reasoning_efforts=None if "enable_thinking" in template or "reasoning_effort" in template else (),
            context_window=model.context_window,
            template_markers=model.text_markers(request.options.chat_template),
            default_output_tokens=_DEFAULT_OUTPUT_TOKENS,
            forced_tool_choice=False,
            schema_dialect="inlined",  # Templates that write a schema out in their own way follow no `$ref`.
        )

    @hookimpl
    async def count_tokens(self, request: Request, text: str) -> int | None:
        if request.options.token_encoding:
            return None
        return await anyio.to_thread.run_sync((await self._load_tokenizer(request)).count, text)

    @hookimpl(pure=True)
    async def build_input(self, request: Request, entries: Sequence[Entry]) -> RenderedRequest:
        model = await self._load_tokenizer(request)
        if not (request.options.chat_template or model.tokenizer.chat_template):
            raise OptionsError(f"{request.model!r:.200} has no chat template. Use a chat model, or set chat_template.")
        template = functools.partial(model.prompt_text, request.options)
        fitted = await _render_for_template(request, entries, template)
        tools = {"tools": fitted.tools} if fitted.tools else {}
        return finish_request(request, {"messages": fitted.messages, **tools, **_generation_settings(request)})

    @hookimpl(pure=True)
    async def on_request(self, request: Request) -> None:
        """Load the weights before the request's time limits start, so that the limits cannot interrupt a download."""
        if not model_calls_are_blocked():
            await self._load_weights(request)

    @hookimpl
    async def open_reply(self, request: Request, body: Json) -> Json | AsyncIterable[Json]:
        stream = stream_events(await self._load_weights(request), request, body)
        if request.options.stream:
            return stream
        async with contextlib.aclosing(stream):
            whole = [event async for event in stream]
        return whole[-1] | {"text": "".join([event["text"] for event in whole])}


async def _render_for_template(
    request: Request, entries: Sequence[Entry], template: chat_template.Template
) -> chat_template.FittedMessages:
    """Return messages that `template` shows completely. The calls, and then the tools, become text if they must."""
    parts = await assemble(request, entries, arrange=arrange, fingerprint=False)
    messages = parts.items
    SHAPE.add_trailing(request, messages, parts.trailing)
    if parts.system:
        messages.insert(0, {"role": "system", "content": parts.system})
    messages = list(await request.hooks.enforce_alternation(turns=messages))
    tools, profile = _select_tools(request, parts), request.profile
    try:
        fitted = await anyio.to_thread.run_sync(chat_template.fit_to_template, template, profile, messages, tools)
    except ProviderError:
        if not profile.calls_as_text and any("tool_calls" in message for message in messages):
            profile = attrs.evolve(profile, calls_as_text=True)
        elif tools:
            profile = attrs.evolve(profile, tools_as_text=True)
        else:
            raise
    else:
        chat_template.report_changes(request, fitted, has_system=bool(parts.system))
        return fitted
    return await _render_for_template(attrs.evolve(request, profile=profile), entries, template)


def _select_tools(request: Request, parts: Assembly) -> list[Json]:
    """Return the tools to offer. `tool_choice` "none" offers none, and a forced choice is reported as dropped."""
    mode = parts.tool_choice.mode if parts.tool_choice else "auto"
    if mode in ("required", "tool"):
        request.report("tool_choice_dropped", "A model in this process cannot be forced to call a tool.")
    return [] if mode == "none" else parts.tools


def _generation_settings(request: Request) -> Json:
    """Return the arguments for `generate`.

    transformers samples only with `do_sample`, and it rejects a temperature of 0 and an int in place of a float.
    """
    settings = rename_options(request, {"max_tokens": "max_new_tokens", "stop_sequences": "stop_strings"})
    settings |= options_that_are_set(request, GENERATION_OPTIONS)
    settings |= {name: float(settings[name]) for name in ("temperature", "repetition_penalty") if name in settings}
    sampling = settings.keys() & {"temperature", "top_p", "top_k"}
    if settings.get("temperature") == 0:
        return {name: value for name, value in settings.items() if name not in sampling} | {"do_sample": False}
    return settings | {"do_sample": True} if sampling else settings
