"""The tensors that a run of layers needs, and the place of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...formats.weights import VALUE_BYTES
from ...layers.base import Layer
from ...layers.convolutional import Convolutional
from ...layers.model import Model
from ...low_precision import Quantization
from ...ops import Shape
from .int8 import is_integer
from .memory_map import MemoryRegion, lay_out

IMAGES = ("input", "parameters", "reference")  # the regions that are loaded from files


class Placed(NamedTuple):
    region: str
    offset: int  # bytes into the region
    shape: Shape
    dtype: str  # NumPy's name for it

    @property
    def size(self) -> int:
        """In bytes, with enough to keep the next tensor on a word."""
        return -(-math.prod(self.shape) * np.dtype(self.dtype).itemsize // VALUE_BYTES) * VALUE_BYTES


Key = tuple[int, str]  # a layer's index, and "output" or the name of a parameter


@dataclass(frozen=True)
class Layout:
    """A region's tensors lie end to end. The reference is laid out as the output is."""

    model: Model
    layers: Sequence[Layer]
    tensors: dict[Key, Placed]
    regions: dict[str, MemoryRegion]

    @property
    def end(self) -> int:
        return max(region.end for region in self.regions.values())

    def units(self, key: Key) -> Quantization | None:
        return self.model.ranges[key[0]] if self.tensors[key].dtype == "uint8" else None

    def keys_in(self, region: str) -> list[Key]:
        region = "output" if region == "reference" else region
        return [key for key, placed in self.tensors.items() if placed.region == region]


def lay_out_tensors(
    model: Model, layers: Sequence[Layer], data_address: int, reference_address: int | None
) -> Layout:
    """`layers` are consecutive. Whatever they read of earlier layers becomes the input."""
    tensors: dict[Key, Placed] = {}
    sizes = dict.fromkeys(("input", "parameters", "output"), 0)

    def place(region: str, index: int, name: str, shape: Shape, dtype: str = "float32") -> None:
        tensors[index, name] = Placed(region, sizes[region], shape, dtype)
        sizes[region] += tensors[index, name].size

    def place_output(region: str, index: int) -> None:
        place(region, index, "output", model.shape_of(index), "uint8" if index in model.ranges else "float32")

    for layer in layers:
        for source in layer.sources:
            if (source, "output") not in tensors:
                place_output("input", source)
        if isinstance(layer, Convolutional) and is_integer(model, layer):
            for name, dtype in {"offsets": "int32", "multipliers": "float32", "biases": "float32"}.items():
                place("parameters", layer.index, name, (layer.filters,), dtype)
            place("parameters", layer.index, "weights", layer.weights_shape, "int8")
        elif isinstance(layer, Convolutional):
            for spec in (layer.shares or layer).specs:
                place("parameters", layer.index, spec.name, spec.shape)
        place_output("output", layer.index)
    sizes["workspace"] = max(_workspace_bytes(model, layer) for layer in layers)
    return Layout(model, layers, tensors, lay_out(sizes, sizes["output"], data_address, reference_address))


def _workspace_bytes(model: Model, layer: Layer) -> int:
    if is_integer(model, layer):
        m, n, k, _ = layer.gemm_shapes[0]
        return (VALUE_BYTES * m + k) * n
    as_floats = (model.shape_of(index) for index in (*layer.sources, layer.index) if index in model.ranges)
    return layer.workspace_bytes + VALUE_BYTES * sum(map(math.prod, as_floats))
