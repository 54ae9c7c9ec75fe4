"""An int8 model in the form that other runtimes' integer kernels take."""

import numpy as np
from numpy.typing import NDArray

from ...graph import FilterBank, Graph, Node, op
from ...graph.precision import moves_values
from ...low_precision import MOST_PAIR, SMALLEST_SCALE, Quantization, adds_in_pairs, largest_pairs
from ...ops import Tensor

_MAX_BIAS = 2**30  # this leaves half of an int32 for the products


def dequantized_range(x: Node) -> Quantization | None:
    """Return the quantization parameters of a tensor that has just been dequantized, and otherwise None."""
    return x.inputs[0].stored_quantization if isinstance(x.op, op.DequantizeOp) else None


def barrier_edges(graph: Graph) -> set[tuple[Node, Node]]:
    """Return each (source, reader) that a runtime must not fuse. Runtimes fuse to compute more in integers.

    ONNX Runtime would round the weights of a float convolution. OpenVINO would get reductions and some
    rare activations wrong, and add a bias to a mean's padding.
    """
    if not any(node.stored_quantization for node in graph.nodes):
        return set()
    return {(source, node) for node in graph.nodes for source in node.inputs if _needs_barrier(source, node)}


def _needs_barrier(source: Node, reader: Node) -> bool:
    match source.op, reader.op:
        case op.DequantizeOp(), _:
            return not _is_safe_in_uint8(reader)
        case _, op.QuantizeOp():
            return not _is_safe_in_uint8(source)
        case op.PadOp(), op.PoolOp("mean"):
            return True
    return False


def _is_safe_in_uint8(node: Node) -> bool:
    match node.op:
        case op.ConvOp(bank):
            return bank.weights.dtype == "i1" and dequantized_range(node.inputs[0]) is not None
        case op.InputOp() | op.QuantizeOp() | op.ActivateOp() | op.ArithmeticOp("add"):
            return True
    return moves_values(node)


def integer_filters(
    bank: FilterBank, groups: int, source: Quantization
) -> tuple[NDArray[np.int8], Tensor, Tensor]:
    """Return the weights, each filter's scale and the biases. A filter is rounded again only if needed."""
    weights, gains, biases = bank.read()
    # Batch norm can make a gain negative or zero, which a scale may not be.
    scales = np.maximum(np.abs(gains, dtype=np.float64), SMALLEST_SCALE)
    if adds_in_pairs(weights.shape, groups):  # `quantize` avoids such pairs, but other files may have them
        scales[largest_pairs(weights) > MOST_PAIR] *= 2
    # A bias is an int32 in steps of the two scales' product, and a pruned filter's must fit too.
    least_scales = np.maximum(np.abs(biases) / _MAX_BIAS, SMALLEST_SCALE) / source.scale
    scales = np.where(scales < least_scales, np.maximum(2 * scales, least_scales), scales)
    steps = weights.reshape(len(weights), -1) * (gains / scales)[:, None]
    # Rounding the running total makes each weight's error cancel its neighbour's.
    rounded = np.diff(np.floor(steps.cumsum(axis=1) + 0.5), prepend=0)
    return rounded.astype(np.int8).reshape(weights.shape), scales.astype(np.float32), biases
