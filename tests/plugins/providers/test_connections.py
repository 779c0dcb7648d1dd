"""Where each named provider's requests go, with which key, and whose name they are priced and traced under."""

import asyncio
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from adk_core import Agent, Charge, HttpResponse, OptionsError, ProviderError, Usage, hookimpl
from adk_plugins.budget import cost
from adk_plugins.fallback import Fallback
from tests.plugins.otel.conftest import Recorder

PAGE = (Path(__file__).parents[3] / "docs" / "reference" / "providers.md").read_text(encoding="utf-8")
COMPATIBLE = re.findall(r"^\| `(\w+)` \| `(\w+)` \| .*`(https:.*)` \| `openai-chat` \|", PAGE, re.MULTILINE)
RESOURCE = "https://shop.openai.azure.com"


@pytest.fixture(autouse=True)
def environment(no_real_credentials, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "vendor-credential")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://vendor-gateway.example")


class Network:
    """Rejects every request without sending it, and echoes its headers as a careless server would."""

    def __init__(self, status):
        self.status, self.sent = status, []

    @hookimpl
    async def send_request(self, http_request):
        self.sent.append(http_request)
        return HttpResponse(status=self.status, body=str(http_request.headers).encode())


async def send(model, *plugins, status=401, **options):
    network = Network(status)
    options = {"retry": {"max_attempts": 1}} | options
    async with Agent(model, options=options, plugins=[*plugins, network]) as agent:
        with pytest.raises(ProviderError) as raised:
            await agent.run("Hi.")
    return network.sent, str(raised.value)


def test_the_manual_lists_ten_compatible_providers():
    assert len(COMPATIBLE) == 10


@pytest.mark.parametrize(("name", "variable", "address"), COMPATIBLE)
async def test_a_provider_uses_the_address_and_key_that_the_manual_lists(name, variable, address, monkeypatch):
    monkeypatch.delenv(variable, raising=False)
    with pytest.raises(OptionsError, match=variable):
        await send(f"{name}:m")
    monkeypatch.setenv(variable, "own-key-1234")
    (sent,), error = await send(f"{name}:m")
    assert sent.url == f"{address}/chat/completions"
    assert sent.headers == {"Content-Type": "application/json", "Authorization": "Bearer own-key-1234"}
    assert variable in error
    assert "own-key-1234" not in error


async def test_a_fallback_to_another_provider_uses_that_providers_key(monkeypatch):
    monkeypatch.setenv("CEREBRAS_API_KEY", "cerebras-key")
    fallback = Fallback(("cerebras:m", {"retry": {"max_attempts": 1}}))
    sent, _ = await send("groq:m", fallback, status=503, api_key="groq-key")
    assert [each.headers["Authorization"] for each in sent] == ["Bearer groq-key", "Bearer cerebras-key"]


