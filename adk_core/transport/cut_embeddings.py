"""Notices that a server embeds only the start of a text, which gives a plausible but wrong vector.

A text has at least as many tokens as words. So its words are compared with the model's window before it is sent, and
with the server's count of tokens afterwards. As for a model call, a low count is an error only if the server is known
to cut its input. Otherwise it is reported as a repair, and logged as a warning.

Words reveal only a large loss, and the kit has no tokenizer for most embedding models. So a server that is known to cut
is also *probed*: each text that might fill the window is embedded again with a sentence after it. If that gives the
same vector, the server has stopped reading before the sentence.
"""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from adk_core._util.jsonio import Json
from adk_core._util.words import MAX_WORDS_PER_TOKEN, count_words_by_slice, find_texts
from adk_core.errors import ContextOverflowError, ProviderError
from adk_core.values.request import Request
from adk_core.values.state_keys import REPAIRS

_log = logging.getLogger("adk_core")

Vectors = Sequence[Sequence[float]]

_SMALLEST_WINDOW = 128  # A text of fewer words is taken to fit any model.
_ADDED_TOKENS = 8  # A tokenizer may put this many tokens of its own around a text.
_PROBE = " Purple giraffes juggle 47 volcanoes during quarterly tax audits, singing opera underwater."
_SAME_VECTOR = 1e-4  # Vectors that differ by less than this part of their length differ only by rounding.
_TOO_LONG_STATUSES = (400, 413, 422)
_TEXT_FIELDS = frozenset({"input", "inputText", "texts", "text", "content"})
_ADVICE = "Split long texts before you embed them."


def _asks_to_cut(body: Json) -> bool:
    return body.get("truncate") not in (None, False, "NONE")


def count_text_words(body: Json) -> list[int]:
    """Return the number of words in each text of `body`, or no numbers if `body` asks the server to cut its texts."""
    if _asks_to_cut(body):
        return []
    return [sum(count_words_by_slice(text)) for text in find_texts(body, _TEXT_FIELDS)]


def check_texts_fit(request: Request, words: list[int]) -> None:
    """Raise `ContextOverflowError` if a text cannot fit the model, and the server would cut it without an error."""
    window, longest = request.profile.context_window, max(words, default=0)
    if request.profile.cuts_long_input and window and longest > window:
        raise ContextOverflowError(
            f"A text has about {longest} words, and {request.battery}:{request.model} embeds at most {window} tokens. "
            f"{_ADVICE}"
        )


def check_embedded_count(request: Request, words: list[int], reported: int) -> None:
    """Raise `ContextOverflowError` or report a repair if the server counted far fewer tokens than there are words."""
    if not reported or max(words, default=0) <= _SMALLEST_WINDOW or sum(words) <= reported * MAX_WORDS_PER_TOKEN:
        return
    detail = f"The server counted {reported} input tokens for {sum(words)} words"
    if request.profile.cuts_long_input:
        raise ContextOverflowError(f"{detail}, so it has embedded only a part of a text. {_ADVICE}")
    if not any(repair.code == "input_undercounted" for repair in REPAIRS.of(request).all()):
        detail += f", so it has probably embedded only a part of a text. {_ADVICE}"
        _log.warning("%s:%s: %s", request.battery, request.model, detail)
        request.report("input_undercounted", detail)


async def check_ends_were_read(
    request: Request, body: Json, vectors: Vectors, reported: int, send: Callable[[Json], Awaitable[Vectors]]
) -> None:
    """Probe a server that is known to cut, and raise `ContextOverflowError` if a text of `body` fills its window.

    `vectors` and the `reported` tokens are the server's answer to `body`, and `send` embeds the texts of another body.
    """
    if not request.profile.cuts_long_input or _asks_to_cut(body):
        return
    room = (request.profile.context_window or _SMALLEST_WINDOW) - _ADDED_TOKENS
    texts = list(find_texts(body, _TEXT_FIELDS))
    if 0 < reported < room or len(texts) != len(vectors):
        return

    async def find_unchanged(indexes: list[int], change: Callable[[str], str]) -> list[int]:
        probed = await send(_replace_texts(_select_texts(body, indexes), change)) if indexes else []
        if len(probed) != len(indexes):
            raise ProviderError(f"The model returned {len(probed)} vectors for {len(indexes)} texts.")
        return [index for index, vector in zip(indexes, probed, strict=True) if _is_same(vectors[index], vector)]

    long = [index for index, text in enumerate(texts) if len(text.encode()) > room]  # A token has at least one byte.
    try:
        full = await find_unchanged(long, lambda text: text + _PROBE)
        # A model that ignores the sentence wherever it stands has shown nothing about its window.
        is_cut = bool(full) and not await find_unchanged(full[:1], lambda text: _PROBE + text)
    except ProviderError as error:
        if isinstance(error, ContextOverflowError) or error.status in _TOO_LONG_STATUSES:
            return  # This server rejects what is too long, so the texts that it accepted are whole.
        raise
    if is_cut:
        raise ContextOverflowError(
            f"A text of {len(texts[full[0]]):,} characters fills the window of {request.battery}:{request.model}, "
            f"which drops whatever does not fit. {_ADVICE}"
        )


def _select_texts(body: Json, indexes: list[int]) -> Json:
    """Return `body` with only the items at `indexes` in its list of texts, if it has such a list."""
    return {
        name: [value[index] for index in indexes]
        if isinstance(value, list) and any(find_texts(value, _TEXT_FIELDS, name))
        else value
        for name, value in body.items()
    }


def _replace_texts(value: Any, change: Callable[[str], str], name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _replace_texts(item, change, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_texts(item, change, name) for item in value]
    return change(value) if isinstance(value, str) and name in _TEXT_FIELDS else value


def _is_same(first: Sequence[float], second: Sequence[float]) -> bool:
    try:
        return math.dist(first, second) <= _SAME_VECTOR * math.hypot(*first)
    except (TypeError, ValueError, OverflowError):
        raise ProviderError("The model returned vectors that are not lists of numbers of one length.") from None
