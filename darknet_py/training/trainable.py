"""A model's graph as a torch module, with batch norm left unfolded."""

import logging
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..backends.torch.operations import Function, channels_last, torch_function
from ..dialects import ALEXEYAB
from ..errors import Size
from ..graph import ZERO, Constant, FilterBank, Graph, Node, op
from ..graph.constants import read
from ..graph.decomposition import decompose
from ..layers.base import Layer, Parameters
from ..layers.model import Model

log = logging.getLogger(__name__)

_ROLLING_STEP = 0.01  # of batch norm's statistics, in each forward pass, as with cuDNN
_EPSILON = ALEXEYAB.variance_epsilon


def layout_for(device: torch.device) -> Function:
    """Channels last is faster, but MPS gets the gradients of batch norm wrong in it (pytorch#175189)."""
    return Tensor.contiguous if device.type == "mps" else channels_last


class Trainable(nn.Module):
    """From pictures of any size that the model takes, to each head's input and output."""

    def __init__(self, model: Model, device: torch.device, frozen: int = 0) -> None:
        """The first `frozen` layers neither learn nor gather statistics."""
        super().__init__()
        self._model, self._device, self._lay_out = model, device, layout_for(device)
        # A dialect that adds no epsilon to the variance needs it in the file.
        self._carried = _EPSILON - model.dialect.variance_epsilon
        self.arrays = {layer: self._tensors(layer) for layer in model.layers if layer.specs}
        self._programs: dict[Size, _Program] = {}
        used = self._program(model.input_shape[2], model.input_shape[1]).used
        for layer, tensors in self.arrays.items():
            for name, tensor in tensors.items():
                learns = layer.index >= frozen and not name.startswith("rolling")
                tensor.requires_grad_(learns and (layer.index, name) in used)
                self.register_parameter(f"{name}_{layer.index}", tensor)
                if learns and not tensor.requires_grad:
                    log.warning(
                        "%s: the %s of layer %d are not trained", layer.section.place(), name, layer.index
                    )

    def forward(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        results = self._program(x.shape[3], x.shape[2])(self._lay_out(x))
        return list(zip(results[::2], results[1::2], strict=True))

    def model_at(self, width: int, height: int) -> Model:
        return self._program(width, height).model

    def read(self, layer: Layer) -> Parameters:
        """A copy of a layer's parameters as they are now, for `Model.bind`."""
        tensors = self.arrays[self._model.layers[layer.index]]
        parameters = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
        if "rolling_variance" in parameters:
            parameters["rolling_variance"] += self._carried
        return parameters

    def _tensors(self, layer: Layer) -> dict[str, nn.Parameter]:
        parameters = layer.read_parameters()
        if "rolling_variance" in parameters:
            parameters["rolling_variance"] = np.maximum(parameters["rolling_variance"] - self._carried, 0)
        return {
            name: nn.Parameter(self._lay_out(torch.tensor(array, device=self._device)))
            for name, array in parameters.items()
        }

    def _program(self, width: int, height: int) -> "_Program":
        if (size := (width, height)) not in self._programs:
            tensors = {layer.index: tensors for layer, tensors in self.arrays.items()}
            model = self._model.resized(size)
            model.bind(self.read)  # by now the run may have replaced the file that it began from
            self._programs[size] = _Program(model, tensors, self._device)
        return self._programs[size]


class _Program:
    """A graph is for one input size. The programs for all sizes read the same tensors."""

    def __init__(
        self, model: Model, tensors: dict[int, dict[str, nn.Parameter]], device: torch.device
    ) -> None:
        self.model, self._tensors, self._device = model, tensors, device
        self.used: set[tuple[int, str]] = set()  # the parameters that operations read as they are
        self._names = {
            constant: (index, name)
            for index in tensors
            for name, constant in model.layers[index].constants.items()
        }
        ends = [index for head in model.heads for index in (head.sources[0], head.index)]
        self._graph: Graph = decompose(model.graph(ends))
        self._functions = [self._function(node) for node in self._graph.nodes]

    def __call__(self, x: Tensor) -> list[Tensor]:
        tensors = {self._graph.input: x}
        for node, function in zip(self._graph.nodes, self._functions, strict=True):
            inputs = [tensors[source] for source in node.inputs]
            if node.layer and node.layer.needs_float32:
                inputs = [each.float() for each in inputs]
            tensors[node] = function(*inputs)
        return [tensors[node] for node in self._graph.outputs]

    def _function(self, node: Node) -> Function:
        match node.op:
            case op.BatchNormOp(scales, biases, means, variances):
                return partial(_batch_norm, *self._send(scales, biases, means, variances))
            case op.ActivateOp("leaky") if self._graph.is_read_once(source := node.inputs[0]) and isinstance(
                source.op, op.BatchNormOp
            ):
                return partial(functional.leaky_relu_, negative_slope=0.1)
        return torch_function(node, self._send_one, self._device, layout_for(self._device))

    def _send_one(self, wanted: Constant | FilterBank) -> list[Tensor]:
        if isinstance(wanted, Constant):
            return [self._tensor(wanted)]
        return self._send(wanted.weights, wanted.biases)

    def _send(self, *constants: Constant) -> list[Tensor | None]:
        """torch takes None for biases that are all zero."""
        return [None if constant is ZERO else self._tensor(constant) for constant in constants]

    def _tensor(self, constant: Constant) -> Tensor:
        if constant not in self._names:
            return torch.tensor(read(constant)[0], device=self._device)
        index, name = self._names[constant]
        self.used.add((index, name))
        return self._tensors[index][name]


def _batch_norm(scales: Tensor, biases: Tensor | None, means: Tensor, variances: Tensor, x: Tensor) -> Tensor:
    is_learning = scales.requires_grad and x[:, 0].numel() > 1  # one value has no variance
    return functional.batch_norm(x, means, variances, scales, biases, is_learning, _ROLLING_STEP, _EPSILON)
