"""The algorithms for one group of a convolution: how each packs its weights, and the steps it takes."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..window import Axis
from . import Isa
from .program import Floats
from .steps import LINEAR, Activation, Kernel, Scratch, Step, require, require_vectors
from .views import FLOAT, LINE_BYTES, Storage, View, ceil_div, round_up

LINE = LINE_BYTES // FLOAT.itemsize  # floats


class Convolution(NamedTuple):
    """target = pool(final(activation(source * weights + biases) + shortcut))"""

    source: View
    target: View
    rows: Axis = Axis()
    columns: Axis = Axis()
    activation: Activation = LINEAR
    shortcut: View | None = None
    final_slope: float = 1.0
    pooled: bool = False  # by 2x2 maxima, so that the target is half the convolution's own size
    precision: str = "f32"  # of the operands

    @property
    def taps(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def size(self) -> tuple[int, int]:
        """Height and width before pooling."""
        return self.target.height << self.pooled, self.target.width << self.pooled

    @property
    def is_pointwise(self) -> bool:
        same_pixels = self.source.shape[1:] == self.size and self.source.has_even_pixels
        return same_pixels and self.rows[:3] == self.columns[:3] == (1, 1, 0)


class Algorithm:
    isa: Isa
    kernel: ClassVar[Kernel]
    can_pool = False
    stores_bytes = False
    packed_type: np.dtype = FLOAT
    by_filter = 1  # constants for each filter, besides its weights
    taps_outermost: ClassVar[bool] = False  # in the reduction; otherwise channels are, as in the file

    @property
    def panel(self) -> int:
        """The filters that are packed side by side."""
        raise NotImplementedError

    def describe(self, conv: Convolution) -> str:
        return type(self).__name__.lower()

    def panels(self, conv: Convolution) -> int:
        return ceil_div(conv.target.channels, self.panel)

    def weights_size(self, conv: Convolution) -> int:
        return round_up(conv.target.channels, self.panel) * conv.source.channels * conv.taps

    def constants(self, conv: Convolution) -> tuple[View, View]:
        """Room for the packed weights, and for what each filter needs besides."""
        weights = View.dense(self.weights_size(conv), storage=Storage.CONSTANT, dtype=self.packed_type)
        return weights, View.dense(self.by_filter * self.panels(conv) * self.panel, storage=Storage.CONSTANT)

    def load(self, conv: Convolution, bank: list[NDArray[Any]], packed: NDArray[Any], table: Floats) -> None:
        """Fill that room from the filters' weights, gains and biases."""
        weights, gains, biases = bank
        self.pack(weights, gains, packed)
        table[: len(biases)], table[len(biases) :] = biases, 0

    def check_types(self, conv: Convolution) -> None:
        views = conv.source, conv.shortcut, None if self.stores_bytes else conv.target
        require(
            self.isa.precision == "f32" and all(v.dtype == FLOAT for v in views if v), "the types must match"
        )

    def pack(self, weights: Floats, scales: Floats, packed: Floats) -> None:
        """[filters, channels, rows, columns] times each filter's scale -> [panel][reduction][filter]"""
        weights = weights.reshape(*weights.shape[:2], -1)
        ordered = weights.transpose(2, 1, 0) if self.taps_outermost else weights.transpose(1, 2, 0)
        panels = packed.reshape(-1, *ordered.shape[:2], self.panel)
        panels[-1, :, :, (len(weights) - 1) % self.panel + 1 :] = 0
        for first, panel in zip(range(0, len(weights), self.panel), panels, strict=True):
            part = ordered[:, :, first : first + self.panel]
            np.multiply(part, scales[first : first + self.panel], out=panel[:, :, : part.shape[2]])

    def steps(self, conv: Convolution, weights: View, biases: View) -> tuple[list[Step], list[Step]]:
        """Those to run once, when the weights are packed, and those to run on each pass."""
        return [], [self._step(conv, weights, biases, **self._schedule(conv))]

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        raise NotImplementedError

    def _step(self, conv: Convolution, weights: View, biases: View, **schedule: Any) -> Step:
        require(weights.size >= self.weights_size(conv), "the weights must be packed for this algorithm")
        require(biases.size == self.by_filter * self.panels(conv) * self.panel, "the biases must fill panels")
        self.check_types(conv)
        require(conv.shortcut is None or conv.shortcut.shape == conv.target.shape, "the shapes must match")
        require(not conv.pooled or (self.can_pool and conv.shortcut is None), "this algorithm cannot pool")
        require(min(conv.rows + conv.columns) >= 0, "a window cannot run backwards")
        require_vectors(conv.shortcut, conv.target, weights, biases)
        views = conv.target, conv.source, conv.shortcut, weights, biases
        tasks = schedule.pop("tasks")
        window = conv.rows, conv.columns, conv.activation, conv.final_slope, conv.pooled
        return Step(self.kernel, self.isa, tasks, *views, *window, **schedule)


