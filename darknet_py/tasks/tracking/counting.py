"""Counting the objects that cross a line, with supervision."""

import itertools
import logging
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ...errors import Size, import_extra
from ...vision.boxes import corners
from ...vision.drawing import Line, Tally
from ..detections import Detections
from .jumps import Move, Point

log = logging.getLogger(__name__)

# An object counts once this central share of its box has crossed, so that jitter on the line does not count.
_CENTRAL_SHARE = 0.2
# A line forgets which side a lost object was on after this many frames. The tracker gives up sooner.
_MAX_ABSENT_FRAMES = 1000


class LineCounter:
    """Counts the tracked objects that cross one line, by direction and by class."""

    def __init__(self, line: Line) -> None:
        self._supervision = import_extra("supervision", "track")
        self.line = line
        self.missed = 0  # an estimate of the crossings that the tracker did not follow
        start, end = line[:2], line[2:]
        is_steep = abs(end[1] - start[1]) >= abs(end[0] - start[0])
        # The ends are ordered so that supervision's "in" means right for a steep line, and otherwise down.
        is_reversed = end[1] < start[1] if is_steep else end[0] > start[0]
        if is_reversed:
            start, end = end, start
        self._start = np.array(start, float)
        self._span = np.subtract(end, start, dtype=float)
        self._directions = ("right", "left") if is_steep else ("down", "up")
        self._box_scale = np.array(
            [1, 1, _CENTRAL_SHARE, 0] if is_steep else [1, 1, 0, _CENTRAL_SHARE], np.float32
        )
        self._centres: dict[int, Point] = {}  # where each track id was last seen
        self._zone_ids: dict[int, int] = {}  # by track id
        self._new_zone_ids = itertools.count()
        self._zone = self._supervision.LineZone(
            self._supervision.Point(*start),
            self._supervision.Point(*end),
            max_absent_frames=_MAX_ABSENT_FRAMES,
        )

    @property
    def counted(self) -> int:
        return self._zone.in_count + self._zone.out_count

    def tally(self) -> Tally:
        counts = self._zone.in_count_per_class, self._zone.out_count_per_class
        return Tally(self.line, dict(zip(self._directions, counts, strict=True)))

    def warn_if_outside(self, size: Size) -> None:
        ends = np.reshape(self.line, (2, 2))
        if (ends.min(axis=0) >= size).any() or (ends.max(axis=0) <= 0).any():
            log.warning("the line %d,%d,%d,%d lies outside the %dx%d picture", *self.line, *size)

    def add(self, objects: Detections, ids: list[int], alive: Iterable[int]) -> None:
        """Add one frame's objects and their track ids. `alive` are all the ids that may be seen again."""
        self._zone_ids = {each: self._zone_ids[each] for each in alive if each in self._zone_ids}
        self._centres = {each: self._centres[each] for each in self._zone_ids}
        centre_boxes = objects.xywh * self._box_scale
        for each, centre in zip(ids, objects.xywh[:, :2], strict=True):
            # LineZone would count an object that walks round an end of the line, so that one gets a new id.
            if each not in self._centres or self._passes_an_end(Move(self._centres[each], centre)):
                self._zone_ids[each] = next(self._new_zone_ids)
            self._centres[each] = centre
        # LineZone ignores boxes beyond the ends of the line. At a low frame rate, a crossing object may be
        # seen only there. So each box is moved along the line, to its middle.
        centre_boxes[:, :2] += np.outer(0.5 - self._position_along(centre_boxes[:, :2]), self._span)
        zone_ids = np.array([self._zone_ids[each] for each in ids])
        self._zone.trigger(
            self._supervision.Detections(
                corners(centre_boxes), class_id=objects.class_id, tracker_id=zone_ids
            )
        )

    def is_crossed_by(self, jump: Move) -> bool:
        """A jump that starts or ends on the line counts too, since LineZone gives such a box no side."""
        margin = jump.step * _CENTRAL_SHARE / 2  # A jump is about as long as its box, or longer.
        along = self._crossing(Move(jump.start - margin, jump.end + margin))
        return along is not None and 0 <= along <= 1

    def _passes_an_end(self, move: Move) -> bool:
        along = self._crossing(move)
        return along is not None and not 0 <= along <= 1

    def _crossing(self, move: Move) -> float | None:
        """The position along the line, or its extension, at which a move changes sides, if it does."""
        before, after = (np.array(move) - self._start) @ (self._span[1], -self._span[0])
        if (before < 0) == (after < 0):
            return None
        return float(self._position_along(move.start + move.step * before / (before - after)))

    def _position_along(self, points: NDArray[np.floating]) -> NDArray[np.floating]:
        """The projection of each point on the line: 0 is the line's start, and 1 is its end."""
        return (points - self._start) @ self._span / (self._span @ self._span)
