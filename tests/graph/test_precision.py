"""Which tensors become bytes, and what an integer convolution computes."""

import numpy as np
from support.native_cases import HALVE, conv
from support.native_harness import model_of

from darknet_py.graph import operations as op
from darknet_py.graph.evaluator import Evaluator
from darknet_py.graph.passes import fold_batch_norm, fuse
from darknet_py.graph.precision import int8_convolutions, quantize
from darknet_py.layers.base import INPUT
from darknet_py.low_precision import Quantization

FINE, COARSE = Quantization(0.5, 3), Quantization(2.0, 3)


def quantized(layers, int8, ranges, shape=(4, 6, 8), stored=None, simulate=False):
    model = model_of(shape, layers).resized(None)
    model.bind(lambda _: dict(stored))
    model.declare_int8(int8, ranges)
    graph = fold_batch_norm(model.graph(model.default_outputs))
    return quantize(graph, set(int8_convolutions(graph)), simulate)


def steps(graph):
    """The operations that are left after fusing, with a star on those that give bytes."""
    nodes = fuse(graph, {"leaky"}).nodes
    names = (type(getattr(node.op, "operation", node.op)).__name__.removesuffix("Op") for node in nodes)
    return [f"{name}*" if node.stored_quantization else name for name, node in zip(names, nodes, strict=True)]


def test_bytes_pass_through_what_only_moves_values():
    layers = conv(4), "upsample", "maxpool size=3 stride=1", "route layers=1,2", conv(4)
    graph = quantized(layers, [0, 4], dict.fromkeys(range(INPUT, 4), FINE))
    assert steps(graph) == ["Quantize*", "Conv*", "Resize*", "Pool*", "Concat*", "Conv"]


def test_sources_with_other_ranges_are_joined_as_floats():
    layers = conv(4), conv(4), "route layers=0,1", conv(4)
    graph = quantized(layers, [3], {0: FINE, 1: COARSE, 2: FINE})
    assert steps(graph) == ["Conv", "Conv", "Concat", "Quantize*", "Conv"]


def test_a_residual_is_read_as_bytes_by_the_convolution_that_adds_it():
    layers = conv(4), conv(2, 1), conv(4), "shortcut from=0", conv(4), HALVE
    graph = quantized(layers, [1, 2, 4], {0: FINE, 1: FINE, 3: COARSE})
    assert steps(graph) == ["Conv*", "Conv*", "Conv*", "Conv"]


def test_a_layer_whose_input_has_no_range_stays_in_float():
    assert not any(isinstance(node.op, op.QuantizeOp) for node in quantized([conv(4)], [0], {}).nodes)


def test_an_integer_convolution_rounds_its_input_and_pads_with_zero():
    stored = {
        "weights": np.arange(-4, 5, dtype=np.int8).reshape(1, 1, 3, 3),
        "weight_scales": np.float32([0.25]),
        "biases": np.float32([1]),
    }
    x = np.float32([[[0.6, -9, 200]]])  # 1, -3 and 252 steps of 0.5 from zero
    sums = [0 * 1 + 1 * -3, -1 * 1 + 0 * -3 + 1 * 252, -1 * -3 + 0 * 252]
    for simulate in (False, True):
        layers = [conv(1, 3, "batch_normalize=0", "linear")]
        (found,) = Evaluator(quantized(layers, [0], {INPUT: FINE}, x.shape, stored, simulate))([x])
        assert found.ravel().tolist() == [total * 0.5 * 0.25 + 1 for total in sums]
