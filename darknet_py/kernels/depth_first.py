"""Depth-first fusion: several convolutions run on one band of rows before the next (src/depth_first.c).

A depthwise layer and the 1x1 layers on either side do little arithmetic on wide tensors. Kept in
one thread's scratch, those tensors cost neither trips to L3 nor traffic between cores.
"""

from collections.abc import Sequence
from itertools import pairwise

from . import Target
from .steps import Kernel, Scratch, Step, require
from .views import LINE_BYTES, Buffer, Storage, View, ceil_div, round_up

_LEAST_ROWS = 2  # in a band; with fewer, most of the work is the rows that neighbours both need


def is_pointwise(step: Step) -> bool:
    return step.kernel == Kernel.CONVOLVE and not step.gathers


def can_fuse(steps: Sequence[Step], cpu: Target) -> bool:
    """Whether steps may be fused, given that nothing else reads the tensors between them."""
    last = steps[-1]
    linked = all(before.target == after.source for before, after in pairwise(steps))
    # Bands read their neighbours' rows, so the last step must not write over anything that it reads there.
    separate = all(
        view.buffer is not last.target.buffer for step in steps for view in _read_around(step, last)
    )
    cached_weights = sum(step.weights.nbytes for step in steps if step.weights) <= cpu.l2_bytes // 2
    tall = last.target.height >= _LEAST_ROWS * cpu.threads
    return (
        len(steps) > 1 and linked and separate and cached_weights and tall and all(map(_runs_on_rows, steps))
    )


def _read_around(step: Step, last: Step) -> list[View]:
    return [view for view in (step.source, None if step is last else step.other) if view]


def _runs_on_rows(step: Step) -> bool:
    if step.kernel not in (Kernel.CONVOLVE_DEPTHWISE, Kernel.CONVOLVE_STEM) or not step.source:
        return is_pointwise(step)
    size, stride, before, dilation = step.rows
    reaches_image = (
        before <= (size - 1) * dilation and (step.target.height - 1) * stride - before < step.source.height
    )
    return reaches_image and not step.pooled


def fuse(steps: Sequence[Step], cpu: Target) -> list[Step]:
    require(can_fuse(steps, cpu), "these steps cannot be fused")
    height = steps[-1].target.height
    bands = cpu.threads
    while (
        sum(_band_sizes(steps, bands)) > cpu.l2_bytes // 3
        and height // (bands + cpu.threads) >= 2 * _LEAST_ROWS
    ):
        bands += cpu.threads

    fused, source = [], steps[0].source
    used = round_up(sum(steps[0].scratch), LINE_BYTES)
    for step, size in zip(steps[:-1], _band_sizes(steps, bands), strict=True):
        # The view keeps the whole tensor's height, from which C works out each band's rows.
        target = step.target._replace(
            buffer=Buffer(used + step.target.buffer.nbytes, Storage.SCRATCH), start=used
        )
        fused.append(step._replace(source=source, target=target, tasks=0, streams=False))
        source, used = target, used + round_up(size, LINE_BYTES)
    last = steps[-1]._replace(source=source, streams=False, tasks=bands, scratch=Scratch(used + LINE_BYTES))
    return [*fused, last._replace(fused=len(fused))]


def _band_sizes(steps: Sequence[Step], bands: int) -> list[int]:
    """The most bytes that a band takes of each tensor between the steps."""
    rows, sizes = ceil_div(steps[-1].target.height, bands), []
    for before, after in reversed(list(pairwise(steps))):
        size, stride, _, dilation = after.rows
        rows = min((rows - 1) * stride + (size - 1) * dilation + 1, before.target.height)
        sizes.append(rows * before.target.row_stride)
    return sizes[::-1]
