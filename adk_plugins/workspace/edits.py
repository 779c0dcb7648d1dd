"""Finds the text that an edit replaces, and computes the changed file.

- `old` must fit exactly one place, unless all are asked for, as the file has it or as the model was shown it. Only if
  it fits nowhere are the additions of the tools' results removed, and trailing spaces ignored. Any other difference is
  a miss.
- A line that `old` and `new` share keeps its bytes and its line ending.
"""

import collections
import difflib
import heapq
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from adk_plugins.workspace.escapes import (
    LOOKAHEAD,
    Markers,
    Unescaper,
    as_shown,
    find_references,
    has_reference,
    mark_invalid,
)
from adk_plugins.workspace.pages import without_footer
from adk_plugins.workspace.paths import MAX_FILE_BYTES, FileError
from adk_plugins.workspace.search import without_match_labels
from adk_plugins.workspace.text import TextFile, with_lf

_LISTED_MATCHES = 6
_LISTED_CHARACTERS = 100
_MAX_REPLACEMENTS = 1000
_MAX_DIFF_WORK = 4_000_000  # pairs of equal lines, since `difflib` is quadratic in them
_NEAREST_LINES = 20
_NEAREST_CHARACTERS = 1500
_MIN_SIMILARITY = 0.25

_Span = tuple[int, int]


class AmbiguousError(FileError):
    """`old` matches several places. The message shows their lines, so that the model can choose."""

    def __init__(self, text: str, spans: Sequence[_Span]) -> None:
        lines = {text.count("\n", 0, start) + 1: _line_at(text, start) for start, _ in spans[:_LISTED_MATCHES]}
        shown = "\n".join(lines.values())
        super().__init__(
            f"Nothing was changed. `old` matches several places (lines {', '.join(map(str, lines))}):\n{shown}\n"
            "To change one, put its whole line or more in `old` and `new`. "
            "To change all, repeat the call with replace_all=true."
        )


def _line_at(text: str, position: int) -> str:
    """Return the line that contains `position`, or the part of a long line around it."""
    before = text[max(position - _LISTED_CHARACTERS, 0) : position].rpartition("\n")[2]
    return before + text[position : position + _LISTED_CHARACTERS].partition("\n")[0]


def edit(
    file: TextFile, old: str, new: str, history: Iterable[str], markers: Markers, *, replace_all: bool = False
) -> TextFile:
    """Return `file` with `new` in place of `old`. `history` has the texts that the model has read, newest first."""
    old, new = with_lf(old), with_lf(new)
    if not old and file.text:
        raise FileError("`old` is empty. To add text at the end, call write_file with append=true.")
    if old == new:
        raise FileError("`old` and `new` are the same. To add text at the end, call write_file with append=true.")
    for wanted, replacement, pattern in _readings(file.text, old, new, markers):
        spans = _find(file.text, wanted, pattern, markers, _MAX_REPLACEMENTS + 1 if replace_all else _LISTED_MATCHES)
        if len(spans) > _MAX_REPLACEMENTS or len(spans) * len(replacement) > MAX_FILE_BYTES:
            raise FileError("`old` matches too many places. Use a command such as sed.")
        if len(spans) == 1 or (spans and replace_all):
            return _replace(file, spans, wanted, replacement, Unescaper(file.text, history, markers, wanted))
        if spans:
            raise AmbiguousError(file.text, spans)
    if nearest := _find_nearest(file.text, old):
        raise FileError(f"`old` is not in the file. Copy it exactly. The nearest text is {nearest}")
    raise FileError("`old` is not in the file. Call read_file, and copy `old` from it exactly.")


def overwrite(file: TextFile, content: str, history: Iterable[str], markers: Markers) -> TextFile:
    """Return `file` with the text `content`. Its line endings are kept, unless `content` has CRLF."""
    content = without_footer(content)
    content = content.removeprefix("\ufeff") if file.mark else content
    unescaper = Unescaper(file.text, history, markers)
    if "\r\n" in content:
        text = unescaper.unescape(content, file.text)
        return file.with_text(text, ["\n"] * text.count("\n"))
    shown = as_shown(file.text, markers) if has_reference(content) else file.text
    return _replace(file, [(0, len(file.text))], shown, content, unescaper)


def append(file: TextFile, content: str, history: Iterable[str], markers: Markers) -> TextFile:
    """Return `file` with `content` after its last line."""
    separator = "\n" if file.text and content and "\n" not in (file.text[-1], content[0]) else ""
    end = len(file.text)
    return _replace(file, [(end, end)], "", separator + with_lf(content), Unescaper(file.text, history, markers))


def _readings(text: str, old: str, new: str, markers: Markers) -> Iterator[tuple[str, str, str]]:
    """Yield each way to understand the edit, the most literal first, as `old`, `new` and a pattern for `old`."""
    yield old, new, re.escape(old)
    if has_reference(old):  # The model may have reversed some of the escapes itself.
        yield old, new, re.escape(as_shown(old, None))
    forms = [text, mark_invalid(text), as_shown(text, markers), as_shown(text, None)] if has_reference(old) else [text]
    old, new = without_match_labels(without_footer(old), without_footer(new), forms)
    if not old.strip():
        return
    yield old, new, re.escape(old)
    yield old, new, _ignoring_trailing_spaces(old)
    if old.endswith("\n") and not text.endswith("\n"):  # A result does not show whether the last line has an ending.
        yield old[:-1], new.removesuffix("\n"), _ignoring_trailing_spaces(old[:-1]) + r"\Z"


def _ignoring_trailing_spaces(old: str) -> str:
    *lines, last = old.split("\n")
    pattern = "".join([re.escape(line.rstrip(" \t")) + r"[ \t]*+\n" for line in lines]) + re.escape(last)
    return r"(?<![ \t])" * pattern.startswith("[") + pattern


