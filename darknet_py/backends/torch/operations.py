"""Each operation of a decomposed graph in PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ...graph import ONE, ZERO, Constant, FilterBank, Node, op
from ...window import Window

Function = Callable[..., Tensor]
# Gives a constant as one tensor on the device, and a filter bank as two: its weights and its biases.
LoadConstant = Callable[[Constant | FilterBank], Sequence[Tensor]]

_FUNCTIONS: dict[str, Function] = {
    "relu": torch.relu,
    "leaky": partial(functional.leaky_relu, negative_slope=0.1),
    "relie": partial(functional.leaky_relu, negative_slope=0.01),
    "logistic": torch.sigmoid,
    "elu": functional.elu,
    "selu": lambda x: 1.0507 * functional.elu(x, 1.6732),
    "gelu": partial(functional.gelu, approximate="tanh"),
    "swish": functional.silu,
    "mish": functional.mish,
    "power": torch.pow,
    "above": lambda x, bound: (x > bound).to(x.dtype),
    "max": torch.amax,
}


def _function_named(name: str) -> Function:
    """A function that is not in the table has the same name in torch as in NumPy."""
    return _FUNCTIONS.get(name) or getattr(torch, name)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def torch_function(
    node: Node, load: LoadConstant, device: torch.device, lay_out: Function = channels_last
) -> Function:
    """Return the function that computes a node. Its tensors have a batch axis, which the graph's lack."""
    function = _translate(node, load, device)
    if isinstance(node.op, op.ConvOp | op.ConvTransposeOp | op.PoolOp):
        # On MPS, some versions read a slice of the channels as if it were dense (pytorch#180984).
        return lambda x: function(lay_out(x))
    return function


def _translate(node: Node, load: LoadConstant, device: torch.device) -> Function:
    shape = node.shape
    match node.op:
        case op.FillOp(constant):
            (values,) = load(constant)
            return lambda like: values.expand(len(like), *shape)
        case op.ConvOp(bank, window):
            weights, biases = load(bank)
            groups = node.inputs[0].shape[0] // bank.weights.shape[1]
            geometry = {"stride": window.strides, "dilation": window.rows.dilation, "groups": groups}
            convolve = partial(functional.conv2d, weight=weights, bias=biases, **geometry)
            return _with_padding(convolve, window, 0.0)
        case op.PoolOp("max", window):
            pool = partial(functional.max_pool2d, kernel_size=window.size, stride=window.strides)
            return _with_padding(pool, window, -torch.inf)
        case op.PoolOp("mean", window):
            return lambda x: functional.avg_pool2d(x, window.size, window.strides)
        case op.ConvTransposeOp(bank, window):
            weights, biases = load(bank)
            return lambda x: functional.conv_transpose2d(
                x, weights.transpose(0, 1), biases, stride=window.strides, padding=window.rows.before
            )
        case op.DenseOp(bank):
            filters = load(bank)
            return lambda x: functional.linear(x, *filters)
        case op.RowwiseMatMulOp(constant):
            (weights,) = load(constant)
            return lambda x: torch.bmm(x.transpose(0, 1), weights.mT).transpose(0, 1)
        case op.GroupNormOp(scales, shifts, groups, epsilon):
            affine = *load(scales), *load(shifts)
            return lambda x: torch.group_norm(x, groups, *affine, epsilon)
        case op.SoftmaxOp(axis):
            return lambda x: x.softmax(axis + 1)
        case op.ReduceOp(function, axes):
            return partial(_function_named(function), dim=[axis + 1 for axis in axes], keepdim=True)
        case op.ResizeOp(mode):
            torch_mode = {"linear": "bilinear", "nearest": "nearest-exact"}[mode]
            return lambda x: functional.interpolate(x, shape[1:], mode=torch_mode)
        case op.ActivateOp(name) | op.ArithmeticOp(name):
            return _function_named(name)
        case op.MapOp(name, arguments):
            return lambda x: _function_named(name)(x, *arguments)
        case op.AffineOp(gain, offset):
            (gains,) = load(gain)
            (offsets,) = load(offset)
            if offset is ZERO:
                return lambda x: x * gains
            if gain is ONE:
                return lambda x: x + offsets
            return lambda x: torch.addcmul(offsets, x, gains)
        case op.ConcatOp(axis):
            return lambda *parts: torch.cat(parts, axis + 1)
        case op.SliceOp(ranges):
            return lambda x: x[(slice(None), *op.as_slices(ranges))]
        case op.GatherOp(indices, axis):
            index_tensor = torch.tensor(indices, device=device)
            return lambda x: x.index_select(axis + 1, index_tensor)
        case op.PadOp(widths, fill):
            return lambda x: _pad(x, widths, fill)
        case op.ReshapeOp():
            return lambda x: x.reshape(len(x), *shape)
        case op.TransposeOp(axes):
            return lambda x: x.permute(0, *(axis + 1 for axis in axes))
    raise TypeError(f"{node.op} should have been folded or decomposed")


def _pad(x: Tensor, widths: Sequence[tuple[int, int]], fill: float) -> Tensor:
    sides = [width for pair in reversed(widths) for width in pair]
    return functional.pad(x, sides, value=max(fill, torch.finfo(x.dtype).min))


def _with_padding(function: Function, window: Window, fill: float) -> Function:
    """PyTorch's convolution and pooling pad both sides alike, so uneven padding is a step of its own."""
    margins = window.margins
    if all(before == after for before, after in margins):
        return partial(function, padding=[before for before, _ in margins])
    return lambda x: function(_pad(x, margins, fill))
