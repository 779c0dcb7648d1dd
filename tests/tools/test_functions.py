import asyncio
import dataclasses
import enum
import functools
import threading
from datetime import date
from typing import Annotated, Literal, TypedDict

import attrs
import pydantic
import pytest

from adk_core import Agent, Conversation, OptionsError, Tool, ToolCall, ToolContext, limits, tool
from tests.histories import picture


async def call(target, arguments=None, **keywords):
    target = target if isinstance(target, Tool) else tool(target)
    chat = Conversation([ToolCall("c", target.name, arguments)])
    [result] = await Agent("openai:m", tools=[target]).run_tools(chat, **keywords)
    return result


def test_a_functions_signature_and_docstring_become_its_schema():
    @tool(trusted=True)
    def book(
        city: Annotated[str, "Where to."],
        context: ToolContext[int],
        nights: int = 2,
        board: Literal["full"] | None = None,
    ):
        """Book a room.

        Pays later.
        """
        return city

    assert (book.name, book.description, book.trusted, book("Oslo", None)) == (
        "book",
        "Book a room.\n\nPays later.",
        True,
        "Oslo",
    )
    assert book.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where to."},
            "nights": {"type": "integer", "default": 2},
            "board": {"anyOf": [{"enum": ["full"]}, {"type": "null"}]},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


@dataclasses.dataclass
class Cat:
    name: str


@attrs.define
class Dog:
    name: str
    tricks: list[str]


class Fish(pydantic.BaseModel):
    fins: int


class Tank(TypedDict):
    fish: list[Fish]


@dataclasses.dataclass
class Home:
    pet: Cat | Dog
    rooms: int = 1


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


class Size(enum.Enum):
    SMALL = "s"


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (Cat, {"name": "a"}, Cat("a")),
        (Tank, {"fish": [{"fins": 2}]}, {"fish": [Fish(fins=2)]}),
        (list[Cat | Dog | Fish], [{"name": "a", "tricks": []}, {"fins": 1}], [Dog("a", []), Fish(fins=1)]),
        (Home, {"pet": {"name": "a"}}, Home(Cat("a"))),
        (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
        (tuple[Size, date, float], ["s", "2026-01-02", 1], (Size.SMALL, date(2026, 1, 2), 1.0)),
    ],
)
async def test_arguments_arrive_as_their_types_and_fit_their_schema(hint, given, expected):
    import jsonschema

    seen = []

    def take(value: hint):
        seen.append(value)

    made = attrs.evolve(tool(take), name="renamed")
    assert not (await call(made, {"value": given})).is_error and seen == [expected]
    jsonschema.validate({"value": given}, made.parameters)
    assert "invalid" in (await call(made, {"value": 7})).content


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({}, "missing: n"), ({"n": "1"}, "n: Expected `int`"), ({"n": True}, "bool"), ({"n": 1, "m": 2}, "'m'")],
)
async def test_bad_arguments_are_an_error_result_and_nothing_runs(arguments, cause):
    def count(n: int):
        raise SystemExit

    result = await call(count, arguments)
    assert result.is_error and cause in result.content


async def test_a_schema_tool_checks_its_arguments_and_fetches_no_reference(server):
    schema = {
        "type": "object",
        "properties": {"n": {"minimum": 1}, "word": {"pattern": r"^\p{L}+$"}, "far": {"$ref": f"{server.url}/schema"}},
    }

    def handler(context: ToolContext, **arguments):
        return [context.deps, context.call.id, arguments]

    declared = Tool(name="t", parameters=schema, handler=handler)
    assert (await call(declared, {"n": 1}, deps="d")).content == '["d","c",{"n":1}]'
    assert [(await call(declared, {"word": word})).is_error for word in ("żółć", "1")] == [False, True]
    assert "$.n" in (await call(declared, {"n": 0})).content
    assert (await call(declared, {"far": 0})).is_error and server.requests == []


@pytest.mark.parametrize(
    ("value", "content"),
    [(None, ""), (Cat("a"), '{"name":"a"}'), (Fish(fins=1), '{"fins":1}'), ([picture(), 1], (picture(), "1"))],
)
async def test_a_return_value_becomes_content(value, content):
    assert (await call(tool(lambda: value, name="t"))).content == content


async def test_a_schema_whose_references_fan_out_is_not_checked_for_ever(monkeypatch):
    monkeypatch.setattr(limits, "SCHEMA_NODES", 500)
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}
    result = await call(Tool(name="t", parameters={"$ref": "#/$defs/0", "$defs": levels}, handler=print))
    assert result.is_error and "limit of 500" in result.content


async def test_an_exception_and_a_timeout_are_error_results():
    def explode():
        raise TimeoutError("its own")

    assert "TimeoutError: its own" in (await call(explode)).content
    assert "timed out after 0.01 s" in (await call(tool(asyncio.Event().wait, timeout=0.01))).content
    release = threading.Event()
    assert "timed out" in (await call(tool(lambda: release.wait(30), name="blocks", timeout=0.01))).content
    release.set()


async def test_what_a_partial_binds_is_hidden_from_the_model():
    async def query(text: str, password: str):
        return password

    made = tool(functools.partial(query, password="hush"))
    assert "hush" not in str(made.parameters) and (await call(made, {"text": "", "password": "x"})).is_error
    assert (await call(made, {"text": ""})).content == "hush"


def test_a_tool_that_cannot_work_is_refused_by_name():
    def needs(thing: threading.Thread): ...

    with pytest.raises(OptionsError, match=r"'needs'.*Thread"):
        tool(needs)
    with pytest.raises(OptionsError, match="Two tools are named 'same'"):
        Agent("openai:m", tools=[tool(lambda: 1, name="same"), tool(lambda: 2, name="same")])
