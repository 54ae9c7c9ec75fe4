"""Builds of the C core with replay.c in place of the Python module, and programs that run in them."""

import json
import subprocess
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from darknet_py import kernels
from darknet_py.kernels.steps import STAGES
from darknet_py.kernels.views import LINE_BYTES, Storage
from support import ROOT
from support.native_harness import PoisonedProgram

SOURCE = ROOT / "darknet_py/kernels/src"
STRICT = ["-std=gnu11", "-ffp-contract=fast", "-Wall", "-Wextra", "-Werror", f"-I{SOURCE}"]
AMX_IN_PLAIN_C = sorted(Path(__file__).with_name("stand_ins").glob("*.c"))

Command = IntEnum("Command", "RUN RESAMPLE NAIVE_GEMM", start=0)


def compile_driver(compiler, executable, replacements=()):
    """Each of the `replacements` takes the place of the source file of its name."""
    core = {path.name: path for path in (*SOURCE.glob("*.c"), *replacements) if path.name != "module.c"}
    sources = [*core.values(), Path(__file__).with_suffix(".c")]
    command = [*compiler, *STRICT, *sources, "-lm", "-pthread", "-o", executable]
    return subprocess.run(command, capture_output=True, text=True)


@contextmanager
def started(*command):
    """A Driver, whose instruction sets meanwhile stand in for this machine's."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process, pytest.MonkeyPatch.context() as patch:
        features = [*process.stdout.readline().decode().split(), "stand-in"]
        rows = json.loads(process.stdout.readline())
        table = [tuple(tuple(cell) if isinstance(cell, list) else cell for cell in row) for row in rows]
        patch.setattr(kernels, "_native", SimpleNamespace(isas=lambda: table, cpu_features=lambda: features))
        kernels.isas.cache_clear()
        try:
            yield Driver(process)
        finally:
            kernels.isas.cache_clear()
    assert process.returncode == 0


class Driver:
    def __init__(self, process):
        self._process = process

    def call(self, command, numbers, *arrays):
        """The arrays as the command leaves them."""
        arrays = [np.array([command, *numbers], np.int64), *arrays]
        blocks = [np.uint64(array.nbytes).tobytes() + array.tobytes() for array in arrays]
        self._process.stdin.write(b"".join([np.int64(len(blocks)).tobytes(), *blocks]))
        self._process.stdin.flush()
        replies = [self._process.stdout.read(array.nbytes) for array in arrays]
        assert len(replies[-1]) == arrays[-1].nbytes, "the driver has died: see its standard error"
        return [np.frombuffer(r, a.dtype).reshape(a.shape) for r, a in zip(replies, arrays, strict=True)][1:]


class ReplayedProgram(PoisonedProgram):
    """Runs in a driver, with each buffer in an allocation of its own so that a sanitizer can see its ends."""

    passes = 1  # since it checks every store

    def __init__(self, driver, *arguments):
        super().__init__(*arguments)
        self._driver = driver

    def run(self, steps, arrays, timed=False):
        chosen, threads, scratch = (
            self.steps[steps.start : steps.stop],
            self.pool.threads,
            self.layout.scratch_size,
        )
        if not chosen:
            return
        views = [view for step in chosen for view in step.views if view.buffer.storage != Storage.SCRATCH]
        buffers = list(dict.fromkeys(view.buffer for view in views))

        def locate(buffer):
            return (buffers.index(buffer), 0) if buffer in buffers else self.layout.locate(buffer)

        homes = {buffer: self._home(buffer, arrays) for buffer in buffers}
        # Only the program's own memory has a spare vector to read.
        before = {
            b: np.concatenate([homes[b], _unwritten(LINE_BYTES * (b.storage != Storage.CALLER))])
            for b in buffers
        }
        code = b"".join(step.encode(locate) for step in chosen)
        _, _, _, *replies = self._driver.call(
            Command.RUN,
            (threads, len(chosen), scratch),
            np.frombuffer(code, np.int64),
            _unwritten(threads * scratch),
            np.zeros((threads, len(chosen), len(STAGES) + 2), np.int64),
            *before.values(),
        )
        after = dict(zip(buffers, replies, strict=True))

        untouched = {buffer: np.ones(len(before[buffer]), bool) for buffer in buffers}
        # In the steps' order, since buffers overlap in the arena.
        for target in (step.target for step in chosen if step.target.buffer in after):
            homes[target.buffer][:] = after[target.buffer][: target.buffer.nbytes]
            shape = target.channels * target.dtype.itemsize, target.height, target.width
            strides = 1, target.row_stride, target.pixel_stride
            np.ndarray(shape, bool, untouched[target.buffer], target.start, strides)[:] = False
        for buffer, kept in untouched.items():
            assert before[buffer][kept].tobytes() == after[buffer][kept].tobytes(), (
                "a store missed its target"
            )

    def _home(self, buffer, arrays):
        if buffer.storage == Storage.CALLER:
            return arrays[buffer].reshape(-1).view(np.uint8)
        return self.memory[self.layout.offsets[buffer] :][: buffer.nbytes]


def _unwritten(nbytes):
    """NaNs that differ, so that storing one in another's place shows."""
    return (np.arange(nbytes // 4, dtype=np.uint32) % 0x400000 + 0x7FC00000).view(np.uint8)
