"""A tool's exception loses its secrets, and keeps what the model needs."""

import asyncio
import logging
import subprocess

import aiohttp
import pytest

from adk_core import Agent, ToolCall, ToolResult
from adk_core.battery import redact
from adk_core.testing import ScriptedModel, ServerReply

MODEL = "openai:gpt-6.1-sol"
SECRET = "Zq81xT0pLm4Vw9Kd7hRs2"


async def result_of(tool, arguments=None, **options):
    model = ScriptedModel(ToolCall("1", tool.__name__, arguments or {}), "Sorry.")
    async with Agent(MODEL, tools=[tool], plugins=[model], options=options) as agent:
        run = await agent.run("Go.")
    assert SECRET not in f"{model.calls[-1].body} {run.conversation.to_json()}"
    return next(entry.content for entry in run.conversation.entries if isinstance(entry, ToolResult))


@pytest.mark.parametrize(
    "form",
    [
        "401, url='https://api.example/v2/now?units=metric&client={}'",
        "Max retries exceeded with url: /now?id={} (Caused by timeout)",
        "https://app.example/done#access_token={}",
        "cannot reach postgresql+asyncpg://shop:{}@db.example:5432/orders",
        "redis://:{}@cache:6379/0",
        "fatal: unable to access 'https://{}@git.example/shop.git/'",
        "host=db user=shop password={} dbname=orders",
        "Server=db;Pwd={};Database=orders",
        "<CIMultiDictProxy('Host': 'api.example', 'Authorization': '{}')>",
        "Headers([(b'x-api-key', b'{}')])",
        "Illegal header value b'Bearer {}\\n'",
        '{{"error": "denied", "client_secret": "{}"}}',
        '{{"body": "{{\\"accessToken\\": \\"{}\\"}}"}}',
        "Invalid API key: {}",
        "https://chat.example/services/T01/B02/{}",
        "404 for url: https://bots.example/{}/sendMessage",
        "usage: deploy --token {} --force",
        "-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_secret_is_recognised_by_its_place_and_the_rest_is_kept(form):
    assert redact(form.format(SECRET)) == form.format("[redacted]")


@pytest.mark.parametrize("password", ["hunter", "p@ss@word", "a/b+c"])
def test_a_short_or_unescaped_password_in_a_url_is_redacted(password):
    assert redact(f"mysql://me:{password}@db/shop") == "mysql://me:[redacted]@db/shop"


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'customer_id'",
        "Unknown key: colour. Invalid password: too short. Unexpected token: '}'",
        "Missing fields ('password', 'email'); max_tokens=100000, sort_key='name'",
        "404 for https://api.example:8443/v1/customer-addresses/4711?page=2&since=2026-01-31&lat=52.520008",
        "https://social.example:8443/users/@ada",
        "Basic authentication is required",
        "No such file: '/var/data/3f2a9c1e7b4d8a6f0c5e/report.csv'",
        "Command '['make']' returned non-zero exit status 2.",
    ],
)
def test_an_error_without_secrets_is_not_changed(text):
    assert redact(text) == text


def test_a_key_in_a_url_is_also_removed_where_the_server_repeats_it():
    assert redact(f"{SECRET} is unknown: /now?id={SECRET}") == "[redacted] is unknown: /now?id=[redacted]"


def test_the_environments_secrets_are_redacted_and_its_settings_are_not(monkeypatch, tmp_path):
    secret = {"SHOP_API_KEY": SECRET, "PGPASSWORD": "sesame", "DB_URL": "postgres://shop:correct-horse@db/orders"}
    plain = {"GIT_AUTHOR_NAME": "Somebody Else", "USE_AUTH": "true", "APP_CREDENTIALS": str(tmp_path / "key.json")}
    for name, value in (secret | plain).items():
        monkeypatch.setenv(name, value)
    kept = " ".join(plain.values())
    assert redact(f"{SECRET} sesame correct-horse {kept}") == "[redacted] " * 3 + kept


@pytest.mark.parametrize("piece", ["a", "://a:", "?a", "key=", "key='", "Command '", "/bot1", "http://a/", "('a"])
def test_a_long_repetitive_text_is_read_to_its_end(piece):
    assert SECRET not in redact(f"{piece * 20_000}\n\nBearer {SECRET}")


async def test_a_failed_request_keeps_its_status_and_the_models_arguments(server, caplog):
    async def forecast(city: str) -> str:
        async with aiohttp.request("GET", f"{server.url}/now", params={"q": city, "id": SECRET}) as response:
            response.raise_for_status()

    caplog.set_level(logging.DEBUG, "adk_core")
    server.add(ServerReply("No.", status=403))
    content = await result_of(forecast, {"city": "Buenos Aires"})
    assert "403" in content
    assert "/now?q=Buenos+Aires&id=[redacted]" in content
    assert "in forecast" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("command", [["mysql", f"-p{SECRET}"], f"mysql -p{SECRET}"])
@pytest.mark.parametrize("kind", ["status", "timeout"])
async def test_a_failed_command_shows_only_its_program(command, kind):
    def backup() -> str:
        raise subprocess.CalledProcessError(3, command) if kind == "status" else subprocess.TimeoutExpired(command, 3)

    content = await result_of(backup)
    assert "mysql" in content
    assert " 3" in content


@pytest.mark.parametrize(
    "kind", [list, tuple, " ".join, lambda words: "{} '{}'".format(*words), lambda words: " ".join(words).encode()]
)
async def test_a_command_that_an_error_shows_by_its_repr_is_hidden_too(kind):
    def backup() -> str:
        raise RuntimeError(f"Command {kind(['mysql', f'-p{SECRET}'])!r} returned non-zero exit status 3.")

    assert "mysql" in await result_of(backup)


async def test_a_group_shows_its_members_and_neither_they_nor_their_causes_leak(caplog):
    async def fetch():
        raise LookupError(f"no order at /orders?key={SECRET}") from OSError(f"password={SECRET}")

    async def gather() -> str:
        async with asyncio.TaskGroup() as group:
            group.create_task(fetch())

    caplog.set_level(logging.DEBUG, "adk_core")
    assert "LookupError: no order" in await result_of(gather)
    assert SECRET not in caplog.text


@pytest.mark.parametrize("wrap", [lambda error: error, lambda error: {"results": [1, error]}])
async def test_an_exception_that_is_returned_is_redacted(wrap):
    def fetch():
        return wrap(OSError(f"refused: token={SECRET}"))

    assert "refused: token=[redacted]" in await result_of(fetch)


async def test_the_agents_own_key_is_redacted():
    def fetch():
        raise OSError(f"{SECRET} has expired")

    assert await result_of(fetch, api_key=SECRET) == "The tool failed: OSError: [redacted] has expired"
