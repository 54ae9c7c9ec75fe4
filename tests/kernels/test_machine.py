"""The default number of threads, on made-up machines."""

import os
import subprocess
import sys

import pytest

from darknet_py.kernels.machine import usable_cores

V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/cpu"


@pytest.fixture
def cores(tmp_path, monkeypatch):
    """How many a process may use, given these files and this affinity mask."""

    def count(files, cpus=range(16)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus), raising=False)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return usable_cores(tmp_path)

    return count


def test_with_no_files_to_read_the_mask_decides(cores):
    assert cores({}, [1, 5, 9]) == 3


@pytest.mark.parametrize(("cpus", "expected"), [(range(8), 4), ([0, 4], 1), ([0, 1, 5], 2), (range(4), 4)])
def test_threads_of_one_core_count_once(cores, cpus, expected):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    assert cores({siblings.format(cpu): f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)}, cpus) == expected


@pytest.mark.parametrize(
    ("quota", "expected"), [(200000, 4), (125000, 2), (1000, 1), (9000000, 16), (None, 16)]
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
def test_the_tightest_of_nested_groups_holds(cores, above, own, expected):
    limits = {"jobs": above, "jobs/a:b.scope": own, "jobs/other": 1}
    files = {f"{V2}/{group}/cpu.max": f"{limit}00000 100000" for group, limit in limits.items()}
    assert cores({"proc/self/cgroup": "0::/jobs/a:b.scope", **files}) == expected


def test_a_version_1_group_is_found_among_other_controllers(cores):
    files = {f"{V1}/job/cpu.cfs_quota_us": 300000, f"{V1}/job/cpu.cfs_period_us": 100000}
    assert cores({"proc/self/cgroup": "5:memory:/user\n4:cpu,cpuacct:/job\n0::/", **files}) == 3


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_a_pinned_process_defaults_to_one_thread():
    program = """
import os
from darknet_py import kernels
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(kernels.default_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"1\n"
