import pytest

from adk_core.testing import LoopbackServer


@pytest.fixture
async def spare():
    """The server of the fallback models."""
    async with LoopbackServer() as running:
        yield running


@pytest.fixture
def target(spare):
    """`target(fake, **options)` gives an argument for `Fallback` that is aimed at `spare`."""
    usual = {"base_url": spare.url, "api_key": "the-spare-key", "stream": False, "retry": {"max_attempts": 1}}
    return lambda fake, **options: (fake.MODEL, usual | fake.OPTIONS | options)
