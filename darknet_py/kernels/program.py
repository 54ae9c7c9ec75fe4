"""A list of steps with memory to run in."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import MAX_THREADS, _native, isas
from .arena import lay_out
from .steps import STAGES, STEP_BYTES, Step, require
from .views import FLOAT, LINE_BYTES, Buffer, Storage, View, round_up

Floats = NDArray[np.float32]
Times = NDArray[np.int64]

_HUGE_PAGE = 2 << 20  # bytes
_SCRATCH_SPACE = -1


class Pool:
    """Threads that start on first use, spin briefly between runs, then sleep. One run at a time."""

    def __init__(self, threads: int) -> None:
        require(1 <= threads <= MAX_THREADS, "there must be a sensible number of threads")
        require(_native.STEP_BYTES == STEP_BYTES, "the C extension is out of date; reinstall the package")
        self.threads = threads
        self.handle = _native.create_pool(threads)


class Layout:
    """Where every buffer lies, in bytes. Space 0 is the program's own: arena, constants, then scratch.

    Each of the caller's arrays is a space by itself. `uses` lists, in order of time, the views that
    each step touches, and any that Python touches in between.
    """

    def __init__(self, steps: Sequence[Step], uses: Iterable[Iterable[View]], threads: int) -> None:
        buffers = [[view.buffer for view in views] for views in uses]
        self.offsets, self.arena_size = lay_out(buffers)
        self.spaces: dict[Buffer, int] = {}
        end = self.arena_size
        for buffer in dict.fromkeys(buffer for used in buffers for buffer in used):
            if buffer.storage == Storage.CALLER:
                self.spaces[buffer] = 1 + len(self.spaces)
            elif buffer.storage == Storage.CONSTANT:
                self.offsets[buffer] = end
                end += round_up(buffer.nbytes, LINE_BYTES)
        self.scratch_start = end + LINE_BYTES  # after the spare vector
        self.scratch_size = round_up(max((sum(step.scratch) for step in steps), default=0), LINE_BYTES)
        self.size = self.scratch_start + threads * self.scratch_size

    def locate(self, buffer: Buffer) -> tuple[int, int]:
        if buffer.storage == Storage.SCRATCH:
            return _SCRATCH_SPACE, 0
        return (self.spaces[buffer], 0) if buffer.storage == Storage.CALLER else (0, self.offsets[buffer])


class Program:
    def __init__(self, steps: Sequence[Step], layout: Layout, pool: Pool) -> None:
        require(
            all(step.isa in isas(None, None) for step in steps), "the CPU must run every step's instructions"
        )
        require(all(sum(s.scratch) <= layout.scratch_size for s in steps), "the layout must be these steps'")
        require(layout.size >= layout.scratch_start + pool.threads * layout.scratch_size, "and this pool's")
        self.layout, self.pool, self.step_count = layout, pool, len(steps)
        self.code = np.frombuffer(b"".join(step.encode(layout.locate) for step in steps), np.int64).copy()
        self.memory = _aligned(layout.size)
        self._spaces = np.zeros(1 + len(layout.spaces), np.uintp)
        self._spaces[0] = self.memory.ctypes.data
        self._needs = [{v.buffer for v in step.views if v.buffer.storage == Storage.CALLER} for step in steps]
        self._inside_fusions = {index for index, step in enumerate(steps) if not step.tasks}
        self._written = {step.target.buffer for step in steps}
        self._needed: dict[range, set[Buffer]] = {}
        self._code_address, scratch = self.code.ctypes.data, self.memory.ctypes.data + layout.scratch_start
        self._memory = self._spaces.ctypes.data, scratch, layout.scratch_size

    def values(self, view: View) -> NDArray[Any]:
        """A dense view's values, flat."""
        return self.nhwc(view.reshaped(view.size))[:, 0, 0]

    def nhwc(self, view: View) -> NDArray[Any]:
        """An NHWC view as [channels, height, width], without copying."""
        start = self.layout.offsets[view.buffer] + view.start
        strides = view.dtype.itemsize, view.row_stride, view.pixel_stride
        return np.ndarray(view.shape, view.dtype, self.memory.data, start, strides)

    def run(self, steps: range, arrays: dict[Buffer, Floats], timed: bool = False) -> Times | None:
        """Run some of the steps, with the GIL released, on the caller's `arrays`.

        If `timed`, returns nanoseconds as [thread, step, (*STAGES, began, ended)].
        """
        if steps not in self._needed:
            require(0 <= steps.start <= steps.stop <= self.step_count and steps.step == 1, "no such steps")
            require(steps.start - 1 not in self._inside_fusions, "fused steps must be run from the first")
            self._needed[steps] = set().union(*self._needs[steps.start : steps.stop])
        for buffer in self._needed[steps]:
            array = arrays[buffer]
            require(array.dtype == FLOAT and array.nbytes == buffer.nbytes, "an array must match its buffer")
            require(array.flags.c_contiguous and array.flags.aligned, "an array must be dense")
            require(array.flags.writeable or buffer not in self._written, "a target must be writeable")
            self._spaces[self.layout.spaces[buffer]] = array.ctypes.data
        times = np.zeros((self.pool.threads, len(steps), len(STAGES) + 2), np.int64) if timed else None
        code = self._code_address + steps.start * STEP_BYTES
        clocks = 0 if times is None else times.ctypes.data
        _native.run(self.pool.handle, code, len(steps), *self._memory, clocks)
        return times


def _aligned(nbytes: int) -> NDArray[np.uint8]:
    """NumPy asks the system for huge pages on large arrays, but does not align them to one."""
    alignment = _HUGE_PAGE if nbytes >= _HUGE_PAGE else LINE_BYTES
    memory = np.empty(round_up(nbytes, alignment) + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:nbytes]
