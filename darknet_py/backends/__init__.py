"""A backend runs a whole network. Every one is tested against `reference`."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..graph.operations import Origin
from ..layers.base import ForwardContext
from ..layers.heads import Candidates, Head
from ..layers.model import Model
from ..ops import Tensor
from ..ops.gemm import Gemm, blas
from ..timing import span


def layer_span_name(layer: Origin) -> str:
    return f"forward_{layer.type}_layer"


class Backend:
    """Its callers take turns, and give it C-contiguous float32 batches of the model's input shape."""

    name: ClassVar[str]

    def __init__(self, model: Model, outputs: Sequence[int], gemm: Gemm = blas) -> None:
        self.model = model
        self.outputs = list(outputs)
        self.gemm = gemm
        self._contexts: list[ForwardContext] = []  # each place in the batch has its own recurrent state

    def forward(self, batch: Tensor) -> list[Tensor]:
        """A new [batch, ...] array for each output."""
        results = [np.empty((len(batch), *self.model.shape_of(index)), np.float32) for index in self.outputs]
        for slot, image in enumerate(batch):
            self.forward_image(image, self.context(slot), [result[slot] for result in results])
        return results

    def forward_image(self, image: Tensor, context: ForwardContext, results: list[Tensor]) -> None:
        """Fill `results` with one image's outputs."""
        raise NotImplementedError

    def candidates(self, batch: Tensor, thresh: float, hier: float) -> list[Candidates]:
        """For each image, the boxes of the heads among the outputs."""
        with span("forward_network"):
            outputs = dict(zip(self.outputs, self.forward(batch), strict=True))
        with span("get_network_boxes"):
            by_head = [[head.decode(y, thresh, hier) for y in outputs[head.index]] for head in self.heads]
            return [Candidates.concatenate(parts) for parts in zip(*by_head, strict=True)]

    @property
    def heads(self) -> list[Head]:
        return [layer for index in self.outputs if isinstance(layer := self.model.layers[index], Head)]

    def context(self, slot: int) -> ForwardContext:
        while len(self._contexts) <= slot:
            self._contexts.append(ForwardContext(self.gemm))
        return self._contexts[slot]

    def reset(self) -> None:
        self._contexts.clear()
