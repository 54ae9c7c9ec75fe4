"""Choosing the steps to fuse depth first, and the size of their bands.

A depthwise layer and the 1x1 layers on either side do little arithmetic on wide tensors. Kept in one thread's
scratch, those tensors cost neither trips to L3 nor traffic between cores.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from ...kernels import Target, fusion
from ...kernels.steps import Kernel, Step
from ...kernels.views import View
from .builder import ScheduleBuilder
from .schedule import Action

_MIN_BAND_ROWS = 2  # with fewer, most of the work is on the rows that neighbouring bands both need


def fuse_depthwise_blocks(builder: ScheduleBuilder, kept: Iterable[View]) -> None:
    """Join each depthwise step to the 1x1 steps before and after it, and to a stem before those.

    `kept` are the views that Python reads or writes, which must stay whole.
    """
    actions = builder.actions
    uses = Counter(view.buffer for view in kept)
    uses.update(view.buffer for action in actions for view in action.work.views)
    unfused = {index: action.work for index, action in enumerate(actions) if isinstance(action.work, Step)}

    def feeds_only_next(index: int) -> bool:
        if index not in unfused or index + 1 not in unfused:
            return False
        result = unfused[index].target
        return result == unfused[index + 1].source and uses[result.buffer] == 2

    for depthwise in [index for index, step in unfused.items() if step.kernel == Kernel.CONVOLVE_DEPTHWISE]:
        first = last = depthwise
        if feeds_only_next(first - 1) and fusion.is_pointwise(unfused[first - 1]):
            first -= 1
        if feeds_only_next(first - 1) and unfused[first - 1].kernel == Kernel.CONVOLVE_STEM:
            first -= 1
        if feeds_only_next(last) and fusion.is_pointwise(unfused[last + 1]):
            last += 1
        indices = range(first, last + 1)
        steps = [unfused[index] for index in indices]
        if not (fusion.can_fuse(steps) and _is_worth_fusing(steps, builder.cpu)):
            continue
        note = f"in bands with {actions[first].layer.index}-{actions[last].layer.index}"
        for index, step in zip(indices, fusion.fuse(steps, _count_bands(steps, builder.cpu)), strict=True):
            actions[index] = Action(actions[index].layer, step)
            builder.note(note, actions[index].layer)
            del unfused[index]


def _is_worth_fusing(steps: Sequence[Step], cpu: Target) -> bool:
    weights_stay_cached = sum(step.weights.nbytes for step in steps if step.weights) <= cpu.l2_bytes // 2
    return weights_stay_cached and steps[-1].target.height >= _MIN_BAND_ROWS * cpu.threads


def _count_bands(steps: Sequence[Step], cpu: Target) -> int:
    """The fewest bands that fit a third of L2, with the same number for each thread."""
    most_bands = steps[-1].target.height // (2 * _MIN_BAND_ROWS)
    bands = cpu.threads
    while sum(fusion.band_sizes(steps, bands)) > cpu.l2_bytes // 3 and bands + cpu.threads <= most_bands:
        bands += cpu.threads
    return bands
