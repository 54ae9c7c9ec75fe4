"""The tensors that a run of layers needs, and the place of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...formats.weights import VALUE_BYTES
from ...layers.base import Layer
from ...layers.convolutional import Convolutional
from ...layers.model import Model
from ...ops import Shape
from .memory_map import MemoryRegion, lay_out

IMAGES = ("input", "parameters", "reference")  # the regions that are loaded from files


class Placed(NamedTuple):
    region: str
    offset: int  # bytes into the region
    shape: Shape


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

    def keys_in(self, region: str) -> list[Key]:
        region = "output" if region == "reference" else region
        return [key for key, placed in self.tensors.items() if placed.region == region]


def lay_out_tensors(
    model: Model, layers: Sequence[Layer], data_address: int, reference_address: int | None
) -> Layout:
    """`layers` are consecutive. Whatever they read of earlier layers becomes the input."""
    tensors: dict[Key, Placed] = {}
    sizes = dict.fromkeys(("input", "parameters", "output"), 0)

    def place(region: str, index: int, name: str, shape: Shape) -> None:
        tensors[index, name] = Placed(region, sizes[region], shape)
        sizes[region] += VALUE_BYTES * math.prod(shape)

    for layer in layers:
        for source in layer.sources:
            if (source, "output") not in tensors:
                place("input", source, "output", model.shape_of(source))
        for spec in (layer.shares or layer).specs if isinstance(layer, Convolutional) else ():
            place("parameters", layer.index, spec.name, spec.shape)
        place("output", layer.index, "output", layer.output_shape)
    sizes["workspace"] = max(layer.workspace_bytes for layer in layers)
    return Layout(model, layers, tensors, lay_out(sizes, sizes["output"], data_address, reference_address))
