"""Trust envelopes.

A body cannot close its envelope or open another, for two separate reasons. Anything in it that looks
like one of our tags is escaped. And the tag ends in a nonce that is a hash of the body, so a body
that held its own closing tag would have to hold its own hash. The same body always gives the same
envelope, which prompt caches and fingerprints rely on.
"""

import hashlib
import html
import re
from collections.abc import Mapping

from adk_core.hookspecs import hookimpl
from adk_core.values.request import Request

_OPENS = "<\uff1c\ufe64"  # also the wide and small forms, which a model reads alike
_TAG = re.compile(rf"[{_OPENS}](?=[^\w{_OPENS}]*+(?:(?:un)?trusted_content|earlier_thought))", re.IGNORECASE)
# Chat-template markers. Each pattern starts with a literal, which `re` finds fast, and looks a bounded way ahead.
_ANGLED = re.compile(
    r"<(?=[|\uff5c][^\s<>]{1,64}[|\uff5c]>"  # ChatML, Llama 3, Harmony, Phi, DeepSeek
    r"|\|\w{1,64}>|\w{1,64}+\|>"  # Gemma 4
    r"|(?:start|end)_(?:of|function)_[a-z]{1,16}>|(?:bos|eos|escape)>"  # earlier Gemmas
    r"|/?(?:tool_calls?|tool_response|tools|think|s)>|(?:function|parameter)="  # Hermes, Qwen, Mistral
    r"|/?<?SYS>>)"  # Llama 2
)
_BRACKETED = re.compile(
    r"\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_(?:CALLS|RESULTS|CONTENT)|CALL_ID|ARGS|THINK)\])"
)


def neutralise_tags(text: str) -> str:
    """`text` with the `<` of anything like an envelope tag written as `&lt;`."""
    return _TAG.sub("&lt;", text)


def neutralise_special_tokens(text: str) -> str:
    """`text` with chat-template markers such as `<|im_end|>` escaped. Removing one could join the halves of another."""
    return _BRACKETED.sub("&#91;", _ANGLED.sub("&lt;", text))


def _attribute(value: str) -> str:
    if value.isidentifier():
        return value
    return neutralise_special_tokens(neutralise_tags(html.escape(" ".join(value.split()))))


def escaped(request: Request, text: str, what: str) -> str:
    """`text` with tags and markers neutralised. If it had any, that is reported as a repair to a `what`."""
    safe = neutralise_special_tokens(neutralise_tags(text))
    if safe != text:
        request.report("markup_escaped", f"Envelope tags or chat-template markers in a {what} were escaped.")
    return safe


def envelope(request: Request, tag: str, text: str, attributes: Mapping[str, str]) -> str:
    if "<" in text or not text.isascii() or ("[" in text and _BRACKETED.search(text)):
        text = escaped(request, text, attributes.get("kind", "thought"))
    described = "".join([f' {name}="{_attribute(value)}"' for name, value in attributes.items()])
    nonce = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
    return f"<{tag}_{nonce}{described}>\n{text}\n</{tag}_{nonce}>"


@hookimpl
async def render_untrusted_content(request: Request, text: str, attributes: Mapping[str, str]) -> str:
    return envelope(request, "untrusted_content", text, attributes)


@hookimpl
async def render_trusted_content(request: Request, text: str, attributes: Mapping[str, str]) -> str:
    return envelope(request, "trusted_content", text, attributes)
