"""Mean average precision, counted as AlexeyAB's `detector map` counts it."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from ..formats.labels import NO_TRUTHS, Truths, read_labels
from ..formats.lists import label_path
from ..vision.boxes import Boxes, iou

log = logging.getLogger(__name__)

# What the detector keeps, whatever threshold the counts are reported at.
MAP_THRESH, MAP_NMS = 0.005, 0.45

_UNMATCHED = -1


@dataclass(frozen=True)
class Counts:
    """The detections above one confidence, against the truths."""

    tp: int
    fp: int
    truths: int
    iou_sum: float  # of the true positives

    @property
    def fn(self) -> int:
        return self.truths - self.tp

    @property
    def precision(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)

    @property
    def recall(self) -> float:
        return self.tp / max(self.truths, 1)

    @property
    def f1(self) -> float:
        return 2 * self.tp / max(self.tp + self.fp + self.truths, 1)

    @property
    def average_iou(self) -> float:
        """A false positive counts as zero."""
        return self.iou_sum / max(self.tp + self.fp, 1)


class Curve(NamedTuple):
    """One class's precision envelope: the best precision at each recall or beyond, by rising recall."""

    recall: NDArray[np.float64]
    precision: NDArray[np.float64]

    def at(self, recalls: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.append(self.precision, 0)[np.searchsorted(self.recall, recalls)]

    def average_precision(self, points: int = 0) -> float:
        """The mean over `points` evenly spaced recalls, or with none, the area underneath."""
        if points:
            return float(self.at(np.arange(points) / (points - 1)).mean())
        return float(np.diff(self.recall, prepend=0) @ self.precision)


class Evaluation:
    """Gathers the verdict on each detection, a picture at a time."""

    def __init__(self, classes: int, iou_thresh: float = 0.5, thresh: float = 0.25) -> None:
        self.classes, self.iou_thresh, self.thresh = classes, iou_thresh, thresh
        self._truths, self._tp, self._fp = np.zeros((3, classes), np.int64)
        self._iou_sums = np.zeros(classes)
        self._class_ids = [np.zeros(0, np.intp)]
        self._confidences = [np.zeros(0, np.float32)]
        self._hits = [np.zeros(0, bool)]

    def add(
        self, boxes: Boxes, scores: NDArray[np.float32], truths: Truths, difficult: Truths = NO_TRUTHS
    ) -> None:
        """One picture's list of detections, in Darknet's order. `scores` is [boxes, classes]."""
        rows, class_ids = scores.nonzero()
        boxes, confidences = boxes[rows], scores[rows, class_ids]
        claims, overlaps = self._claims(boxes, class_ids, truths)
        self.add_missed(truths)

        # The counts go by list order, in which even a weak claim takes a truth from a later strong one.
        sure, first = confidences > self.thresh, _first_claims(claims)
        np.add.at(self._tp, class_ids[sure & first], 1)
        np.add.at(self._fp, class_ids[sure & ~first], 1)
        np.add.at(self._iou_sums, class_ids[sure & first], overlaps[sure & first])

        excused = (claims == _UNMATCHED) & (self._claims(boxes, class_ids, difficult)[0] != _UNMATCHED)
        ranked = np.flatnonzero(~excused)[np.argsort(-confidences[~excused], kind="stable")]
        self._class_ids.append(class_ids[ranked])
        self._confidences.append(confidences[ranked])
        self._hits.append(_first_claims(claims[ranked]))

    def add_missed(self, truths: Truths) -> None:
        """A picture with no detections."""
        np.add.at(self._truths, truths.class_id, 1)

    @property
    def detections(self) -> int:
        return sum(map(len, self._hits))

    def counts(self, class_id: int | None = None) -> Counts:
        """For one class, or for all."""
        chosen = slice(None) if class_id is None else class_id
        columns = self._tp, self._fp, self._truths, self._iou_sums
        return Counts(*(column[chosen].sum().item() for column in columns))

    def curves(self) -> list[Curve]:
        """One for each class."""
        class_ids, confidences = np.concatenate(self._class_ids), np.concatenate(self._confidences)
        hits = np.concatenate(self._hits)[np.lexsort((-confidences, class_ids))]
        ends = np.bincount(class_ids, minlength=self.classes).cumsum()
        return list(map(_curve, np.split(hits, ends[:-1]), self._truths.tolist()))

    def _claims(
        self, boxes: Boxes, class_ids: NDArray[np.intp], truths: Truths
    ) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The truth of its class that each detection overlaps most, taken or not, and by how much."""
        claims, overlaps = np.full(len(boxes), _UNMATCHED), np.zeros(len(boxes), np.float32)
        for class_id in np.unique(truths.class_id):
            rows, rivals = np.flatnonzero(class_ids == class_id), np.flatnonzero(truths.class_id == class_id)
            table = iou(boxes[rows], truths.boxes[rivals])
            claims[rows], overlaps[rows] = rivals[table.argmax(axis=1)], table.max(axis=1)
        return np.where(overlaps > self.iou_thresh, claims, _UNMATCHED), overlaps


def _first_claims(claims: NDArray[np.intp]) -> NDArray[np.bool_]:
    first = np.zeros(len(claims), bool)
    first[np.unique(claims, return_index=True)[1]] = True
    return first & (claims != _UNMATCHED)


def _curve(hits: NDArray[np.bool_], truths: int) -> Curve:
    """`hits` says which of a class's detections, by falling confidence, are true positives."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    return Curve(found / max(truths, 1), np.maximum.accumulate((found / ranks)[::-1])[::-1])


def truths_of(pictures: Sequence[str], classes: int, required: bool = True) -> list[Truths]:
    """Each picture's labels. A picture without a label file has no objects, as in COCO."""
    paths = [label_path(picture) for picture in pictures]
    missing = dict.fromkeys(path for path in paths if not os.path.exists(path))
    if required and missing:
        example = next(iter(missing))
        if missing.keys() == set(paths):
            raise DarknetError(f"none of the pictures has a label file; the first should be {example}")
        log.warning("label files missing, so taken as empty: %d, such as %s", len(missing), example)
    return [NO_TRUTHS if path in missing else read_labels(path, classes) for path in paths]
