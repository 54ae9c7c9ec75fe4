"""Reading and writing pictures.

A picture is a contiguous uint8 array, [height, width, channels], and is grey, BGR or BGRA.
"""

import os
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from ..formats.files import PathLike, atomic_write, locate, wrap_os_errors
from ..timing import span
from .headers import declared_size

MAX_PIXELS = 1 << 28  # 16384 x 16384
MAX_FILE_BYTES = 1 << 30
JPEG_QUALITY = 90

Picture: TypeAlias = NDArray[np.uint8]


class PILImage(Protocol):
    def getexif(self) -> Any: ...


Source: TypeAlias = PathLike | NDArray[Any] | PILImage

_CONVERSIONS = {
    (1, 3): cv2.COLOR_GRAY2BGR,
    (1, 4): cv2.COLOR_GRAY2BGRA,
    (3, 1): cv2.COLOR_BGR2GRAY,
    (3, 4): cv2.COLOR_BGR2BGRA,
    (4, 1): cv2.COLOR_BGRA2GRAY,
    (4, 3): cv2.COLOR_BGRA2BGR,
}


def path_of(source: Source) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def as_picture(source: Source, channels: int = 3) -> Picture:
    """The picture in a file, an OpenCV array or a PIL image. An array that needs no change is not copied."""
    if channels not in (1, 3, 4):
        raise DarknetError(f"this network takes {channels} channels, but a picture has 1, 3 or 4")
    if isinstance(source, str | os.PathLike):
        return _read(source, channels)
    if not isinstance(source, np.ndarray):
        if not hasattr(source, "getexif"):
            raise DarknetError(f"expected a path, a uint8 array or a PIL image, not {type(source).__name__}")
        source = _from_pil(source)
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


def _read(path: PathLike, channels: int) -> Picture:
    with span("load_image"):
        with wrap_os_errors(path), open(locate(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = file.read(size or MAX_FILE_BYTES + 1) if size <= MAX_FILE_BYTES else b""
        if max(size, len(data)) > MAX_FILE_BYTES:
            raise DarknetError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for a picture")
        _check_size(path, *declared_size(data) or (0, 0))
        picture = _decode(path, data, cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR)
        if channels == 4:
            return _with_alpha(picture, _decode(path, data, cv2.IMREAD_UNCHANGED))
        return as_picture(picture, channels)


def _decode(path: PathLike, data: bytes, mode: int) -> NDArray[Any]:
    try:
        decoded = cv2.imdecode(np.frombuffer(data, np.uint8), mode)
    except cv2.error:
        decoded = None
    if decoded is None:
        fault = "it is damaged, cut short, or not a picture" if data else "the file is empty"
        raise DarknetError(f"cannot decode {path}: {fault}")
    _check_size(path, decoded.shape[1], decoded.shape[0])
    return decoded


def _with_alpha(upright: Picture, stored: NDArray[Any]) -> Picture:
    """OpenCV gives either the alpha channel or the EXIF rotation, so find the turn that joins the two."""
    if stored.ndim < 3 or stored.shape[2] != 4:
        return as_picture(upright, 4)
    if stored.dtype != np.uint8:
        stored = cv2.convertScaleAbs(stored, alpha=1 / 257 if stored.dtype == np.uint16 else 255)
    turns = [np.rot90(side, quarters) for side in (stored, stored[::-1]) for quarters in range(4)]
    fitting = [turn for turn in turns if turn.shape[:2] == upright.shape[:2]]
    best = min(fitting, key=lambda turn: cv2.norm(np.ascontiguousarray(turn[..., :3]), upright, cv2.NORM_L1))
    return np.ascontiguousarray(best)


def _from_pil(image: Any) -> NDArray[Any]:
    from PIL import ImageOps

    _check_size("the PIL image", *image.size)
    with wrap_os_errors("the PIL image"):
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        return (np.asarray(image) >> 8).astype(np.uint8)
    return cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)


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


def save_picture(path: PathLike, picture: Picture) -> None:
    """Write the picture whole, or not at all."""
    with span("save_image"):
        try:
            data = encode(picture, Path(path).suffix)
        except DarknetError as error:
            raise DarknetError(f"cannot write {path}: {error}") from None
        with atomic_write(path) as temporary:
            temporary.write_bytes(data)
