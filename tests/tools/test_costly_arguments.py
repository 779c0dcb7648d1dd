"""Each hostile input here would take hours if it were checked naively, so a test that ends has made its point."""

import dataclasses
import json
import re
from typing import Annotated, NamedTuple, NewType, TypedDict

import attrs
import msgspec
import pydantic
import pytest

from adk_core import Agent, OutputError, Tool, limits, tool
from adk_core.testing import ScriptedModel
from tests.tools.calling import call, turns_during

WORDS = r"^(\w+\s?)+$"
NEAR_MISS = "w" * 60 + "?"
Words = Annotated[str, msgspec.Meta(pattern=WORDS)]


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_SECONDS", 0.05)
    monkeypatch.setattr(limits, "CHECK_SECONDS", 0.3)


@dataclasses.dataclass
class Note:
    title: Words


@attrs.define
class Label:
    title: Words


class Card(msgspec.Struct, rename="upper"):
    title: Words


class Row(msgspec.Struct, array_like=True):
    size: int
    title: Words


class Entry(TypedDict):
    title: Words


class Pair(NamedTuple):
    title: Words


@dataclasses.dataclass
class Folder:
    title: Words
    inner: list["Folder"]


class Compiled(pydantic.BaseModel):
    title: str = pydantic.Field(pattern=re.compile(WORDS))


class ByRe(pydantic.BaseModel, regex_engine="python-re"):
    titles: list[Annotated[str, pydantic.StringConstraints(pattern=WORDS)]]


@pydantic.dataclasses.dataclass(config={"regex_engine": "python-re"})
class Checked:
    title: str = pydantic.Field(pattern=WORDS)


HINTS = [
    (Words, lambda text: text),
    (Words | None, lambda text: text),
    (NewType("Title", Words), lambda text: text),
    (set[Words], lambda text: [text]),
    (tuple[int, Words], lambda text: [1, text]),
    (dict[Words, int], lambda text: {text: 1}),
    (dict[str, Note], lambda text: {"a": {"title": text}}),
    (Note | Card, lambda text: {"TITLE": text}),
    (Label, lambda text: {"title": text}),
    (Row, lambda text: [1, text]),
    (Entry, lambda text: {"title": text}),
    (Pair, lambda text: [text]),
    (Folder, lambda text: {"title": "a", "inner": [{"title": "b", "inner": [{"title": text, "inner": []}]}]}),
    (Compiled, lambda text: {"title": text}),
    (list[ByRe], lambda text: [{"titles": [text]}]),
    (Checked, lambda text: {"title": text}),
    (Annotated[str, pydantic.Field(pattern=re.compile(WORDS))], lambda text: text),
    (Annotated[str, pydantic.Field(pattern=WORDS)], lambda text: text),
]


def taking(hint):
    def take(value: hint):
        return "ran"

    return tool(take)


def declared(schema, **root):
    return Tool(name="t", parameters={"properties": {"value": schema}} | root, handler=lambda **_: "ran")


@pytest.mark.slow
@pytest.mark.parametrize(("hint", "holding"), HINTS)
async def test_a_pattern_anywhere_in_a_hint_is_enforced_and_cannot_run_away(hint, holding):
    results = [await call(taking(hint), {"value": holding(text)}) for text in ("two words", "?", NEAR_MISS)]
    assert [result.is_error for result in results] == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize(("hint", "holding"), HINTS)
async def test_a_pattern_in_a_typed_answer_cannot_run_away(hint, holding):
    model = ScriptedModel(json.dumps(holding(NEAR_MISS)))
    with pytest.raises(OutputError, match="pattern"):
        await Agent("openai:m", output_type=hint, output_retries=0, plugins=[model]).run("Go.")


@pytest.mark.parametrize("pattern", [r"(\w+\s?)+$", r"^(\w+\s?)+$|\?", r"(?x) (\w+\s?)+ $  # words"])
async def test_a_text_that_matches_only_after_endless_backtracking_is_refused(pattern):
    result = await call(taking(Annotated[str, msgspec.Meta(pattern=pattern)]), {"value": NEAR_MISS + "w"})
    assert result.is_error and "patterns takes more than the limit" in result.content


