"""Builds a conversation from what a battery reads in a request body.

Entries stay in the body's order. Nothing is repaired here, because rendering repairs the history for whichever wire is
used next. No text gets more trust than its role has. Whatever is dropped or changed is reported with its path in the
body.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence

import attrs

from adk_core._util.jsonio import Json
from adk_core.conversation import (
    Conversation,
    Entry,
    Media,
    Memory,
    Message,
    Retrievable,
    Thought,
    ToolCall,
    ToolResult,
)
from adk_core.conversation.entries import KIT, new_key
from adk_core.errors import MediaError
from adk_core.importers.attachments import read_media
from adk_core.importers.envelope_parser import (
    Envelope,
    is_media_warning,
    is_moved_media_notice,
    labelled_filename,
    split_envelopes,
)
from adk_core.importers.input_body import without_nulls
from adk_core.importers.place import Place
from adk_core.importers.system_prompt import SYSTEM_PROMPT_ID, bucket_item, strip_agent_prompt
from adk_core.render.prompt.buckets import SAFETY_DIRECTIVE
from adk_core.values.request import Request

# These fields only affect how one request is cached, and the option `prompt_caching` sets its own. They are dropped
# without a report.
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
# Added to an imported peer's name. The name could be forged, and an agent would mistake text under its own name for its
# own words.
_PEER_SUFFIX = " (imported)"

Part = str | Media | None


class Importer:
    """Builds a conversation in `parse_input`. Pass it the body's contents in order, then call `conversation()`.

    `messages` is the `Place` of the list under `key`. `body` may also be that list itself. A field that is null counts
    as absent, except inside the fields named in `verbatim`, such as a call's arguments, which stay unchanged.

    A typical hook loops over `importer.each(importer.messages.items())`, and passes each message to `system`, `user`,
    `assistant` or `result`. A user's message or a result ends the model's current response.
    """

    def __init__(self, request: Request, body: Json | list[Json], key: str, *, verbatim: Collection[str] = ()) -> None:
        self._request = request
        self.body = Place(without_nulls({key: body} if isinstance(body, list) else body, verbatim))
        self.messages = self.body[key]
        if self.messages.value is None:
            raise self.body.error(f"it has no {key!r}, so it is no request of the battery {request.battery!r}")
        self._model = self.body["model"].text("")
        self._current_path = str(self.messages)
        self._entries: list[Entry] = []
        self._memories: list[Memory] = []
        self._retrievables: list[Retrievable] = []
        self._response_key = new_key()
        # The keys of open calls that have no id, by tool name.
        self._calls_without_id: dict[str, deque[str]] = defaultdict(deque)
        # The position of each result whose media is expected in a later message, with the warning that announced it.
        self._awaited_media: deque[tuple[int, Envelope]] = deque()
        self._moved_media: dict[int, list[Media]] = defaultdict(
            list
        )  # The media that has arrived, by its result's position.

    def each(self, places: Iterable[Place]) -> Iterator[Place]:
        """Yield each of `places`. An entry that is added meanwhile records that place as its origin."""
        for place in places:
            self._current_path = str(place)
            yield place

    def _add(self, entry: Entry) -> None:
        self._entries.append(
            attrs.evolve(entry, provider_data=entry.provider_data | {KIT: {"imported": self._current_path}})
        )

    def conversation(self) -> Conversation:
        """Return a conversation with everything that has been added."""
        entries = [
            attrs.evolve(entry, content=[*entry.parts, *self._moved_media[at]])
            if at in self._moved_media and isinstance(entry, ToolResult)
            else entry
            for at, entry in enumerate(self._entries)
        ]
        return Conversation(entries, memories=self._memories, retrievables=self._retrievables)

    def drop(self, place: Place, why: str) -> None:
        """Report that `place` is left out of the conversation, and why."""
        self._request.report("import_dropped", f"{place} is left out: {why.rstrip('.')}.")

    def change(self, place: Place, how: str) -> None:
        """Report that `place` is imported in a changed form. `how` continues a sentence that starts with its path."""
        self._request.report("import_changed", f"{place} {how}.")

    def drop_other_fields(self, place: Place, known: Collection[str]) -> None:
        """Report each non-empty field of `place` that is not in `known` as left out."""
        for name, value in place.fields().items():
            if value and name not in known and name not in _CACHE_MARKERS:
                self.drop(place[name], "a conversation has no place for it")

    def media(
        self,
        place: Place,
        source: str,
        *,
        mime_type: str | None = None,
        default_type: str = "application/pdf",
        filename: str | None = None,
        provider: str | None = None,
    ) -> Media | None:
        """Return the `Media` for `source`, which is base64, a URL, or a file id if `provider` is given.

        If the media cannot be read, report that and return `None`.
        """
        try:
            return read_media(source, mime_type or None, default_type, filename or None, provider)
        except MediaError as error:
            self.drop(place, f"the media cannot be read. {error}")
            return None

    def system(self, place: Place, parts: Iterable[Part]) -> None:
        """Add a system message. It becomes a memory before the first entry, and a user's message after it."""
        texts = []
        for part in parts:
            if isinstance(part, Media):
                self.drop(place, "its media cannot go in a system prompt, though its text is kept")
            elif part:
                texts.append(part)
        pieces = split_envelopes(strip_agent_prompt(self._request, "\n\n".join(texts)))
        for item in [bucket_item(piece) for piece in pieces if isinstance(piece, Envelope)]:
            if isinstance(item, Memory):
                self._memories.append(item)
            else:
                self._retrievables.append(item)
        rest = "\n\n".join([piece for piece in pieces if isinstance(piece, str)])
        if self._retrievables:
            rest = rest.removesuffix(SAFETY_DIRECTIVE).rstrip("\n")
        if not rest.strip():
            return
        if self._entries:
            self.change(place, "is an instruction within the history, and becomes a user's message from 'system'")
            self._add_user_turn(Message("user", rest, identity="system"))
        else:
            detail = f"{place} is a system prompt, and is kept among the memories with the id {SYSTEM_PROMPT_ID!r}."
            self._request.report("system_prompt_imported", detail)
            self._memories.append(Memory(rest, id=SYSTEM_PROMPT_ID))

    def user(self, parts: Iterable[Part], *, identity: str | None = None) -> None:
        """Add a user's turn. Each text becomes a message, with the media that follows it attached."""
        pieces = [piece for part in parts if part is not None for piece in _user_pieces(part)]
        groups: list[tuple[str | Envelope, list[Media]]] = []
        for piece in _apply_media_labels(self._take_result_media(pieces)):
            if not isinstance(piece, Media):
                groups.append((piece, []))
            elif groups:
                groups[-1][1].append(piece)
            else:
                groups.append(("", [piece]))
        for content, media in groups:
            if isinstance(content, str):
                self._add_user_turn(Message("user", content, attachments=media, identity=identity))
            elif _is_peer_envelope(content):
                self._add_user_turn(attrs.evolve(_peer_message(content), attachments=media))
            else:
                self._add_user_turn(Message("user", "", attachments=[_untrusted_attachment(content), *media]))

    def _add_user_turn(self, message: Message) -> None:
        self._add(message)
        self.end_response()

    def _take_result_media(self, pieces: list[str | Envelope | Media]) -> list[str | Envelope | Media]:
        """Move leading media back into the tool results that it belongs to, and return the remaining pieces.

        Some wires cannot hold media in a result, so it is sent in the next user turn. Left there, it would get the
        user's trust.
        """
        taken = 0
        for piece, following in itertools.pairwise([*pieces, None]):
            if self._awaited_media and isinstance(piece, Media):
                at, warning = self._awaited_media.popleft()
                self._moved_media[at].append(_with_filename(piece, warning.labels["file"]))
            elif not (self._awaited_media and is_moved_media_notice(piece) and isinstance(following, Media)):
                self._awaited_media.clear()
                break
            taken += 1
        return pieces[taken:]

    def assistant(self, entries: Iterable[Entry | None]) -> None:
        """Add `entries` to the model's current response, skipping any `None`."""
        for entry in entries:
            self._awaited_media.clear()
            for each in () if entry is None else self._response_entries(entry):
                if isinstance(each, ToolCall) and not each.id:
                    self._calls_without_id[each.name].append(each.key)
                self._add(attrs.evolve(each, response_key=self._response_key))

    def _response_entries(self, entry: Entry) -> Iterator[Entry]:
        """Yield the entries to store for `entry`. Envelopes in a message become thoughts and peers' messages again."""
        if isinstance(entry, Thought) and entry.payload:
            # The prefix that preceded this reasoning is unknown, so the thought gets no fingerprint.
            maker = {"model": self._model} if self._model else {}
            yield attrs.evolve(entry, payload=entry.payload | maker | {"imported": True})
        elif not isinstance(entry, Message):
            yield entry
        else:
            # The tag stops the texts of one response from being joined when they are sent back on the same wire.
            tag: dict[str, Json] = {self._request.wire: {}} if entry.text.strip() else {}
            pieces = (
                [entry.text]
                if entry.attachments or entry.citations
                else split_envelopes(entry.text, _is_response_envelope)
            )
            for piece in pieces:
                if isinstance(piece, str):
                    yield attrs.evolve(entry, text=piece, provider_data=tag | entry.provider_data, key=new_key())
                else:
                    yield Thought(piece.text) if piece.tag == "earlier_thought" else _peer_message(piece)

    def end_response(self) -> None:
        """End the model's current response, so that the next `assistant` call starts a new one."""
        self._response_key = new_key()

    def result(self, call_id: str, parts: Iterable[Part], *, is_error: bool = False, name: str = "") -> None:
        """Add a tool result, which is always untrusted.

        If `call_id` is empty, the result answers the first open call to the tool `name` that has no id either.
        """
        self.end_response()
        pieces = [piece for part in parts if part is not None for piece in _result_pieces(part)]
        content: list[str | Media] = []
        warnings: deque[Envelope] = deque()
        has_warnings = any(map(is_media_warning, pieces))
        for piece in pieces:
            if isinstance(piece, Media):
                content.append(_with_filename(piece, warnings.popleft().labels["file"]) if warnings else piece)
            elif isinstance(piece, Envelope):
                is_error = is_error or "error" in piece.labels
                if is_media_warning(piece):
                    warnings.append(piece)
                elif piece.text or len(pieces) == 1:  # Next to media, an empty envelope only marks an error.
                    content.append(piece.text)
            elif not (has_warnings and is_moved_media_notice(piece)):
                content.append(piece)
        self._awaited_media += [(len(self._entries), warning) for warning in warnings]
        waiting = None if call_id else self._calls_without_id.get(name)
        self._add(
            ToolResult(
                call_id,
                content[0] if len(content) == 1 and not warnings else content,
                is_error=is_error,
                call_key=waiting.popleft() if waiting else None,
            )
        )


