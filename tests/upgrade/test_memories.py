"""The memories that release 0.3 stored keep their owner, order, id, trust tier and mark of private data."""

import shutil

import pytest

from adk_core import Agent
from adk_core.testing import ScriptedModel
from adk_plugins.memory import Memories
from tests.upgrade.kettle import SAMPLES


@pytest.fixture
async def memories(tmp_path):
    async with Memories(shutil.copy(SAMPLES / "memories-v1.sqlite", tmp_path)) as plugin:
        yield plugin


async def test_a_user_has_their_memories_newest_first(memories):
    assert [(each.id, each.text, each.trust_tier) for each in await memories.list(scope="ann")] == [
        ("mc3a2bd", "Earns 50,000.", "third-party-private"),
        ("md465d0", "Lives by the ferry.", "first-party"),
        ("maf8b4c", "Owns the blue kettle.", "first-party"),
    ]


async def test_a_text_that_the_single_user_has_is_not_stored_again(memories):
    await memories.add("Likes tea.")
    assert [each.id for each in await memories.list()] == ["m696de7"]


@pytest.mark.parametrize(("user", "is_private"), [("ann", True), (None, False)])
async def test_a_memory_that_followed_private_data_marks_the_conversation_that_recalls_it(memories, user, is_private):
    async with Agent("openai:gpt-6.1-sol", plugins=[memories, ScriptedModel("Hello.")]) as agent:
        chat = (await agent.run("Hello.", deps=user)).conversation
    assert ("memory.private" in chat.notes) == is_private
