"""The options of a training run, once they have been checked."""

from dataclasses import dataclass

from ..errors import Size


@dataclass(frozen=True)
class TrainingSettings:
    """The docstring of `train` explains each of these."""

    measures_map: bool
    map_epochs: int | None
    iou_thresh: float
    clear: bool
    seed: int | None
    dialect: str
    threads: int | None
    size: Size | None
    device: str | None
    half: bool