class Im2colGemm(Algorithm):
    """One matrix product, on patches gathered a block at a time unless the layer is 1x1."""

    kernel = Kernel.CONVOLVE
    taps_outermost = True

    def __init__(self, isa: Isa, vectors: int, block: int, streams: bool = False) -> None:
        """`block` counts pixels. It `streams` through tensors too large for L2, which it must prefetch."""
        self.isa, self.vectors, self.block, self.streams = isa, vectors, block, streams

    @property
    def panel(self) -> int:
        return self.vectors * self.isa.lanes

    def describe(self, conv: Convolution) -> str:
        return "gemm" if conv.is_pointwise else "im2col + gemm"

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        require(self.vectors > 0 and self.isa.tile_rows[self.vectors - 1], "there is no such register tile")
        require(all(v.has_even_pixels for v in (conv.target, conv.shortcut) if v), "pixels must lie evenly")
        gathers = not conv.is_pointwise
        require_vectors(conv.source if gathers else None)
        blocks = ceil_div(conv.target.height * conv.target.width, self.block)
        return {
            "tasks": blocks * self.panels(conv),
            "block": self.block,
            "vectors": self.vectors,
            "gathers": gathers,
            "streams": self.streams,
            "scratch": _floats(gathers * (self.block * conv.taps * conv.source.channels + LINE)),
        }


class Stem(Algorithm):
    """Straight from NCHW, for a first layer."""

    kernel = Kernel.CONVOLVE_STEM
    can_pool = stores_bytes = True
    _OVERHANG = 8  # MAX_STEM_COLUMNS

    def __init__(self, isa: Isa, vectors: int, block: int) -> None:
        """`block` counts rows, before pooling."""
        self.isa, self.vectors, self.block = isa, vectors, block

    @staticmethod
    def suits(channels: int, rows: Axis, columns: Axis) -> bool:
        """A picture's channels, since with more im2col repays its cost, and MAX_STEM_DEPTH taps at most."""
        is_small = channels <= 4 and rows.size <= 11 and rows.stride <= 2
        return is_small and rows == columns and rows.dilation == 1

    @property
    def panel(self) -> int:
        return self.vectors * self.isa.lanes

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        require(self.suits(conv.source.channels, conv.rows, conv.columns), "the stem cannot take this window")
        require(conv.source.is_dense and conv.shortcut is None, "the stem takes NCHW, and adds no shortcut")
        require(self.vectors in (1, 2) and self.block % 2 == 0, "there is no such register tile")
        (height, width), (size, stride, before, _) = conv.size, conv.rows
        pitch = (width + self._OVERHANG) * stride + size + before
        band = conv.source.channels * ((self.block - 1) * stride + size) * pitch
        tasks = ceil_div(height, self.block)
        return {"tasks": tasks, "block": self.block, "vectors": self.vectors, "scratch": _floats(band + LINE)}


