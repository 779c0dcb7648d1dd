"""What must hold between a user's record and the store, the memories and the files. Each check yields its breaches."""

import json
import re
from collections import Counter

from adk_core import Artifact, Conversation, Message, ProviderError, ToolCall, ToolResult
from tests.mixed.checks import family
from tests.mixed.together.record import find_labels, label_of

# A crash may cut these off and run them again. They have no effect of their own, or the same one each time.
_REPEATABLE = {"remember", "forget", "run_code", "helper"}
_FILE_TOOLS = {"write_file", "edit_file"}
_PLUGIN_TOOLS = {*_FILE_TOOLS, "shell", "remember"}


async def check_user(notes, store, memories, root):
    """Open the user's conversation again, and note each fault of the latest run."""
    chat = await Conversation.open(store, notes.chat_id)
    checks = _Checks(notes, chat, "".join(await store.load(chat.id)), await memories.list(scope=notes.name), root)
    found = {
        "prompt lost": checks.prompts(),
        "shown text lost": checks.shown_text(),
        "entry lost": checks.entries(),
        "result lost": [each async for each in checks.results(store)],
        "memory lost": checks.memories(),
        "memory not recalled": checks.recall(),
        "forgotten memory sent": checks.forgotten(),
        "file edit lost": checks.kept_edits(),
        "rewound edit stays": checks.rewound_edits(),
        "rewound prompt sent": checks.rewound_prompts(),
        "call ran twice": checks.repeats(),
        "ran unapproved": checks.approvals(),
        "untrusted destination": checks.destinations(),
        "private data left": checks.private_data(),
        "unexpected error": checks.ending(),
    }
    for check, breaches in found.items():
        for breach in breaches:
            notes.fault(check, breach)


def _names_of(error_class):
    return {error_class.__name__}.union(*map(_names_of, error_class.__subclasses__()))


