"""Cutting a large picture into overlapping tiles, and merging what was found in them.

A view is a rectangle of the picture that the network has looked at: a tile, or the whole. Here both views
and boxes are left, top, right and bottom, in the picture's pixels.

Raising the threshold removes only the objects that are below it, and changes no other. Objects are formed
from the best detection down. Each takes only detections above the `least_support` of its best one, and its
confidence is no higher than that best one's. So a detection that a higher threshold hides has no effect on
an object that passes that threshold.
"""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, Size
from .boxes import Boxes, from_corners, iou
from .nms import survivors

_OVERLAP = 0.25  # the least share of a tile's side that its neighbour sees too
_MOST_TILES = 10_000
_NEAR_A_SEAM = 0.02  # a box that ends within this share of a tile's side from its edge was cut by the tile
_SAME_OBJECT = 0.5  # the IoU above which two boxes match, within what both views show
_SUPPORT = 1 / 8  # a detection counts only with more than this share of the best one's confidence
_NOISE = 0.01  # a confidence below which a model gives boxes by the thousand
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)

View = tuple[int, int, int, int]


class ViewDetections(NamedTuple):
    """The detections of one view: a row for each box and class."""

    view: View
    xyxy: Boxes
    confidence: NDArray[np.float32]
    class_id: NDArray[np.intp]


def tiles_over(size: Size, tile: Size) -> list[View]:
    """Cover a picture with evenly spaced tiles, row by row. A picture that fits in one tile gets none."""
    columns, rows = map(_spans, size, tile)
    count = len(columns) * len(rows)
    if count > _MOST_TILES:
        raise DarknetError(
            "a {}x{} picture takes {:,} tiles of {}x{}, over the limit of {:,}; use larger tiles".format(
                *size, count, *tile, _MOST_TILES
            )
        )
    if count == 1:
        return []
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    slack = max(length - side, 0)
    starts = np.linspace(0, slack, 1 + math.ceil(slack / max(side * (1 - _OVERLAP), 1))).round().astype(int)
    return [(start, min(start + side, length)) for start in starts.tolist()]


def least_support(confidence: float) -> float:
    """What a detection must exceed to join one of this confidence. It never falls as confidence rises."""
    confidence = float(np.float32(confidence))  # a threshold is compared in float32
    return float(np.float32(max(confidence * _SUPPORT, min(confidence, _NOISE))))


def merge_views(
    views: Sequence[ViewDetections], thresh: float, nms: float, agnostic: bool
) -> tuple[Boxes, NDArray[np.float32], NDArray[np.intp]]:
    """The box, confidence and class of each object above `thresh`, best first.

    The first view is the whole picture. Each view holds its detections above `least_support(thresh)`.

    Each side of a box is a weighted mean over the views that saw that side. Higher confidences and smaller
    views weigh more. Each side also has a best confidence. The object's confidence is halfway between the
    lowest of those four and that of its best detection.
    """
    bounds, *columns = zip(*views, strict=True)
    xyxy, confidence, class_id = map(np.concatenate, columns)
    view_of = np.arange(len(views)).repeat([len(each.xyxy) for each in views])
    rows, object_of = _group(confidence, view_of, _matches(views, agnostic), thresh)
    xyxy, confidence, class_id, view_of = xyxy[rows], confidence[rows], class_id[rows], view_of[rows]
    _, firsts = np.unique(object_of, return_index=True)  # each object's best row

    rectangles = np.array(bounds, np.float32)
    support = np.where(_sides_seen(xyxy, rectangles, view_of, object_of), confidence[:, None], np.float32(0))
    boxes = _mean_boxes(xyxy, support / _lengths(rectangles)[view_of], firsts)
    scores = (confidence[firsts] + np.maximum.reduceat(support, firsts).min(axis=1)) / 2
    classes = class_id[np.lexsort((-support.sum(axis=1), object_of))[firsts]]

    kept = np.arange(len(boxes))
    if nms:
        # An object that is larger than a tile is never suppressed: a box over it may be one of its parts.
        is_large = (_lengths(xyxy.clip(0, _lengths(rectangles[0]))) > _lengths(rectangles[-1])).any(axis=1)
        kept = survivors(from_corners(boxes), scores, nms, None, None if agnostic else classes)
        kept = np.union1d(kept, object_of[is_large & (view_of == 0)])
    kept = kept[scores[kept] > thresh]
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    return boxes[kept], scores[kept], classes[kept]


