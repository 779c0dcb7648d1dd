"""Recognises secrets whose values are not known, by their format or by their position in a text.

A tool's error can be long and can quote untrusted input, so every pattern must run in linear time.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

MARK = "[redacted]"

_Span = tuple[int, int]

_MIN_LENGTH = 8
_MIN_LENGTH_IN_PATH = 16

# The patterns are text, so that importing the kit compiles none of them. The `re` module caches them on first use.
_PASSWORD_NAME = r"(?i)(?:passw(?:or)?d|passphrase|(?<![a-z])(?:pass|pwd))$"
_SECRET_NAME = (
    r"(?i)(?:key|token|secret|credentials?|authorization|cookie|signature|webhook|key[-_]?(?:id|base)|session[-_]?id"
    r"|(?<![a-z])(?:auth|sig|pat|dsn|jwt|appid))(?:_\d+)?$"
)
# These also name harmless things, such as a dictionary's key or a parser's token.
_AMBIGUOUS_NAME = r"(?i)(?:.*(?:primary|foreign|sort|partition|cache)[-_]?)?(?:key|token|signature|auth)"
_WORD = r"[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15}){0,4}\d{0,2}|[A-Z]{1,12}|\d{0,8}|v\d\w{0,7}"

_QUOTED = r"""\\"(?P<escaped>[^"\\\n]*+)\\"|b?"(?P<double>(?:[^"\\\n]|\\.)*+)"|b?'(?P<single>(?:[^'\\\n]|\\.)*+)'"""
_VALUE = rf"""(?:{_QUOTED}|(?P<bare>(?:(?:Bearer|Basic|Token|Bot) )?[^\s'"\\,;&<>()\[\]{{}}]++))"""
_NAME = r"(?<![\w-])(?P<name>[\w-]++)"
_LABELS = (
    rf"""{_NAME}(?P<link>\\?['"]? ?[:=] ?)""",  # name=value, Name: value, 'name': 'value'
    r"""\(b?['"](?P<name>[\w-]++)(?P<link>['"], ?)""",  # ('name', 'value')
    r"""(?<![\w-])(?P<name>--[\w-]++)(?P<link> |['"], )""",  # --name value
)
# A word also starts after an escape, as in JSON text or a URL. The patterns that use this count only ASCII as letters,
# because some scripts put no space before a key.
_WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9a-fA-F]{2}))"
_KNOWN_FORMATS = (
    rf"(?a)(?:\b|{_WORD_START})(?:Bearer|bearer|Basic) ([\w.~+/=-]{{8,}}+)",
    rf"(?ai)(?:\b|{_WORD_START})cookie: ([^\n'\"\\]++)",
    rf"(?a){_WORD_START}((?:sk-|[sr]k_(?:live|test)_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|hf_|gsk_|AIza)[\w-]{{16,}}+)",
    rf"(?a)(?:\b|{_WORD_START})((?:AKIA|ASIA)[A-Z0-9]{{16}})\b",
    rf"(?a){_WORD_START}(eyJ[\w-]{{8,}}+\.[\w-]++\.[\w-]*+)",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([^-]++)",
    r"/bot(\d++(?::|%3A)[\w-]++)",
)
# One of these is in any text that has a known format or a URL's password. Each group is under a character that all its
# members have, because looking for one character is far quicker still.
_HINTS = {
    "A": ("AIza", "AKIA", "ASIA", "PRIVATE KEY"),
    "B": ("Basic ",),
    "J": ("eyJ",),
    " ": ("earer ", "ookie: "),
    "-": ("sk-", "glpat-"),
    "/": ("://", "/bot"),
    "x": ("xox",),
}
_HINTS_BEFORE_UNDERSCORE = r"_(?:(?<=gh[opsur]_)|(?<=[sr]k_)|(?<=hf_)|(?<=github_))"
_USER_AND_PASSWORD = r"""://[^\s/:'"]{0,200}+:(?!\d++[/?#])((?:[^\s/@'"]{0,200}+@)++|[^\s@'"]{1,200}+@)"""
_USER_ALONE = r"""(?:https?|wss?)://([^\s/:@'"]++):?@"""
_QUERY_PAIR = r"""[?&#](?:amp;)?([\w.%\[\]-]++)=([^\s&#'"<>\\]++)"""
_PATH = r"""(?:(?:https?|wss?)://([^\s/'"]*+)|url: )(/[^\s?#'"<>\\]*+)"""


def is_password_name(name: str) -> bool:
    return re.search(_PASSWORD_NAME, name[-40:]) is not None


def is_secret_name(name: str) -> bool:
    return is_password_name(name) or re.search(_SECRET_NAME, name[-40:]) is not None


def is_distinctive(secret: str) -> bool:
    """Return whether `secret` can be removed wherever it appears, without removing ordinary words."""
    return len(secret) >= _MIN_LENGTH and not _is_words(secret)


def find_secrets(text: str, public: str = "") -> Iterator[str]:
    """Yield each secret in `text`, both as written and URL-decoded. A value that occurs in `public` is not a secret."""
    for start, end in _find_spans(text, public):
        yield from {text[start:end], unquote(text[start:end]), unquote_plus(text[start:end])}


