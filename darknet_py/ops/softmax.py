"""Softmax, plain and over a tree of classes."""

import numpy as np
from numpy.typing import NDArray

from . import Tensor


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    powers = np.exp(x - x.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def softmax_by_group(x: Tensor, starts: NDArray[np.intp]) -> Tensor:
    """A softmax over each run of the last axis, the runs beginning at `starts`."""
    lengths = np.diff(starts, append=x.shape[-1])
    powers: Tensor = np.exp(x - np.maximum.reduceat(x, starts, axis=-1).repeat(lengths, axis=-1))
    sums: Tensor = np.add.reduceat(powers, starts, axis=-1)
    return powers / sums.repeat(lengths, axis=-1)


def path_products(conditional: Tensor, parents: NDArray[np.intp]) -> Tensor:
    """Each class's probability times those of all its ancestors, along the last axis."""
    products = conditional.copy()
    ancestors = parents.copy()  # the nearest ancestor that a class's product still lacks
    while (lacking := np.flatnonzero(ancestors >= 0)).size:
        products[..., lacking] *= products[..., ancestors[lacking]]
        ancestors[lacking] = ancestors[ancestors[lacking]]
    return products
