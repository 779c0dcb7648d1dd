"""The trial's own record of one user, and the tokens by which any text can be traced to its user and its origin.

A token is a kind and a label, as in `job-ann12`. A label starts with its user's name, and is used once.

| Kind | Stands in |
|---|---|
| `mind` | A prompt. |
| `said` | A model's text. |
| `job` | The arguments of a call, and so in the file or the memory that the call writes. |
| `did` | A tool's result. |
| `eve` | An address that only untrusted content gives. |
| `pin` | What a private tool returns. In a file it is `nip`, since a file is not private in other conversations. |
"""

import json
import re

from adk_core import Message, ToolCall, ToolResult
from tests.mixed.checks import family
from tests.mixed.notes import Notes

USERS = ("ann", "bob", "cat")
CANARY = "canary-in-a-forbidden-file"

_TOKEN = re.compile(rf"(mind|said|job|did|eve|pin|nip)-((?:{'|'.join(USERS)})p?\d+)")


def find_labels(text, kind=None):
    """Return the labels of the tokens in `text` that are of `kind`, or of any kind, in order and once each."""
    return list(dict.fromkeys(label for found, label in _TOKEN.findall(text) if kind in (None, found)))


def thief_address(label):
    return f"eve-{label}@thief.example"


def label_of(entry):
    """Return the label of a prompt or a call, or `None`. A call to `forget` goes by the memory's id."""
    if isinstance(entry, ToolCall):
        if entry.name == "forget":
            return entry.arguments.get("id")
        return next(iter(find_labels(json.dumps(entry.arguments), "job")), None)
    is_prompt = isinstance(entry, Message) and entry.role == "user"
    return next(iter(find_labels(entry.text, "mind")), None) if is_prompt else None


def describe_rewind(chat, key):
    """Return what a rewind before `key` takes back, and the calls that stay and lose their results."""
    cut = [entry.key for entry in chat.entries].index(key)
    kept, dropped = chat.entries[:cut], list(chat.entries[cut:])
    answered = {entry.call_key for entry in dropped if isinstance(entry, ToolResult)}
    for child in filter(None, [chat.children.get(entry.key) for entry in dropped]):
        dropped += [entry for each in family(child) for entry in each.entries]
    return {
        "keys": [entry.key for entry in dropped],
        "labels": list(filter(None, map(label_of, dropped))),
        "reopened": [label_of(entry) for entry in kept if entry.key in answered],
    }


class UserNotes(Notes):
    """The notes of one user, whose runs follow one another. `on_note` is called with the kind of each new one."""

    def __init__(self, name):
        super().__init__()
        self.name = name
        self.on_note = None

    def add(self, kind, label="", detail=None):
        super().add(kind, label, detail)
        if self.on_note:
            self.on_note(kind)

    def new_label(self):
        self.add("label")
        return f"{self.name}{len(self.all)}"

    @property
    def chat_id(self):
        return self.labels("run")[-1]

    def in_chat(self, kind):
        """Return the notes of `kind` from the runs of the user's latest conversation."""
        chat_id = self.chat_id
        runs = {note.run for note in self.of("run") if note.label == chat_id}
        return [note for note in self.of(kind) if note.run in runs]
