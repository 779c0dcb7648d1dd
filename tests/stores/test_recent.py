"""Opening only the recent part of a conversation, and reading its history in pages."""

import random
from pathlib import Path

import attrs
import pytest

from adk_core import (
    Agent,
    Artifact,
    Conversation,
    ConversationError,
    Generation,
    Media,
    Memory,
    Message,
    Progress,
    Retrievable,
    Summary,
    ToolCall,
    ToolContext,
    ToolResult,
    Usage,
    hookimpl,
    tool,
)
from adk_core.testing import ScriptedModel
from tests.seeds import seeds
from tests.stores.plain import PlainStore, say


class PagedStore(PlainStore):
    """Has the optional ways to read, and counts the characters that it returns."""

    characters = 0

    def _counted(self, records):
        self.characters += sum(map(len, records))
        return records

    async def load(self, conversation_id):
        return await self.load_from(conversation_id, 0)

    async def load_from(self, conversation_id, position):
        return self._counted(self.records.get(conversation_id, [])[position:])

    async def load_before(self, conversation_id, position, limit):
        records = self.records.get(conversation_id, [])[:position]
        return max(len(records) - limit, 0), self._counted(records[-limit:])


def values_of(chat):
    return list(chat.memories), list(chat.retrievables), dict(chat.notes), chat.summaries[-1:], chat.agent


