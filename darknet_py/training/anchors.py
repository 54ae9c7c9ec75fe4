"""Anchors that suit a set's boxes: k-means over their sizes, with 1 - IoU as the distance."""

import numpy as np
from numpy.typing import NDArray

from ..ops import Tensor
from ..vision.boxes import at_origin, iou

_TRIES = 5
_MOST_ROUNDS = 300
_MOST_BOXES = 20_000  # a sample of this many gives the same anchors to within a few pixels


def find_anchors(sizes: Tensor, count: int, seed: int = 0) -> Tensor:
    """[count, 2] by rising area, for widths and heights [boxes, 2]."""
    rng = np.random.default_rng(seed)
    sample = rng.permutation(sizes)[:_MOST_BOXES]
    tries = [_settled(sample, _spread_out(sample, count, rng)) for _ in range(_TRIES)]
    best = max(tries, key=lambda anchors: average_iou(sample, anchors))
    return best[np.argsort(best.prod(axis=1))]


def average_iou(sizes: Tensor, anchors: Tensor) -> float:
    """Of each box with the anchor most like it."""
    return float(_likeness(anchors, sizes).max(axis=0).mean())


def nearest_anchors(sizes: Tensor, anchors: Tensor) -> NDArray[np.intp]:
    """For each box, the index of the anchor most like it."""
    return _likeness(anchors, sizes).argmax(axis=0)


def _likeness(anchors: Tensor, sizes: Tensor) -> Tensor:
    return iou(at_origin(anchors), at_origin(sizes))


def _spread_out(sizes: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """k-means++: a box is the likelier to be chosen, the less it is like those already chosen."""
    anchors = sizes[:1]
    while len(anchors) < count:
        odds = np.square(1 - _likeness(anchors, sizes).max(axis=0), dtype=float) + 1e-12
        anchors = np.vstack([anchors, rng.choice(sizes, p=odds / odds.sum())])
    return anchors


def _settled(sizes: Tensor, anchors: Tensor) -> Tensor:
    for _ in range(_MOST_ROUNDS):
        nearest = nearest_anchors(sizes, anchors)
        members = [sizes[nearest == at] for at in range(len(anchors))]
        moved = np.array(
            [own.mean(axis=0) if len(own) else old for own, old in zip(members, anchors, strict=True)]
        )
        if np.array_equal(moved, anchors):
            break
        anchors = moved
    return anchors
