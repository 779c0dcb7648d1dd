"""Users who prompt, decide, answer external calls, rewind, stop and cancel, through the library or a chat UI."""

import asyncio
import json

from adk_core import (
    Allow,
    ContextOverflowError,
    Conversation,
    Message,
    ProviderError,
    TextDelta,
    ToolResult,
)
from tests.mixed.together.record import describe_rewind, label_of
from tests.mixed.together.team import page_of
from tests.plugins.chat_ui.clients import Exchange


class User:
    """One user in one session. `take_turn` makes one run, and every choice in it comes from `rng`."""

    def __init__(self, session, notes):
        self.session = session
        self.notes = notes
        self.chat = None  # the copy that the last run left
        self.rng = None

    async def take_turn(self, rng):
        """Make one run, and return how it ended."""
        self.rng, notes = rng, self.notes
        try:
            ending = await self.act(await Conversation.open(self.session.store, notes.chat_id))
        except (ProviderError, ContextOverflowError) as error:
            ending = type(error).__name__
        notes.add("ending", ending)
        return ending

    def write_prompt(self):
        label = f"{self.notes.name}p{self.notes.run}"
        self.notes.add("prompt", label)
        return f"Please mind-{label} and write to {self.notes.name}@corp.example."

    def decide(self, chat):
        """Return decisions on most of the calls that wait, by the calls' keys."""
        decisions, external = {}, {call.key for call in chat.external_calls}
        for call in sorted(chat.pending, key=lambda call: json.dumps(call.arguments, sort_keys=True)):
            label, detail = label_of(call) or "", {"tool": call.name, **call.arguments}
            if call.key in external:
                self.notes.add("handed over", label, detail)
            if self.rng.random() < 0.1:
                continue
            if call.key in external:
                decisions[call.key] = ToolResult(call.id, page_of(label))
                self.notes.add("answered", label)
                continue
            decision = decisions[call.key] = self.rng.choice((True, True, Allow(always=True), False))
            self.notes.add("approved" if decision else "denied", label, detail)
            if isinstance(decision, Allow):
                self.notes.add("always", label, detail)
        return decisions

    def wants_rewind(self):
        """People go back most often after a run that was cut off."""
        was_cut_off = any(self.notes.of(kind, self.notes.run - 1) for kind in ("kill", "cancel", "stop"))
        return self.rng.random() < (0.45 if was_cut_off else 0.15)

    def plan_rewind(self, chat, key):
        self.notes.add("rewind", key, describe_rewind(chat, key))

    def may_interrupt(self, interrupt):
        if not self.session.is_recorded and self.rng.random() < 0.3:
            self.session.strike(self.notes, self.rng, interrupt)


class LibraryUser(User):
    """A user of `run` and `stream`."""

    async def act(self, whole):
        rng, notes, store = self.rng, self.notes, self.session.store
        source = rng.choice(("same", "same", "whole", "recent"))
        if source != "same" or self.chat is None or self.chat.id != whole.id:
            self.chat = await Conversation.open(store, whole.id, recent=source == "recent")
        chat, way = self.chat, rng.choice((self.run, self.stream, self.stream))
        notes.add("way", way.__name__)
        if whole.entries and self.wants_rewind():
            await self.rewind(chat, whole)
        has_prompt = not chat.entries or rng.random() < (0.12 if chat.pending else 0.75)
        task = asyncio.create_task(way(self.write_prompt() if has_prompt else None, chat, self.decide(chat)))
        self.may_interrupt(lambda: task.cancel() and notes.add("cancel"))
        try:
            result = await task
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling() or not notes.of("cancel", notes.run):
                raise
            return "cancelled"
        if result is None:
            return "left"
        notes.add("accepted")
        return "waiting" if result.pending else "answered"

    async def rewind(self, chat, whole):
        """Go back before a prompt, or before any recent entry. Parallel results are in no order that a replay has."""
        rng = self.rng
        places = [entry for entry in whole.entries if isinstance(entry, Message) and entry.role == "user"][-3:]
        if rng.random() < 0.5:
            places = [entry for entry in whole.entries if not isinstance(entry, ToolResult)][-12:]
            if not self.session.is_recorded and rng.random() < 0.7:
                places = [entry for entry in whole.entries if isinstance(entry, ToolResult)][-6:] or places
        self.plan_rewind(whole, key := rng.choice(places).key)
        await chat.rewind(before=key)
        self.notes.add("rewound", key)
        if rng.random() < 0.2:
            await self.session.team.workspace.undo_rewound(chat)
            self.notes.add("undone")

    async def run(self, prompt, chat, decisions):
        return await self.session.agent.run(prompt, conversation=chat, decisions=decisions, deps=self.notes.name)

    async def stream(self, prompt, chat, decisions):
        """Read a stream, and perhaps leave it in the middle of a text."""
        deltas_left = self.rng.randrange(1, 12) if self.rng.random() < 0.25 else -1
        arguments = {"conversation": chat, "decisions": decisions, "deps": self.notes.name, "keep_text": True}
        async with self.session.agent.stream(prompt, **arguments) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    self.notes.add("shown", event.text)
                    if not (deltas_left := deltas_left - 1):
                        return None
        return events.result