class Player:
    """Plays one seeded conversation. Its choices depend only on the seed, so all ways of opening must agree."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.seen = []  # every request and result
        self.then = {}  # by an entry's key, the values from when it was added
        self.artifacts = []
        self.model = ScriptedModel(*[self.respond] * 2_000)

    def respond(self, request):
        dice, number = self.dice, len(self.model.calls)
        arguments = {
            "note": {},
            "pay": {},
            "fetch": {},
            "helper": {"prompt": "Look."},
            "transfer_to_second": {},
            "artifact_read": {"artifact": dice.choice(self.artifacts or ["none"])},
            "search_tools": {"query": "tides"},
        }
        name = dice.choice([tool.name for tool in request.tools if tool.name in arguments] or [None])
        entry = Message("assistant", f"Answer {number}. " + "calm seas " * dice.randrange(120))
        if name and request.step < 8 and dice.random() < 0.55:
            entry = ToolCall(f"c{number}", name, arguments[name])
        return Generation([entry], usage=Usage(input_tokens=number, output_tokens=1))

    @hookimpl
    def summarise(self, entries, previous):
        return f"{len(entries)} entries followed {previous!s:.20}"

    @hookimpl
    def count_tokens(self, text):
        return len(text) // 4

    @hookimpl
    def on_model_call(self, charges):
        self.seen.append([charge.usage for charge in charges])

    @hookimpl
    def prepare_entry(self, request, entry):
        self.then[entry.key] = values_of(request.conversation)

    def agent(self):
        async def note(context: ToolContext) -> str:
            """Take a note."""
            context.request.conversation.notes["step"] = len(self.model.calls)
            return "Noted."

        @tool(needs_approval=True)
        async def pay() -> str:
            """Pay."""
            self.seen.append("paid")
            return "Paid."

        async def fetch() -> Artifact:
            """Fetch a log."""
            self.artifacts.append(f"art_{len(self.artifacts)}")
            return Artifact.from_text(f"The log {self.artifacts[-1]}.", id=self.artifacts[-1])

        @tool(deferred=True)
        async def tides() -> str:
            """Look up the tides."""
            return "High."

        model, options = "anthropic:claude-sonnet-4-5", {"context_window": 3_500, "context_overflow": "summarise"}
        tools = [note, pay, fetch, tides, Agent(model, name="helper").as_tool()]
        second = Agent(model, name="second", tools=tools, options=options)
        return Agent(model, name="first", tools=tools, options=options, handoffs=[second], plugins=[self, self.model])

    async def play(self, reopen, turns=70):
        """Return the conversation. `reopen` takes the previous copy, and returns the one for the next turn."""
        dice, chat, keys = self.dice, None, []
        async with self.agent() as agent:
            for turn in range(turns):
                chat = await reopen(chat)
                known, prompt, decisions = {each.key for each in chat.entries}, f"Question {turn}.", None
                roll = dice.random()
                if roll < 0.15 and len(keys) > 1:
                    cut = max(len(keys) - dice.choice([1, 2, 3, 5, 30]), 1)
                    await chat.rewind(before=keys[cut])
                    assert values_of(chat) == self.then[keys[cut]]
                    del keys[cut:]
                elif roll < 0.3:
                    chat.memories = [*chat.memories[-2:], Memory(f"Memory {turn}.")]
                    chat.retrievables[:] = [Retrievable(f"Passage {turn}.")]
                if chat.pending and dice.random() < 0.7:
                    prompt, decisions = None, {call.key: dice.random() < 0.5 for call in chat.pending}
                known |= set(keys)
                options = {"context_overflow": "trim"} if dice.random() < 0.05 else None
                result = await agent.run(prompt, conversation=chat, decisions=decisions, options=options)
                keys += [each.key for each in chat.entries if each.key not in known]
                self.seen += [result.repairs, result.usage, chat.usage, chat.agent, Progress.stored_in(chat).usage]
        self.seen += [call.body for call in self.model.calls]
        self.keys = keys
        return chat


async def all_pages(store, limit):
    pages = [await Conversation.read_page(store, "c", limit=limit)]
    while pages[0].earlier:
        pages.insert(0, await Conversation.read_page(store, "c", before=pages[0].earlier, limit=limit))
    return pages


@pytest.mark.parametrize("seed", seeds(6))
async def test_runs_and_rewinds_on_recent_copies_match_those_on_one_conversation_in_memory(seed):
    store, dice, partial = PagedStore(), random.Random(seed), []

    async def in_memory(chat):
        return chat or Conversation()

    async def from_store(chat):
        if chat is None or dice.random() < 0.8:
            known = dice.choice([None, chat])
            chat = await Conversation.open(store, "c", known=known, recent=dice.random() < 0.85)
        partial.append(not chat.is_whole)
        return chat

    reference, player = Player(seed), Player(seed)
    plain, last = await reference.play(in_memory), await player.play(from_store)
    for ours, expected in zip(player.seen, reference.seen, strict=True):
        assert ours == expected
    assert sum(partial) > 10

    whole = await Conversation.open(store, "c")
    assert [entry.key for entry in whole.entries] == player.keys
    assert (len(whole.summaries), len(whole.children)) == (len(plain.summaries), len(plain.children))
    assert (await last.fork("copy")).to_json() == whole.to_json()
    pages = await all_pages(store, dice.choice([1, 7, 50]))
    assert tuple(entry for page in pages for entry in page.entries) == whole.entries
    assert {key for page in pages for key in page.children} == whole.children.keys()


async def summarised(store, turns):
    chat = await Conversation.open(store, "c")
    for turn in range(turns):
        await say(chat, f"Question {turn:5}.")
    chat.summaries.append(Summary("Many questions.", before=chat.entries[-3].key, kept=(chat.entries[0].key,)))
    await chat.save()
    await say(chat, "The last.")
    return chat


async def test_a_recent_copy_and_a_page_read_no_more_of_a_longer_conversation():
    read = []
    for turns in (100, 900):
        await summarised(store := PagedStore(), turns)
        store.characters = 0
        await Conversation.open(store, "c", recent=True)
        page = await Conversation.read_page(store, "c", limit=10)
        await Conversation.read_page(store, "c", before=page.earlier, limit=10)
        read.append(store.characters)
    assert read[1] < read[0] * 1.05


@pytest.mark.parametrize("is_plain", [False, True])
async def test_a_recent_copy_has_the_kept_messages_and_what_follows_the_cut(store, is_plain):
    store = PlainStore() if is_plain else store
    whole = await summarised(store, 30)
    recent = await Conversation.open(store, "c", recent=True)
    assert recent.entries == (whole.entries[0], *whole.entries[-4:])
    assert (await recent.reopen()).entries == recent.entries
    assert (await Conversation.open(store, "c", known=recent)).entries == whole.entries
    assert [len(page.entries) for page in await all_pages(store, 20)] == [11, 20]
    with pytest.raises(ConversationError, match="whole conversation"):
        recent.to_json()


async def test_a_conversation_that_was_summarised_without_a_snapshot_gets_one_at_its_next_save(store):
    old = Conversation([Message("user", str(number)) for number in range(9)])
    old.summaries.append(Summary("Numbers.", before=old.entries[7].key))
    await store.append("c", 0, old.to_json().replace('"version":3', '"version":2'))
    await say(await Conversation.open(store, "c", recent=True), "9")
    assert [entry.text for entry in (await Conversation.open(store, "c", recent=True)).entries] == ["7", "8", "9"]


async def test_the_usage_of_an_early_run_survives_the_omission_of_its_charges(store):
    answer = Generation([Message("assistant", "Yes.")], usage=Usage(input_tokens=3))
    answers = [attrs.evolve(answer, entries=[Message("assistant", "Yes.")]) for _ in range(70)]
    async with Agent("openai:gpt-6.1-sol", plugins=[ScriptedModel(*answers)]) as agent:
        for number in range(70):
            chat = await Conversation.open(store, "c", recent=True)
            chat.append(Message("user", "Well?"))
            if number % 5 == 4:
                chat.summaries.append(Summary("Questions.", before=chat.entries[-1].key))
            progress = Progress(run_id=f"run {number}")
            while progress.stage != "finished":
                await agent.advance(chat, progress=progress)
                progress = Progress.stored_in(chat, run_id=progress.run_id)
    chat = await Conversation.open(store, "c", recent=True)
    assert len(chat.charges) < 70
    assert {Progress.stored_in(chat, run_id=f"run {number}").usage for number in range(70)} == {answer.usage}


async def test_an_artifact_from_before_the_summary_can_be_read_past_stored_media(store):
    chat = await Conversation.open(store, "c")
    chat.append(ToolCall("a", "fetch"))
    chat.append(ToolResult("a", Artifact.from_text("High tide is at six.", id="art_1")))
    chat.append(Message("user", "Look.", attachments=[Media.from_bytes(b"word " * 20_000, filename="log.txt")]))
    chat.append(Message("user", "When is high tide?"))
    chat.summaries.append(Summary("The tides are in art_1.", before=chat.entries[-1].key))
    await chat.save()
    model = ScriptedModel(ToolCall("b", "artifact_read", {"artifact": "art_1"}), "At six.")
    async with Agent("openai:gpt-6.1-sol", plugins=[model], options={"context_overflow": "summarise"}) as agent:
        recent = await Conversation.open(store, "c", recent=True)
        await agent.run(conversation=recent)
    assert len(recent.entries) == 4
    assert "High tide is at six." in recent.entries[2].content


async def test_the_sample_with_a_rewind_and_a_snapshot_opens_whole_and_recent():
    store = PagedStore()
    store.records["c"] = (Path(__file__).parents[1] / "samples" / "records-v3.jsonl").read_text().splitlines()
    whole, recent = await Conversation.open(store, "c"), await Conversation.open(store, "c", recent=True)
    assert [entry.key for entry in whole.entries] == ["k0", "k1", "k2", "k3", "k4", "k6"]
    assert [entry.key for entry in recent.entries] == ["k0", "k3", "k4", "k6"]
    assert recent.memories == [Memory("Sails at dawn.")]
    await recent.rewind(before="k2")
    assert (recent.memories, recent.summaries, [call.key for call in recent.pending]) == ([], [], ["k1"])


@pytest.mark.parametrize("arguments", [{"limit": 0}, {"limit": True}, {"before": "abc"}, {"before": 3}])
async def test_a_wrong_argument_of_a_page_is_named(store, arguments):
    with pytest.raises(ConversationError, match=f"`{next(iter(arguments))}` must be"):
        await Conversation.read_page(store, "c", **arguments)


@pytest.mark.parametrize("limit", [1, 2, 3, 5])
@pytest.mark.parametrize("rewinds", [False, True])
async def test_a_page_has_the_work_that_a_child_saved_after_later_messages_from_the_user(store, limit, rewinds):
    chat = await Conversation.open(store, "c")

    async def look() -> str:
        """Look."""
        for text in ("Hurry.", "Please.", "Now."):
            await say(chat, text)
        return "Calm."

    def answer(text):
        return Generation([Message("assistant", text)], usage=Usage(input_tokens=3))

    model = ScriptedModel(*[step for _ in range(3) for step in (ToolCall("b", "look"), answer("It is calm."))])
    helper = Agent("openai:gpt-6.1-sol", name="helper", tools=[look], plugins=[model])
    model = ScriptedModel(*[step for _ in range(3) for step in (ToolCall("a", "helper", {"prompt": "Go."}), "Calm.")])
    async with Agent("openai:gpt-6.1-sol", tools=[helper.as_tool()], plugins=[model]) as agent:
        for number in range(3):
            await agent.run("How is the sea?", conversation=chat)
            if rewinds and number == 1:
                await chat.rewind(before=[each for each in chat.entries if isinstance(each, ToolCall)][-1].key)
    pages = [await Conversation.read_page(store, "c", limit=limit)]
    while pages[0].earlier:
        pages.insert(0, await Conversation.read_page(store, "c", before=pages[0].earlier, limit=limit))
    assert [entry for page in pages for entry in page.entries] == list(chat.entries)
    children = {key: child.entries for page in pages for key, child in page.children.items()}
    assert children == {key: child.entries for key, child in chat.children.items()}
    charges = [charge for page in pages for charge in page.charges if charge.key in children]
    assert charges == [charge for charge in chat.charges if charge.key in children]


@pytest.mark.parametrize("stored", [1, 2])
@pytest.mark.parametrize(
    "summaries",
    [
        [],
        [Summary("Other.", before="k2")],
        [Summary("Other.", before="k0")],
        [Summary("Other.", before="k5", kept=("k1",))],
    ],
    ids=["cleared", "cut at an omitted entry", "cut at a kept entry", "keeps an omitted entry"],
)
async def test_a_recent_copy_whose_summaries_were_changed_sends_what_a_whole_copy_sends(store, stored, summaries):
    sent = []
    for recent in (False, True):
        chat = await Conversation.open(store, str(recent))
        for number in range(6):
            chat.append(Message("assistant" if number % 2 else "user", f"Text {number}.", key=f"k{number}"))
        for cut in ("k3", "k4")[-stored:]:
            chat.summaries.append(Summary("Texts.", before=cut, kept=("k0",)))
            await chat.save()
        chat = await Conversation.open(store, str(recent), recent=recent)
        assert chat.is_whole != recent
        chat.summaries[:] = summaries
        model = ScriptedModel("Yes.")
        async with Agent("openai:gpt-6.1-sol", plugins=[model], options={"context_overflow": "summarise"}) as agent:
            await agent.run("Well?", conversation=chat)
        sent.append([number for number in range(6) if f"Text {number}." in str(model.calls[0].body)])
        assert len((await Conversation.open(store, str(recent))).entries) == 8
    assert sent[0] == sent[1]
    assert summaries or sent[1] == list(range(6))