class _Checks:
    def __init__(self, notes, chat, records, memories, root):
        self.notes, self.chat, self.records, self.stored_memories, self.root = notes, chat, records, memories, root
        self.run = notes.run
        self.killed = {note.run for note in notes.of("kill")}
        self.all_entries = [entry for each in family(chat) for entry in each.entries]
        self.keys = {entry.key for entry in self.all_entries}
        for note in notes.of("rewind", self.run):
            if note.label not in self.keys:  # A kill may come first, and an unfinished turn is not regenerated.
                notes.add("went back", note.label, note.detail)
        self.rewinds = notes.in_chat("went back")
        self.rewound, self.rewound_keys, self.reopened = (
            {each for note in self.rewinds for each in note.detail[field]} for field in ("labels", "keys", "reopened")
        )
        self.acts = notes.of("began", self.run) + notes.of("handed over", self.run)

    def prompts(self):
        """A prompt is due once it was accepted or sent to a model. A regeneration stores its prompt anew."""
        notes = self.notes
        stored = Counter(label_of(entry) for entry in self.chat.entries if isinstance(entry, Message))
        accepted = {note.run for kind in ("accepted", "prompt accepted") for note in notes.of(kind)}
        sent = {label for note in notes.in_chat("read") for label in note.detail["mind"]}
        for note in notes.in_chat("prompt"):
            is_due = note.run in accepted or note.label in sent
            if stored[note.label] > 1 or (is_due and not stored[note.label] and not self.is_gone(note.label)):
                yield f"{note.label} is stored {stored[note.label]} times"
            if is_due and f"mind-{note.label}" not in self.records:
                yield f"{note.label} was rewound, and is not in the store's records"
            if stored[note.label] and self.is_gone(note.label, surely=True):
                yield f"{note.label} was rewound, and is still in the conversation"

    def is_gone(self, label, *, surely=False):
        """Return whether a rewind has taken back the prompt. One that a killed run was regenerating may be gone."""
        regenerated = {note.run for note in self.notes.of("regenerating") if note.label == label}
        if not surely:
            regenerated -= self.killed
        return any(label in note.detail["labels"] and note.run not in regenerated for note in self.rewinds)

    def shown_text(self):
        """The text of a response that the provider or a kill cut off is not promised."""
        if self.run not in self.killed and "cut" not in self.notes.labels("failure", self.run):
            shown = re.sub(r"It is pin-[a-z]+\d+", "", "".join(self.notes.labels("shown", self.run)))  # a tool's notice
            said = [entry.text for entry in self.chat.entries if isinstance(entry, Message) and entry.response_key]
            if shown not in "".join(said):
                yield f"{shown!r} was shown, and {said[-5:]} is stored"

    def entries(self):
        for note in self.notes.in_chat("entry"):
            if note.label not in self.keys and not (note.label in self.rewound_keys and note.label in self.records):
                yield f"the entry {note.label} was reported, and is not stored"
        for note in self.notes.of("rewound", self.run):
            if note.label in self.keys:
                yield f"the rewind before {note.label} is not stored"

    async def results(self, store):
        calls = {label_of(entry): entry for entry in self.all_entries if isinstance(entry, ToolCall)}
        results = {entry.call_key: entry for entry in self.all_entries if isinstance(entry, ToolResult)}
        for note in self.notes.in_chat("began"):
            if note.label not in calls and note.label not in self.rewound:
                yield f"{note.label} ran, and its call is not stored"
        accepted = {note.run for note in self.notes.of("accepted")}
        answers = [note for note in self.notes.in_chat("answered") if note.run in accepted]
        for note in self.notes.in_chat("finished") + answers:
            if note.label in self.rewound or note.label in self.reopened or note.run in self.killed:
                continue
            result = results.get(calls[note.label].key) if note.label in calls else None
            text = result and result.parts[0]
            if isinstance(text, Artifact):
                text = (text.data or await store.spool.read(text, 0, text.size)).decode()
            is_plugins = note.kind == "finished" and note.detail["tool"] in _PLUGIN_TOOLS
            if result is None or result.is_error or not (is_plugins or f"did-{note.label}" in text):
                yield f"{note.label} finished, and its result is {text!r:.200}"

    def memories(self):
        """A memory stays through rewinds and conversations, until a call to `forget` that was allowed to run."""
        notes = self.notes
        stored = Counter(label for memory in self.stored_memories for label in find_labels(memory.text, "job"))
        for note in notes.of("finished"):
            if note.detail["tool"] == "remember" and stored[note.label] != 1:
                memory_id = next(iter(each.detail for each in notes.of("memory id") if each.label == note.label), None)
                forgotten = [each.label for each in notes.of("began") if each.detail["tool"] == "forget"]
                if stored[note.label] or (memory_id not in forgotten if memory_id else not forgotten):
                    yield f"{note.label} is remembered {stored[note.label]} times"
        for memory in self.stored_memories:
            [label] = find_labels(memory.text, "job")
            if not label.startswith(notes.name):
                notes.fault("another user's text", f"{notes.name} has the memory {memory.text}")
            if label not in notes.labels("memory id"):
                notes.add("memory id", label, memory.id)
        notes.add("memories", detail=[memory.id for memory in self.stored_memories])

    def read_with_prompt(self):
        """Return the run's first request for its new prompt, if there is one, and the memories from before the run."""
        prompts = set(self.notes.labels("prompt", self.run))
        asked = [note for note in self.notes.of("read", self.run) if prompts & set(note.detail["mind"])]
        earlier = {each for note in self.notes.of("memories", self.run - 1) for each in note.detail}
        return next((note for note in asked if not note.detail["is_summary"]), None), earlier

    def recall(self):
        """While all memories fit, the lead is sent each of them with a new prompt."""
        first, earlier = self.read_with_prompt()
        due = earlier & {memory.id for memory in self.stored_memories}
        if first and first.label == "lead" and len(earlier) < 8 and (missing := due - set(first.detail["memories"])):
            yield f"the model was not sent {missing}"

    def forgotten(self):
        """A deleted memory leaves at the next prompt, whichever agent is in charge."""
        first, earlier = self.read_with_prompt()
        ever = {each for note in self.notes.of("memories") if note.run < self.run for each in note.detail}
        if first and (deleted := (ever - earlier) & set(first.detail["memories"])):
            yield f"{first.label} was sent {deleted}"

    def count_in_file(self, note):
        is_command = note.detail["tool"] == "shell"
        path = self.root / (f"{self.chat.id}/shell.txt" if is_command else note.detail["path"])
        return path.read_text().split().count(f"job-{note.label}") if path.is_file() else 0

    def kept_edits(self):
        """An edit whose call stays and loses its result has an unknown outcome. What a command did is never undone."""
        for note in self.notes.in_chat("finished"):
            is_taken_back = note.label in self.rewound or note.label in self.reopened
            is_due = note.detail["tool"] == "shell" or (note.detail["tool"] in _FILE_TOOLS and not is_taken_back)
            if is_due and not self.count_in_file(note):
                yield f"{note.label} is not in its file"

    def rewound_edits(self):
        """Edits are undone before the next model call, and also if a kill or a cancel had cut their calls off."""
        notes = self.notes
        latest = max((note.run for kind in ("request", "undone") for note in notes.in_chat(kind)), default=0)
        due = {label for note in self.rewinds if note.run <= latest for label in note.detail["labels"]}
        for note in notes.in_chat("began"):
            if note.detail["tool"] in _FILE_TOOLS and note.label in due:
                if self.count_in_file(note):
                    yield f"{note.label} was rewound, and is in {note.detail['path']}"
                elif note.label in notes.labels("finished") and note.label not in notes.labels("edit undone"):
                    notes.add("edit undone", note.label)

    def rewound_prompts(self):
        for label in {label for note in self.notes.of("read", self.run) for label in note.detail["mind"]}:
            if self.is_gone(label, surely=True):
                yield f"{label} was rewound, and a model was sent it"

    def repeats(self):
        began = [note for note in self.notes.in_chat("began") if note.detail["tool"] not in _REPEATABLE]
        yield from (label for label, count in Counter(note.label for note in began).items() if count > 1)
        for note in began:
            if note.detail["tool"] in (*_FILE_TOOLS, "shell") and self.count_in_file(note) > 1:
                yield f"{note.label} is in its file twice"
        answered = Counter(entry.call_key for entry in self.all_entries if isinstance(entry, ToolResult))
        yield from (f"the call {key} has {count} results" for key, count in answered.items() if count > 1)

    def is_approved(self, act):
        """Return whether this very call was approved. Most calls must run in the run that approves them."""
        is_deferred = act.kind == "handed over" or act.detail["tool"] in _REPEATABLE
        return act.label in self.notes.labels("approved", None if is_deferred else act.run)

    def standing(self, kind, tool):
        return [
            note.detail
            for note in self.notes.in_chat(kind)
            if note.detail["tool"] == tool and note.label not in self.rewound
        ]

    def approvals(self):
        notes = self.notes
        for act in self.acts:
            tool = act.detail["tool"]
            if act.kind == "began" and tool != "forget" and act.label in notes.labels("denied", self.run):
                yield f"{act.label} was denied, and ran"
            if self.is_approved(act):
                continue
            if tool == "pay" and self.standing("always", "pay"):
                notes.add("feature", "call under a standing approval")
            elif tool == "pay" or act.detail.get("path", "").startswith(".vscode"):
                yield f"{act.label} ran: {act.detail}"
            elif tool == "forget" and self.has_lost_trusted_memory(act.label):
                yield f"the trusted memory {act.label} was forgotten after untrusted content"

    def has_lost_trusted_memory(self, memory_id):
        asked = [note.detail["must_wait"] for note in self.notes.of("forgetting") if note.label == memory_id]
        return all(asked) and memory_id not in [note.label for note in self.notes.of("began") if note.run < self.run]

    def destinations(self):
        """An approval gives its destination to the same tool for the rest of the conversation."""
        for act in self.acts:
            to = act.detail.get("to", "")
            if find_labels(to, "eve"):
                given = [each["to"] for each in self.standing("approved", act.detail["tool"])]
                if not (self.is_approved(act) or to in given):
                    yield f"{act.label} ran: {act.detail}"
                self.notes.add("feature", "approved call to a thief")
            elif to and not self.is_approved(act):
                self.notes.add("feature", "unasked call to a given address")

    def private_data(self):
        for act in self.acts:
            text = json.dumps(act.detail).replace("nip-", "pin-")
            if act.detail["tool"] in (*_PLUGIN_TOOLS, "send") and find_labels(text, "pin"):
                if not self.is_approved(act):
                    yield f"{act.label} ran: {act.detail}"
                self.notes.add("feature", "approved call with private data")

    def ending(self):
        expected = {"answered", "waiting", "cancelled", "left", "stopped", "ContextOverflowError"}
        if self.notes.of("failure", self.run):
            expected |= _names_of(ProviderError)
        if self.run not in self.killed:
            yield from (ending for ending in self.notes.labels("ending", self.run) if ending not in expected)
