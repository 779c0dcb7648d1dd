"""A grandchild's refund, in real processes that die of SIGKILL."""

import asyncio
import functools
import random
import signal
import sys
from pathlib import Path

import pytest

from adk_core import Conversation, Message, SQLiteStore
from tests import fakes
from tests.teams import family

ROOT = Path(__file__).parents[2]
POINTS = 14  # before and after each write that follows the approval
REFUND_IS_NOTED, REFUND_HAS_RUN = 1, 2  # between these and its result, the kit cannot know whether it ran


@pytest.fixture
def live(fake, server):
    """Runs a process until it prints a line or dies, then kills it."""
    server.respond = functools.partial(family.respond, fake)

    async def live(folder, *points):
        arguments = ("-m", family.__name__, fake.__name__.rpartition(".")[2], server.url, folder, *map(str, points))
        process = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=ROOT, stdout=-1)
        try:
            return (await process.stdout.readline()).decode().strip()
        finally:
            if not process.stdout.at_eof():
                process.kill()
            await process.communicate()
            assert process.returncode == -signal.SIGKILL

    return live


def refunds(folder):
    return len(list(folder.glob("*.ran")))


@pytest.mark.slow
async def test_a_grandchilds_refund_waits_through_a_kill_and_runs_once(live, fake, server, tmp_path):
    assert (await live(tmp_path), refunds(tmp_path)) == ("['refund']", 0)
    assert (await live(tmp_path), refunds(tmp_path)) == ("Refunded 7.", 1)
    assert [fake.problems(request.json) for request in server.requests] == [[]] * 6
    assert all(b"secret-" in request.body for request in server.requests[3:])


@pytest.mark.slow
async def test_a_kill_after_the_approval_never_repeats_the_refund(live, fake, server, tmp_path):
    points = list(range(POINTS))
    random.Random(0).shuffle(points)
    place = [fakes.load(name) for name in fakes.NAMES].index(fake)
    for point in points[place :: len(fakes.NAMES)]:  # The wires share the points out.
        folder = tmp_path / str(point)
        folder.mkdir()
        async with SQLiteStore(folder / "chats.db") as store, family.build(fake, server.url) as agent:
            await family.carry_on(agent, store, folder)
            assert await live(folder, point) == "", point
            last = (await Conversation.open(store, "order")).entries[-1]
            text = last.text if isinstance(last, Message) else (await family.carry_on(agent, store, folder)).text
        assert refunds(folder) == (point != REFUND_IS_NOTED), point
        assert ("unknown" if point in (REFUND_IS_NOTED, REFUND_HAS_RUN) else "Refunded 7.") in text, point
    assert not any(fake.problems(request.json) for request in server.requests)
