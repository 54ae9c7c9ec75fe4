"""Small files that decode to large pictures, in each format and depth that the server takes. Needs Pillow."""

import io
import struct
import zlib
from functools import partial

import cv2
import numpy as np
from PIL import ExifTags, Image


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


def by_pillow(kind, mode, side, animated=False, **settings):
    image = Image.new("RGBA", (side, side), (200, 100, 50, 128)).convert(mode)
    if animated:
        settings |= {"save_all": True, "append_images": [Image.new(mode, image.size)]}
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def by_opencv(suffix, dtype, channels, side, settings=()):
    return cv2.imencode(suffix, np.full((side, side, channels), 30_000, dtype), settings)[1].tobytes()


def png_chunk(kind, contents):
    return struct.pack(">I", len(contents)) + kind + contents + struct.pack(">I", zlib.crc32(kind + contents))


def png_with_text(side):
    """One pixel, and as many bytes of compressed text as a colour picture of that side would have."""
    text = png_chunk(b"zTXt", b"note\0\0" + zlib.compress(b"a" * 1_000_000))
    data = by_pillow("PNG", "RGB", 1)
    return data[:33] + text * (3 * side * side // 1_000_000) + data[33:]


def deep_animated_png(side):
    data = by_opencv(".png", np.uint16, 4, side)
    frame = png_chunk(b"fcTL", struct.pack(">5I2H2B", 0, side, side, 0, 0, 1, 1, 2, 0))
    return data[:33] + png_chunk(b"acTL", struct.pack(">II", 2, 0)) + frame + data[33:]


def tiff_with_large_tile(side):
    """16 pixels across, in one tile of that side."""
    side = -(-side // 16) * 16
    tile = zlib.compress(bytes(3 * side * side))
    tags = {256: 16, 257: 16, 258: 8, 259: 8, 262: 2, 277: 3, 322: side, 323: side, 324: 8, 325: len(tile)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (
        b"II*\0" + struct.pack("<I", 8 + len(tile)) + tile + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


DEFLATED = cv2.IMWRITE_TIFF_COMPRESSION, 8
ONE_STRIP = cv2.IMWRITE_TIFF_ROWSPERSTRIP, 1 << 16

# Each makes a file, given the side of its picture.
PICTURE_FILES = {
    "JPEG, turned": partial(by_pillow, "JPEG", "RGB", exif=turned()),
    "JPEG, progressive": partial(by_pillow, "JPEG", "RGB", progressive=True, subsampling=0),
    "JPEG, progressive CMYK": partial(by_pillow, "JPEG", "CMYK", progressive=True),
    "PNG, 1 bit": partial(by_pillow, "PNG", "1"),
    "PNG": partial(by_pillow, "PNG", "RGB"),
    "PNG, alpha": partial(by_pillow, "PNG", "RGBA"),
    "PNG, transparent palette": partial(by_pillow, "PNG", "P"),
    "PNG, alpha, turned": partial(by_pillow, "PNG", "RGBA", exif=turned()),
    "PNG, 16-bit grey": partial(by_opencv, ".png", np.uint16, 1),
    "PNG, 16 bits": partial(by_opencv, ".png", np.uint16, 3),
    "PNG, 16-bit alpha": partial(by_opencv, ".png", np.uint16, 4),
    "PNG, 16-bit alpha, animated": deep_animated_png,
    "PNG, compressed text": png_with_text,
    "WebP": partial(by_pillow, "WEBP", "RGB", method=0),
    "WebP, lossless": partial(by_pillow, "WEBP", "RGBA", method=0, lossless=True),
    "WebP, animated, turned": partial(by_pillow, "WEBP", "RGBA", method=0, animated=True, exif=turned()),
    "GIF, animated": partial(by_pillow, "GIF", "P", animated=True),
    "BMP, 1 bit": partial(by_pillow, "BMP", "1"),
    "PBM": partial(by_pillow, "PPM", "1"),
    "PPM, 16 bits": partial(by_opencv, ".ppm", np.uint16, 3),
    "TIFF, alpha": partial(by_pillow, "TIFF", "RGBA", compression="tiff_deflate"),
    "TIFF, 16-bit alpha, one strip": partial(by_opencv, ".tif", np.uint16, 4, settings=DEFLATED + ONE_STRIP),
    "TIFF, floats": partial(by_opencv, ".tif", np.float32, 4, settings=DEFLATED),
    "TIFF, large tile": tiff_with_large_tile,
}
