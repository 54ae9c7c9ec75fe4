"""The reference for an int8 model: its graph in NumPy, with every int8 convolution in integers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from ..graph import Graph, Node
from ..graph.evaluator import Evaluator
from ..graph.passes import fold_batch_norm
from ..graph.precision import in_integers
from ..layers.model import Model
from ..ops import Tensor
from ..timing import span
from . import Backend, layer_span_name


class EvaluatedBackend(Backend):
    name = "reference"

    def __init__(
        self, model: Model, outputs: Sequence[int], rewrite: Callable[[Graph], Graph] = in_integers
    ) -> None:
        super().__init__(outputs, [model.shape_of(index) for index in outputs], model.task.heads)
        graph = rewrite(fold_batch_norm(model.graph(outputs)))
        self._evaluate = Evaluator(graph)
        self._zero_states = [np.zeros(state.before.shape, np.float32) for state in graph.states]
        self._states: dict[int, list[Tensor]] = {}  # for each slot

    def forward_image(self, image: Tensor, slot: int, results: list[Tensor]) -> None:
        computed = self._evaluate([image, *self._states.get(slot, self._zero_states)], _layer_span)
        self._states[slot] = computed[len(results) :]
        for result, tensor in zip(results, computed[: len(results)], strict=True):
            result[...] = tensor

    def reset(self) -> None:
        self._states.clear()


def _layer_span(node: Node) -> AbstractContextManager[object]:
    assert node.layer
    return span(layer_span_name(node.layer), node.layer.index)
