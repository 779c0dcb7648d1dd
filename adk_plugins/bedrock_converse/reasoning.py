"""Reasoning blocks: how they are kept, when they go back, and when Claude cannot think."""

from collections.abc import Sequence

from adk_core import Json, Request, Thought, hookimpl
from adk_core.battery import claude_may_think, claude_reasoning, replayable_thought
from adk_plugins.bedrock_converse.families import family_of, find_family
from adk_plugins.bedrock_converse.wire import holds_results


def read_thought(request: Request, content: Json) -> Thought:
    """Only what is signed or redacted has a payload: no model takes other reasoning back."""
    if content.get("redactedContent"):
        return replayable_thought(request, "", {"reasoningContent": content})
    said = {"text": ""} | (content.get("reasoningText") or {})
    if not said.get("signature"):
        return Thought(said["text"])
    return replayable_thought(request, said["text"], {"reasoningContent": {"reasoningText": said}})


@hookimpl
async def render_reasoning(
    request: Request, thought: Thought, prefix_matches: bool, exchange_open: bool
) -> Sequence[Json]:
    maker = str((thought.payload or {}).get("model"))
    if family_of(request).signed_reasoning and (maker == request.model or find_family(maker).signed_reasoning):
        return claude_reasoning(thought, prefix_matches=prefix_matches, exchange_open=exchange_open)
    return []


def _open_exchange(turns: Sequence[Json]) -> int:
    """Where the turns begin that follow the user's last words."""
    start = len(turns)
    while start and (turns[start - 1]["role"] == "assistant" or holds_results(turns[start - 1])):
        start -= 1
    return start


def drop_stale_reasoning(request: Request, turns: list[Json], start: int, end: int) -> None:
    """Turns in this range were signed over media that is now a description, which the fingerprint has not seen."""
    for at in range(start, min(end, _open_exchange(turns))):
        content = [block for block in turns[at]["content"] if "reasoningContent" not in block]
        if len(content) < len(turns[at]["content"]):
            request.report("reasoning_dropped", f"The reasoning in turn {at} is not replayed: media before it is gone.")
            turns[at] = turns[at] | {"content": content}


def thinking_setting(request: Request, fields: Json) -> Json:
    """Claude's `thinking` among the additional fields; empty if it is off."""
    thinking = fields.get("thinking") if family_of(request).signed_reasoning else None
    return thinking if isinstance(thinking, dict) and thinking.get("type") != "disabled" else {}


def settle_thinking(request: Request, fields: Json, turns: Sequence[Json]) -> None:
    """With a fixed budget, Claude refuses to go on with a tool exchange that does not open with its reasoning."""
    if thinking_setting(request, fields).get("type") != "enabled":
        return
    if not claude_may_think(
        request, turns, holds_results=holds_results, is_thinking=lambda block: "reasoningContent" in block
    ):
        del fields["thinking"]
