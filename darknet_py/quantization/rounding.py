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

_MOST_CHANNELS = 2048  # In a group with more channels, each weight is rounded to the nearest integer.
_MOST_PIXELS = 4096  # About this many pixels of each input count towards the covariance.
_DAMPING = 0.1  # This share of the mean variance is added to each variance, since the pictures are few.
_NEIGHBOUR_CORRELATION = 0.6  # Pixels that are side by side are taken to have this correlation.


class InputMoments:
    """The means and covariances of a layer's input channels, group by group."""

    def __init__(self, layer: Layer) -> None:
        groups = 1
        channels = layer.inputs
        if isinstance(layer, Convolutional):
            groups = layer.groups
            channels = layer.weights_shape[1]
        self.means = np.zeros((groups, channels))
        self._count = 0
        self._scatter = np.zeros((groups, channels, channels)) if channels <= _MOST_CHANNELS else None

    def observe(self, x: Tensor) -> None:
        """Add one input, by the parallel variance algorithm of Chan et al.

        Subtracting the squared mean at the end instead could give a constant channel a negative variance.
        """
        pixels = x.reshape(*self.means.shape, -1)
        stride = (pixels.shape[2] // _MOST_PIXELS) | 1  # An odd stride seldom stays in the same columns.
        pixels = pixels[:, :, ::stride].astype(np.float64)
        count = pixels.shape[2]
        means = pixels.mean(axis=2)
        shift = means - self.means
        share = count / (self._count + count)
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
    """Return the integers, each filter's scale, and what the rounding adds to each filter's mean output.

    The sum of two neighbouring products fits 16 bits, so that an export need not round the weights again.
    """
    groups, channels = moments.means.shape
    in_pairs = weights.ndim == 4 and adds_in_pairs(weights.shape, groups)
    _, scales = quantize_filters(weights)
    if in_pairs:
        scales = np.maximum(scales, largest_pairs(weights) / (MOST_PAIR - 1))  # Rounding may add 1.
    by_group = groups, len(weights) // groups, channels, -1
    scaled = (weights.T / scales).T.reshape(by_group)
    taps = scaled.shape[3]
    covariances = moments.covariances
    if covariances is None:
        integers = np.rint(scaled).astype(np.int8)
    else:
        tap_feedback = _feedback_matrices(_tap_covariance(taps))[0]
        integers = _round_with_feedback(scaled, _feedback_matrices(covariances), tap_feedback, in_pairs)
    errors = (integers - scaled) @ np.ones(taps, np.float32)
    mean_errors = (errors @ moments.means[:, :, None]).ravel() * scales
    return integers.reshape(weights.shape), scales, mean_errors.astype(np.float32)


def _tap_covariance(taps: int) -> NDArray[np.float64]:
    side = np.arange(math.isqrt(taps))
    along_an_axis = _NEIGHBOUR_CORRELATION ** np.abs(side - side[:, None])
    return np.kron(along_an_axis, along_an_axis)[None]


def _feedback_matrices(covariances: NDArray[Any]) -> Tensor:
    """Return [group][k][j], the share of weight j's error that weight k takes on: 1 at k = j, and 0 before.

    Each matrix is the transpose of U in covariance = U D U', with U unit upper triangular.
    """
    count = covariances.shape[1]
    damping = _DAMPING * covariances.trace(axis1=1, axis2=2) / count + 1e-30
    backwards = np.linalg.cholesky(covariances[:, ::-1, ::-1] + damping[:, None, None] * np.eye(count))
    upper = (backwards / backwards.diagonal(axis1=1, axis2=2)[:, None])[:, ::-1, ::-1]
    return np.ascontiguousarray(upper.swapaxes(1, 2), np.float32)


def _round_with_feedback(
    scaled: Tensor, channel_feedback: Tensor, tap_feedback: Tensor, in_pairs: bool
) -> NDArray[np.int8]:
    """Round one tap at a time. `scaled`, the weights over their scales, is [group][filter][channel][tap]."""
    exact = np.ascontiguousarray(scaled.transpose(3, 0, 2, 1))  # [tap][group][channel][filter]
    rounded = np.empty_like(exact)
    errors = np.zeros_like(exact)
    for tap in range(len(exact)):
        from_earlier_taps = channel_feedback @ np.tensordot(tap_feedback[tap, :tap], errors[:tap], 1)
        rounded[tap] = _round_tap(exact[tap], from_earlier_taps, channel_feedback, in_pairs)
        errors[tap] = exact[tap] - rounded[tap]
    return np.ascontiguousarray(rounded.transpose(1, 3, 2, 0), np.int8)


def _round_tap(exact: Tensor, from_earlier_taps: Tensor, channel_feedback: Tensor, in_pairs: bool) -> Tensor:
    """Round one tap's weights, one channel at a time. The weights and errors are [group][channel][filter]."""
    channels = exact.shape[1]
    corrected = exact + from_earlier_taps
    rounded = np.empty_like(exact)
    errors = np.zeros_like(exact)
    for channel in range(channels):
        shares = channel_feedback[:, None, channel, :channel]  # [group][1][earlier channel]
        from_earlier_channels = (shares @ errors[:, :channel])[:, 0]
        values = corrected[:, channel] + from_earlier_channels  # [group][filter]
        if in_pairs and channels % 2 == 1:
            # A pair may then span two taps, so each weight gets half the limit.
            values = values.clip(-MOST_PAIR // 2, MOST_PAIR // 2)
        elif in_pairs and channel % 2 == 1:  # The second weight of a pair gets what the first has left.
            first = rounded[:, channel - 1]
            values = values.clip(-MOST_PAIR - first, MOST_PAIR - first)
        rounded[:, channel] = np.rint(values).clip(-127, 127)
        errors[:, channel] = exact[:, channel] - rounded[:, channel]
    return rounded
