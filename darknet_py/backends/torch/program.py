"""A graph as a list of PyTorch calls, with its constants on the device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ...graph.values import Value, ancestry
from ...layers.base import Layer
from ...layers.heads import Head
from ...layers.normalization import L2Norm, LocalResponseNorm
from ...layers.softmax import Softmax
from .operations import OPERATIONS, Operation

Watch = Callable[[Layer], AbstractContextManager[object]]  # it is entered for each layer's calls

# Squares and exponentials overflow float16, and its 11 bits are too few for a box.
_ALWAYS_FLOAT32 = (Head, Softmax, L2Norm, LocalResponseNorm)


class Constants:
    """Arrays on the device. One that several operations share goes there once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._sent: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def get(self, array: NDArray[Any], dtype: torch.dtype, layer: Layer) -> torch.Tensor | float:
        if array.ndim == 0:
            return float(array)
        if (key := (id(array), dtype)) not in self._sent:
            tensor = torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)
            if tensor.is_floating_point():
                if dtype == torch.float16 and np.abs(array).max() > torch.finfo(dtype).max:
                    raise layer.section.fault(
                        None, f"the weights of layer {layer.index} are too large for float16; leave out -half"
                    )
                tensor = tensor.to(dtype)
            self._sent[key] = channels_last(tensor)
        return self._sent[key]


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


class _Step(NamedTuple):
    layer: Layer
    operation: Operation
    operands: list[int | float | torch.Tensor]  # an int is the slot of an earlier result
    dtype: torch.dtype
    slot: int
    last_reads: list[int]


class TorchProgram:
    """A pure function from some batched tensors to others. It keeps nothing of the graph."""

    def __init__(
        self,
        inputs: Sequence[Value],
        results: Sequence[Value],
        layers: Sequence[Layer],
        constants: Constants,
        dtype: torch.dtype,
    ) -> None:
        self._inputs = [value.serial for value in inputs]
        self._results = [value.serial for value in results]
        values = ancestry(results, lambda value: value not in inputs)
        last_readers = {x.serial: value for value in values for x in value.operands if isinstance(x, Value)}
        self._steps = []
        for value in values:
            assert value.layer is not None
            layer = layers[value.layer]
            precision = torch.float32 if isinstance(layer, _ALWAYS_FLOAT32) else dtype
            operands = [
                x.serial if isinstance(x, Value) else constants.get(x, precision, layer)
                for x in value.operands
            ]
            slots = {x.serial for x in value.operands if isinstance(x, Value)} - {*self._results}
            last_reads = [slot for slot in slots if last_readers[slot] is value]
            operation = partial(OPERATIONS[value.op], **value.options, shape=value.shape)
            self._steps.append(_Step(layer, operation, operands, precision, value.serial, last_reads))

    def __call__(self, inputs: Sequence[torch.Tensor], watch: Watch = nullcontext) -> list[torch.Tensor]:
        """The results are float32 and contiguous, and may be the inputs themselves."""
        slots = dict(zip(self._inputs, map(channels_last, inputs), strict=True))
        for layer, steps in groupby(self._steps, lambda step: step.layer):
            with watch(layer):
                for step in steps:
                    operands = [slots[x].to(step.dtype) if isinstance(x, int) else x for x in step.operands]
                    slots[step.slot] = step.operation(*operands)
                    for slot in step.last_reads:
                        del slots[slot]
        return [slots[slot].float().contiguous() for slot in self._results]
