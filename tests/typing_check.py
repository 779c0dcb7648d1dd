"""What a user's type checker must see. It is checked by mypy and never run."""

from dataclasses import dataclass
from typing import assert_type

from adk_core import Agent, ToolContext


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    tricks: int


async def outputs(context: ToolContext[int]) -> None:
    assert_type(context.deps, int)
    assert_type((await Agent("a:b").run("Go.")).output, str)
    assert_type((await Agent("a:b", output_type=Cat).run("Go.")).output, Cat)
    assert_type((await Agent("a:b", output_type=Cat | Dog).run("Go.")).output, Cat | Dog)
    assert_type((await Agent("a:b").run("Go.", output_type=list[Cat | Dog])).output, list[Cat | Dog])
    async with Agent("a:b", output_type=Cat | None).stream("Go.") as run:
        assert_type(run.result.output, Cat | None)
