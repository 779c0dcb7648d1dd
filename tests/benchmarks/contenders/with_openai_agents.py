from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI

from tests.benchmarks import workloads


class Client:
    def __init__(self, wire, url):
        kind = OpenAIResponsesModel if wire == "openai" else OpenAIChatCompletionsModel
        self.agent = Agent(
            name="keeper",
            model=kind(workloads.MODELS[wire], AsyncOpenAI(base_url=url, api_key=workloads.KEY)),
            instructions=workloads.SYSTEM_PROMPT,
            tools=[function_tool(workloads.count_crates)],
        )

    def history(self, messages):
        return [{"role": role, "content": text} for role, text in messages]

    async def ask(self, prompt, history):
        history.append({"role": "user", "content": prompt})
        run = Runner.run_streamed(self.agent, history, max_turns=workloads.MAX_STEPS)
        raw = (event.data async for event in run.stream_events() if event.type == "raw_response_event")
        return "".join([event.delta async for event in raw if event.type == "response.output_text.delta"])
