"""What a [yolo] head asks of the layer before it.

Darknet has no loss to differentiate. The head sets a delta for each of its outputs, the way that it should
move, and hands that back as it is, with no derivative of the logistic.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.labels import Truths, concatenate_truths
from ..layers.yolo import Yolo
from ..ops import Tensor
from ..vision.boxes import Boxes, at_origin, iou
from .overlap import KINDS, Overlap

Indices = NDArray[np.intp]

_LEAST_CLASS_SCORE = 0.25  # that a box needs, for any class, before `ignore_thresh` excuses it


class Lesson(NamedTuple):
    """Truths, each given to one prediction, in the order in which the C program visits them."""

    rows: Indices  # of the table of predictions; one may be given several truths
    boxes: Boxes
    class_id: Indices


class Deltas(NamedTuple):
    values: Tensor  # as the head's output is
    cost: float  # the head's part of what the C program prints as the loss


class Teacher:
    """One head, with the keys that say how it learns."""

    def __init__(self, head: Yolo) -> None:
        self.head, section = head, head.section
        self.iou_loss = section.choice("iou_loss", "mse", ("mse", *KINDS))
        self.ignore_thresh = section.number("ignore_thresh", 0.5)
        self.truth_thresh = section.number("truth_thresh", 1)
        self.iou_thresh = section.number("iou_thresh", 1)
        self.iou_thresh_kind = section.choice("iou_thresh_kind", "iou", KINDS)
        self.iou_normalizer = section.number("iou_normalizer", 0.75)
        self.obj_normalizer = section.number("obj_normalizer", 1)
        self.cls_normalizer = section.number("cls_normalizer", 1)
        self.delta_normalizer = section.number("delta_normalizer", 1)
        self.max_delta = section.number("max_delta", math.inf)
        self.label_smooth_eps = section.number("label_smooth_eps", 0)
        self.objectness_smooth = section.flag("objectness_smooth")
        self.focal_loss = section.flag("focal_loss")

        counts = np.maximum(section.integers("counters_per_class"), 1, dtype=np.float32)
        if len(counts) not in (0, head.classes):
            raise section.fault(
                "counters_per_class",
                f"counters_per_class has {len(counts)} numbers, but classes={head.classes}",
            )
        self.multipliers = np.ones(head.classes, np.float32)
        if len(counts):
            self.multipliers = np.minimum(counts.max() / counts, self.max_delta)
        else:
            self.cls_normalizer = 1  # the C program applies it only together with the counters

    def deltas(self, output: Tensor, truths: Sequence[Truths]) -> Deltas:
        """For the head's output, [pictures, channels, rows, columns], and each picture's labels."""
        with np.errstate(all="ignore"):
            predictions, (class_id, boxes) = _Predictions(self.head, output), concatenate_truths(truths)
            pictures = np.repeat(np.arange(len(truths)), [len(each.boxes) for each in truths])
            fit, nearest = predictions.best_fits(pictures, boxes)
            lesson = self._lesson(predictions, pictures, boxes, class_id)

            # Nearly all are far from any truth, and learn only a lower objectness. The table has the rest.
            near = np.union1d(lesson.rows, np.flatnonzero(fit > min(self.ignore_thresh, self.truth_thresh)))
            background = -self.obj_normalizer * predictions.objectness
            background[near] = 0
            table, fit, nearest = _Table(predictions, near), fit[near], nearest[near]
            lesson = lesson._replace(rows=np.searchsorted(near, lesson.rows))

            self._discourage(table, fit)
            rows = np.flatnonzero(fit > max(self.truth_thresh, 0))
            self._adopt(table, Lesson(rows, boxes[nearest[rows]], class_id[nearest[rows]]), fit)
            overlap = self._teach_boxes(table, lesson)
            self._teach_objectness(table, lesson)
            self._teach_classes(table, lesson)
            if self.iou_thresh < 1:  # a box that is pulled towards objects of several classes gets their mean
                rows = np.flatnonzero(table.delta[:, 4])
                table.delta[rows, :4] /= np.maximum((table.delta[rows, 5:] > 0).sum(1, keepdims=True), 1)
            values = table.as_planes(background, self.delta_normalizer).reshape(output.shape)
            return Deltas(values, self._cost(table, background, overlap))

    def _discourage(self, table: "_Table", fit: Tensor) -> None:
        """Lower every objectness, but for those of boxes that already fit a truth."""
        excused = (fit > self.ignore_thresh) & (table.output[:, 5:].max(axis=1) > _LEAST_CLASS_SCORE)
        objectness = table.output[:, 4]
        wanted = np.where(excused, fit if self.objectness_smooth else objectness, 0)
        table.delta[:, 4] = self.obj_normalizer * (wanted - objectness)

    def _adopt(self, table: "_Table", lesson: Lesson, fit: Tensor) -> None:
        """A box that fits a truth above `truth_thresh` learns it, whatever its cell and anchor."""
        rows, _, class_id = lesson
        wanted = np.square(fit[rows]) if self.objectness_smooth else 1
        table.delta[rows, 4] = self.obj_normalizer * (wanted - table.output[rows, 4])
        self._teach_boxes(table, lesson)
        self._teach_classes(table, lesson)
        if self.objectness_smooth:
            own = rows, 5 + class_id
            table.delta[own] = self.multipliers[class_id] * (wanted - table.output[own])

    def _lesson(
        self, predictions: "_Predictions", pictures: Indices, boxes: Boxes, class_id: Indices
    ) -> Lesson:
        """A truth goes to its cell's box for the anchor most like it, and for any above `iou_thresh`."""
        shapes = Overlap(at_origin(self.head.all_anchors), at_origin(boxes[:, None, 2:]))
        chosen = shapes.measure("iou").argmax(axis=1)[:, None] == self.head.mask
        if self.iou_thresh < 1:
            chosen |= shapes.measure(self.iou_thresh_kind)[:, self.head.mask] > self.iou_thresh
        which, anchors = chosen.nonzero()
        column, row = (boxes[which, :2] * predictions.cells).astype(np.intp).T
        rows = np.ravel_multi_index((pictures[which], anchors, row, column), predictions.grid, mode="clip")
        return Lesson(rows, boxes[which], class_id[which])

    def _teach_boxes(self, table: "_Table", lesson: Lesson) -> Overlap:
        rows, truths, class_id = lesson
        overlap, output = Overlap(table.boxes[rows], truths), table.output[rows, :4]
        normalizer = self.iou_normalizer * self.multipliers[class_id, None]
        if self.iou_loss == "mse":
            smallness = 2 - truths[:, 2:].prod(axis=1, keepdims=True)
            delta = normalizer * smallness * (table.encoded(rows, truths) - output)
        else:
            delta = normalizer * overlap.gradient(self.iou_loss)
            if not self.head.new_coords:
                delta[:, 2:] *= np.exp(output[:, 2:])
            delta = np.nan_to_num(delta, nan=0, posinf=0, neginf=0).clip(-self.max_delta, self.max_delta)
        np.add.at(table.delta[:, :4], rows, delta)
        return overlap

    def _teach_objectness(self, table: "_Table", lesson: Lesson) -> None:
        rows, _, class_id = lesson
        delta = self.multipliers[class_id] * self.obj_normalizer * (1 - table.output[rows, 4])
        if self.objectness_smooth:  # then a box rises only as it comes to fit
            counted = _firsts(rows) & (table.delta[rows, 4] == 0)
        else:
            counted = _firsts(rows[::-1])[::-1]
        table.delta[rows[counted], 4] = delta[counted]

    def _teach_classes(self, table: "_Table", lesson: Lesson) -> None:
        """A box's first truth sets the deltas of all its classes. Each later one raises only its own."""
        rows, _, class_id = lesson
        scores, own = table.output[rows, 5:], (np.arange(len(rows)), class_id)
        first = _firsts(rows) & (table.delta[rows, 5 + class_id] == 0)
        wanted = np.zeros_like(scores)
        wanted[own] = 1
        delta = wanted + self.label_smooth_eps * (0.5 - wanted) - scores
        delta[own] *= self.multipliers[class_id]
        raised = delta[own]
        delta[own] *= self.cls_normalizer
        if self.focal_loss:
            score = scores[own][:, None] + 1e-15
            delta = 0.5 * (1 - score) * (1 - score - 2 * score * np.log(score)) * (wanted - scores)
        table.delta[rows[first], 5:] = delta[first]
        table.delta[rows[~first], 5 + class_id[~first]] = raised[~first]

    def _cost(self, table: "_Table", background: Tensor, overlap: Overlap) -> float:
        scores = np.square(table.delta[:, 4:]).sum() + np.square(background).sum()
        if self.iou_loss == "mse":
            return float(np.square(table.delta[:, :4]).sum() + scores)
        misfits = 1 - np.nan_to_num(overlap.measure("giou" if self.iou_loss == "giou" else "iou"))
        boxes = self.iou_normalizer * misfits.sum() / max(len(misfits), 1)
        return float(boxes + self.obj_normalizer * scores)


