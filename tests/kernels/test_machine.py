"""The default number of threads and the size of the cache, on made-up machines."""

import ctypes
import os
import struct
import sys

import pytest

from darknet_py import kernels
from darknet_py.kernels import machine
from darknet_py.kernels.machine import linux_cores, macos_cores, windows_affinity, windows_cores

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


def mac(*levels):
    """Each level is its name, cores, threads, threads that share an L2, and that cache's size."""
    values = {"hw.physicalcpu": 10, "hw.l2cachesize": 4 << 20, "hw.nperflevels": len(levels)}
    keys = "name", "physicalcpu", "logicalcpu", "cpusperl2", "l2cachesize"
    for number, level in enumerate(levels):
        values |= {f"hw.perflevel{number}.{key}": value for key, value in zip(keys, level, strict=True)}

    def sysctl(name):
        value = values.get(name, "")
        return (value.encode() if isinstance(value, str) else value.to_bytes(4, "little")).ljust(64, b"\0")

    return macos_cores(sysctl)


def test_a_mac_counts_all_but_its_efficiency_cores():
    assert mac(("Performance", 8, 8, 4, 12 << 20), ("Efficiency", 2, 2, 2, 4 << 20)) == (8, 3 << 20)
    assert mac(("Super", 4, 4, 4, 16 << 20), ("Efficiency", 6, 6, 6, 6 << 20)) == (4, 4 << 20)
    assert mac(("Super", 6, 6, 6, 18 << 20), ("Performance", 12, 12, 6, 6 << 20)) == (18, 1 << 20)
    assert mac(("", 8, 8, 4, 12 << 20), ("", 2, 2, 2, 4 << 20)) == (8, 3 << 20)
    assert mac(("Standard", 10, 20, 2, 256 << 10)) == (10, 256 << 10)
    assert mac() == (10, 4 << 20)


# These structures are as winnt.h declares them.
class GroupAffinity(ctypes.Structure):
    _fields_ = (("Mask", ctypes.c_size_t), ("Group", ctypes.c_uint16), ("Reserved", ctypes.c_uint16 * 3))


class ProcessorRelationship(ctypes.Structure):
    _fields_ = (
        ("Flags", ctypes.c_uint8),
        ("EfficiencyClass", ctypes.c_uint8),
        ("Reserved", ctypes.c_uint8 * 20),
        ("GroupCount", ctypes.c_uint16),
        ("GroupMask", GroupAffinity),
    )


class CacheRelationship(ctypes.Structure):
    _fields_ = (
        ("Level", ctypes.c_uint8),
        ("Associativity", ctypes.c_uint8),
        ("LineSize", ctypes.c_uint16),
        ("CacheSize", ctypes.c_uint32),
        ("Type", ctypes.c_int),
        ("Reserved", ctypes.c_uint8 * 18),
        ("GroupCount", ctypes.c_uint16),
        ("GroupMask", GroupAffinity),
    )


def record(relationship, details):
    return struct.pack("II", relationship, 8 + ctypes.sizeof(details)) + bytes(details)


def core_record(mask, group=0, relationship=0):
    return record(relationship, ProcessorRelationship(GroupCount=1, GroupMask=GroupAffinity(mask, group)))


def cache_record(mask, level, kibibytes, group=0):
    return record(2, CacheRelationship(level, 8, 64, kibibytes << 10, GroupMask=GroupAffinity(mask, group)))


@pytest.mark.parametrize(
    ("affinity", "expected"), [(0xFF, (6, 512 << 10)), (0x0F, (2, 1280 << 10)), (0x03, (1, 1280 << 10))]
)
def test_windows_counts_the_physical_cores_in_the_mask(affinity, expected):
    """Two large cores with two threads each, and four small ones round one cache."""
    caches = [(0x03, 1, 48), (0x03, 2, 1280), (0x0C, 2, 1280), (0xF0, 2, 2048), (0xFF, 3, 12288)]
    records = [
        core_record(0xFF, relationship=3),  # the package
        *(core_record(mask) for mask in (0x03, 0x0C, 0x10, 0x20, 0x40, 0x80)),
        *(cache_record(*cache) for cache in caches),
    ]
    assert windows_cores(b"".join(records), {0: affinity}) == expected


@pytest.mark.parametrize(
    ("mask", "build", "expected"),
    [
        (2**64 - 1, 22631, 96),
        (2**64 - 1, 20348, 96),
        (2**64 - 1, 19045, 32),
        (0, 19045, 96),
        (0xFF, 22631, 4),
    ],
    ids=["Windows 11", "Server 2022", "Windows 10", "threads in several groups", "pinned"],
)
def test_windows_counts_the_cores_of_every_group_that_it_runs_threads_in(mask, build, expected):
    """96 cores with two threads each, in three groups."""
    places = [(3 << 2 * core, group) for group in range(3) for core in range(32)]
    records = b"".join(core_record(pair, at) + cache_record(pair, 2, 1024, at) for pair, at in places)
    affinity = windows_affinity(mask, 2**64 - 1 if mask else 0, group=1, groups=3, build=build)
    assert windows_cores(records, affinity) == (expected, 1 << 20)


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
