"""Finding the runs of steps, round each depthwise convolution, that are worth fusing depth first."""

from collections import Counter
from collections.abc import Iterable

from ...kernels import depth_first
from ...kernels.steps import Kernel, Step
from ...kernels.views import View
from .plan import Action, Plan


def fuse_depthwise_blocks(plan: Plan, kept: Iterable[View]) -> None:
    """Join each to the 1x1 layers before and after it, and to a stem before those."""
    users = Counter(view.buffer for views in (kept, *(a.work.views for a in plan.actions)) for view in views)
    steps = {at: action.work for at, action in enumerate(plan.actions) if isinstance(action.work, Step)}

    def feeds_next(at: int) -> bool:
        """Whether a step's result goes to the next step and nowhere else."""
        if at not in steps or at + 1 not in steps:
            return False
        return steps[at].target == steps[at + 1].source and users[steps[at].target.buffer] == 2

    for middle in [at for at, step in steps.items() if step.kernel == Kernel.CONVOLVE_DEPTHWISE]:
        first = middle - (feeds_next(middle - 1) and depth_first.is_pointwise(steps[middle - 1]))
        first -= feeds_next(first - 1) and steps[first - 1].kernel == Kernel.CONVOLVE_STEM
        last = middle + (feeds_next(middle) and depth_first.is_pointwise(steps[middle + 1]))
        places = range(first, last + 1)
        if depth_first.can_fuse([steps[at] for at in places], plan.cpu):
            layers = [plan.actions[at].layer for at in places]
            fused = depth_first.fuse([steps.pop(at) for at in places], plan.cpu)
            plan.actions[first : last + 1] = map(Action, layers, fused)
            for layer in layers:
                plan.note(f"in bands with {layers[0].index}-{layers[-1].index}", layer)
