"""What a conversation has been given and has read, kept in its notes so that a check never reads the whole history.

- Entries are the source. A result carries in its metadata what it gave and what a person approved, and the record
  takes in each entry once. So a rewind or a fork, which restores the notes, restores the record too.
- Values are stored as digests, in notes of limited number and size. The oldest give way, which only costs an approval.
- The record does not depend on a guard's settings, so guards can share it and settings can change.
"""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, TypedDict

from adk_core import Conversation, ConversationError, Entry, Message, Request, ToolCall, ToolResult
from adk_plugins.flow.values import find_in_prose, find_words, list_given_keys, shorten_message, split_quotations

VERSION = 1
GIVEN, APPROVED = "flow.given", "flow.approved"  # keys of a result's metadata
UNKNOWN_TOOL = ""  # It stands for results of which the record cannot tell the tool.
PRIVATE_MEMORY = "a private memory"  # It stands among the tools for a memory that was written after private data.

_NOTE = "flow.record"
_TOOLS_NOTE = "flow.tools"
_PRIVATE_MEMORY_NOTE = "memory.private"  # `Memories` writes it.
_PER_NOTE = 256
_NOTES_PER_KIND = 32
_MAX_TOOLS = 1_000
_MAX_NAME = 200

# Each kind has its own room, so that a long result cannot push out what a person said. A person gives values and
# words, a trusted tool gives values, and the model has written values into calls after untrusted content.
Kind = Literal["person", "tool", "word", "written"]


class _Position(TypedDict):
    """How many `entries` the record has taken in, the key of the `last`, and how many digests of each kind."""

    version: int
    entries: int
    last: str | None
    counts: dict[str, int]


def digest(key: str) -> str:
    return base64.b64encode(hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:12]).decode()


