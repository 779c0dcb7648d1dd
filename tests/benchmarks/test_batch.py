import sys

import pytest

from tests.benchmarks import batch


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The peak memory is read from /proc.")
async def test_the_batch_benchmark_asks_each_prompt_once():
    pytest.importorskip("genai_prices")
    assert [requests for *_, requests in await batch.measure(5)] == [5, 0]
