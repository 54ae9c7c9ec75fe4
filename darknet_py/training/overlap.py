"""IoU and its kin for pairs of boxes, with the gradients that AlexeyAB's program gives them.

Those are not the true ones, but users' learning rates are tuned to them. Boxes that lie apart overlap by a
negative length, a size moves twice as fast as it should, and DIoU's term for sizes has the wrong sign.
"""

import numpy as np

from ..vision.boxes import Boxes

KINDS = ("iou", "giou", "diou", "ciou")


def _area(sides: np.ndarray) -> np.ndarray:
    return sides.prod(axis=-1, keepdims=True)


def _square_length(vector: np.ndarray) -> np.ndarray:
    return np.square(vector).sum(axis=-1, keepdims=True)


def _across(sides: np.ndarray) -> np.ndarray:
    """Height and width, for width and height: the area that each edge sweeps as it moves."""
    return sides[..., ::-1]


class Overlap:
    """Of boxes [..., 4] that broadcast together. A quantity is [..., 2] for x and y, or [..., 1]."""

    def __init__(self, boxes: Boxes, truths: Boxes) -> None:
        self._size, self._true_size = boxes[..., 2:], truths[..., 2:]
        self._offset = truths[..., :2] - boxes[..., :2]
        # How far each box reaches towards the origin, and away from it: [2, ..., 2]
        reach, true_reach = (
            np.stack([each[..., 2:] / 2 - each[..., :2], each[..., 2:] / 2 + each[..., :2]])
            for each in np.broadcast_arrays(boxes, truths)
        )
        self._inside, self._outside = reach < true_reach, reach > true_reach
        self._shared = np.minimum(reach, true_reach).sum(axis=0)
        self._hull = np.maximum(reach, true_reach).sum(axis=0)
        self._areas = _area(self._size) + _area(self._true_size)

    def measure(self, kind: str) -> np.ndarray:
        shared = _area(np.maximum(self._shared, 0))
        union = self._areas - shared
        measure = shared / union
        distance = _square_length(self._offset) / _square_length(self._hull)
        if kind == "giou":
            measure -= 1 - union / _area(self._hull)
        elif kind == "diou":
            measure -= distance**0.6
        elif kind == "ciou":
            _, misfit, weight = self._aspect(measure)
            measure -= distance + weight * misfit
        return measure[..., 0]

    def gradient(self, kind: str) -> Boxes:
        """By each box's centre and size."""
        shared, hull = _area(self._shared), _area(self._hull)
        union, meet = self._areas - shared, (self._shared > 0).all(axis=-1, keepdims=True)

        # Each `d_` is the change as one edge moves outwards.
        d_shared = self._inside * _across(self._shared)
        d_union = _across(self._size) - d_shared
        d_measure = np.where(union > 0, (union * d_shared - shared * d_union) / union**2, 0)
        if kind != "iou":
            d_measure = np.where(meet, d_measure, 0)
        if kind == "giou":
            d_measure += (hull * d_union - union * self._outside * _across(self._hull)) / hull**2
        by_centre, by_size = d_measure[1] - d_measure[0], d_measure[1] + d_measure[0]

        if kind in ("diou", "ciou"):
            diagonal = _square_length(self._hull)
            d_penalty = self._outside * self._hull * _square_length(self._offset) / diagonal**2
            by_centre += 2 * (self._offset / diagonal - d_penalty[1] + d_penalty[0])
            by_size += d_penalty[1] + d_penalty[0]
        if kind == "ciou":
            turn, _, weight = self._aspect(shared / union)
            by_size += weight * 8 / np.pi**2 * turn * _across(self._size) * np.array([1, -1], np.float32)
        return np.concatenate([by_centre, by_size], axis=-1)

    def _aspect(self, iou: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The angle between the two diagonals, and what the CIoU paper calls v and alpha."""
        own, true = (np.arctan2(size[..., :1], size[..., 1:]) for size in (self._size, self._true_size))
        misfit = 4 / np.pi**2 * np.square(true - own)
        return true - own, misfit, misfit / (1 - iou + misfit + 1e-6)
