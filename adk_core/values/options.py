"""The options that every battery has, and their validation.

Options are immutable. They are validated when they are built, and errors never show a value that may be a secret.
"""

import copy
import enum
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NotRequired,
    Self,
    TypedDict,
    get_args,
    get_type_hints,
)
from urllib.parse import urlsplit

import attrs

from adk_core._util import converters, validation
from adk_core._util.validation import Range
from adk_core.conversation import MemorySpool, SpoolStore
from adk_core.errors import OptionsError
from adk_core.values.profile import ModelProfile

Bucket = Literal["standing_instructions", "memories", "retrievables", "timeline"]
ParserName = Literal["auto", "hermes", "gemma", "gpt_oss", "phi", "pythonic", "llama3_json", "mistral", "qwen3_coder"]
Seconds = Annotated[float, Range(0.001)]
EffortLevel = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

EFFORT_LEVELS: tuple[str, ...] = get_args(EffortLevel)
# The sampling options come last, because whether they are possible depends on the others.
PORTABLE_OPTIONS = ("max_tokens", "stop_sequences", "web_search", "reasoning_effort", "temperature", "top_p")
"""The names of the options that mean the same on every battery."""

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class _ImplicitDefault(enum.StrEnum):
    """A default that equals the same string from the user, but can be told apart from it by identity.

    `is_given` is not enough for this, because after `attrs.evolve` every option counts as given.
    """

    THROW = "throw"

    def __repr__(self) -> str:
        return repr(self.value)


_IMPLICIT_THROW: Any = _ImplicitDefault.THROW


class NamedTool(TypedDict):
    """A value of `tool_choice` that makes the model call the tool `name`."""

    name: str
    type: NotRequired[Literal["function", "tool"]]


@attrs.frozen(kw_only=True)
class Retry:
    """How a failed model call is retried.

    Besides `statuses`, the kit retries failed connections, broken streams, and rate limits or overload that are
    reported inside a stream. It never retries a `QuotaError` or a `ContextOverflowError`. Once a delta has reached the
    caller of `stream`, it retries only with the option `restart_steps`.
    """

    max_attempts: Annotated[int, Range(1)] = 3
    """The number of attempts for one model call, including the first."""
    base_delay: Annotated[float, Range(0)] = 0.5
    """The seconds to wait before the first retry. Each further wait is twice as long, and jitter shortens any wait by
    up to half."""
    max_delay: Annotated[float, Range(0)] = 30
    """The longest wait in seconds, unless the provider asks for more.

    A retry never comes sooner than the header `Retry-After`, `retry-after-ms` or `x-amz-retry-after` says, and jitter
    adds up to a quarter to that time. If the header asks for more than both 120 seconds and `max_delay`, the error is
    raised instead, with that time in its `retry_after`.
    """
    statuses: tuple[Annotated[int, Range(400, 599)], ...] = attrs.field(
        default=(408, 409, 429, *range(500, 600)), repr=False
    )
    """The HTTP statuses that are retried, by default 408, 409, 429 and 500 to 599. A reply's header `x-should-retry`
    takes precedence."""


def clean_header_value(value: str, what: str) -> str:
    """Return `value` without the white space that pasting adds, or raise `OptionsError` if it cannot be a header.

    The value may be a secret, so the error shows only `what`, the name of the setting.
    """
    value = value.strip().strip("\ufeff")
    if not (value.isascii() and value.isprintable()):
        raise OptionsError(f"{what} holds a line break or a character that an HTTP header cannot carry.")
    return value


