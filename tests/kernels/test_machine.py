"""The default number of threads and the size of the cache, on made-up machines."""

import ctypes
import os
import sys

import pytest

from darknet_py import kernels
from darknet_py.kernels import machine
from darknet_py.kernels.machine import linux_cores, macos_cores, windows_cores

V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/cpu"


@pytest.fixture
def linux(tmp_path, monkeypatch):
    """What a process finds, given these files and this affinity mask."""

    def find(files, cpus=range(16)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus), raising=False)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return linux_cores(tmp_path)

    return find


@pytest.fixture
def cores(linux):
    return lambda *described: linux(*described).number


def test_with_no_files_to_read_the_mask_decides(cores):
    assert cores({}, [1, 5, 9]) == 3


@pytest.mark.parametrize(("cpus", "expected"), [(range(8), 4), ([0, 4], 1), ([0, 1, 5], 2), (range(4), 4)])
def test_threads_of_one_core_count_once(cores, cpus, expected):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    assert cores({siblings.format(cpu): f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)}, cpus) == expected


@pytest.mark.parametrize(
    ("quota", "expected"), [(200000, 4), (125000, 2), (1000, 0), (9000000, 16), (None, 16)]
)
@pytest.mark.parametrize("version", [1, 2])
def test_a_containers_quota_caps_the_count(cores, version, quota, expected):
    files = {
        1: {f"{V1}/cpu.cfs_quota_us": quota or -1, f"{V1}/cpu.cfs_period_us": 50000},
        2: {f"{V2}/cpu.max": f"{quota or 'max'} 50000"},
    }
    # Inside a container the group's own folder is mounted as the root.
    assert cores({"proc/self/cgroup": "0::/docker/abc", **files[version]}) == expected


@pytest.mark.parametrize(("above", "own", "expected"), [(3, 6, 3), (6, 2, 2)])
@pytest.mark.skipif(os.name == "nt", reason="needs a colon in a file's name")
def test_the_tightest_of_nested_groups_holds(cores, above, own, expected):
    limits = {"jobs": above, "jobs/a:b.scope": own, "jobs/other": 1}
    files = {f"{V2}/{group}/cpu.max": f"{limit}00000 100000" for group, limit in limits.items()}
    assert cores({"proc/self/cgroup": "0::/jobs/a:b.scope", **files}) == expected


def test_a_version_1_group_is_found_among_other_controllers(cores):
    files = {f"{V1}/job/cpu.cfs_quota_us": 300000, f"{V1}/job/cpu.cfs_period_us": 100000}
    assert cores({"proc/self/cgroup": "5:memory:/user\n4:cpu,cpuacct:/job\n0::/", **files}) == 3


@pytest.mark.parametrize(
    ("siblings", "sharing", "expected"),
    [("00000001,00000001", "00000001,00000001", 1 << 20), ("1", "f", 256 << 10), ("", "", 1 << 20)],
    ids=["two threads of a core", "a Raspberry Pi 4", "unknown"],
)
def test_cores_that_share_a_cache_divide_it(linux, siblings, sharing, expected):
    files = {
        "topology/thread_siblings": siblings,
        "cache/index2/shared_cpu_map": sharing,
        "cache/index2/size": "1024K",
    }
    found = linux({f"sys/devices/system/cpu/cpu2/{name}": text for name, text in files.items()}, [2, 3])
    assert found.l2_bytes == expected


def test_a_mac_counts_its_performance_cores():
    def found(fastest):
        values = {"hw.physicalcpu": 10, "hw.l2cachesize": 4 << 20}
        names = (
            f"hw.perflevel0.{name}" for name in ("physicalcpu", "logicalcpu", "cpusperl2", "l2cachesize")
        )
        values.update(zip(names, fastest, strict=False))
        return macos_cores(lambda name: values.get(name, 0))

    assert found([8, 8, 4, 12 << 20]) == (8, 3 << 20)
    assert found([10, 20, 2, 256 << 10]) == (10, 256 << 10)
    assert found([]) == (10, 4 << 20)


class Cache(ctypes.Structure):
    _fields_ = (
        ("Level", ctypes.c_uint8),
        ("Associativity", ctypes.c_uint8),
        ("LineSize", ctypes.c_uint16),
        ("Size", ctypes.c_uint32),
        ("Type", ctypes.c_int),
    )


class Details(ctypes.Union):
    _fields_ = (("Cache", Cache), ("Flags", ctypes.c_uint8), ("Reserved", ctypes.c_uint64 * 2))


class ProcessorInformation(ctypes.Structure):
    """As winnt.h declares it."""

    _fields_ = (("ProcessorMask", ctypes.c_size_t), ("Relationship", ctypes.c_int), ("Details", Details))


@pytest.mark.parametrize(
    ("affinity", "expected"), [(0xFF, (6, 512 << 10)), (0x0F, (2, 1280 << 10)), (0x03, (1, 1280 << 10))]
)
def test_windows_counts_the_physical_cores_in_the_mask(affinity, expected):
    """Two large cores with two threads each, and four small ones round one cache."""
    caches = [(0x03, 1, 48), (0x03, 2, 1280), (0x0C, 2, 1280), (0xF0, 2, 2048), (0xFF, 3, 12288)]
    records = [
        ProcessorInformation(0xFF, 3),  # the package
        *(ProcessorInformation(mask, 0) for mask in (0x03, 0x0C, 0x10, 0x20, 0x40, 0x80)),
        *(ProcessorInformation(mask, 2, Details(Cache(level, 8, 64, k << 10))) for mask, level, k in caches),
    ]
    assert windows_cores(b"".join(map(bytes, records)), affinity) == expected


@pytest.mark.skipif(sys.platform == "darwin", reason="needs an affinity mask")
def test_a_pinned_process_defaults_to_one_thread():
    process = pytest.importorskip("psutil").Process()
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[-1:])
    try:
        assert kernels.default_threads() == 1
    finally:
        process.cpu_affinity(allowed)


def test_less_than_a_core_is_one_thread(monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: machine.Cores(0, 0))
    assert kernels.default_threads() == 1
