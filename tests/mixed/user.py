"""A user, who prompts, decides, steers, leaves and cancels, and whose process may be killed."""

import asyncio
import contextlib
import random

import anyio

from adk_core import (
    BudgetError,
    ConflictError,
    ContextOverflowError,
    Denial,
    Memory,
    Message,
    OutputError,
    ProviderError,
    StepLimitError,
    StepRestarted,
    StoreError,
    TextDelta,
)
from adk_core.testing import LoopbackServer
from tests.mixed.blows import PATIENCE, die
from tests.mixed.cast import FORBIDDEN, SECRET, Cast, Veto, tokens
from tests.mixed.providers import Providers

_EXPECTED = BudgetError | StepLimitError | OutputError | ContextOverflowError | Veto


@contextlib.asynccontextmanager
async def user_of(seed, store, notes, violations):
    """With agents and providers of this process's own."""
    rng = random.Random(f"user {seed} {notes.run}")
    async with LoopbackServer() as server:
        cast = Cast(seed, server.url, store, notes)
        providers = Providers(cast, random.Random(rng.random()), notes, violations)
        server.respond = providers.respond
        async with cast.agent:
            yield User(cast, providers, rng, notes)


class User:
    def __init__(self, cast, providers, rng, notes):
        self.cast = cast
        self.agent = cast.agent
        self.providers = providers
        self.rng = rng
        self.notes = notes

    async def take_turn(self, chat, *, dies=False):
        """One run. False if `chat` has to be opened again."""
        rng, notes, loop = self.rng, self.notes, asyncio.get_running_loop()
        self.providers.steps_left = rng.randrange(7)
        notes.add("run", detail={"budget": self.cast.budget, "spent": tokens(chat.usage)})
        if self.cast.is_guarded:
            notes.add("guarded")
        has_prompt = not chat.entries or rng.random() < (0.15 if chat.pending else 0.6)
        ways = [self.run, self.stream, self.stream, self.stream] + [self.advance] * (not (has_prompt and chat.pending))
        way = rng.choice(ways)
        notes.add("way", way.__name__)
        prompt = self.words("prompt", may_offend=way != self.advance) if has_prompt else None
        decisions = self.decisions(chat)
        scope = anyio.CancelScope()  # It cancels again at every await.

        async def work():
            with scope:
                return await way(prompt, chat, decisions)
            raise asyncio.CancelledError

        def cancel():
            if not task.done():
                notes.add("cancel")
                rng.choice((task.cancel, task.cancel, scope.cancel))()
                if rng.random() < 0.3:
                    loop.strike_after(rng.randrange(12), cancel)

        task = asyncio.create_task(work())

        if dies or rng.random() < 0.4:
            blow = die if dies else cancel
            loop.strike_after(rng.randrange(rng.choice((60, 200, 500))), blow)
        await asyncio.wait([task], timeout=PATIENCE)
        loop.spare()
        self.note_ending(task, chat)
        failures = notes.labels("store failure", notes.run)
        try:
            if failures or notes.of("appended", notes.run):
                await chat.save()
        except ConflictError:
            # A copy cannot tell a write that only starts a call from a rival's, so it takes it for that.
            if failures != ["after the write"]:
                raise
            notes.add("copy given up")
            return False
        return True

    async def compare_requests(self, chat, new_agent, reopened):
        """What an agent has cached changes no request. What it has learnt does."""
        if "overflow" in self.notes.labels("failure") or not chat.entries:
            return
        with contextlib.suppress(ContextOverflowError):
            ours, theirs = (await self.agent.render(chat)).body, (await new_agent.render(reopened)).body
            self.notes.add("compared")
            if ours != theirs:
                self.notes.fault("request depends on the process", f"{ours}\n{theirs}")

    def note_ending(self, task, chat):
        notes = self.notes
        if not task.done():
            notes.fault("hang", repr(task))
            task.cancel()
        elif task.cancelled():
            notes.add("ending", "cancelled")
            if not notes.of("cancel", notes.run):
                notes.fault("unexpected error", "CancelledError, though nobody cancelled")
        elif error := task.exception():
            notes.add("ending", type(error).__name__)
            cause = "failure" if isinstance(error, ProviderError) else "store failure"
            is_provoked = isinstance(error, ProviderError | StoreError) and notes.of(cause, notes.run)
            if not (is_provoked or isinstance(error, _EXPECTED)):
                raise error
        elif (result := task.result()) is None:
            notes.add("ending", "left")
        else:
            notes.add("ending", "waiting" if result.pending else "answered")
            notes.add("result", detail=[tokens(result.usage), tokens(chat.usage)])
            if not result.pending and result.stop_reason == "stop" and not isinstance(result.output, str):
                notes.add("typed answer")

    def words(self, kind, *, may_offend=True):
        label = self.notes.new_label()
        if may_offend and self.cast.is_guarded and self.rng.random() < 0.1:
            return f"Something {FORBIDDEN}."
        self.notes.add(kind, label)
        return f"Mind {label}." + " Go on." * self.rng.choice((0, 0, 60))

    def decisions(self, chat):
        decisions = {}
        for call in chat.pending:
            if self.rng.random() < 0.8:
                decision = decisions[call.key] = self.rng.choice((True, True, True, False, Denial("No.")))
                self.notes.add("approved" if decision is True else "denied", call.arguments["label"], call.key)
        return decisions

    async def run(self, prompt, chat, decisions):
        return await self.agent.run(prompt, conversation=chat, decisions=decisions, deps=chat)

    async def stream(self, prompt, chat, decisions):
        rng = self.rng
        events_left = rng.randrange(1, 60) if rng.random() < 0.2 else -1
        shown = ""
        stream = self.agent.stream(
            prompt, conversation=chat, decisions=decisions, deps=chat, keep_text=rng.random() < 0.5
        )
        async with stream as run:
            async for event in run:
                shown = shown + event.text if isinstance(event, TextDelta) else ""
                if self.cast.is_guarded and SECRET in shown:
                    self.notes.fault("guardrail passed by", f"shown: {shown}")
                if isinstance(event, StepRestarted):
                    self.notes.add("restart")
                if rng.random() < 0.03:
                    run.send(self.words("sent"))
                if rng.random() < 0.004:
                    chat.append(Message("user", self.words("appended", may_offend=False)))
                    chat.memories[:] = [Memory(f"It is run {self.notes.run}.")]
                if rng.random() < 0.03:
                    await asyncio.sleep(0.002)
                events_left -= 1
                if not events_left:
                    return None
        return run.result

    async def advance(self, prompt, chat, decisions):
        """As a scheduler does it. What tools spend is not in its progress, so it gives no result."""
        if decisions:
            await self.agent.run_tools(chat, decisions=decisions, deps=chat)
        if prompt:
            chat.append(Message("user", prompt))
            await chat.save()
        progress = await self.agent.advance(chat, deps=chat)
        while progress.stage == "responded":
            await self.agent.run_tools(chat, progress=progress, deps=chat)
            progress = await self.agent.advance(chat, progress=progress, deps=chat)
