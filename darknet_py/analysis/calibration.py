"""From what a float model's tensors hold on sample inputs, to the same model in int8."""

from collections.abc import Collection, Sequence
from functools import cache, cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from ..graph import Node
from ..graph.precision import moves_values
from ..layers.base import INPUT, Layer, Parameters
from ..layers.convolutional import Convolutional
from ..layers.model import Model
from ..ops import Tensor
from ..quantization import Quantization
from .rounding import InputMoments, round_weights

# A value's bin is the upper half of its bits, so one histogram suits any range. These are the middles.
_BINS = (np.arange(1 << 16, dtype=np.uint32) << 16 | 0x8000).view(np.float32)
_SHRINKINGS = 2 ** np.linspace(0, -3, 49)  # of each end of a range
# The largest values are the rare ones that make a detection, so cutting them costs more than its share.
_CLIPPING_WEIGHT = 2.0

Histogram = NDArray[np.int64]


class Calibration:
    """Give `observe` the tensors in `watched` for each input, and then ask for an `int8_model`."""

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
        self.watched = sorted(sources.union(*self._families) - {INPUT})

    def observe(self, x: Tensor, watched: Sequence[Tensor]) -> None:
        tensors = {INPUT: x, **dict(zip(self.watched, watched, strict=True))}
        for family, histogram in zip(self._families, self._histograms, strict=True):
            for index in family:
                histogram += histogram_of(tensors[index])
            if histogram[~np.isfinite(_BINS)].any():
                raise DarknetError(f"layer {family[0]} overflows; the model's training probably diverged")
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
        return model

    @cached_property
    def _ranges(self) -> list[tuple[list[int], Quantization]]:
        return list(zip(self._families, map(best_range, self._histograms), strict=True))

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


def best_range(histogram: Histogram) -> Quantization:
    """The one with the least squared error, from rounding the values inside it and clipping the rest."""
    kept = (histogram > 0) & (np.abs(_BINS) > 1e-30)  # zero is exact in every range
    values, counts = _BINS[kept].astype(np.float64), histogram[kept]

    def clipping(ends: NDArray[np.float64], sign: int) -> NDArray[np.float64]:
        return np.maximum(sign * (values - ends[:, None]), 0) ** 2 @ counts

    lows, highs = values.min(initial=0) * _SHRINKINGS, values.max(initial=0) * _SHRINKINGS
    rounding = counts.sum() * ((highs - lows[:, None]) / 255) ** 2 / 12
    errors = rounding + _CLIPPING_WEIGHT * (clipping(lows, -1)[:, None] + clipping(highs, 1))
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
