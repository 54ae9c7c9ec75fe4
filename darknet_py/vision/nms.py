"""Non-maximum suppression, with the results and the list order of Darknet's do_nms_sort."""

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from .boxes import Boxes, iou

# Claims compared with each other at once. NumPy's cost per call dominates below this, and wasted
# comparisons above it.
_BLOCK = 64

# Each is some seconds of work. Only a threshold near zero, or an untrained model, comes close.
_MOST_CLAIMS, _MOST_PAIRS = 250_000, 600_000_000


class TooManyCandidatesError(DarknetError):
    """More scores pass the threshold than can be suppressed and reported in seconds."""


def check_candidate_limit(scores: NDArray[np.float32]) -> None:
    """Raise where suppressing and reporting these [boxes, classes] would take minutes."""
    if scores.size > _MOST_CLAIMS or len(scores) * scores.size > _MOST_PAIRS:
        counts = np.count_nonzero(scores, axis=0).astype(np.int64)
        check_score_count(counts.sum(), counts @ counts)


def check_score_count(claims: int, pairs: int = 0) -> None:
    if claims > _MOST_CLAIMS or pairs > _MOST_PAIRS:
        raise TooManyCandidatesError(
            f"{claims:,} scores pass the threshold, which is too many; raise -thresh, or use trained weights"
        )


def suppress(
    boxes: Boxes, scores: NDArray[np.float32], limit: float, exponent: float | None = None
) -> NDArray[np.intp]:
    """Zero, in place, each score whose box overlaps a better one of its class by more than `limit`.

    `scores` is [boxes, classes], and `exponent` is as for `iou`. Returns the order in which Darknet
    leaves the boxes: it sorts the whole list again for each class, so the last class counts most.
    """
    order = np.arange(len(boxes))
    counts = (scores > 0).sum(axis=0)
    classes = counts.nonzero()[0]
    counts = counts[classes]
    ranked = []
    for falling, count in zip(-scores.T[classes], counts.tolist(), strict=True):
        order = order[falling[order].argsort(kind="stable")]
        ranked.append(order[:count])
    if len(boxes) > 1 and ranked:
        box_ids, class_ids = np.concatenate(ranked), classes.repeat(counts)
        beaten = _beaten(boxes[box_ids], class_ids, limit, exponent)
        scores[box_ids[beaten], class_ids[beaten]] = 0
    return order


def survivors(
    boxes: Boxes,
    confidence: NDArray[np.float32],
    limit: float,
    exponent: float | None = None,
    class_ids: NDArray[np.intp] | None = None,
) -> NDArray[np.intp]:
    """The rows, in their order, that no better one suppresses: of their class, or with none given, of any."""
    class_ids = np.zeros(len(boxes), np.intp) if class_ids is None else class_ids
    ranked = np.lexsort((-confidence, class_ids))
    return np.sort(ranked[~_beaten(boxes[ranked], class_ids[ranked], limit, exponent)])


def _beaten(
    boxes: Boxes, class_ids: NDArray[np.intp], limit: float, exponent: float | None
) -> NDArray[np.bool_]:
    """Which claims lose, given all of them by rising class and, within a class, by falling score."""
    beaten = np.ones(len(boxes), bool)
    waiting = np.arange(len(boxes))
    while len(waiting):
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        rivals, classes = boxes[block], class_ids[block]
        overlapping = (iou(rivals, rivals, exponent) > limit) & (classes[:, None] == classes)
        winners = block[_greedy(overlapping)]
        beaten[winners] = False
        if len(waiting):
            # Only the block's last class can carry on beyond it.
            winners = winners[class_ids[winners] == classes[-1]]
            end = class_ids[waiting].searchsorted(classes[-1], "right")
            lost = (iou(boxes[winners], boxes[waiting[:end]], exponent) > limit).any(axis=0)
            waiting = np.concatenate([waiting[:end][~lost], waiting[end:]])
    return beaten


def _greedy(overlapping: NDArray[np.bool_]) -> list[int]:
    """Take each row in turn unless one already taken overlaps it. Rows become bit sets."""
    rows = np.packbits(overlapping, axis=1, bitorder="little")
    data, size = rows.tobytes(), rows.shape[1]
    taken, covered = [], 0
    for row in range(len(rows)):
        if not covered >> row & 1:
            taken.append(row)
            covered |= int.from_bytes(data[row * size : (row + 1) * size], "little")
    return taken
