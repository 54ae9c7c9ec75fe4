"""What a picture's file declares, so that a huge one is refused before it is decoded."""

import mmap
import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

# Without these limits, a file of nothing but empty segments or chunks would take seconds to search.
_MOST_JPEG_SEGMENTS = 10_000
_MOST_CHUNKS = 100_000  # of a PNG or a WebP

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_PROGRESSIVE_FRAMES = {0xC2, 0xC6, 0xCA, 0xCE}
_JPEG_BARE_MARKERS = {0x01, *range(0xD0, 0xDA)}  # those with no length after them
_JPEG_SCAN, _JPEG_APP1 = 0xDA, 0xE1

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 4, 6: 4}  # by colour type; OpenCV gives grey with alpha as BGRA
_PNG_COMPRESSED_CHUNKS = b"zTXt", b"iTXt", b"iCCP"
_LIBPNG_CHUNK_BYTES = 8_000_000  # libpng inflates up to this much of each chunk, and keeps 1000 chunks.
_MOST_INFLATED_BYTES = 4 * _LIBPNG_CHUNK_BYTES
_DEFLATE_RATIO = 1032  # at best

_PNM = re.compile(rb"P([1-6])" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,12})" * 2 + rb"\D")

# These are TIFF's tags.
_WIDTH = 256
_HEIGHT = 257
_BITS = 258
_PHOTOMETRIC = 262
_ORIENTATION = 274
_SAMPLES = 277
_ROWS_PER_STRIP = 278
_TILE_WIDTH = 322
_TILE_HEIGHT = 323

_TIFF_INTEGERS = {1: "B", 3: "H", 4: "I", 6: "B", 8: "H", 9: "I", 16: "Q", 17: "Q"}  # by type
_TIFF_LOG_LUV = 32845  # a photometric interpretation, which is decoded to floats
_BIG_TIFF = b"II+\0", b"MM\0+"  # In a BigTIFF, counts and offsets have 8 bytes.
_MOST_TIFF_ENTRIES = 0xFFFF  # as in a classic TIFF; libtiff takes fewer
# OpenCV reads no more samples for a pixel, and no more bits for a sample, than these.
_MOST_TIFF_SAMPLES = 4
_MOST_TIFF_BITS = 64
_MOST_TILE_PIXELS = 1 << 29  # OpenCV takes 2 bytes or more for each, and refuses a tile of 1 GiB

_EXIF_PREFIX = b"Exif\0\0"
# An AVIF's EXIF item has the offset of its TIFF header, then perhaps the prefix, and then that header.
_AVIF_EXIF = re.compile(rb"(?:\0\0\0\0|\0\0\0\x06Exif\0\0)(?=II\*\0|MM\0\*)")

_DAMAGED = struct.error, LookupError, OverflowError  # A BigTIFF's offset can overflow.

Data = bytes | mmap.mmap


class PictureHeader(NamedTuple):
    """The width and height are exact. The other fields are upper bounds for OpenCV's decoders."""

    width: int
    height: int
    channels: int
    sample_bytes: int = 1
    scratch_bytes: int = 0  # what the decoder holds beside the picture

    @property
    def pixels(self) -> int:
        return self.width * self.height


def declared_size(data: Data) -> tuple[int, int] | None:
    """(width, height), or None for a damaged header or a rarer format."""
    header = read_header(data)
    return None if header is None else (header.width, header.height)


def read_header(data: Data) -> PictureHeader | None:
    """None for a damaged header or a rarer format."""
    start = data[:32]
    try:
        if start.startswith(b"\xff\xd8"):
            return _jpeg(data)
        if start.startswith(b"\x89PNG"):
            return _png(data)
        if start.startswith((b"GIF87a", b"GIF89a")):
            width, height = struct.unpack_from("<HH", data, 6)
            return PictureHeader(width, height, channels=4, scratch_bytes=6 * width * height)
        if start.startswith(b"BM"):
            width, height, _, bits = struct.unpack_from("<HHHH" if data[14] == 12 else "<iiHH", data, 18)
            # A negative height means that the rows are stored from the top down.
            return PictureHeader(abs(width), abs(height), channels=4 if bits == 32 else 3)
        if start.startswith(b"RIFF") and start.startswith(b"WEBP", 8):
            return _webp(start)
        if start.startswith((b"II*\0", b"MM\0*", *_BIG_TIFF)):
            return _tiff(data)
    except _DAMAGED:
        return None
    return _pnm(data)


