"""The loss of a [yolo] head, as AlexeyAB's program computes it.

Darknet does not differentiate a loss. The head sets a delta for each of its outputs, which is the direction
in which that output should move. The deltas go to the layer before the head as they are, without the
derivative of the logistic function.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.labels import Truths, concatenate_truths
from ..layers.yolo import Yolo
from ..ops import Tensor
from ..vision.boxes import Boxes, at_origin
from .overlap import IOU_KINDS, Overlap
from .predictions import BOX, CLASSES, FIRST_CLASS, OBJECTNESS, Foreground, Indices, Predictions

_MIN_CLASS_SCORE = 0.25  # `ignore_thresh` applies only to a box that has a class score above this


class Assignment(NamedTuple):
    """True boxes, each with the prediction that must learn it, in the order of the C program's loops."""

    rows: Indices  # A prediction's row appears once for each true box that it is assigned.
    boxes: Boxes
    class_id: Indices


class Deltas(NamedTuple):
    values: Tensor  # in the shape of the head's output
    cost: float  # the head's part of what the C program prints as the loss


class YoloLoss:
    """The loss of one head. Its attributes are the head's keys in the cfg."""

    def __init__(self, head: Yolo) -> None:
        section = head.section
        self.head = head
        self.iou_loss = section.choice("iou_loss", "mse", ("mse", *IOU_KINDS))
        self.ignore_thresh = section.number("ignore_thresh", 0.5)
        self.truth_thresh = section.number("truth_thresh", 1)
        self.iou_thresh = section.number("iou_thresh", 1)
        self.iou_thresh_kind = section.choice("iou_thresh_kind", "iou", IOU_KINDS)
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
        if len(counts):
            self.class_weights = np.minimum(counts.max() / counts, self.max_delta)
        else:
            self.class_weights = np.ones(head.classes, np.float32)
            self.cls_normalizer = 1  # The C program applies this key only together with the counters.

    @np.errstate(all="ignore")
    def deltas(self, output: Tensor, truths: Sequence[Truths]) -> Deltas:
        """`output` is the head's, [pictures, channels, rows, columns]. `truths` has each picture's labels."""
        predictions = Predictions(self.head, output)
        class_id, boxes = concatenate_truths(truths)
        picture_of_truth = np.repeat(np.arange(len(truths)), [len(each.boxes) for each in truths])
        best_iou, best_truth = predictions.match(picture_of_truth, boxes)
        by_anchor = self._assign_by_anchor(predictions, picture_of_truth, boxes, class_id)

        # Nearly all predictions are background: far from any true box, they learn only a lower objectness.
        is_near = best_iou > min(self.ignore_thresh, self.truth_thresh)
        near = np.union1d(by_anchor.rows, np.flatnonzero(is_near))
        background = -self.obj_normalizer * predictions.objectness
        background[near] = 0

        # From here on, rows are those of the foreground.
        foreground = Foreground(predictions, near)
        best_iou = best_iou[near]
        best_truth = best_truth[near]
        by_anchor = by_anchor._replace(rows=np.searchsorted(near, by_anchor.rows))
        rows = np.flatnonzero(best_iou > max(self.truth_thresh, 0))
        by_iou = Assignment(rows=rows, boxes=boxes[best_truth[rows]], class_id=class_id[best_truth[rows]])

        self._set_no_object_deltas(foreground, best_iou)
        self._set_truth_thresh_deltas(foreground, by_iou, best_iou)
        overlap = self._add_box_deltas(foreground, by_anchor)
        self._set_objectness_deltas(foreground, by_anchor)
        self._set_class_deltas(foreground, by_anchor)
        if self.iou_thresh < 1:
            _average_box_deltas(foreground)
        values = foreground.all_deltas(background, self.delta_normalizer).reshape(output.shape)
        return Deltas(values=values, cost=self._cost(foreground, background, overlap))

    def _assign_by_anchor(
        self, predictions: Predictions, picture_of_truth: Indices, boxes: Boxes, class_id: Indices
    ) -> Assignment:
        """In its own cell, a true box gets the anchor most like it, and every anchor above `iou_thresh`."""
        shapes = Overlap(at_origin(self.head.all_anchors), at_origin(boxes[:, None, 2:]))
        is_assigned = shapes.measure("iou").argmax(axis=1)[:, None] == self.head.mask  # [truths, anchors]
        if self.iou_thresh < 1:
            is_assigned |= shapes.measure(self.iou_thresh_kind)[:, self.head.mask] > self.iou_thresh
        truth, anchor = is_assigned.nonzero()
        column, row = (boxes[truth, :2] * predictions.grid_size).astype(np.intp).T
        position = picture_of_truth[truth], anchor, row, column
        rows = np.ravel_multi_index(position, predictions.grid, mode="clip")
        return Assignment(rows=rows, boxes=boxes[truth], class_id=class_id[truth])

    def _set_no_object_deltas(self, foreground: Foreground, best_iou: Tensor) -> None:
        """Lower every objectness, except where the box overlaps a true box by more than `ignore_thresh`."""
        has_class = foreground.output[:, CLASSES].max(axis=1) > _MIN_CLASS_SCORE
        is_ignored = (best_iou > self.ignore_thresh) & has_class
        objectness = foreground.output[:, OBJECTNESS]
        target = np.where(is_ignored, best_iou if self.objectness_smooth else objectness, 0)
        foreground.delta[:, OBJECTNESS] = self.obj_normalizer * (target - objectness)

    def _set_truth_thresh_deltas(
        self, foreground: Foreground, assignment: Assignment, best_iou: Tensor
    ) -> None:
        """A box that overlaps a true box by more than `truth_thresh` learns it, in any cell and anchor."""
        rows, _, class_id = assignment
        output = foreground.output
        target = np.square(best_iou[rows]) if self.objectness_smooth else 1
        foreground.delta[rows, OBJECTNESS] = self.obj_normalizer * (target - output[rows, OBJECTNESS])
        self._add_box_deltas(foreground, assignment)
        self._set_class_deltas(foreground, assignment)
        if self.objectness_smooth:
            true_class = rows, FIRST_CLASS + class_id
            foreground.delta[true_class] = self.class_weights[class_id] * (target - output[true_class])

    def _add_box_deltas(self, foreground: Foreground, assignment: Assignment) -> Overlap:
        """Return the overlap of each assigned pair of boxes, which the cost needs too."""
        rows, truths, class_id = assignment
        overlap = Overlap(foreground.boxes[rows], truths)
        output = foreground.output[rows, BOX]
        normalizer = self.iou_normalizer * self.class_weights[class_id, None]
        if self.iou_loss == "mse":
            size_weight = 2 - truths[:, 2:].prod(axis=1, keepdims=True)  # A small box counts for more.
            delta = normalizer * size_weight * (foreground.encode(rows, truths) - output)
        else:
            delta = normalizer * overlap.gradient(self.iou_loss)
            if not self.head.new_coords:
                delta[:, 2:] *= np.exp(output[:, 2:])
            delta = np.nan_to_num(delta, nan=0, posinf=0, neginf=0).clip(-self.max_delta, self.max_delta)
        np.add.at(foreground.delta[:, BOX], rows, delta)
        return overlap

    def _set_objectness_deltas(self, foreground: Foreground, assignment: Assignment) -> None:
        rows, _, class_id = assignment
        delta = self.class_weights[class_id] * self.obj_normalizer * (1 - foreground.output[rows, OBJECTNESS])
        if self.objectness_smooth:  # An earlier delta stays, so objectness rises only as the overlap does.
            applies = _is_first_occurrence(rows) & (foreground.delta[rows, OBJECTNESS] == 0)
        else:  # The last true box of a row overwrites the earlier ones.
            applies = _is_first_occurrence(rows[::-1])[::-1]
        foreground.delta[rows[applies], OBJECTNESS] = delta[applies]

    def _set_class_deltas(self, foreground: Foreground, assignment: Assignment) -> None:
        """A row's first true box sets the deltas of all classes. A later one sets only its own class's."""
        rows, _, class_id = assignment
        scores = foreground.output[rows, CLASSES]
        true_class = np.arange(len(rows)), class_id
        is_first = _is_first_occurrence(rows) & (foreground.delta[rows, FIRST_CLASS + class_id] == 0)
        one_hot = np.zeros_like(scores)
        one_hot[true_class] = 1
        delta = one_hot + self.label_smooth_eps * (0.5 - one_hot) - scores
        delta[true_class] *= self.class_weights[class_id]
        true_class_delta = delta[true_class]
        delta[true_class] *= self.cls_normalizer
        if self.focal_loss:
            score = scores[true_class][:, None] + 1e-15
            delta = 0.5 * (1 - score) * (1 - score - 2 * score * np.log(score)) * (one_hot - scores)
        foreground.delta[rows[is_first], CLASSES] = delta[is_first]
        is_later = ~is_first
        foreground.delta[rows[is_later], FIRST_CLASS + class_id[is_later]] = true_class_delta[is_later]

    def _cost(self, foreground: Foreground, background: Tensor, overlap: Overlap) -> float:
        score_cost = np.square(foreground.delta[:, OBJECTNESS:]).sum() + np.square(background).sum()
        if self.iou_loss == "mse":
            return float(np.square(foreground.delta[:, BOX]).sum() + score_cost)
        iou_losses = 1 - np.nan_to_num(overlap.measure("giou" if self.iou_loss == "giou" else "iou"))
        box_cost = self.iou_normalizer * iou_losses.sum() / max(len(iou_losses), 1)
        return float(box_cost + self.obj_normalizer * score_cost)


def _average_box_deltas(foreground: Foreground) -> None:
    """A box that is assigned objects of several classes gets the mean of their deltas, not the sum."""
    rows = np.flatnonzero(foreground.delta[:, OBJECTNESS])
    classes_in_box = np.count_nonzero(foreground.delta[rows, CLASSES] > 0, axis=1, keepdims=True)
    foreground.delta[rows, BOX] /= np.maximum(classes_in_box, 1)


def _is_first_occurrence(rows: Indices) -> NDArray[np.bool_]:
    _, first_positions = np.unique(rows, return_index=True)
    return np.isin(np.arange(len(rows)), first_positions)
