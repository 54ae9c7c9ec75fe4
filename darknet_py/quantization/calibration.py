"""From what a float model's tensors hold on sample inputs, to the same model in int8."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..graph import Graph, Node, op
from ..graph.precision import moves_values
from ..layers.base import INPUT, Layer, Parameters
from ..layers.convolutional import Convolutional
from ..layers.model import Model
from ..low_precision import Quantization
from ..ops import Tensor
from ..ops.activations import ACTIVATIONS
from .rounding import InputMoments, round_weights

# A value's bin is the upper half of its bits, so one histogram suits any range. These are the middles.
_BINS = (np.arange(1 << 16, dtype=np.uint32) << 16 | 0x8000).view(np.float32)
_SHRINKINGS = 2 ** np.linspace(0, -3, 49)  # of each end of a range
# The largest values are the rare ones that make a detection, so cutting them costs more than its share.
_CLIPPING_WEIGHT = 2.0
_NUDGE = 1e-3  # of a value, to measure an activation's slope there

Histogram = NDArray[np.int64]


class Calibration:
    """For each input, `observe` some tensors, and then ask for an `int8_model`.

    They are the outputs of the model's graph for the layers in `watched`, after `before_activations`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        needed = model.needed_for(model.default_outputs)
        self.candidates = [layer for layer in needed if layer.can_be_int8]
        read, families = _read_as_bytes(self.candidates), _families(model, [layer.index for layer in needed])
        self._families = [family for family in families if read.intersection(family)]
        self._histograms = np.zeros((len(self._families), len(_BINS)), np.int64)
        self._moments = {layer: InputMoments(layer) for layer in self.candidates}
        self._rounded = cache(self._round)
        sources = {layer.sources[0] for layer in self.candidates}
        self._outputs = sorted(sources.union(*self._families) - {INPUT})
        self._preactivations = {layer: np.zeros(len(_BINS), np.int64) for layer in model.inner_convolutions}
        self.watched = [*(layer.index for layer in self._preactivations), *self._outputs]

    def before_activations(self, graph: Graph) -> Graph:
        """The first of the watched layers give what their activations are given."""
        count = len(self._preactivations)
        inner = [y.inputs[0] if isinstance(y.op, op.ActivateOp) else y for y in graph.outputs[:count]]
        return graph.giving([*inner, *graph.outputs[count:]])

    def observe(self, x: Tensor, watched: Sequence[Tensor]) -> None:
        """All of their values must be finite."""
        count = len(self._preactivations)
        for histogram, tensor in zip(self._preactivations.values(), watched[:count], strict=True):
            histogram += histogram_of(tensor)
        tensors = {INPUT: x, **dict(zip(self._outputs, watched[count:], strict=True))}
        for family, histogram in zip(self._families, self._histograms, strict=True):
            for index in family:
                histogram += histogram_of(tensors[index])
        for layer, moments in self._moments.items():
            moments.observe(tensors[layer.sources[0]])

    def int8_model(self, chosen: Collection[Layer]) -> Model:
        """The layers that are not `chosen` stay in float32."""

        model = self.model.with_parameters(
            lambda layer: dict(self._rounded(layer)) if layer in chosen else layer.read_parameters()
        )
        read = _read_as_bytes(chosen)
        ranges = {at: units for family, units in self._ranges if read.intersection(family) for at in family}
        model.declare_int8([layer.index for layer in chosen], ranges)
        model.preactivation_ranges = {
            layer.index: units for layer, units in self._preactivation_ranges.items() if layer in chosen
        }
        return model

    @cached_property
    def _ranges(self) -> list[tuple[list[int], Quantization]]:
        return list(zip(self._families, map(best_range, self._histograms), strict=True))

    @cached_property
    def _preactivation_ranges(self) -> dict[Layer, Quantization]:
        return {layer: best_range(seen, layer.activation) for layer, seen in self._preactivations.items()}

    def _round(self, layer: Layer) -> Parameters:
        """What rounding adds to each filter's mean output comes off its bias."""
        parameters = layer.read_parameters()
        integers, scales, drift = round_weights(parameters.pop("weights"), self._moments[layer])
        rounded = {
            name: array.copy() for name, array in parameters.items()
        }  # these would hold the floats alive
        if "rolling_mean" in rounded:
            rounded["rolling_mean"] += drift
        else:
            rounded["biases"] -= drift
        return cast(Parameters, rounded | {"weights": integers, "weight_scales": scales})


def histogram_of(x: Tensor) -> Histogram:
    return np.bincount(x.ravel().view(np.uint32) >> 16, minlength=len(_BINS))


def best_range(histogram: Histogram, activation: str = "linear") -> Quantization:
    """The one with the least squared error, from rounding the values inside it and clipping the rest.

    The error is that which is left after the activation.
    """
    kept = (histogram > 0) & (np.abs(_BINS) > 1e-30)  # zero is exact in every range
    values, counts = _BINS[kept].astype(np.float64), histogram[kept]
    # An activation that mixes channels has no answer for one value alone.
    function: Callable[[Any], Any] = ACTIVATIONS["linear" if "channels" in activation else activation]

    def clipping(clipped: NDArray[np.float64]) -> NDArray[np.float64]:
        return (function(clipped) - function(values)) ** 2 @ counts

    lows, highs = values.min(initial=0) * _SHRINKINGS, values.max(initial=0) * _SHRINKINGS
    slopes = (function(values * (1 + _NUDGE)) - function(values)) / (values * _NUDGE)
    rounding = slopes**2 @ counts * ((highs - lows[:, None]) / 255) ** 2 / 12
    below, above = clipping(np.maximum(values, lows[:, None])), clipping(np.minimum(values, highs[:, None]))
    errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Quantization.covering(lows[low], highs[high])


def _read_as_bytes(int8_layers: Collection[Layer]) -> set[int]:
    """A connected layer's time goes in fetching its weights, so its input stays in floats."""
    return {layer.sources[0] for layer in int8_layers if isinstance(layer, Convolutional)}


def _families(model: Model, indices: list[int]) -> list[list[int]]:
    """The layers, in groups that need one range between them because values only move among them."""
    graph = model.graph(indices)
    parents: dict[Node, Node] = {}

    def root(node: Node) -> Node:
        while node in parents:
            node = parents[node]
        return node

    for node in filter(moves_values, graph.nodes):
        parents |= {root(x): node for x in node.inputs if root(x) is not node}
    families: dict[Node, list[int]] = {}
    for index, node in zip([INPUT, *indices], [graph.input, *graph.outputs], strict=True):
        families.setdefault(root(node), []).append(index)
    return list(families.values())
