"""Following objects from frame to frame with `trackers`."""

import dataclasses
import itertools
import logging
import statistics
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, import_extra
from ..vision.boxes import iou
from ..vision.drawing import Line, Tally
from ..vision.nms import survivors
from .counting import LineCounter
from .detections import Detections
from .jumps import JumpFinder

log = logging.getLogger(__name__)

_PATIENCE = 60  # for an object that is out of sight, in 30ths of a second, or in frames that have no time
_LONGEST_MEAN_GAP = 0.2  # seconds between frames, on the tracker's clock
_RECENT_GAPS = 8  # in that mean: few enough that no one gap outlasts the patience
_BLIND_GAP = 1  # seconds between frames, beyond which an object may cross a line while seen only once
_MISSED_SHARE = 0.2  # of a line's count: with more crossings missed than this, the count is refused
_MISSED_TO_STOP = 20  # before the end, so that a camera does not run all day for a count that is refused
_REACH = 0.3  # of a box's size, added all round when matching, for objects that move fast
_ONE_OBJECT = 0.8  # the IoU above which a truck and a car are one pickup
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
        self._counters = [LineCounter(line) for line in lines]
        self._ids: dict[Any, int] = {}  # by the library's tracklet
        self._new_ids = itertools.count(1)
        self._last: Detections | None = None  # the objects of the frame before, with their ids
        self._last_new: set[int] = set()  # the ids that began there
        self._jumps = JumpFinder()
        self._gaps: deque[float] = deque(maxlen=_RECENT_GAPS)
        self._clock = 0.0
        self._missed_at: tuple[str | None, float] = None, 0  # the source, and the gap between its frames

    def __call__(self, found: Detections) -> Detections:
        if self._last is None or not _follows(found, self._last):
            self._start_scene(found)
        elif found.time is not None and self._last.time is not None:
            self._advance_clock(found.time - self._last.time)
        objects = found[survivors(found.xywh, found.confidence, _ONE_OBJECT)]
        known = set(self._ids.values())
        ids = self._identify(objects)
        objects = dataclasses.replace(objects, track_id=ids, image=None)
        new = set(ids.tolist()) - known
        for counter in self._counters:
            counter.add(objects, ids.tolist(), self._ids.values())
        if self._counters and self._last is not None:
            self._estimate_missed(self._last, objects, new)
            self._refuse_wrong_counts(_MISSED_TO_STOP)
        self._last, self._last_new = objects, new
        track_id = ids[iou(found.xywh, objects.xywh).argmax(axis=1)] if len(found) else ids
        return dataclasses.replace(found, track_id=track_id, _tallies=self.tallies())

    def tallies(self) -> list[Tally]:
        """The running counts."""
        return [counter.tally() for counter in self._counters]

    def totals(self) -> list[Tally]:
        """The counts at the end. It raises if too many crossings seem to have been missed."""
        self._refuse_wrong_counts(1)
        for counter in self._counters:
            if counter.missed:
                log.warning(
                    "the count at the line %d,%d,%d,%d may be about %d short, "
                    "since some objects moved too far between frames to be followed",
                    *counter.line,
                    counter.missed,
                )
        return self.tallies()

    def _start_scene(self, found: Detections) -> None:
        self._tracker.reset()
        self._gaps.clear()
        self._last, self._jumps = None, JumpFinder()
        for counter in self._counters:
            counter.warn_if_outside(found.size)

    def _advance_clock(self, gap: float) -> None:
        """Slow video is played faster to the library, which would forget an object between two frames."""
        self._gaps.append(gap)
        self._clock += gap * min(_LONGEST_MEAN_GAP / statistics.fmean(self._gaps), 1)

    def _estimate_missed(self, last: Detections, objects: Detections, new: set[int]) -> None:
        assert last.track_id is not None and objects.track_id is not None
        gap = self._gaps[-1] if self._gaps else 0
        is_lost = ~np.isin(last.track_id, objects.track_id)
        is_new = np.isin(objects.track_id, list(new))
        jumps = self._jumps(last[is_lost], objects[is_new], len(objects), gap)
        anywhere = 0  # objects of which nothing is known, so that they may have crossed any line
        if self._jumps.is_widespread:
            anywhere = len(jumps)
        elif gap > _BLIND_GAP:
            anywhere = len(self._last_new.intersection(last.track_id[is_lost].tolist()))
        for counter in self._counters:
            if missed := max(sum(map(counter.is_met_by, jumps)), anywhere):
                counter.missed += missed
                self._missed_at = objects.path, gap

    def _refuse_wrong_counts(self, least_missed: int) -> None:
        for counter in self._counters:
            if counter.missed >= least_missed and counter.missed > _MISSED_SHARE * counter.counted:
                source, gap = self._missed_at
                line = ",".join(map(str, counter.line))
                frames = f"frames {round(gap, 2):g} s apart" if gap else "one frame and the next"
                raise DarknetError(
                    f"cannot count {source or 'these pictures'} at the line {line}: "
                    f"objects move too far between {frames} to be followed "
                    f"(crossings counted: {counter.counted}; perhaps missed: {counter.missed})\n"
                    "Use more frames a second; from a camera, a smaller -size keeps more of them. "
                    "If the objects are false, narrow -classes or raise -thresh."
                )

    def _identify(self, objects: Detections) -> NDArray[np.intp]:
        """The library numbers an object only at its second sighting, so we number its tracklets instead."""
        rows = {"row": np.arange(len(objects))}
        seen = self._supervision.Detections(objects.xyxy, confidence=objects.confidence, data=rows)
        tracked = self._tracker.update(seen, timestamp=None if objects.time is None else self._clock)
        self._ids = {each: self._ids.get(each) or next(self._new_ids) for each in self._tracker.tracks}
        known = {each.tracker_id: ours for each, ours in self._ids.items()}
        newborn = (ours for each, ours in self._ids.items() if each.tracker_id < 0)  # in the rows' order
        ids = np.zeros(len(objects), np.intp)
        for row, theirs in zip(tracked.data.get("row", ()), tracked.tracker_id, strict=True):
            ids[row] = next(newborn) if theirs < 0 else known[theirs]
        return ids


def _follows(found: Detections, last: Detections) -> bool:
    """Whether it is a later frame of the same video. Pictures of one size are taken as a video."""
    if found.size != last.size:
        return False
    if found.time is None or last.time is None:
        return found.time is last.time
    return found.path == last.path and found.time > last.time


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
