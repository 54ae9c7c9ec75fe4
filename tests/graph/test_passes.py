"""What each pass makes of small graphs. That they keep a graph's meaning is in test_evaluator.py."""

import numpy as np
import pytest
from support.native_cases import HALVE, conv
from support.native_harness import model_of

from darknet_py import DarknetError
from darknet_py.graph import operations as op
from darknet_py.graph.constants import Constant, read
from darknet_py.graph.decomposition import decompose
from darknet_py.graph.passes import fold_batch_norm, fuse, place_concatenations


def graph_of(*layers, outputs=None):
    model = model_of((4, 6, 8), layers)
    model.bind(lambda _: pytest.fail("no pass may read a weight"))
    return model.graph(outputs or model.default_outputs)


def kinds(graph):
    return [(node.layer.index, type(node.op)) for node in graph.nodes]


def epilogues(*layers, outputs=None):
    graph = fuse(fold_batch_norm(graph_of(*layers, outputs=outputs)), {"leaky", "mish"})
    return [node.op[1:4] if isinstance(node.op, op.FusedOp) else type(node.op) for node in graph.nodes]


def test_constants_that_share_a_source_read_it_once_and_keep_nothing():
    reads = []
    source = Constant((2,), lambda: reads.append(1) or np.float32([1, 2]))
    doubled, column = Constant((2,), np.multiply, source, 2), source.reshape(2, 1)
    assert not reads
    assert [array.tolist() for array in read(doubled, column)] == [[2, 4], [[1], [2]]]
    read(doubled)
    assert len(reads) == 2


def test_batch_norm_folds_into_its_own_layers_filters_and_is_otherwise_affine():
    graph = graph_of(conv(4), "batchnorm")
    assert kinds(graph) == [(0, op.ConvOp), (0, op.BatchNormOp), (0, op.ActivateOp), (1, op.BatchNormOp)]
    assert kinds(fold_batch_norm(graph)) == [(0, op.ConvOp), (0, op.ActivateOp), (1, op.AffineOp)]


def test_folding_keeps_shared_filters_shared():
    first, _, second, _ = fold_batch_norm(graph_of(conv(4), conv(4, 3, "share_index=0"))).nodes
    assert first.op.bank is second.op.bank


def test_a_convolution_takes_in_its_activation_and_a_residual_or_a_pool():
    residual = conv(4), conv(4, activation="mish"), "shortcut from=0 activation=leaky"
    assert epilogues(*residual) == [("leaky", None, False), ("mish", "leaky", False)]
    assert epilogues(conv(4), HALVE) == [("leaky", None, True)]


def test_a_fused_node_remembers_every_layer_in_it():
    (node,) = fuse(fold_batch_norm(graph_of(conv(4), HALVE)), {"leaky"}).nodes
    assert [layer.index for layer in (node.layer, *node.op.absorbed)] == [0, 1]


@pytest.mark.parametrize(
    ("layers", "outputs", "expected"),
    [
        ([conv(4, activation="tanh"), HALVE], None, [op.ConvOp, op.ActivateOp, op.PoolOp]),
        ([conv(4, activation="mish"), HALVE], None, [("mish", None, False), op.PoolOp]),  # not monotonic
        ([conv(4), "maxpool size=3 stride=2"], None, [("leaky", None, False), op.PoolOp]),
        ([conv(4), HALVE], [0, 1], [("leaky", None, False), op.PoolOp]),
        ([conv(4), "shortcut from=0"], None, [("leaky", None, False), op.ArithmeticOp]),
    ],
)
def test_what_an_epilogue_cannot_do_stays_apart(layers, outputs, expected):
    assert epilogues(*layers, outputs=outputs) == expected


def test_a_tensor_is_placed_in_its_first_concatenation_and_a_slice_in_none():
    layers = conv(2), conv(6), "route layers=1,0", "route layers=1 groups=2", "route layers=3,0,2"
    places = place_concatenations(graph_of(*layers))
    found = {node.layer.index: (joined.layer.index, channel) for node, (joined, channel) in places.items()}
    assert found == {1: (2, 0), 0: (2, 6), 2: (4, 5)}


def test_decomposing_writes_out_only_unusual_padding():
    graph = decompose(graph_of("maxpool size=3 stride=1", "maxpool size=3 stride=1 padding=6"))
    assert kinds(graph) == [(0, op.PoolOp), (1, op.PadOp), (1, op.PoolOp)]


def test_nodes_that_are_wanted_first_come_first():
    graph = graph_of(HALVE, "upsample", "route layers=0", "avgpool", outputs=[1, 3])
    assert [node.layer.index for node in graph.giving(graph.outputs, graph.outputs[1:]).nodes] == [0, 3, 1]


def test_a_huge_tensor_inside_a_layer_is_refused():
    with pytest.raises(DarknetError, match="working space of layer 0"):
        graph_of("conv xnor=1 size=3 padding=60000 stride=60000")