@pytest.mark.parametrize("suffix", ["", "/", "/openai", "/openai/v1/"])
async def test_azure_takes_its_endpoint_in_each_usual_form(suffix, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    by_option, _ = await send("azure:m", base_url=RESOURCE + suffix)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", RESOURCE + suffix)
    by_variable, _ = await send("azure:m")
    for (sent,) in (by_option, by_variable):
        assert sent.url == f"{RESOURCE}/openai/v1/responses"
        assert sent.headers == {"Content-Type": "application/json", "api-key": "azure-key"}


async def test_azures_key_does_not_go_to_another_host(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    (sent,), _ = await send("azure:m", base_url=f"{RESOURCE}.example")
    assert sent.headers == {"Content-Type": "application/json"}


async def test_azure_names_what_is_missing():
    with pytest.raises(OptionsError, match="AZURE_OPENAI_ENDPOINT"):
        await send("azure:m")
    with pytest.raises(OptionsError, match="AZURE_OPENAI_API_KEY"):
        await send("azure:m", base_url=RESOURCE)


@pytest.mark.parametrize("is_async", [True, False])
async def test_azure_asks_for_a_token_on_each_attempt_and_hides_it(is_async):
    tokens = ["second-token-5678", "first-token-1234"]

    def blocking():
        assert threading.current_thread() is not threading.main_thread()
        return tokens.pop()

    async def awaited():
        return tokens.pop()

    options = {"token_provider": awaited if is_async else blocking, "retry": {"max_attempts": 2, "base_delay": 0}}
    sent, error = await send("azure:m", status=503, base_url=RESOURCE, **options)
    assert [each.headers["Authorization"] for each in sent] == ["Bearer first-token-1234", "Bearer second-token-5678"]
    assert "second-token" not in error


@pytest.mark.parametrize(
    "options", [{"token_provider": lambda: "old-token-1234"}, {"headers": {"authorization": "Bearer old-token-1234"}}]
)
async def test_a_rejected_token_is_not_called_a_missing_key(options):
    _, error = await send("azure:m", base_url=RESOURCE, **options)
    assert "rejected the request's Authorization header" in error
    assert "No API key was found" not in error


@pytest.mark.parametrize("model", ["llamacpp:m", "zai:glm-4.6", "moonshot:kimi-k2.5", "deepseek:deepseek-chat"])
async def test_an_unknown_effort_does_not_turn_thinking_on(model):
    with pytest.raises(OptionsError, match=r"takes 'none', .* not 'off'"):
        await send(model, base_url="http://127.0.0.1:9", reasoning_effort="off")


async def test_an_unknown_effort_goes_to_a_server_that_checks_it():
    (sent,), _ = await send("openrouter:acme/m", base_url="http://127.0.0.1:9", reasoning_effort="ultra")
    assert b'"effort":"ultra"' in sent.body


@pytest.mark.parametrize("token", [None, "", "two\nlines"])
async def test_an_unusable_token_is_an_error(token):
    with pytest.raises(OptionsError, match="token_provider"):
        await send("azure:m", base_url=RESOURCE, token_provider=lambda: token)


async def test_a_token_that_never_comes_is_a_timeout():
    sent, error = await send("azure:m", base_url=RESOURCE, token_provider=asyncio.Event().wait, request_timeout=0.01)
    assert sent == []
    assert "token did not come within request_timeout" in error


async def test_vertex_goes_to_vertex_ai():
    (sent,), _ = await send("vertex:gemini-3.5-flash", api_key="vertex-key", project="shop", location="europe-west4")
    assert sent.url.startswith("https://europe-west4-aiplatform.googleapis.com/v1beta1/projects/shop/")


@pytest.mark.parametrize(
    ("model", "seller"),
    [
        ("azure:gpt-4o", "azure"),
        ("cerebras:gpt-oss-120b", "cerebras"),
        ("deepseek:deepseek-v4-pro", "deepseek"),
        ("fireworks:accounts/fireworks/models/gpt-oss-120b", "fireworks"),
        ("groq:openai/gpt-oss-120b", "groq"),
        ("mistral:mistral-large-latest", "mistral"),
        ("moonshot:moonshot-v1-8k", "moonshotai"),
        ("openrouter:openai/gpt-oss-120b", "openrouter"),
        ("together:zero-one-ai/Yi-34B", "together"),
        ("vertex:gemini-2.5-flash", "google"),
        ("xai:grok-4.3", "x-ai"),
        ("zai:glm-5.3", "zai"),
    ],
)
def test_a_model_has_its_own_providers_price(model, seller):
    prices = pytest.importorskip("genai_prices")
    listed = prices.calc_price(prices.Usage(input_tokens=1000), model.partition(":")[2], provider_id=seller)
    assert cost([Charge(Usage(input_tokens=1000), model=model)]) == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(
    ("name", "traced"),
    {
        "azure": "azure.ai.openai",
        "groq": "groq",
        "mistral": "mistral_ai",
        "vertex": "gcp.vertex_ai",
        "xai": "x_ai",
    }.items(),
)
async def test_a_span_names_the_provider_as_the_conventions_do(name, traced):
    traces = Recorder()
    await send(f"{name}:m", traces.plugin(), api_key="key", base_url="https://gateway.example")
    assert {span.attributes["gen_ai.provider.name"] for span in traces.spans()} == {traced}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "packages"), [("anthropic:m", "_shared anthropic_messages"), ("groq:m", "_shared openai_chat providers")]
)
def test_a_program_imports_only_the_batteries_that_it_names(model, packages):
    code = f"import sys, adk_core; adk_core.Agent({model!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.split(".")[1] for name in modules if name.startswith("adk_plugins.")} == set(packages.split())
