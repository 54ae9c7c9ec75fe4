"""Reading and writing pictures.

A picture is a contiguous uint8 array, [height, width, channels], and is grey, BGR or BGRA.
"""

import logging
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, is_whole
from ..formats.files import PathLike, checked_path, locate, protect_inputs, wrap_os_errors, write_bytes
from ..timing import span
from .headers import PictureHeader, declared_size, exif_orientation, without_excess_text

log = logging.getLogger(__name__)

MAX_PIXELS = 1 << 28  # 16384 x 16384
MAX_FILE_BYTES = 1 << 30
JPEG_QUALITY = 90

Picture: TypeAlias = NDArray[np.uint8]


class PILImage(Protocol):
    def getexif(self) -> Any: ...


Encoded: TypeAlias = bytes | bytearray | memoryview  # the contents of a picture file
Source: TypeAlias = PathLike | Encoded | NDArray[Any] | PILImage

_DIM = 64  # A 16-bit picture that uses only 14 bits stays below this level in 8 bits.
_EXIF_TAGS = (b"eXIf", b"exif", b"Exif", b"EXIF")  # A file with none of these has no rotation to obey.
_BLENDED_AT_ONCE = 1 << 16  # pixels

# The EXIF orientations that need each step to become upright. The transposition comes before the flips.
TRANSPOSED = (5, 6, 7, 8)
FLIPPED_HORIZONTALLY = (2, 3, 6, 7)
FLIPPED_VERTICALLY = (3, 4, 7, 8)

_CONVERSIONS = {
    (1, 3): cv2.COLOR_GRAY2BGR,
    (1, 4): cv2.COLOR_GRAY2BGRA,
    (3, 1): cv2.COLOR_BGR2GRAY,
    (3, 4): cv2.COLOR_BGR2BGRA,
    (4, 1): cv2.COLOR_BGRA2GRAY,
    (4, 3): cv2.COLOR_BGRA2BGR,
}


def path_of(source: Source) -> str | None:
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else None


def as_picture(source: Source, channels: int = 3) -> Picture:
    """The picture in a file, its bytes, an OpenCV array or a PIL image. An array is seldom copied."""
    if not is_whole(channels, 1, 4) or channels == 2:
        raise DarknetError(f"this network takes {channels} channels, but a picture has 1, 3 or 4")
    name = path_of(source) or "the picture"
    with _wrap_opencv_errors(name):
        return _with_channels(_pixels(source, name, channels), channels)


def as_stored(data: bytes, channels: int = 3) -> Picture:
    """The picture in a file's bytes, without its EXIF rotation."""
    name = "the picture"
    with _wrap_opencv_errors(name):
        return _with_channels(_decode_file(name, data, channels, obey_exif=False), channels)


def turn_upright(picture: Picture, orientation: int) -> Picture:
    """Apply an EXIF orientation. This may overwrite `picture`."""
    if orientation in TRANSPOSED:
        picture = cv2.transpose(picture)
    if orientation in FLIPPED_HORIZONTALLY:
        cv2.flip(picture, 1, picture)
    if orientation in FLIPPED_VERTICALLY:
        cv2.flip(picture, 0, picture)
    return np.atleast_3d(picture)


@contextmanager
def _wrap_opencv_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, cv2.error) as error:
        reason = str(error).rpartition("error: ")[2].strip()
        if isinstance(error, MemoryError) or "Insufficient memory" in reason:
            raise DarknetError(f"there is not enough memory for {name}; scale it down or cut it up") from None
        raise DarknetError(f"OpenCV cannot decode {name}: {reason}") from None


def bytes_to_read(path: PathLike) -> int | None:
    """The memory that a file and its pixels will take, if its header says. A pipe is left unread."""
    if not os.path.isfile(path):
        return 0
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            size = declared_size(data)
            return None if size is None else len(data) + 3 * size[0] * size[1]
    except (OSError, ValueError):  # The error is reported later, when the file is read.
        return None


def bytes_to_decode(data: bytes, header: PictureHeader) -> int:
    """The most memory that `as_picture` takes for this file, apart from a few rows.

    The steps are those of `_decode_file`. In each, OpenCV holds scratch memory, then a copy of its result.
    """
    stored = header.pixels * header.channels * header.sample_bytes
    colour = 3 * header.pixels
    steps = [max(header.scratch_bytes, stored), colour]
    if not _is_jpeg(data) and _needs_second_pass(data, header.sample_bytes):
        steps.append(colour + max(header.scratch_bytes, colour))
        if header.channels == 4:  # `_decode_with_alpha` holds the stored picture in 8 bits, and its result.
            steps.append(colour + 2 * 4 * header.pixels)
    return len(data) + stored + max(steps)


