"""The counterparts of ops/: activations, sliding windows and softmax trees."""

from collections.abc import Callable

import numpy as np

from ..formats.tree import Tree
from ..ops import Tensor
from ..ops.pooling import LOWEST
from ..window import Window
from .values import Value, concat


def logistic(x: Value) -> Value:
    return x.map("Sigmoid")


def _beyond(x: Value, low: float, high: float, slope: float, outer_slope: float) -> Value:
    """One slope between two bounds, and another outside them."""
    return x.clip(low, high) * (slope - outer_slope) + x * outer_slope


def _stair(x: Value) -> Value:
    whole, pairs = x.map("Floor"), (x * 0.5).map("Floor")
    return pairs + (x - whole) * (whole - 2 * pairs)


def _share_of_channels(x: Value) -> Value:
    return x / (x.reduce("ReduceSum", 0) + 1e-4)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.map("Relu"),
    "relu6": lambda x: x.clip(0, 6),
    "leaky": lambda x: x.map("LeakyRelu", alpha=0.1),
    "relie": lambda x: x.map("LeakyRelu", alpha=0.01),
    "ramp": lambda x: x.map("Relu") + 0.1 * x,
    "logistic": logistic,
    "loggy": lambda x: 2 * logistic(x) - 1,
    "tanh": lambda x: x.map("Tanh"),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: _beyond(x, 0, 1, 1, 0.001),
    "plse": lambda x: _beyond(x, -4, 4, 0.125, 0.01) + 0.5,
    "stair": _stair,
    "elu": lambda x: x.map("Elu", alpha=1.0),
    "selu": lambda x: 1.0507 * x.map("Elu", alpha=1.6732),
    "gelu": lambda x: x.map("Gelu"),
    "swish": lambda x: x.map("Swish"),
    "mish": lambda x: x.map("Mish"),
    "hard_mish": lambda x: x * (0.5 * x + 1).clip(0, 1),
    "normalize_channels": lambda x: _share_of_channels(x.map("Relu")),
    "normalize_channels_softmax": lambda x: _share_of_channels(x.map("Exp")),
    "normalize_channels_softmax_maxval": lambda x: _share_of_channels(
        (x - x.reduce("ReduceMax", 0)).map("Exp")
    ),
}


def activate(x: Value, name: str) -> Value:
    return ACTIVATIONS[name](x)


def _slide(op: str, x: Value, window: Window, fill: float, own_padding: int, *constants: Tensor) -> Value:
    """A window operation, which can pad by up to `own_padding` itself. More is added beforehand."""
    margins = window.margins
    if not 0 <= np.min(margins) <= np.max(margins) <= own_padding:
        x, margins = x.pad((0, 0), *margins, fill=fill), [(0, 0), (0, 0)]
    shape = len(constants[0] if constants else x), *window.output_size
    geometry = {"size": window.size, "strides": window.strides, "dilation": window.rows.dilation}
    return Value(op, shape, x, *constants, margins=margins, **geometry)


def convolve(x: Value, window: Window, weights: Tensor, biases: Tensor, border: float = 0.0) -> Value:
    return _slide(
        "Conv", x, window, border, 0 if border else window.size * window.rows.dilation, weights, biases
    )


def max_pool(x: Value, window: Window) -> Value:
    return _slide("MaxPool", x, window, LOWEST, window.size // 2)


def padded_mean_pool(x: Value, window: Window) -> Value:
    """The mean of each window, with zeros for the cells outside the image."""
    return _slide("AveragePool", x, window, 0.0, 0)


def softmax_by_group(x: Value, tree: Tree) -> Value:
    """A softmax over each run of siblings in [rows, classes]. Runs of one length are done together."""
    starts = tree.group_starts
    lengths = np.diff(starts, append=len(tree))
    tables = [starts[lengths == length, None] + np.arange(length) for length in np.unique(lengths)]
    parts = [x.take(runs, 1).reshape(len(x), *runs.shape).softmax(2).reshape(len(x), -1) for runs in tables]
    return concat(parts, 1).take(np.concatenate(tables, axis=None).argsort(), 1)
