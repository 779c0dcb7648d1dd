import dataclasses
import json
from typing import TypedDict

import attrs
import pydantic
import pytest

from adk_core import Agent, Generation, Message, OptionsError, OutputError, TextDelta, ToolCall, hookimpl
from adk_core.testing import ScriptedModel


@dataclasses.dataclass
class City:
    name: str
    people: int


@attrs.frozen
class River:
    length: int = attrs.field(validator=attrs.validators.gt(0))


class Peak(pydantic.BaseModel):
    height: int


class Lake(TypedDict):
    depth: int


OSLO = {"name": "Oslo", "people": 7}


@hookimpl(specname="accepts_output_schema")
def by_tool():
    return False


async def answer(output_type, *responses, **arguments):
    return await Agent("openai:m", plugins=[ScriptedModel(*responses)], **arguments).run("Go.", output_type=output_type)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_invalid_answer_and_then_a_valid_one_give_the_value(fake, connect, server, stream):
    def census() -> int:
        return 7

    answers = ToolCall("c", "census"), '{"name": "Oslo", "people": "7"}', json.dumps(OSLO)
    server.add(*(fake.reply(each, stream=stream) for each in answers))
    async with connect(fake, tools=[census], output_type=City, options={"stream": stream}).stream("Go.") as run:
        text = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    assert run.result.output == City("Oslo", 7) and text.endswith(run.result.text)
    assert b"people" in server.requests[0].body and b"final_answer" not in server.requests[0].body
    assert b"Expected `int`, got `str`" in server.requests[2].body
    assert [fake.problems(request.json) for request in server.requests] == [[]] * 3


async def test_the_same_holds_through_a_tool_where_the_wire_has_no_format(fake, connect, server):
    server.add(
        fake.reply(ToolCall("a", "final_answer", {"name": "Oslo"})), fake.reply(ToolCall("b", "final_answer", OSLO))
    )
    agent = connect(fake, output_type=City, plugins=[by_tool])
    result = await agent.run("Go.")
    assert (result.output, result.stop_reason) == (City("Oslo", 7), "stop")
    assert "people" in fake.exchanges(server.requests[1].json)[0][3]
    assert [fake.problems(request.json) for request in server.requests] == [[]] * 2
    assert (await agent.render(result.conversation)).repairs == result.repairs


@pytest.mark.parametrize(
    ("output_type", "text", "expected"),
    [
        (River, '{"length": 3}', River(3)),
        (Peak, '```json\n{"height": 3}\n```', Peak(height=3)),
        (Lake, '{"depth": 3}', {"depth": 3}),
        (list[City], json.dumps({"value": [OSLO]}), [City("Oslo", 7)]),
        (list[int], "[1]", [1]),
        (City | River | Peak | Lake, '{"value": {"height": 3}}', Peak(height=3)),
        (City | None, '{"value": null}', None),
        (str, "plain", "plain"),
    ],
)
async def test_each_kind_of_type_is_read(output_type, text, expected):
    assert (await answer(output_type, text)).output == expected


async def test_the_attempts_are_bounded_and_the_error_holds_the_text():
    with pytest.raises(OutputError, match=r"2 attempts.*length") as raised:
        await answer(River, "No idea.", '{"length": -1}', output_retries=1)
    assert raised.value.text == '{"length": -1}'


@pytest.mark.parametrize(
    "response",
    [
        Generation([Message("assistant", "12")], stop_reason="length"),
        Generation([ToolCall("c", "final_answer", {"value": 12})], stop_reason="length"),
        Message("assistant", "12", kind="refusal"),
    ],
)
async def test_a_cut_answer_or_a_refusal_is_never_output(response):
    with pytest.raises(OutputError, match=r"'length'|'refusal'") as raised:
        await answer(int, response)
    assert "12" in raised.value.text


async def test_commentary_is_no_part_of_the_answer():
    assert (await answer(list[int], [Message("assistant", "Counting.", kind="commentary"), "[1]"])).output == [1]


async def test_a_run_that_is_stopped_early_has_no_output():
    @hookimpl
    def should_continue():
        return False

    result = await Agent("openai:m", output_type=City, plugins=[ScriptedModel("No."), should_continue]).run("Go.")
    with pytest.raises(OutputError, match="should_continue"):
        result.output  # noqa: B018


def test_a_type_with_no_schema_is_refused_when_the_agent_is_built():
    with pytest.raises(OptionsError, match="output_type"):
        Agent("openai:m", output_type=Agent)


@dataclasses.dataclass
class Even:
    number: int = 0

    def __post_init__(self):
        assert self.number % 2 == 0


@dataclasses.dataclass
class Unsure:
    why: str = ""


async def test_a_failed_assert_is_a_reason_and_another_member_does_not_swallow_the_answer():
    assert (await answer(Unsure | Even, '{"number": 1}', '{"number": 2}')).output == Even(2)
