"""What a detector takes each object for, and the pictures where it goes most wrong."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.labels import Truths
from ..tasks.detections import Detections
from ..vision.boxes import iou
from .average_precision import claims_of, judge

NOTHING = -1  # in place of a class, for an object that was missed or a box on the background

_MOST_PICTURES = 24


class Case(NamedTuple):
    found: Detections
    is_true: NDArray[np.bool_]  # for each detection
    missed: Truths

    @property
    def mistakes(self) -> int:
        return int((~self.is_true).sum()) + len(self.missed.boxes)


class Mistakes:
    def __init__(self, thresh: float, iou_thresh: float) -> None:
        self.thresh, self.iou_thresh = thresh, iou_thresh
        self.pictures = 0
        self.confusion: Counter[tuple[int, int]] = Counter()  # by the true class, and then the one found
        self.worst: list[Case] = []
        self.unreadable: list[tuple[str, Truths]] = []

    def add(self, found: Detections, truths: Truths, difficult: Truths) -> None:
        found = found[found.confidence > self.thresh]
        found = replace(found[np.argsort(-found.confidence, kind="stable")], image=None)
        claims = claims_of(found, truths, difficult)
        is_true, is_false = judge(claims, self.iou_thresh)
        missed = truths.only(np.delete(np.arange(len(truths.boxes)), claims["truth"][is_true]))
        case = Case(found[is_true | is_false], is_true[is_true | is_false], missed)

        self.pictures += 1
        self.confusion.update((class_id, class_id) for class_id in found.class_id[is_true].tolist())
        self._confuse(found[is_false], missed)
        if case.mistakes:
            self.worst = sorted([*self.worst, case], key=lambda each: -each.mistakes)[:_MOST_PICTURES]

    def add_unreadable(self, path: str, truths: Truths) -> None:
        self.pictures += 1
        self.unreadable.append((path, truths))
        self.confusion.update((class_id, NOTHING) for class_id in truths.class_id.tolist())

    def confused_pairs(self) -> list[tuple[int, int, int]]:
        """The true class, the other that it was found as, and how often. The commonest come first."""
        pairs = [
            (true, found, count)
            for (true, found), count in sorted(self.confusion.items())
            if true != found and NOTHING not in (true, found)
        ]
        return sorted(pairs, key=lambda pair: -pair[2])

    def _confuse(self, false: Detections, missed: Truths) -> None:
        """A false box on a missed object of another class is one confusion, and not two mistakes."""
        overlaps = iou(false.xywhn, missed.boxes) * (false.class_id[:, None] != missed.class_id)
        unexplained = dict(enumerate(missed.class_id.tolist()))
        for class_id, row in zip(false.class_id.tolist(), overlaps, strict=True):
            close = [at for at in np.flatnonzero(row > self.iou_thresh).tolist() if at in unexplained]
            self.confusion[
                unexplained.pop(max(close, key=row.__getitem__)) if close else NOTHING, class_id
            ] += 1
        self.confusion.update((class_id, NOTHING) for class_id in unexplained.values())
