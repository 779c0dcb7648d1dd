"""Proxies and certificates. Every listener is the test's own, and a remote name is never looked up."""

import asyncio
import base64
import contextlib
import os
import shutil
import ssl
import subprocess

import pytest
from aiohttp import web
from yarl import URL

from adk_core import NetworkError, OptionsError
from adk_core.transport.proxies import Proxies
from tests.fakes import bedrock_converse, openai_chat

RETRYING = {"retry": {"max_attempts": 3, "base_delay": 0}}
PROXY = "http://gate.test:3128"


@pytest.fixture(autouse=True)
def set_variables(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"HTTP_PROXY": PROXY}, None),
        ({"ALL_PROXY": PROXY}, PROXY),
        ({"HTTPS_PROXY": "gate.test:3128 "}, PROXY),
        ({"HTTPS_PROXY": PROXY, "ALL_PROXY": "socks5://other.test"}, PROXY),
        ({"HTTPS_PROXY": "", "all_proxy": PROXY}, PROXY),
        ({"HTTPS_PROXY": "http://other.test", "https_proxy": PROXY}, PROXY),
        ({"ALL_PROXY": "socks5://other.test", "NO_PROXY": "models.test"}, None),
        ({"ALL_PROXY": "socks5://other.test"}, None),
    ],
)
def test_the_variables_choose_the_proxy(set_variables, variables, expected):
    set_variables(**variables)
    assert Proxies().for_url(URL("https://api.models.test/v1")) == expected


@pytest.mark.parametrize(
    ("entries", "direct", "proxied"),
    [
        ("other.test, MODELS.test", "api.models.test", "mymodels.test"),
        (".models.test", "api.models.test", "models.test.example"),
        ("*.models.test", "api.models.test", "models.test"),
        ("models.test:8443", "models.test:8443", "models.test"),
        ("https://models.test/,http://other.test", "models.test", "other.test"),
        ("192.0.2.0/25", "192.0.2.7", "192.0.2.200"),
        ("192.0.2.7:443", "192.0.2.7", "192.0.2.7:444"),
        ("2001:db8::/48,,nonsense/99", "[2001:db8::5]", "[2001:db8:1::5]"),
        ("[2001:db8::5]:8443 2001:db8::6", "[2001:db8::5]:8443", "[2001:db8::5]"),
        ("other.test,*:443", "models.test", "models.test:8443"),
    ],
)
def test_each_form_of_no_proxy_covers_its_hosts_and_no_others(set_variables, entries, direct, proxied):
    set_variables(HTTPS_PROXY=PROXY, NO_PROXY=entries)
    proxies = Proxies()
    assert [proxies.for_url(URL(f"https://{host}")) for host in (direct, proxied)] == [None, PROXY]


async def test_a_proxy_with_no_scheme_gets_the_request_and_its_credentials(connect, server, set_variables):
    set_variables(ALL_PROXY=server.url.replace("http://", "ann:p%40ss@"))
    server.add(openai_chat.reply("By proxy."))
    assert (await connect(openai_chat, options={"base_url": "http://models.test"}).run("Hi.")).text == "By proxy."
    assert server.requests[0].headers["proxy-authorization"] == f"Basic {base64.b64encode(b'ann:p@ss').decode()}"


