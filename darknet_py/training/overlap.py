"""IoU, GIoU, DIoU and CIoU for pairs of boxes, with the gradients that AlexeyAB's program gives them.

His gradients are not the true ones, but users' learning rates are tuned to them. They differ in three ways:
boxes that lie apart overlap by a negative length, a size moves twice as fast as it should, and DIoU's term
for sizes has the wrong sign.
"""

import numpy as np

from ..vision.boxes import Boxes

IOU_KINDS = ("iou", "giou", "diou", "ciou")


def _area(sides: np.ndarray) -> np.ndarray:
    return sides.prod(axis=-1, keepdims=True)


def _squared_length(vector: np.ndarray) -> np.ndarray:
    return np.square(vector).sum(axis=-1, keepdims=True)


def _swap_sides(sides: np.ndarray) -> np.ndarray:
    """(height, width) is the derivative of the area with respect to (width, height)."""
    return sides[..., ::-1]


def _outward_edges(boxes: Boxes) -> np.ndarray:
    """Return (-left, -top) and (right, bottom), as [2, ..., 2]. Each value grows as the box does."""
    centre = boxes[..., :2]
    half_size = boxes[..., 2:] / 2
    return np.stack([half_size - centre, half_size + centre])


class Overlap:
    """Compares boxes [..., 4] that broadcast together. A quantity is [..., 2] for x and y, or [..., 1]."""

    def __init__(self, boxes: Boxes, truths: Boxes) -> None:
        self._size = boxes[..., 2:]
        self._true_size = truths[..., 2:]
        self._offset = truths[..., :2] - boxes[..., :2]
        self._sum_of_areas = _area(self._size) + _area(self._true_size)
        edges, true_edges = map(_outward_edges, np.broadcast_arrays(boxes, truths))
        # These two are 1 where an edge bounds the intersection, or the enclosing box, and otherwise 0.
        self._inner_edges = (edges < true_edges).astype(edges.dtype)
        self._outer_edges = (edges > true_edges).astype(edges.dtype)
        self._intersection_size = np.minimum(edges, true_edges).sum(axis=0)
        self._enclosing_size = np.maximum(edges, true_edges).sum(axis=0)

    def measure(self, kind: str) -> np.ndarray:
        intersection = _area(np.maximum(self._intersection_size, 0))
        union = self._sum_of_areas - intersection
        measure = intersection / union
        distance = _squared_length(self._offset) / _squared_length(self._enclosing_size)
        if kind == "giou":
            measure -= 1 - union / _area(self._enclosing_size)
        elif kind == "diou":
            measure -= distance**0.6
        elif kind == "ciou":
            _, v, alpha = self._aspect_terms(measure)
            measure -= distance + alpha * v
        return measure[..., 0]

    def gradient(self, kind: str) -> Boxes:
        """Return the gradient of the measure with respect to each box's centre and size."""
        intersection = _area(self._intersection_size)
        enclosing = _area(self._enclosing_size)
        union = self._sum_of_areas - intersection

        # Each `d_` is a derivative with respect to one outward edge.
        d_intersection = self._inner_edges * _swap_sides(self._intersection_size)
        d_union = _swap_sides(self._size) - d_intersection
        d_measure = np.where(union > 0, (union * d_intersection - intersection * d_union) / union**2, 0)
        if kind != "iou":
            do_intersect = (self._intersection_size > 0).all(axis=-1, keepdims=True)
            d_measure = np.where(do_intersect, d_measure, 0)
        if kind == "giou":
            d_enclosing = self._outer_edges * _swap_sides(self._enclosing_size)
            d_measure += (enclosing * d_union - union * d_enclosing) / enclosing**2
        by_centre = d_measure[1] - d_measure[0]
        by_size = d_measure[1] + d_measure[0]

        if kind in ("diou", "ciou"):
            diagonal = _squared_length(self._enclosing_size)
            d_penalty = self._outer_edges * self._enclosing_size * _squared_length(self._offset) / diagonal**2
            by_centre += 2 * (self._offset / diagonal - d_penalty[1] + d_penalty[0])
            by_size += d_penalty[1] + d_penalty[0]
        if kind == "ciou":
            angle, _, alpha = self._aspect_terms(intersection / union)
            by_size += alpha * 8 / np.pi**2 * angle * _swap_sides(self._size) * np.array([1, -1], np.float32)
        return np.concatenate([by_centre, by_size], axis=-1)

    def _aspect_terms(self, iou: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the angle between the two boxes' diagonals, and what the CIoU paper calls v and alpha."""
        true_angle = np.arctan2(self._true_size[..., :1], self._true_size[..., 1:])
        angle = true_angle - np.arctan2(self._size[..., :1], self._size[..., 1:])
        v = 4 / np.pi**2 * np.square(angle)
        return angle, v, v / (1 - iou + v + 1e-6)
