"""The `Conversation` class, which holds the entries and everything that is stored with them.

A conversation is in at most one run at a time. `timeline.py` keeps the entries in order, and `storage/` saves them.
"""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from contextlib import AbstractAsyncContextManager
from types import MappingProxyType, SimpleNamespace
from typing import Any, Self

import attrs

from adk_core._util.jsonio import Json
from adk_core.conversation import validators
from adk_core.conversation.approval_reasons import ApprovalReason, read_reasons
from adk_core.conversation.artifact import Artifact
from adk_core.conversation.checkpoints import Checkpoints, with_checkpoint
from adk_core.conversation.entries import Entry, Message, Opaque, Thought, ToolCall, ToolResult
from adk_core.conversation.ledger import CallState, Ledger
from adk_core.conversation.memories import Memory, Retrievable
from adk_core.conversation.notes import changed_notes
from adk_core.conversation.revisions import RevisedValues
from adk_core.conversation.storage import child_journal, codec, journal, loading, pages, rewinds
from adk_core.conversation.storage.merge import entry_types, merge_checkpoints, merge_values
from adk_core.conversation.storage.position import Position
from adk_core.conversation.storage.prefix import prefix_of
from adk_core.conversation.storage.protocol import ConversationStore, check_id, check_store
from adk_core.conversation.storage.replay import Replay, replay_of
from adk_core.conversation.storage.stored_media import media_for_open_calls, media_from, media_in
from adk_core.conversation.summary import Summary
from adk_core.conversation.timeline import Timeline
from adk_core.conversation.turns import Reply, Turns
from adk_core.conversation.usage import Charge, Usage
from adk_core.errors import ConversationError

_ORDER_ON_A_TIE = (Thought, Opaque, Message, ToolCall, ToolResult)


@attrs.frozen(kw_only=True)
class HistoryPage:
    """A stretch of a stored conversation's `entries`, oldest first, with their `children` and their `charges`.

    `earlier` is the cursor of the page before this one, or `None` if this page begins the conversation.
    """

    entries: tuple[Entry, ...]
    children: Mapping[str, "Conversation"]
    charges: tuple[Charge, ...]
    earlier: str | None


