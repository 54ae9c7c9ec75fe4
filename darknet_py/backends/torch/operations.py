"""Each of the graph's operations in PyTorch. It is called with its operands, options and `shape`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Operation = Callable[..., Tensor]
Pairs = Sequence[tuple[int, int]]


def _plain(function: Operation) -> Operation:
    """An operation whose options, in order, are the function's further arguments."""
    return lambda *operands, shape, **options: function(*operands, *options.values())


def _reduction(function: Operation) -> Operation:
    return lambda x, axes, shape: function(x, [axis + 1 for axis in axes], keepdim=True)


def _pad(x: Tensor, widths: Pairs, fill: float, **_: Any) -> Tensor:
    sides = [width for pair in reversed(widths) for width in pair]
    return functional.pad(x, sides, value=max(fill, torch.finfo(x.dtype).min))


def _evenly_padded(x: Tensor, margins: Pairs, fill: float) -> tuple[Tensor, list[int]]:
    """PyTorch's windows pad both sides alike."""
    if all(before == after for before, after in margins):
        return x, [before for before, _ in margins]
    return _pad(x, margins, fill), [0, 0]


def _convolve(
    x: Tensor, weights: Tensor, biases: Tensor, margins: Pairs, strides: Any, dilation: int, **_: Any
) -> Tensor:
    x, padding = _evenly_padded(x, margins, 0.0)
    return functional.conv2d(x, weights, biases, strides, padding, dilation, x.shape[1] // weights.shape[1])


def _max_pool(x: Tensor, margins: Pairs, size: int, strides: Any, **_: Any) -> Tensor:
    x, padding = _evenly_padded(x, margins, -torch.inf)
    return functional.max_pool2d(x, size, strides, padding)


def _resize(x: Tensor, mode: str, shape: tuple[int, ...]) -> Tensor:
    return functional.interpolate(x, shape[1:], mode={"nearest": "nearest-exact", "linear": "bilinear"}[mode])


def _slice(x: Tensor, ranges: Sequence[range], **_: Any) -> Tensor:
    return x[(slice(None), *(slice(part.start, part.stop, part.step) for part in ranges))]


OPERATIONS: dict[str, Operation] = {
    "Add": _plain(operator.add),
    "Sub": _plain(operator.sub),
    "Mul": _plain(operator.mul),
    "Div": _plain(operator.truediv),
    "Pow": _plain(operator.pow),
    "Where": _plain(torch.where),
    "Above": lambda x, bound, shape: (x > bound).to(x.dtype),
    "Clip": _plain(torch.clamp),
    "Elu": _plain(functional.elu),
    "Exp": _plain(torch.exp),
    "Floor": _plain(torch.floor),
    "Gelu": lambda x, shape: functional.gelu(x, approximate="tanh"),
    "LeakyRelu": _plain(functional.leaky_relu),
    "Mish": _plain(functional.mish),
    "Relu": _plain(torch.relu),
    "Sigmoid": _plain(torch.sigmoid),
    "Sqrt": _plain(torch.sqrt),
    "Swish": _plain(functional.silu),
    "Tanh": _plain(torch.tanh),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Softmax": lambda x, axis, shape: x.softmax(axis + 1),
    "GroupNorm": lambda x, *affine, groups, epsilon, shape: torch.group_norm(x, groups, *affine, epsilon),
    "Conv": _convolve,
    "ConvTranspose": _plain(functional.conv_transpose2d),
    "Gemm": _plain(functional.linear),
    "RowwiseMatMul": lambda x, weights, shape: torch.bmm(x.transpose(0, 1), weights).transpose(0, 1),
    "MaxPool": _max_pool,
    "AveragePool": lambda x, size, strides, **_: functional.avg_pool2d(x, size, strides),
    "Resize": _resize,
    "Concat": lambda *parts, axis, shape: torch.cat(parts, axis + 1),
    "Gather": lambda x, indices, axis, shape: x.index_select(axis + 1, indices),
    "Pad": _pad,
    "Repeat": lambda constant, like, shape: constant.expand(len(like), *shape),
    "Reshape": lambda x, shape: x.reshape(len(x), *shape),
    "Slice": _slice,
    "Transpose": lambda x, axes, shape: x.permute(0, *(axis + 1 for axis in axes)),
}
