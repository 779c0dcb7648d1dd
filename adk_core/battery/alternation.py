"""For wires whose turns are `{"role": ..., "content": [blocks]}` and must alternate between user and assistant."""

from collections.abc import Callable, Sequence
from typing import Literal

from adk_core.battery.history import RenderedReply
from adk_core.hookspecs import hookimpl
from adk_core.jsonio import Json
from adk_core.values.request import Request

# Visible, since blank text is refused, and as near to saying nothing as text can be.
FILLER = "."


def as_turns(request: Request, reply: RenderedReply) -> list[Json]:
    """An `arrange` for `assemble`: one assistant turn, then one user turn of results.

    The hooks may have given whole turns, as `render_message` does, or bare blocks.
    """
    turns = []
    for role, items in (("assistant", reply.items), ("user", reply.results)):
        if blocks := [block for item in items for block in (item["content"] if "role" in item else (item,))]:
            turns.append({"role": role, "content": blocks})
    return turns


def alternate(
    request: Request,
    turns: Sequence[Json],
    text_block: Callable[[str], Json],
    *,
    policy: Literal["merge", "filler", "reject"] = "merge",
    keep_apart: Callable[[Json, Json], bool] | None = None,
    may_end_with_assistant: bool = False,
) -> list[Json]:
    """Turns that begin and end with the user's and alternate in between. `turns` is left as it is.

    Neighbours of one role are joined under `"merge"`, unless `keep_apart(first, second)`; otherwise a
    filler turn goes between them. `"reject"` changes nothing, so that the provider's own error shows.
    """
    if policy == "reject":
        return list(turns)
    result: list[Json] = []

    def fill(role: str, where: str) -> None:
        request.report("filler_added", f"A {role} turn that says {FILLER!r} was added {where}.")
        result.append({"role": role, "content": [text_block(FILLER)]})

    role, joined = "assistant", None
    for turn in turns:
        if turn["role"] != role:
            role = turn["role"]
        elif not result:
            fill("user", "at the start")
        elif policy == "merge" and not (keep_apart and keep_apart(result[-1], turn)):
            request.report("turns_merged", f"Turn {len(result) - 1} is made of several {role} turns.")
            if result[-1] is not joined:
                joined = result[-1] = result[-1] | {"content": list(result[-1]["content"])}
            result[-1]["content"] += turn["content"]
            continue
        else:
            fill("assistant" if role == "user" else "user", f"as turn {len(result)}")
        result.append(turn)
    if role == "assistant" and not (may_end_with_assistant and result):
        fill("user", "at the end")
    return result


@hookimpl
async def enforce_alternation(request: Request, turns: Sequence[Json]) -> Sequence[Json]:
    return turns