class Conversation:
    """The history of a chat: an ordered list of entries, which only `rewind` shortens.

    `memories` and `retrievables` are lists that the application may change. Runs append to the lists `charges` and
    `summaries`. `metadata` is the application's own JSON object, which is stored and never sent to a model.
    """

    def __init__(
        self,
        entries: Iterable[Entry] = (),
        *,
        memories: Iterable[Memory] = (),
        retrievables: Iterable[Retrievable] = (),
    ) -> None:
        self._values = RevisedValues()
        self.memories = list(memories)
        self.retrievables = list(retrievables)
        validators.check_items("memories", self.memories, Memory)
        validators.check_items("retrievables", self.retrievables, Retrievable)
        self.metadata: Json = {}
        self.charges: list[Charge] = []
        self._charge_log: list[Charge] = []  # a copy that only grows, whatever the application does with `charges`
        self.timeline = Timeline(self._values)
        self._adopted: Position | None = None  # how much of this copy another one has adopted
        if entries := list(entries):
            self.timeline.extend(entries)
        self._children: dict[str, Conversation | list[codec.Document]] = {}  # A child is built when it is first used.
        self._child_changes: list[codec.ChildChange] = []
        self._journal: journal.Journal | child_journal.ChildJournal | None = None
        self._has_all_media = True
        self._claimants: dict[str, object] = {}  # `setdefault` is atomic, so threads need no lock.

    def __repr__(self) -> str:
        return f"<Conversation of {len(self.timeline)} entries>"

    @property
    def entries(self) -> tuple[Entry, ...]:
        """The entries, oldest first."""
        return self.timeline.entries

    @property
    def is_whole(self) -> bool:
        """Whether this copy has everything. Only `open` with `recent=True` leaves something out."""
        return self.timeline.omitted is None

    @property
    def memories(self) -> list[Memory]:
        """The memories that are sent with each request."""
        return self._values.memories

    @memories.setter
    def memories(self, memories: list[Memory]) -> None:
        self._values.memories = memories

    @property
    def retrievables(self) -> list[Retrievable]:
        """The passages that are sent with each request."""
        return self._values.retrievables

    @retrievables.setter
    def retrievables(self, retrievables: list[Retrievable]) -> None:
        self._values.retrievables = retrievables

    @property
    def summaries(self) -> list[Summary]:
        """The summaries that runs have made, oldest first. A request has only the latest."""
        return self._values.summaries

    @summaries.setter
    def summaries(self, summaries: list[Summary]) -> None:
        self._values.summaries = summaries

    @property
    def id(self) -> str | None:
        """The conversation's id in its store, or `None` if it was not opened from a store."""
        return self._journal.conversation_id if self._journal else None

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        """The calls that are waiting for a decision, including those in the conversations of children."""
        return self._calls_in_state("waiting", "external")

    @property
    def external_calls(self) -> tuple[ToolCall, ...]:
        """Those of the `pending` calls that wait for a `ToolResult` from the caller, and not for approval."""
        return self._calls_in_state("external")

    @property
    def approval_reasons(self) -> Mapping[str, tuple[ApprovalReason, ...]]:
        """Why each of the `pending` calls waits, by the call's key, as far as `explain_approval` has said."""
        reasons = read_reasons(self.notes, self.timeline.ledger)
        for key in self.timeline.ledger.states():
            if key in self._children:
                reasons |= self.open_child(key).approval_reasons
        return {call.key: reasons.get(call.key, ()) for call in self.pending}

    def _calls_in_state(self, *states: CallState) -> tuple[ToolCall, ...]:
        calls = self.timeline.calls_in_state(*states)
        for key in self.timeline.ledger.states() if self._children else ():
            if key in self._children:
                child: Conversation = self.open_child(key)
                calls += child._calls_in_state(*states)
        return calls

    @property
    def artifacts(self) -> Mapping[str, tuple[Artifact, ToolResult]]:
        """The artifacts in the tool results by id, oldest first, each with the result that holds it."""
        return MappingProxyType(self.timeline.artifacts)

    @property
    def children(self) -> Mapping[str, "Conversation"]:
        """The conversations of the agents that were called as tools, and of inner calls, by the key of each call."""
        return _Children(self._children, self.open_child)

    @property
    def notes(self) -> MutableMapping[str, Any]:
        """JSON values that plugins store with the conversation, each under a name. They are never sent to a model.

        Reading returns a copy, so assign a whole value to change a note. Names that start with `adk.` are reserved.
        A rewind leaves a note as it is if its name starts with `lasting.`.
        """
        return self._values.notes

    @property
    def agent(self) -> str | None:
        """The name of the agent that received the latest hand-off, or `None` if there was no hand-off."""
        return self.timeline.in_charge

    @property
    def usage(self) -> Usage:
        """The sum of all the conversation's charges, with those that a recent copy leaves out."""
        omitted = self.timeline.omitted
        return sum((charge.usage for charge in self.charges), omitted.usage if omitted else Usage())

    def tool_results(self, *, since: int = 0) -> dict[str, ToolResult]:
        """Return the result of each answered call, by the call's key. The first `since` entries are left out."""
        replies = (turn for turn in Turns(self.entries[since:]).turns if isinstance(turn, Reply))
        return {key: result for reply in replies for key, result in reply.results.items()}

    def append(self, entry: Entry) -> None:
        """Add an entry. If a run is waiting for the model, the entry is held back and added after the response."""
        self.timeline.append(entry)

    @classmethod
    def merge(
        cls, *sources: Iterable[Entry], memories: Iterable[Memory] = (), retrievables: Iterable[Retrievable] = ()
    ) -> Self:
        """Return a conversation of the entries of all `sources`, by `created_at`. On a tie, thoughts come first."""
        entries = sorted(
            (entry for source in sources for entry in source),
            key=lambda entry: (entry.created_at.timestamp(), _ORDER_ON_A_TIE.index(type(entry))),
        )
        return cls(entries, memories=memories, retrievables=retrievables)

    def to_json(self) -> str:
        """Return the whole conversation as versioned JSON, in ASCII."""
        if not self.is_whole:
            raise ConversationError("`to_json` needs the whole conversation. Open it without `recent=True`.")
        return codec.write(attrs.evolve(self._to_document(), charges=self.charges, revisions=None, denied=[]))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Return the conversation that `to_json` wrote, in this version or an earlier one."""
        conversation = cls()
        conversation._load(replay_of(codec.read(text)))
        return conversation

    @classmethod
    async def open(
        cls,
        store: ConversationStore,
        conversation_id: str,
        *,
        known: "Conversation | None" = None,
        recent: bool = False,
        media: bool = True,
    ) -> Self:
        """Load a conversation, or begin one if the id is new. Runs then save each step of it to `store`.

        `known` is a copy that was opened before. It does not change the result, but the records that it has loaded or
        saved are not read from the store again.

        With `recent`, what the latest summary has replaced is not read. `entries`, `children`, `artifacts`, `charges`
        and `summaries` then lack most of that part, but runs, `usage`, `rewind` and `fork` give the same results.
        `to_json` raises unless `is_whole` is true. `read_page` reads the history for display.

        With `media=False`, the bytes of media stay in the store until a run needs them or `Media.load` is awaited.
        Call `load_media` before `to_json`.
        """
        check_store(store)
        check_id(conversation_id)
        if not isinstance(known, Conversation | None):
            raise ConversationError(
                f"`known` must be a Conversation that was opened before, not {type(known).__name__}."
            )
        earlier: Conversation = cls() if known is None else known
        newer, lineage = None, earlier.timeline.lineage
        if isinstance(earlier._journal, journal.Journal):
            contents = codec.Document(
                entries=earlier.timeline.since(0), omitted=earlier.timeline.omitted, children=earlier._child_changes
            )
            newer = await earlier._journal.read_newer(
                store, conversation_id, contents, recent=recent, has_all_media=earlier._has_all_media
            )
        reading = newer or await loading.read_anew(store, conversation_id, recent=recent)

        def build() -> Any:
            replay, position = reading.decode()
            conversation = cls()
            conversation._load(replay)
            if newer and not replay.has_rewound:
                conversation.timeline.lineage = lineage
            position = attrs.evolve(position, state=conversation._to_document(position.entries))
            conversation._journal = journal.Journal(store, conversation_id, position, recent=recent)
            return conversation

        with media_from(store, conversation_id):
            opened: Self = await loading.run_decoder(build, is_large=reading.is_large)
        opened._has_all_media = media
        if media:
            await opened.load_media()
        return opened

    @classmethod
    async def read_page(
        cls, store: ConversationStore, conversation_id: str, *, before: str | None = None, limit: int = 50
    ) -> HistoryPage:
        """Return the newest page of a conversation's history or, with `before=page.earlier`, the page before `page`.

        A page has `limit` entries, and more so that it begins with a message from the user. Only a turn of over ten
        times `limit` is split. Neither the records before the page nor the bytes of media are read.
        """
        check_store(store)
        check_id(conversation_id)
        with media_from(store, conversation_id):
            document, earlier = await pages.read_page(store, conversation_id, before, limit)
        holder = cls()
        holder._load(replay_of(document))
        return HistoryPage(
            entries=holder.entries, children=holder.children, charges=tuple(holder.charges), earlier=earlier
        )

    async def load_media(self) -> None:
        """Read the bytes of all media that `open(..., media=False)` left in the store, also that of children."""
        for media in list(media_in(self.entries, self._child_changes)):
            await media.load()

    async def load_media_for_open_calls(self) -> None:
        """Internal. If a call is open, load the media that the model may have seen, since its tool may want a file."""
        summary = self.summaries[-1] if self.summaries else None
        for media in media_for_open_calls(self.entries, self.timeline.ledger, summary):
            await media.load()

    async def reopen(self) -> Self:
        """Return a new copy with all that the store has by now. Only the records that this copy lacks are read."""
        if not isinstance(self._journal, journal.Journal):
            raise ConversationError("Only a conversation that was opened from a store can be reopened.")
        return await self.open(
            self._journal.store,
            self._journal.conversation_id,
            known=self,
            recent=self._journal.recent,
            media=self._has_all_media,
        )

    async def save(self) -> None:
        """Write the unsaved changes to the conversation's store, if it has one. Runs save by themselves.

        After an error other than `ConflictError`, the store may or may not have the changes. The next save finds out,
        and stores nothing twice.
        """
        if self._journal is not None:
            await self._journal.save(self._to_document)

    def adopt_unsaved(self, outdated: Self, *, only_spending: bool = False) -> list[Entry]:
        """Move the unsaved changes of an `outdated` copy, whose save raised `ConflictError`, to this newer copy.

        Return the entries that were added. An entry that is already here is left out, as is a result whose call has
        one. Charges and summaries always move, since they were paid for. Notes, metadata, memories, retrievables and
        progress are merged, unless `only_spending` is set or all the entries were left out. Of the other changes
        to calls and children, only those that must not be redone move: a child's results, and that a call is external.
        If a rewind has taken back entries that `outdated` had saved, no summary moves, and the only entries that move
        are the results of calls that stay.
        """
        if not isinstance(outdated._journal, journal.Journal) or outdated.id != self.id:
            raise ConversationError(f"`outdated` must be a copy of the conversation {self.id!r}, not {outdated.id!r}.")
        saved = outdated._adopted or outdated._journal.position
        base, ours = saved.state, outdated._to_document(saved.entries)
        outdated._adopted = Position(entries=len(outdated.timeline), state=ours)
        self.charges += ours.charges[len(base.charges) :]
        is_rewound = self.timeline.has_lost(outdated.timeline, outdated._journal.position.entries)
        # The other writer may have made its own summary, or taken back entries that this one covers.
        if self.summaries[-1:] == base.summaries[-1:] and not is_rewound:
            self.summaries += ours.summaries[len(base.summaries) :]
        entries = [] if only_spending else [entry for entry in ours.entries if not self.timeline.has_equivalent(entry)]
        if is_rewound:
            entries = [each for each in entries if isinstance(each, ToolResult) and each.call_key in self.timeline]
        if only_spending or ((ours.entries or is_rewound) and not entries):
            return []
        self._adopt_child_results(base.children, ours.children[len(base.children) :])
        for key, state in (ours.open_calls or {}).items():
            if state == "external" and self.timeline.ledger.state(key) in ("started", "approved"):
                self.timeline.ledger.move(key, "delegate")
        self.timeline.extend(entries)
        self.timeline.mark_rejected(ours.refused_reasoning)
        notes = self._values.notes.snapshot()
        self._values.notes.apply(changed_notes(notes, merge_values(base.notes, ours.notes, notes)))
        self.metadata = copy.deepcopy(merge_values(base.metadata or {}, ours.metadata or {}, self.metadata))
        self.memories[:] = merge_values(base.memories or [], ours.memories, self.memories)
        self.retrievables[:] = merge_values(base.retrievables or [], ours.retrievables, self.retrievables)
        self._values.checkpoints = merge_checkpoints(base.progress, ours.progress, self._values.checkpoints)
        return entries

    def _adopt_child_results(self, base: list["codec.ChildChange"], unsaved: list["codec.ChildChange"]) -> None:
        """Add the `unsaved` changes of each child that only has new results, and has not changed here since `base`."""
        changed_here = Counter(each.call for each in self._child_changes) - Counter(each.call for each in base)
        for call_key in dict.fromkeys(each.call for each in unsaved if each.call not in changed_here):
            changes = [each for each in unsaved if each.call == call_key]
            if entry_types(changes) == {ToolResult}:
                self._child_changes += changes
                self._children[call_key] = [each.change for each in self._child_changes if each.call == call_key]

    async def rewind(self, *, before: str) -> None:
        """Go back to just before the entry whose key is `before`, under the same id.

        Memories, retrievables, notes, summaries and progress become what they were when that entry was added. `charges`
        and `metadata` stay, and so does every record in the store. A call that loses its result has an unknown outcome,
        and does not run again unasked. Like a run, a rewind needs the conversation's claim and an up-to-date copy.

        A call that loses its denial waits for approval again. `from_json` restores only the latest memories,
        retrievables and notes, so a rewind cannot bring back those from before the JSON was written.
        """
        if isinstance(self._journal, child_journal.ChildJournal):
            raise ConversationError("A child's conversation cannot be rewound. Rewind the outermost conversation.")
        async with self.claimed():
            if self._journal is None:
                replay = replay_of(self._to_document())
                replay.apply(rewinds.rewind_record(replay, before))
                self._load_rewindable(replay)
            else:
                await self.save()
                await self._journal.rewind(before, self._to_document, self._load_rewindable)
        if self._has_all_media:
            await self.load_media()

    async def fork(self, conversation_id: str, *, before: str | None = None) -> Self:
        """Store and return a copy under a new id. With `before`, the copy is as `rewind` would leave it.

        A call that waits can be approved once in each copy. The copy includes earlier versions of its memories,
        retrievables and notes, so that it can be rewound too.
        """
        if not isinstance(self._journal, journal.Journal):
            raise ConversationError("Only a conversation that was opened from a store can be forked.")
        check_id(conversation_id)
        whole = replay_of(self._to_document()).to_document()
        if not self.is_whole:
            whole = (await self._journal.read_whole(self._to_document)).to_document()
        await self._journal.copy_to(conversation_id, whole if before is None else rewinds.fork_before(whole, before))
        return await self.open(self._journal.store, conversation_id, media=self._has_all_media)

    def _to_document(self, since: int = 0) -> "codec.Document":
        """Return a snapshot of everything that is stored, without the first `since` entries."""
        if self.metadata != {}:
            validators.plain_json(self, SimpleNamespace(name="metadata"), self.metadata)
        self._values.log_changes(len(self.timeline))
        self._charge_log += self.charges[len(self._charge_log) :]
        return codec.Document(
            entries=self.timeline.since(since),
            memories=list(self.memories),
            retrievables=list(self.retrievables),
            refused_reasoning=list(self.timeline.rejected),
            metadata=copy.deepcopy(self.metadata) if self.metadata else None,
            notes=self._values.notes.snapshot(),
            progress=self._values.checkpoints,
            charges=prefix_of(self._charge_log),
            summaries=list(self.summaries),
            children=prefix_of(self._child_changes),
            open_calls=self.timeline.ledger.states(),
            revisions=prefix_of(self._values.revisions),
            denied=prefix_of(self.timeline.denied),
            omitted=self.timeline.omitted,
        )

    def _load(self, replay: Replay) -> None:
        """Give this empty conversation the contents of `replay`."""
        self.metadata = copy.deepcopy(replay.metadata) if replay.metadata else {}
        self.charges = list(replay.charges)
        self._load_rewindable(replay)

    def _load_rewindable(self, replay: Replay) -> None:
        """Replace all that a rewind changes with the contents of `replay`."""
        values = self._values
        if self.timeline.omitted and not replay.omitted:
            self.charges[:0] = replay.charges[: self.timeline.omitted.charges]
            self._charge_log = []
        self.timeline = Timeline(values)
        self.timeline.load(replay.entries, replay.omitted)
        self.timeline.mark_rejected(replay.rejected)
        self.timeline.ledger = Ledger(replay.open_calls)
        self.timeline.denied = list(replay.denied)
        values.memories[:] = replay.memories
        values.retrievables[:] = replay.retrievables
        values.summaries[:] = replay.summaries
        values.notes.replace(replay.notes)
        values.checkpoints = replay.checkpoints
        values.revisions = list(replay.revisions)
        values.mark_as_logged()
        self._child_changes = list(replay.children)
        by_call: dict[str, list[codec.Document]] = {}
        for each in self._child_changes:
            by_call.setdefault(each.call, []).append(each.change)
        self._children = dict(by_call)

    @property
    def call_key(self) -> str | None:
        """Internal. The key of the parent's call, if this is the conversation of a child."""
        return self._journal.call_key if isinstance(self._journal, child_journal.ChildJournal) else None

    @property
    def charge_count(self) -> int:
        """Internal. The number of charges, with those that are omitted. Stored progress counts charges this way."""
        omitted = self.timeline.omitted
        return len(self.charges) + (omitted.charges if omitted else 0)

    def charges_between(self, start: int | None, end: int | None = None) -> list[Charge]:
        """Internal. Return the charges from `start` to `end`, which count as `charge_count` does."""
        omitted = self.charge_count - len(self.charges)
        return self.charges[max((start or 0) - omitted, 0) : None if end is None else max(end - omitted, 0)]

    async def load_omitted_entries(self) -> None:
        """Internal. Read the entries that a recent copy lacks, for a request that is not built from the summary."""
        if self.timeline.omitted_entries and isinstance(self._journal, journal.Journal):
            self.timeline.fill_in((await self._journal.read_whole(self._to_document)).entries)
            if self._has_all_media:
                await self.load_media()

    async def artifacts_back_to(self, artifact_id: str) -> Mapping[str, tuple[Artifact, ToolResult]]:
        """Internal. Return `artifacts`. A recent copy adds earlier ones from its store until it has `artifact_id`."""
        if not isinstance(self._journal, journal.Journal):
            return self.timeline.artifacts
        store, conversation_id = self._journal.store, self._journal.conversation_id
        records = self._journal.position.records
        return await pages.find_artifacts(store, conversation_id, records, self.timeline, artifact_id)

    @property
    def checkpoints(self) -> Checkpoints:
        """Internal. The stored progress of each run by its id, the latest last. `Progress.stored_in` reads it."""
        return self._values.checkpoints

    def set_checkpoint(self, run_id: str, fields: Json) -> None:
        """Internal. Replace a run's stored progress. The next save writes it."""
        self._values.checkpoints = with_checkpoint(self._values.checkpoints, run_id, fields)

    def open_child(self, call_key: str) -> "Conversation":
        """Internal. Return the conversation of the child that works on a call, and begin it if there is none."""
        saved = self._children.get(call_key, [])
        if isinstance(saved, Conversation):
            return saved
        if not saved:  # A new child is stored even while empty, so that every copy can resume it.
            self._child_changes.append(codec.ChildChange(call_key, codec.Document()))
        child = self._children[call_key] = Conversation()
        child._load(replay_of(*saved))
        child._journal = child_journal.ChildJournal(call_key, child._to_document(), self._child_changes, self.save)
        return child

    def claimed(self) -> AbstractAsyncContextManager[None]:
        """Internal. Make the caller the conversation's only run, in this process and in its store."""
        return _Claim(self._claimants, self._journal.claimed() if self._journal else None)


