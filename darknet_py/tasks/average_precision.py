"""Mean average precision, counted as AlexeyAB's `detector map` counts it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.labels import NO_TRUTHS, Truths
from ..vision.boxes import Boxes, iou
from .detections import Detections

_UNMATCHED = -1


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
        self._class_ids = [np.zeros(0, np.intp)]
        self._confidences = [np.zeros(0, np.float32)]
        self._hits = [np.zeros(0, bool)]

    def add(self, found: Detections, truths: Truths, difficult: Truths = NO_TRUTHS) -> None:
        boxes, class_ids, confidences = found.xywhn, found.class_id, found.confidence
        claims, overlaps = self._claims(boxes, class_ids, truths)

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

    @property
    def detections(self) -> int:
        return sum(map(len, self._hits))

    def counts(self, class_id: int | None = None) -> dict[str, float]:
        """The detections above `thresh` against the truths, for one class or for all."""
        chosen = slice(None) if class_id is None else class_id
        columns = self._tp, self._fp, self._truths, self._iou_sums
        tp, fp, truths, iou_sum = (column[chosen].sum().item() for column in columns)
        return {
            "truths": truths,
            "tp": tp,
            "fp": fp,
            "fn": truths - tp,
            "precision": tp / max(tp + fp, 1),
            "recall": tp / max(truths, 1),
            "f1": 2 * tp / max(tp + fp + truths, 1),
            "average_iou": iou_sum / max(tp + fp, 1),  # a false positive counts as zero
        }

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
