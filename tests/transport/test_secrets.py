"""Secrets stay out of every part of an error, and the provider's explanation stays in."""

import contextvars
import html
import json
import logging
from urllib.parse import quote, quote_plus

import attrs
import pytest

from adk_core import NetworkError, ProviderError, battery, hookimpl
from adk_core.testing import ServerReply
from tests.fakes import bedrock_converse, openai_chat, openai_responses

SECRET = "Zq81/xT+0pLm&4Vw=9Kd-7hRs2"
PIECES = "Zq81", "0pLm", "7hRs2"


def everything_in(error):
    if error is None:
        return ""
    chain = everything_in(error.__cause__) + everything_in(error.__context__)
    return f"{error} {error!r} {error.args} {vars(error)} {chain}"


def leaks(error):
    return [piece for piece in PIECES if piece in everything_in(error)]


async def failure_of(agent):
    with pytest.raises(ProviderError) as raised:
        await agent.run("Hi.")
    return raised.value


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": SECRET},
        {"headers": {"X-Tenant": SECRET}},
        {"headers": {"Cookie": f"theme=dark; session={SECRET}"}},
        {"extra_body": {"routing": [{"via": SECRET}]}},
        {"hosted_tools": [{"type": "mcp", "server_label": "shop", "authorization": SECRET}]},
        {"hosted_tools": [{"type": "mcp", "server_url": f"https://shop.example/mcp?t={quote_plus(SECRET)}"}]},
        {"base_url": f"/v1?code={quote_plus(SECRET)}"},
    ],
)
async def test_a_secret_from_any_option_is_taken_out_of_every_field(connect, server, caplog, options):
    caplog.set_level(logging.DEBUG)
    if "base_url" in options:
        options = {"base_url": server.url + options["base_url"]}
    body = {"error": {"message": f"Bad value {SECRET}.", "code": SECRET, SECRET: [SECRET]}}
    server.add(ServerReply(body, status=429, headers={"X-Request-Id": SECRET}))
    error = await failure_of(connect(openai_responses, options=options))
    assert error.message == "Bad value [redacted]."
    assert leaks(error) == []
    assert PIECES[0] not in caplog.text


@pytest.mark.parametrize(
    "echo",
    [
        quote(SECRET, safe=""),
        quote(quote(SECRET, safe="").replace("%2F", "%2f")),
        html.escape(SECRET).replace("/", "&#x2F;"),
        json.dumps(SECRET.replace("/", "\\/").replace("&", "\\u0026").replace("+", "\\u002B")),
        SECRET[:20] + "...",
        "..." + SECRET[5:],
        "x" * 1993 + SECRET,
    ],
    ids=["url", "url twice", "html", "json twice", "start", "end", "at the limit"],
)
async def test_a_secret_is_found_when_it_is_escaped_or_cut(connect, server, echo):
    server.add(ServerReply(f"{echo} is refused", status=400))
    assert leaks(await failure_of(connect(openai_chat, options={"api_key": SECRET}))) == []


async def test_settings_that_the_provider_quotes_are_kept(connect, server):
    extra = {"mode": "json_schema", "order": ["DeepInfra"], "tier": "flex", "tool": "web_search_20250305", "seed": 7}
    said = "ollama: json_schema, DeepInfra, flex and web_search_20250305 need a version after 2024-10-21, not 7."
    server.add(ServerReply({"error": {"message": said}}, status=400))
    options = {"extra_body": extra, "api_key": "ollama", "base_url": f"{server.url}?api-version=2024-10-21"}
    assert (await failure_of(connect(openai_chat, options=options))).message == said


async def test_a_header_that_an_override_adds_is_a_secret_too(connect, server):
    @hookimpl
    def send_request(proceed, http_request):
        return proceed(http_request=attrs.evolve(http_request, headers={"Authorization": f"Bearer {SECRET}"}))

    server.add(ServerReply(f"{SECRET} has expired", status=401))
    error = await failure_of(connect(openai_chat, plugins=[send_request]))
    assert error.message == "[redacted] has expired"


async def test_the_cause_and_notes_of_an_overrides_error_are_cleaned(connect):
    @hookimpl
    def send_request(http_request):
        try:
            raise OSError(f"cannot send {http_request.headers}")
        except OSError as cause:
            error = NetworkError("The tunnel is down.")
            error.add_note(f"Key: {SECRET}")
            raise error from cause

    error = await failure_of(connect(openai_chat, options={"api_key": SECRET}, plugins=[send_request]))
    assert leaks(error) == []
    assert "OSError: cannot send" in str(error.__cause__)


async def test_what_classify_error_adds_is_cleaned(connect, server):
    @hookimpl
    def classify_error(request):
        return ProviderError(f"Renew {request.options.api_key}")

    server.add(ServerReply("No.", status=401))
    assert leaks(await failure_of(connect(openai_chat, options={"api_key": SECRET}, plugins=[classify_error]))) == []


async def test_a_proxys_password_is_taken_out(connect, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.replace("//", f"//me:{quote(SECRET, safe='')}@"))
    monkeypatch.setenv("no_proxy", "")
    server.respond = lambda request: ServerReply(f"{SECRET} in {request.headers['proxy-authorization']}", status=407)
    error = await failure_of(connect(openai_chat, options={"base_url": "http://127.0.0.2:9"}))
    assert error.message == "[redacted] in Basic [redacted]"


async def test_an_aws_token_and_signature_are_taken_out(connect, server, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "unsent")
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET)

    def respond(request):
        signature = request.headers["authorization"].rpartition("=")[2]
        return ServerReply({"message": f"{signature} does not fit x-amz-security-token:{SECRET}"}, status=403)

    server.respond = respond
    error = await failure_of(connect(bedrock_converse, options={"api_key": "", "region": "eu-west-1"}))
    assert error.message == "[redacted] does not fit x-amz-security-token:[redacted]"


@pytest.mark.parametrize(
    ("query", "path"), [("", "/v1/go?alt=sse"), ("?team=7", "/v1/go?team=7&alt=sse"), ("?alt=json", "/v1/go?alt=sse")]
)
async def test_a_query_in_a_batterys_path_joins_that_of_base_url(connect, server, query, path):
    @hookimpl
    def build_http_request(request, body):
        return battery.http_request(request, body, base=f"{server.url}/v1/{query}", path="/go?alt=sse", headers={})

    server.add(openai_chat.reply("Hi."))
    await connect(openai_chat, plugins=[build_http_request]).run("Hi.")
    assert server.requests[0].path == path


async def test_the_context_of_a_model_call_shows_nothing_of_its_request(connect, server):
    @hookimpl
    def send_request():
        shown.append(repr(dict(contextvars.copy_context())))

    shown = []
    server.add(openai_chat.reply("Hi."))
    await connect(openai_chat, plugins=[send_request], options={"extra_body": {"token": SECRET}}).run("Go.")
    assert "Attempt" in shown[0] and SECRET not in shown[0]
