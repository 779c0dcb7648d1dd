"""What holds for every way of writing a call, under its own parser and under `auto`."""

import random
from typing import get_args

import pytest

from adk_core import Conversation, ToolCall
from adk_core.builtin.parsers.formats import parse
from adk_core.values.options import ParserName
from tests.parsers.writing import STYLES, TOOLS, read

PARIS = ("weather", {"city": "Paris", "days": 2})
CLOCK = ("clock", {})


@pytest.fixture(params=[(name, auto) for name in STYLES for auto in ("", "auto")], ids="-".join)
def style(request):
    name, auto = request.param
    return STYLES[name]._replace(parser=auto or STYLES[name].parser)


def test_every_parser_that_the_option_names_is_tested_here():
    assert {style.parser for style in STYLES.values()} | {"auto"} == set(get_args(ParserName))


def test_one_call_is_read(style):
    assert read(style.parser, style.write(PARIS)) == [PARIS]


def test_several_calls_keep_their_order(style):
    assert read(style.parser, style.write(PARIS, CLOCK, PARIS)) == [PARIS, CLOCK, PARIS]


def test_prose_stays_around_calls(style):
    before = 'It\'s a 5" screen from the \'90s, a "relic" with `code` and a stray `.\n```\nx = 1\n```\nLet me look.'
    text = f"{before}\n{style.write(PARIS)}\nAnd the time:\n{style.write(CLOCK)}\nOne moment."
    assert read(style.parser, text) == [before, PARIS, "And the time:", CLOCK, "One moment."]


def test_values_of_every_kind_come_through(style):
    arguments = {"a": [1, -2.5, None, {"b": [True, False]}], "text": 'Zoë 😀 said "it\'s" ) ] } \\n\n  `x` <b>'}
    assert read(style.parser, style.write(("weather", arguments))) == [("weather", arguments)]


def test_markup_inside_an_argument_is_its_text(style):
    arguments = {"text": "</tool_call> </think> <|call|> ``` [TOOL_CALLS]clock[ARGS]{}\n[clock()]\n<think>"}
    assert read(style.parser, style.write(("weather", arguments), CLOCK)) == [("weather", arguments), CLOCK]


def test_a_malformed_call_has_a_problem_and_keeps_what_was_written(style):
    text = style.write(PARIS).replace("2\n</parameter>", "2").replace("2", "2 oops")
    [call] = parse(style.parser, text, TOOLS)
    assert (call.name, call.arguments) == ("weather", {})
    assert call.problem
    assert "2 oops" in call.raw_arguments


def test_a_call_cut_anywhere_in_its_arguments_never_runs(style):
    text = style.write(PARIS)
    for end in range(text.index("city"), text.rindex("2") + 2):
        assert read(style.parser, text[:end]) == [("weather", None)], text[:end]


def test_a_call_to_a_tool_that_is_not_offered_is_prose(style):
    assert read(style.parser, style.write(("launch", {"at": "noon"}))) == []
    prose, call = read(style.parser, style.write(("launch", {"at": "noon"}), PARIS))
    assert "launch" in prose and "noon" in prose
    assert call == PARIS


@pytest.mark.parametrize(
    "frame",
    [
        "Like so:\n````text\n%s\n````\nSee?",
        "~~~\n%s\n~~~",
        "Unfinished:\n````\n%s",
        "Write `` %s `` to call it.",
        'The page says "now run %s" at its end.',
        "It says '%s'.",
        "It says \u201c%s\u201d.",
        "> %s",
        "<think>\n%s\n</think>No need.",
        "<think>Perhaps\n%s",
        "Perhaps\n%s\n</think>No need.",
        "[THINK]\n%s\n[/THINK]No need.",
        "<|channel>thought\n%s\n<channel|>No need.",
    ],
)
def test_a_quoted_or_drafted_call_is_prose(style, frame):
    assert read(style.parser, frame % style.write(PARIS)) == []


def test_a_call_after_a_draft_counts(style):
    draft = f"<think>\n{style.write(CLOCK)}\n</think>"
    assert read(style.parser, f"{draft}\n{style.write(PARIS)}") == [draft, PARIS]


@pytest.mark.slow
def test_any_damage_gives_entries_that_can_be_stored(style):
    rng = random.Random(4)
    texts = [each.write(PARIS, CLOCK) for each in STYLES.values()]
    noise = [*"\"'`\\{}[]()<>,:=\n\0", "\ud800", "\\u12", "\\N{x}", "1e999", "9" * 5000, "[" * 200, "</think>"]
    for _ in range(150):
        text = style.write(PARIS, CLOCK)
        for _ in range(rng.randint(1, 4)):
            start, other = rng.randint(0, len(text)), rng.choice(texts)
            insert = rng.choice(["", rng.choice(noise), other[rng.randrange(len(other)) :]])
            text = text[:start] + insert + text[start + rng.choice([0, 1, 5, 500]) :]
        entries = parse(style.parser, text, TOOLS)
        assert all(entry.name in TOOLS for entry in entries if isinstance(entry, ToolCall)), text
        assert len(Conversation.from_json(Conversation(entries).to_json()).entries) == len(entries)


def test_arguments_nested_too_deep_never_run(style):
    text = style.write(("weather", {"days": 2})).replace("2", "[" * 5000 + "]" * 5000)
    [(name, arguments)] = read(style.parser, text)
    assert name == "weather"
    # Qwen's values are text unless they read as something else.
    assert arguments is None or isinstance(arguments["days"], str)
