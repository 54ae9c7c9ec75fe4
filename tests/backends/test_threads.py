"""The native backend's threads: when they start, sleep and end, and what they leave as it was."""

import ctypes
import gc
import os
import platform
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.native_cases import conv
from support.networks import assert_close, cfg_text, run, uniform

from darknet_py import kernels, load_network

TASKS, SHAPE = Path("/proc/self/task"), (3, 48, 48)

pytestmark = pytest.mark.skipif(not kernels.available(), reason=kernels.WHY_MISSING)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and libm")


@pytest.fixture
def cfg(tmp_path):
    layers = [
        conv(32),
        conv(32, 3, "groups=32"),
        conv(16, 1),
        conv(32),
        "shortcut from=0",
        "logistic",
        conv(8),
    ]
    (tmp_path / "net.cfg").write_text(cfg_text(SHAPE, *layers))
    return tmp_path / "net.cfg"


def load(cfg, threads):
    return load_network(cfg, seed=0, backend="native", threads=threads)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met


def with_workers(cfg, threads):
    """A network that has run, and the folders in /proc of the threads that it keeps."""
    run(load_network(cfg, seed=0, backend="reference"), np.ones(SHAPE))  # BLAS starts threads too
    others = set(TASKS.iterdir())
    network = load(cfg, threads)
    run(network, np.ones(SHAPE))
    assert eventually(
        lambda: len(set(TASKS.iterdir()) - others) == (threads or kernels.default_threads()) - 1
    )
    return network, set(TASKS.iterdir()) - others


def status(worker):
    return dict(
        line.split(":\t", 1) for line in (worker / "status").read_text().splitlines() if ":\t" in line
    )


def sleeps(workers):
    """How often each has gone to sleep, once all are asleep. One that spins or yields stays runnable."""
    assert eventually(lambda: all(status(worker)["State"].startswith("S") for worker in workers))
    return {worker: int(status(worker)["voluntary_ctxt_switches"]) for worker in workers}


@needs_linux
def test_idle_workers_sleep_until_the_next_pass(cfg):
    network, workers = with_workers(cfg, 3)

    def undisturbed():
        before = sleeps(workers)
        time.sleep(0.1)
        return sleeps(workers) == before

    assert eventually(undisturbed)
    idle = sleeps(workers)
    run(network, np.ones(SHAPE))
    assert eventually(lambda: all(count > idle[worker] for worker, count in sleeps(workers).items()))


@needs_linux
@pytest.mark.parametrize("threads", [None, 1, 4])
@pytest.mark.parametrize("asleep", [False, True])
def test_workers_end_when_their_network_is_freed(cfg, threads, asleep):
    network, workers = with_workers(cfg, threads)
    sleeps(workers) if asleep else run(network, np.ones(SHAPE))
    del network
    gc.collect()
    assert eventually(lambda: not any(worker.exists() for worker in workers))


@needs_linux
def test_workers_leave_ctrl_c_to_python(cfg):
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    _network, (worker,) = with_workers(cfg, 2)
    assert int(status(worker)["SigBlk"], 16) >> (signal.SIGINT - 1) & 1
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == blocked


def test_more_threads_than_cores_give_the_same_answer_every_time(cfg):
    network, x = load(cfg, 9), uniform(0)(*SHAPE)
    first = run(network, x)
    assert_close(first, run(load(cfg, 1), x), 1e-4)
    assert all(np.array_equal(run(network, x), first) for _ in range(200))


def test_python_threads_may_share_networks_and_load_their_own(cfg):
    shared, inputs = [load(cfg, 2), load(cfg, 2)], uniform(0)(120, *SHAPE)
    expected = [run(shared[0], x) for x in inputs]

    def work(index):
        return run(shared[index % 2] if index % 7 else load(cfg, 2), inputs[index])

    with ThreadPoolExecutor(5) as threads:
        np.testing.assert_array_equal(list(threads.map(work, range(len(inputs)))), expected)


FORKING = """
import gc, os, signal, sys, threading
import numpy as np
from darknet_py import load_network

network, unused = (load_network(sys.argv[1], seed=0, backend="native", threads=3) for _ in range(2))
x = np.random.default_rng(0).random((1, *network.input_shape))
(expected,) = network.forward(x)
busy = sys.argv[2] == "busy"


def is_right():
    return np.array_equal(network.forward(x)[0], expected)


def keep_busy():
    while busy:
        network.forward(-x)


def child_is_right(descendants):
    global network, unused
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    signal.alarm(30)
    right = is_right() and len(os.listdir("/proc/self/task")) >= 3
    right &= not descendants or child_is_right(descendants - 1)
    network = unused = None  # one has threads in this process, and one only in the parent
    gc.collect()
    os._exit(not right)


(other := threading.Thread(target=keep_busy)).start()
results = [child_is_right(1) for _ in range(15)]
busy = False
other.join()
print(all(results), is_right())
"""


@needs_linux
@pytest.mark.parametrize("state", ["idle", "busy"])
def test_a_network_survives_fork(cfg, state):
    """A busy thread is nearly always inside C when another holds the GIL, and so when that one forks."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, cfg, state]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    assert subprocess.check_output(command, env=environment, timeout=120) == b"True True\n"


@pytest.fixture
def identity(tmp_path):
    """A network that doubles its input, then halves it."""
    (tmp_path / "net.cfg").write_text(
        cfg_text(SHAPE, "upsample stride=1 scale=2", "upsample stride=1 scale=.5")
    )
    return load(tmp_path / "net.cfg", 2)


def test_denormals_are_flushed_in_a_pass_and_not_after_it(identity):
    tiny = np.full(SHAPE, 1000, np.int32).view(np.float32)
    assert not run(identity, tiny).view(np.int32).any()
    assert ((tiny * np.float32(2)).view(np.int32) == 2000).all()


@needs_linux
def test_the_callers_rounding_mode_is_kept(identity):
    libm = ctypes.CDLL("libm.so.6")
    upward = {"x86_64": 0x800, "aarch64": 0x400000}.get(platform.machine()) or pytest.skip("needs FE_UPWARD")
    usual, one = libm.fegetround(), np.ones(8, np.float32)
    libm.fesetround(upward)
    try:
        run(identity, np.ones(SHAPE))
        total = one + np.float32(1e-20)
    finally:
        libm.fesetround(usual)
    assert (total > one).all()
