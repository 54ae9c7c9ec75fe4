"""Each operation in NumPy, on one image. It defines what a graph means, and runs what has no kernel."""

from collections.abc import Callable, Sequence

import numpy as np

from ..liveness import releases
from ..ops import Shape, Tensor
from ..ops.activations import activate, logistic
from ..ops.bilinear import resize_bilinear
from ..ops.gemm import blas
from ..ops.im2col import convolve, convolve_transposed
from ..ops.normalization import batch_norm_affine, standardize_groups
from ..ops.pooling import max_pool, mean_pool
from ..ops.softmax import softmax
from . import operations as op
from .constants import read
from .graph import Graph

Function = Callable[..., Tensor]


class Evaluator:
    """A graph with its constants in memory."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._functions = [numpy_function(node.op, node.shape) for node in graph.nodes]
        self._releases = releases([node.inputs for node in graph.nodes], set(graph.results))

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """From the graph's input and states, to its outputs and new states."""
        tensors = dict(zip(self._graph.inputs, inputs, strict=True))
        for node, function, released in zip(self._graph.nodes, self._functions, self._releases, strict=True):
            with np.errstate(all="ignore"):
                tensors[node] = np.asarray(function(*map(tensors.get, node.inputs)), node.dtype)
            for source in released:
                del tensors[source]
        return [tensors[node] for node in self._graph.results]


def numpy_function(operation: op.Operation, shape: Shape) -> Function:
    """It reads the operation's constants now."""
    match operation:
        case op.FusedOp():
            return _fused(operation, shape)
        case op.FillOp(constant):
            (values,) = read(constant)
            return lambda _: values
        case op.ConvOp(bank, window):
            weights, biases = bank.folded()
            return lambda x: convolve(x, weights, window, blas) + biases[:, None, None]
        case op.ConvTransposeOp(bank, window):
            weights, biases = bank.folded()
            return lambda x: (convolve_transposed(x, weights.swapaxes(0, 1), window, blas).T + biases).T
        case op.DenseOp(bank):
            weights, biases = bank.folded()
            return lambda x: weights @ x + biases
        case op.RowwiseMatMulOp(constant):
            (weights,) = read(constant)
            return lambda x: np.matmul(weights, x[:, :, None])[:, :, 0]
        case op.BatchNormOp():
            scales, shifts = batch_norm_affine(*read(*operation[:4]), operation.epsilons)  # type: ignore
            return lambda x: (x.T * scales + shifts).T
        case op.GroupNormOp(_, _, groups, epsilon):
            scales, shifts = read(operation.scales, operation.biases)
            return lambda x: (standardize_groups(x, groups, epsilon).T * scales + shifts).T
        case op.SoftmaxOp(axis):
            return lambda x: softmax(x, axis)
        case op.ReduceOp(function, axes):
            return lambda x: getattr(x, function)(axes, keepdims=True)
        case op.PoolOp(function, window):
            return lambda x: (max_pool if function == "max" else mean_pool)(x, window)
        case op.ResizeOp("linear"):
            return lambda x: resize_bilinear(x, *shape[1:])
        case op.ResizeOp("nearest"):
            return lambda x: x.repeat(shape[2] // x.shape[2], 2).repeat(shape[1] // x.shape[1], 1)
        case op.ActivateOp(name):
            return lambda x: activate(x, name)
        case op.MapOp(function, arguments):
            return lambda x: getattr(np, "greater" if function == "above" else function)(x, *arguments)
        case op.AffineOp():
            gain, offset = read(*operation)
            return lambda x: x * gain + offset
        case op.SquashOp(squashed, gains, offsets):
            return lambda x: (np.where(squashed, logistic(x.T), x.T) * gains + offsets).T
        case op.ArithmeticOp(function):
            return getattr(np, function)
        case op.AddAtOp(ranges):
            return lambda x, other: _added_at(x, other, op.as_slices(ranges))
        case op.ConcatOp(axis):
            return lambda *parts: np.concatenate(parts, axis)
        case op.SliceOp(ranges):
            return lambda x: x[op.as_slices(ranges)]
        case op.GatherOp(indices, axis):
            return lambda x: x.take(indices, axis)
        case op.PadOp(widths, fill):
            return lambda x: np.pad(x, widths, constant_values=fill)
        case op.ReshapeOp():
            return lambda x: x.reshape(shape)
        case op.TransposeOp(axes):
            return lambda x: x.transpose(axes)
    raise TypeError(f"{operation} cannot be evaluated")


def _added_at(x: Tensor, other: Tensor, part: tuple[slice, ...]) -> Tensor:
    y = x.copy()
    y[part] += other
    return y


def _fused(fused: op.FusedOp, shape: Shape) -> Function:
    function = numpy_function(fused.operation, shape)

    def compute(*inputs: Tensor) -> Tensor:
        if fused.residual:
            return activate(activate(function(inputs[0]), fused.activation) + inputs[1], fused.residual)
        y = activate(function(*inputs), fused.activation)
        return y.reshape(*shape[:2], 2, -1, 2).max(axis=(2, 4)) if fused.pooled else y

    return compute
