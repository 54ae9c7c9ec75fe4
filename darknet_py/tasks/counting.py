"""Counting the objects that cross a line, with supervision."""

import itertools
import logging
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..errors import Size, import_extra
from ..vision.boxes import corners
from ..vision.drawing import Line, Tally
from .detections import Detections
from .jumps import Move, Point

log = logging.getLogger(__name__)

_CORE = 0.2  # of a box, across a line. All of it must pass, so that jitter on the line counts for nothing.
_FORGOTTEN_FRAMES = 1000  # after which a line forgets a lost object's side; longer than the tracker waits


class LineCounter:
    def __init__(self, line: Line) -> None:
        self._supervision, self.line = import_extra("supervision", "track"), line
        self.missed = 0  # an estimate of the crossings that the tracker did not follow
        # With its ends in this order, supervision's "in" is to the right across a steep line, or else down.
        start, end = line[:2], line[2:]
        is_steep = abs(end[1] - start[1]) >= abs(end[0] - start[0])
        if end[1] < start[1] if is_steep else end[0] > start[0]:
            start, end = end, start
        self._start, self._span = np.array(start, float), np.subtract(end, start, dtype=float)
        self._directions = ("right", "left") if is_steep else ("down", "up")
        self._core = np.array([1, 1, _CORE, 0] if is_steep else [1, 1, 0, _CORE], np.float32)
        self._centres: dict[int, Point] = {}  # by track id, where each was last seen
        self._zone_ids: dict[int, int] = {}  # by track id
        self._new_zone_ids = itertools.count()
        self._zone = self._supervision.LineZone(
            self._supervision.Point(*start),
            self._supervision.Point(*end),
            max_absent_frames=_FORGOTTEN_FRAMES,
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
        """One frame's objects, with their track ids. `alive` are all the ids that may be seen again."""
        self._zone_ids = {each: self._zone_ids[each] for each in alive if each in self._zone_ids}
        self._centres = {each: self._centres[each] for each in self._zone_ids}
        cores = objects.xywh * self._core
        for each, centre in zip(ids, objects.xywh[:, :2], strict=True):
            # The zone would count a walk round the line's end, so there an object gets a new id in it.
            if each not in self._centres or self._passes_an_end(Move(self._centres[each], centre)):
                self._zone_ids[each] = next(self._new_zone_ids)
            self._centres[each] = centre
        # The zone sees only what is level with the line, which in slow video a crossing object may never be.
        cores[:, :2] += np.outer(0.5 - self._along(cores[:, :2]), self._span)
        zone_ids = np.array([self._zone_ids[each] for each in ids])
        self._zone.trigger(
            self._supervision.Detections(corners(cores), class_id=objects.class_id, tracker_id=zone_ids)
        )

    def is_met_by(self, jump: Move) -> bool:
        """Also if it begins or ends with the object on the line, where neither of its ids has a side."""
        margin = jump.step * _CORE / 2  # a jump is about as long as its box, or longer
        along = self._crossing(Move(jump.start - margin, jump.end + margin))
        return along is not None and 0 <= along <= 1

    def _passes_an_end(self, move: Move) -> bool:
        along = self._crossing(move)
        return along is not None and not 0 <= along <= 1

    def _crossing(self, move: Move) -> float | None:
        """How far along the line, or its extension, a move changes sides, if it does."""
        before, after = (np.array(move) - self._start) @ (self._span[1], -self._span[0])
        if (before < 0) == (after < 0):
            return None
        return float(self._along(move.start + move.step * before / (before - after)))

    def _along(self, points: NDArray[np.floating]) -> NDArray[np.floating]:
        """0 level with the line's start, and 1 with its end."""
        return (points - self._start) @ self._span / (self._span @ self._span)
