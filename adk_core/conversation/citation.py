"""Citations: the sources that a provider lists for a model's text, in one form for every wire."""

from collections.abc import Iterable
from types import NoneType

import attrs

from adk_core.conversation.validators import is_a
from adk_core.errors import ConversationError

_optional_text = is_a(str, NoneType)


@attrs.frozen(kw_only=True)
class Citation:
    """A source that supports `text[start:end]` of the message that has the citation. `quote` is the source's own words.

    A field that the provider did not report is `None`. Every field is untrusted, so check `url` before you link to it.
    `label` is set only by a plugin, for a passage that it gave the model and that the text itself names by this label.
    """

    url: str | None = attrs.field(default=None, validator=_optional_text)
    title: str | None = attrs.field(default=None, validator=_optional_text)
    """The title of the source."""
    quote: str | None = attrs.field(default=None, validator=_optional_text)
    file_id: str | None = attrs.field(default=None, validator=_optional_text)
    """The provider's id for the source, if that is an uploaded file."""
    start: int | None = attrs.field(default=None, validator=is_a(int, NoneType))
    """The index of the first character of the text that the source supports."""
    end: int | None = attrs.field(default=None, validator=is_a(int, NoneType))
    """The index after the last character of that text."""
    label: str | None = attrs.field(default=None, validator=_optional_text)

    def __attrs_post_init__(self) -> None:
        if self.start is None and self.end is None:
            return
        if self.start is None or self.end is None or not 0 <= self.start <= self.end:
            raise ConversationError(
                "A Citation needs both start and end, with 0 <= start <= end, or neither, "
                f"not start={self.start} and end={self.end}."
            )


def shift_citations(citations: Iterable[Citation], offset: int | None) -> list[Citation]:
    """Return the citations with their spans shifted, for a text that has moved by `offset` characters.

    A citation loses its span if `offset` is `None` or the span would start before the text.
    """
    shifted = []
    for citation in citations:
        if citation.start is None or citation.end is None:
            shifted.append(citation)
        elif offset is None or citation.start + offset < 0:
            shifted.append(attrs.evolve(citation, start=None, end=None))
        else:
            shifted.append(attrs.evolve(citation, start=citation.start + offset, end=citation.end + offset))
    return shifted
