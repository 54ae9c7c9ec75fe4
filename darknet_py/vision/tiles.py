"""Cutting a large picture into overlapping tiles, and joining what was found in them.

A view is a rectangle of the picture that the network has looked at: a tile, or the whole. Here both views
and boxes are left, top, right and bottom, in the picture's pixels.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, Size
from .boxes import Boxes, from_corners, iou

_OVERLAP = 0.25  # the least share of a tile's side that its neighbour sees too
_MOST_TILES = 10_000
_NEAR_A_SEAM = 0.02  # of a tile's side: a detector ends a cut box only about where the tile ends
_SAME_OBJECT = 0.4  # IoU, within what both views show
_FRAGMENT = 0.5  # what is left of the confidence of a box whose far side no view has found
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)

View = tuple[int, int, int, int]


class Sightings(NamedTuple):
    """What one view holds: a row for each box and class."""

    view: View
    xyxy: Boxes
    confidence: NDArray[np.float32]
    class_id: NDArray[np.intp]


def tiles_over(size: Size, tile: Size) -> list[View]:
    """Evenly spaced, row by row, and none beyond the picture. One that fits in a tile needs none."""
    columns, rows = map(_spans, size, tile)
    if (count := len(columns) * len(rows)) > _MOST_TILES:
        raise DarknetError(
            "a {}x{} picture takes {:,} tiles of {}x{}, over the limit of {:,}; use larger tiles".format(
                *size, count, *tile, _MOST_TILES
            )
        )
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns if count > 1]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    slack = max(length - side, 0)
    starts = np.linspace(0, slack, 1 + math.ceil(slack / max(side * (1 - _OVERLAP), 1))).round().astype(int)
    return [(start, min(start + side, length)) for start in starts.tolist()]


def joined(views: Sequence[Sightings], agnostic: bool) -> tuple[Boxes, NDArray[np.float32], NDArray[np.intp]]:
    """The box, confidence and class of each object, best first. The first view is the whole picture.

    Each side of a box is the mean of the views that saw that side, favouring the sure and the close ones.
    """
    bounds, *columns = zip(*views, strict=True)
    xyxy, confidence, class_id = map(np.concatenate, columns)
    view_of = np.arange(len(views)).repeat([len(each.xyxy) for each in views])
    objects = _objects(view_of, sorted(_matches(views, agnostic), reverse=True))
    ranked = np.argsort(-confidence, kind="stable")
    _, firsts = np.unique(objects[ranked], return_index=True)
    best = ranked[np.sort(firsts)]  # each object's surest row

    view = np.array(bounds, np.float32)[view_of]
    sides = np.tile(view[:, 2:] - view[:, :2], 2)
    is_cut = ((view - xyxy) * _OUTWARDS < _NEAR_A_SEAM * sides) & (view != bounds[0])
    weights = ~is_cut * confidence[:, None].astype(np.float64) / sides
    total, weighted, farthest = np.zeros_like(weights), np.zeros_like(weights), xyxy * _OUTWARDS
    np.add.at(total, objects, weights)
    np.add.at(weighted, objects, weights * xyxy)
    np.maximum.at(farthest, objects, xyxy * _OUTWARDS)
    boxes = np.divide(weighted, total, out=farthest * _OUTWARDS, where=total > 0)[objects[best]]
    confidence = confidence[best] * np.where(total[objects[best]].all(axis=1), 1, _FRAGMENT)
    order = np.argsort(-confidence, kind="stable")
    return boxes[order], confidence[order].astype(np.float32), class_id[best][order]


def _matches(views: Sequence[Sightings], agnostic: bool) -> Iterator[tuple[float, int, int]]:
    """An IoU and two rows, counted through all the views, for each pair that may be one object.

    Both boxes are first cut to what both views show, so that a piece matches the whole and the next piece.
    """
    starts = np.cumsum([0, *(len(each.xyxy) for each in views)])
    bounds = np.array([each.view for each in views], np.float32)
    for at, ours in enumerate(views):
        low, high = np.maximum(bounds[:at, :2], bounds[at, :2]), np.minimum(bounds[:at, 2:], bounds[at, 2:])
        for other in np.flatnonzero((low < high).all(axis=1)).tolist() if len(ours.xyxy) else ():
            theirs, limits = views[other], (np.tile(low[other], 2), np.tile(high[other], 2))
            overlap = iou(from_corners(ours.xyxy.clip(*limits)), from_corners(theirs.xyxy.clip(*limits)))
            alike = agnostic | (ours.class_id[:, None] == theirs.class_id)
            for row, column in np.argwhere(alike & (overlap > _SAME_OBJECT)).tolist():
                yield overlap[row, column], starts[at] + row, starts[other] + column


def _objects(view_of: NDArray[np.intp], matches: Sequence[tuple[float, int, int]]) -> NDArray[np.intp]:
    """For each row, one row that stands for its object. Two boxes that a view tells apart stay apart."""
    objects = np.arange(len(view_of))
    members = [{view: row} for row, view in enumerate(view_of.tolist())]
    for _, *rows in matches:
        kept, absorbed = objects[rows]
        if members[kept].keys().isdisjoint(members[absorbed]):
            members[kept] |= members[absorbed]
            objects[list(members[absorbed].values())] = kept
    return objects
