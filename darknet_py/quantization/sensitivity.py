"""How much each layer's rounding changes a model's answers, and which layers to spare it."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..backends import Backend
from ..layers.base import Layer
from ..layers.convolutional import Convolutional
from ..layers.heads import Candidates
from ..ops import Tensor

_TOLERATED = 1e-3  # the sum of the int8 layers' losses
_RUINOUS = 0.05**2  # one layer's loss
_NEGLIGIBLE = 0.5  # of their mean
_TIME_ALLOWED, _PARAMETERS_ALLOWED = 0.06, 0.1  # for the layers that stay in float32, as shares of the whole
_RESULTS_TIME_ALLOWED = 0.03  # likewise, for those that are not rounded before their activations
_WIDE = 64  # filters, and weights in each


def answers(backend: Backend, x: Tensor) -> Candidates:
    """Every box, however weak. A classifier's output counts as one box's scores."""
    if backend.heads:
        return backend.candidates(x[None], -1, 0.5)[0]
    return Candidates(
        np.ones((1, 4), np.float32), np.ones(1, np.float32), backend.forward(x[None])[0].reshape(1, -1)
    )


def strength(found: Candidates) -> float:
    return float(np.square(found.scores).sum())


def loss(found: Sequence[Candidates], expected: Sequence[Candidates]) -> float:
    """The squared error of the scores, and of the boxes as fractions of their sizes, over their strength."""
    total = 0.0
    for ours, true in zip(found, expected, strict=True):
        moved = (ours.boxes - true.boxes) / np.tile(true.boxes[:, 2:], 2).clip(1e-3)
        total += np.square(ours.scores - true.scores).sum()
        total += np.square(true.scores.max(axis=1)) @ np.square(moved.clip(-1, 1)).sum(axis=1)
    return float(total / max(sum(map(strength, expected)), 1e-30))


def layers_to_spare(losses: Mapping[Layer, float]) -> set[Layer]:
    """Those that should stay in float32. At least one layer does not."""
    time = _TIME_ALLOWED * sum(layer.flops for layer in losses)
    parameters = _PARAMETERS_ALLOWED * sum(layer.parameter_count for layer in losses)
    spared = _worth_sparing(losses, _time_saved, time, parameters)
    if len(spared) == len(losses):
        spared.remove(min(losses, key=losses.__getitem__))
    return spared


def results_to_spare(losses: Mapping[Layer, float], network: Sequence[Layer]) -> set[Layer]:
    """Those not to round before their activations, so that ONNX Runtime runs them in floats."""
    time = _RESULTS_TIME_ALLOWED * sum(layer.flops for layer in network)
    # It reads a picture's few channels as quickly in floats, so the first layer costs next to nothing.
    return _worth_sparing(losses, lambda layer: layer.flops if layer.index else 1, time, math.inf)


def _worth_sparing(
    losses: Mapping[Layer, float], cost: Callable[[Layer], float], time: float, parameters: float
) -> set[Layer]:
    """Those that lose most for their cost, until the rest lose little or an allowance is spent.

    A layer that would spoil the model is spared whatever it costs.
    """
    spared = {layer for layer in losses if losses[layer] > _RUINOUS}
    rest = [layer for layer in losses if layer not in spared]
    left = sum(losses[layer] for layer in rest)
    for layer in sorted(rest, key=lambda layer: -losses[layer] / cost(layer)):
        matters = left > _TOLERATED and losses[layer] > _NEGLIGIBLE * left / len(losses)
        if matters and cost(layer) <= time and layer.parameter_count <= parameters:
            spared.add(layer)
            time, parameters = time - cost(layer), parameters - layer.parameter_count
            left -= losses[layer]
    return spared


def _time_saved(layer: Layer) -> float:
    """Roughly, in the time of an int8 operation. A narrow product waits on memory at any precision."""
    if layer.index == 0:  # a picture's three channels fit one dot product
        return 3 * layer.flops
    m, _, k, _ = layer.gemm_shapes[0]
    has_winograd = isinstance(layer, Convolutional) and layer.size == 3 and layer.window.strides == (1, 1)
    return layer.flops * (1 if has_winograd else 3) * min(m, k, _WIDE) / _WIDE
