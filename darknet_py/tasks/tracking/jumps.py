"""Finding jumps: moves too long for the tracker, which then ends one id and starts another."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..detections import Detections

_TOP_SPEED = 10  # box sizes a second: a runner does about 8 widths, and a car on a motorway 7 lengths
_MAX_GROWTH = 2  # of a box's sides, from one frame to the next
_MAX_STEP_CHANGE = 0.5  # Two jumps are one steady motion if they differ by less than this share of the first.
_WIDESPREAD_SHARE = 0.2  # Jumps are widespread if more than this share of a frame's objects make one.

Point = NDArray[np.float32]


class Move(NamedTuple):
    """The move of a box's centre between two frames."""

    start: Point
    end: Point

    @property
    def step(self) -> Point:
        return self.end - self.start


class JumpFinder:
    """Finds the jumps in one video, frame by frame.

    One false box that disappears while another appears also looks like a jump. So a jump counts if its speed
    is possible. But pictures have no times, and a time-lapse often declares a normal frame rate. So a jump
    also counts if the object jumps steadily, or if jumps are widespread.
    """

    def __init__(self) -> None:
        # For each id that began in the last frame, this holds its jump and whether that was reported.
        self._arrivals: dict[int, tuple[Move, bool]] = {}
        self._frames_with_many = 0  # in a row

    @property
    def is_widespread(self) -> bool:
        """Whether many objects have jumped into each of the last two frames. One frame may be a scene cut."""
        return self._frames_with_many > 1

    def find(self, lost: Detections, new: Detections, object_count: int, seconds: float) -> list[Move]:
        """`lost` are the objects whose ids ended at this frame, and `new` are those whose ids began."""
        assert lost.track_id is not None and new.track_id is not None
        pairs = list(_nearest_pairs(lost, new))
        if len(pairs) > max(_WIDESPREAD_SHARE * object_count, 1):
            self._frames_with_many += 1
        else:
            self._frames_with_many = 0
        jumps = []
        arrivals = {}
        for row, column in pairs:
            jump = Move(lost.xywh[row, :2], new.xywh[column, :2])
            is_possible = (np.abs(jump.step) <= _TOP_SPEED * seconds * lost.xywh[row, 2:]).all()
            last, was_reported = self._arrivals.get(lost.track_id[row], (None, False))
            is_steady = last is not None and _continues(last, jump)
            if last is not None and is_steady and not was_reported:
                jumps.append(last)
            is_real = bool(is_possible or is_steady or self.is_widespread)
            if is_real:
                jumps.append(jump)
            arrivals[new.track_id[column]] = jump, is_real
        self._arrivals = arrivals
        return jumps


def _continues(first: Move, second: Move) -> bool:
    return bool(np.linalg.norm(second.step - first.step) < _MAX_STEP_CHANGE * np.linalg.norm(first.step))


def _nearest_pairs(first: Detections, second: Detections) -> Iterator[tuple[int, int]]:
    """Pair rows of the same class and a similar size. The nearest go first, and no row is used twice."""
    before = first.xywh[:, None]
    after = second.xywh[None]
    larger = np.maximum(before, after)[..., 2:]
    smaller = np.minimum(before, after)[..., 2:]
    alike = (first.class_id[:, None] == second.class_id) & (larger < _MAX_GROWTH * smaller).all(axis=2)
    distances = np.linalg.norm((before - after)[..., :2], axis=2)
    rows, columns = set(), set()
    for row, column in np.argwhere(alike)[distances[alike].argsort()].tolist():
        if row not in rows and column not in columns:
            rows.add(row)
            columns.add(column)
            yield row, column
