"""How a GGUF file holds a Darknet model. The reader and the writer share these names and shapes.

The tensors of convolutions are those of ggml's YOLO example. docs/reference/files.md describes the rest.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .gguf import MAX_DIMENSIONS
from .stored import ArraySpec, StoredLayer

# These are the values of the key darknet.format_version.
FLOAT_VERSION = 1
INT8_VERSION = 2

# These are the values of the key general.architecture.
DARKNET_ARCHITECTURE = "darknet"
GGML_ARCHITECTURE = "yolov3-tiny"  # ggml's example has this network built in, so its files have no cfg


class TensorSpec(NamedTuple):
    """The name and the shape under which the file holds one array of a layer."""

    name: str
    shape: tuple[int, ...]
    layer: StoredLayer
    array: ArraySpec


def tensor_specs(layers: Iterable[StoredLayer]) -> Iterator[TensorSpec]:
    """Describe every tensor, in the order of the file. ggml's example numbers only the convolutions."""
    convolutions = 0
    for layer in layers:
        if layer.type == "convolutional":
            prefix = f"l{convolutions}"
            convolutions += 1
        else:
            prefix = f"layer{layer.index}"
        for array in layer.arrays:
            shape = _tensor_shape(layer, array)
            yield TensorSpec(name=f"{prefix}_{array.name}", shape=shape, layer=layer, array=array)


def _tensor_shape(layer: StoredLayer, array: ArraySpec) -> tuple[int, ...]:
    if layer.type == "convolutional" and len(array.shape) == 1:
        return 1, array.shape[0], 1, 1  # ggml broadcasts the array over the image
    if len(array.shape) > MAX_DIMENSIONS:
        last = MAX_DIMENSIONS - 1
        return *array.shape[:last], math.prod(array.shape[last:])
    return array.shape