def check_url(url: str, what: str) -> None:
    """Raise `OptionsError` unless `url` is an HTTP or HTTPS URL without credentials. `what` names the setting."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise OptionsError(f"{what} must be a URL that starts with http:// or https://.")
    if parts.username is not None:
        raise OptionsError(f"{what} must not hold a user name or password. Pass them in api_key or headers.")


def _without_query(url: str | None) -> str:
    return repr(url and url.partition("?")[0])


class _RecordsGiven:
    """Records where the options came from. The records are not fields, so `repr` and `==` ignore them."""

    __slots__ = ("_carried", "_given")
    _given: frozenset[str]  # the names of the constructor's arguments
    _carried: Mapping[str, str]  # see `carried_options`

    def __new__(cls, *_: Any, **given: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_given", frozenset(given))
        object.__setattr__(self, "_carried", {})
        return self


@attrs.frozen(kw_only=True)
class Options(_RecordsGiven):
    """The options that every battery has, and the base class of each battery's own options.

    Options are validated when the agent is built, and no value is converted to another type. A model's profile can
    overrule a default, but never a value that you have set.

    The first six options are *portable*: they mean the same on every battery, and none is sent unless you set it. If
    the model's profile says that it lacks one, that is an `OptionsError` before anything is sent.

    A subclass must be a frozen, keyword-only attrs class. Each field is validated against its annotation.
    """

    # --- Portable options
    max_tokens: Annotated[int, Range(1)] | None = None
    """The limit on the tokens of one response, including its reasoning."""
    temperature: Annotated[float, Range(0, 2)] | None = None
    """How random the sampling is. Claude and Bedrock take at most 1. Many models take this option and `top_p` only
    while they do not reason, or not at all."""
    top_p: Annotated[float, Range(0, 1)] | None = None
    """The model samples only from the likeliest tokens whose probabilities add up to this."""
    stop_sequences: Sequence[str] | None = None
    """The answer ends before the first of these strings that it contains. If the server takes none, or too few, the kit
    cuts the answer itself, and the rest is still written and billed."""
    reasoning_effort: EffortLevel | str | None = None
    """How much the model reasons. It is sent as a level or as a thinking budget, and the model must have that level."""
    web_search: bool | None = None
    """`True` turns on the provider's own web search. To configure the search, put its tool in the battery's option
    `hosted_tools` instead."""

    # --- Connection
    api_key: str | None = attrs.field(default=None, repr=False)
    """The key for the provider, or `""` for no key. White space around it is dropped. By default it is read from the
    provider's environment variable, but only for requests to the provider's own address."""
    base_url: str | None = attrs.field(default=None, repr=_without_query)
    """The server's address, as the provider's SDK takes it. By default it is the provider's. A query in it is added to
    each request, and redirects are never followed."""
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """HTTP headers for every request. They replace the battery's headers of the same name, and an empty value removes
    one."""
    stream: bool = True
    """Whether the provider is asked for a stream. `Agent.run` and `Agent.stream` work either way."""
    request_timeout: Seconds = 600
    """The seconds to wait for a whole unstreamed reply, or for a stream to bring anything but keep-alives."""
    stream_idle_timeout: Seconds = 300
    """The seconds of silence that are allowed before or within a stream. A stream that keeps coming is never cut."""
    retry: Retry = Retry()
    """How failed model calls are retried. It is a `Retry`, or a mapping of its fields."""
    restart_steps: bool = False
    """Whether a stream that breaks after some deltas is retried, or falls back to another model. The stream then yields
    `StepRestarted`, and the broken attempt still counts toward the cost."""

    # --- The prompt
    bucket_order: Sequence[Bucket] = ("standing_instructions", "memories", "retrievables", "timeline")
    """The order of the parts of a request. `"timeline"` is the history, and must be present. Buckets before it follow
    the system prompt, and a bucket that is left out is not sent."""
    self_identity: str = "assistant"
    """The identity under which this agent's entries are stored, which tells them from other agents' entries. If the
    agent has a `name`, that is the default."""
    former_identities: Sequence[str] = ()
    """Other identities whose entries count as this agent's own, for example after it was renamed."""
    thought_surfacing: Literal["all-self", "latest-self", "all"] = "all-self"
    """Which earlier thoughts go back to the model: all of its own, only its latest, or those of other agents too.
    `"latest-self"` drops no signed thought, because that would invalidate the later ones."""
    replay_compatibility: Sequence[str] | None = None
    """The wires whose opaque data, such as signed reasoning, may be sent back. By default that is the battery's own
    wire, and `[]` sends none."""

    # --- Media
    unsupported_media: Literal["throw", "fallback-stash", "synthetic-description"] = _IMPLICIT_THROW
    """What happens to media that the model cannot take.

    - `"throw"` raises `UnsupportedMediaError`.
    - `"synthetic-description"` sends the file's name, type and size instead.
    - `"fallback-stash"` sends a stand-in from the media's `stash`, or else that description.

    Unless you set the option, only a file in the user's newest message raises, and only for its type or size. Other
    media is described, as are a damaged image and an image for a model that takes none.
    """
    stash_keys: Sequence[str] = ("transcript", "caption", "description")
    """The keys of a media's `stash` in which `"fallback-stash"` looks for a stand-in, in order."""

    # --- Long conversations
    context_window: Annotated[int, Range(1)] | None = None
    """The limit on the tokens of a request, without its answer. Set it below the model's window by the room that you
    want for the answer."""
    context_overflow: Literal["throw", "trim", "summarise"] = "throw"
    """What happens to a request that is too long. `"throw"` raises `ContextOverflowError`, `"trim"` leaves out the
    oldest exchanges, and `"summarise"` sends a summary in their place.

    Without `context_window`, the last two take the window from the model's profile, and `"throw"` counts no tokens.
    """
    token_encoding: str | None = None
    """The name of the tiktoken encoding that counts tokens. By default it is `"o200k_base"`, but tokens are only
    estimated for a self-hosted model, and where the provider's own counts correct the estimate."""
    spool_store: SpoolStore = MemorySpool()  # noqa: RUF009 (it is frozen and holds nothing)
    """Where the text of artifacts is stored. The default leaves it in the conversation."""
    spool_threshold: Annotated[int, Range(1)] = 16_000
    """A tool's result of more characters than this becomes an artifact, which the model can query. So does a
    `Retrievable`. A result that you append to the conversation yourself is left as it is, unless you make it with
    `Artifact.from_text`."""
    clear_results: bool | None = None
    """Whether old tool results are cleared from requests, so that they are not billed at every step. By default they
    are cleared only if a plugin such as `Workspace` asks for it. See `docs/long-runs.md#clearing`.

    The results of the last 8 responses stay, or of the last 2 once the history fills 60% of the window. Results
    under 1,000 bytes, tools that a search found and loaded skills also stay. Nothing is cleared if the hook
    `filter_forged_tools` removes `artifact_read`.
    """

    # --- Tool calls and replies
    tool_choice: Literal["auto", "none", "required"] | NamedTool | None = None
    """Whether the model may, must not or must call a tool. `{"name": "my_tool"}` forces that tool. A call is forced
    only in a prompt's first step, since the model could otherwise never answer."""
    strict_tool_choice: bool = False
    """Whether it is an `OptionsError` to force a tool that is not offered at every step, such as an artifact's.
    Otherwise it is a logged warning."""
    inline_reasoning: bool | Literal["opened"] = False
    """Whether `<think>` blocks in the text become reasoning. Use `"opened"` if the chat template opens the block
    itself. Unless you set this, the model's profile decides.

    The other tags are `<thinking>`, `<thought>`, `<seed:think>`, `[THINK]` and `◁think▷`. A block counts only before
    the answer has begun. Stray markers of the chat template, such as `<|im_end|>`, are removed too.
    """
    local_tool_call_parser: ParserName | Callable[..., Any] | None = None
    """The format in which to find tool calls that the server has left in the text, or a function that finds them.
    `None` finds none. Unless you set this, it is `"auto"` for a model whose profile has `inline_tool_calls`. The
    server must leave the format's special tokens in the text.

    - `"hermes"` reads JSON in `<tool_call>` tags.
    - `"qwen3_coder"` reads `<function=f>` and `<parameter=a>` tags inside `<tool_call>` tags.
    - `"gemma"` reads Gemma 3's `tool_code` blocks, and the call tokens of FunctionGemma and Gemma 4.
    - `"gpt_oss"` reads Harmony's channels. The `analysis` channel becomes a `Thought`.
    - `"phi"` reads a JSON list after `<|tool_call|>` or `functools`.
    - `"pythonic"` reads a list such as `[f(a=1), g()]`. The text is never evaluated.
    - `"llama3_json"` reads `{"name": "f", "parameters": {}}`, `<function=f>` tags and calls after `<|python_tag|>`.
    - `"mistral"` reads the calls after `[TOOL_CALLS]`.
    - `"auto"` reads all of these.

    A function, async or not, gets the text and a mapping from each name that the model saw to its `Tool`. It returns
    `None` to leave the text, or a list of `str`, assistant `Message`, `Thought` and `ToolCall` to replace it. The
    kit assigns the ids, and arguments may be JSON text, as in `ToolCall("", name, arguments)`.
    """

    # --- Anything else
    profile: Mapping[str, Any] | None = None
    """Values that replace fields of the model's `ModelProfile`."""
    extra_body: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    """Fields for the request body that no option covers. They are merged into the body, object by object. A field that
    the battery computes is an `OptionsError`."""

    # --- For plugins and batteries
    computed_fields: ClassVar[frozenset[str]] = frozenset()
    """The body fields that the battery computes, which `extra_body` may not set."""
    address_fields: ClassVar[tuple[str, ...]] = ("base_url",)
    """The options that choose the server. A lesson from a rejection applies only while they have the same values."""
    address_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables that choose the server if there is no `base_url`."""
    portable_options: ClassVar[frozenset[str]] = frozenset()
    """The portable options that the battery sends. The others are errors, unless its class declares the field again."""
    wire_spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For a portable option, the battery's own options that set the same thing. A dot names a key of a mapping."""

    def __attrs_post_init__(self) -> None:
        for name, (kind, default) in _fields(type(self)).items():
            value = getattr(self, name)
            if value is not default:
                if isinstance(value, Retry):
                    value = attrs.asdict(value)
                object.__setattr__(self, name, converters.read_option(name, value, kind))
        self._check_connection()
        self._check_portable()
        if "timeline" not in self.bucket_order or len(set(self.bucket_order)) != len(self.bucket_order):
            raise OptionsError("Option bucket_order must hold 'timeline', and no bucket twice.")
        if not self.self_identity:
            raise OptionsError("Option self_identity must not be empty.")
        if computed := sorted(self.computed_fields & self.extra_body.keys()):
            raise OptionsError(f"Option extra_body cannot set {computed[0]!r}: the battery computes it.")
        if isinstance(self.profile, Mapping):
            ModelProfile().merged(self.profile)
        self.check()

    def _check_connection(self) -> None:
        if self.api_key is not None:
            object.__setattr__(self, "api_key", clean_header_value(self.api_key, "Option api_key"))
        if self.base_url is not None:
            object.__setattr__(self, "base_url", self.base_url.strip())
            check_url(self.base_url, "Option base_url")
        if not all(map(_HEADER_NAME.fullmatch, self.headers)):
            raise OptionsError("Option headers has a key that is not a valid header name.")
        headers = {name: clean_header_value(value, f"Option headers[{name!r}]") for name, value in self.headers.items()}
        object.__setattr__(self, "headers", headers)

    def _check_portable(self) -> None:
        if not all(self.stop_sequences or ()):
            raise OptionsError("Option stop_sequences must not contain an empty string.")
        for name, value in portable_values(self).items():
            for path, own in wire_spellings(self, name).items():
                if _differ(name, value, own):
                    raise OptionsError(f"Options {name} and {path} set the same thing and differ: set only one.")

    def check(self) -> None:
        """Raise `OptionsError` if the fields are valid one by one, but not in combination. Subclasses override this."""

    def is_given(self, name: str) -> bool:
        """Return whether the user set the option `name`, even to its default value.

        A model's profile can overrule only the options that the user did not set.
        """
        field = _fields(type(self)).get(name)
        if field is None or name in self._given:
            return field is not None
        # A copy made by `copy` or `pickle` does not know what was given, so compare the value with the default.
        default = field[1]
        if hasattr(default, "takes_self"):  # an `attrs.Factory`
            default = default.factory(self) if default.takes_self else default.factory()
        return bool(getattr(self, name) != default)

    def merged(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy with `changes` applied. `headers`, `retry` and `profile` are merged key by key."""
        if not isinstance(changes, Mapping):
            raise OptionsError(f"Changes to options are a mapping of names to values, not {type(changes).__name__}.")
        known = _fields(type(self))
        for name in changes:
            if name not in known:
                advice = (
                    " The battery computes it." if name in self.computed_fields else validation.suggestion(name, known)
                )
                raise OptionsError(f"Unknown option {name!r}.{advice}")
        changes = dict(changes)
        if isinstance(headers := changes.get("headers"), Mapping):
            replaced = {str(name).lower() for name in headers}
            retained = {name: value for name, value in self.headers.items() if name.lower() not in replaced}
            changes["headers"] = {**retained, **headers}
        if isinstance(retry := changes.get("retry"), Mapping):
            changes["retry"] = {**attrs.asdict(self.retry), **retry}
        if isinstance(profile := changes.get("profile"), Mapping) and isinstance(self.profile, Mapping):
            changes["profile"] = {**self.profile, **profile}
        result = attrs.evolve(self, **changes)
        object.__setattr__(result, "_given", self._given.union(changes))
        object.__setattr__(result, "_carried", {k: v for k, v in self._carried.items() if k not in changes})
        return result


def portable_values(options: Options) -> dict[str, Any]:
    """Return the portable options that ask for something."""
    values = ((name, getattr(options, name)) for name in PORTABLE_OPTIONS)
    return {name: value for name, value in values if value is not None and value is not False}


def wire_spellings(options: Options, name: str) -> dict[str, Any]:
    """Return the values of the battery's own options that are set and stand for the portable option `name`."""
    found = {}
    for path in options.wire_spellings.get(name, ()):
        field, *keys = path.split(".")
        value = getattr(options, field)
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            found[path] = value
    return found


def _differ(name: str, portable: Any, own: Any) -> bool:
    """Return whether two spellings of an option disagree. A structure is compared later, with the rendered fields."""
    if name == "reasoning_effort":
        return isinstance(own, str) and own.lower() != str(portable).lower()
    if name == "stop_sequences":
        return list(portable) != ([own] if isinstance(own, str) else list(own))
    return isinstance(own, int | float) and own != portable


def support_for(options: Options, name: str) -> Literal["translated", "own"] | None:
    """Return how the battery treats the portable option `name`, or `None` if it would ignore the option.

    It is "translated" if the battery lists it in `portable_options`. It is the battery's "own" if the class only
    declares a field of that name, which may have any meaning.
    """
    return _support_for(type(options), name)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=512)
