"""Giving every buffer a place: in the arena, among the constants, or as one of the caller's arrays."""

from bisect import insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...kernels.program import ARENA_SPACE, CONSTANTS_SPACE, FIRST_CALLER_SPACE, Layout, MemorySizes
from ...kernels.steps import Step
from ...kernels.views import LINE_BYTES, Buffer, Storage, View, round_up
from ...liveness import lifetimes


class _Allocation(NamedTuple):
    start: int
    end: int
    first_use: int
    last_use: int


def lay_out(steps: Sequence[Step], uses: Iterable[Iterable[View]]) -> Layout:
    """`uses` lists, in order of time, the views that each step touches and those that Python reads."""
    buffers = [[view.buffer for view in views] for views in uses]
    offsets, arena_bytes = lay_out_arena(buffers)
    places = {buffer: (ARENA_SPACE, offset) for buffer, offset in offsets.items()}
    constants_bytes = 0
    caller_arrays: list[int] = []
    for buffer in dict.fromkeys(buffer for used in buffers for buffer in used):
        if buffer.storage == Storage.CALLER:
            places[buffer] = FIRST_CALLER_SPACE + len(caller_arrays), 0
            caller_arrays.append(buffer.nbytes)
        elif buffer.storage == Storage.CONSTANT:
            places[buffer] = CONSTANTS_SPACE, constants_bytes
            constants_bytes += round_up(buffer.nbytes, LINE_BYTES)
    scratch_bytes = round_up(max((sum(step.scratch) for step in steps), default=0), LINE_BYTES)
    return Layout(places, MemorySizes(arena_bytes, constants_bytes, scratch_bytes, tuple(caller_arrays)))


def lay_out_arena(uses: Iterable[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Offsets for the buffers that each step in turn touches, and the arena's size.

    The largest go first, each into the lowest gap that is free for its whole life.
    """
    lives = lifetimes([buffer for buffer in used if buffer.storage == Storage.ARENA] for used in uses)
    offsets: dict[Buffer, int] = {}
    placed: list[_Allocation] = []  # by rising start
    for buffer in sorted(lives, key=lambda buffer: -buffer.nbytes):
        first_use, last_use = lives[buffer]
        size = round_up(buffer.nbytes, LINE_BYTES)
        offset = 0
        for other in placed:
            if other.start >= offset + size:
                break
            if other.end > offset and first_use <= other.last_use and other.first_use <= last_use:
                offset = other.end
        offsets[buffer] = offset
        insort(placed, _Allocation(offset, offset + size, first_use, last_use))
    return offsets, max((allocation.end for allocation in placed), default=0)
