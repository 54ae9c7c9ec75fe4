"""A model's first parameters: pretrained ones wherever they still apply, and new ones elsewhere."""

import math
from collections.abc import Sequence

import numpy as np

from ..layers.base import Layer, Parameter, Parameters
from ..layers.convolutional import Convolutional
from ..layers.model import Model
from ..layers.yolo import Yolo
from ..ops import Tensor
from .heads import heads_by_input
from .pretrained import Pretrained

ClassMap = Sequence[int | None]  # for each class, its number in the pretrained model, if that has it

# Nearly every box is empty. A head that starts by saying so sends no large deltas to the layers before it.
_OBJECTNESS_BIAS = -4.5
# A new class starts with low scores, so that it does not outscore the trained classes on their objects.
_NEW_CLASS_BIAS = -3.0
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the weights of red, green and blue in grey


def transfer_parameters(
    pretrained: Pretrained, model: Model, seed: int, classes: ClassMap | None = None
) -> set[int]:
    """Bind the model's parameters, and return the layers that got pretrained ones.

    `classes` is for a model whose classes differ from the pretrained model's.
    """
    heads = heads_by_input(model)
    old_layers = pretrained.model.layers

    def can_transfer(index: int) -> bool:
        if index in heads and classes is not None:
            return True
        if index in heads and old_layers[index].output_shape != model.shape_of(index):
            return False
        is_first = index == min(pretrained.layers)  # The first layer can change between grey and colour.
        return is_first or old_layers[index].specs == model.layers[index].specs

    transferred = set(filter(can_transfer, pretrained.layers))

    def read(layer: Layer) -> Parameters:
        head = heads.get(layer.index)
        if layer.index not in transferred:
            return _new_parameters(layer, head, seed)
        parameters = pretrained.read(old_layers[layer.index])
        if head and classes is not None:
            parameters = _remap_classes(classes, parameters, _new_parameters(layer, head, seed), head)
        if isinstance(layer, Convolutional) and parameters["weights"].shape != layer.weights_shape:
            parameters["weights"] = _convert_grey_or_colour(parameters["weights"])
        return parameters

    model.bind(read)
    return transferred


def _remap_classes(classes: ClassMap, old: Parameters, new: Parameters, head: Yolo) -> Parameters:
    """Each anchor has a filter for x, y, width, height and objectness, and then one for each class."""
    first_class = head.objectness_entry + 1
    old_row_of = {row: row for row in range(first_class)}
    for new_class, old_class in enumerate(classes):
        if old_class is not None:
            old_row_of[first_class + new_class] = first_class + old_class
    parameters = {}
    for name, array in old.items():
        old_rows = array.reshape(len(head.mask), -1, *array.shape[1:])
        rows = np.zeros((len(head.mask), head.entries, *array.shape[1:]), np.float32)
        if name == "biases":
            rows[:] = _NEW_CLASS_BIAS
        elif name != "weights":
            rows[:] = new[name].reshape(rows.shape)
        rows[:, list(old_row_of)] = old_rows[:, list(old_row_of.values())]
        parameters[name] = rows.reshape(-1, *array.shape[1:])
    return parameters


def _convert_grey_or_colour(weights: Tensor) -> Tensor:
    """Turn filters for colour into filters for grey, or the reverse. A grey picture gives the same output."""
    if weights.shape[1] == 3:
        return weights.sum(axis=1, keepdims=True)
    return weights * _LUMA[:, None, None]


def _new_parameters(layer: Layer, head: Yolo | None, seed: int) -> Parameters:
    """Start a layer as the C program does, unless it makes the input of `head`.

    Such a layer starts by predicting the head's anchors, with no object in any of them. Random weights there
    would add noise to every box, which a short run has no time to unlearn.
    """
    rng = np.random.default_rng([seed, layer.index])
    parameters = {spec.name: _new_array(spec, layer, rng) for spec in layer.specs}
    if head and isinstance(layer, Convolutional):
        parameters["weights"].fill(0)
        parameters["biases"][head.objectness_entry :: head.entries] = _OBJECTNESS_BIAS
    return parameters


def _new_array(spec: Parameter, layer: Layer, rng: np.random.Generator) -> Tensor:
    if spec.name == "weights" and layer.type != "shortcut":
        bound = math.sqrt(2 / math.prod(spec.shape[1:]))
        return rng.uniform(-bound, bound, spec.shape).astype(np.float32)
    if spec.name in ("biases", "rolling_mean"):
        return np.zeros(spec.shape, np.float32)
    return np.ones(spec.shape, np.float32)
