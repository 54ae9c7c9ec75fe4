"""What target/int8_layers.c needs of an int8 model's layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...graph import op
from ...graph.passes import fold_batch_norm
from ...layers.base import Layer
from ...layers.convolutional import Convolutional
from ...layers.model import Model
from ...layers.yolo import Yolo
from ...low_precision import MOST_DEPTH

_WITHOUT_EXPONENTIALS = ("linear", "leaky", "relu", "relu6")


def is_integer(model: Model, layer: Layer) -> bool:
    """Whether it is a convolution of int8 weights with bytes."""
    if not (isinstance(layer, Convolutional) and (layer.shares or layer).is_int8):
        return False
    has_bytes = layer.sources[0] in model.ranges and model.shape_of(layer.sources[0]) == layer.input_shape
    return has_bytes and layer.gemm_shapes[0].k <= MOST_DEPTH


def is_exact(model: Model, layer: Layer) -> bool:
    """Whether the C gives the reference's bits. A float sum or exponential may differ in the last one."""
    is_simple = getattr(layer, "activation", "linear") in _WITHOUT_EXPONENTIALS
    if is_integer(model, layer):
        return is_simple or layer.index in model.ranges
    return is_simple and not isinstance(layer, Convolutional | Yolo)


def integer_parameters(model: Model, layer: Layer) -> dict[str, NDArray[Any]]:
    nodes = fold_batch_norm(model.graph([layer.index])).nodes
    bank = next(node.op.bank for node in nodes if node.layer is layer and isinstance(node.op, op.ConvOp))
    (weights, gains, biases), (scale, zero_point) = bank.read(), model.ranges[layer.sources[0]]
    offsets = -zero_point * weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int32)
    return {
        "offsets": offsets,
        "multipliers": gains * np.float32(scale),
        "biases": biases,
        "weights": weights,
    }
