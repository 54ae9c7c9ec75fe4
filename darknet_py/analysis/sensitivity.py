"""How much each layer's rounding changes a model's answers, and which layers to spare it."""

from collections.abc import Mapping, Sequence

import numpy as np

from .. import kernels
from ..backends import Backend
from ..backends.evaluated import EvaluatedBackend
from ..layers.base import Layer
from ..layers.heads import Candidates
from ..layers.model import Model
from ..ops import Tensor

_TOLERATED = 1e-3  # the sum of the int8 layers' losses
_NEGLIGIBLE = 0.02  # of that sum
_FLOAT_SHARES = np.array([0.04, 0.05])  # of the multiply-adds and of the parameters, at most, stay in float32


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


def all_in_int8(model: Model, threads: int | None) -> Backend:
    """It rounds in every int8 layer, whether or not this processor would find that quicker."""
    if not kernels.available():
        return EvaluatedBackend(model, model.default_outputs)
    from ..backends.native import NativeBackend
    from ..backends.native.precision import simulated_int8

    return NativeBackend(model, model.default_outputs, kernels.host_target(threads), narrow=simulated_int8)


def layers_to_spare(losses: Mapping[Layer, float]) -> set[Layer]:
    """Those that lose most for their work, until the rest lose little or the allowance is spent."""
    costs = {layer: np.array([layer.flops, layer.parameter_count]) for layer in losses}
    allowance, left = _FLOAT_SHARES * sum(costs.values()), sum(losses.values())
    spared = set()
    for layer in sorted(losses, key=lambda layer: -losses[layer] / layer.flops):
        if left > _TOLERATED and losses[layer] > _NEGLIGIBLE * left and (costs[layer] <= allowance).all():
            spared.add(layer)
            allowance, left = allowance - costs[layer], left - losses[layer]
    return spared
