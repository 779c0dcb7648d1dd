import json
import random
import re
import tracemalloc

import pytest

from adk_core.builtin.artifacts import query_limits
from adk_core.builtin.artifacts.sources import PIECE
from tests.artifacts.asking import all_rows, ask, holding
from tests.seeds import seeds

SHOP = json.dumps({"items": [{"name": f"item {n}", "price": n} for n in range(2000)], "owner": "Zoë"})
GUIDE = """\
# Guide
## Install ##
Run it.
````sh
# a comment
```
# still code
````
### On Linux
#hashtag
## Use
First.
## Use
Second.
"""


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(query_limits, "QUERY_SECONDS", 0.1)


async def test_read_gives_a_numbered_range_of_lines():
    assert (await ask("a\r\nb\n\nd\ne", "read", start_line=2, end_line=4)).content == "2: b\n3: \n4: d"
    assert (await ask("a\nb\n", "read", end_line=99)).content == "1: a\n2: b"
    assert (await ask("", "read")).content == "The artifact is empty."


@pytest.mark.parametrize("seed", seeds(3))
async def test_following_the_notes_reads_every_character_once(seed):
    rng = random.Random(seed)
    sizes = [*rng.choices([0, 1, 80, 7_600], k=30), PIECE - 1, 2 * PIECE + seed]
    rng.shuffle(sizes)
    lines = ["".join(rng.choices("ab é😀\u2028", k=size)) for size in sizes]
    found = [""] * len(lines)
    for row in await all_rows(rng.choice(["\n", "\r\n"]).join([*lines, ""]), "read"):
        line, column, text = re.fullmatch(r"(\d+):(?:(\d+):)? (.*)", row).groups("1")
        assert int(column) == len(found[int(line) - 1]) + 1
        found[int(line) - 1] += text
    assert found == lines


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["77", r"^\d+7$", r"\A9", r"5(?!\s)$", r"1\s+2", "^$"])
async def test_grep_finds_what_a_search_of_each_line_finds(pattern):
    lines = [str(number) * (number % 1000 != 0) for number in range(60_000)]
    expected = [f"{number}: {line}" for number, line in enumerate(lines, 1) if re.search(pattern, line)]
    assert await all_rows("\r\n".join(lines), "grep", pattern=pattern) == (expected or ["No line matches."])


async def test_grep_can_ignore_case():
    assert (await ask("ÉCHEC\nok", "grep", pattern="échec", ignore_case=True)).content == "1: ÉCHEC"


@pytest.mark.parametrize("place", [0, *(2 * PIECE + shift for shift in (-8196, -8193, -8192, -4, -1, 0)), 4 * PIECE])
@pytest.mark.parametrize("pattern", ["NEEDLE", "N[E]+DLE"])
async def test_a_match_anywhere_in_a_long_line_is_found_once_with_its_column(place, pattern):
    line = "x" * place + "NEEDLE" + "x" * (4 * PIECE - place)
    [row] = await all_rows(f"{line}\nshort", "grep", pattern=pattern)
    column, excerpt = re.match(r"1:(?:(\d+):)? (\w+)", row).groups("1")
    assert int(column) + excerpt.index("NEEDLE") == place + 1


async def test_anchors_hold_only_at_the_real_ends_of_a_long_line():
    assert (await ask("a" + "x" * 5 * PIECE + "z", "grep", pattern="^x|x$")).content == "No line matches."


async def test_a_search_that_could_have_missed_a_very_long_match_says_so():
    assert "may be missed" in (await ask("a" + "x" * 5 * PIECE + "z", "grep", pattern="ax+z")).content


async def test_paging_through_one_long_line_misses_no_match():
    line = "".join(f"<{number}>" + "." * (number * 37 % 2500) for number in range(400))
    rows = await all_rows(line, "grep", pattern=r"<\d+>")
    assert set(re.findall(r"<(\d+)>", "\n".join(rows))) == set(map(str, range(400)))