async def test_many_texts_share_one_allowance_for_patterns():
    slow = Annotated[str, msgspec.Meta(pattern=r"^(\w+\s?)+$|\?")]
    assert not (await call(taking(list[slow]), {"value": ["w" * 12 + "?"]})).is_error
    turns, result = await turns_during(call(taking(list[slow]), {"value": ["w" * 12 + "?"] * 5000}))
    assert "limit" in result.content and turns > 2


TWICE = "^(w|ww|\\w)+$"
NESTED = {"anyOf": [{"items": {"$ref": "#/properties/value"}, "minItems": 2}] * 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": TWICE}, NEAR_MISS),
        ({"pattern": "((w{9999}){9999}){9999}"}, "w"),
        ({"pattern": "(" * 50 + "w" + ")+" * 50}, "w"),
        ({"propertyNames": {"pattern": TWICE}}, {NEAR_MISS: 1}),
        ({"patternProperties": {TWICE: {}}}, {NEAR_MISS: 1}),
        ({"additionalProperties": False, "patternProperties": {WORDS: {}}}, {NEAR_MISS: 1}),
        ({"unevaluatedProperties": False, "allOf": [{"patternProperties": {WORDS: {}}}]}, {NEAR_MISS: 1}),
        ({"$schema": "https://json-schema.org/draft/2020-12/schema", "pattern": WORDS}, NEAR_MISS),
        ({"contains": {"pattern": TWICE}}, [NEAR_MISS] * 1000),
        ({"items": {"enum": list(range(20_000))}}, [19_999] * 20_000),
        ({"items": True, "unevaluatedItems": False}, [0] * 200_000),
        (NESTED, json.loads("[" * 60 + "]" * 60)),
    ],
    ids=lambda value: "+".join(value)[:40] if isinstance(value, dict) else "",
)
async def test_no_keyword_of_a_schema_can_run_away(schema, value, monkeypatch):
    monkeypatch.setattr(limits, "CHECK_SECONDS_PER_MIB", 0)
    assert (await call(declared(schema), {"value": value})).is_error


async def test_a_long_check_leaves_the_event_loop_free_and_still_passes(monkeypatch):
    monkeypatch.setattr(limits, "CHECK_SECONDS", 20)
    rows = declared({"uniqueItems": True, "items": {"type": "object"}})
    turns, result = await turns_during(call(rows, {"value": [{"n": n} for n in range(20_000)]}))
    assert result.content == "ran" and turns > 5


@pytest.mark.parametrize(
    ("items", "is_unique"),
    [
        ([1, True, "1", [1], [True], {"a": 0}, {"a": False}, [], {}], True),
        ([1, 1.0], False),
        ([{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}], False),
    ],
)
async def test_items_are_equal_as_json_schema_defines_it(items, is_unique):
    assert (await call(declared({"uniqueItems": True}), {"value": items})).is_error is not is_unique


@pytest.mark.parametrize("closing", ["additionalProperties", "unevaluatedProperties"])
async def test_keys_are_still_sorted_by_their_patterns(closing):
    schema = {"properties": {"id": {}}, "patternProperties": {"^x-": {"type": "integer"}}, closing: False}
    values = [{"id": "a", "x-a": 1}, {"x-a": "1"}, {"y": 1}]
    assert [(await call(declared(schema), {"value": value})).is_error for value in values] == [False, True, True]


@pydantic.dataclasses.dataclass
class Parcel:
    grams: int = pydantic.Field(gt=0, description="With its box.")
    code: str = pydantic.Field("", alias="postCode")


@dataclasses.dataclass
class Van:
    load: tuple[Parcel, ...]


@pytest.mark.parametrize(
    ("hint", "holding"),
    [
        (Parcel, lambda parcel: parcel),
        (list[Parcel | None], lambda parcel: [parcel]),
        (dict[int, Parcel], lambda parcel: {"1": parcel}),
        (Van, lambda parcel: {"load": [parcel]}),
    ],
)
async def test_a_pydantic_dataclass_keeps_its_descriptions_aliases_and_constraints(hint, holding):
    def send(value: hint):
        return repr(value)

    assert "With its box." in json.dumps(tool(send).parameters)
    assert "code='N1'" in (await call(send, {"value": holding({"grams": 5, "postCode": "N1"})})).content
    assert (await call(send, {"value": holding({"grams": 0})})).is_error
