"""The C extension, behind a wrapper that checks every shape and buffer before C sees it."""

import os
from functools import cache
from typing import NamedTuple

from ..errors import DarknetError
from .machine import usable_cores

try:
    from . import _native
except ImportError:
    _native = None  # type: ignore[assignment]

MAX_THREADS = 256
WHY_MISSING = "the C extension was not built; install gcc or clang and Python's headers, then reinstall"


class Isa(NamedTuple):
    """An instruction set, and the register tiles of its kernels."""

    number: int  # by which a step names it
    name: str
    lanes: int
    tile_rows: tuple[int, ...]  # for tiles 1, 2, ... vectors wide; 0 where there is none
    winograd_rows: int


def available() -> bool:
    return _native is not None


@cache
def isas() -> tuple[Isa, ...]:
    """Those that this CPU runs, the widest first."""
    if not available():
        raise DarknetError(WHY_MISSING)
    return tuple(Isa(number, *row) for number, row in enumerate(_native.isas()))


def default_isa() -> Isa:
    """The widest, unless DARKNET_ISA names another."""
    by_name = {isa.name: isa for isa in isas()}
    name = os.environ.get("DARKNET_ISA", "").lower() or isas()[0].name
    if name not in by_name:
        raise DarknetError(f"DARKNET_ISA is '{name}', but this CPU runs only {', '.join(by_name)}")
    return by_name[name]


def default_threads() -> int:
    return min(usable_cores(), MAX_THREADS)
