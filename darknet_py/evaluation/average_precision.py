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

# What is kept of each detection: enough to judge it later, at any IoU threshold.
_CLAIM = np.dtype(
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
        """The mean over `points` evenly spaced recalls, or with none, the area underneath."""
        if points:
            return float(self.at(np.arange(points) / (points - 1)).mean())
        return float(np.diff(self.recall, prepend=0) @ self.precision)


class Matches:
    """Gathers the verdict on each detection, a picture at a time."""

    def __init__(self, classes: int, truths: Sequence[Truths], iou_thresh: float, thresh: float) -> None:
        """`truths` are every picture's. They count as missed until `add` finds them."""
        self.classes, self.iou_thresh, self.thresh = classes, iou_thresh, thresh
        self._truths = np.bincount(np.concatenate([each.class_id for each in truths]), minlength=classes)
        self._tp, self._fp = np.zeros((2, classes), np.int64)
        self._iou_sums = np.zeros(classes)
        self._claims = [np.zeros(0, _CLAIM)]
        self._truths_seen = 0

    def add(self, found: Detections, truths: Truths, difficult: Truths = NO_TRUTHS) -> None:
        claims = claims_of(found, truths, difficult)
        class_ids, overlaps = found.class_id, claims["overlap"]

        # The C program's counts go by list order, in which a weak claim takes a truth from a later, sure one.
        sure = found.confidence > self.thresh
        first = _first_claims(claims["truth"], overlaps > self.iou_thresh)
        np.add.at(self._tp, class_ids[sure & first], 1)
        np.add.at(self._fp, class_ids[sure & ~first], 1)
        np.add.at(self._iou_sums, class_ids[sure & first], overlaps[sure & first])

        claims["truth"] += self._truths_seen
        self._claims.append(claims)
        self._truths_seen += len(truths.boxes)

    @property
    def detections(self) -> int:
        return sum(len(hits) for _, hits in self._verdicts(self.iou_thresh))

    def counts(self, class_id: int | None = None) -> dict[str, float]:
        """What the C program prints for `thresh`, for one class or for all."""
        chosen = slice(None) if class_id is None else class_id
        columns = self._tp, self._fp, self._truths, self._iou_sums
        tp, fp, truths, iou_sum = (column[chosen].sum().item() for column in columns)
        return rates(tp, fp, truths) | {"average_iou": iou_sum / max(tp + fp, 1)}  # a false one counts as 0

    def positives(self, thresholds: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The true and the false above each threshold, [classes, thresholds], matched as for the curves."""
        limits = np.asarray(thresholds, np.float32)  # as a detector compares them
        kept, true = np.zeros((2, self.classes, len(limits)), np.intp)
        for class_id, (confidences, hits) in enumerate(self._verdicts(self.iou_thresh)):
            kept[class_id] = np.searchsorted(-confidences, -limits)
            true[class_id] = np.append(0, hits.cumsum())[kept[class_id]]
        return true, kept - true

    def curves(self, iou_thresh: float | None = None) -> list[Curve]:
        """One for each class."""
        verdicts = self._verdicts(self.iou_thresh if iou_thresh is None else iou_thresh)
        return [_curve(hits, truths) for (_, hits), truths in zip(verdicts, self._truths, strict=True)]

    def f1_curves(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """F1 at each of `CONFIDENCES`: a row for each class, and then for all the boxes together."""
        true, false = self.positives(CONFIDENCES)
        totals = true + false + self._truths[:, None]
        return 2 * true / totals.clip(1), 2 * true.sum(axis=0) / totals.sum(axis=0).clip(1)

    def _verdicts(self, iou_thresh: float) -> list[tuple[NDArray[np.float32], NDArray[np.bool_]]]:
        """For each class, its detections' falling confidences, and which of them are true positives."""
        if len(self._claims) > 1:
            claims = np.concatenate(self._claims)
            self._claims = [claims[np.lexsort((-claims["confidence"], claims["class_id"]))]]
        (claims,) = self._claims
        is_true, is_false = judge(claims, iou_thresh)
        claims, hits = claims[is_true | is_false], is_true[is_true | is_false]
        ends = np.bincount(claims["class_id"], minlength=self.classes).cumsum()[:-1]
        return list(zip(np.split(claims["confidence"], ends), np.split(hits, ends), strict=True))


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


def claims_of(found: Detections, truths: Truths, difficult: Truths) -> NDArray[np.void]:
    """A `_CLAIM` for each of one picture's detections."""
    columns = found.class_id, found.confidence, *_nearest_truths(found, truths)
    return np.rec.fromarrays([*columns, _nearest_truths(found, difficult)[1]], _CLAIM)


def judge(claims: NDArray[np.void], iou_thresh: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which claims are true positives and which are false, given each class's by falling confidence.

    A hit on a difficult object is neither.
    """
    is_close = claims["overlap"] > iou_thresh
    is_true = _first_claims(claims["truth"], is_close)
    return is_true, ~is_true & (is_close | (claims["difficult_overlap"] <= iou_thresh))


def _nearest_truths(found: Detections, truths: Truths) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """The truth of its class that each detection overlaps most, taken or not, and by how much."""
    nearest, overlaps = np.zeros(len(found), np.intp), np.zeros(len(found), np.float32)
    for class_id in np.unique(truths.class_id):
        rows, rivals = np.flatnonzero(found.class_id == class_id), np.flatnonzero(truths.class_id == class_id)
        table = iou(found.xywhn[rows], truths.boxes[rivals])
        nearest[rows], overlaps[rows] = rivals[table.argmax(axis=1)], table.max(axis=1)
    return nearest, overlaps


def _first_claims(truths: NDArray[np.integer], is_close: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Of the detections that are close enough to their truth, the first for each."""
    first, close = np.zeros(len(truths), bool), np.flatnonzero(is_close)
    first[close[np.unique(truths[close], return_index=True)[1]]] = True
    return first


def _curve(hits: NDArray[np.bool_], truths: int) -> Curve:
    """`hits` says which of a class's detections, by falling confidence, are true positives."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    return Curve(found / max(truths, 1), np.maximum.accumulate((found / ranks)[::-1])[::-1])
