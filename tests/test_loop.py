import json

import pytest

from adk_core import TextDelta, ToolCall
from tests.fakes import Signed


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_loop_runs_to_its_answer(fake, connect, server, stream):
    server.add(
        fake.reply(Signed("s1", "Adding."), ToolCall("c1", "add", {"a": 2, "b": 3}), stream=stream),
        fake.reply("It is five.", stream=stream),
    )
    async with connect(fake, tools=[add], options={"stream": stream}).stream("2 + 3?") as run:
        deltas = [event.text async for event in run if isinstance(event, TextDelta)]
    assert "".join(deltas) == run.result.text == "It is five."
    assert (run.result.usage.input_tokens, run.result.usage.output_tokens) == (42, 16)
    assert (run.result.stop_reason, run.result.repairs, run.result.model) == ("stop", (), fake.MODEL)
    second = server.requests[1].json
    [(call_id, name, arguments, result)] = fake.exchanges(second)
    assert (call_id, name, arguments) == ("c1", "add", {"a": 2, "b": 3}) and "5" in result.replace("\\n", "\n").split()
    assert fake.problems(second) == [] and "s1" in json.dumps(second)
