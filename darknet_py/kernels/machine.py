"""How many cores this process may use, and how much cache each has."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_CPUS = Path("sys/devices/system/cpu")
_USUAL_L2_BYTES = 1 << 20


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores in the affinity mask, capped by the container's quota.

    A second thread on a core gains nothing when the first keeps its FMA units busy.
    """
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = {_read(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    return max(1, math.floor(min([len(cores), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, on this process's control group and on those above it."""
    mount = root / "sys/fs/cgroup"
    groups = {
        Path("/"),
        *(Path(line.split(":", 2)[-1]) for line in _read(root / "proc/self/cgroup").splitlines()),
    }
    for group in {str(above).lstrip("/") for own in groups for above in (own, *own.parents)}:
        version_1 = [_read(mount / "cpu" / group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        for limit in (_read(mount / group / "cpu.max").split(), version_1):
            if len(limit) == 2 and all(map(str.isdigit, limit)):
                yield int(limit[0]) / int(limit[1])


@cache
def l2_bytes() -> int:
    size = _read("/" / _CPUS / "cpu0/cache/index2/size").removesuffix("K")
    return min(max(int(size) << 10, 256 << 10), 2 << 20) if size.isdigit() else _USUAL_L2_BYTES


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