class _Children(Mapping[str, Conversation]):
    """A read-only view of the children with these `keys`, each of which `open_child` builds when it is looked up."""

    def __init__(self, keys: Collection[str], open_child: Callable[[str], Conversation]) -> None:
        self._keys = keys
        self._open_child = open_child

    def __repr__(self) -> str:
        return repr(dict(self))

    def __getitem__(self, key: str) -> Conversation:
        if key not in self._keys:
            raise KeyError(key)
        return self._open_child(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class _Claim:
    """A context manager that admits one run at a time: first on the `Conversation` object, then in its store."""

    __slots__ = ("_claimants", "_stored")

    def __init__(self, claimants: dict[str, object], stored: AbstractAsyncContextManager[None] | None) -> None:
        self._claimants = claimants
        self._stored = stored

    async def __aenter__(self) -> None:
        if self._claimants.setdefault("claimant", self) is not self:
            raise ConversationError("This conversation is already in a run. Wait for that run, or use another one.")
        try:
            if self._stored is not None:
                await self._stored.__aenter__()
        except BaseException:
            self._claimants.clear()
            raise

    async def __aexit__(self, *exc_info: Any) -> None:
        try:
            if self._stored is not None:
                await self._stored.__aexit__(*exc_info)
        finally:
            self._claimants.clear()