@pytest.mark.parametrize(
    ("proxy", "cause"), [("socks5h://ann:hunter22@127.0.0.1:1", "SOCKS"), ("ann:hunter22/x@127.0.0.1:1", "percent")]
)
async def test_a_proxy_that_cannot_be_used_is_named_by_its_variable(connect, set_variables, proxy, cause):
    set_variables(HTTP_PROXY=proxy)
    with pytest.raises(OptionsError, match=f"HTTP_PROXY.*{cause}") as raised:
        await connect(openai_chat, options={"base_url": "http://models.test"}).run("Hi.")
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(("status", "attempts"), [(407, 1), (502, 3)])
async def test_a_refused_tunnel_is_retried_only_if_that_may_help(connect, set_variables, status, attempts):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        set_variables(HTTPS_PROXY=f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        with pytest.raises(NetworkError, match=f"proxy would not connect to models.test: HTTP {status}"):
            await connect(openai_chat, options=RETRYING | {"base_url": "https://models.test"}).run("Hi.")
    assert len(asked) == attempts


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A folder with `own.pem`, which has signed itself for 127.0.0.1."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    folder = tmp_path_factory.mktemp("authority")
    for command in (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own -keyout own.key -out own.pem "
        "-addext subjectAltName=IP:127.0.0.1 -addext keyUsage=keyCertSign,digitalSignature",
        "rehash .",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@contextlib.asynccontextmanager
async def over_tls(authority, fake):
    """Gives the address of a server that says "Safe.", and a list that grows with each handshake."""

    async def answer(request):
        return web.Response(body=fake.reply("Safe.").body, content_type="application/json")

    handshakes = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority / "own.pem", authority / "own.key")
    context.sni_callback = lambda *_: handshakes.append(None)
    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        yield f"https://127.0.0.1:{runner.addresses[0][1]}", handshakes
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(
    ("fake", "variable", "name"),
    [
        (openai_chat, "SSL_CERT_FILE", "own.pem"),
        (openai_chat, "SSL_CERT_DIR", ""),
        (bedrock_converse, "SSL_CERT_FILE", "own.pem"),
        (bedrock_converse, "AWS_CA_BUNDLE", "own.pem"),
        (bedrock_converse, "REQUESTS_CA_BUNDLE", ""),
    ],
)
async def test_the_authority_that_a_variable_names_is_trusted(connect, set_variables, authority, fake, variable, name):
    set_variables(**{variable: authority / name})
    async with over_tls(authority, fake) as (url, _), connect(fake, options={"base_url": url}) as agent:
        assert (await agent.run("Hi.")).text == "Safe."


async def test_bedrock_trusts_the_bundle_of_its_own_profile_alone(connect, set_variables, authority, tmp_path):
    (tmp_path / "config").write_text(f"[default]\n[profile work]\nca_bundle = {authority / 'own.pem'}\n")
    set_variables(AWS_CONFIG_FILE=tmp_path / "config")
    async with over_tls(authority, bedrock_converse) as (url, _):
        with pytest.raises(NetworkError, match="certificate"):
            await connect(bedrock_converse, options={"base_url": url}).run("Hi.")
        set_variables(AWS_PROFILE="work")
        async with connect(bedrock_converse, options={"base_url": url}) as agent:
            assert (await agent.run("Hi.")).text == "Safe."


async def test_a_certificate_that_cannot_be_verified_is_explained_and_not_retried(connect, authority):
    async with over_tls(authority, openai_chat) as (url, handshakes):
        with pytest.raises(NetworkError, match=r"certificate of 127.0.0.1 .*self.signed.*SSL_CERT_FILE"):
            await connect(openai_chat, options=RETRYING | {"base_url": url}).run("Hi.")
    assert len(handshakes) == 1


async def test_a_missing_file_of_certificates_is_named_in_a_warning(connect, server, set_variables, tmp_path, caplog):
    set_variables(SSL_CERT_FILE=tmp_path / "gone.pem")
    server.add(openai_chat.reply("Plain."))
    assert (await connect(openai_chat).run("Hi.")).text == "Plain."
    assert not caplog.text
    with pytest.raises(NetworkError):  # The server does not speak TLS.
        await connect(openai_chat, options={"base_url": server.url.replace("http:", "https:")}).run("Hi.")
    assert "SSL_CERT_FILE" in caplog.text and "gone.pem" in caplog.text


async def test_each_request_goes_to_its_own_address(connect, server):
    agent = connect(openai_chat)
    server.respond = lambda _: openai_chat.reply("Hi.")
    for path in ("/a", "/b", "/a"):
        await agent.run("Go.", options={"base_url": server.url + path})
    assert [request.path[:3] for request in server.requests] == ["/a/", "/b/", "/a/"]
