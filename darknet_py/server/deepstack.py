"""Detections as DeepStack gives them."""

import dataclasses
from collections.abc import Callable
from operator import itemgetter
from time import perf_counter
from typing import Any

from ..tasks.detections import Detections
from ..vision.boxes import pixel_bounds
from ..vision.headers import exif_orientation
from ..vision.pictures import (
    FLIPPED_HORIZONTALLY,
    FLIPPED_VERTICALLY,
    TRANSPOSED,
    Picture,
    as_stored,
    turn_upright,
)

_EDGES = "x_min", "y_min", "x_max", "y_max"


def deepstack_answer(detect: Callable[[Picture], Detections], data: bytes, channels: int) -> dict[str, Any]:
    """DeepStack's clients ignore EXIF, so the boxes are on the picture as it is stored.

    The network still sees the picture upright. The best boxes come first, as Frigate stops at a weak one.
    """
    started = perf_counter()
    orientation = exif_orientation(data)
    found = detect(turn_upright(as_stored(data, channels), orientation))
    found = _turn_boxes_back(found, orientation)
    boxes = pixel_bounds(found.xyxy, *found.size).tolist()
    predictions = [
        {"label": name, "confidence": confidence, **dict(zip(_EDGES, box, strict=True))}
        for name, confidence, box in zip(found.names, found.confidence.tolist(), boxes, strict=True)
    ]
    predictions.sort(key=itemgetter("confidence"), reverse=True)
    return {"success": True, "predictions": predictions, "duration": round(perf_counter() - started, 4)}


def _turn_boxes_back(found: Detections, orientation: int) -> Detections:
    boxes = found.xywhn.copy()
    width, height = found.size
    if orientation in FLIPPED_HORIZONTALLY:
        boxes[:, 0] = 1 - boxes[:, 0]
    if orientation in FLIPPED_VERTICALLY:
        boxes[:, 1] = 1 - boxes[:, 1]
    if orientation in TRANSPOSED:
        boxes = boxes[:, [1, 0, 3, 2]]
        width, height = height, width
    return dataclasses.replace(found, xywhn=boxes, size=(width, height), image=None)
