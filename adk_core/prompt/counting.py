"""What each part of a request costs in tokens.

Text goes through `count_tokens` in its envelope. What only the provider can count gets an allowance.
"""

import contextlib
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import anyio

from adk_core import jsonio
from adk_core.conversation import Artifact, Entry, Media, Message, Opaque, Thought, ToolCall, ToolResult
from adk_core.errors import PluginError
from adk_core.prompt.buckets import render_bucket
from adk_core.prompt.documents import text_bytes
from adk_core.prompt.thoughts import is_peer
from adk_core.values.options import Bucket
from adk_core.values.request import Request, options_of

_FRAMING = 12  # the role and markers around an entry or a tool
_MEDIA = 1_600  # an image, and the least for any other media
_BYTES_PER_TOKEN = {"document": 30, "audio": 500, "video": 1_000}
_OPAQUE_BYTES_PER_TOKEN = 4
_WRAPPED = 200_000  # Envelopes are made on the event loop, so the rest of a text is counted bare.
_BUCKETS: tuple[Bucket, ...] = ("standing_instructions", "memories", "retrievables")


class Counts:
    """The counts of one conversation, for one model and encoding. It must not refer to the conversation."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Entry, int]] = {}
        self._texts: dict[str, tuple[str, int]] = {}  # the latest text of each bucket

    async def of_buckets(self, request: Request) -> dict[str, int]:
        """All but the timeline."""
        with _unreported(request):
            texts = await _bucket_texts(request)
        for name, text in texts.items():
            if name not in self._texts or self._texts[name][0] != text:
                self._texts[name] = text, await _count(request, text)
        counts = {name: self._texts[name][1] for name in texts}
        counts["tools"] += _FRAMING * len(request.tools)
        return counts

    async def of_entries(self, request: Request, entries: Sequence[Entry]) -> dict[str, int]:
        """By the entries' keys."""
        counts = {}
        for entry in entries:
            known = self._entries.get(entry.key)
            if known is None or (known[0] is not entry and known[0] != entry):
                known = self._entries[entry.key] = entry, await _count_entry(request, entry)
                await anyio.lowlevel.checkpoint()
            counts[entry.key] = known[1]
        stored = request.conversation._keys
        if len(self._entries) > len(stored):  # An override of fit_context may make new entries at every step.
            self._entries = {key: known for key, known in self._entries.items() if key in counts or key in stored}
        return counts


def counts_of(request: Request) -> Counts:
    """Kept with the hook chains, so no count outlives the override that made it, nor its conversation."""
    by_conversation = request._call.chains.memo.setdefault("token_counts", WeakKeyDictionary())
    by_setting: dict[tuple[str, str | None], Counts] = by_conversation.setdefault(request.conversation, {})
    return by_setting.setdefault((request.model, options_of(request).token_encoding), Counts())


@contextlib.contextmanager
def _unreported(request: Request) -> Iterator[None]:
    """What is rendered only to be counted is not a repair: it is reported if and when it is sent."""
    call = request._call
    reported, call.repairs = call.repairs, {}
    try:
        yield
    finally:
        call.repairs = reported


async def _count(request: Request, text: str) -> int:
    count = await request.hooks.count_tokens(text=text) if text else 0
    if count < 0:
        raise PluginError(f"count_tokens gave {count}, and a count cannot be negative.")
    return count


async def _bucket_texts(request: Request) -> dict[str, str]:
    order, system = options_of(request).bucket_order, await request.hooks.render_system_prompt()
    texts: dict[str, str] = {}
    for bucket in _BUCKETS:
        text = await render_bucket(request, bucket) if bucket in order else ""
        if text and order.index(bucket) < order.index("timeline"):
            # It is inside the system prompt, unless an override of that has left it out or reworded it.
            before, text, after = system.rpartition(text)
            system = before + after
        texts[bucket] = text
    tools = [
        f"{tool.name} {tool.description} {jsonio.json_text(await request.hooks.render_tool_schema(tool=tool))}"
        for tool in request.tools
    ]
    if request.output_schema is not None:
        tools.append(jsonio.json_text(request.output_schema))
    return {"system_prompt": system.strip(), **texts, "tools": "\n".join(tools)}


async def _count_entry(request: Request, entry: Entry) -> int:
    with _unreported(request):
        text = await _entry_text(request, entry)
    count = await _count(request, text)
    payload = entry.payload if isinstance(entry, Thought) else entry.data if isinstance(entry, Opaque) else None
    if payload:  # Either it or the text is sent.
        count = max(count, len(jsonio.canonical(payload)) // _OPAQUE_BYTES_PER_TOKEN)
    parts = entry.attachments if isinstance(entry, Message) else entry.parts if isinstance(entry, ToolResult) else ()
    return _FRAMING + count + sum([await _count_media(request, part) for part in parts if isinstance(part, Media)])


async def _entry_text(request: Request, entry: Entry) -> str:
    hooks = request.hooks
    if isinstance(entry, ToolCall):  # The name is in the envelope of its result too.
        text = f'{entry.id} {entry.name} {jsonio.json_text(entry.arguments)} tool="{entry.name}"'
        if is_peer(request, entry):
            return await _wrapped(request, text, False, {"kind": "peer_message", "from": entry.identity or ""})
        return text
    if isinstance(entry, ToolResult):
        texts, attributes = [entry.call_id], {"kind": "tool_result"} | ({"status": "error"} if entry.is_error else {})
        for part in entry.parts:
            if isinstance(part, Artifact):
                texts.append(
                    await _wrapped(request, await hooks.render_artifact_handle(artifact=part), True, attributes)
                )
            elif isinstance(part, str):
                texts.append(await _wrapped(request, part, entry.trusted, attributes))
        return "\n".join(texts)
    if isinstance(entry, Opaque) or not entry.text:
        return ""
    if isinstance(entry, Thought):
        return await hooks.render_thought(thought=entry)
    if entry.identity is None or (entry.role == "assistant" and not is_peer(request, entry)):
        return entry.text
    kind = "user_message" if entry.role == "user" else "peer_message"
    return await _wrapped(request, entry.text, entry.role == "user", {"kind": kind, "from": entry.identity})


async def _wrapped(request: Request, text: str, trusted: bool, attributes: dict[str, str]) -> str:
    wrap = request.hooks.render_trusted_content if trusted else request.hooks.render_untrusted_content
    return await wrap(text=text[:_WRAPPED], attributes=attributes) + text[_WRAPPED:]


async def _count_media(request: Request, media: Media) -> int:
    options, counts = options_of(request), [_MEDIA]
    if data := text_bytes(media):
        counts = [_FRAMING + await _count(request, data.decode("utf-8", "replace"))]
    elif media.data and media.kind in _BYTES_PER_TOKEN:
        counts.append(len(media.data) // _BYTES_PER_TOKEN[media.kind])
    if options.unsupported_media == "fallback-stash":
        counts += [await _count(request, media.stash[key].text) for key in options.stash_keys if key in media.stash]
    return max(counts)
