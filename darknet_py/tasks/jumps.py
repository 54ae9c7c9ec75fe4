"""Moves that were too long for the tracker, which shows each as one id lost and another begun."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .detections import Detections

_TOP_SPEED = 10  # box sizes a second: a runner does about 8 widths, and a car on a motorway 7 lengths
_MOST_GROWTH = 2  # of a box's sides, from one frame to the next
_MOST_SWERVE = 0.5  # of a jump's length: how far the next may differ from it
_MANY = 0.2  # of a frame's objects

Point = NDArray[np.float32]


class Move(NamedTuple):
    """Of a box's centre."""

    start: Point
    end: Point

    @property
    def step(self) -> Point:
        return self.end - self.start


class JumpFinder:
    """Give it each frame of one video.

    A false box that goes as another comes looks like a jump, so a jump must be possible in the time between
    the frames. But pictures have no times, and a time-lapse often claims a usual frame rate. So it is also
    enough that the object jumps steadily, or that jumps are widespread.
    """

    def __init__(self) -> None:
        self._arrivals: dict[
            int, tuple[Move, bool]
        ] = {}  # by new id: its jump, and whether that was reported
        self._frames_with_many = 0  # in a row

    @property
    def is_widespread(self) -> bool:
        """Whether many objects have jumped into each of the last two frames. One alone may be a cut."""
        return self._frames_with_many > 1

    def __call__(self, lost: Detections, new: Detections, objects: int, seconds: float) -> list[Move]:
        """`lost` were in the frame before and are not in this one, which holds `new` among its `objects`."""
        assert lost.track_id is not None and new.track_id is not None
        pairs = list(_nearest_pairs(lost, new))
        self._frames_with_many = self._frames_with_many + 1 if len(pairs) > max(_MANY * objects, 1) else 0
        jumps, arrivals = [], {}
        for row, column in pairs:
            jump = Move(lost.xywh[row, :2], new.xywh[column, :2])
            is_possible = (np.abs(jump.step) <= _TOP_SPEED * seconds * lost.xywh[row, 2:]).all()
            last, was_reported = self._arrivals.get(lost.track_id[row], (None, False))
            is_steady = last is not None and _continues(last, jump)
            if last is not None and is_steady and not was_reported:
                jumps.append(last)
            if is_real := bool(is_possible or is_steady or self.is_widespread):
                jumps.append(jump)
            arrivals[new.track_id[column]] = jump, is_real
        self._arrivals = arrivals
        return jumps


def _continues(first: Move, second: Move) -> bool:
    return bool(np.linalg.norm(second.step - first.step) < _MOST_SWERVE * np.linalg.norm(first.step))


def _nearest_pairs(first: Detections, second: Detections) -> Iterator[tuple[int, int]]:
    """A row of each, of one class and about one size. The nearest go first, and no row goes twice."""
    ours, theirs = first.xywh[:, None], second.xywh[None]
    larger, smaller = np.maximum(ours, theirs)[..., 2:], np.minimum(ours, theirs)[..., 2:]
    alike = (first.class_id[:, None] == second.class_id) & (larger < _MOST_GROWTH * smaller).all(axis=2)
    distances = np.linalg.norm((ours - theirs)[..., :2], axis=2)
    rows, columns = set(), set()
    for row, column in np.argwhere(alike)[distances[alike].argsort()].tolist():
        if row not in rows and column not in columns:
            rows.add(row)
            columns.add(column)
            yield row, column
