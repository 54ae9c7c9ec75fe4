"""The plain path: each layer's own `forward`, in order."""

from collections.abc import Sequence

import numpy as np

from ..layers.base import INPUT, ForwardContext
from ..layers.model import Model
from ..ops import Tensor
from ..ops.gemm import Gemm, blas
from ..timing import span
from . import Backend, layer_span_name


class ReferenceBackend(Backend):
    name = "reference"

    def __init__(self, model: Model, outputs: Sequence[int], gemm: Gemm = blas) -> None:
        super().__init__(outputs, [model.shape_of(index) for index in outputs], model.task.heads, gemm)
        self.model = model
        self._contexts: dict[int, ForwardContext] = {}  # for each slot
        self._releases = model.releases(outputs)
        for index in self._releases:
            model.layers[index].parameters  # noqa: B018 - a faulty file fails now, not in the first pass

    def forward_image(self, image: Tensor, slot: int, results: list[Tensor]) -> None:
        context = self._contexts.setdefault(slot, ForwardContext(self.gemm))
        tensors = {INPUT: image}
        for index, released in self._releases.items():
            layer = self.model.layers[index]
            inputs = [tensors[source] for source in layer.sources]
            if len(inputs) == 1:
                inputs = [inputs[0].reshape(layer.input_shape)]
            # The C programs overflow in silence.
            with span(layer_span_name(layer), index), np.errstate(all="ignore"):
                output = layer.forward(context, *inputs)
            tensors[index] = output.astype(np.float32, copy=False).reshape(layer.output_shape)
            for source in released:
                del tensors[source]
        for index, result in zip(self.outputs, results, strict=True):
            result[...] = tensors[index]

    def reset(self) -> None:
        self._contexts.clear()
