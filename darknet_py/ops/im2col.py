"""Convolution as Darknet computes it: patches laid out as columns, then one matrix product."""

import numpy as np

from ..timing import span
from ..window import Window
from . import Tensor
from .gemm import Gemm, multiply

MAX_WORKSPACE_VALUES = 1 << 28  # a larger matrix of patches is built in bands of rows


def im2col(image: Tensor, window: Window, border: float = 0.0) -> Tensor:
    """[channels, height, width] -> [channels * size * size, positions]"""
    if window.is_pointwise and window.output_size == image.shape[1:]:
        return image.reshape(len(image), -1)
    with span("im2col"):
        columns = np.full((len(image), window.size, window.size, *window.output_size), border, np.float32)
        down, across = window.taps
        for dy, out_rows, rows in down:
            for dx, out_columns, in_columns in across:
                columns[:, dy, dx, out_rows, out_columns] = image[:, rows, in_columns]
        return columns.reshape(-1, window.positions)


def col2im(columns: Tensor, window: Window) -> Tensor:
    """The transpose of im2col: each patch is added back where it would have come from."""
    with span("col2im"):
        patches = columns.reshape(-1, window.size, window.size, *window.output_size)
        image = np.zeros((len(patches), *window.input_size), np.float32)
        down, across = window.taps
        for dy, out_rows, rows in down:
            for dx, out_columns, in_columns in across:
                image[:, rows, in_columns] += patches[:, dy, dx, out_rows, out_columns]
        return image


def convolve(image: Tensor, weights: Tensor, window: Window, gemm: Gemm, border: float = 0.0) -> Tensor:
    """`weights` is [filters, channels / groups, size, size], which implies the number of groups."""
    groups = len(image) // weights.shape[1]
    height, width = window.output_size
    band_rows = max(1, MAX_WORKSPACE_VALUES // (len(image) * window.size**2 * width))
    if band_rows < height:
        bands = (window.band(top, min(band_rows, height - top)) for top in range(0, height, band_rows))
        return np.concatenate([convolve(image, weights, band, gemm, border) for band in bands], axis=1)

    filters = weights.reshape(groups, len(weights) // groups, -1)
    columns = im2col(image, window, border).reshape(groups, -1, window.positions)
    output = np.empty((groups, len(weights) // groups, window.positions), np.float32)
    filters, columns = np.ascontiguousarray(filters), np.ascontiguousarray(columns)
    with span("gemm"):  # one span for all the groups, since a depthwise product is quicker than a span
        for group in range(groups):
            gemm(filters[group], columns[group], output[group])
    return output.reshape(-1, height, width)


def convolve_transposed(image: Tensor, weights: Tensor, window: Window, gemm: Gemm) -> Tensor:
    """`weights` is [channels, filters, size, size], and the window slides over the output."""
    return col2im(multiply(gemm, weights.reshape(len(image), -1).T, image.reshape(len(image), -1)), window)
