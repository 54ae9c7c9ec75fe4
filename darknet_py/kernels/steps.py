"""The steps of a program, as src/step.h lays them out."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from . import Isa
from .views import Buffer, Life, View

Kernel = IntEnum(
    "Kernel",
    """CONVOLVE CONVOLVE_PLANES CONVOLVE_DEPTHWISE CONVOLVE_WINOGRAD TRANSFORM_WEIGHTS MAX_POOL MEAN_POOL
    ADD MULTIPLY RESIZE MEASURE_MOMENTS NORMALIZE_GROUPS FROM_PLANES TO_PLANES""",
    start=0,
)
Function = IntEnum("Function", "LINEAR LEAKY RELU6 LOGISTIC SWISH MISH", start=0)
STAGES = ("gemm", "im2col", "winograd_input", "winograd_weights", "winograd_output")


class Activation(NamedTuple):
    function: Function
    slope: float = 1.0  # below zero

    @property
    def is_monotonic(self) -> bool:
        return self.function not in (Function.SWISH, Function.MISH)

    @property
    def is_two_lines(self) -> bool:
        return self.function in (Function.LINEAR, Function.LEAKY)


LINEAR = Activation(Function.LINEAR)
ACTIVATIONS = {
    "linear": LINEAR,
    "relu": Activation(Function.LEAKY, 0.0),
    "relie": Activation(Function.LEAKY, 0.01),
    "leaky": Activation(Function.LEAKY, 0.1),
    "relu6": Activation(Function.RELU6),
    "logistic": Activation(Function.LOGISTIC),
    "swish": Activation(Function.SWISH),
    "mish": Activation(Function.MISH),
}


class Slide(NamedTuple):
    """Along one axis, output i, at tap t, reads input i * stride + t * dilation - before."""

    size: int = 1
    stride: int = 1
    before: int = 0
    dilation: int = 1


class Cores(NamedTuple):
    """What a program is planned for."""

    isa: Isa
    threads: int


_VIEW, _SLIDE = "7q", "4q"
_LAYOUT = struct.Struct(f"=3q{_VIEW * 5}{_SLIDE * 2}qdd9qd2q")
STEP_BYTES = _LAYOUT.size


@dataclass(frozen=True)
class Step:
    """Only the functions in this package make these, and each checks what its kernel assumes."""

    kernel: Kernel
    isa: Isa
    tasks: int
    target: View
    source: View | None = None
    other: View | None = None
    weights: View | None = None
    biases: View | None = None
    rows: Slide = Slide()  # noqa: RUF009 - immutable
    columns: Slide = Slide()  # noqa: RUF009
    activation: Activation = LINEAR
    final_slope: float = 1.0
    pooled: bool = False
    gathers: bool = False
    streams: bool = False
    block: int = 0
    vectors: int = 0
    variant: int = 0
    depth: int = 0
    groups: int = 0
    chained: int = 0
    epsilon: float = 0.0
    scratch: tuple[int, int, int] = (0, 0, 0)  # each thread's floats for inputs, products and weights

    @property
    def views(self) -> list[View]:
        return [view for view in self._in_order() if view]

    def _in_order(self) -> tuple[View | None, ...]:
        return self.source, self.other, self.target, self.weights, self.biases

    def encode(self, locate: Callable[[Buffer], tuple[int, int]]) -> bytes:
        """`locate` gives a buffer's space, and its offset there."""
        fields: list[int] = []
        for view in self._in_order():
            if view is None:
                fields += [0] * 7
                continue
            require(min(view[2:5]) > 0 and min(view[1:]) >= 0, "a view must hold something")
            require(view.end <= view.buffer.size, "a view must lie inside its buffer")
            space, offset = locate(view.buffer)
            fields += space, offset + view.start, *view[2:]
        window = *self.rows, *self.columns, *self.activation, self.final_slope, self.pooled, self.gathers
        schedule = self.streams, self.block, self.vectors, self.variant, self.depth, self.groups, self.chained
        scratch = self.scratch[0], self.scratch[0] + self.scratch[1]
        header = self.kernel, self.isa.number, self.tasks
        return _LAYOUT.pack(*header, *fields, *window, *schedule, self.epsilon, *scratch)


def require(condition: object, rule: str) -> None:
    """A broken rule here is a fault of the planner's, not of any file."""
    if not condition:
        raise ValueError(rule)


def require_vectors(*views: View | None) -> None:
    """Kernels load whole vectors from these, so they must be in memory with a spare one at its end."""
    require(
        all(view.buffer.life != Life.CALLER for view in views if view), "pixels must be the program's own"
    )