def _with_filename(media: Media, filename: str) -> Media:
    return media if filename == "unnamed" else attrs.evolve(media, filename=filename)


def _is_peer_envelope(envelope: Envelope) -> bool:
    return envelope.tag == "untrusted_content" and bool(envelope.labels.get("from"))


def _is_response_envelope(envelope: Envelope) -> bool:
    return envelope.tag == "earlier_thought" or _is_peer_envelope(envelope)


def _peer_message(envelope: Envelope) -> Message:
    name = envelope.labels["from"].removesuffix(_PEER_SUFFIX)
    return Message("assistant", envelope.text, identity=name + _PEER_SUFFIX)


def _untrusted_attachment(envelope: Envelope) -> Media:
    """Return the envelope's text as an untrusted file, the only way for a user's message to hold untrusted text."""
    data = envelope.text.encode("utf-8", "surrogatepass")
    media = Media.from_bytes(data, mime_type="text/plain", trust_tier="third-party-public")
    return _with_filename(media, envelope.labels.get("file") or "unnamed")


def _user_pieces(part: str | Media) -> Sequence[str | Envelope | Media]:
    if isinstance(part, Media):
        return [part]
    return split_envelopes(part, lambda envelope: envelope.tag == "untrusted_content" and bool(envelope.text))


def _apply_media_labels(pieces: list[str | Envelope | Media]) -> Iterator[str | Envelope | Media]:
    """Yield `pieces`, turning the label or warning before each media back into that media's name and trust tier."""
    for before, piece, after in zip([None, *pieces], pieces, [*pieces[1:], None], strict=False):
        if isinstance(piece, Media):
            if isinstance(before, Envelope) and is_media_warning(before):
                yield attrs.evolve(_with_filename(piece, before.labels["file"]), trust_tier="third-party-public")
            else:
                yield _with_filename(piece, labelled_filename(before) or "unnamed")
        elif not (isinstance(after, Media) and (is_media_warning(piece) or labelled_filename(piece))):
            yield piece


def _result_pieces(part: str | Media) -> Sequence[str | Envelope | Media]:
    """Split a part of a tool result into its envelopes, if it consists of nothing else.

    An envelope amid other text was not rendered by adk-core. It is part of the tool's output, and stays as text.
    """
    if isinstance(part, Media):
        return [part]
    pieces = split_envelopes(part, lambda envelope: envelope.tag != "earlier_thought")
    if all(isinstance(each, Envelope) or is_moved_media_notice(each) for each in pieces):
        return pieces
    return [part]
