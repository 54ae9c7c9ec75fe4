"""Depth-first fusion: several convolutions run on one band of rows before the next (src/depth_first.c)."""

from collections.abc import Sequence
from itertools import pairwise

from .steps import Kernel, Scratch, Step, require
from .views import LINE_BYTES, Buffer, Storage, ceil_div, round_up


def is_pointwise(step: Step) -> bool:
    return step.kernel == Kernel.CONVOLVE and not step.gathers


def can_fuse(steps: Sequence[Step]) -> bool:
    """Whether C can run these steps in bands, given that nothing else reads the tensors between them."""
    if len(steps) < 2 or not all(map(_runs_on_rows, steps)):
        return False
    if not all(before.target == after.source for before, after in pairwise(steps)):
        return False
    # Neighbouring bands need some of the same rows for a window. C keeps those rows for only one step.
    if len([step for step in steps[1:] if not is_pointwise(step)]) > 1:
        return False
    # Bands read their neighbours' rows, so the last step must not write over anything that is read there.
    read_views = [*(step.source for step in steps), *(step.other for step in steps[:-1])]
    return all(view.buffer is not steps[-1].target.buffer for view in read_views if view)


def fuse(steps: Sequence[Step], bands: int) -> list[Step]:
    """Move the tensors between the steps to scratch, and give the last step a task for each band.

    The earlier steps get no tasks, because each of the last step's tasks runs them for its own band.
    """
    require(can_fuse(steps), "these steps cannot be fused")
    require(1 <= bands <= steps[-1].target.height, "every band must have a row")
    fused = []
    source = steps[0].source
    used = round_up(sum(steps[0].scratch), LINE_BYTES)
    for step, size in zip(steps[:-1], band_sizes(steps, bands), strict=True):
        # The view keeps the whole tensor's height, from which C works out each band's rows.
        buffer = Buffer(used + step.target.buffer.nbytes, Storage.SCRATCH)
        target = step.target._replace(buffer=buffer, start=used)
        fused.append(step._replace(source=source, target=target, tasks=0, streams=False))
        source = target
        used += round_up(size, LINE_BYTES)
    scratch = Scratch(inputs=used + LINE_BYTES)
    last = steps[-1]._replace(source=source, streams=False, tasks=bands, scratch=scratch, fused=len(fused))
    return [*fused, last]


def band_sizes(steps: Sequence[Step], bands: int) -> list[int]:
    """The most bytes that a band takes of each tensor between the steps."""
    rows = ceil_div(steps[-1].target.height, bands)
    sizes = []
    for before, after in reversed(list(pairwise(steps))):
        size, stride, _, dilation = after.rows
        rows = min((rows - 1) * stride + (size - 1) * dilation + 1, before.target.height)
        sizes.append(rows * before.target.row_stride)
    return sizes[::-1]


def _runs_on_rows(step: Step) -> bool:
    """Whether the kernel can compute a band of rows, with every window touching the source."""
    if step.kernel not in (Kernel.CONVOLVE_DEPTHWISE, Kernel.CONVOLVE_STEM) or not step.source:
        return is_pointwise(step)
    size, stride, before, dilation = step.rows
    last_top = (step.target.height - 1) * stride - before
    return before <= (size - 1) * dilation and last_top < step.source.height and not step.pooled
