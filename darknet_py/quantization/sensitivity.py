"""How much each layer's rounding changes a model's predictions, and which layers to keep in float32."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ..backends import Backend
from ..backends.native.precision import Prices, int8_prices
from ..heads.base import Candidates
from ..kernels import Target
from ..kernels.instruction_sets import ISAS
from ..layers.base import Layer
from ..layers.model import Model
from ..ops import Tensor

_TOLERATED_TOTAL_LOSS = 1e-3  # The int8 layers' losses may add up to this.
_MOST_LAYER_LOSS = 0.05**2  # A layer that loses more stays in float32, whatever that costs.
_NEGLIGIBLE_LOSS = 0.5  # A layer that loses less than this share of the mean loss is always quantized.
# The layers that stay in float32 may take these shares of the whole model's time and parameters.
_TIME_ALLOWED = 0.06
_PARAMETERS_ALLOWED = 0.1
# The layers that are not rounded before their activations may take this share of the time.
_PREACTIVATIONS_TIME_ALLOWED = 0.03
# A layer that is no quicker in int8 counts as saving this share of its time, so it is not ranked as free.
_LEAST_SAVING = 0.05
# A file must not depend on the machine that made it, so layers are always priced for this one processor.
_REFERENCE_TARGET = Target.with_features(ISAS["avx512_vnni"].features, threads=2, l2_bytes=1 << 20)


def predict(backend: Backend, x: Tensor) -> Candidates:
    """Return every box, however low its score. A classifier's output counts as one box's scores."""
    if backend.heads:
        return backend.candidates(x[None], -1, 0.5)[0]
    scores = backend.forward(x[None])[0].reshape(1, -1)
    return Candidates(np.ones((1, 4), np.float32), np.ones(1, np.float32), scores)


def score_energy(found: Candidates) -> float:
    """Return the sum of the squared scores, which is large where a model finds much."""
    return float(np.square(found.scores).sum())


def loss(found: Sequence[Candidates], expected: Sequence[Candidates]) -> float:
    """Return the squared error of the scores and the boxes, relative to the energy of the expected scores.

    A box's error is a fraction of its size, and is weighted by its best score.
    """
    total = 0.0
    for ours, true in zip(found, expected, strict=True):
        box_errors = (ours.boxes - true.boxes) / np.tile(true.boxes[:, 2:], 2).clip(1e-3)
        total += np.square(ours.scores - true.scores).sum()
        total += np.square(true.scores.max(axis=1)) @ np.square(box_errors.clip(-1, 1)).sum(axis=1)
    return float(total / max(sum(map(score_energy, expected)), 1e-30))


def layers_to_keep_in_float(model: Model, losses: Mapping[Layer, float]) -> set[Layer]:
    """Choose the layers that stay in float32. At least one layer is left to quantize."""
    prices = _layer_prices(model, losses)

    def time_saved(layer: Layer) -> float:
        float32, int8 = prices[layer]
        return max(float32 - int8, _LEAST_SAVING * float32)

    time = _TIME_ALLOWED * sum(map(min, prices.values()))
    parameters = _PARAMETERS_ALLOWED * sum(layer.parameter_count for layer in losses)
    chosen = _choose_within_budget(losses, time_saved, time, parameters)
    if len(chosen) == len(losses):
        chosen.remove(min(losses, key=losses.__getitem__))
    return chosen


def preactivations_to_keep_in_float(losses: Mapping[Layer, float], network: Sequence[Layer]) -> set[Layer]:
    """Choose the layers that are not rounded before their activations. ONNX Runtime runs them in floats."""
    time = _PREACTIVATIONS_TIME_ALLOWED * sum(layer.flops for layer in network)
    # ONNX Runtime reads a picture's few channels as quickly in floats, so the first layer is almost free.
    return _choose_within_budget(losses, lambda layer: 1 if layer.index == 0 else layer.flops, time, math.inf)


def _choose_within_budget(
    losses: Mapping[Layer, float], cost: Callable[[Layer], float], time: float, parameters: float
) -> set[Layer]:
    """Choose the layers that lose most for their cost, until the rest lose little or a budget is spent."""
    chosen = {layer for layer in losses if losses[layer] > _MOST_LAYER_LOSS}
    rest = [layer for layer in losses if layer not in chosen]
    remaining_loss = sum(losses[layer] for layer in rest)
    for layer in sorted(rest, key=lambda layer: -losses[layer] / cost(layer)):
        mean_loss = remaining_loss / len(losses)
        matters = remaining_loss > _TOLERATED_TOTAL_LOSS and losses[layer] > _NEGLIGIBLE_LOSS * mean_loss
        if matters and cost(layer) <= time and layer.parameter_count <= parameters:
            chosen.add(layer)
            time -= cost(layer)
            parameters -= layer.parameter_count
            remaining_loss -= losses[layer]
    return chosen


def _layer_prices(model: Model, layers: Iterable[Layer]) -> dict[Layer, Prices]:
    """Ask the planner what each layer costs. With no int8 kernel, it costs its multiply-adds either way."""
    graph = model.graph(model.default_outputs)
    with_kernels: dict[int, Prices] = {}
    for node in graph.nodes:
        if node.layer and (found := int8_prices(graph, node, _REFERENCE_TARGET)):
            with_kernels.setdefault(node.layer.index, found)
    prices = {}
    for layer in layers:
        multiply_adds = layer.flops / 2 / _REFERENCE_TARGET.isa.lanes
        prices[layer] = with_kernels.get(layer.index, Prices(float32=multiply_adds, int8=multiply_adds))
    return prices