def has_hint(text: str) -> bool:
    """Return whether `find_unmistakable` might find something in `text`, or in the strings that it holds as JSON."""
    hints = (hint for character, group in _HINTS.items() if character in text for hint in group)
    return any(map(text.__contains__, hints)) or re.search(_HINTS_BEFORE_UNDERSCORE, text) is not None


def find_unmistakable(text: str) -> Iterator[_Span]:
    """Yield the spans of keys of well-known formats and of passwords in URLs, unless they are ordinary words."""
    if has_hint(text):
        for start, end in (*_find_known_formats(text), *_find_in_userinfo(text)):
            if is_distinctive(value := text[start:end]) and value != MARK and not re.search(r"^[${<]|\w \w", value):
                yield start, end


def mask_secrets(text: str, public: str = "") -> str:
    """Return `text` with `[redacted]` in place of each secret, and of a failed command's arguments."""
    pieces, done = [], 0
    for start, end in sorted([*_find_spans(text, public), *_find_in_commands(text, public)]):
        if start >= done:
            pieces += [text[done:start], MARK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _find_spans(text: str, public: str) -> Iterator[_Span]:
    for find in (_find_known_formats, _find_in_userinfo, _find_in_queries, _find_in_paths, _find_labelled):
        for start, end in find(text):
            value = text[start:end]
            if value and not value.startswith(MARK[:-1]) and value not in public and unquote_plus(value) not in public:
                yield start, end


def _is_words(text: str) -> bool:
    """Return whether `text` consists only of ordinary words, short numbers and versions."""
    return all(re.fullmatch(_WORD, piece) for piece in re.split(r"[-_.,:/ ]", text))


def _find_known_formats(text: str) -> Iterator[_Span]:
    """Yield the spans of bearer tokens, cookies, private keys and well-known kinds of API key."""
    for form in _KNOWN_FORMATS:
        for match in re.finditer(form, text):
            if not re.fullmatch(r"[a-z]{1,14}\.?", match[1]):  # as in "Basic authentication"
                yield match.span(1)


def _find_in_userinfo(text: str) -> Iterator[_Span]:
    """Yield the spans of passwords in URLs, and of user names without a password, which are often tokens."""
    for match in re.finditer(_USER_AND_PASSWORD, text):
        yield match.start(1), match.end(1) - 1
    for match in re.finditer(_USER_ALONE, text):
        yield match.span(1)


def _find_in_queries(text: str) -> Iterator[_Span]:
    """Yield the spans of values in URL queries.

    A service may give its key any name, so only short values, dates and decimals are considered harmless.
    """
    for match in re.finditer(_QUERY_PAIR, text):
        name, value = match[1], match[2].rstrip(".,:;)]")
        is_harmless = len(value) < _MIN_LENGTH or re.fullmatch(r"\d{4}-\d\d-\d\d|-?\d{1,3}\.\d+", value)
        if is_secret_name(name) or not is_harmless:
            yield match.start(2), match.start(2) + len(value)


def _find_in_paths(text: str) -> Iterator[_Span]:
    """Yield the spans of long, random-looking segments in URL paths, such as a webhook's token."""
    for url in re.finditer(_PATH, text):
        shortest = _MIN_LENGTH if "hook" in url[0] else _MIN_LENGTH_IN_PATH
        for segment in re.finditer(r"[^/]++", url[2].rstrip(".,:;)]")):
            if len(segment[0]) >= shortest and not _is_words(unquote(segment[0])):
                yield url.start(2) + segment.start(), url.start(2) + segment.end()


def _find_labelled(text: str) -> Iterator[_Span]:
    """Yield the spans of values that follow a name such as `password` or `api_key`."""
    value_at = re.compile(_VALUE).match
    for pattern in _LABELS:
        done = 0
        for label in re.finditer(pattern, text):
            name = label["name"]
            if label.end() < done or not is_secret_name(name) or not (value := value_at(text, label.end())):
                continue
            kind, done = value.lastgroup or "bare", value.end()
            # "Invalid password: too short" and "key='city'" hold no secret.
            is_prose = kind == "bare" and label["link"] in (": ", " ") and "-" not in name
            is_list = label["link"].rstrip().endswith(",") and "-" not in name
            if is_distinctive(value[kind]) or not (is_prose or is_list or re.fullmatch(_AMBIGUOUS_NAME, name)):
                yield value.span(kind)


def _find_in_commands(text: str, public: str) -> Iterator[_Span]:
    """Yield the span of the arguments in each `subprocess` error, since any may be secret, as in `mysql -pWORD`."""
    done = 0
    # Some errors put the command in single quotes, and others show its `repr`.
    for ending in re.finditer(r"""(?:['"]|(?<=[\])])) (?:returned non-zero exit|timed out after|died with)""", text):
        opening = re.compile(r"""Command (?:b?['"]|(?=[\[(]))""").search(text, done, end := ending.start())
        done = ending.end()
        if opening and text[(start := opening.end()) : end] not in public:
            program = re.compile(r"""[\[(]['"][\w./-]++['"](?:, |.$)|[\w./-]++(?: |$)""").match(text, start, end)
            if (start := program.end() if program else start) < end:
                yield start, end
