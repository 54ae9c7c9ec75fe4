"""The processor that a plan is made for. It need not be the one that makes the plan."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import DarknetError
from . import machine
from .extension import MAX_THREADS, host_isas
from .instruction_sets import ISAS, Isa


class Target(NamedTuple):
    isas: tuple[Isa, ...]  # within each precision, the best comes first
    threads: int
    l2_bytes: int  # one core's share

    @classmethod
    def with_features(cls, features: Iterable[str], threads: int, l2_bytes: int) -> "Target":
        """Any processor, by features such as "avx2" and "fma", or "neon" and "dotprod"."""
        present = set(features)
        return cls(tuple(isa for isa in ISAS.values() if isa.features <= present), threads, l2_bytes)

    @property
    def isa(self) -> Isa:
        """The best instruction set for float32."""
        return next(isa for isa in self.isas if isa.precision == "f32")

    def isas_for(self, precision: str) -> list[Isa]:
        return [isa for isa in self.isas if isa.precision == precision]

    def limited_to(self, best: Isa) -> "Target":
        """The same processor, without the features that `best` does not need."""
        return self._replace(isas=tuple(isa for isa in self.isas if isa.features <= best.features))


def host_target(threads: int | None = None) -> Target:
    """This processor, with only the features of one instruction set if DARKNET_ISA names it."""
    host = Target(host_isas(), int(threads or default_threads()), machine.l2_bytes())
    name = os.environ.get("DARKNET_ISA", "").lower()
    if not name:
        return host
    by_name = {isa.name: isa for isa in host.isas}
    if name not in by_name:
        raise DarknetError(f"DARKNET_ISA is '{name}', but this CPU runs only {', '.join(by_name)}")
    return host.limited_to(by_name[name])


def default_threads() -> int:
    return min(machine.usable_cores(), MAX_THREADS)
