"""An int8 model in the form that other runtimes' integer kernels take."""

import numpy as np
from numpy.typing import NDArray

from ...graph import FilterBank, Graph, Node, op
from ...graph.precision import moves_values
from ...low_precision import MOST_PAIR, SMALLEST_SCALE, Quantization, adds_in_pairs, largest_pairs
from ...ops import Tensor

_MOST_BIAS = 2**30  # which leaves half of an int32 for the products


def byte_range(x: Node) -> Quantization | None:
    """That of the bytes which a tensor was made from, if it is just those bytes as floats."""
    return x.inputs[0].stored_quantization if isinstance(x.op, op.DequantizeOp) else None


def fenced_edges(graph: Graph) -> set[tuple[Node, Node]]:
    """Each (source, reader) that a runtime must not merge, as it would to compute more in integers.

    ONNX Runtime would round the weights of a float convolution. OpenVINO would get reductions and some
    rare activations wrong, and add a bias to a mean's padding.
    """
    if not any(node.stored_quantization for node in graph.nodes):
        return set()
    return {(source, node) for node in graph.nodes for source in node.inputs if _needs_fence(source, node)}


def _needs_fence(source: Node, reader: Node) -> bool:
    match source.op, reader.op:
        case op.DequantizeOp(), _:
            return not _is_safe_in_bytes(reader)
        case _, op.QuantizeOp():
            return not _is_safe_in_bytes(source)
        case op.PadOp(), op.PoolOp("mean"):
            return True
    return False


def _is_safe_in_bytes(node: Node) -> bool:
    match node.op:
        case op.ConvOp(bank):
            return bank.weights.dtype == "i1" and byte_range(node.inputs[0]) is not None
        case op.InputOp() | op.QuantizeOp() | op.ActivateOp() | op.ArithmeticOp("add"):
            return True
    return moves_values(node)


def integer_filters(
    bank: FilterBank, groups: int, source: Quantization
) -> tuple[NDArray[np.int8], Tensor, Tensor]:
    """The weights, each filter's scale, and the biases. A filter is rounded again only if it must be."""
    weights, gains, biases = bank.read()
    # Batch norm can make a gain negative or zero, which a scale may not be.
    scales = np.maximum(np.abs(gains, dtype=np.float64), SMALLEST_SCALE)
    if adds_in_pairs(weights.shape, groups):  # `quantize` avoids such pairs, but other files may have them
        scales[largest_pairs(weights) > MOST_PAIR] *= 2
    # A bias is an int32 in steps of the two scales' product, and a pruned filter's must fit too.
    least = np.maximum(np.abs(biases) / _MOST_BIAS, SMALLEST_SCALE) / source.scale
    scales = np.where(scales < least, np.maximum(2 * scales, least), scales)
    steps = weights.reshape(len(weights), -1) * (gains / scales)[:, None]
    # Rounding the running total makes each weight's error cancel its neighbour's.
    rounded = np.diff(np.floor(steps.cumsum(axis=1) + 0.5), prepend=0)
    return rounded.astype(np.int8).reshape(weights.shape), scales.astype(np.float32), biases