def _support_for(cls: type[Options], name: str) -> Literal["translated", "own"] | None:
    for base in cls.__mro__:
        if base is Options:
            break
        if name in vars(base).get("portable_options", ()):
            return "translated"
        if any(field.name == name and not field.inherited for field in vars(base).get("__attrs_attrs__", ())):
            return "own"
    return None


def carried_options(options: Options) -> Mapping[str, str]:
    """Return the portable options that were not given for this model by its own agent.

    Each maps to `""`, or to the reason for which its value could not be taken over.
    """
    return options._carried  # noqa: SLF001 (the record is private to this module)


def unchecked_copy(
    options: Options, changes: Mapping[str, Any], *, carried: Mapping[str, str] | None = None
) -> Options:
    """Return a copy with `changes` that are known to be valid, and with `carried` added to its carried options."""
    result = copy.copy(options)
    records = {"_given": options._given, "_carried": {**options._carried, **(carried or {})}}  # noqa: SLF001
    for name, value in {**changes, **records}.items():
        object.__setattr__(result, name, value)
    return result


def is_throw_explicit(options: Options) -> bool:
    """Return whether the user set `unsupported_media` to `"throw"`, as opposed to leaving it at that default."""
    return options.unsupported_media == "throw" and options.unsupported_media is not _IMPLICIT_THROW


def is_valid_option(cls: type[Options], name: str, value: Any) -> bool:
    """Return whether `value` has the type and range that the option `name` of `cls` requires."""
    try:
        converters.read_option(name, value, _fields(cls)[name][0])
    except (OptionsError, KeyError):
        return False
    return True


def _fields(cls: type[Options]) -> dict[str, tuple[Any, Any]]:
    """Return the type and the default of each field of `cls`."""
    return _read_fields(cls)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def _read_fields(cls: type[Options]) -> dict[str, tuple[Any, Any]]:
    fields = attrs.fields(cls)
    postponed = any(isinstance(field.type, str) for field in fields)
    hints = get_type_hints(cls, include_extras=True) if postponed else {}
    return {field.name: (hints.get(field.name, field.type), field.default) for field in fields}
