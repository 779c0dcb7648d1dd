"""The loop: the default of `wrap_run`."""

from typing import Any

from adk_core.conversation import Message
from adk_core.errors import StepLimitError
from adk_core.hookspecs import hookimpl
from adk_core.loop.answers import Answer
from adk_core.loop.calls import decide, run_admitted
from adk_core.loop.recording import prepared, record
from adk_core.loop.steps import generate
from adk_core.values.events import ApprovalRequested, StepFinished
from adk_core.values.request import Request
from adk_core.values.results import Generation, RunResult, Usage


@hookimpl
async def should_continue(request: Request, generation: Generation, usage: Usage) -> bool:
    run = request._call.run
    if run.output is not None:
        return run.owes_output
    return bool(generation.tool_calls) or generation.stop_reason == "pause"


@hookimpl
async def wrap_run(request: Request, prompt: Message | None) -> RunResult[Any]:
    run, conversation = request._call.run, request.conversation
    answer = Answer(run)
    if run.decisions or conversation.pending:
        decisions, run.decisions = run.decisions, {}
        await decide(await run.begin_step(0), decisions, deny_the_rest=prompt is not None)
        for call in (waiting := conversation.pending):
            run.emit(ApprovalRequested(call))
        if waiting:
            return answer.result()
    await run.announce_repairs(request)

    for step in range(1, run.max_steps + 1):
        if prompt is not None and prompt is not run.prompt:  # An override may proceed twice.
            await record(request, [await prepared(request, prompt)])
            run.prompt = run.prompt or prompt
        request = await run.begin_step(step)
        generation = await generate(request, admit_calls=True)
        calls = generation.tool_calls
        results = await run_admitted(request, calls)
        await run.announce_repairs(request)
        run.emit(
            StepFinished(step=step, stop_reason=generation.stop_reason, usage=generation.usage, model=generation.model)
        )
        answer.read(generation, results)
        if len(results) < len(calls) and conversation.pending:
            return answer.result()
        if not await request.hooks.should_continue(generation=generation, usage=run.usage):
            return answer.result()
        prompt = answer.correction
    raise StepLimitError(
        f"The run made max_steps={run.max_steps} model calls and was not done. Running the conversation again goes on.",
        conversation=conversation,
    )
