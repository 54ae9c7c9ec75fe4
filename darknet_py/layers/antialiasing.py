"""AlexeyAB's `antialiasing`: a layer runs at stride 1, and a fixed blur then takes its stride."""

from typing import NamedTuple

import numpy as np

from ..formats.cfg import Section
from ..graph import Constant, FilterBank, Node
from ..ops import Shape, Tensor
from ..ops.gemm import Gemm
from ..ops.im2col import convolve
from ..window import Window
from .base import MAX_STEP, Layer, shape_cell


def read_strides(section: Section) -> tuple[int, int]:
    """Read the strides, as (down, across)."""
    stride = section.integer("stride", 1, high=MAX_STEP)
    down, across = (section.integer(key, stride, high=MAX_STEP) for key in ("stride_y", "stride_x"))
    return down, across


class Blur(NamedTuple):
    input_shape: Shape
    window: Window

    @classmethod
    def after(cls, layer: Layer, strides: tuple[int, int]) -> "Blur":
        """The blur that follows a layer whose output shape, so far, is the one at stride 1."""
        size, padding = (2, 0) if layer.section.integer("antialiasing", 0, low=0) == 2 else (3, 2)
        window = Window.over(layer.output_shape, size, strides, padding)
        if min(window.output_size) < 1:
            raise layer.size_fault("has too small an output to blur")
        return cls(layer.output_shape, window)

    @property
    def output_shape(self) -> Shape:
        return self.input_shape[0], *self.window.output_size

    @property
    def weights(self) -> Tensor:
        """The blur as the weights of a depthwise convolution."""
        taps = np.array([1, 2, 1] if self.window.size == 3 else [1, 1], np.float32)
        return np.tile(np.outer(taps, taps) / taps.sum() ** 2, (self.input_shape[0], 1, 1, 1))

    def __call__(self, x: Tensor, gemm: Gemm) -> Tensor:
        return convolve(x, self.weights, self.window, gemm)

    def graph(self, x: Node) -> Node:
        return x.convolve(FilterBank(Constant.of(self.weights)), self.window)

    def row(self) -> str:
        channels = self.input_shape[0]
        size = self.window.size
        flops = 2 * channels * size * size * self.window.positions
        return (
            f"conv  {channels:5d}/{channels:4d} {size:2d} x{size:2d}/{self.window.columns.stride:2d}   "
            f"{shape_cell(self.input_shape)} -> {shape_cell(self.output_shape)} {flops / 1e9:5.3f} BF"
        )
