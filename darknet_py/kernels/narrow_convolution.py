"""The int8 and bfloat16 algorithms: src/band_gemm.h, src/byte_stem.h and src/integer_winograd.h."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..low_precision import BYTE, MOST_DEPTH, to_bfloat16
from . import Isa
from .convolution import VARIANTS, Algorithm, Convolution, Stem
from .program import Floats
from .steps import Kernel, Scratch, require, require_vectors
from .views import FLOAT, LINE_BYTES, ceil_div, round_up

CHUNK = 128  # channels whose Winograd weights are transformed at a time
_MOST_WINDOW_ROWS = 11


class NarrowAlgorithm(Algorithm):
    stores_bytes = True
    packed_type = BYTE
    by_filter = 3

    @property
    def panel(self) -> int:
        return 2 * self.isa.lanes

    def load(self, conv: Convolution, bank: list[NDArray[Any]], packed: NDArray[Any], table: Floats) -> None:
        weights, gains, biases = bank
        offsets, scales, shifts = rows = np.zeros((3, self.panels(conv) * self.panel), np.float32)
        if units := conv.source.quantization:
            require(weights.dtype == np.int8, "integer kernels take integer weights")
            sums = weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int32)
            offsets.view(np.int32)[: len(sums)] = (self.operand_offset - units.zero_point) * sums
            scales[: len(sums)] = gains * np.float32(units.scale)
        else:
            weights = to_bfloat16(weights * gains[:, None, None, None])
        shifts[: len(biases)] = biases
        table.view(np.int32)[:] = rows.view(np.int32).reshape(3, -1, self.panel).swapaxes(0, 1).ravel()
        self.arrange(weights, packed)

    @property
    def operand_offset(self) -> int:
        """What the kernel takes from each byte of the source."""
        return self.isa.packing.operand_offset

    def arrange(self, weights: NDArray[Any], packed: NDArray[np.uint8]) -> None:
        raise NotImplementedError

    def check_types(self, conv: Convolution) -> None:
        dtype = BYTE if self.isa.precision == "int8" else FLOAT
        require(all(v.dtype == dtype for v in (conv.source, conv.shortcut) if v), "the types must match")
        require(conv.target.dtype in (dtype, FLOAT) and suits(conv), "this kernel cannot do that")
        require_vectors(conv.source)


def suits(conv: Convolution) -> bool:
    is_usual = all(
        a.dilation == 1 and a.stride <= 4 and a.size <= _MOST_WINDOW_ROWS for a in (conv.rows, conv.columns)
    )
    return is_usual and conv.taps * conv.source.channels <= MOST_DEPTH


def _padded(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


class BandGemm(NarrowAlgorithm):
    """One matrix product for each band of rows, read straight from a padded copy of the band."""

    kernel = Kernel.CONVOLVE_BAND_GEMM

    def __init__(self, isa: Isa, bands: int, streams: bool = False) -> None:
        self.isa, self.bands, self.streams = isa, bands, streams

    def describe(self, conv: Convolution) -> str:
        return f"{self.isa.precision} gemm"

    def run_bytes(self, values: int) -> int:
        return round_up(values * self.isa.packing.operand_bytes, self.isa.packing.depth_bytes)

    def weights_size(self, conv: Convolution) -> int:
        depth_bytes = conv.rows.size * self.run_bytes(conv.columns.size * conv.source.channels)
        return self.panels(conv) * self.panel * depth_bytes

    def arrange(self, weights: NDArray[Any], packed: NDArray[np.uint8]) -> None:
        operand_bytes, _, group_bytes, _ = self.isa.packing
        runs = weights.transpose(0, 2, 3, 1).reshape(len(weights), weights.shape[2], -1)
        runs = np.ascontiguousarray(runs, runs.dtype if runs.itemsize == operand_bytes else np.int16)
        shape = round_up(len(runs), self.panel), runs.shape[1], self.run_bytes(runs.shape[2]) // operand_bytes
        groups = _padded(runs, shape).view(f"u{group_bytes}").reshape(shape[0] // self.panel, self.panel, -1)
        packed.view(groups.dtype).reshape(len(groups), -1, self.panel)[:] = groups.swapaxes(1, 2)

    def line(self, conv: Convolution) -> int:
        """The pixels that are computed for each row, with those that wrap round."""
        return conv.target.width + (conv.columns.size - 1) // conv.columns.stride

    def band_bytes(self, conv: Convolution) -> int:
        size, stride, _, _ = conv.rows
        rows = min(size, stride) * (ceil_div(conv.target.height, self.bands) + (size - 1) // stride)
        pixels = rows * self.line(conv) + self.isa.tile_rows[1]  # the last tile hangs over the end
        return pixels * conv.columns.stride * conv.source.channels * self.isa.packing.operand_bytes

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        require(
            1 <= self.bands <= conv.target.height and self.isa.packing.depth_bytes, "there is no such band"
        )
        scratch = Scratch(self.band_bytes(conv) + LINE_BYTES)
        return {"tasks": self.bands * self.panels(conv), "streams": self.streams, "scratch": scratch}


class ByteStem(NarrowAlgorithm):
    kernel = Kernel.CONVOLVE_BYTE_STEM
    can_pool = True
    _BLOCK = 8  # rows, before pooling

    def __init__(self, isa: Isa) -> None:
        self.isa = isa

    @staticmethod
    def suits(conv: Convolution, isa: Isa) -> bool:
        has_words = conv.source.dtype == BYTE and conv.source.pixel_stride == 4 and not conv.shortcut
        return (
            has_words and bool(isa.tile_rows[0]) and Stem.suits(conv.source.channels, conv.rows, conv.columns)
        )

    def describe(self, conv: Convolution) -> str:
        return "int8 stem"

    def weights_size(self, conv: Convolution) -> int:
        return self.panels(conv) * self.panel * conv.taps * 4

    def arrange(self, weights: NDArray[Any], packed: NDArray[np.uint8]) -> None:
        by_tap = weights.reshape(*weights.shape[:2], -1)
        panels = _padded(by_tap, (round_up(len(weights), self.panel), 4, by_tap.shape[2]))
        packed.view(np.int8)[:] = (
            panels.reshape(-1, self.panel, *panels.shape[1:]).transpose(0, 3, 1, 2).ravel()
        )

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        require(self.suits(conv, self.isa), "the stem cannot do this")
        (height, width), (size, stride, before, _) = conv.size, conv.rows
        pitch = (width + self.isa.tile_rows[0]) * stride + size + before
        scratch = Scratch(4 * ((self._BLOCK - 1) * stride + size) * pitch + LINE_BYTES)
        return {"tasks": ceil_div(height, self._BLOCK), "block": self._BLOCK, "scratch": scratch}


class Positions(NamedTuple):
    """How many of each a tile has once they are transformed, as in src/integer_transforms.h."""

    inputs: int
    products: int
    weights: int


class IntegerWinograd(NarrowAlgorithm):
    kernel = Kernel.CONVOLVE_INTEGER_WINOGRAD
    can_pool = True
    operand_offset = 128

    def __init__(self, isa: Isa, blocks: int) -> None:
        self.isa, self.blocks = isa, blocks

    @staticmethod
    def suits(conv: Convolution, isa: Isa) -> bool:
        is_f4 = any(variant.outputs == 4 and variant.suits(conv) for variant in VARIANTS)
        return is_f4 and bool(isa.winograd_rows) and isa.precision == "int8"

    @staticmethod
    def tiles(conv: Convolution) -> int:
        return VARIANTS[0].tiles(conv)

    @staticmethod
    def positions(conv: Convolution) -> Positions:
        return Positions(36, 36, 36) if conv.rows.stride == 1 else Positions(81, 25, 36)

    def describe(self, conv: Convolution) -> str:
        return "int8 winograd F(4)" + " at stride 2" * (conv.rows.stride == 2)

    def depth(self, channels: int) -> int:
        return round_up(channels, self.isa.packing.depth_bytes // 2)

    def weights_size(self, conv: Convolution) -> int:
        return self.panels(conv) * self.panel * self.depth(conv.source.channels) * 9

    def arrange(self, weights: NDArray[Any], packed: NDArray[np.uint8]) -> None:
        filters, channels = round_up(len(weights), self.panel), self.depth(weights.shape[1])
        pairs = _padded(weights, (filters, channels, 3, 3)).reshape(-1, self.panel, channels // 2, 2, 9)
        arranged = packed.view(np.int8).reshape(-1, channels // 2, 9, self.panel, 2)
        for member in range(2):  # NumPy copies slowly along so short an axis
            arranged[..., member] = pairs[:, :, :, member].transpose(0, 2, 3, 1)

    def scratch(self, conv: Convolution) -> Scratch:
        tiles, depth = ceil_div(self.tiles(conv), self.blocks), self.depth(conv.source.channels)
        tile_bytes, sums_bytes = 2 * min(round_up(depth, self.panel), CHUNK), 4 * self.panel
        inputs, products, weights = self.positions(conv)
        return Scratch(
            ceil_div(depth, CHUNK) * inputs * _pitch(tiles * tile_bytes),
            products * _pitch(tiles * sums_bytes) + round_up(tiles * 16 * sums_bytes, LINE_BYTES),
            weights * _pitch(2 * min(depth, CHUNK) * self.panel),
        )

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        require(
            self.suits(conv, self.isa) and 1 <= self.blocks <= self.tiles(conv), "Winograd cannot do this"
        )
        return {"tasks": self.blocks * self.panels(conv), "scratch": self.scratch(conv)}


def _pitch(nbytes: int) -> int:
    return (ceil_div(nbytes, LINE_BYTES) | 1) * LINE_BYTES