def _find(text: str, old: str, pattern: str, markers: Markers, limit: int) -> list[_Span]:
    """Return about the first `limit` spans of `text` that match `pattern`, as they are or as they were shown."""
    compiled = re.compile(pattern)
    spans = set(itertools.islice(_overlapping(compiled, text), limit))
    if has_reference(old):
        for shown in {mark_invalid(text), as_shown(text, markers), as_shown(text, None)} - {text}:
            escapes = [each for each in find_references(text, shown) if len(each.original) == 1]
            for span in itertools.islice(_overlapping(compiled, shown), limit):
                if not any(each.start < edge < each.end for each in escapes for edge in span):
                    start, end = (
                        at - sum(each.end - each.start - 1 for each in escapes if each.end <= at) for at in span
                    )
                    spans.add((start, end))
    return sorted(spans)


def _overlapping(pattern: re.Pattern[str], text: str) -> Iterator[_Span]:
    position = 0
    while position <= len(text) and (found := pattern.search(text, position)):
        yield found.span()
        position = found.start() + 1


def _replace(file: TextFile, spans: Sequence[_Span], old: str, new: str, unescaper: Unescaper) -> TextFile:
    """Return `file` with `new` in each of `spans`, except one that overlaps the span before it.

    `old` is the model's copy of a span, and has as many lines.
    """
    new_lines = new.split("\n")
    ranges = list(_compare(old.split("\n"), new_lines))
    all_ends = [*file.line_ends, file.usual_line_end()]
    pieces: list[str] = []
    line_ends: list[str] = []
    position = line = 0
    for start, end in spans:
        if start < position:
            continue
        first = line + file.text.count("\n", position, start)
        pieces.append(file.text[position:start])
        line_ends += all_ends[line:first]
        originals = file.text[start:end].split("\n")
        lines: list[str] = []
        for is_equal, i, i_end, j, j_end in ranges:
            if is_equal:
                lines += originals[i:i_end]
                line_ends += all_ends[first + i : first + i_end]
            elif j < j_end:
                rest = file.text[end : end + LOOKAHEAD].partition("\n")[0] if j_end == len(new_lines) else ""
                lines.append(unescaper.unescape("\n".join(new_lines[j:j_end]), "\n".join(originals[i:i_end]), rest))
                line_ends += [all_ends[first + max(min(i + offset, i_end - 1), 0)] for offset in range(j_end - j)]
        pieces.append("\n".join(lines))
        line_ends.pop()  # The last of the lines goes on after the span, and keeps the ending that it has there.
        position, line = end, first + len(originals) - 1
    return file.with_text("".join([*pieces, file.text[position:]]), [*line_ends, *file.line_ends[line:]])


def _compare(old: list[str], new: list[str]) -> Iterator[tuple[bool, int, int, int, int]]:
    """Yield whether each range of `old` equals the corresponding range of `new`, with the bounds of both."""
    head = _count_equal(old, new)
    tail = _count_equal(reversed(old[head:]), reversed(new[head:]))
    old_end, new_end = len(old) - tail, len(new) - tail
    yield True, 0, head, 0, head
    counts = collections.Counter(old[head:old_end])
    if sum(counts[line] + 1 for line in new[head:new_end]) > _MAX_DIFF_WORK or new_end - head > 5000:
        yield False, head, old_end, head, new_end
    else:
        matcher = difflib.SequenceMatcher(None, old[head:old_end], new[head:new_end])
        for tag, i, i_end, j, j_end in matcher.get_opcodes():
            yield tag == "equal", head + i, head + i_end, head + j, head + j_end
    yield True, old_end, len(old), new_end, len(new)


def _count_equal(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _find_nearest(text: str, old: str) -> str | None:
    """Return the position and the text of the lines that are most like `old`, or `None` if none is similar."""
    wanted = old.strip("\n").split("\n")[:_NEAREST_LINES]
    sample = "\n".join(wanted)[:_NEAREST_CHARACTERS]
    wanted_trigrams = _count_trigrams(sample)
    lines = text.split("\n")
    # Shared pieces of words choose a few candidates, because comparing `old` with every place would be slow.
    pieces = (
        list(dict.fromkeys(re.findall(r"\w+", sample)[:30] + re.findall(r"\w{1,4}", sample)))[:50]
        or sample.split()[:40]
    )
    totals = [0, *itertools.accumulate(sum(len(piece) for piece in pieces if piece in line) for line in lines)]
    size = min(len(wanted), len(lines))
    starts = heapq.nlargest(8, range(len(lines) - size + 1), key=lambda at: totals[at + size] - totals[at])

    def excerpt(start: int) -> str:
        whole = "\n".join(lines[start : start + size])
        anchor = max(whole.find(max(pieces, key=len, default="")), 0) if len(whole) > _NEAREST_CHARACTERS else 0
        return whole[max(anchor - len(sample), 0) :][:_NEAREST_CHARACTERS]

    def similarity(start: int) -> float:
        shared = wanted_trigrams & _count_trigrams(excerpt(start))
        return shared.total() / max(wanted_trigrams.total(), 1) - len(excerpt(start)) / 1e5  # The shorter wins a tie.

    best = max(starts, key=similarity)
    return f"at line {best + 1}:\n{excerpt(best)}" if similarity(best) >= _MIN_SIMILARITY else None


def _count_trigrams(text: str) -> collections.Counter[str]:
    """Count each run of three characters. Unlike `difflib`, comparing these is quick for repetitive text too."""
    padded = f" {' '.join(text.split())} "
    return collections.Counter(padded[at : at + 3] for at in range(len(padded) - 2))
