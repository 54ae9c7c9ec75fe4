"""The C extension, behind a wrapper that checks every shape and buffer before C sees it."""

import os
from functools import cache
from typing import NamedTuple

from ..errors import DarknetError
from .machine import l2_bytes, usable_cores

MAX_THREADS = 256
_NEEDS = "an x86-64 Python" if os.name == "nt" else "gcc or clang and Python's headers"  # see setup.py
WHY_MISSING = f"the C extension was not built (it needs {_NEEDS}); reinstall with pip -v to see why"

try:
    from . import _native
except ImportError as error:
    _native = None  # type: ignore[assignment]
    if error.name != __name__:  # which is the package's if there is no such file in it
        WHY_MISSING = f"the C extension does not load: {error}"


class Packing(NamedTuple):
    """How an int8 or bfloat16 kernel wants its operands. src/tile.h defines these."""

    operand_bytes: int
    operand_offset: int
    group_bytes: int
    depth_bytes: int


class Isa(NamedTuple):
    """A set of kernels, the CPU features that they need, and their register tiles."""

    number: int  # by which a step names it
    name: str
    features: frozenset[str]
    precision: str
    lanes: int
    tile_rows: tuple[int, ...]  # for tiles 1, 2, ... vectors wide; 0 where there is none
    winograd_rows: int
    packing: Packing


class Target(NamedTuple):
    """The processor that a program is planned for."""

    features: frozenset[str]
    threads: int
    l2_bytes: int

    @property
    def isa(self) -> Isa:
        return isas(self.features)[0]


def available() -> bool:
    return _native is not None


@cache
def isas(features: frozenset[str] | None = None, precision: str | None = "f32") -> tuple[Isa, ...]:
    """Those of a precision, or of any, that a processor with these features runs, the best first.

    By default the processor is this one.
    """
    if not available():
        raise DarknetError(WHY_MISSING)
    if features is None:
        features = frozenset(_native.cpu_features())
    compiled = (
        Isa(
            number,
            name,
            frozenset(needs.replace(",", " ").split()),
            kind,
            lanes,
            rows,
            winograd,
            Packing(*packing),
        )
        for number, (name, needs, kind, lanes, rows, winograd, packing) in enumerate(_native.isas())
    )
    return tuple(isa for isa in compiled if isa.features <= features and precision in (None, isa.precision))


def host_target(threads: int | None = None) -> Target:
    """This processor, with only the features of one instruction set if DARKNET_ISA names it."""
    by_name = {isa.name: isa.features for isa in isas(None, None)}
    if (name := os.environ.get("DARKNET_ISA", "").lower()) and name not in by_name:
        raise DarknetError(f"DARKNET_ISA is '{name}', but this CPU runs only {', '.join(by_name)}")
    features = by_name[name] if name else frozenset(_native.cpu_features())
    return Target(features, int(threads or default_threads()), l2_bytes())


def default_threads() -> int:
    return min(usable_cores(), MAX_THREADS)
