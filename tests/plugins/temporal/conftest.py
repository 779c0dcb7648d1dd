"""Tests that use `client` need a Temporal server, whose host:port is in ADK_LIVE_TEMPORAL."""

import contextlib
import os
import uuid

import pytest
from temporalio.client import Client

from adk_core import SQLiteStore
from adk_plugins.temporal import TemporalAgent
from tests.fakes import openai_responses


@pytest.fixture
def address():
    return os.environ.get("ADK_LIVE_TEMPORAL") or pytest.skip("Set ADK_LIVE_TEMPORAL to a Temporal server's host:port.")


@pytest.fixture
async def client(address):
    return await Client.connect(address)


@pytest.fixture
async def store(tmp_path):
    async with SQLiteStore(tmp_path / "store.db") as opened:
        yield opened


@pytest.fixture
def name():
    """For a task queue and a conversation, since the server outlives the test."""
    return uuid.uuid4().hex


@pytest.fixture
async def serve(client, store, connect, name):
    """`await serve(**arguments)` gives a `TemporalAgent` with a worker in this process."""
    async with contextlib.AsyncExitStack() as workers:

        async def serve(fake=openai_responses, *, deps=None, **arguments):
            durable = TemporalAgent(connect(fake, **arguments), client=client, store=store, task_queue=name, deps=deps)
            await workers.enter_async_context(durable.worker())
            return durable

        yield serve


@pytest.fixture
def histories(client):
    """`await histories(conversation_id)` gives the workflow's histories, one more for each continue-as-new."""

    async def histories(conversation_id):
        found, run_id = [], None
        while not found or run_id:
            found.insert(
                0, await client.get_workflow_handle(f"adk-core:{conversation_id}", run_id=run_id).fetch_history()
            )
            run_id = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return found

    return histories


@pytest.fixture
def recorded(histories):
    """`await recorded(conversation_id)` gives all that Temporal keeps of a run, as bytes with payloads in the clear."""

    async def recorded(conversation_id):
        return b"".join(event.SerializeToString() for each in await histories(conversation_id) for event in each.events)

    return recorded
