"""A picture's size as its header declares it, so that a huge one is refused before it is decoded."""

import mmap
import re
import struct

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_BARE_MARKERS = {0x01, *range(0xD0, 0xDA)}  # those with no length after them
_MOST_JPEG_SEGMENTS = 10_000  # before the frame; a file of nothing else would take seconds to search
_PNM = re.compile(rb"P[1-6](?:\s|#[^\n]*\n)+(\d{1,12})(?:\s|#[^\n]*\n)+(\d{1,12})")
_TIFF_WIDTH, _TIFF_HEIGHT = 256, 257
_TIFF_TYPES = {3: "H", 4: "I"}

Data = bytes | mmap.mmap


def declared_size(data: Data) -> tuple[int, int] | None:
    """(width, height), or None for a damaged header or a rarer format."""
    start = data[:32]
    try:
        if start.startswith(b"\xff\xd8"):
            return _jpeg(data)
        if start.startswith(b"\x89PNG"):
            return struct.unpack_from(">II", data, 16)
        if start.startswith(b"GIF8"):
            return struct.unpack_from("<HH", data, 6)
        if start.startswith(b"BM"):
            width, height = struct.unpack_from("<HH" if data[14] == 12 else "<ii", data, 18)
            return width, abs(height)  # negative when the rows run top down
        if start.startswith(b"WEBP", 8):
            return _webp(start)
        if start.startswith((b"II*\0", b"MM\0*")):
            return _tiff(data)
    except (struct.error, LookupError):
        return None
    match = _PNM.match(data, 0, 4096)
    return (int(match[1]), int(match[2])) if match else None


def _jpeg(data: Data) -> tuple[int, int] | None:
    at = 2
    for _ in range(_MOST_JPEG_SEGMENTS):
        if not (marker := _JPEG_MARKER.search(data, at)):
            break
        at = marker.end()
        if data[at - 1] in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 3)
            return width, height
        if data[at - 1] not in _JPEG_BARE_MARKERS:
            at += struct.unpack_from(">H", data, at)[0]
    return None


def _webp(data: bytes) -> tuple[int, int]:
    if data.startswith(b"VP8X", 12):
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data.startswith(b"VP8L", 12):
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _tiff(data: Data) -> tuple[int, int]:
    order = "<" if data[:2] == b"II" else ">"
    (directory,) = struct.unpack_from(order + "I", data, 4)
    (count,) = struct.unpack_from(order + "H", data, directory)
    values: dict[int, int] = {}
    for at in range(directory + 2, directory + 2 + 12 * count, 12):
        tag, kind = struct.unpack_from(order + "HH", data, at)
        if tag in (_TIFF_WIDTH, _TIFF_HEIGHT) and tag not in values:  # libtiff obeys the first
            (values[tag],) = struct.unpack_from(order + _TIFF_TYPES[kind], data, at + 8)
    return values[_TIFF_WIDTH], values[_TIFF_HEIGHT]