class _Predictions:
    """A head's output, with a row for each picture, anchor and cell, in that order."""

    def __init__(self, head: Yolo, output: Tensor) -> None:
        pictures, _, rows, columns = output.shape
        self.grid = pictures, len(head.anchors), rows, columns
        self.cells = np.array([columns, rows], np.float32)
        self.planes = output.reshape(-1, head.entries, rows * columns)
        self.objectness = self.planes[:, 4].ravel()

        _, anchor, row, column = np.indices(self.grid).reshape(4, -1)
        self.corners, self.anchors = np.stack([column, row], 1, dtype=np.float32), head.anchors[anchor]
        self.new_coords = head.new_coords
        offsets, sizes = np.hsplit(self.planes[:, :4].swapaxes(1, 2).reshape(-1, 4), 2)
        growth = 4 * np.square(sizes) if head.new_coords else np.exp(sizes)
        self.boxes = np.hstack([(self.corners + offsets) / self.cells, growth * self.anchors])

    def best_fits(self, pictures: Indices, truths: Boxes) -> tuple[Tensor, Indices]:
        """Each row's greatest IoU with a truth in its picture, and which truth that is."""
        fit, nearest = np.zeros(len(self.boxes), np.float32), np.zeros(len(self.boxes), np.intp)
        each = math.prod(self.grid[1:])
        for picture in np.unique(pictures):
            rows, own = slice(picture * each, (picture + 1) * each), np.flatnonzero(pictures == picture)
            overlaps = iou(truths[own], self.boxes[rows])
            fit[rows], nearest[rows] = overlaps.max(axis=0), own[overlaps.argmax(axis=0)]
        return fit, nearest


