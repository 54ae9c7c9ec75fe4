"""The tensors that a run of layers needs, and the place of each in the target's memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...kernels.views import round_up
from ...low_precision import Quantization
from ...ops import Shape
from .memory_map import MemoryRegion, lay_out_regions
from .translation import WORD_BYTES, CLayer, FeatureMap

IMAGES = ("input", "parameters", "reference")  # the regions that are loaded from files

TensorKey = tuple[int, str]  # a layer's index, and "output" or the name of a parameter


@dataclass(frozen=True, kw_only=True)
class PlacedTensor:
    layer: int
    name: str
    region: str
    offset: int  # bytes into the region
    shape: Shape
    dtype: str  # NumPy's name for the type
    quantization: Quantization | None

    @property
    def size(self) -> int:
        """The size in bytes, with the padding that makes the next tensor start on a word."""
        return round_up(math.prod(self.shape) * np.dtype(self.dtype).itemsize, WORD_BYTES)


@dataclass(frozen=True, kw_only=True)
class BundleLayout:
    """The tensors of a region lie end to end. The reference is laid out as the output is."""

    layers: Sequence[CLayer]
    tensors: dict[TensorKey, PlacedTensor]
    regions: dict[str, MemoryRegion]

    @property
    def end(self) -> int:
        return max(region.end for region in self.regions.values())

    @property
    def feature_maps(self) -> list[PlacedTensor]:
        """All that the layers read or write, apart from their parameters."""
        return [tensor for tensor in self.tensors.values() if tensor.name == "output"]

    def tensors_in(self, region: str) -> list[PlacedTensor]:
        if region == "reference":
            region = "output"
        return [tensor for tensor in self.tensors.values() if tensor.region == region]


def lay_out_tensors(
    layers: Sequence[CLayer], data_address: int, reference_address: int | None
) -> BundleLayout:
    """`layers` are consecutive. Whatever they read of earlier layers becomes the input."""
    tensors: dict[TensorKey, PlacedTensor] = {}
    sizes = {"input": 0, "parameters": 0, "output": 0}

    def place(
        region: str, layer: int, name: str, shape: Shape, dtype: str, quantization: Quantization | None = None
    ) -> None:
        tensor = PlacedTensor(
            layer=layer,
            name=name,
            region=region,
            offset=sizes[region],
            shape=shape,
            dtype=dtype,
            quantization=quantization,
        )
        tensors[layer, name] = tensor
        sizes[region] += tensor.size

    def place_map(region: str, feature_map: FeatureMap) -> None:
        dtype = "uint8" if feature_map.quantization else "float32"
        place(region, feature_map.layer, "output", feature_map.shape, dtype, feature_map.quantization)

    for layer in layers:
        for source in layer.inputs:
            if (source.layer, "output") not in tensors:
                place_map("input", source)
        for name, constant in layer.function.parameters.items():
            place("parameters", layer.origin.index, name, constant.shape, np.dtype(constant.dtype).name)
        place_map("output", layer.output)
    sizes["workspace"] = max(layer.workspace_bytes for layer in layers)
    regions = lay_out_regions(sizes, sizes["output"], data_address, reference_address)
    return BundleLayout(layers=layers, tensors=tensors, regions=regions)