class Depthwise(Algorithm):
    """Each channel has a filter of its own."""

    kernel = Kernel.CONVOLVE_DEPTHWISE

    def __init__(self, isa: Isa, block: int) -> None:
        """`block` counts rows."""
        self.isa, self.block = isa, block

    @property
    def panel(self) -> int:
        return self.isa.lanes

    def weights_size(self, conv: Convolution) -> int:
        return round_up(conv.target.channels, self.panel) * conv.taps

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        require(conv.source.channels == conv.target.channels, "the channels must match")
        require_vectors(conv.source)
        return {"tasks": ceil_div(conv.target.height, self.block), "block": self.block}


class Variant(NamedTuple):
    """One of the algorithms in src/winograd_transforms.h, with its counts along one axis."""

    number: int
    stride: int
    outputs: int
    points: int
    weights: int

    def tiles(self, conv: Convolution) -> int:
        height, width = conv.size
        return ceil_div(height, self.outputs) * ceil_div(width, self.outputs)

    def suits(self, conv: Convolution) -> bool:
        return all(axis == Axis(3, self.stride, axis.before) for axis in (conv.rows, conv.columns))


VARIANTS = Variant(0, 1, 4, 6, 6), Variant(1, 1, 5, 7, 7), Variant(2, 1, 6, 8, 8), Variant(3, 2, 4, 9, 6)


class Winograd(Algorithm):
    kernel = Kernel.CONVOLVE_WINOGRAD

    def __init__(self, isa: Isa, variant: Variant, blocks: int, depth: int) -> None:
        """The tiles are divided into `blocks`.

        The weights of `depth` channels are transformed just before each use; with 0, all are at load.
        """
        self.isa, self.variant, self.blocks, self.depth = isa, variant, blocks, depth
        self.can_pool = variant.outputs % 2 == 0

    @property
    def panel(self) -> int:
        return 2 * self.isa.lanes

    def describe(self, conv: Convolution) -> str:
        stride, weights = " at stride 2" * (self.variant.stride == 2), ", weights by panel" * bool(self.depth)
        return f"winograd F({self.variant.outputs}){stride}{weights}"

    def transformed_size(self, channels: int) -> int:
        """Of one panel."""
        return self.variant.weights**2 * _position_stride(channels * self.panel)

    def steps(self, conv: Convolution, weights: View, biases: View) -> tuple[list[Step], list[Step]]:
        if self.depth:
            return super().steps(conv, weights, biases)
        require(weights.size == self.weights_size(conv), "the weights must be packed for this algorithm")
        channels, panels = conv.source.channels, self.panels(conv)
        stored = View.dense(panels * self.transformed_size(channels), storage=Storage.CONSTANT)
        fields: dict[str, Any] = {"weights": weights, "variant": self.variant.number, "depth": channels}
        transform = Step(Kernel.TRANSFORM_WEIGHTS, self.isa, panels, stored, **fields)
        return [transform], super().steps(conv, stored, biases)[1]

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        tiles, channels, positions = self.variant.tiles(conv), conv.source.channels, self.variant.points**2
        require(self.variant.suits(conv) and 1 <= self.blocks <= tiles, "Winograd cannot do this")
        require(self.depth >= 0 and self.depth % LINE == 0, "the depth must be whole cache lines")
        require_vectors(conv.source)
        block = ceil_div(tiles, self.blocks)
        return {
            "tasks": self.blocks * self.panels(conv),
            "variant": self.variant.number,
            "depth": self.depth,
            "scratch": _floats(
                positions * _position_stride(round_up(channels, LINE) * block),
                positions * _position_stride(self.panel * block),
                self.transformed_size(min(self.depth, channels)),
            ),
        }


def _floats(*counts: int) -> Scratch:
    return Scratch(*(count * FLOAT.itemsize for count in counts))


def _position_stride(floats: int) -> int:
    return (ceil_div(floats, LINE) | 1) * LINE
