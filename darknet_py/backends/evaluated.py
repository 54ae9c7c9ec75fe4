"""The reference for an int8 model: its graph in NumPy, with every int8 convolution in integers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from ..graph import Graph, Node
from ..graph.evaluator import Evaluator
from ..graph.passes import fold_batch_norm
from ..graph.precision import in_integers
from ..layers.base import ForwardContext
from ..layers.model import Model
from ..ops import Tensor
from ..timing import span
from . import Backend, layer_span_name


class EvaluatedBackend(Backend):
    name = "reference"

    def __init__(
        self, model: Model, outputs: Sequence[int], rewrite: Callable[[Graph], Graph] = in_integers
    ) -> None:
        super().__init__(model, outputs)
        graph = rewrite(fold_batch_norm(model.graph(outputs)))
        self._evaluate = Evaluator(graph)
        self._first_states = [np.zeros(state.before.shape, np.float32) for state in graph.states]

    def forward_image(self, image: Tensor, context: ForwardContext, results: list[Tensor]) -> None:
        states = [context.state.get(place, first) for place, first in enumerate(self._first_states)]
        found = self._evaluate([image, *states], _layer_span)
        context.state.update(enumerate(found[len(results) :]))
        for result, tensor in zip(results, found, strict=False):
            result[...] = tensor


def _layer_span(node: Node) -> AbstractContextManager[object]:
    assert node.layer
    return span(layer_span_name(node.layer), node.layer.index)
