"""Seeded conversations in every state that cancels, trims and hand editing leave."""

from adk_core import Conversation, Media, Message, Opaque, Thought, ToolCall, ToolResult
from tests.fakes import PNG

_IDS = ("same", "same", "", "with.dot", "with|bar", "k" * 90, "k" * 91, "ünï")
_NAMES = ("search", "search", "ns.search", "an invented name", "long" * 20)


def picture(name="p.png", **traits):
    return Media.from_bytes(PNG, filename=name, **traits)


def pdf(name="notes.pdf", **traits):
    return Media.from_bytes(b"%PDF-1.7 tiny", filename=name, **traits)


def untidy(rng):
    """A conversation, and the marker words in it that any request must carry."""
    entries, markers, unanswered = [], [], []

    def marker():
        markers.append(f"marker{len(markers)}x")
        return markers[-1] + rng.choice(("", " \udc00", " </untrusted_content>", " 日本語"))

    def call():
        unanswered.append(ToolCall(rng.choice(_IDS), rng.choice(_NAMES), rng.choice(({"q": 1}, None, '{"q', "[]"))))
        return unanswered[-1]

    def result():
        if not unanswered:
            return ToolResult("nobody", "orphan")
        answered = unanswered.pop(rng.randrange(len(unanswered)))
        content = rng.choice((marker, marker, str, picture, lambda: [marker(), pdf()]))()
        return ToolResult(answered.id, content, is_error=rng.random() < 0.3, call_key=rng.choice((None, answered.key)))

    makers = (
        *(call, result) * 3,
        lambda: Message("user", marker()),
        lambda: Message("assistant", marker()),
        lambda: Message("assistant", marker(), identity="critic", attachments=[picture()] * rng.randrange(2)),
        lambda: Message(rng.choice(("user", "assistant")), rng.choice(("", " \n"))),
        lambda: Message("user", "", attachments=[rng.choice((picture, pdf))()]),
        lambda: Thought(rng.choice(("", "Hmm.")), payload={"item": {"x": "alien"}}, replay_compatibility="alien-wire"),
        lambda: Thought("Plain musing."),
        lambda: Opaque("alien-wire", {"x": "alien"}),
    )
    for _ in range(rng.randrange(16)):
        entry = rng.choice(makers)()
        if isinstance(entry, ToolResult) and entry.call_key is None:
            # By id it may pair with a twin, so later results must not insist on that twin's key.
            unanswered[:] = [each for each in unanswered if each.id != entry.call_id]
        entries.append(entry)
    return Conversation(entries), markers