def _matches(views: Sequence[ViewDetections], agnostic: bool) -> list[list[tuple[float, int]]]:
    """For each row, counted through all the views, the IoU and the row of each that may be the same object.

    Both boxes are first cut to what both views show, so that a piece matches the whole and the next piece.
    """
    starts = np.cumsum([0, *(len(each.xyxy) for each in views)]).tolist()
    bounds = np.array([each.view for each in views], np.float32)
    matches: list[list[tuple[float, int]]] = [[] for _ in range(starts[-1])]
    for at, ours in enumerate(views):
        if not len(ours.xyxy):
            continue
        low = np.maximum(bounds[:at, :2], bounds[at, :2])
        high = np.minimum(bounds[:at, 2:], bounds[at, 2:])
        for other in np.flatnonzero((low < high).all(axis=1)).tolist():
            theirs = views[other]
            limits = np.tile(low[other], 2), np.tile(high[other], 2)
            overlap = iou(from_corners(ours.xyxy.clip(*limits)), from_corners(theirs.xyxy.clip(*limits)))
            is_match = overlap > _SAME_OBJECT
            if not agnostic:
                is_match &= ours.class_id[:, None] == theirs.class_id
            for row, column in np.argwhere(is_match).tolist():
                matches[starts[at] + row].append((overlap.item(row, column), starts[other] + column))
                matches[starts[other] + column].append((overlap.item(row, column), starts[at] + row))
    return matches


def _group(
    confidence: NDArray[np.float32],
    view_of: NDArray[np.intp],
    matches: Sequence[Sequence[tuple[float, int]]],
    thresh: float,
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of the objects, and the object of each, by rising object and with its best row first.

    An object grows by its closest match. It takes only one row from a view, since two there are two objects.
    """
    object_of: dict[int, int] = {}  # by row
    count = 0
    for best in np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence > thresh)].tolist():
        if best in object_of:
            continue
        least = least_support(confidence[best])
        views = set()
        waiting = [(0.0, best)]
        while waiting:
            _, row = heapq.heappop(waiting)
            if row in object_of or view_of[row] in views:
                continue
            object_of[row] = count
            views.add(view_of[row])
            for overlap, other in matches[row]:
                if confidence[other] > least:
                    heapq.heappush(waiting, (-overlap, other))
        count += 1
    return np.fromiter(object_of, np.intp), np.fromiter(object_of.values(), np.intp)


def _sides_seen(
    xyxy: Boxes, rectangles: Boxes, view_of: NDArray[np.intp], object_of: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Which sides of each box are its object's own, and not the end of what a tile shows.

    If a tile holds only a part of the box found in the whole picture, none of its sides count. A detector
    often ends the box of such a part well before the tile's edge, at a head or a wheel.
    """
    view = rectangles[view_of]
    is_seam = view != rectangles[0]
    is_cut = is_seam & ((view - xyxy) * _OUTWARDS < _NEAR_A_SEAM * _lengths(view))
    whole_boxes = np.full_like(xyxy, np.nan)  # by object
    whole_boxes[object_of[view_of == 0]] = xyxy[view_of == 0]
    is_part = (is_seam & ((whole_boxes[object_of] - view) * _OUTWARDS > 0)).any(axis=1, keepdims=True)
    return ~(is_cut | is_part)


def _mean_boxes(xyxy: Boxes, weights: NDArray[np.floating], firsts: NDArray[np.intp]) -> Boxes:
    """Average each run of rows that begins at one of `firsts`. A side with no weight is the outermost."""
    total = np.add.reduceat(weights, firsts)
    farthest = np.maximum.reduceat(xyxy * _OUTWARDS, firsts) * _OUTWARDS
    return np.divide(np.add.reduceat(weights * xyxy, firsts), total, out=farthest, where=total > 0)


def _lengths(xyxy: Boxes) -> Boxes:
    """Width, height, width and height, to go with the four sides."""
    return np.tile(xyxy[..., 2:] - xyxy[..., :2], 2)
