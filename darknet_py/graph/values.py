"""Symbolic tensors. Shapes and axes describe one image; the batch axis before them is implied."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..layers.base import Shape

Operand: TypeAlias = "Value | NDArray[Any]"  # an array is a constant, the same for every image

_serials = count()


def _arithmetic(op: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        other = other if isinstance(other, Value) else np.asarray(other, np.float32)
        operands = (other, self) if reflected else (self, other)
        return Value(op, np.broadcast_shapes(self.shape, other.shape), *operands)

    return method


class Value:
    """The result of one operation. An operation that ONNX also has goes by its name there."""

    __array_ufunc__ = None  # so that `array * value` comes to __rmul__

    def __init__(self, op: str, shape: Sequence[int], *operands: Operand, **options: Any) -> None:
        self.op = op
        self.shape: Shape = tuple(map(int, shape))
        self.operands = operands
        self.options = options
        self.layer: int | None = None  # the one that it is a part of
        self.serial = next(_serials)  # higher than those of its operands

    __add__, __radd__ = _arithmetic("Add"), _arithmetic("Add")
    __mul__, __rmul__ = _arithmetic("Mul"), _arithmetic("Mul")
    __sub__, __rsub__ = _arithmetic("Sub"), _arithmetic("Sub", reflected=True)
    __truediv__ = _arithmetic("Div")
    __pow__ = _arithmetic("Pow")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, slices: slice | tuple[slice, ...]) -> "Value":
        slices = slices if isinstance(slices, tuple) else (slices,)
        ranges = [range(length)[part] for length, part in zip(self.shape, slices, strict=False)]
        shape = (*map(len, ranges), *self.shape[len(ranges) :])
        return self if shape == self.shape else Value("Slice", shape, self, ranges=ranges)

    def map(self, op: str, **options: float) -> "Value":
        """A function of each element."""
        return Value(op, self.shape, self, **options)

    def clip(self, low: float, high: float) -> "Value":
        return self.map("Clip", low=float(low), high=float(high))

    def above(self, bound: float) -> "Value":
        """One where an element is greater, and zero elsewhere."""
        return self.map("Above", bound=float(bound))

    def scaled(self, gain: ArrayLike, offset: ArrayLike = 0) -> "Value":
        """`self * gain + offset`, less the steps that would change nothing."""
        y = self if np.all(np.equal(gain, 1)) else self * _compact(gain)
        return y + _compact(offset) if np.any(offset) else y

    def reduce(self, op: str, *axes: int) -> "Value":
        """ReduceSum, ReduceMean or ReduceMax. The axes stay, with length 1."""
        shape = [1 if axis in axes else length for axis, length in enumerate(self.shape)]
        return Value(op, shape, self, axes=axes)

    def softmax(self, axis: int) -> "Value":
        return Value("Softmax", self.shape, self, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        shape = tuple(math.prod(self.shape) // -math.prod(shape) if n == -1 else n for n in shape)
        source = self.operands[0] if self.op == "Reshape" and shape != self.shape else self
        assert isinstance(source, Value) and math.prod(shape) == math.prod(self.shape)
        return source if shape == source.shape else Value("Reshape", shape, source)

    def transpose(self, *axes: int) -> "Value":
        return Value("Transpose", [self.shape[axis] for axis in axes], self, axes=axes)

    def pad(self, *widths: tuple[int, int], fill: float = 0.0) -> "Value":
        """(before, after) for each leading axis. A negative `after` cuts the end off."""
        widths += ((0, 0),) * (len(self.shape) - len(widths))
        added = [(before, max(after, 0)) for before, after in widths]
        shape = [length + sum(pair) for length, pair in zip(self.shape, added, strict=True)]
        padded = Value("Pad", shape, self, widths=added, fill=fill) if np.any(added) else self
        return padded[tuple(slice(after if after < 0 else None) for _, after in widths)]

    def take(self, indices: ArrayLike, axis: int) -> "Value":
        picks = np.asarray(indices, np.int64).ravel()
        shape = (*self.shape[:axis], len(picks), *self.shape[axis + 1 :])
        return Value("Gather", shape, self, picks, axis=axis)

    def beside(self, constant: NDArray[np.float32]) -> "Value":
        """A copy of `constant` for each image of this value's batch."""
        return Value("Repeat", constant.shape, constant, self)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    parts = [part for part in parts if part.shape[axis]]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return parts[0] if len(parts) == 1 else Value("Concat", shape, *parts, axis=axis)


def where(mask: NDArray[np.bool_], chosen: Value, otherwise: Value) -> Value:
    return Value("Where", chosen.shape, mask, chosen, otherwise) if mask.any() else otherwise


def ancestry(values: Iterable[Value], follows: Callable[[Value], bool] = lambda _: True) -> list[Value]:
    """The values and all that they are computed from, each after its operands."""
    found: set[Value] = set()
    waiting = list(values)
    while waiting:
        if (value := waiting.pop()) not in found and follows(value):
            found.add(value)
            waiting += [operand for operand in value.operands if isinstance(operand, Value)]
    return sorted(found, key=lambda value: value.serial)


def _compact(constant: ArrayLike) -> NDArray[np.float32]:
    """The smallest array that broadcasts to the same values."""
    array = np.asarray(constant, np.float32)
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array.reshape(()) if array.size == 1 else array
