"""Box arithmetic. A box is Darknet's: centre x, centre y, width and height, along the last axis."""

import numpy as np
from numpy.typing import NDArray

from .resize import letterboxed_size

Boxes = NDArray[np.float32]


def corners(boxes: Boxes) -> Boxes:
    """Left, top, right and bottom."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def from_corners(xyxy: Boxes) -> Boxes:
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def at_origin(sizes: NDArray[np.float32]) -> Boxes:
    """Boxes of these widths and heights, so that their shapes can be compared."""
    return np.concatenate([np.zeros_like(sizes), sizes], axis=-1)


def undo_letterbox(boxes: Boxes, picture_size: tuple[int, int], input_size: tuple[int, int]) -> Boxes:
    """Turn boxes relative to a letterboxed input into boxes relative to the picture.

    As in C, the margin is not rounded down here, though it was when the picture was placed.
    """
    inner_width, inner_height = letterboxed_size(*picture_size, *input_size)
    across, down = inner_width / input_size[0], inner_height / input_size[1]
    margin = np.array([(1 - across) / 2, (1 - down) / 2, 0, 0], np.float32)
    return (boxes - margin) / np.array([across, down, across, down], np.float32)


def iou(first: Boxes, second: Boxes, exponent: float | None = None) -> NDArray[np.float32]:
    """Intersection over union for each pair, [len(first), len(second)].

    With an exponent it is Distance-IoU: IoU - (d^2 / c^2)^exponent, where d is the distance between
    the centres and c the diagonal of the box that encloses both.
    """
    # [coordinate, first, second], so that NumPy's inner loops run over boxes
    a, b = first.T[:, :, None], np.ascontiguousarray(second.T)[:, None, :]
    half_a, half_b = a[2:] / 2, b[2:] / 2
    low_a, high_a = a[:2] - half_a, a[:2] + half_a
    low_b, high_b = b[:2] - half_b, b[:2] + half_b
    with np.errstate(all="ignore"):
        sides = np.minimum(high_a, high_b) - np.maximum(low_a, low_b)
        np.maximum(sides, 0, out=sides)
        shared = sides[0] * sides[1]
        # fmax turns the 0/0 of boxes with no area into 0
        measure = np.fmax(shared / (a[2] * a[3] + b[2] * b[3] - shared), 0)
        if exponent is not None:
            distance = np.square(a[:2] - b[:2])
            diagonal = np.square(np.maximum(high_a, high_b) - np.minimum(low_a, low_b))
            measure -= np.fmax((distance[0] + distance[1]) / (diagonal[0] + diagonal[1]), 0) ** exponent
    return measure


def pixel_bounds(xyxy: Boxes, width: int, height: int) -> NDArray[np.int64]:
    """The whole pixels that boxes touch, as slice bounds: inside the picture, and never empty."""
    low = np.clip(np.floor(xyxy[..., :2]), 0, [width - 1, height - 1])
    high = np.clip(np.ceil(xyxy[..., 2:]), low + 1, [width, height])
    return np.concatenate([low, high], axis=-1).astype(np.int64)
