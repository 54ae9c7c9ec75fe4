"""Arrays that are the same for every image. They are read when asked for, so that weights can stream."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..ops import Shape, Tensor


class Constant:
    """`function(*arguments)`, where an argument may itself be a constant. No value is kept."""

    __slots__ = ("arguments", "dtype", "function", "shape")

    def __init__(
        self, shape: Shape, function: Callable[..., Any], *arguments: object, dtype: str = "f4"
    ) -> None:
        self.shape = shape
        self.function = function
        self.arguments = arguments
        self.dtype = dtype

    @classmethod
    def of(cls, values: ArrayLike) -> "Constant":
        array = np.asarray(values, np.float32)
        return cls(array.shape, np.asarray, array)

    def reshape(self, *shape: int) -> "Constant":
        return Constant(shape, np.reshape, self, shape)


ONE = Constant.of(1)
ZERO = Constant.of(0)


def read(*constants: Constant) -> list[Tensor]:
    """Compute the constants' values. An argument that they share, such as a part of a file, is read once."""
    known: dict[Constant, Any] = {}
    with np.errstate(all="ignore"):
        return [_value(constant, known) for constant in constants]


def _value(constant: Constant, known: dict[Constant, Any]) -> Any:
    if constant not in known:
        arguments = [_value(x, known) if isinstance(x, Constant) else x for x in constant.arguments]
        known[constant] = constant.function(*arguments)
    return known[constant]


class FilterBank(NamedTuple):
    """Output i is its weighted sum, times gains[i], plus biases[i].

    The gains stay apart from the weights, so that packing can apply them as it copies.
    """

    weights: Constant  # [filters, ...], float32 or int8
    gains: Constant = ONE
    biases: Constant = ZERO
    has_batch_norm: bool = False  # whether a batch norm is folded into the gains and the biases

    def read(self) -> list[Tensor]:
        """The three arrays, with a gain and a bias for every filter."""
        weights, *by_filter = read(self.weights, self.gains, self.biases)
        return [weights, *(x if x.ndim else np.full(len(weights), x) for x in by_filter)]

    def folded(self) -> tuple[Tensor, Tensor]:
        """(weights, biases), with the gains applied."""
        weights, gains, biases = self.read()
        with np.errstate(all="ignore"):
            return (weights.T * gains).T, biases
