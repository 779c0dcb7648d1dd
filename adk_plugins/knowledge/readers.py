"""Turns a document into sections, each of which lies under one heading or on one page.

The libraries of the extra `knowledge` do the parsing, and are imported on first use. Nothing that a document refers to
is fetched.
"""

import io
import re
from collections.abc import Callable
from typing import NamedTuple

from adk_core import PluginError
from adk_core.battery import decode_text

FILE_BYTES = 64 * 2**20
TEXT_CHARACTERS = 16_000_000
_CHEAP_MARKDOWN_BYTES = 128 * 2**10
_HEADING_CHARACTERS = 100
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(\w+:.*?)\n---[ \t]*\n", re.DOTALL)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----[^-]{100}|PuTTY-User-Key-File-\d:")
_XML_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
_NOT_CONTENT = "script, style, template, nav, svg, head, [role=navigation], [role=search], a.headerlink"


class DocumentError(ValueError):
    """A document cannot be read. The message is worded to follow the document's name."""


class Section(NamedTuple):
    place: str  # such as "Refunds > By card" or "page 3"
    text: str
    headings: str = ""  # searched together with the text


class Document(NamedTuple):
    sections: list[Section]
    problem: str | None = None  # why a part of it has no text


def is_cheap_to_parse(size: int, suffix: str) -> bool:
    """Return whether a file of `size` bytes with this suffix is parsed quickly, whatever it holds."""
    reader = READERS.get(suffix.lower(), _read_text)
    return reader is _read_text or (reader is _read_markdown and size <= _CHEAP_MARKDOWN_BYTES)


def read_document(data: bytes, suffix: str) -> Document:
    """Parse a file with this suffix, or as plain text if it is unknown. Raise `DocumentError` if that fails."""
    try:
        document = READERS.get(suffix.lower(), _read_text)(data)
    except ImportError as error:
        raise PluginError(
            f"Reading {suffix} files needs {error.name}. Install adk-core with the extra 'knowledge': "
            'pip install ".[knowledge]" in its source folder.'
        ) from error
    except (DocumentError, MemoryError):
        raise
    except Exception as error:  # Parsers raise errors of any class for a damaged file.
        raise DocumentError(f"cannot be read: {type(error).__name__}: {error!s:.200}") from error
    if any(_PRIVATE_KEY.search(section.text) for section in document.sections):
        raise DocumentError("holds a private key")
    return document


def _check_length(length: int) -> None:
    if length > TEXT_CHARACTERS:
        raise DocumentError(f"is over the limit of {TEXT_CHARACTERS:,} characters of text")


def _decode(data: bytes, charset: str | None = None) -> str:
    try:
        text = decode_text(data, charset)
    except ValueError as error:
        raise DocumentError(f"{error}. Save it as UTF-8") from None
    _check_length(len(text))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_text(data: bytes) -> Document:
    return Document([Section("", _decode(data))])


def _read_markdown(data: bytes) -> Document:
    return _split_at_headings(_FRONT_MATTER.sub(r"\1\n\n", _decode(data)))


def _split_at_headings(markdown: str) -> Document:
    from markdown_it import MarkdownIt

    parser = MarkdownIt()
    tokens = MarkdownIt().disable("inline").parse(markdown)
    lines = markdown.split("\n")
    sections = []
    titles: dict[int, str] = {}  # by level
    start = 0

    def end_section(end: int, next_level: int) -> None:
        place = " > ".join(filter(None, titles.values()))
        text = "\n".join(lines[start:end])
        if titles and not text.strip() and next_level <= max(titles):  # No later section carries this heading.
            text = titles[max(titles)]
        sections.append(Section(place, text, place))

    for index, token in enumerate(tokens):
        if token.type != "heading_open" or token.level or not token.map:
            continue
        spans = parser.parseInline(tokens[index + 1].content)[0].children or ()
        title = " ".join("".join(span.content or " " * span.type.endswith("break") for span in spans).split())
        if len(title) > _HEADING_CHARACTERS:  # This is rather a paragraph, so it stays in the text.
            continue
        level = int(token.tag[1])
        end_section(token.map[0], level)
        titles = {outer: text for outer, text in titles.items() if outer < level} | {level: title}
        start = token.map[1]
    end_section(len(lines), 0)
    return Document(sections)


def _read_html(data: bytes) -> Document:
    import lxml  # noqa: F401
    from bs4 import BeautifulSoup
    from bs4.dammit import EncodingDetector
    from markdownify import MarkdownConverter

    text = _decode(data, EncodingDetector.find_declared_encoding(data, is_html=True))
    page = BeautifulSoup(f"<!DOCTYPE html>{_XML_DECLARATION.sub('', text)}", "lxml")  # XHTML is read as HTML too.
    for element in page.select(_NOT_CONTENT):
        element.extract()
    for link in page.select("a:not([href^='http'])"):  # A relative address means nothing outside the page.
        link.unwrap()
    converter = MarkdownConverter(heading_style="atx", strip=["img"], escape_asterisks=False, escape_underscores=False)
    _check_length(len(markdown := converter.convert_soup(page)))
    document = _split_at_headings(markdown)
    if not any(section.text.strip() for section in document.sections):
        raise DocumentError("has no text. If scripts fill the page in, save it from a browser")
    return document


def _read_pdf(data: bytes) -> Document:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise DocumentError("is protected by a password")
    sections = []
    scanned = []
    length = 0
    for number, page in enumerate(reader.pages, 1):
        text = page.extract_text()
        _check_length(length := length + len(text))
        if text.strip():
            sections.append(Section(f"page {number}", text))
        elif len(page.images):
            scanned.append(number)
    remedy = "It is probably a scan: add a text layer with an OCR program"
    if not sections:
        raise DocumentError(f"has only images and no text. {remedy}" if scanned else "has no text on any page")
    if not scanned:
        return Document(sections)
    pages = ", ".join(map(str, scanned[:10])) + (f" and {len(scanned) - 10} more" if len(scanned) > 10 else "")
    return Document(sections, f"has only images and no text on page {pages}. {remedy}")


# Markdown's underlined headings are also the usual ones of reStructuredText.
READERS: dict[str, Callable[[bytes], Document]] = {
    **dict.fromkeys((".txt", ".text"), _read_text),
    **dict.fromkeys((".md", ".markdown", ".mdx", ".rst"), _read_markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    ".pdf": _read_pdf,
}
