"""Batch norm and group norm."""

import numpy as np

from . import Tensor


def batch_norm_affine(
    scales: Tensor, biases: Tensor, means: Tensor, variances: Tensor, epsilons: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Each channel's (scale, shift). One epsilon goes inside the square root, and the other outside it."""
    scale = scales / (np.sqrt(variances.astype(np.float64) + epsilons[0]) + epsilons[1])
    return scale.astype(np.float32), (biases - means * scale).astype(np.float32)


def standardize_groups(x: Tensor, groups: int, epsilon: float) -> Tensor:
    """Give each run of channels zero mean and unit variance."""
    grouped = x.reshape(groups, -1)
    y = grouped - grouped.mean(axis=1, keepdims=True)
    y /= np.sqrt(np.square(y).mean(axis=1, keepdims=True) + np.float32(epsilon))
    return y.reshape(x.shape)
