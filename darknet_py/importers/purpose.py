"""An older view of `Model.task`, for the modules that do not read the task yet."""

from typing import NamedTuple, cast

from ..dialects import Fit
from ..task import Command, HasTask


class SoloFitting(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    keep_ratio: bool


class Purpose(NamedTuple):
    command: Command
    classes: int
    fit: Fit
    has_names: bool
    solo: SoloFitting | None = None


def purpose_of(model: HasTask) -> Purpose:
    task = model.task
    fitting = task.fitting
    if task.mask_head:
        solo = SoloFitting(fitting.mean, fitting.std, keep_ratio=fitting.method == "top_left")
        return Purpose(task.command, task.classes, "stretch", task.has_names, solo)
    return Purpose(task.command, task.classes, cast(Fit, fitting.method), task.has_names)
