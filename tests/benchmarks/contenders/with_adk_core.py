from adk_core import Agent, Conversation, Message, TextDelta
from tests.benchmarks import workloads


def new_agent(wire, url, *, tools=(), **options):
    options |= {"base_url": url} | ({} if wire == "bedrock" else {"api_key": workloads.KEY})
    return Agent(
        f"{wire}:{workloads.MODELS[wire]}",
        system_prompt=workloads.SYSTEM_PROMPT,
        tools=[workloads.count_crates, *tools],
        options=options,
        max_steps=workloads.MAX_STEPS,
    )


class Client:
    def __init__(self, wire, url):
        self.agent = new_agent(wire, url)

    def history(self, messages):
        return Conversation(Message(role, text) for role, text in messages)

    async def ask(self, prompt, history):
        async with self.agent.stream(prompt, conversation=history) as run:
            return "".join([event.text async for event in run if isinstance(event, TextDelta)])
