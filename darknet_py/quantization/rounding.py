"""Rounding a layer's weights to int8 so that their errors cancel on the inputs that it really gets.

Each weight is rounded after taking on a share of the errors made so far, as in GPTQ (Frantar et al.,
2022). A patch's covariance is taken to be that of its channels times that of its taps, which needs
few pictures and little time.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..layers.base import Layer
from ..layers.convolutional import Convolutional
from ..low_precision import MOST_PAIR, adds_in_pairs, largest_pairs, quantize_filters
from ..ops import Tensor

_MOST_CHANNELS = 2048  # of a group; with more, each weight is rounded to the nearest
_MOST_PIXELS = 4096  # of one input, for its covariance
_DAMPING = 0.1  # of the mean variance, added to each, for what a few pictures cannot show
_NEIGHBOURS = 0.6  # the correlation between pixels side by side


class InputMoments:
    """The means and covariances of a layer's input channels, group by group."""

    def __init__(self, layer: Layer) -> None:
        groups, channels = 1, layer.inputs
        if isinstance(layer, Convolutional):
            groups, channels = layer.groups, layer.weights_shape[1]
        self.means, self._count = np.zeros((groups, channels)), 0
        self._scatter = np.zeros((groups, channels, channels)) if channels <= _MOST_CHANNELS else None

    def observe(self, x: Tensor) -> None:
        """Products are taken about the mean, as Chan et al. merge them.

        Taking the mean's square off afterwards would leave a constant channel a negative variance.
        """
        pixels = x.reshape(*self.means.shape, -1)
        pixels = pixels[:, :, :: pixels.shape[2] // _MOST_PIXELS | 1].astype(np.float64)
        means, count = pixels.mean(axis=2), pixels.shape[2]
        shift, share = means - self.means, count / (self._count + count)
        if self._scatter is not None:
            pixels -= means[:, :, None]
            self._scatter += pixels @ pixels.swapaxes(1, 2)
            self._scatter += self._count * share * shift[:, :, None] * shift[:, None]
        self.means += share * shift
        self._count += count

    @property
    def covariances(self) -> NDArray[np.float64] | None:
        return None if self._scatter is None else self._scatter / self._count


def round_weights(weights: Tensor, moments: InputMoments) -> tuple[NDArray[np.int8], Tensor, Tensor]:
    """The integers, each filter's scale, and what the rounding adds to each filter's mean output.

    No two products overflow 16 bits, so that an export need not round the weights again.
    """
    groups, channels = moments.means.shape
    in_pairs = weights.ndim == 4 and adds_in_pairs(weights.shape, groups)
    _, scales = quantize_filters(weights)
    if in_pairs:
        scales = np.maximum(scales, largest_pairs(weights) / (MOST_PAIR - 1))  # rounding may add 1
    by_group = groups, len(weights) // groups, channels, -1
    steps = (weights.T / scales).T.reshape(by_group)
    if (covariances := moments.covariances) is None:
        integers = np.rint(steps).astype(np.int8)
    else:
        by_tap = _feedback(_tap_covariance(steps.shape[3]))[0]
        integers = _with_feedback(steps, _feedback(covariances), by_tap, in_pairs)
    errors = (integers - steps) @ np.ones(steps.shape[3], np.float32)
    drift = (errors @ moments.means[:, :, None]).ravel() * scales
    return integers.reshape(weights.shape), scales, drift.astype(np.float32)


def _tap_covariance(taps: int) -> NDArray[np.float64]:
    side = np.arange(math.isqrt(taps))
    along_an_axis = _NEIGHBOURS ** np.abs(side - side[:, None])
    return np.kron(along_an_axis, along_an_axis)[None]


def _feedback(covariances: NDArray[Any]) -> Tensor:
    """[group][k][j]: how much of the error in weight j weight k takes on. It is 1 at k = j, and 0 before.

    This is the transpose of U in covariance = U D U', with U unit upper triangular.
    """
    count = covariances.shape[1]
    damping = _DAMPING * covariances.trace(axis1=1, axis2=2) / count + 1e-30
    backwards = np.linalg.cholesky(covariances[:, ::-1, ::-1] + damping[:, None, None] * np.eye(count))
    upper = (backwards / backwards.diagonal(axis1=1, axis2=2)[:, None])[:, ::-1, ::-1]
    return np.ascontiguousarray(upper.swapaxes(1, 2), np.float32)


def _with_feedback(steps: Tensor, by_channel: Tensor, by_tap: Tensor, in_pairs: bool) -> NDArray[np.int8]:
    """`steps` is [group][filter][channel][tap], as the result is."""
    wanted = np.ascontiguousarray(steps.transpose(3, 0, 2, 1))
    rounded, errors = np.empty_like(wanted), np.zeros_like(wanted)
    channels = wanted.shape[2]
    for tap in range(len(wanted)):
        aims = wanted[tap] + by_channel @ np.tensordot(by_tap[tap, :tap], errors[:tap], 1)
        for c in range(channels):
            aim = aims[:, c] + (by_channel[:, None, c, :c] @ errors[tap, :, :c])[:, 0]
            if in_pairs and channels % 2:
                aim = aim.clip(-MOST_PAIR // 2, MOST_PAIR // 2)
            elif in_pairs and c % 2:
                partner = rounded[tap, :, c - 1]
                aim = aim.clip(-MOST_PAIR - partner, MOST_PAIR - partner)
            rounded[tap, :, c] = np.rint(aim).clip(-127, 127)
            errors[tap, :, c] = wanted[tap, :, c] - rounded[tap, :, c]
    return np.ascontiguousarray(rounded.transpose(1, 3, 2, 0), np.int8)
