"""A graph as a list of PyTorch calls. Inference and training both run their graphs here."""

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

# Makes a context manager that is entered around the calls of one layer, for example to time them.
LayerContext = Callable[[Origin], AbstractContextManager[object]]


class TorchCall(NamedTuple):
    """How PyTorch computes one node."""

    function: Function
    input_dtype: torch.dtype | None  # None passes the inputs as they are, which leaves the choice to autocast


class CallList:
    """Computes a graph's results from its inputs, with one call for each node."""

    def __init__(self, graph: Graph, make_call: Callable[[Node], TorchCall]) -> None:
        self._graph = graph
        self._calls = {node: make_call(node) for node in graph.nodes}
        last_reads = releases([node.inputs for node in graph.nodes], set(graph.results))
        self._freed_after = dict(zip(graph.nodes, last_reads, strict=True))
        self._layers = [(layer, list(nodes)) for layer, nodes in groupby(graph.nodes, layer_of)]

    def run(
        self, inputs: Sequence[torch.Tensor], layer_context: LayerContext = nullcontext
    ) -> list[torch.Tensor]:
        tensors = dict(zip(self._graph.inputs, inputs, strict=True))
        for layer, nodes in self._layers:
            with layer_context(layer):
                for node in nodes:
                    tensors[node] = self._compute(node, tensors)
                    for source in self._freed_after[node]:
                        del tensors[source]
        return [tensors[node] for node in self._graph.results]

    def _compute(self, node: Node, tensors: dict[Node, torch.Tensor]) -> torch.Tensor:
        function, input_dtype = self._calls[node]
        arguments = [tensors[source] for source in node.inputs]
        if input_dtype is not None:
            arguments = [argument.to(input_dtype) for argument in arguments]
        return function(*arguments)


def layer_of(node: Node) -> Origin:
    assert node.layer, "every operation of a model's graph comes from a layer"
    return node.layer


class DeviceConstants:
    """A graph's constants on a device. A constant that several operations share is copied there once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._tensors: dict[tuple[Constant | FilterBank, torch.dtype], list[torch.Tensor]] = {}

    def load(self, layer: Origin, dtype: torch.dtype, constant: Constant | FilterBank) -> list[torch.Tensor]:
        key = constant, dtype
        if key not in self._tensors:
            arrays = constant.folded() if isinstance(constant, FilterBank) else read(constant)
            self._tensors[key] = [self._copy_to_device(layer, dtype, array) for array in arrays]
        return self._tensors[key]

    def _copy_to_device(self, layer: Origin, dtype: torch.dtype, array: Tensor) -> torch.Tensor:
        if dtype == torch.float16 and np.abs(array).max() > torch.finfo(dtype).max:
            raise layer.section.fault(
                None, f"the weights of layer {layer.index} are too large for float16; leave out -half"
            )
        tensor = torch.from_numpy(np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE"]))
        return channels_last(tensor.to(self.device, dtype))


class TorchProgram:
    """Inference as a pure function, from a graph's batched input and states to its outputs and new states."""

    def __init__(self, graph: Graph, constants: DeviceConstants, dtype: torch.dtype) -> None:
        def make_call(node: Node) -> TorchCall:
            layer = layer_of(node)
            precision = torch.float32 if layer.needs_float32 else dtype
            function = torch_function(node, partial(constants.load, layer, precision), constants.device)
            return TorchCall(function=function, input_dtype=precision)

        self._calls = CallList(graph, make_call)

    def __call__(
        self, inputs: Sequence[torch.Tensor], layer_context: LayerContext = nullcontext
    ) -> list[torch.Tensor]:
        """The results are float32 and contiguous, and may be the inputs themselves."""
        results = self._calls.run([channels_last(x) for x in inputs], layer_context)
        return [result.float().contiguous() for result in results]