class Record:
    """The record of one conversation. Its messages count only if it `has_user`, since a model writes a child's task."""

    def __init__(self, chat: Conversation, *, has_user: bool) -> None:
        self.chat = chat
        self._has_user = has_user
        start = _Position(version=VERSION, entries=0, last=None, counts={})
        self._position: _Position = chat.notes.get(_NOTE, start)
        if self._position["version"] > VERSION:
            raise ConversationError(
                f"FlowGuard's notes are stored in format {self._position['version']}, and this release reads up to "
                f"{VERSION}. Upgrade adk-core."
            )
        self._digests: dict[Kind, dict[str, None]] = {}
        self.tools: dict[str, bool] = chat.notes.get(_TOOLS_NOTE, {})
        """The tools whose results have been read, each with whether any of them was untrusted."""

    def has(self, kind: Kind, wanted: str) -> bool:
        return wanted in self.read_digests(kind)

    def has_read(self, tool: str) -> bool:
        return tool[:_MAX_NAME] in self.tools

    def add_tool(self, name: str, *, is_untrusted: bool) -> None:
        """Record that a result of the tool `name` has been read."""
        name = name[:_MAX_NAME] if self.has_read(name) or len(self.tools) < _MAX_TOOLS else UNKNOWN_TOOL
        if name not in self.tools or is_untrusted > self.tools[name]:
            self.tools[name] = is_untrusted
            self.chat.notes[_TOOLS_NOTE] = self.tools

    def add_written(self, digests: Iterable[str]) -> None:
        """Record values that the model has put in a call, and that no trusted tool can therefore give."""
        self._add("written", digests)
        self.chat.notes[_NOTE] = self._position

    def catch_up(self) -> "Record":
        """Take in the entries that were added since the last time, and return the record."""
        entries, position = self.chat.entries, self._position
        if _PRIVATE_MEMORY_NOTE in self.chat.notes:
            self.add_tool(PRIVATE_MEMORY, is_untrusted=False)
        end = len(self.chat.timeline)  # Positions also count the entries that a recent copy leaves out.
        start = len(entries) - (end - position["entries"])
        if not (0 < start <= len(entries) and entries[start - 1].key == position["last"]):
            omitted = self.chat.timeline.omitted
            gap_end = self.chat.timeline.omitted_entries + len(omitted.positions) if omitted else 0
            if end > len(entries) and position["entries"] < gap_end:  # The guard was absent from the omitted part.
                self.add_tool(UNKNOWN_TOOL, is_untrusted=True)
            start = 0
        new = [index for index in range(start, len(entries)) if _is_input(entries[index])]
        for index in new:
            entry = entries[index]
            if isinstance(entry, ToolResult):
                self._take_result(entry, find_call(entries, index))
            elif sender := _find_notifying_tool(entry):  # A cancel, a crash or a rewind may have taken its result.
                self.add_tool(sender, is_untrusted=False)
            elif isinstance(entry, Message) and self._has_user and _is_users_own(entry):
                text, mentions = split_quotations(shorten_message(entry.text))
                self._add("person", map(digest, list_given_keys(chain(find_in_prose(text), mentions))))
                self._add("word", map(digest, find_words(text)))
        if new:
            position["entries"], position["last"] = end, entries[-1].key
            self.chat.notes[_NOTE] = position
        return self

    def _take_result(self, result: ToolResult, call: ToolCall | None) -> None:
        self._add("person", result.metadata.get(APPROVED, "").split())
        if result.trusted and not result.is_error:
            self._add("tool", result.metadata.get(GIVEN, "").split())
        if call is None:
            self.add_tool(UNKNOWN_TOOL, is_untrusted=not result.trusted)
        elif not (result.is_error and call.key in self.chat.timeline.denied[-_PER_NOTE:]):
            self.add_tool(call.name, is_untrusted=not result.trusted)
        if (child := self.chat.children.get(result.call_key or "")) is not None:
            inner = Record(child, has_user=False).catch_up()
            self._add("person", inner.read_digests("person"))
            self._add("tool", inner.read_digests("tool"))
            for name, is_untrusted in inner.tools.items():
                self.add_tool(name, is_untrusted=is_untrusted)

    def read_digests(self, kind: Kind) -> dict[str, None]:
        """Return the stored digests of `kind`, as an ordered set."""
        if kind not in self._digests:
            used = min(-(-self._position["counts"].get(kind, 0) // _PER_NOTE), _NOTES_PER_KIND)
            stored = " ".join([self.chat.notes.get(f"flow.{kind}.{number}", "") for number in range(used)])
            self._digests[kind] = dict.fromkeys(stored.split())
        return self._digests[kind]

    def _add(self, kind: Kind, digests: Iterable[str]) -> None:
        """Store the digests that are new. Once all the notes of `kind` are full, the oldest note is begun again."""
        new = [each for each in dict.fromkeys(digests) if not self.has(kind, each)]
        counts = self._position["counts"]
        while new:
            number, filled = divmod(counts.get(kind, 0), _PER_NOTE)
            name = f"flow.{kind}.{number % _NOTES_PER_KIND}"
            added, new = new[: _PER_NOTE - filled], new[_PER_NOTE - filled :]
            self.chat.notes[name] = " ".join([self.chat.notes.get(name, ""), *added] if filled else added)
            counts[kind] = counts.get(kind, 0) + len(added)
            self._digests[kind] |= dict.fromkeys(added)


def read_records(request: Request) -> list[Record]:
    """Return the up-to-date records of all that a call in `request` can depend on, innermost first."""
    return [Record(chat, has_user=has_user).catch_up() for chat, has_user in _find_conversations(request)]


def _find_conversations(request: Request) -> Iterator[tuple[Conversation, bool]]:
    """Yield the logs of the programs that make the call, its conversation, and the same for each parent."""
    chats = [request.conversation]
    for outer in request.outer_calls:
        chats.append(chats[-1].children[outer.key])
    for chat in reversed(chats):
        yield chat, request.parent is None and chat is request.conversation
    if request.parent is not None:
        yield from _find_conversations(request.parent)


def find_call(entries: Sequence[Entry], index: int) -> ToolCall | None:
    """Return the call that the result at `index` answers. An imported result names only its call's id."""
    result = entries[index]
    for entry in map(entries.__getitem__, reversed(range(index))):
        if isinstance(entry, ToolCall) and isinstance(result, ToolResult):
            is_match = entry.key == result.call_key if result.call_key else entry.id == result.call_id
            if is_match:
                return entry
    return None


def _is_input(entry: Entry) -> bool:
    if isinstance(entry, Message):
        return entry.role == "user" or _find_notifying_tool(entry) is not None
    return isinstance(entry, ToolResult)


def _find_notifying_tool(entry: Entry) -> str | None:
    """Return the name of the tool that sent `entry` with `context.notify`, or `None` for any other entry."""
    is_notice = entry.provider_data.get("adk-core", {}).get("notice")
    return (entry.identity or "").removeprefix("tool ") if is_notice and isinstance(entry, Message) else None


def _is_users_own(message: Message) -> bool:
    """Return whether a user wrote `message`. In an imported history, only the text shows what the kit wrote."""
    is_from_kit = message.text.startswith("That answer is invalid: ") or "<tool_response>" in message.text
    return message.kind == "text" and message.identity != "system" and not is_from_kit
