"""Frames, with their times, from a video file, a stream or a camera, which is reconnected if it drops."""

import logging
import math
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from threading import Condition, Event, Thread
from time import monotonic
from typing import NamedTuple

from ..addresses import RECONNECT_SECONDS
from ..errors import DarknetError
from .capture import Capture, is_camera, name_of
from .pictures import Picture

log = logging.getLogger(__name__)

_FRAMES_AHEAD = 4
_MOST_BYTES_WAITING = 256 << 20  # from a stream that cannot be kept waiting
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0  # seconds before a try at a source that has dropped
_LEAST_GAP = 1e-3  # seconds, since a coarse clock can give two frames one time


class Frame(NamedTuple):
    picture: Picture
    number: int  # from 1, counting those that could not be decoded or were dropped
    time: float  # seconds from the start


class Video:
    """A file's path, a stream's address, a GStreamer pipeline, or a camera's number or device, opened.

    A source that drops is tried again for `reconnect` seconds.
    """

    def __init__(self, source: str | int, reconnect: float = RECONNECT_SECONDS) -> None:
        self._source, self._reconnect = source, reconnect
        self._capture = capture = Capture(source)
        self.name = name_of(source)
        self.fps, self.length, self.live = capture.fps, capture.length, capture.live
        self._origin = capture.began  # the moment of a live source's time 0
        self._waiting: deque[Frame] = deque()
        self._changed, self._stop = Condition(), Event()
        self._fault: Exception | None = None

    def frames(self, newest_only: bool = False) -> Generator[Frame, None, None]:
        """Decode on another thread. With `newest_only`, frames that the caller is too slow for are lost."""
        decoder = Thread(target=self._decode, args=(newest_only,), daemon=True)
        decoder.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._stop.is_set())
                    if not self._waiting:
                        break
                    frame = self._waiting.popleft()
                    self._changed.notify_all()
                yield frame
        finally:
            self.stop()
            decoder.join(1)  # a silent stream must not hold up the closing of the outputs
        if self._fault:
            raise self._fault

    def stop(self) -> None:
        """End `frames` after those already decoded, even while the source is away. Any thread may call it."""
        with self._changed:
            self._stop.set()
            self._changed.notify_all()

    def _decode(self, newest_only: bool) -> None:
        has_warned = False
        try:
            with closing(self._all_frames()) as frames:
                for frame in frames:
                    has_dropped_one = self._hand_over(frame, newest_only)
                    if has_dropped_one and not (newest_only or has_warned):
                        log.warning("%s is faster than the network, so some frames are left out", self.name)
                        has_warned = True
        except Exception as error:
            self._fault = error
        finally:
            self._capture.close()
            self.stop()

    def _hand_over(self, frame: Frame, newest_only: bool) -> bool:
        """Returns whether an older frame was dropped to make room."""
        with self._changed:
            self._waiting.append(frame)
            self._changed.notify_all()
            if self._capture.has_times and not newest_only:
                self._changed.wait_for(lambda: len(self._waiting) < _FRAMES_AHEAD or self._stop.is_set())
                return False
            # These frames are timed as they arrive, so to wait here would make the next one's time late.
            if len(self._waiting) <= self._room(frame, newest_only):
                return False
            self._waiting.popleft()
            return True

    def _room(self, frame: Frame, newest_only: bool) -> int:
        """How many frames may wait."""
        if newest_only:
            return 1
        if is_camera(self._source):
            return _FRAMES_AHEAD
        return max(_MOST_BYTES_WAITING // frame.picture.nbytes, 1)

    def _all_frames(self) -> Generator[Frame, None, None]:
        """Through every reconnection, to the true end."""
        last: Frame | None = None
        pauses: Iterator[float] | None = None  # what is left of them, while the source is away
        while True:
            reached = 0
            # A live source carries on from the present. A recording starts again.
            for frame in self._connected_frames(after=last if self.live else None):
                reached = frame.number
                if last is None or frame.number > last.number:
                    if pauses:
                        log.info("%s is back", self.name)
                    last, pauses = frame, None
                    yield frame
            if self._stop.is_set() or (last and not self.live and self._is_the_end(last)):
                return
            if last is None:
                raise DarknetError(f"cannot decode any frame of {self.name}")
            short = f"{self.name} ended after {last.number} of its {self.length} frames"
            if not self._capture.may_drop:
                log.warning("%s; it may be cut short", short)
                return
            if pauses and reached == last.number:
                raise DarknetError(f"{short}, twice; it may be cut short")
            if not pauses:
                log.warning("%s has dropped; trying again for up to %g s", self.name, self._reconnect)
                pauses = _pauses(self._reconnect)
            if not self._reopen(pauses):
                return

    def _reopen(self, pauses: Iterator[float]) -> bool:
        """Returns False if it is stopped first."""
        self._capture.close()
        for pause in pauses:
            if self._stop.wait(pause):
                return False
            with suppress(DarknetError):
                self._capture = Capture(self._source)
                return True
        raise DarknetError(
            f"lost {self.name}, which did not come back within {self._reconnect:g} s; "
            "-reconnect SECONDS sets that limit"
        )

    def _connected_frames(self, after: Frame | None) -> Iterator[Frame]:
        """Those of one connection. Their times rise, whatever the source's do."""
        capture = self._capture
        number, time = (after.number, after.time) if after else (0, -math.inf)
        start = capture.began - self._origin if after else 0.0
        for picture, skipped in capture.pictures(self._stop):
            if skipped:
                log.warning("%s: bad frames skipped: %d, from frame %d", self.name, skipped, number + 1)
            if capture.has_times:
                if start + capture.position <= time:
                    start = time + 1 / self.fps - capture.position
                time = start + capture.position
            elif number == 0:
                self._origin, time = monotonic(), 0.0
            else:
                time = max(monotonic() - self._origin, time + _LEAST_GAP)
            number += skipped + 1
            yield Frame(picture, number, round(time, 6))

    def _is_the_end(self, last: Frame) -> bool:
        """By time too, as a variable rate makes the count wrong. The sound may last a little longer."""
        if self.length is None or last.number >= self.length:
            return True
        duration, gap = self.length / self.fps, max(last.time / max(last.number - 1, 1), 1 / self.fps)
        return duration - last.time <= 2 * gap + min(duration / 10, 1)


def _pauses(limit: float) -> Iterator[float]:
    """They double up to the longest, and the last ends `limit` seconds after the first began."""
    deadline, pause = monotonic() + limit, _FIRST_PAUSE
    while (left := deadline - monotonic()) > 0:
        yield min(pause, left)
        pause = min(2 * pause, _LONGEST_PAUSE)
