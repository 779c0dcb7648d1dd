import json
import random
from datetime import datetime
from pathlib import Path

import pytest

from adk_core import AdkError, Conversation, ConversationError, Message, limits
from tests.histories import untidy

SAMPLE = (Path(__file__).parents[1] / "samples" / "conversation-v1.json").read_text()


def test_the_version_1_sample_opens_whole():
    chat = Conversation.from_json(SAMPLE)
    assert json.loads(chat.to_json()) == json.loads(SAMPLE) | {"version": 3}
    assert chat.entries[0].text == "Pay invoice 7, żółć \ud83d"
    assert chat.entries[0].attachments[0].stash["caption"].trust_tier == "third-party-private"
    assert chat.entries[6].parts[1].data == b"one\ntwo\n"
    assert [call.name for call in chat.pending] == ["pay"]


def test_any_conversation_comes_back_equal():
    for seed in range(200):
        chat, _ = untidy(random.Random(seed))
        assert Conversation.from_json(chat.to_json()).entries == chat.entries, seed


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-16-le"])
def test_a_file_saved_on_windows_loads_the_same(encoding):
    text = "\ufeff" + SAMPLE.replace("\n", "\r\n")
    loaded = Conversation.from_json(text.encode(encoding) if encoding else text)
    assert loaded.to_json() == Conversation.from_json(SAMPLE).to_json()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ("[]", "not a stored conversation"),
        (SAMPLE.replace('"version": 1', '"version": 4'), "version 4.*newer adk-core"),
        (SAMPLE.replace('"is_error": true', '"is_error": "true"'), r"entries\[7\].is_error: expected true or false"),
        (SAMPLE.replace('"identity"', '"identty"'), "unknown key 'identty'. Did you mean 'identity'"),
        (SAMPLE.replace('"opaque"', '"mystery"'), r"entries\[3\]: expected a type"),
        (SAMPLE.replace('"data": "', '"data": "!'), "base64"),
        (SAMPLE.replace('"k2"', '"k1"'), "key repeats"),
        (SAMPLE.replace('"web"', "[" * 300 + "]" * 300), "limit of 128 levels"),
        ("[" * 1_000_000, "limit of 128 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_damage_is_named(text, cause):
    with pytest.raises(ConversationError, match=cause):
        Conversation.from_json(text)


def test_a_conversation_over_the_limit_is_neither_written_nor_read(monkeypatch):
    chat = Conversation.from_json(SAMPLE)
    monkeypatch.setattr(limits, "STORED_CONVERSATION_BYTES", 1000)
    for attempt in (chat.to_json, lambda: Conversation.from_json(SAMPLE)):
        with pytest.raises(ConversationError, match="over the limit"):
            attempt()


def test_the_limit_falls_at_the_same_length_for_writing_and_reading(monkeypatch):
    chat = Conversation.from_json(SAMPLE)
    text = chat.to_json()
    monkeypatch.setattr(limits, "STORED_CONVERSATION_BYTES", len(text))
    assert Conversation.from_json(text).to_json() == text
    monkeypatch.setattr(limits, "STORED_CONVERSATION_BYTES", len(text) - 1)
    with pytest.raises(ConversationError, match="over the limit"):
        chat.to_json()


@pytest.mark.parametrize("metadata", [{"at": datetime(2026, 1, 1)}, {"pair": (1, 2)}, {1: "a"}, {"n": float("nan")}])
def test_metadata_that_would_not_come_back_the_same_is_refused_at_once(metadata):
    with pytest.raises(ConversationError, match="metadata must hold plain JSON"):
        Message("user", "x", metadata=metadata)


def damaged(value, rng):
    """`value` with one node removed or replaced."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice([None, 0, -1.5, True, "", "x", [], [None], {}, {"type": "media"}])
    copy = value.copy()
    key = "entries" if "entries" in value and rng.random() < 0.8 else None
    key = key or rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del copy[key]
    else:
        copy[key] = damaged(value[key], rng)
    return copy


@pytest.mark.slow
async def test_any_damage_gives_a_conversation_that_renders_or_an_error(fake, connect):
    agent, outcomes = connect(fake, options={"unsupported_media": "fallback-stash"}), set()
    for seed in range(500):
        text = json.dumps(damaged(json.loads(SAMPLE), random.Random(seed)))
        try:
            await agent.render(Conversation.from_json(text))
            outcomes.add("rendered")
        except AdkError:
            outcomes.add("refused")
    assert outcomes == {"rendered", "refused"}
