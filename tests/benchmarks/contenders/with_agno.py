"""agno, with no database. On Bedrock it gets one open client, since it would otherwise make one for each request."""

from agno.agent import Agent
from agno.models.message import Message
from agno.run.agent import RunContentEvent, RunErrorEvent

from tests.benchmarks import workloads


def _model(wire, url):
    """A cold start imports only the SDK that its wire needs."""
    name = workloads.MODELS[wire]
    if wire == "bedrock":
        from agno.models.aws.bedrock import AwsBedrock

        return AwsBedrock(id=name)
    if wire == "anthropic":
        from agno.models.anthropic import Claude

        return Claude(id=name, api_key=workloads.KEY, client_params={"base_url": url})
    if wire == "gemini":
        from agno.models.google import Gemini

        return Gemini(id=name, api_key=workloads.KEY, client_params={"http_options": {"base_url": url}})
    from agno.models.openai import OpenAIChat, OpenAIResponses

    kind = OpenAIResponses if wire == "openai" else OpenAIChat
    return kind(id=name, api_key=workloads.KEY, base_url=url)


class Client:
    def __init__(self, wire, url):
        self.wire, self.url = wire, url
        self.agent = Agent(
            model=_model(wire, url),
            system_message=workloads.SYSTEM_PROMPT,
            tools=[workloads.count_crates],
            telemetry=False,
        )

    async def connect(self):
        if self.wire == "bedrock":
            from aiobotocore.session import get_session

            self.connection = get_session().create_client("bedrock-runtime", endpoint_url=self.url)
            self.agent.model.async_client = await self.connection.__aenter__()

    def history(self, messages):
        return [Message(role=role, content=text) for role, text in messages]

    async def ask(self, prompt, history):
        history.append(Message(role="user", content=prompt))
        said = []
        async for event in self.agent.arun(history, stream=True):
            if isinstance(event, RunErrorEvent):
                raise RuntimeError(event.content)
            if isinstance(event, RunContentEvent) and event.content:
                said.append(event.content)
        return "".join(said)
