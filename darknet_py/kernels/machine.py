"""How many cores this process may use, and how much cache each has, on each operating system.

Only physical cores count: a second thread on a core gains nothing when the first keeps its FMA units busy.
"""

import ctypes
import math
import os
import struct
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

_USUAL_L2_BYTES = 1 << 20


class Cores(NamedTuple):
    number: int
    l2_bytes: int  # one core's share, or 0 if the system does not say


def usable_cores() -> int:
    return max(1, _cores().number)


@cache
def l2_bytes() -> int:
    return min(max(_cores().l2_bytes or _USUAL_L2_BYTES, 256 << 10), 2 << 20)


def linux_cores(root: Path = Path("/")) -> Cores:
    """Those in the affinity mask, capped by the container's quota. Without /sys, every processor."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    folders = [root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in sorted(cpus)]
    cores = {_read(folder / "topology/thread_siblings_list") or folder for folder in folders}
    sharing, siblings = (
        int(_read(folders[0] / mask).replace(",", "") or "1", 16).bit_count()
        for mask in ("cache/index2/shared_cpu_map", "topology/thread_siblings")
    )
    kibibytes = _read(folders[0] / "cache/index2/size").removesuffix("K")
    whole = int(kibibytes) << 10 if kibibytes.isdigit() else 0
    return Cores(math.floor(min([len(cores), *_quotas(root)])), whole // max(1, sharing // max(1, siblings)))


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, on this process's control group and on those above it."""
    mount = root / "sys/fs/cgroup"
    groups = {
        Path("/"),
        *(Path(line.split(":", 2)[-1]) for line in _read(root / "proc/self/cgroup").splitlines()),
    }
    for group in {above.as_posix().lstrip("/") for own in groups for above in (own, *own.parents)}:
        version_1 = [_read(mount / "cpu" / group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        for limit in (_read(mount / group / "cpu.max").split(), version_1):
            if len(limit) == 2 and all(map(str.isdigit, limit)):
                yield int(limit[0]) / int(limit[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def macos_cores(sysctl: Callable[[str], int]) -> Cores:
    """The performance cores. Before macOS 12 there are no levels to ask about."""
    if number := sysctl("hw.perflevel0.physicalcpu"):
        threads_per_core = sysctl("hw.perflevel0.logicalcpu") // number
        sharing = max(1, sysctl("hw.perflevel0.cpusperl2") // threads_per_core)
        return Cores(number, sysctl("hw.perflevel0.l2cachesize") // sharing)
    return Cores(sysctl("hw.physicalcpu"), sysctl("hw.l2cachesize"))


def windows_cores(records: bytes, affinity: int) -> Cores:
    """Those in the affinity mask, from an array of SYSTEM_LOGICAL_PROCESSOR_INFORMATION."""
    is_core, is_cache = 0, 2
    rows = list(struct.iter_unpack("Pi0qB3xI8x", records))  # processors, relationship, cache level and size
    cores = [mask for mask, relationship, _, _ in rows if relationship == is_core]
    shares = [
        size // max(1, sum(bool(core & mask) for core in cores))
        for mask, relationship, level, size in rows
        if (relationship, level) == (is_cache, 2) and mask & affinity
    ]
    return Cores(sum(bool(core & affinity) for core in cores), min(shares, default=0))


if sys.platform == "win32":

    def _cores() -> Cores:
        kernel, length = ctypes.WinDLL("kernel32"), ctypes.c_ulong()
        kernel.GetLogicalProcessorInformation(None, ctypes.byref(length))
        records = ctypes.create_string_buffer(length.value)
        kernel.GetLogicalProcessorInformation(records, ctypes.byref(length))
        this_process, affinity, system = ctypes.c_void_p(-1), ctypes.c_size_t(), ctypes.c_size_t()
        kernel.GetProcessAffinityMask(this_process, ctypes.byref(affinity), ctypes.byref(system))
        return windows_cores(records.raw, affinity.value or -1)  # 0 if it spans groups of 64 processors

elif sys.platform == "darwin":

    def _sysctl(name: str) -> int:
        value, length = ctypes.c_uint64(), ctypes.c_size_t(8)  # it stays 0 for an unknown name
        ask = ctypes.CDLL(None).sysctlbyname
        ask(name.encode(), ctypes.byref(value), ctypes.byref(length), None, ctypes.c_size_t(0))
        return value.value

    def _cores() -> Cores:
        return macos_cores(_sysctl)

else:
    _cores = linux_cores
