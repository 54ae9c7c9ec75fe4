"""Frames, with their times, from a video file, a stream or a camera."""

import itertools
import logging
import math
import os
import re
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from time import monotonic
from typing import NamedTuple

import cv2

from ..errors import DarknetError
from ..formats.files import PathLike, spare, wrap_os_errors
from ..formats.lists import is_address
from .pictures import Picture

log = logging.getLogger(__name__)

USUAL_FPS = 25.0

_FRAMES_AHEAD = 4
_STREAM_TIMEOUT_MS = 15_000
_BACK_OFF_SECONDS = (0.25, 0.5, 1, 2, 4, 8)  # before each try at a source that has dropped
# OpenCV reports a bad frame just as it does the end, so only failures in a row tell them apart.
# At the end each takes some 40 microseconds.
_LEAST_FAILURES, _MOST_FAILURES = 100, 10_000


class Frame(NamedTuple):
    picture: Picture
    number: int  # from 1, counting those that could not be decoded
    time: float  # seconds from the start


class Video:
    """A file's path, a stream's address, a GStreamer pipeline or a camera's number, opened for reading."""

    def __init__(self, source: str | int) -> None:
        self._source, self._stop = source, threading.Event()
        self.name = f"camera {source}" if isinstance(source, int) else without_password(source)
        self._may_drop = isinstance(source, int) or is_address(source)
        self._capture, remedy = _capture(source)
        if not self._capture.isOpened():
            raise DarknetError(f"cannot open {self.name}: {remedy}")
        fps, length = self._capture.get(cv2.CAP_PROP_FPS), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps: float = fps if math.isfinite(fps) and fps > 0 else USUAL_FPS
        self.length = int(length) if 0 < length < 1 << 40 else None  # often just the duration times `fps`
        self.live = self.length is None and self._may_drop

    def frames(self, newest_only: bool = False) -> Generator[Frame, None, None]:
        """Decode on another thread. With `newest_only`, frames that the caller is too slow for are lost."""
        waiting: deque[Frame] = deque(maxlen=1 if newest_only else None)
        changed, faults = threading.Condition(), list[Exception]()
        decoder = threading.Thread(target=self._decode, args=(waiting, changed, faults), daemon=True)
        decoder.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: waiting or self._stop.is_set())
                    if not waiting:
                        break
                    frame = waiting.popleft()
                    changed.notify()
                yield frame
        finally:
            with changed:
                self._stop.set()
                changed.notify()
            decoder.join(1)  # a silent stream must not hold up the closing of the outputs
        if faults:
            raise faults[0]

    def _decode(self, waiting: deque[Frame], changed: threading.Condition, faults: list[Exception]) -> None:
        try:
            with closing(self._all_frames()) as frames:
                for frame in frames:
                    with changed:
                        waiting.append(frame)
                        changed.notify()
                        changed.wait_for(lambda: len(waiting) < _FRAMES_AHEAD or self._stop.is_set())
        except Exception as error:
            faults.append(error)
        finally:
            self._capture.release()
            with changed:
                self._stop.set()
                changed.notify()

    def _all_frames(self) -> Generator[Frame, None, None]:
        """Through every reconnection, to the true end."""
        last, heard, pauses = None, monotonic(), iter(_BACK_OFF_SECONDS)
        while True:
            # A live source carries on from the present. A recording starts again.
            before, start = (last.number, last.time + monotonic() - heard) if last and self.live else (0, 0.0)
            for frame in self._connected_frames(before, start):
                if last is None or frame.number > last.number:
                    last, heard, pauses = frame, monotonic(), iter(_BACK_OFF_SECONDS)
                    yield frame
            if self._stop.is_set() or (last and not self.live and self._is_the_end(last)):
                return
            if last is None:
                raise DarknetError(f"cannot decode any frame of {self.name}")
            if not self._may_drop:
                short = "%s ended after %d of its %d frames; it may be cut short"
                log.warning(short, self.name, last.number, self.length)
                return
            if (pause := next(pauses, None)) is None:
                raise DarknetError(
                    f"lost {self.name}, and {len(_BACK_OFF_SECONDS)} tries to reconnect failed"
                )
            log.warning("%s has dropped; reconnecting in %g s", self.name, pause)
            self._capture.release()
            if not self._stop.wait(pause):
                self._capture, _ = _capture(self._source)

    def _connected_frames(self, number: int, start: float) -> Iterator[Frame]:
        """Those of one connection, numbered on from `number`. Their times rise, whatever the source's do."""
        began, time = monotonic(), -math.inf
        while grabbed := self._grab():
            picture, skipped = grabbed
            if skipped:
                log.warning("%s: bad frames skipped: %d, from frame %d", self.name, skipped, number + 1)
            number += skipped + 1
            is_camera = isinstance(self._source, int)  # whose own clock may be anything
            own = monotonic() - began if is_camera else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if start + own <= time:
                start = time + 1 / self.fps - own
            time = start + own
            yield Frame(picture, number, round(time, 6))

    def _grab(self) -> tuple[Picture, int] | None:
        """The next sound frame, if there is one, and how many bad ones came before it."""
        deadline = monotonic() + (2 if self._may_drop else math.inf)  # there, each failure may be a time-out
        for skipped in range(min(max(self.length or 0, _LEAST_FAILURES), _MOST_FAILURES)):
            if self._stop.is_set() or monotonic() > deadline:
                break
            if (picture := self._capture.read()[1]) is not None:
                return picture, skipped
        return None

    def _is_the_end(self, last: Frame) -> bool:
        """By time too, as a variable rate makes the count wrong. The sound may last a little longer."""
        if self.length is None or last.number >= self.length:
            return True
        duration, gap = self.length / self.fps, max(last.time / max(last.number - 1, 1), 1 / self.fps)
        return duration - last.time <= 2 * gap + min(duration / 10, 1)


def without_password(address: str) -> str:
    return re.sub(r"://[^/]*@", "://", address, count=1)


def _capture(source: str | int) -> tuple[cv2.VideoCapture, str]:
    """With what to say if it has not opened."""
    if isinstance(source, int):
        return cv2.VideoCapture(source), "choose another with -c N, or give a video"
    if "!" in source and "appsink" in source and not os.path.exists(source):
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise DarknetError(
                "this OpenCV, like PyPI's, has no GStreamer; a pipeline needs one built with it"
            )
        return cv2.VideoCapture(source, cv2.CAP_GSTREAMER), "GStreamer cannot run this pipeline"
    if is_address(source):
        limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS]
        limits += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS]
        return cv2.VideoCapture(source, cv2.CAP_FFMPEG, limits), "check the address"
    if "%" in source and not os.path.exists(source):  # a pattern for numbered pictures
        with suppress(TypeError, ValueError):
            numbered = (source % number for number in itertools.count(5))  # FFmpeg's start from 0 to 4
            spare(*(source % number for number in range(5)), *itertools.takewhile(os.path.exists, numbered))
    else:
        with wrap_os_errors(source):
            os.stat(source)
        spare(source)
    return cv2.VideoCapture(
        for_ffmpeg(source)
    ), "it is cut short, not a video, or in a codec that OpenCV lacks"


def for_ffmpeg(path: PathLike) -> str:
    """Absolute, or FFmpeg would take the start of 12:30.mp4 for a protocol."""
    absolute = os.path.abspath(path)
    try:
        absolute.encode()
    except UnicodeEncodeError:  # on which OpenCV's binding crashes
        raise DarknetError(f"OpenCV cannot open {absolute!r}, whose name is not UTF-8; rename it") from None
    return absolute
