"""What only one format has."""

import ast
import random

import pytest

from adk_core import Tool
from adk_core.builtin.parsers.literals import read_value
from tests.parsers.writing import read


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('{"arguments": {"name": "clock"}, "name": "weather"}', {"name": "clock"}),
        ('{"name": "weather", "arguments": "{\\"days\\": 1}"}', {"days": 1}),
        ('{"name": "weather"}', {}),
        ('{"name": "weather", "city": "Rome"}', None),
        ('{"name": "weather", "arguments": [1]}', None),
        ('{"name": "weather", "arguments": {"days": 1}', None),
        ('{"arguments": {"days": }, "name": "weather"}', None),
        ("{'name': 'weather', 'arguments': {}}", None),
    ],
)
def test_a_json_call_is_read_or_refused_without_harm_to_the_next(body, arguments):
    text = f'<tool_call>{body}</tool_call><tool_call>{{"name": "clock", "arguments": {{}}}}'
    assert read("hermes", text) == [("weather", arguments), ("clock", {})]


@pytest.mark.parametrize(
    "text",
    [
        "Calls go between <tool_call> and </tool_call>, or after [TOOL_CALLS] weather permitting.",
        "I could call weather(city='Rome') or [weather(city='Rome')] for you.",
        "[weather(city='Rome')] is how it is written.",
        "[weather(s)](https://example.com)",
        "    [weather(city='Rome')]",
        'Send {"name": "weather", "parameters": {}}',
        '{"name": "weather", "parameters": {}} is an example.',
        '{"name": "weather"}',
        '{"name": "weather", "description": "A tool.", "parameters": {"type": "object"}}',
        "```python\nweather(city='Rome')\n```",
        "```tool_code\nif raining:\n    weather(city='Rome')\n```",
        "A turn ends with <|end|>.",
        "Its name follows <|channel|> in the header.",
    ],
)
def test_prose_about_calls_is_left_alone(text):
    assert read("auto", text) == []


def test_a_parser_reads_only_its_own_format():
    assert read("hermes", "[TOOL_CALLS]clock[ARGS]{}\n[clock()]") == []


@pytest.mark.parametrize(
    "arguments", ["'Rome'", "a=open('x')", "a=1+1", "a=f'{b}'", "**a", "a=1, a=2", "a={1}", "a=1e999"]
)
def test_python_arguments_are_named_literals_or_the_call_does_not_run(arguments):
    assert read("pythonic", f"[weather({arguments}), clock()]") == [("weather", None), ("clock", {})]


def test_a_call_that_is_part_of_an_expression_does_not_run():
    assert read("gemma", "```tool_code\nclock() if late else None\n```") == [("clock", None), "if late else None"]


def test_literals_are_read_as_python_reads_them():
    rng = random.Random(9)
    texts = ["".join(rng.choices("a'\"\\\n\0é😀\x7f", k=rng.randrange(8))) for _ in range(300)]
    sources = [*map(repr, texts), *map(ascii, texts), r"r'\d\n'", '"""a\n"b"."""', "(1)", "1_000", "-.5e3", r"'\101'"]
    for source in sources:
        assert read_value(source) == ast.literal_eval(source)
    assert read_value(r"('\d', '\ud83d\ude00', (1,))") == ["\\d", "😀", [1]]


def test_harmony_analysis_becomes_a_thought():
    thinking = "<|channel|>analysis<|message|>Ask the clock.<|end|><|start|>assistant"
    thought = ("thought", "Ask the clock.")
    call = "<|channel|>commentary to=functions.clock<|message|>{}"
    preamble = "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
    assert read("gpt_oss", thinking + preamble + call) == [thought, "Looking.", ("clock", {})]
    assert read("gpt_oss", thinking + "<|channel|>final<|message|>Noon.<|return|>") == [thought, "Noon."]
    assert read("gpt_oss", f"<|channel|>final<|message|>Write `{call}`.") == [f"Write `{call}`."]
    assert read("gpt_oss", f"<|channel|>analysis<|message|>Maybe {call}<|end|>") == [("thought", f"Maybe {call}")]


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, '\n  {"a": 1}\n', '\n  {"a": 1}\n'),
        ({"type": "integer"}, "7", 7),
        ({"type": "integer"}, "seven", "seven"),
        ({"type": "number"}, "7", 7),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, '["a\\/b", 1]', ["a/b", 1]),
        ({"type": "object"}, "{'a': None}", {"a": None}),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "null", None),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/code"}, "7", "7"),
        ({"$ref": "#/properties/x"}, "7", 7),
    ],
)
def test_qwen_values_take_the_type_in_the_schema(schema, written, value):
    parameters = {"type": "object", "properties": {"x": schema}, "$defs": {"code": {"type": "string"}}}
    tools = {"f": Tool(name="f", parameters=parameters, handler=print)}
    text = f"<tool_call>\n<function=f>\n<parameter=x>\n{written}\n</parameter>\n</function>\n</tool_call>"
    assert read("qwen3_coder", text, tools) == [("f", {"x": value})]


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    ["<tool_call>", "[", "<tool_call>{", "<think>", "<|channel|>", "[launch(\n", "<function=launch><parameter=a>", " "],
)
def test_a_megabyte_of_openings_is_prose(unit):
    """If the text were searched again from each opening, this would not end."""
    assert read("auto", unit * (2**20 // len(unit))) == []
