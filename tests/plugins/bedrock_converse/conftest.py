import pytest

from adk_core import Conversation
from tests.fakes import bedrock_converse

MODELS = {
    "claude": bedrock_converse.MODEL,
    "nova": "bedrock:eu.amazon.nova-pro-v1:0",
    "llama": "bedrock:us.meta.llama4-scout-17b-instruct-v1:0",
    "mistral": "bedrock:mistral.pixtral-large-2502-v1:0",
    "writer": "bedrock:us.writer.palmyra-x5-v1:0",
    "other": "bedrock:openai.gpt-oss-20b-1:0",
}


@pytest.fixture(params=MODELS)
def family(request):
    return request.param


@pytest.fixture
def bedrock(connect):
    """`bedrock(family, tools=..., plugins=..., **options)` gives an agent. A model id may stand for the family."""

    def bedrock(family="claude", *, tools=(), plugins=(), system_prompt=None, **options):
        model = MODELS.get(family, f"bedrock:{family}")
        arguments = {"tools": tools, "plugins": plugins, "system_prompt": system_prompt, "options": options}
        return connect(bedrock_converse, model=model, **arguments)

    return bedrock


@pytest.fixture
def render(bedrock):
    """`render(entries, family, ...)` gives the body, checked against the family's rules, and the repairs' codes."""

    async def render(entries, family="claude", **arguments):
        chat = entries if isinstance(entries, Conversation) else Conversation(entries)
        rendered = await bedrock(family, **arguments).render(chat)
        assert bedrock_converse.problems(rendered.body, MODELS.get(family, family)) == []
        return rendered.body, {repair.code for repair in rendered.repairs}

    return render
