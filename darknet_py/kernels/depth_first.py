"""Depth-first fusion: several convolutions run on one band of rows before the next (src/depth_first.c).

A depthwise layer and the 1x1 layers on either side do little arithmetic on wide tensors. Kept in
one thread's scratch, those tensors cost neither trips to L3 nor traffic between cores.
"""

from collections.abc import Sequence
from itertools import pairwise

from . import Target
from .steps import Kernel, Scratch, Step, require
from .views import LINE_BYTES, Buffer, Storage, ceil_div, round_up

_LEAST_ROWS = 2  # in a band; with fewer, most of the work is the rows that neighbours both need


def is_pointwise(step: Step) -> bool:
    return step.kernel == Kernel.CONVOLVE and not step.gathers


def can_fuse(steps: Sequence[Step], cpu: Target) -> bool:
    """Whether steps may be fused, given that nothing else reads the tensors between them."""
    last = steps[-1]
    linked = all(before.target == after.source for before, after in pairwise(steps))
    # Bands read their neighbours' rows, so the last step must not write over anything that it reads there.
    read_around = [*(step.source for step in steps), *(step.other for step in steps[:-1])]
    separate = all(view.buffer is not last.target.buffer for view in read_around if view)
    cached_weights = sum(step.weights.nbytes for step in steps if step.weights) <= cpu.l2_bytes // 2
    tall = last.target.height >= _LEAST_ROWS * cpu.threads
    one_window = (
        sum(not is_pointwise(step) for step in steps[1:]) <= 1
    )  # whose rows are kept for the next band
    conditions = linked, separate, cached_weights, tall, one_window
    return len(steps) > 1 and all([*conditions, *map(_runs_on_rows, steps)])


def _runs_on_rows(step: Step) -> bool:
    if step.kernel not in (Kernel.CONVOLVE_DEPTHWISE, Kernel.CONVOLVE_STEM) or not step.source:
        return is_pointwise(step)
    size, stride, before, dilation = step.rows
    last_top = (step.target.height - 1) * stride - before
    return before <= (size - 1) * dilation and last_top < step.source.height and not step.pooled


def fuse(steps: Sequence[Step], cpu: Target) -> list[Step]:
    require(can_fuse(steps, cpu), "these steps cannot be fused")
    bands, most_bands = cpu.threads, steps[-1].target.height // (2 * _LEAST_ROWS)
    while sum(_band_sizes(steps, bands)) > cpu.l2_bytes // 3 and bands + cpu.threads <= most_bands:
        bands += cpu.threads

    fused, source = [], steps[0].source
    used = round_up(sum(steps[0].scratch), LINE_BYTES)
    for step, size in zip(steps[:-1], _band_sizes(steps, bands), strict=True):
        # The view keeps the whole tensor's height, from which C works out each band's rows.
        buffer = Buffer(used + step.target.buffer.nbytes, Storage.SCRATCH)
        target = step.target._replace(buffer=buffer, start=used)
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