class _Table:
    """Some of the predictions, with all their entries, and a delta for each entry."""

    def __init__(self, predictions: _Predictions, rows: Indices) -> None:
        self._predictions, self._rows = predictions, rows
        self._plane, self._cell = np.divmod(rows, predictions.planes.shape[2])
        self.output = predictions.planes[self._plane, :, self._cell]
        self.boxes = predictions.boxes[rows]
        self.delta = np.zeros_like(self.output)

    def encoded(self, rows: Indices, boxes: Boxes) -> Tensor:
        """The outputs with which these rows would give these boxes."""
        predictions, rows = self._predictions, self._rows[rows]
        growth = boxes[:, 2:] / predictions.anchors[rows]
        sizes = np.sqrt(growth / 4) if predictions.new_coords else np.log(growth)
        return np.hstack([boxes[:, :2] * predictions.cells - predictions.corners[rows], sizes])

    def as_planes(self, background: Tensor, scale: float) -> Tensor:
        """The deltas of all the predictions. Those outside the table have only one, of objectness."""
        planes = np.zeros(self._predictions.planes.shape, np.float32)
        planes[:, 4] = scale * background.reshape(len(planes), -1)
        planes[self._plane, :, self._cell] = scale * self.delta
        return planes


def _firsts(rows: Indices) -> NDArray[np.bool_]:
    return np.isin(np.arange(len(rows)), np.unique(rows, return_index=True)[1])
