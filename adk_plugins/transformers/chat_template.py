"""Finds a form of the messages that the model's chat template renders completely.

Templates do not declare what they support. One raises an error for a system message, and another silently ignores
tools. Each form is therefore tried, from the richest to the plainest, with a unique mark in place of every text, until
the rendered prompt contains every mark. If none does, the battery has the core render the calls or tools as text.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from adk_core import Json, ModelProfile, ProviderError, Request
from adk_core.battery import FILLER

Template = Callable[[list[Json], list[Json]], str]

_MARK = re.compile(r"adkmark\d+x")


class Form(NamedTuple):
    """Whether each call gets a turn of its own, the system prompt moves, and the roles alternate."""

    separates_calls: bool
    moves_system: bool
    alternates: bool


class FittedMessages(NamedTuple):
    """The messages and tools in one form, with the numbers of messages that were merged and fillers that were added."""

    form: Form
    messages: list[Json]
    tools: list[Json]
    merges: int
    fillers: int


def fit_to_template(
    template: Template, profile: ModelProfile, messages: list[Json], tools: list[Json]
) -> FittedMessages:
    """Return the messages and tools in the richest form that `template` renders completely.

    Raise `ProviderError` if there is no such form. The arguments are not changed.
    """
    why = ""
    for fitted in _generate_candidates(profile, messages, tools):
        marks: list[str] = []
        try:
            prompt = template(*_replace_texts_with_marks(fitted, marks))
        except ProviderError as error:
            why = error.message
            continue
        if set(marks) <= set(_MARK.findall(prompt)):
            return fitted
        why = "The chat template leaves messages out."
    raise ProviderError(f"{why} It does so even with only the user and the assistant, in turns. Set chat_template.")


def report_changes(request: Request, fitted: FittedMessages, *, has_system: bool) -> None:
    """Report a repair for each way in which the fitted form differs from the original messages."""
    if fitted.form.separates_calls:
        request.report("calls_separated", "The chat template takes a call only in a turn of its own.")
    if fitted.form.moves_system and has_system:
        request.report("system_prompt_moved", "The model takes no system prompt, so it opens the user's first turn.")
    if fitted.merges:
        request.report("turns_merged", "The chat template wants roles in turns, so neighbours of one role are joined.")
    if fitted.fillers:
        request.report("filler_added", f"The chat template wants roles in turns, so a turn says {FILLER!r}.")


def _generate_candidates(profile: ModelProfile, messages: list[Json], tools: list[Json]) -> Iterator[FittedMessages]:
    """Yield the messages in each form that the profile allows, richest first, without identical results."""
    moves = [True] if profile.system_role == "user" else [False, True]
    alternates = [True] if profile.alternating_turns else [False, True]
    tried: list[tuple[list[Json], list[Json]]] = []
    for form in itertools.starmap(Form, itertools.product([False, True], moves, alternates)):
        fitted = _convert(form, messages, tools)
        if (fitted.messages, fitted.tools) not in tried:
            tried.append((fitted.messages, fitted.tools))
            yield fitted


def _convert(form: Form, messages: list[Json], tools: list[Json]) -> FittedMessages:
    """Return the messages and tools converted to `form`."""
    if form.separates_calls:
        messages = list(_separate_calls(messages))
    if form.moves_system:
        messages = _move_system_prompt(messages)
    if not form.alternates:
        return FittedMessages(form, messages, tools, 0, 0)
    joined = _merge_neighbours(messages)
    filled = list(_insert_fillers(joined))
    return FittedMessages(form, filled, tools, len(messages) - len(joined), len(filled) - len(joined))


def _turn(role: str, *texts: str) -> Json:
    return {"role": role, "content": "\n\n".join(filter(None, texts))}


def _separate_calls(messages: list[Json]) -> Iterator[Json]:
    """Yield the messages with each call in a turn of its own, directly before its result.

    This relies on the results being in the same order as their calls.
    """
    calls: Iterator[Json] = iter(())
    for message in messages:
        if message.get("tool_calls"):
            calls = iter(message["tool_calls"])
            if message["content"]:
                yield _turn("assistant", message["content"])
            continue
        if message["role"] == "tool" and (call := next(calls, None)):
            yield _turn("assistant") | {"tool_calls": [call]}
        yield message


def _move_system_prompt(messages: list[Json]) -> list[Json]:
    """Return the messages with the system prompt at the start of the user's first turn."""
    first, *rest = messages
    if first["role"] != "system":
        return messages
    if rest[0]["role"] == "user":
        return [_turn("user", first["content"], rest[0]["content"]), *rest[1:]]
    return [_turn("user", first["content"]), *rest]


def _merge_neighbours(messages: list[Json]) -> list[Json]:
    """Return the messages with neighbours of the same role merged, except for calls and results."""
    joined = []
    for role, group in itertools.groupby(messages, lambda message: "tool_calls" not in message and message["role"]):
        if role in ("user", "assistant"):
            joined.append(_turn(str(role), *[message["content"] for message in group]))
        else:
            joined += group
    return joined


def _insert_fillers(messages: list[Json]) -> Iterator[Json]:
    """Yield the messages with the fillers that make user and assistant alternate, starting with the user."""
    previous = "system"
    for message in messages:
        if message["role"] == "user" and previous == "tool":
            yield _turn("assistant", FILLER)
        elif message["role"] == "assistant" and previous in ("system", "assistant"):
            yield _turn("user", FILLER)
        yield message
        previous = message["role"]


def _replace_texts_with_marks(fitted: FittedMessages, marks: list[str]) -> tuple[list[Json], list[Json]]:
    """Return the messages and tools with a unique mark in place of each text, and append the marks to `marks`.

    Real texts cannot be searched for in the prompt, because a template may trim or quote them.
    """

    def mark() -> str:
        marks.append(f"adkmark{len(marks)}x")
        return marks[-1]

    def call(real: Json) -> Json:
        return real | {"function": real["function"] | {"arguments": real["function"]["arguments"] | {"mark": mark()}}}

    def message(real: Json) -> Json:
        calls = {"tool_calls": list(map(call, real["tool_calls"]))} if "tool_calls" in real else {}
        return real | calls | {"content": real["content"] and mark()}

    def tool(real: Json) -> Json:
        schema = real["function"]["parameters"]
        properties = schema.get("properties", {}) | {mark(): {"type": "string", "description": "A mark."}}
        changes = {"description": mark(), "parameters": schema | {"properties": properties}}
        return real | {"function": real["function"] | changes}

    return list(map(message, fitted.messages)), list(map(tool, fitted.tools))
