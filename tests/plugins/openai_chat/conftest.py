import pytest

from adk_core import Conversation, Message
from tests.fakes import openai_chat


@pytest.fixture
def render(connect):
    """`await render(*entries, **options)` gives a body that the model's server would take, and its repair codes."""

    async def render(*entries, model=openai_chat.MODEL, agent=None, **options):
        made = connect(openai_chat, model=model, options=options, **(agent or {}))
        rendered = await made.render(Conversation(entries))
        assert openai_chat.problems(rendered.body, model) == []
        return rendered.body, [repair.code for repair in rendered.repairs]

    return render


@pytest.fixture
def read(connect, server):
    """`await read(reply)` gives the generation that a reply, streamed or not, is read as."""

    async def read(reply):
        server.add(reply)
        agent = connect(openai_chat, options={"stream": reply.content_type == "text/event-stream"})
        return await agent.generate(Conversation([Message("user", "Begin.")]))

    return read
