"""Bilinear resizing with half-pixel centres and no antialiasing: PyTorch's `align_corners=False`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import Tensor


class LinearInterpolation(NamedTuple):
    """Along one axis, output i is input `low[i]` moved `fraction[i]` of the way to input `high[i]`."""

    low: NDArray[np.intp]
    high: NDArray[np.intp]
    fraction: Tensor

    @classmethod
    def between(cls, inputs: int, outputs: int) -> "LinearInterpolation":
        centres = np.clip((np.arange(outputs) + 0.5) * (inputs / outputs) - 0.5, 0, inputs - 1)
        low = centres.astype(np.intp)
        return cls(low, np.minimum(low + 1, inputs - 1), (centres - low).astype(np.float32))

    def apply(self, x: Tensor, axis: int) -> Tensor:
        fraction = self.fraction.reshape(-1, *[1] * (x.ndim - 1 - axis))
        return x.take(self.low, axis) * (1 - fraction) + x.take(self.high, axis) * fraction


def resize_bilinear(image: Tensor, height: int, width: int) -> Tensor:
    """`image` is [channels, height, width]."""
    rows = LinearInterpolation.between(image.shape[1], height).apply(image, 1)
    return LinearInterpolation.between(image.shape[2], width).apply(rows, 2)
