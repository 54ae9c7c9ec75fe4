"""Detections as DeepStack gives them."""

import dataclasses
from collections.abc import Callable
from operator import itemgetter
from time import perf_counter
from typing import Any

import cv2
import numpy as np

from ..tasks.detections import Detections
from ..vision.boxes import pixel_bounds
from ..vision.headers import exif_orientation
from ..vision.pictures import Picture, as_stored

_EDGES = "x_min", "y_min", "x_max", "y_max"

# What makes a picture upright, by EXIF orientation: first a transposition, and then flips.
_TRANSPOSED, _FLIPPED_ACROSS, _FLIPPED_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


def deepstack_answer(look: Callable[[Picture], Detections], data: bytes, channels: int) -> dict[str, Any]:
    """DeepStack's clients ignore EXIF, so the boxes are on the picture as it is stored.

    The network still sees it upright. The best come first, since Frigate stops at the first weak one.
    """
    started, orientation = perf_counter(), exif_orientation(data)
    found = _turned_back(look(_upright(as_stored(data, channels), orientation)), orientation)
    boxes = pixel_bounds(found.xyxy, *found.size).tolist()
    predictions = [
        {"label": name, "confidence": confidence, **dict(zip(_EDGES, box, strict=True))}
        for name, confidence, box in zip(found.names, found.confidence.tolist(), boxes, strict=True)
    ]
    predictions.sort(key=itemgetter("confidence"), reverse=True)
    return {"success": True, "predictions": predictions, "duration": round(perf_counter() - started, 4)}


def _upright(picture: Picture, orientation: int) -> Picture:
    """It may write over `picture`."""
    if orientation in _TRANSPOSED:
        picture = cv2.transpose(picture)
    if orientation in _FLIPPED_ACROSS:
        cv2.flip(picture, 1, picture)
    if orientation in _FLIPPED_DOWN:
        cv2.flip(picture, 0, picture)
    return np.atleast_3d(picture)


def _turned_back(found: Detections, orientation: int) -> Detections:
    boxes, (width, height) = found.xywhn.copy(), found.size
    if orientation in _FLIPPED_ACROSS:
        boxes[:, 0] = 1 - boxes[:, 0]
    if orientation in _FLIPPED_DOWN:
        boxes[:, 1] = 1 - boxes[:, 1]
    if orientation in _TRANSPOSED:
        boxes, width, height = boxes[:, [1, 0, 3, 2]], height, width
    return dataclasses.replace(found, xywhn=boxes, size=(width, height), image=None)