def _pixels(source: Source, name: str, channels: int) -> NDArray[Any]:
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, str | os.PathLike | Encoded):
        with span("load_image"):
            return _decode_file(
                name, bytes(source) if isinstance(source, Encoded) else _read(source), channels
            )
    if hasattr(source, "getexif"):
        return _from_pil(source, channels)
    raise DarknetError(f"expected a path, bytes, a uint8 array or a PIL image, not {type(source).__name__}")


def _with_channels(source: NDArray[Any], channels: int) -> Picture:
    picture = source[:, :, None] if source.ndim == 2 else source
    if (
        picture.dtype != np.uint8
        or picture.ndim != 3
        or picture.shape[2] not in (1, 3, 4)
        or not picture.size
    ):
        raise DarknetError(
            "a picture must be a uint8 array of [height, width] or [height, width, 1, 3 or 4] in BGR order, "
            f"not {source.dtype} {list(source.shape)}"
        )
    _check_size("the array", picture.shape[1], picture.shape[0])
    picture = np.ascontiguousarray(picture)
    if picture.shape[2] == channels:
        return picture
    return np.atleast_3d(cv2.cvtColor(picture, _CONVERSIONS[picture.shape[2], channels]))


def _read(path: PathLike) -> bytes:
    with wrap_os_errors(path), open(locate(path), "rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        data = file.read(size or MAX_FILE_BYTES + 1) if size <= MAX_FILE_BYTES else b""
    protect_inputs(path)
    if max(size, len(data)) > MAX_FILE_BYTES:
        raise DarknetError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for a picture")
    return data


def _is_jpeg(data: bytes) -> bool:
    return data.startswith(b"\xff\xd8")


def _needs_second_pass(data: bytes, sample_bytes: int) -> bool:
    """OpenCV scales to 8 bits and obeys EXIF only when it is asked for colour."""
    return sample_bytes > 1 or any(tag in data for tag in _EXIF_TAGS)


def _decode_file(name: str, data: bytes, channels: int, obey_exif: bool = True) -> Picture:
    flags = 0 if obey_exif else cv2.IMREAD_IGNORE_ORIENTATION
    _check_size(name, *declared_size(data) or (0, 0))
    if _is_jpeg(data):
        mode = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR
        # libjpeg looks a few bytes past the last pixel, where some cameras leave out the end marker.
        return _decode(name, data + bytes(16), mode | flags)

    data = without_excess_text(data)
    picture = stored = _decode(name, data, cv2.IMREAD_UNCHANGED)
    if stored.dtype not in (np.uint8, np.uint16):
        raise _sample_type_error(name, stored.dtype)
    if _needs_second_pass(data, stored.itemsize):
        if stored.shape[2] == 4:
            orientation = _obeyed_orientation(name, data) if obey_exif else 1
            picture = turn_upright(_decode_with_alpha(name, data, stored), orientation)
        else:
            picture = _decode(name, data, cv2.IMREAD_COLOR | flags)
    if channels != 4:
        is_tiff = data.startswith((b"II", b"MM"))
        picture = _blend_over_white(picture, premultiplied=is_tiff)  # libtiff premultiplies by alpha.
    if stored.dtype != np.uint8 or data.startswith(b"P"):  # A PNM file may have any depth.
        _warn_if_dim(name, picture, stored)
    return picture


def _decode(name: str, data: bytes, mode: int) -> NDArray[Any]:
    if not data:
        raise DarknetError(f"cannot decode {name}: it is empty")
    decoded = cv2.imdecode(np.frombuffer(data, np.uint8), mode)
    if decoded is None:
        raise DarknetError(
            f"cannot decode {name}: it is cut short, not a picture, "
            "or of a format or bit depth that OpenCV does not read, such as HEIC or 12-bit JPEG"
        )
    _check_size(name, decoded.shape[1], decoded.shape[0])
    return np.atleast_3d(decoded)


def _decode_with_alpha(name: str, data: bytes, stored: NDArray[Any]) -> Picture:
    """Return the picture in 8 bits and without its EXIF rotation. OpenCV drops alpha when it converts."""
    colour = _decode(name, data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if stored.dtype != np.uint8:
        stored = cv2.convertScaleAbs(stored, alpha=255 / max(int(stored.max()), 1))
    return np.dstack([colour, stored[..., 3]])


def _obeyed_orientation(name: str, data: bytes) -> int:
    """The EXIF orientation, or 1 if OpenCV ignores the tag, as it then does for opaque pictures too.

    OpenCV 5 ignores the tag of an animation, and OpenCV 4.10 that of any WebP. It does not report this.
    """
    orientation = exif_orientation(data)
    if orientation == 1:
        return 1
    unturned = _decode(name, data, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION)
    is_obeyed = np.array_equal(turn_upright(unturned, orientation), _decode(name, data, cv2.IMREAD_GRAYSCALE))
    return orientation if is_obeyed else 1


def _blend_over_white(picture: Picture, premultiplied: bool = False) -> Picture:
    """Blend a picture over white. Most programs store black under transparent pixels."""
    if picture.shape[2] != 4:
        return picture
    alpha = picture[..., 3]
    if alpha.min() == 255 or not alpha.any():  # An alpha channel of all zeros is only padding.
        return picture
    blended = cv2.cvtColor(picture, cv2.COLOR_BGRA2BGR)
    rows = max(_BLENDED_AT_ONCE // picture.shape[1], 1)  # All at once would take 12 more bytes a pixel.
    for top in range(0, len(picture), rows):
        colour = blended[top : top + rows]
        opacity = cv2.merge([alpha[top : top + rows].copy()] * 3)
        if not premultiplied:
            cv2.multiply(colour, opacity, colour, scale=1 / 255)
        cv2.add(colour, ~opacity, colour)
    return blended


def _warn_if_dim(name: str, picture: Picture, stored: NDArray[Any]) -> None:
    """A sensor's 10 or 12 bits are often saved as 16, and nothing in the file says so."""
    if picture[..., :3].max() >= _DIM:
        return
    brightest = int(stored[..., :3].max())
    if brightest:
        message = "%s uses only %d of its %d bits, so it is nearly black; scale its values to the full range"
        log.warning(message, name, brightest.bit_length(), 8 * min(stored.itemsize, 2))


def _sample_type_error(name: str, dtype: np.dtype[Any]) -> DarknetError:
    return DarknetError(f"{name} has {dtype} samples, which have no set range; convert it to 8 or 16 bits")


def _from_pil(image: Any, channels: int) -> Picture:
    from PIL import ImageOps

    name = "the PIL image"
    _check_size(name, *image.size)
    try:
        image = ImageOps.exif_transpose(image)
        if not image.mode.startswith(("I", "F")):  # `convert` would clip the values of those modes.
            rgba = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
            picture = cv2.cvtColor(np.asarray(rgba), cv2.COLOR_RGBA2BGRA)
            return picture if channels == 4 else _blend_over_white(picture)
        stored = np.atleast_3d(np.asarray(image))
    except (OSError, ValueError) as error:
        raise DarknetError(f"cannot read {name}: {error}") from error
    if image.mode == "F" or stored.min(initial=0) < 0 or stored.max(initial=0) > 0xFFFF:
        raise _sample_type_error(name, stored.dtype)
    if image.mode == "I" and stored.max(initial=0) <= 0xFF:  # `convert("I")` does not scale 8 bits up.
        return stored.astype(np.uint8)
    picture = (stored >> 8).astype(np.uint8)
    _warn_if_dim(name, picture, stored)
    return picture


def _check_size(what: PathLike, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise DarknetError(
            f"{what} is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels; scale it down or cut it up"
        )


def can_write(suffix: str) -> bool:
    return suffix.isascii() and bool(cv2.haveImageWriter(f"picture{suffix}"))


def encode(picture: Picture, suffix: str) -> bytes:
    """The bytes of a picture file, in the format that `suffix` names."""
    if not can_write(suffix):
        raise DarknetError(f"'{suffix}' is not a picture format; end the name in .jpg or .png")
    settings = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if suffix.lower() in (".jpg", ".jpeg") else []
    try:
        done, data = cv2.imencode(suffix, picture, settings)
    except cv2.error:
        done = False
    if not done:
        raise DarknetError(f"the {suffix} format cannot hold this picture; use .png")
    return data.tobytes()


def save_picture(path: PathLike, picture: Picture, trailer: bytes = b"") -> None:
    """Write the picture whole, or not at all. Readers ignore the `trailer` after it."""
    with span("save_image"):
        try:
            data = encode(picture, checked_path(path).suffix)
        except DarknetError as error:
            raise DarknetError(f"cannot write {path}: {error}") from None
        write_bytes(path, data + trailer)
