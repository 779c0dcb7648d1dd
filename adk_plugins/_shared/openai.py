"""What OpenAI's two wires, Responses and Chat Completions, have in common.

Both are also spoken by many compatible servers, so the readers here accept those servers' variations.
"""

from typing import ClassVar

import attrs

from adk_core import Citation, HttpRequest, Json, Options, OptionsError, Request, Usage
from adk_core.battery import (
    CLAUDE_MODELS,
    COMMON_IMAGE_TYPES,
    COMPATIBLE_MODELS,
    OPENAI_MODELS,
    ModelRow,
    api_key,
    base_url,
    header_from_environment,
    http_request,
    is_own_address,
    read_citations,
    strict_output_schema,
)
from adk_plugins._shared.credentials import require_api_key

ADDRESS_VARIABLE = "OPENAI_BASE_URL"
_ADDRESS = "https://api.openai.com/v1"
_REGIONAL_HOSTS = r"[a-z]+\.api\.openai\.com"
# The header and the environment variable for each option that names an account.
_ACCOUNT_OPTIONS = {
    "organization": ("OpenAI-Organization", "OPENAI_ORG_ID"),
    "project": ("OpenAI-Project", "OPENAI_PROJECT_ID"),
}

# The fields in which Perplexity, xAI, OpenRouter and Z.ai list sources. A text's `[1]` is the first of `citations`.
SOURCE_LISTS = ("citations", "search_results", "web_search")

DEFAULT_ROWS = (
    # vLLM and Ollama enforce a schema on any model: pydantic-ai 2.82.0, providers/{vllm,ollama}.py.
    ModelRow(image_types=COMMON_IMAGE_TYPES, native_output=True, schema_dialect="openai"),
    *COMPATIBLE_MODELS,
)
# These rows come after any that a battery has for a host, so that facts about a model take precedence.
VENDOR_ROWS = (
    *CLAUDE_MODELS,
    *OPENAI_MODELS,
    # The `openai` package, on `input`. The limit is 300,000 tokens, and a token has at least one byte.
    ModelRow(r"^text-embedding-(3|ada)", embedding_batch_size=2048, embedding_batch_bytes=300_000),
    # An id with a slash is a gateway's, which maps these options for the model by its own rules.
    ModelRow(r"/", sampling="always", temperature_with_top_p=True, reasoning_efforts=None),
)


@attrs.frozen(kw_only=True)
class CommonOpenAIOptions(Options):
    """The options that have the same name, type and default on both wires."""

    address_variables: ClassVar[tuple[str, ...]] = (ADDRESS_VARIABLE,)

    organization: str | None = None
    """The id of the OpenAI organisation. For OpenAI's own address, it defaults to `OPENAI_ORG_ID`."""
    project: str | None = None
    """The id of the OpenAI project. For OpenAI's own address, it defaults to `OPENAI_PROJECT_ID`."""
    strict: bool = False
    """Whether each tool is sent in strict mode, if its schema allows that. The provider then enforces the schema."""
    native_output: bool = True
    """Whether a typed answer is asked for with a schema, and not through a tool. Unless you set this, the model's
    profile decides."""

    parallel_tool_calls: bool | None = None
    """Whether one response may have several tool calls."""
    prompt_cache_key: str | None = None
    """A key that routes similar requests to the same prompt cache."""
    safety_identifier: str | None = None
    """A stable id of your end user, with which OpenAI detects abuse. Use a hash, not a name or an email address."""

    def check(self) -> None:
        for name in _ACCOUNT_OPTIONS:
            value = (getattr(self, name) or "").strip()
            if not (value.isascii() and value.isprintable()):
                raise OptionsError(f"Option {name} is sent as an HTTP header, so it must be printable ASCII.")


def build_request(request: Request, body: bytes, *, path: str) -> HttpRequest:
    """Return a POST to `path`, with the address, key and account headers that OpenAI's SDK would use.

    A request for embeddings goes to their own path.
    """
    base = base_url(request, ADDRESS_VARIABLE, _ADDRESS, other_hosts=_REGIONAL_HOSTS)
    key = api_key(request, "OPENAI_API_KEY")
    if base == _ADDRESS:
        require_api_key(request, key, "OPENAI_API_KEY")
    headers = {"Authorization": key and f"Bearer {key}"}
    may_use_environment = is_own_address(request)
    for option, (header, variable) in _ACCOUNT_OPTIONS.items():
        if (value := getattr(request.options, option)) is not None:
            headers[header] = value.strip()
        elif may_use_environment:
            headers[header] = header_from_environment(variable)
    return http_request(request, body, base=base, path="/embeddings" if request.embedding else path, headers=headers)


async def render_output_format(request: Request) -> Json | None:
    """Return the fields `name`, `schema` and `strict` for typed output, or `None` if there is no output schema."""
    output = await strict_output_schema(request)
    if output is None or not output[0]:
        return None
    schema, is_strict = output
    return {"name": "output", "schema": schema} | ({} if is_strict is None else {"strict": is_strict})


def read_listed_citations(response: Json, known: list[Citation]) -> list[Citation]:
    """Return the sources that a response lists beside its text, in order, without duplicates or those in `known`."""
    by_url: dict[object, Citation] = {}
    for name in SOURCE_LISTS:
        for citation in read_citations(response[name], "") if name in response else ():
            by_url[citation.url or citation] = citation  # The first list sets the order, and later ones add detail.
    for citation in known:
        by_url.pop(citation.url, None)
    return list(by_url.values())


def normalize_usage(usage: Usage, *, total: int) -> Usage:
    """Return `usage` with reasoning and cached tokens included in the counts, if the server counted them separately.

    `total` is the server's own sum, or 0. Tokens that appear only in `total` count as output, unless they match input
    that is missing.
    """
    reasoning = usage.reasoning_tokens
    if reasoning > usage.output_tokens or (reasoning and total == usage.input_tokens + usage.output_tokens + reasoning):
        usage = attrs.evolve(usage, output_tokens=usage.output_tokens + reasoning)
    if max(usage.cached_tokens, usage.cache_write_tokens) > usage.input_tokens:
        usage = attrs.evolve(usage, input_tokens=usage.input_tokens + usage.cached_tokens + usage.cache_write_tokens)
    missing = total - usage.input_tokens - usage.output_tokens
    if missing <= 0 or not (usage.input_tokens or usage.output_tokens):
        return usage
    if not usage.input_tokens or missing == usage.cached_tokens + usage.cache_write_tokens:
        return attrs.evolve(usage, input_tokens=usage.input_tokens + missing)
    return attrs.evolve(usage, output_tokens=usage.output_tokens + missing)
