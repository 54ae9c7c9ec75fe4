"""Following objects from frame to frame with `trackers`, and counting crossings with supervision."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import import_extra
from ..vision.boxes import corners, iou
from ..vision.drawing import Line, Tally
from ..vision.nms import survivors
from .detections import Detections

log = logging.getLogger(__name__)

_PATIENCE = 60  # for an object that is out of sight, in 30ths of a second, or in frames that have no time
_REACH = 0.3  # of a box's size, added all round when matching, for objects that move fast
_ONE_OBJECT = 0.8  # the IoU above which a truck and a car are one pickup
_CORE = 0.2  # of a box, across a line. All of it must pass, so that jitter on the line counts for nothing.
_FORGOTTEN_FRAMES = 1000  # after which a line forgets a lost object's side; longer than the tracker waits
# Times the library's variances for x, y, width and height. Less loses ids behind poles, and more at turns.
_DOUBT = np.array([100, 100, 10_000, 10_000])


class Tracker:
    """Give it each frame's detections in order. Another video starts afresh, but ids and counts carry on."""

    def __init__(self, lines: Sequence[Line] = ()) -> None:
        trackers = import_extra("trackers", "track")
        self._supervision = import_extra("supervision", "track")
        # The detector's threshold has already decided what is an object.
        self._tracker = trackers.ByteTrackTracker(
            lost_track_buffer=_PATIENCE,
            track_activation_threshold=0,
            high_conf_det_threshold=0,
            state_estimator_class=_steady_estimator(),
            iou=trackers.BIoU(_REACH),
        )
        self._counters = [_Counter(self._supervision, line) for line in lines]
        self._ids: dict[Any, int] = {}  # by the library's tracklet
        self._new_ids = itertools.count(1)
        self._scene: object = None
        self._time = -math.inf

    def __call__(self, found: Detections) -> Detections:
        self._follow_scene(found)
        objects = found[survivors(found.xywh, found.confidence, _ONE_OBJECT)]
        ids = self._identify(objects)
        for counter in self._counters:
            counter.add(objects, ids, self._ids.values())
        track_id = ids[iou(found.xywh, objects.xywh).argmax(axis=1)] if len(found) else ids
        return dataclasses.replace(found, track_id=track_id, _tallies=self.tallies())

    def tallies(self) -> list[Tally]:
        return [counter.tally() for counter in self._counters]

    def _follow_scene(self, found: Detections) -> None:
        scene = None if found.time is None else found.path, found.size
        if scene != self._scene or (found.time is not None and found.time <= self._time):
            self._tracker.reset()
            for counter in self._counters:
                counter.check(found)
        self._scene, self._time = scene, found.time or 0

    def _identify(self, objects: Detections) -> NDArray[np.intp]:
        """The library numbers an object only at its second sighting, so we number its tracklets instead."""
        rows = {"row": np.arange(len(objects))}
        seen = self._supervision.Detections(objects.xyxy, confidence=objects.confidence, data=rows)
        tracked = self._tracker.update(seen, timestamp=objects.time)
        self._ids = {each: self._ids.get(each) or next(self._new_ids) for each in self._tracker.tracks}
        known = {each.tracker_id: ours for each, ours in self._ids.items()}
        newborn = (ours for each, ours in self._ids.items() if each.tracker_id < 0)  # in the rows' order
        ids = np.zeros(len(objects), np.intp)
        for row, theirs in zip(tracked.data.get("row", ()), tracked.tracker_id, strict=True):
            ids[row] = next(newborn) if theirs < 0 else known[theirs]
        return ids


def _steady_estimator() -> type:
    """The library's Kalman filter, made slow to believe a change.

    A box is cut short as its object goes behind something. Taken at its word, it would slow down and shrink
    to nothing while out of sight, and not be found on the other side.
    """
    by_centre_and_size: Any = import_extra(
        "trackers.utils.state_representations", "track"
    ).XCYCWHStateEstimator

    class Steady(by_centre_and_size):
        def __init__(self, box: NDArray[np.floating]) -> None:
            super().__init__(box)
            self.set_kf_covariances(
                measurement_noise=self.kf.measurement_noise * _DOUBT,
                state_covariance=self.kf.state_covariance * np.tile(_DOUBT, 2),
            )

        def clamp_velocity(self, frame_step: float = 1.0) -> None:
            self.kf.state[6:] = 0  # the rates of the width and the height

    return Steady


class _Counter:
    def __init__(self, supervision: Any, line: Line) -> None:
        self._supervision, self._line = supervision, line
        # With its ends in this order, supervision's "in" is to the right across a steep line, or else down.
        start, end = line[:2], line[2:]
        is_steep = abs(end[1] - start[1]) >= abs(end[0] - start[0])
        if end[1] < start[1] if is_steep else end[0] > start[0]:
            start, end = end, start
        self._directions = ("right", "left") if is_steep else ("down", "up")
        self._core = np.array([1, 1, _CORE, 0] if is_steep else [1, 1, 0, _CORE], np.float32)
        self._visits: dict[int, int] = {}  # the zone's name for each object that is level with the line
        self._new_visits = itertools.count()
        self._zone = supervision.LineZone(
            supervision.Point(*start), supervision.Point(*end), max_absent_frames=_FORGOTTEN_FRAMES
        )

    def check(self, found: Detections) -> None:
        ends = np.reshape(self._line, (2, 2))
        if (ends.min(axis=0) >= found.size).any() or (ends.max(axis=0) <= 0).any():
            log.warning("the line %d,%d,%d,%d lies outside the %dx%d picture", *self._line, *found.size)

    def add(self, objects: Detections, ids: NDArray[np.intp], alive: Iterable[int]) -> None:
        """The zone would count a walk round the line's end, so whatever goes there comes back a stranger."""
        start, end = np.reshape(self._line, (2, 2))
        along = (objects.xywh[:, :2] - start) @ (end - start) / np.square(end - start).sum()
        kept = set(alive) - set(ids[(along < 0) | (along > 1)].tolist())
        self._visits = {each: visit for each, visit in self._visits.items() if each in kept}
        visits = np.array([self._visits.setdefault(each, next(self._new_visits)) for each in ids.tolist()])
        cores = corners(objects.xywh * self._core)
        self._zone.trigger(self._supervision.Detections(cores, class_id=objects.class_id, tracker_id=visits))

    def tally(self) -> Tally:
        counts = self._zone.in_count_per_class, self._zone.out_count_per_class
        return Tally(self._line, dict(zip(self._directions, counts, strict=True)))
