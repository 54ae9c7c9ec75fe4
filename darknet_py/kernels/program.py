"""Steps whose buffers have been given places, encoded as C reads them.

C adds each offset to the address of a *space*. The arena is one space and the constants are another, so that
several workspaces can share one copy of the constants. Each of the caller's arrays is a space by itself.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .instruction_sets import Isa
from .steps import Step, require
from .views import Buffer, Storage, View

SCRATCH_SPACE = -1  # each thread's own
ARENA_SPACE = 0
CONSTANTS_SPACE = 1
FIRST_CALLER_SPACE = 2


class MemorySizes(NamedTuple):
    """The bytes in each space."""

    arena: int = 0
    constants: int = 0
    scratch: int = 0  # for each thread
    caller_arrays: tuple[int, ...] = ()


class Location(NamedTuple):
    """Where a tensor lies, in the terms of a NumPy array. The offset and the strides count bytes."""

    space: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # None for a dense array in C's order
    dtype: np.dtype


class Layout(NamedTuple):
    """Where every buffer lies."""

    places: Mapping[Buffer, tuple[int, int]]  # its space, and its offset there
    sizes: MemorySizes

    @classmethod
    def of_caller_arrays(cls, *views: View) -> "Layout":
        """The layout for steps that touch nothing but the caller's arrays."""
        places = {view.buffer: (space, 0) for space, view in enumerate(views, FIRST_CALLER_SPACE)}
        return cls(places, MemorySizes(caller_arrays=tuple(view.buffer.nbytes for view in views)))

    def locate(self, buffer: Buffer) -> tuple[int, int]:
        if buffer.storage == Storage.SCRATCH:
            return SCRATCH_SPACE, 0
        space, offset = self.places[buffer]
        space_bytes = (self.sizes.arena, self.sizes.constants, *self.sizes.caller_arrays)[space]
        require(0 <= offset <= space_bytes - buffer.nbytes, "a buffer must lie inside its space")
        return space, offset

    def locate_dense(self, view: View, shape: tuple[int, ...]) -> Location:
        """A view with no gaps, such as an NCHW tensor, as an array of this shape."""
        require(view.is_dense and math.prod(shape) == view.size, "the view must be dense, and of that size")
        space, offset = self.locate(view.buffer)
        return Location(space, offset + view.start, shape, None, view.dtype)

    def locate_nhwc(self, view: View) -> Location:
        """An NHWC view, as an array of [channels, height, width]."""
        space, offset = self.locate(view.buffer)
        strides = view.dtype.itemsize, view.row_stride, view.pixel_stride
        return Location(space, offset + view.start, view.shape, strides, view.dtype)


@dataclass(frozen=True)
class Program:
    """Steps that C runs in one call. Make one with `assemble`. Programs with the same code are equal."""

    code: memoryview = field(repr=False)  # a `struct step` for each step
    sizes: MemorySizes
    isas: frozenset[Isa]
    spaces_used: frozenset[int]
    spaces_written: frozenset[int]
    steps: tuple[Step, ...] = field(compare=False, repr=False)
    layout: Layout = field(compare=False, repr=False)

    @cached_property
    def address(self) -> int:
        return np.asarray(self.code).ctypes.data


def assemble(steps: Sequence[Step], layout: Layout) -> Program:
    """Check that the steps fit the layout, and encode them."""
    for index, step in enumerate(steps):
        require(
            sum(step.scratch) <= layout.sizes.scratch, "the layout must have room for each step's scratch"
        )
        require(step.fused <= index, "fused steps must be run from the first")
    places = {view.buffer: layout.locate(view.buffer) for step in steps for view in step.views}
    spaces_written = frozenset(places[step.target.buffer][0] for step in steps)
    require(CONSTANTS_SPACE not in spaces_written, "a step must not write to the constants")
    encoded = b"".join(step.encode(places.__getitem__) for step in steps)
    aligned = np.frombuffer(encoded, np.int64).copy()
    return Program(
        code=aligned.data.toreadonly(),
        sizes=layout.sizes,
        isas=frozenset(step.isa for step in steps),
        spaces_used=frozenset(space for space, _ in places.values()),
        spaces_written=spaces_written,
        steps=tuple(steps),
        layout=layout,
    )
