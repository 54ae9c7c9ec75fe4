"""A graph as a list of PyTorch calls, with its constants on the device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from ...graph import Constant, FilterBank, Graph, Node
from ...graph.constants import read
from ...graph.operations import Origin
from ...liveness import releases
from ...ops import Tensor
from .operations import Function, channels_last, torch_function

Watch = Callable[[Origin], AbstractContextManager[object]]  # it is entered for each layer's calls


class DeviceConstants:
    """One that several operations share goes to the device once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._sent: dict[object, list[torch.Tensor]] = {}

    def send(self, layer: Origin, dtype: torch.dtype, constant: Constant | FilterBank) -> list[torch.Tensor]:
        if (key := (constant, dtype)) not in self._sent:
            arrays = constant.folded() if isinstance(constant, FilterBank) else read(constant)
            self._sent[key] = [self._tensor(layer, dtype, array) for array in arrays]
        return self._sent[key]

    def _tensor(self, layer: Origin, dtype: torch.dtype, array: Tensor) -> torch.Tensor:
        if dtype == torch.float16 and np.abs(array).max() > torch.finfo(dtype).max:
            raise layer.section.fault(
                None, f"the weights of layer {layer.index} are too large for float16; leave out -half"
            )
        return channels_last(torch.from_numpy(np.require(array, None, ["C", "W"])).to(self.device, dtype))


class _Call(NamedTuple):
    layer: Origin
    node: Node
    function: Function
    dtype: torch.dtype
    released: list[Node]


class TorchProgram:
    """A pure function from a graph's batched input and states, to its outputs and new states."""

    def __init__(self, graph: Graph, constants: DeviceConstants, dtype: torch.dtype) -> None:
        self._graph, self._calls = graph, []
        last_reads = releases([node.inputs for node in graph.nodes], set(graph.results))
        for node, released in zip(graph.nodes, last_reads, strict=True):
            assert node.layer
            precision = torch.float32 if node.layer.needs_float32 else dtype
            function = torch_function(node, partial(constants.send, node.layer, precision), constants.device)
            self._calls.append(_Call(node.layer, node, function, precision, released))

    def __call__(self, inputs: Sequence[torch.Tensor], watch: Watch = nullcontext) -> list[torch.Tensor]:
        """The results are float32 and contiguous, and may be the inputs themselves."""
        tensors = dict(zip(self._graph.inputs, map(channels_last, inputs), strict=True))
        for layer, calls in groupby(self._calls, lambda call: call.layer):
            with watch(layer):
                for _, node, function, dtype, released in calls:
                    tensors[node] = function(*(tensors[source].to(dtype) for source in node.inputs))
                    for source in released:
                        del tensors[source]
        return [tensors[node].float().contiguous() for node in self._graph.results]
