"""Bilinear resampling of a picture into a network's input."""

import numpy as np
from numpy.typing import NDArray

from .extension import native
from .steps import require
from .views import Floats

Taps = tuple[NDArray[np.int32], Floats]  # indices and weights, each [2, outputs]


def resample(picture: NDArray[np.uint8], rows: Taps, columns: Taps, out: Floats) -> None:
    """[height, width, BGR(A) or grey] bytes -> [RGB(A) or grey, rows, columns] from 0 to 1.

    `out` may be a rectangle inside larger planes.
    """
    picture = np.ascontiguousarray(picture)
    height, width, channels = picture.shape
    require(picture.dtype == np.uint8 and channels in (1, 3, 4), "a picture has 1, 3 or 4 bytes a pixel")
    require(out.dtype == np.float32 and out.ndim == 3 and len(out) == channels, "each channel needs a plane")
    require(out.flags.writeable and out.flags.aligned and out.size, "the planes must be writeable")
    require(out.strides[2] == 4 or out.shape[2] == 1, "the planes' rows must be dense")
    line = np.zeros(width * channels + 4, np.float32)
    native.resample(
        (picture.ctypes.data, width, channels),
        _checked(rows, height, out.shape[1]),
        _checked(columns, width, out.shape[2]),
        (out.ctypes.data, out.strides[0] // 4, out.strides[1] // 4),
        line.ctypes.data,
    )


def _checked(taps: Taps, inputs: int, outputs: int) -> tuple[int, int, int]:
    indices, weights = taps
    for array, dtype in ((indices, np.int32), (weights, np.float32)):
        require(array.dtype == dtype and array.shape == (2, outputs) and array.flags.c_contiguous, "bad taps")
    require(indices.view(np.uint32).max() < inputs, "a tap must lie inside the picture")
    return indices.ctypes.data, weights.ctypes.data, outputs
