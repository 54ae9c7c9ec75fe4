"""A detector's confusion matrix, and the pictures in which it makes most mistakes."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.labels import Truths
from ..tasks.detections import Detections
from ..vision.boxes import iou
from .average_precision import classify_detections, pair_with_truths

NOTHING = -1  # in place of a class, for an object that was missed or a box on the background

_MOST_PICTURES = 24


class ScoredPicture(NamedTuple):
    """One picture's detections above the threshold, and the objects that they miss."""

    found: Detections
    is_true: NDArray[np.bool_]  # for each detection
    missed: Truths

    @property
    def mistakes(self) -> int:
        return int(np.count_nonzero(~self.is_true)) + len(self.missed.boxes)


class Mistakes:
    """Counts confusions a picture at a time, and keeps the worst pictures for the report page."""

    def __init__(self, thresh: float, iou_thresh: float) -> None:
        self.thresh = thresh
        self.iou_thresh = iou_thresh
        self.pictures = 0
        self.confusion: Counter[tuple[int, int]] = Counter()  # by the true class, and then the one found
        self.worst: list[ScoredPicture] = []
        self.unreadable: list[tuple[str, Truths]] = []

    def add(self, found: Detections, truths: Truths, difficult: Truths) -> None:
        found = found[found.confidence > self.thresh]
        found = replace(found[np.argsort(-found.confidence, kind="stable")], image=None)
        pairings = pair_with_truths(found, truths, difficult)
        is_true, is_false = classify_detections(pairings, self.iou_thresh)
        missed = truths.only(np.delete(np.arange(len(truths.boxes)), pairings["truth"][is_true]))
        is_counted = is_true | is_false
        scored = ScoredPicture(found=found[is_counted], is_true=is_true[is_counted], missed=missed)

        self.pictures += 1
        self.confusion.update((class_id, class_id) for class_id in found.class_id[is_true].tolist())
        self._count_confusions(found[is_false], missed)
        if scored.mistakes:
            self.worst = sorted([*self.worst, scored], key=lambda each: -each.mistakes)[:_MOST_PICTURES]

    def add_unreadable(self, path: str, truths: Truths) -> None:
        self.pictures += 1
        self.unreadable.append((path, truths))
        self.confusion.update((class_id, NOTHING) for class_id in truths.class_id.tolist())

    def confused_pairs(self) -> list[tuple[int, int, int]]:
        """Return each true class, another that it was found as, and how often. The commonest come first."""
        pairs = [
            (true, found, count)
            for (true, found), count in sorted(self.confusion.items())
            if true != found and NOTHING not in (true, found)
        ]
        return sorted(pairs, key=lambda pair: -pair[2])

    def _count_confusions(self, false: Detections, missed: Truths) -> None:
        """Count a false box on a missed object of another class as one confusion, not two mistakes."""
        is_other_class = false.class_id[:, None] != missed.class_id
        overlaps = np.where(is_other_class, iou(false.xywhn, missed.boxes), 0)
        unexplained = dict(enumerate(missed.class_id.tolist()))
        for class_id, row in zip(false.class_id.tolist(), overlaps, strict=True):
            close = [at for at in np.flatnonzero(row > self.iou_thresh).tolist() if at in unexplained]
            true_class = NOTHING
            if close:
                true_class = unexplained.pop(max(close, key=row.__getitem__))
            self.confusion[true_class, class_id] += 1
        self.confusion.update((class_id, NOTHING) for class_id in unexplained.values())
