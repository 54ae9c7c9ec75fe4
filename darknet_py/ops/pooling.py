"""Pooling over a sliding window, one axis at a time. Cells outside the image take no part."""

import numpy as np

from ..window import Window
from . import Tensor

LOWEST = float(np.finfo(np.float32).min)


def max_pool(image: Tensor, window: Window) -> Tensor:
    return _reduce(image, window, np.maximum, LOWEST)


def mean_pool(image: Tensor, window: Window) -> Tensor:
    return _reduce(image, window, np.add, 0) / _reduce(np.ones_like(image[:1]), window, np.add, 0)


def _reduce(image: Tensor, window: Window, combine: np.ufunc, identity: float) -> Tensor:
    down, across = window.taps
    by_row = np.full((len(image), window.output_size[0], image.shape[2]), identity, np.float32)
    for _, outputs, inputs in down:
        combine(by_row[:, outputs], image[:, inputs], out=by_row[:, outputs])
    pooled = np.full((len(image), *window.output_size), identity, np.float32)
    for _, outputs, inputs in across:
        combine(pooled[..., outputs], by_row[..., inputs], out=pooled[..., outputs])
    return pooled