def without_excess_text(data: bytes) -> bytes:
    """Remove most of a PNG's compressed text, which could take gigabytes. Other files are unchanged."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept = bytearray()
    start = 0
    inflated = 0
    for kind, at, length in _png_chunks(data):
        inflated += _inflated_bytes(kind, length)
        if kind in _PNG_COMPRESSED_CHUNKS and inflated > _MOST_INFLATED_BYTES:
            kept += data[start : at - 8]
            start = at + length + 4
    return b"".join([kept, memoryview(data)[start:]]) if start else data


def exif_orientation(data: bytes) -> int:
    """The orientation tag, from 1 (upright) to 8. A TIFF gives 1, since its decoders always turn it."""
    try:
        orientation = _tiff_tags(_exif(data).removeprefix(_EXIF_PREFIX))[_ORIENTATION]
    except _DAMAGED:
        return 1
    return orientation if 1 <= orientation <= 8 else 1


def _exif(data: bytes) -> bytes:
    """The EXIF block of a JPEG, PNG, WebP or AVIF, which is laid out as a TIFF file."""
    if data.startswith(b"\xff\xd8"):
        for marker, at in _jpeg_segments(data):
            if marker == _JPEG_APP1 and data.startswith(_EXIF_PREFIX, at + 2):
                return data[at + 2 : at + struct.unpack_from(">H", data, at)[0]]
    elif data.startswith((b"\x89PNG", b"RIFF")):
        chunks = _webp_chunks(data) if data.startswith(b"RIFF") else _png_chunks(data)
        for kind, at, length in islice(chunks, _MOST_CHUNKS):
            if kind in (b"eXIf", b"EXIF"):
                return data[at : at + length]
    elif data.startswith(b"ftyp", 4) and (found := _AVIF_EXIF.search(data)):
        return data[found.end() :]
    return b""


def _jpeg_segments(data: Data) -> Iterator[tuple[int, int]]:
    """Yield each marker and the offset after it, up to the first scan."""
    at = 2
    for _ in range(_MOST_JPEG_SEGMENTS):
        if not (found := _JPEG_MARKER.search(data, at)):
            return
        at = found.end()
        marker = data[at - 1]
        yield marker, at
        if marker == _JPEG_SCAN:
            return
        if marker not in _JPEG_BARE_MARKERS:
            at += struct.unpack_from(">H", data, at)[0]


def _jpeg(data: Data) -> PictureHeader | None:
    segments = _jpeg_segments(data)
    frame = next(((marker, at) for marker, at in segments if marker in _JPEG_FRAMES), None)
    if frame is None:
        return None
    kind, at = frame
    height, width, components = struct.unpack_from(">HHB", data, at + 3)
    in_first_scan = next((data[scan + 2] for marker, scan in segments if marker == _JPEG_SCAN), 0)
    if kind not in _JPEG_PROGRESSIVE_FRAMES and in_first_scan >= components:
        return PictureHeader(width, height, channels=3)
    # With several scans, libjpeg keeps two bytes for each sample until the last.
    sampling = [divmod(data[at + 9 + 3 * number], 16) for number in range(components)]
    finest = max(across for across, _ in sampling) * max(down for _, down in sampling)
    samples = width * height * sum(across * down for across, down in sampling) // max(finest, 1)
    return PictureHeader(width, height, channels=3, scratch_bytes=2 * samples)


def _png_chunks(data: Data) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's kind, and the offset and length of its contents."""
    at = 8
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IEND":
            return
        yield kind, at + 8, length
        at += length + 12


def _inflated_bytes(kind: bytes, length: int) -> int:
    """The most that a chunk of text, or a colour profile, can grow to."""
    return min(_DEFLATE_RATIO * length, _LIBPNG_CHUNK_BYTES) if kind in _PNG_COMPRESSED_CHUNKS else 0


