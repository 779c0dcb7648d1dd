"""Fixtures for all the tests, which reach loopback only."""

import asyncio
import gc
import os
import sys

import pytest

from adk_core import Agent
from adk_core.media.resize import can_shrink
from adk_core.testing import LoopbackServer
from tests import fakes

pytest_plugins = ["pytester"]


def pytest_sessionstart():
    """Or else pytest-asyncio may make a loop that it never closes, and a test's `asyncio.run` would drop it."""
    asyncio.set_event_loop(None)


def pytest_collection_finish():
    """Keep the collected tests and their modules out of garbage collections, each of which would walk them all."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    prefixes = "OPENAI_", "ANTHROPIC_", "AWS_", "GEMINI_", "GOOGLE_", "AZURE_", "ZAI_", "ADK_DISABLE"
    prefixes += "OLLAMA_", "LLAMA", "VLLM_", "LMSTUDIO_", "LM_API_"
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
async def server():
    async with LoopbackServer() as running:
        yield running


@pytest.fixture(params=fakes.NAMES)
def fake(request):
    """Each provider's fake in turn."""
    return fakes.load(request.param)


@pytest.fixture
async def connect(server):
    """`connect(fake, **arguments)` gives an agent aimed at `server`: unstreamed and without retries, unless told."""
    agents = []

    def connect(fake, *, model=None, options=None, **arguments):
        usual = {"base_url": server.url, "api_key": fakes.KEY, "stream": False, "retry": {"max_attempts": 1}}
        agents.append(Agent(model or fake.MODEL, options=usual | fake.OPTIONS | (options or {}), **arguments))
        return agents[-1]

    yield connect
    for agent in agents:
        await agent.aclose()


@pytest.fixture
def no_pillow(monkeypatch):
    """As in an install without the extra `images`."""
    monkeypatch.setitem(sys.modules, "PIL", None)
    can_shrink.cache_clear()
    yield
    can_shrink.cache_clear()
