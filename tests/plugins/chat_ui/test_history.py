"""Pages of a chat's history, the list of a user's chats, and how little a turn reads and sends."""

import base64
from urllib.parse import quote

import pytest

from adk_core import Agent, Conversation, Summary
from adk_core.testing import ScriptedModel
from adk_plugins.chat_ui import Access
from tests.plugins.chat_ui import shop
from tests.plugins.chat_ui.clients import AgUi, AiSdk, Exchange, meter


def page(wire, app, query):
    return Exchange(app, "GET", f"/{wire.name}/{wire.chat}/messages?{query}")


async def summarise(wire, app, kept=1):
    chat = await Conversation.open(app.store, f"ann/{wire.chat}")
    chat.summaries.append(Summary("They talked.", before=chat.entries[-kept].key))
    await chat.save()
    assert not (await Conversation.open(app.store, chat.id, recent=True)).is_whole


@pytest.mark.parametrize("is_summarised", [False, True])
@pytest.mark.parametrize("limit", [1, 3, 4, 100])
async def test_pages_hold_whole_turns_and_add_up_to_the_history(wire, app, limit, is_summarised):
    for number, text in enumerate(["one", "crash", "three", "settle", "five"]):
        await wire.say(app, text, f"m/{number} é")
    history = await wire.history(app)
    if is_summarised:
        await summarise(wire, app)
    assert (await page(wire, app, f"before={quote('m/1 é')}")).json == history[:2]
    pages = [await page(wire, app, f"limit={limit}")]
    while before := pages[0].headers.get("x-next-before"):
        assert quote(before, safe="") == before  # A client may encode it or not.
        pages.insert(0, await page(wire, app, f"limit={limit}&before={before}"))
    assert [message for each in pages for message in each.json] == history == await wire.history(app)
    for each in pages:
        assert each.json[0]["role"] == "user"
        assert len(each.json) <= limit or len(wire.said_by("user", each.json)) == 1


@pytest.mark.parametrize(("query", "status"), [("limit=0", 400), ("limit=x", 400), ("before=unknown", 409)])
async def test_a_bad_page_is_refused(wire, app, query, status):
    assert (await page(wire, app, query)).status == status


async def test_an_ag_ui_client_gets_a_snapshot_only_when_it_is_out_of_date(app):
    wire = AgUi()
    await wire.say(app, "crash")
    known = await wire.history(app)
    replies = [await wire.post(app, wire.body([*known, wire.message("user", "hi", each)])) for each in ("m2", "m3")]
    assert [len(each.of_type("MESSAGES_SNAPSHOT")) for each in replies] == [0, 1]


async def test_a_worker_reads_a_chat_again_only_after_it_has_left_the_cache(worker, monkeypatch):
    app, first, second = await worker(max_cached_conversations=1), AiSdk(), AiSdk()
    await first.say(app, "zebra")
    await first.say(app, "two", "m2")
    read = meter(app.store, monkeypatch)
    await first.say(app, "three", "m3")
    assert "zebra" not in "".join(read)
    await second.say(app, "hello")
    await first.say(app, "four", "m4")
    assert "zebra" in "".join(read)


async def test_a_turn_reads_nothing_that_a_summary_has_replaced(wire, app, worker, monkeypatch):
    await wire.say(app, "first")
    await wire.say(app, "zebra", "m2")
    for number in range(3, 6):
        await wire.say(app, "hello", f"m{number}")
    known = await wire.history(app)
    await summarise(wire, app, kept=2)
    options = {"context_overflow": "summarise"}
    other = await worker(Agent("openai:gpt-6.1-sol", options=options, plugins=[ScriptedModel(shop.reply)]))
    read = meter(other.store, monkeypatch)
    reply = await wire.post(other, wire.body([*known, wire.message("user", "more", "m6")]))
    assert (wire.texts(reply), "zebra" in "".join(read)) == (["You said: more"], False)
    assert (await Exchange(other, "GET", "/chats")).json["chats"][0]["title"] == "first"


async def test_a_summarised_message_is_still_recognised_edited_and_served(wire, app, worker, monkeypatch):
    monkeypatch.setattr("adk_plugins.chat_ui.message_index._BLOCK_LENGTH", 12)
    monkeypatch.setattr("adk_plugins.chat_ui.cache._FIRST_PAGE", 0)
    upload = wire.upload(base64.b64encode(b"notes").decode())
    await wire.post(app, upload)
    for number in range(2, 8):
        await wire.say(app, "hello", f"m{number}")
    history = await wire.history(app)
    await summarise(wire, app, kept=2)
    other = await worker()
    await wire.post(other, upload)
    assert await wire.history(other) == history
    assert (await Exchange(other, "GET", *wire.file_urls(history))).body == b"notes"
    await wire.post(other, wire.edit([wire.message("user", "changed", "m2")]))
    assert wire.said_by("assistant", await wire.history(app)) == ["You said: ", "You said: changed"]


async def test_a_turn_that_a_summary_has_cut_goes_on_with_the_same_ids(wire, app, worker):
    await wire.say(app, "hello")
    [key] = wire.asked(await wire.say(app, "refund", "m2"))
    await summarise(wire, app, kept=2)
    other = await worker()
    live = await wire.decide(other, key)
    assert wire.texts(live)[-3:] == ["Let me look.", "Billing here.", shop.LONG_ANSWER]
    assert f"{(await wire.history(other))[-1]['id']}".encode() in live.body


class TestChatList:
    @pytest.fixture
    def database(self, each_database):
        return each_database

    async def test_it_has_only_the_users_chats_with_the_newest_first(self, app):
        wire = AiSdk()
        for number, (wire.chat, user) in enumerate(zip("abcda", ["eve", "eve", "evelyn", "eve", "eve"], strict=True)):
            await wire.say(app, f"Message\n{number} " + "long " * 50, f"m{number}", user=user)
        first = (await Exchange(app, "GET", "/chats?limit=2", user="eve")).json
        second = (await Exchange(app, "GET", f"/chats?limit=2&after={first['next']}", user="eve")).json
        chats = first["chats"] + second["chats"]
        assert [(each["id"], each["title"][:9]) for each in chats] == [
            ("a", "Message 0"),
            ("d", "Message 3"),
            ("b", "Message 1"),
        ]
        assert (second["next"], len(chats[0]["title"])) == (None, 80)
        assert chats[0]["updatedAt"] > chats[2]["updatedAt"]
        assert (await Exchange(app, "GET", "/chats?after=nonsense", user="eve")).status == 400


@pytest.mark.parametrize("authorize", [lambda request: None, lambda request: Access(request.chat_id)])
async def test_chats_are_not_listed_unless_authorize_says_whose_they_are(worker, authorize):
    assert (await Exchange(await worker(authorize=authorize), "GET", "/chats")).status == 403


async def test_a_prefix_that_also_fits_another_user_lists_none_of_their_chats(worker):
    def authorize(request):
        return Access(f"{request.headers['x-user']}/{request.chat_id}", prefix=request.headers["x-user"])

    app = await worker(authorize=authorize)
    await AiSdk().say(app, "private", user="anna")
    assert (await Exchange(app, "GET", "/chats", user="ann")).json["chats"] == []
