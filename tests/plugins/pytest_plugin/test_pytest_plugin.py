"""The pytest plugin, in test suites of its own. Their agents all point at a loopback server."""

import asyncio
import re
import sys

import pytest

from tests.fakes import openai_chat

HEADER = """
import pytest
from adk_core import Agent

def ask(prompt, *plugins):
    options = {{"base_url": {url!r}, "stream": False, "retry": {{"max_attempts": 1}}}}
    return Agent("openai-chat:mock", options=options, plugins=plugins).run_sync(prompt).text
"""
ASKS = "def test_it(adk_recording):\n    assert ask('Hi.', adk_recording).startswith('Answer')\n"


@pytest.fixture
def suite(pytester, server, monkeypatch):
    """`await suite(code, *flags)` runs pytest with this plugin alone, so with none for async tests."""
    server.respond = lambda _: openai_chat.reply(f"Answer {len(server.requests)}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    import adk_plugins.openai_chat  # pytester unloads whatever an inner run is the first to import.
    import adk_plugins.replay  # noqa: F401

    async def suite(code, *flags):
        (pytester.path / "test_app.py").write_text(HEADER.format(url=server.url) + code, encoding="utf-8")
        flags = ("-p", "adk-core", "-p", "no:faulthandler", "--strict-markers", "--assert=plain", *flags)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        return await asyncio.to_thread(pytester.runpytest_inprocess, *flags)

    return suite


def recordings(pytester):
    return {path.name: path.read_bytes() for path in pytester.path.glob("recordings/test_app/*")}


async def test_a_test_records_once_and_replays_until_it_is_told_to_record_again(suite, server, pytester):
    for flags in ((), (), ("--adk-block-models",), ("--adk-record=none",)):
        (await suite(ASKS, *flags)).assert_outcomes(passed=1)
    assert len(server.requests) == 1
    (await suite(ASKS, "--adk-record=all", "--adk-block-models")).assert_outcomes(passed=1)
    assert list(recordings(pytester)) == ["test_it.jsonl"]
    assert b"Answer 2" in recordings(pytester)["test_it.jsonl"]


async def test_a_changed_request_fails_and_says_how_to_record_again(suite, server):
    await suite(ASKS)
    result = await suite(ASKS.replace("Hi.", "Bye."))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*ReplayError*", "*test_it.jsonl*--adk-record=all*"])
    assert len(server.requests) == 1


@pytest.mark.parametrize("flag", ["--adk-record=none", "--adk-block-models"])
async def test_a_missing_recording_can_be_an_error(suite, server, pytester, flag):
    result = await suite(ASKS + "def test_without_a_call(adk_recording): pass", flag)
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["*has no recording at*--adk-record=missing*"])
    assert (server.requests, recordings(pytester)) == ([], {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending",
    ["assert False", "pytest.skip()", "request.addfinalizer(lambda: 1 / 0)", "pytest.exit('Stop.')"],
    ids=["failure", "skip", "teardown", "exit"],
)
async def test_a_test_that_does_not_pass_neither_leaves_nor_replaces_a_recording(suite, server, pytester, ending):
    failing = f"def test_it(adk_recording, request):\n    ask('Hi.', adk_recording)\n    {ending}"
    await suite(failing)
    assert recordings(pytester) == {}
    await suite(ASKS)
    good = recordings(pytester)
    await suite(failing, "--adk-record=all")
    assert (recordings(pytester), len(server.requests)) == (good, 3)


async def test_every_test_gets_a_portable_file_name_of_its_own(suite, server, pytester):
    code = """
@pytest.mark.parametrize("text", ["../up", "a/b", "a:b", "A:B", "ü", "é", "x" * 300, "x" * 301])
def test_it(adk_recording, text):
    ask(text, adk_recording)

class TestOne:
    def test_same(self, adk_recording):
        ask("1", adk_recording)

class TestTwo:
    def test_same(self, adk_recording):
        ask("2", adk_recording)
"""
    for _ in range(2):
        (await suite(code)).assert_outcomes(passed=10)
    names = {name.lower() for name in recordings(pytester)}
    assert len(names) == len(server.requests) == 10
    assert all(re.fullmatch(r"test[\w.-]{1,100}", name, re.ASCII) for name in names)


async def test_the_marker_passes_arguments_to_the_recording(suite, server, pytester):
    server.add(openai_chat.reply("Answer with open-sesame"))
    (await suite(f"@pytest.mark.adk_recording(secrets=['open-sesame'])\n{ASKS}")).assert_outcomes(passed=1)
    assert b"open-sesame" not in recordings(pytester)["test_it.jsonl"]


async def test_the_switch_fails_a_real_call_wherever_it_is_made(suite, server, pytester):
    pytester.makeini("[pytest]\naddopts = --adk-block-models")
    code = """
import contextlib
from adk_core.testing import ScriptedModel

@pytest.fixture(scope="module")
def answer():
    return ask("In a fixture.")

def test_plain():
    ask("Hi.")

def test_swallowed():
    with contextlib.suppress(Exception):
        ask("Hi.")

def test_fixture(answer):
    pass

def test_scripted():
    assert ask("Hi.", ScriptedModel("Hello.")) == "Hello."

@pytest.mark.adk_block_models(False)
def test_allowed():
    ask("Allowed.")
"""
    result = await suite(code)
    result.assert_outcomes(failed=2, errors=1, passed=2)
    result.stdout.fnmatch_lines(["*A real call to openai-chat:mock is blocked*caught this error*"])
    assert [request.json["messages"][0]["content"] for request in server.requests] == ["Allowed."]


async def test_the_marker_blocks_only_its_own_test(suite, server):
    code = "@pytest.mark.adk_block_models\ndef test_blocked(): ask('Hi.')\ndef test_next(): ask('Hi.')"
    (await suite(code)).assert_outcomes(failed=1, passed=1)
    assert len(server.requests) == 1


def test_installing_the_kit_imports_nothing_and_changes_nothing(pytester):
    pytester.makepyfile(
        """
        import os, sys

        def test_it(request):
            assert request.config.pluginmanager.has_plugin("adk-core")
            assert not {"adk_core", "aiohttp"} & sys.modules.keys()
            assert not [name for name in [*request.fixturenames, *os.environ] if "adk_" in name or "ADK_BLOCK" in name]
        """
    )
    result = pytester.runpytest_subprocess("-q", "-W", "error", "-p", "no:asyncio")
    result.assert_outcomes(passed=1, warnings=0)
    assert (len(result.outlines), result.errlines) == (2, [])


def test_pytest_does_not_warn_if_the_kit_was_imported_first(pytester):
    pytester.makeconftest("import pytest, adk_core\npytest.register_assert_rewrite('adk_core')")  # as for a wheel
    pytester.makepyfile("def test_it(): pass")
    pytester.runpytest_inprocess("-W", "error", "-p", "no:asyncio").assert_outcomes(passed=1, warnings=0)


async def test_a_difference_fails_the_test_even_if_it_is_caught(suite):
    code = "def test_it(adk_recording):\n    try: ask('Hi.', adk_recording)\n    except Exception: pass"
    (await suite(code)).assert_outcomes(passed=1)
    result = await suite(code.replace("Hi.", "Bye."))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Bye.*", "*caught this error*"])


async def test_a_fixture_that_is_asked_for_late_calls_no_model_without_its_recording(suite, server):
    code = "def test_it(request):\n    ask('Hi.', request.getfixturevalue('adk_recording'))"
    assert (await suite(code, "--adk-record=none")).parseoutcomes()["failed"] == 1
    assert server.requests == []
