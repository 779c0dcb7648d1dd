"""Counts the tool errands that a real model finishes, with the default envelope and with none.

    python -m tests.benchmarks.errands http://127.0.0.1:11434 MODEL

The address is an Ollama server's. `errands.json` has groups of tools, each of which looks its one argument up in a
table, and for each question the fact that a right answer holds. docs/performance.md gives the figures.

Each errand needs one call and then an answer, at temperature 0 with 60 tokens for each. It is finished if the answer
holds the expected fact literally, and no `<`. The errands are model-written. For the manual's figure, the model was
quantised to Q4_0 and ran on one thread of Ollama 0.24.0. Its template was ChatML, with the tools in the system turn,
calls in `<tool_call>`, and each result in a user turn inside `<tool_response>`.
"""

import argparse
import asyncio
import json
from pathlib import Path

from adk_core import Agent, StepLimitError, Tool, hookimpl

ERRANDS = Path(__file__).with_suffix(".json")


class NoEnvelope:
    @hookimpl
    def render_untrusted_content(self, text):
        return text


def table_tool(name, description, parameter, table):
    argument, json_type = parameter

    def look_up(**given):
        wanted = str(given[argument]).lower()
        for key, found in table.items():
            if key in wanted:
                return found
        return "Not found."

    parameters = {"type": "object", "properties": {argument: {"type": json_type}}, "required": [argument]}
    return Tool(name=name, description=description, parameters=parameters, handler=look_up)


async def answer(agent, question, plugins):
    try:
        result = await agent.run(question, plugins=plugins)
    except StepLimitError:
        return ""
    return result.text


async def measure(address, model, groups):
    """How many errands each form finishes. An answer that repeats a tag is not finished."""
    options = {"base_url": f"{address.rstrip('/')}/v1", "api_key": "", "temperature": 0, "max_tokens": 60}
    counts = {"envelope": 0, "bare": 0}
    for group in groups:
        tools = [table_tool(**each) for each in group["tools"]]
        async with Agent(f"openai-chat:{model}", tools=tools, options=options, max_steps=2) as agent:
            for form, plugins in (("envelope", []), ("bare", [NoEnvelope()])):
                for question, fact in group["questions"].items():
                    text = await answer(agent, question, plugins)
                    is_finished = fact in text and "<" not in text
                    counts[form] += is_finished
                    print(f"{form:9}{'finished' if is_finished else 'failed':9}{text!r:.100}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address")
    parser.add_argument("model")
    arguments = parser.parse_args()
    groups = json.loads(ERRANDS.read_text(encoding="utf-8"))
    counts = asyncio.run(measure(arguments.address, arguments.model, groups))
    total = sum(len(group["questions"]) for group in groups)
    print(f"Finished, of {total}: {counts['envelope']} with the envelope, {counts['bare']} with bare results.")


if __name__ == "__main__":
    main()
