"""The steps of a program, as src/step.h lays them out."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ..window import Axis
from . import Isa
from .views import Buffer, Storage, View

Kernel = IntEnum(
    "Kernel",
    """CONVOLVE CONVOLVE_STEM CONVOLVE_DEPTHWISE CONVOLVE_WINOGRAD TRANSFORM_WEIGHTS MAX_POOL MEAN_POOL
    ADD MULTIPLY RESIZE MEASURE_MOMENTS NORMALIZE_GROUPS FROM_NCHW TO_NCHW""",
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
    def is_piecewise_linear(self) -> bool:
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


_VIEW, _AXIS = "7q", "4q"
_LAYOUT = struct.Struct(f"=3q{_VIEW * 5}{_AXIS * 2}qdd9qd2q")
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
    rows: Axis = Axis()  # noqa: RUF009 - immutable
    columns: Axis = Axis()  # noqa: RUF009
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
    fused: int = 0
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
        schedule = self.streams, self.block, self.vectors, self.variant, self.depth, self.groups, self.fused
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
        all(view.buffer.storage != Storage.CALLER for view in views if view),
        "an NHWC tensor must be the program's own",
    )