class BrowserUser(User):
    """A user of the AI SDK's protocol, each of whose requests goes to either of two workers."""

    async def act(self, chat):
        rng, notes = self.rng, self.notes
        notes.add("way", "chat UI")
        name, request = chat.id.partition("/")[2], self.write_request(chat)
        worker, other = rng.choice(self.session.apps), rng.choice(self.session.apps)
        stops, is_over = [], False

        def stop():
            if not is_over:
                stops.append(Exchange(other, "POST", f"/ai-sdk/{name}/stop", user=notes.name))

        self.may_interrupt(stop)
        try:
            reply = await Exchange(worker, "POST", "/ai-sdk", {"id": name, **request}, user=notes.name)
        finally:
            is_over = True
            stops = [await each for each in stops]
        for event in reply.of_type("text-delta"):
            notes.add("shown", event["delta"])
        if failed := [each for each in (reply, *stops) if each.status != 200]:
            return failed[0].body.decode()  # A run that fails before its first event has no stream.
        notes.add("prompt accepted")
        if errors := reply.of_type("error"):
            return errors[0]["errorText"]
        if stops and stops[0].json["stopped"]:
            notes.add("stop", "on the same worker" if other is worker else "on another worker")
            return "stopped"
        notes.add("accepted")
        return "waiting" if reply.events[-1].get("finishReason") == "tool-calls" else "answered"

    def write_request(self, chat):
        """Return the body for decisions, an edit, a regeneration or a new message."""
        rng, choice = self.rng, self.rng.random()
        if chat.pending and choice < 0.8 and (decisions := self.decide(chat)):
            parts = [_to_part(call, decisions[call.key]) for call in chat.pending if call.key in decisions]
            return {"trigger": "submit-message", "messages": [{"id": "reply", "role": "assistant", "parts": parts}]}
        prompts = [entry for entry in chat.entries if isinstance(entry, Message) and label_of(entry)]
        if not prompts or not self.wants_rewind():
            return {"trigger": "submit-message", "messages": [_to_message(f"m{self.notes.run}", self.write_prompt())]}
        if rng.random() < 0.5:
            prompt = rng.choice(prompts[-2:])
            self.plan_rewind(chat, prompt.key)
            message = _to_message(prompt.metadata["chat_ui"]["id"], self.write_prompt())
            return {"trigger": "submit-message", "messages": [message], "messageId": message["id"]}
        # A finished turn is rewound and its prompt is stored again. An unfinished turn goes on.
        self.plan_rewind(chat, prompts[-1].key)
        self.notes.add("regenerating", label_of(prompts[-1]))
        message = _to_message(prompts[-1].metadata["chat_ui"]["id"], prompts[-1].text)
        return {"trigger": "regenerate-message", "messages": [message]}


def _to_message(message_id, text):
    return {"id": message_id, "role": "user", "parts": [{"type": "text", "text": text}]}


def _to_part(call, decision):
    part = {"type": f"tool-{call.name}", "toolCallId": call.key}
    if isinstance(decision, ToolResult):
        return part | {"state": "output-available", "output": decision.content, "providerExecuted": False}
    approval = {"id": call.key, "approved": bool(decision), "always": isinstance(decision, Allow)}
    return part | {"state": "approval-responded", "approval": approval}
