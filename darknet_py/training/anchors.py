"""Anchors that suit a set's boxes: k-means over their sizes, with 1 - IoU as the distance."""

import numpy as np
from numpy.typing import NDArray

from ..ops import Tensor
from ..vision.boxes import at_origin, iou

_TRIES = 5
_MAX_ROUNDS = 300
_MAX_BOXES = 20_000  # a sample of this many gives the same anchors to within a few pixels


def find_anchors(sizes: Tensor, count: int, seed: int = 0) -> Tensor:
    """Return [count, 2], by rising area, for the widths and heights in `sizes`, [boxes, 2]."""
    rng = np.random.default_rng(seed)
    sample = rng.permutation(sizes)[:_MAX_BOXES]
    tries = [_k_means(sample, _initial_anchors(sample, count, rng)) for _ in range(_TRIES)]
    best = max(tries, key=lambda anchors: average_iou(sample, anchors))
    return best[np.argsort(best.prod(axis=1))]


def average_iou(sizes: Tensor, anchors: Tensor) -> float:
    """Return the mean IoU of each box with the anchor most like it."""
    return float(_ious(anchors, sizes).max(axis=0).mean())


def nearest_anchors(sizes: Tensor, anchors: Tensor) -> NDArray[np.intp]:
    """For each box, return the index of the anchor most like it."""
    return _ious(anchors, sizes).argmax(axis=0)


def _ious(anchors: Tensor, sizes: Tensor) -> Tensor:
    return iou(at_origin(anchors), at_origin(sizes))


def _initial_anchors(sizes: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Choose boxes as k-means++ does: one that is unlike those already chosen is more likely to be next."""
    anchors = sizes[:1]
    while len(anchors) < count:
        odds = np.square(1 - _ious(anchors, sizes).max(axis=0), dtype=float) + 1e-12
        anchors = np.vstack([anchors, rng.choice(sizes, p=odds / odds.sum())])
    return anchors


def _k_means(sizes: Tensor, anchors: Tensor) -> Tensor:
    for _ in range(_MAX_ROUNDS):
        nearest = nearest_anchors(sizes, anchors)
        moved = anchors.copy()
        for index in np.unique(nearest):
            moved[index] = sizes[nearest == index].mean(axis=0)
        if np.array_equal(moved, anchors):
            break
        anchors = moved
    return anchors
