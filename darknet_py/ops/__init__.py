"""The arithmetic of the plain path, on one image at a time."""

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]  # (channels, height, width), or (values,) for a flat vector
Tensor = NDArray[np.float32]


def as_image(shape: Shape) -> tuple[int, int, int]:
    channels, height, width = (*shape, 1, 1)[:3]
    return channels, height, width
