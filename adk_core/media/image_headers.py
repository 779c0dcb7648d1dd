"""Reads the size of a PNG, JPEG, GIF or WebP image and checks that its file is complete, without decoding any pixel."""

import struct
import zlib
from collections.abc import Callable

Size = tuple[int, int]  # width and height

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN = 0xDA


def _png(data: bytes) -> Size | None:
    if not data.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
        return None
    view = memoryview(data)
    has_pixels = False
    at = 8
    while True:
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IEND":
            return struct.unpack_from(">II", data, 16) if has_pixels else None
        end = at + 8 + length
        is_critical = kind[:1].isupper()  # Decoders ignore damage to the other chunks.
        if not kind.isalpha():
            return None
        if is_critical and struct.unpack_from(">I", data, end)[0] != zlib.crc32(view[at + 4 : end]):
            return None
        has_pixels = has_pixels or kind == b"IDAT"
        at = end + 4


def _jpeg(data: bytes) -> Size | None:
    if not data.startswith(b"\xff\xd8"):
        return None
    size = None
    at = 2
    while True:
        at = data.index(b"\xff", at)
        marker, length = struct.unpack_from(">BH", data, at + 1)
        if marker == _JPEG_SCAN:
            # Search from the scan on, because a thumbnail has its own end marker. Phones add data after the last one.
            return size if data.find(b"\xff\xd9", at) > 0 else None
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            size = width, height
        at += 1 if marker in (0x00, 0xFF) else 2 + length


def _gif(data: bytes) -> Size | None:
    if not data.startswith((b"GIF87a", b"GIF89a")):
        return None

    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    has_pixels = False
    at = 13 + palette(data[10])
    while data[at : at + 1] in (b"!", b","):
        is_frame = data[at : at + 1] == b","
        has_pixels = has_pixels or is_frame
        at += 11 + palette(data[at + 9]) if is_frame else 2
        while data[at]:
            at += 1 + data[at]
        at += 1
    return struct.unpack_from("<HH", data, 6) if has_pixels else None


def _webp(data: bytes) -> Size | None:
    container, length, form, kind = struct.unpack_from("<4sI4s4s", data)
    if (container, form) != (b"RIFF", b"WEBP") or len(data) < 8 + length:
        return None
    if kind == b"VP8X":
        return 1 + int.from_bytes(data[24:27], "little"), 1 + int.from_bytes(data[27:30], "little")
    if kind == b"VP8L":
        [bits] = struct.unpack_from("<I", data, 21)
        return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    width, height = struct.unpack_from("<HH", data, 26)
    return (width & 0x3FFF, height & 0x3FFF) if kind == b"VP8 " else None


_READERS: dict[str, Callable[[bytes], Size | None]] = {
    "image/png": _png,
    "image/jpeg": _jpeg,
    "image/gif": _gif,
    "image/webp": _webp,
}
COMMON_IMAGE_TYPES = tuple(_READERS)
"""The MIME types of PNG, JPEG, GIF and WebP, which are the `image_types` of most models."""


def image_size(data: bytes, mime_type: str) -> Size | None:
    """Return the width and height, or `None` unless `data` is a complete image of one of `COMMON_IMAGE_TYPES`."""
    try:
        size = _READERS[mime_type](data)
    except (struct.error, LookupError, ValueError):
        return None
    return size if size and all(size) else None