def _png(data: Data) -> PictureHeader:
    width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
    chunks = list(islice(_png_chunks(data), _MOST_CHUNKS))
    kinds = {kind for kind, _, _ in chunks}
    if len(chunks) == _MOST_CHUNKS:  # The chunks that were not read may be of any kind.
        kinds |= {b"tRNS", b"acTL"}
    channels = 4 if b"tRNS" in kinds else _PNG_CHANNELS[colour_type]
    sample_bytes = 2 if bits == 16 else 1
    inflated = sum(_inflated_bytes(kind, length) for kind, _, length in chunks)
    scratch = 2 * min(inflated, _MOST_INFLATED_BYTES)  # libpng copies each
    if b"acTL" in kinds:  # an animation's first frame is composed from several canvases
        scratch += 4 * width * height * channels * sample_bytes
    return PictureHeader(width, height, channels, sample_bytes, scratch)


def _webp_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's kind, and the offset and length of its contents."""
    at = 12
    while at + 8 <= len(data):
        kind, length = struct.unpack_from("<4sI", data, at)
        yield kind, at + 8, length
        at += 8 + length + length % 2


def _webp(start: bytes) -> PictureHeader | None:
    if start.startswith(b"VP8X", 12):
        width, height = (int.from_bytes(start[at : at + 3], "little") + 1 for at in (24, 27))
        is_animated = start[20] & 2
        return PictureHeader(
            width, height, channels=4, scratch_bytes=(13 if is_animated else 5) * width * height
        )
    if start.startswith(b"VP8L", 12):
        (bits,) = struct.unpack_from("<I", start, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        return PictureHeader(width, height, channels=4, scratch_bytes=4 * width * height)
    if start.startswith(b"VP8 ", 12):
        width, height = struct.unpack_from("<HH", start, 26)
        return PictureHeader(width & 0x3FFF, height & 0x3FFF, channels=3)
    return None


def _tiff_tags(data: Data) -> dict[int, int]:
    """The first value of each tag that holds integers, in the first directory."""
    order = "<" if data[:2] == b"II" else ">"
    layouts = ("Q", "Q", "HHQQ") if data[:4] in _BIG_TIFF else ("I", "H", "HHII")
    offset, length, entry = (struct.Struct(order + layout) for layout in layouts)
    (directory,) = offset.unpack_from(data, offset.size)
    (entries,) = length.unpack_from(data, directory)
    tags: dict[int, int] = {}
    for number in range(min(entries, _MOST_TIFF_ENTRIES)):
        at = directory + length.size + number * entry.size
        tag, kind, count, place = entry.unpack_from(data, at)
        if kind in _TIFF_INTEGERS and tag not in tags:  # libtiff uses the first of two equal tags.
            value = struct.Struct(order + _TIFF_INTEGERS[kind])
            if count * value.size <= offset.size:
                place = at + entry.size - offset.size
            if place + value.size <= len(data):
                (tags[tag],) = value.unpack_from(data, place)
    return tags


def _tiff(data: Data) -> PictureHeader | None:
    tags = _tiff_tags(data)
    width, height = tags[_WIDTH], tags[_HEIGHT]
    channels = max(tags.get(_SAMPLES, 1), 3)  # A single sample may be an index into a palette.
    bits = 32 if tags.get(_PHOTOMETRIC) == _TIFF_LOG_LUV else tags.get(_BITS, 1)
    sample_bytes = (bits + 7) // 8
    # A strip or tile is held as it is stored, unpacked, and as RGBA. A tile may be larger than the picture.
    rows = tags.get(_TILE_HEIGHT) or min(tags.get(_ROWS_PER_STRIP) or height, height)
    tile = (tags.get(_TILE_WIDTH) or width) * rows
    is_tile_too_large = _TILE_WIDTH in tags and tile >= _MOST_TILE_PIXELS
    if channels > _MOST_TIFF_SAMPLES or bits > _MOST_TIFF_BITS or is_tile_too_large:
        return None
    return PictureHeader(
        width, height, channels, sample_bytes, scratch_bytes=tile * (2 * channels * sample_bytes + 4)
    )


def _pnm(data: Data) -> PictureHeader | None:
    if not (match := _PNM.match(data, 0, 4096)):
        return None
    kind, width, height = map(int, match.groups())
    return PictureHeader(
        width, height, channels=3 if kind in (3, 6) else 1, sample_bytes=1 if kind in (1, 4) else 2
    )
