"""Which attachments a model reads as text."""

from adk_core.conversation import Media

_PREFIXES = ("text/", "application/json", "application/xml", "application/yaml", "application/x-yaml")
_SUFFIXES = ("+json", "+xml", "+yaml")


def text_bytes(media: Media) -> bytes | None:
    """The data of a text file; `None` for other media, and for a file that is not held as data."""
    is_text = media.mime_type.startswith(_PREFIXES) or (
        media.kind == "document" and media.mime_type.endswith(_SUFFIXES)
    )
    return media.data if is_text else None
