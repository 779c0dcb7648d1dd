"""The bill's meter, and the benchmark itself without peers."""

import pytest

from tests.benchmarks.bill import clients
from tests.benchmarks.bill.meter import Block, Meter
from tests.benchmarks.bill.scripts import Reading, Recalling, Records, mixed_sizes, scripts
from tests.benchmarks.bill.wires import MODELS
from tests.benchmarks.tokenising import count_pieces


def blocks(*letters, marked=()):
    """Each is 1,280 tokens with its framing."""
    return [Block("user", letter * 1_277, place in marked) for place, letter in enumerate(letters)]


def test_an_automatic_cache_is_read_up_to_the_first_change_and_what_follows_is_a_missed_repeat():
    meter = Meter(len, needs_markers=False)
    meter.charge(blocks(*"abc"), "")
    assert meter.charge(blocks(*"axc"), "ok") == {"fresh": 0, "read": 1_280, "written": 2_560, "output": 2}
    assert meter.hit_rate == 0.5 and meter.bill == pytest.approx(6_400 * 1.25 + 128 + 10)


@pytest.mark.parametrize(("first", "added", "read"), [((), 1, 0), ((0,), 1, 1_280), ((1,), 20, 2_560), ((1,), 21, 0)])
def test_a_marked_cache_has_only_what_a_marker_wrote_and_another_can_reach(first, added, read):
    meter = Meter(len, needs_markers=True)
    meter.charge(blocks(*"ab", marked=first), "")
    assert meter.charge(blocks(*"ab", *"c" * added, marked=[1 + added]), "")["read"] == read


@pytest.fixture(scope="module")
def work():
    return scripts(count_pieces)


@pytest.mark.slow
@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("title", ["200 steps, mixed results", "200 steps, 100-token results", "50-turn chat"])
async def test_the_bill_stays_near_a_hand_written_loops(work, title, wire):
    command = pytest.importorskip("tests.benchmarks.bill.__main__", reason="The benchmarks need POSIX.")
    by_hand, own = [await command.play(name, wire, work[title], count_pieces) for name in ("by hand", "adk-core")]
    assert own.hit_rate >= command.LEAST_HIT_RATE
    assert own.bill / by_hand.bill <= command.MOST_RATIO


@pytest.fixture(scope="module")
def savings():
    return pytest.importorskip("tests.benchmarks.bill.savings", reason="The benchmarks need POSIX.")


async def compare(savings, wire, script, client, baseline):
    before, after = [await savings.play("", wire, script, count_pieces, each) for each in (baseline, client)]
    return after.bill / before.bill


@pytest.mark.slow
@pytest.mark.parametrize("wire", MODELS)
async def test_clearing_halves_the_bill_of_a_long_run_that_reads_cleared_results_again(savings, wire):
    script = Recalling(mixed_sizes(200), count_pieces)
    assert await compare(savings, wire, script, savings.CLEARING, clients.by_hand) <= savings.MAX_CLEARING_RATIO
    assert script.recalls >= 8


@pytest.mark.parametrize(("size", "steps"), [(600, 30), (1_500, 29)])
async def test_a_run_that_ends_right_after_its_first_batch_loses_little(savings, size, steps):
    script = Reading([size] * steps, count_pieces)
    assert 1 < await compare(savings, "openai", script, savings.CLEARING, clients.with_adk_core) <= 1.12


@pytest.mark.parametrize("wire", MODELS)
async def test_code_mode_costs_a_fifth_of_single_calls(savings, wire):
    pytest.importorskip("pydantic_monty")
    script = Records(50, count_pieces)
    assert await compare(savings, wire, script, savings.CODE_MODE, clients.with_adk_core) <= savings.MAX_CODE_RATIO
