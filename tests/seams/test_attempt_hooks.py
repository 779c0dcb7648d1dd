"""The hooks around an attempt, and the mark that places an implementation just before a model's."""

from adk_core import Agent, OverloadedError, ToolCall, hookimpl
from adk_core.testing import ScriptedModel
from tests.fakes import openai_chat


async def test_a_plugin_sees_each_classified_failure_and_may_wait_in_its_own_way(connect, server):
    seen = []

    @hookimpl
    def on_request_error(error):
        seen.append(type(error))

    @hookimpl
    def wait_to_retry(seconds):
        seen.append(seconds >= 300)
        return 0.0

    server.add(openai_chat.failure("overload"), openai_chat.reply("Done."))
    retry = {"max_attempts": 2, "base_delay": 600, "max_delay": 600}
    await connect(openai_chat, options={"retry": retry}, plugins=[on_request_error, wait_to_retry]).run("Hi")
    assert seen == [OverloadedError, True]


async def test_a_late_implementation_runs_after_unmarked_ones_and_before_last_ones(connect):
    order = []

    def noting(name, **marks):
        @hookimpl(**marks)
        def open_reply():
            order.append(name)

        return open_reply

    plugins = [noting("last", trylast=True), ScriptedModel("Done."), noting("late", trylate=True), noting("plain")]
    await connect(openai_chat, plugins=plugins).run("Hi")
    assert order == ["plain", "late", "last"]


async def test_two_plugins_copies_of_one_request_are_equal_and_those_of_two_steps_are_not():
    seen = {}

    def noting(name):
        def provide_instructions(request):
            seen.setdefault(request, []).append(name)

        provide_instructions.__name__ = name
        return hookimpl(specname="provide_instructions")(provide_instructions)

    model = ScriptedModel(ToolCall("1", "absent"), "Done.")
    await Agent("openai:gpt-6.1-sol", plugins=[noting("first"), noting("second"), model]).run("Go.")
    assert [sorted(names) for names in seen.values()] == [["first", "second"]] * 2
