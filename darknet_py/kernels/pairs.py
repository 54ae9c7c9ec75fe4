"""Algorithms for a layer whose filters fill half a vector: each filter takes two lanes (src/pairs.h)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import Isa
from .convolution import Algorithm, Convolution, Im2colGemm, Stem
from .program import Floats
from .steps import require
from .views import FLOAT, round_up


class Paired(Algorithm):
    """Weights are [pair][filter][2]. A run of inputs that is odd ends with a weight of zero."""

    can_pool = stores_bytes = False

    @classmethod
    def can_pair(cls, conv: Convolution, isa: Isa) -> bool:
        """Pixels are stored two at a time."""
        is_dense = all(view.is_dense and view.dtype == FLOAT for view in (conv.target, conv.shortcut) if view)
        return is_dense and 2 * conv.target.channels == isa.lanes and not (conv.size[1] % 2 or conv.pooled)

    def describe(self, conv: Convolution) -> str:
        return f"{super().describe(conv)} in pairs"

    def runs(self, weights: Floats) -> Floats:
        """As [filter][run][input], where a run's inputs lie side by side in memory."""
        raise NotImplementedError

    def load(self, conv: Convolution, bank: list[NDArray[Any]], packed: NDArray[Any], table: Floats) -> None:
        weights, gains, biases = bank
        runs = self.runs(weights * gains[:, None, None, None])
        padded = np.zeros((*runs.shape[:2], round_up(runs.shape[2], 2)), np.float32)
        padded[..., : runs.shape[2]] = runs
        packed[: padded.size] = padded.reshape(len(weights), -1, 2).swapaxes(0, 1).ravel()
        table[::2], table[1::2] = biases, 0

    def _schedule(self, conv: Convolution) -> dict[str, Any]:
        schedule = super()._schedule(conv)
        fits = schedule["vectors"] == 1 and schedule["block"] % 2 == 0
        require(fits and self.can_pair(conv, self.isa), "these pixels cannot be paired")
        return schedule | {"paired": True}


class PairedGemm(Paired, Im2colGemm):
    @classmethod
    def can_pair(cls, conv: Convolution, isa: Isa) -> bool:
        """What follows an odd number of channels might be NaN."""
        return super().can_pair(conv, isa) and conv.source.channels % 2 == 0

    def runs(self, weights: Floats) -> Floats:
        return weights.transpose(0, 2, 3, 1).reshape(len(weights), 1, -1)


class PairedStem(Paired, Stem):
    def runs(self, weights: Floats) -> Floats:
        return weights.reshape(len(weights), -1, weights.shape[3])
