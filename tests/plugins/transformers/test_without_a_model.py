import subprocess
import sys

import pytest

from adk_core import Agent, OptionsError, PluginError
from adk_plugins.transformers import TransformersOptions
from adk_plugins.transformers.detokenizer import Detokenizer, StopStrings
from tests.plugins.transformers.extra import MODEL


def test_without_the_extra_an_agent_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(PluginError, match=r"\.\[transformers\]"):
        Agent(MODEL)


@pytest.mark.slow
def test_listing_the_batteries_imports_nothing_heavy():
    code = "import sys, adk_core.cli as c; c.main(['plugins']); print({'torch', 'transformers'} & set(sys.modules))"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "transformers" in out and out.endswith("set()\n")


@pytest.mark.parametrize("options", [{"base_url": "http://localhost"}, {"stop_strings": [""]}, {"stop_strings": "ab"}])
def test_options_that_make_no_sense(options):
    with pytest.raises(OptionsError):
        TransformersOptions(**options)


@pytest.mark.parametrize("data", ["añ😀 日本語".encode(), b"a\xff\xfeb", b"a\xf0\x9f", b"\xff" * 200])
def test_a_character_cut_across_tokens_comes_whole(data):
    pieces = Detokenizer(lambda tokens: bytes(tokens).decode(errors="replace"))
    assert "".join(map(pieces.feed, data)) + pieces.finish() == data.decode(errors="replace")


def test_a_space_that_decoding_strips_from_the_first_token_is_kept():
    words = [" one", " two", " three"]
    pieces = Detokenizer(lambda tokens: "".join(words[token] for token in tokens).removeprefix(" "))
    assert list(map(pieces.feed, range(3))) == ["one", " two", " three"]


@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_a_stop_string_is_found_wherever_the_text_is_cut(size):
    stops, text, said = StopStrings(["STOP", "!"]), "a STO b STOP c!", ""
    while not stops.is_met:
        said, text = said + stops.feed(text[:size]), text[size:]
    assert said == "a STO b "