async def test_a_long_line_is_searched_and_read_in_little_memory():
    await ask("loads the libraries", "grep", pattern="x")
    chat = holding("x" * 20_000_000 + "NEEDLE")
    tracemalloc.start()
    try:
        found = await ask(chat, "grep", pattern="NE+DLE")
        read = await ask(chat, "read", start_column=20_000_001)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.content.endswith("xNEEDLE") and read.content == "1:20000001: NEEDLE"
    assert peak < 4_000_000


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("read", {"start_line": 9}, "has 2 lines"),
        ("read", {"start_line": 0}, "start_line"),
        ("read", {"start_line": 2, "end_line": 1}, "before"),
        ("read", {"artifact": "../it"}, "no artifact '../it'. Its latest are: it"),
        ("grep", {"pattern": "(a|aa)+$"}, "too long"),
        ("grep", {"pattern": "("}, "not a valid"),
        ("grep", {"pattern": "a" * 1001}, "at most 1000"),
        ("grep", {"pattern": "((a{999}){999}){999}"}, "repeats too much"),
        ("grep", {"pattern": "a{999999999}"}, "repeats too much"),
        ("grep", {"pattern": "(" * 40 + "a" + ")+" * 40}, "repeats too much"),
        ("grep", {"pattern": "(?x)(a{9 9 9 9}) {9 9 9 9}"}, "flag x"),
        ("grep", {"pattern": "(?R)"}, "recursive"),
        ("json", {"path": "$.a"}, "not JSON"),
        ("json", {"path": "$["}, "JSONPath"),
        ("markdown", {"section": "Absent"}, "no heading 'Absent'"),
    ],
)
async def test_a_bad_query_is_an_error_result_that_names_the_cause(impatient, name, arguments, cause):
    result = await ask("a" * 80 + "!\nb", name, **arguments)
    assert result.is_error and cause in result.content


@pytest.mark.parametrize("pattern", [r"(\d{1,3}\.){3}\d{1,3}", r"\(?x\)?", r"(?i)(\w+ )+[0-9A-F]{64}", r"\p{L}+ \d+"])
async def test_everyday_patterns_are_not_refused(pattern):
    assert (await ask(f"host 10.0.0.1 (x) sum {'f' * 64}", "grep", pattern=pattern)).content.startswith("1: host")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("$.owner", "$['owner']: \"Zoë\""),
        ("$.items[?@.price > 1998].name", "$['items'][1999]['name']: \"item 1999\""),
        ("$..[?match(@.name, 'i.* 7')].price", "$['items'][7]['price']: 7"),
        ("$.items[?search(@.name, '1234')].price", "$['items'][1234]['price']: 1234"),
        ("$.absent", "Nothing matches."),
    ],
)
async def test_json_is_queried_by_path(path, expected):
    assert (await ask(SHOP, "json", path=path)).content == expected


async def test_json_matches_come_in_pages_and_a_large_value_says_how_to_narrow_it():
    assert [row.split(": ")[1] for row in await all_rows(SHOP, "json", path="$..price")] == [*map(str, range(2000))]
    assert "array of 2000 items" in (await ask(SHOP, "json", path="$.items")).content
    assert '["items","owner"]' in (await ask(SHOP, "json", path="$")).content


@pytest.mark.parametrize(
    "path",
    [
        "$..[?match(@, '(a|aa)+')]",
        "$..[?search(@, '((a{999}){999}){999}')]",
        "$..[?@ =~ /(a|aa)+/]",
        "$" + "..*" * 12 + ".absent",
        "$" + "[0,0,0,0]" * 30 + ".absent",
        "$[?count($" + "..*" * 12 + ") > 1]",
        "$" + "[?@" * 240 + "]" * 240,
    ],
)
async def test_a_path_that_would_run_for_ever_is_an_error_result(impatient, path):
    result = await ask("[" * 60 + f'"{"a" * 80}!"' + "]" * 60, "json", path=path)
    assert result.is_error and "The tool failed" not in result.content


async def test_json_over_the_size_limit_is_refused():
    result = await ask(f'["{"a" * query_limits.ARTIFACT_JSON_BYTES}"]', "json", path="$[0]")
    assert result.is_error and "8 MiB" in result.content


async def test_the_outline_has_the_headings_that_are_outside_code():
    assert await all_rows(GUIDE, "markdown") == [
        "1: # Guide",
        "2: ## Install",
        "9: ### On Linux",
        "11: ## Use",
        "13: ## Use",
    ]


async def test_a_section_runs_to_the_next_heading_that_is_not_below_it():
    rows = await all_rows(GUIDE, "markdown", section="## install")
    assert (rows[0], rows[-1]) == ("2: ## Install ##", "10: #hashtag")
    assert await all_rows(GUIDE, "markdown", section="Use", start_line=12) == ["13: ## Use", "14: Second."]


async def test_long_outlines_and_sections_come_in_pages():
    text = "".join(f"# Part {number}\n" + "words\n" * 20 for number in range(2000))
    assert await all_rows(text, "markdown") == [f"{21 * number + 1}: # Part {number}" for number in range(2000)]
    assert len(await all_rows("# A\n" + "words\n" * 3000 + "# B\n", "markdown", section="A")) == 3001
