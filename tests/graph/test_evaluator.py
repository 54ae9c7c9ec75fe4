"""Every layer's graph, as it is traced and after each pass, against the layer's own `forward`."""

import numpy as np
import pytest
from support.every_layer import FEED_FORWARD, RECURRENT, assert_close, inputs, write_cfg

from darknet_py import load_network
from darknet_py.graph.decomposition import decompose
from darknet_py.graph.evaluator import Evaluator
from darknet_py.graph.passes import fold_batch_norm, fuse
from darknet_py.network import model_of
from darknet_py.ops.activations import ACTIVATIONS

PASSES = {
    "as traced": lambda graph: graph,
    "folded": fold_batch_norm,
    "fused": lambda graph: fuse(fold_batch_norm(graph), ACTIVATIONS),
    "decomposed": decompose,
}


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
@pytest.mark.parametrize("name", FEED_FORWARD | RECURRENT)
def test_a_graph_computes_what_its_layers_do(tmp_path, name, dialect):
    cfg = write_cfg(tmp_path, (FEED_FORWARD | RECURRENT)[name])
    for rewrite in PASSES.values():
        network = load_network(cfg, seed=1, dialect=dialect, backend="reference")
        graph = rewrite(model_of(network).graph(network.outputs))
        evaluate, count = Evaluator(graph), len(graph.outputs)
        states = [np.zeros(state.before.shape, np.float32) for state in graph.states]
        for x in inputs(network):
            results = evaluate([x, *states])
            assert_close([y[None] for y in results[:count]], network.forward(x[None]))
            states = results[count:]
