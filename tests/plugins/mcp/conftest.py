import pytest

from tests.plugins.mcp.hosting import Host


@pytest.fixture
async def hosted(tmp_path):
    """`await hosted(transport, *quirks)` gives a `Host` that is ready."""
    hosts = []

    async def hosted(*arguments):
        hosts.append(Host(tmp_path, *arguments))
        await hosts[-1].start()
        return hosts[-1]

    yield hosted
    for host in hosts:
        await host.stop()


@pytest.fixture(params=["stdio", "http"])
async def host(request, hosted):
    return await hosted(request.param)


@pytest.fixture(params=["stdio", "http", "stdio legacy", "http legacy"])
async def any_host(request, hosted):
    """Each transport with each generation of the protocol, which differ in sessions and notifications."""
    return await hosted(*request.param.split())
