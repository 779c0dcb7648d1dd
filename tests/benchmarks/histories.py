"""Long conversations, as runs on one wire would have left them."""

import attrs

from adk_core import Conversation, HttpResponse, Thought, ToolCall, hookimpl
from tests.benchmarks import replies, workloads
from tests.benchmarks.contenders.with_adk_core import new_agent
from tests.fakes import Signed

ENTRIES_OF_AN_EXCHANGE = 5


def agent_for(wire):
    return new_agent(wire, "http://127.0.0.1", **replies.FAKES[wire].OPTIONS)


def secret(number):
    return f"SECRET{number}X".ljust(1000, "A")


class _Script:
    """Answers in the provider's place."""

    def __init__(self, *replies):
        self._replies = iter(replies)

    @hookimpl
    def send_request(self):
        return HttpResponse(status=200, headers={"Content-Type": "application/json"}, body=next(self._replies).body)


class _Fingerprints:
    """Lets every thought replay, and notes the fingerprint of what stands before each."""

    def __init__(self):
        self.latest, self.before = None, {}

    @hookimpl
    async def fingerprint_prefix(self, proceed):
        self.latest = await proceed()
        return self.latest

    @hookimpl
    async def render_reasoning(self, thought, proceed):
        self.before[thought.key] = self.latest
        return await proceed(prefix_matches=True)


async def build(wire, size, *, reasoning):
    """Each exchange is a question, a thought or a remark, a call, its result and an answer.

    Running them in one conversation would take quadratic time. So each runs alone, and then its
    thought gets the fingerprint of its place in the whole.
    """
    entries, reply, fingerprints = [], replies.FAKES[wire].reply, _Fingerprints()
    async with agent_for(wire) as agent:
        for number in range(size // ENTRIES_OF_AN_EXCHANGE):
            text = workloads.prose(200, number)
            call = ToolCall(f"call_{number}", workloads.TOOL["name"], workloads.shelf_arguments(number))
            script = _Script(reply(Signed(secret(number), text) if reasoning else text, call), reply(text))
            entries += (await agent.run(text, plugins=[script])).conversation.entries
        await agent.render(Conversation(entries), plugins=[fingerprints])
    return Conversation(
        attrs.evolve(entry, payload=entry.payload | {"fingerprint": fingerprints.before[entry.key]})
        if isinstance(entry, Thought)
        else entry
        for entry in entries
    )
