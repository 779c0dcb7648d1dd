"""Templates with the habits of published ones, on the real tokenizer."""

import pytest

from adk_core import Agent, Conversation, Message, ProviderError, ToolCall, ToolResult
from adk_plugins.transformers import TransformersOptions

SAY = "[{{ m.role }}]{{ m.content }}"
CALLS = "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}"
TOOLS = "{{ tools | tojson }}"


def each(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def refuse(condition):
    return "{% if " + condition + " %}{{ raise_exception('Refused.') }}{% endif %}"


IN_TURNS = refuse("m.role != ['user', 'assistant'][loop.index0 % 2]")
ALL_AS_TEXT = ["tools_as_text"] * 2  # one repair for the calls, and one for the tools
TEMPLATES = {
    "takes all": (TOOLS + each(SAY + CALLS), []),
    "ignores tools": (each(SAY + CALLS), ALL_AS_TEXT),
    "names tools and no more": ("{{ tools | map(attribute='function.name') | join }}" + each(SAY), ALL_AS_TEXT),
    "ignores calls": (TOOLS + each(SAY), ["tools_as_text"]),
    "skips results": (TOOLS + each("{% if m.role != 'tool' %}" + SAY + CALLS + "{% endif %}"), ["tools_as_text"]),
    "refuses two calls": (TOOLS + each(refuse("(m.tool_calls or [])[1:]") + SAY + CALLS), ["calls_separated"]),
    "drops text beside calls": (
        TOOLS + each("{% if m.tool_calls %}" + CALLS + "{% else %}" + SAY + "{% endif %}"),
        ["calls_separated"],
    ),
    "refuses system": (TOOLS + each(refuse("m.role == 'system'") + SAY + CALLS), ["system_prompt_moved"]),
    "skips system": (
        TOOLS + each("{% if m.role != 'system' %}" + SAY + CALLS + "{% endif %}"),
        ["system_prompt_moved"],
    ),
    "refuses a user after results": (
        TOOLS + each(refuse("m.role == 'user' and not loop.first and loop.previtem.role == 'tool'") + SAY + CALLS),
        ["turns_merged", "filler_added"],
    ),
    "only two roles in turns": (each(IN_TURNS + SAY), [*ALL_AS_TEXT, "system_prompt_moved", "turns_merged"]),
}
HISTORY = [
    Message("user", "first words"),
    Message("user", "second words"),
    Message("assistant", "text beside", response_key="r"),
    ToolCall("aaaaaaaaa", "weather", {"city": "Tromsø"}, response_key="r"),
    ToolCall("bbbbbbbbb", "weather", {"city": "Lima"}, response_key="r"),
    ToolResult("aaaaaaaaa", "snow there"),
    ToolResult("bbbbbbbbb", "mist there"),
    Message("user", "last words"),
]
SAID = ["first words", "second words", "text beside", "Tromsø", "snow there", "mist there", "last words"]


def weather(city: str) -> str:
    """The forecast."""


@pytest.mark.parametrize("name", TEMPLATES)
async def test_nothing_is_lost_and_each_change_is_reported(local, model, name):
    template, repairs = TEMPLATES[name]
    chat = Conversation(HISTORY)
    agent = Agent(local.model, system_prompt="Be brief.", options={"dtype": "float32", "chat_template": template})
    rendered = await agent.render(chat, tools=[weather])
    body = rendered.body
    prompt = model.prompt_text(TransformersOptions(chat_template=template), body["messages"], body.get("tools"))
    places = [prompt.index(text) for text in ["Be brief.", *SAID]]
    assert places == sorted(places)
    assert prompt.index("Lima") < prompt.index("mist there") and "The forecast." in prompt
    assert [repair.code for repair in rendered.repairs] == repairs


@pytest.mark.parametrize(
    ("template", "why"),
    [("{{ messages[-1].content }}", "leaves messages out"), (refuse("true"), "Refused."), ("{% if", "SyntaxError")],
)
async def test_a_template_that_no_form_gets_through_is_an_error(local, template, why):
    with pytest.raises(ProviderError, match=why):
        await local.render(Conversation(HISTORY), options={"chat_template": template})


async def test_tool_choice(local):
    chat = Conversation([Message("user", "Hi.")])
    forbidden = await local.render(chat, tools=[weather], options={"tool_choice": "none"})
    assert "weather" not in str(forbidden.body)
    forced = await local.render(chat, tools=[weather], options={"tool_choice": "required"})
    assert "tool_choice_dropped" in [repair.code for repair in forced.repairs]


async def test_a_template_gets_its_variables(local):
    options = {"chat_template": refuse("not open") + each(SAY), "template_variables": {"open": True}}
    assert (await local.render(Conversation(HISTORY[:1]), options=options)).repairs == ()
