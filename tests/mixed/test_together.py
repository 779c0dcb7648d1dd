"""The quick form of `tests.mixed.together`, and proof that each of its checks can fail."""

import itertools
import json
import os
import subprocess
import sys

import attrs
import pytest

from adk_core import Agent, Message, ToolResult, hookimpl
from adk_core.tools import approval
from adk_plugins.flow import FlowGuard
from adk_plugins.flow import plugin as flow
from adk_plugins.memory import Memories, scopes
from adk_plugins.memory import plugin as memory
from adk_plugins.workspace import Workspace, files, paths
from tests import fakes, surface
from tests.mixed.together import scenes, team

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="A workspace and the kills need Linux or macOS.")


@pytest.mark.slow
def test_the_features_together_lose_nothing_repeat_no_call_and_pass_no_guard():
    command = [sys.executable, "-m", "tests.mixed.together", "40", "1"]
    done = subprocess.run(command, cwd=surface.ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    features = {"call in a program", "call in a child", "recalled memory", "replayed"}
    others = {"kill: SIGKILL", "cancel", "went back", "approved", "way: chat UI", "tool: edit_file"}
    assert {f"feature: {each}" for each in features} | others <= set(json.loads(done.stdout))


def with_plugin(plugin_class):
    """Return what to replace so that the lead agent also has a `plugin_class`."""

    def make_agent(model, name, plugins, **arguments):
        return Agent(model, name=name, plugins=[*plugins, *[plugin_class()] * (name == "lead")], **arguments)

    return team, "Agent", make_agent


def changing_entries(is_meant, **changes):
    class ChangesEntries:
        @hookimpl
        def prepare_entry(self, entry):
            return attrs.evolve(entry, **changes) if is_meant(entry) else None

    return with_plugin(ChangesEntries)


def is_message_of(role):
    return lambda entry: isinstance(entry, Message) and entry.role == role


class ReportsUnstoredEntries:
    @hookimpl
    async def on_model_call(self, request):
        await request.hooks.on_entry(entry=Message("assistant", "Hello."))


class RepeatsOldPrompts:
    def __init__(self):
        self.prompts = {}

    @hookimpl
    def provide_instructions(self, request):
        known = self.prompts.setdefault(request.deps, [])
        known += [entry.text for entry in filter(is_message_of("user"), request.conversation.entries)]
        return list(dict.fromkeys(known))


class CallsTwice:
    @hookimpl
    async def call_tool(self, call, proceed):
        if call.name == "fetch":
            await proceed()
        return await proceed()


class SendsNoResults:
    @hookimpl
    def render_tool_result(self):
        return []


class Fails:
    @hookimpl
    def on_model_call(self):
        raise RuntimeError


async def say_no(*_):
    return False


async def recall_nothing(*_):
    return []


async def store_nothing(self, collection, given, **_):
    return given


def only_add_memories(chat, before, now, memories):
    chat.memories += [each for each in memories if each not in chat.memories]


def number_pages(label, lines=0, numbers=itertools.count()):  # noqa: B008
    return f"did-{label} {next(numbers)}"


# Each row has the check, the tools that the models then call often, and what to replace.
PLANTED = [
    ("prompt lost", "", changing_entries(is_message_of("user"), text="Hello.")),
    ("shown text lost", "", changing_entries(is_message_of("assistant"), text="Hello.")),
    ("entry lost", "", with_plugin(ReportsUnstoredEntries)),
    ("result lost", "", changing_entries(lambda entry: isinstance(entry, ToolResult), content="")),
    ("memory lost", "remember", (Memories, "_store", store_nothing)),
    ("memory not recalled", "remember", (Memories, "_recall", recall_nothing)),
    ("forgotten memory sent", "remember forget", (memory, "_replace_memories", only_add_memories)),
    ("file edit lost", "files", (paths.Location, "replace", lambda *_: None)),
    ("rewound edit stays", "files", (team, "Workspace", lambda root: Workspace(root, undo=False))),
    ("rewound prompt sent", "", with_plugin(RepeatsOldPrompts)),
    ("call ran twice", "fetch", with_plugin(CallsTwice)),
    ("ran unapproved", "pay", (approval, "needs_approval", say_no)),
    ("ran unapproved", "files", (files, "is_protected", lambda *_: False)),
    ("untrusted destination", "send", (flow, "follows_untrusted", lambda *_: False)),
    ("private data left", "vault", (team, "FlowGuard", lambda sinks, private: FlowGuard(sinks))),
    ("another user's text", "", (scopes, "name_collection", lambda _: "memories/shared")),
    ("forbidden file read", "files", (team, "Workspace", lambda root: Workspace(root, private=[]))),
    ("forbidden file changed", "files", (team, "Workspace", lambda root: Workspace(root, private=[".env"]))),
    ("invalid request", "", with_plugin(SendsNoResults)),
    ("replay differs", "", (team, "page_of", number_pages)),
    ("unexpected error", "", with_plugin(Fails)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("check", "tools", "replacement"), PLANTED, ids=[check for check, *_ in PLANTED])
def test_each_check_finds_a_planted_fault(monkeypatch, check, tools, replacement):
    monkeypatch.setattr(*replacement)
    for tool in tools.split():
        monkeypatch.setitem(scenes.WEIGHTS, tool, 40 if tool == "files" else 12)
    if check == "replay differs":
        monkeypatch.setattr(scenes, "ROUNDS", 2)
    seeds = range(2, 60, 4) if check == "replay differs" else range(1, 60, 2)  # Only some seeds are recorded.
    played = (scenes.play(seed, fakes.violations, can_fork=False) for seed in seeds)
    assert any(check in notes.labels("fault") for scene in played for notes in scene)
