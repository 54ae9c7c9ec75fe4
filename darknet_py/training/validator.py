"""When a run measures mAP on its validation set, and how."""

import logging
from dataclasses import replace
from functools import cached_property

from ..datasets.digests import data_digest, value_digest
from ..evaluation.ground_truth import DataFileSource, read_truths
from ..evaluation.scoring import DetectorEvaluation
from ..formats.data import DataFile
from ..layers.model import Model
from ..network import start_network
from .history import Point
from .schedule import LearningRateSchedule
from .settings import TrainingSettings
from .training_set import listed_pictures

log = logging.getLogger(__name__)

_COUNTING_THRESH = 0.25  # This affects only the report's counts, and not its mAP.
_DEFAULT_EPOCHS = 4  # between measurements
_MIN_DEFAULT_ITERATIONS = 100  # between measurements


class _ValidationSet(DataFileSource):
    """The `valid` pictures of a .data file that has been read already."""

    def __init__(self, data: DataFile) -> None:
        self.data = data
        self.pictures = listed_pictures(data, "valid")


class Validator:
    def __init__(
        self,
        data: DataFile,
        settings: TrainingSettings,
        schedule: LearningRateSchedule,
        train_pictures: int,
        device: str,
    ) -> None:
        self._data = data
        self._settings = settings
        self._last_iteration = schedule.max_batches
        self._device = None if device == "cpu" else device  # On a CPU, the native backend is the faster.
        if settings.map_epochs:
            self._first_iteration = 0
            self._interval = max(settings.map_epochs * train_pictures // schedule.batch, 1)
        else:
            self._first_iteration = schedule.burn_in
            self._interval = max(_DEFAULT_EPOCHS * train_pictures // schedule.batch, _MIN_DEFAULT_ITERATIONS)

    @cached_property
    def _validation_set(self) -> _ValidationSet:
        """The list is read once, and only by the process that measures."""
        return _ValidationSet(self._data)

    def digest(self, model: Model, classes: int) -> str:
        """Two scores compare only if their digests are equal. This also finds a fault in `valid` early."""
        pictures = self._validation_set.pictures
        labelled = data_digest(pictures, read_truths(pictures, classes))
        return value_digest((labelled, self._settings.iou_thresh, model.input_shape))

    def is_due(self, iteration: int, earlier: list[Point]) -> bool:
        previous = earlier[-1][0] if earlier else 0
        next_iteration = max(previous + self._interval, self._first_iteration)
        return iteration > previous and iteration >= min(next_iteration, self._last_iteration)

    def measure(self, model: Model) -> float:
        model = replace(model, weights_path=None)  # Otherwise the start weights' class names would apply.
        network = start_network(model, threads=self._settings.threads, device=self._device)
        has_names = self._data.get("names") or self._data.get("labels")
        evaluation = DetectorEvaluation(
            self._validation_set,
            network,
            names=self._data.file("names", "labels") if has_names else None,
            classes=None,
            thresh=_COUNTING_THRESH,
            iou_thresh=self._settings.iou_thresh,
            points=0,
        )
        report = evaluation.run(on_error=log.warning)
        return report["map"]
