"""Mean average precision, counted as AlexeyAB's `detector map` counts it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..formats.labels import NO_TRUTHS, Truths
from ..tasks.detections import Detections
from ..vision.boxes import iou

COCO_IOU_THRESHES = [round(0.5 + 0.05 * step, 2) for step in range(10)]
CONFIDENCES = np.arange(1, 100) / 100  # the thresholds that F1 is tried at

# This is kept of each detection, so that it can be counted later at any IoU threshold. `truth` is the index
# of the object of its class that it overlaps most. The last field is for the nearest difficult object.
_PAIRING = np.dtype(
    [
        ("class_id", "i4"),
        ("confidence", "f4"),
        ("truth", "i4"),
        ("overlap", "f4"),
        ("difficult_overlap", "f4"),
    ]
)


class Curve(NamedTuple):
    """One class's precision envelope: the best precision at each recall or beyond, by rising recall."""

    recall: NDArray[np.float64]
    precision: NDArray[np.float64]

    def at(self, recalls: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.append(self.precision, 0)[np.searchsorted(self.recall, recalls)]

    def average_precision(self, points: int = 0) -> float:
        """Return the mean over `points` evenly spaced recalls, or with no points, the area underneath."""
        if points:
            return float(self.at(np.arange(points) / (points - 1)).mean())
        return float(np.diff(self.recall, prepend=0) @ self.precision)


class Matches:
    """Matches detections to labelled objects, a picture at a time, and counts the outcomes."""

    def __init__(self, classes: int, truths: Sequence[Truths], iou_thresh: float, thresh: float) -> None:
        """`truths` are every picture's. They count as missed until `add` finds them."""
        self.classes = classes
        self.iou_thresh = iou_thresh
        self.thresh = thresh
        self._truth_counts = np.bincount(
            np.concatenate([each.class_id for each in truths]), minlength=classes
        )
        self._tp = np.zeros(classes, np.int64)
        self._fp = np.zeros(classes, np.int64)
        self._iou_sums = np.zeros(classes)
        self._pairings = [np.zeros(0, _PAIRING)]
        self._truths_seen = 0

    def add(self, found: Detections, truths: Truths, difficult: Truths = NO_TRUTHS) -> None:
        pairings = pair_with_truths(found, truths, difficult)
        class_ids = found.class_id
        overlaps = pairings["overlap"]

        # The C program counts in list order, so a detection below the threshold can take an object from a
        # later detection that is above it.
        is_above = found.confidence > self.thresh
        first = _first_for_each_truth(pairings["truth"], overlaps > self.iou_thresh)
        np.add.at(self._tp, class_ids[is_above & first], 1)
        np.add.at(self._fp, class_ids[is_above & ~first], 1)
        np.add.at(self._iou_sums, class_ids[is_above & first], overlaps[is_above & first])

        pairings["truth"] += self._truths_seen
        self._pairings.append(pairings)
        self._truths_seen += len(truths.boxes)

    @property
    def detections(self) -> int:
        return sum(len(hits) for _, hits in self._hits_by_class(self.iou_thresh))

    def counts(self, class_id: int | None = None) -> dict[str, float]:
        """Return what the C program prints for `thresh`, for one class or for all."""
        chosen = slice(None) if class_id is None else class_id
        columns = self._tp, self._fp, self._truth_counts, self._iou_sums
        tp, fp, truths, iou_sum = (column[chosen].sum().item() for column in columns)
        average_iou = iou_sum / max(tp + fp, 1)  # A false positive counts as an overlap of 0.
        return rates(tp, fp, truths) | {"average_iou": average_iou}

    def positives(self, thresholds: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Count the true and the false positives above each threshold, as [classes, thresholds].

        These are matched by falling confidence, as the curves are.
        """
        limits = np.asarray(thresholds, np.float32)  # A detector compares its scores in float32.
        kept = np.zeros((self.classes, len(limits)), np.intp)
        true = np.zeros_like(kept)
        for class_id, (confidences, hits) in enumerate(self._hits_by_class(self.iou_thresh)):
            kept[class_id] = np.searchsorted(-confidences, -limits)
            true[class_id] = np.append(0, hits.cumsum())[kept[class_id]]
        return true, kept - true

    def curves(self, iou_thresh: float | None = None) -> list[Curve]:
        """Return the precision-recall curve of each class."""
        by_class = self._hits_by_class(self.iou_thresh if iou_thresh is None else iou_thresh)
        return [_curve(hits, truths) for (_, hits), truths in zip(by_class, self._truth_counts, strict=True)]

    def f1_curves(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return F1 at each of `CONFIDENCES`: a row for each class, and then for all the boxes together."""
        true, false = self.positives(CONFIDENCES)
        totals = true + false + self._truth_counts[:, None]
        return 2 * true / totals.clip(1), 2 * true.sum(axis=0) / totals.sum(axis=0).clip(1)

    def _hits_by_class(self, iou_thresh: float) -> list[tuple[NDArray[np.float32], NDArray[np.bool_]]]:
        """For each class, return its detections' falling confidences, and which are true positives."""
        if len(self._pairings) > 1:
            pairings = np.concatenate(self._pairings)
            self._pairings = [pairings[np.lexsort((-pairings["confidence"], pairings["class_id"]))]]
        (pairings,) = self._pairings
        is_true, is_false = classify_detections(pairings, iou_thresh)
        is_counted = is_true | is_false
        pairings = pairings[is_counted]
        hits = is_true[is_counted]
        ends = np.bincount(pairings["class_id"], minlength=self.classes).cumsum()[:-1]
        return list(zip(np.split(pairings["confidence"], ends), np.split(hits, ends), strict=True))


def rates(tp: int, fp: int, truths: int) -> dict[str, float]:
    return {
        "truths": truths,
        "tp": tp,
        "fp": fp,
        "fn": truths - tp,
        "precision": tp / max(tp + fp, 1),
        "recall": tp / max(truths, 1),
        "f1": 2 * tp / max(tp + fp + truths, 1),
    }


def pair_with_truths(found: Detections, truths: Truths, difficult: Truths) -> NDArray[np.void]:
    """Return a `_PAIRING` for each of one picture's detections."""
    pairings = np.zeros(len(found), _PAIRING)
    pairings["class_id"] = found.class_id
    pairings["confidence"] = found.confidence
    pairings["truth"], pairings["overlap"] = _nearest_truths(found, truths)
    _, pairings["difficult_overlap"] = _nearest_truths(found, difficult)
    return pairings


def classify_detections(
    pairings: NDArray[np.void], iou_thresh: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which detections are true positives and which are false. Each class's must fall in confidence.

    A hit on a difficult object is neither.
    """
    is_close = pairings["overlap"] > iou_thresh
    is_true = _first_for_each_truth(pairings["truth"], is_close)
    return is_true, ~is_true & (is_close | (pairings["difficult_overlap"] <= iou_thresh))


def _nearest_truths(found: Detections, truths: Truths) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Return the object of its class that each detection overlaps most, taken or not, and the overlap."""
    nearest = np.zeros(len(found), np.intp)
    overlaps = np.zeros(len(found), np.float32)
    for class_id in np.unique(truths.class_id):
        rows = np.flatnonzero(found.class_id == class_id)
        objects = np.flatnonzero(truths.class_id == class_id)
        table = iou(found.xywhn[rows], truths.boxes[objects])
        nearest[rows] = objects[table.argmax(axis=1)]
        overlaps[rows] = table.max(axis=1)
    return nearest, overlaps


def _first_for_each_truth(truths: NDArray[np.integer], is_close: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the first detection that is close enough to each object."""
    close = np.flatnonzero(is_close)
    _, first_of_each = np.unique(truths[close], return_index=True)
    first = np.zeros(len(truths), bool)
    first[close[first_of_each]] = True
    return first


def _curve(hits: NDArray[np.bool_], truths: int) -> Curve:
    """Build a curve. `hits` says which of a class's detections, by falling confidence, are true."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    return Curve(found / max(truths, 1), np.maximum.accumulate((found / ranks)[::-1])[::-1])
