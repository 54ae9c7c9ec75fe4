"""Reading frames and their times from a video file, a stream or a camera, and reconnecting if it drops."""

import logging
import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from queue import Empty, Full, Queue
from threading import Event, Thread
from time import monotonic
from typing import NamedTuple

from ..addresses import RECONNECT_SECONDS, is_stream
from ..errors import DarknetError
from .capture import Capture, is_camera, name_of
from .frame_history import FrameHistory
from .pictures import Picture
from .probe import is_http

log = logging.getLogger(__name__)

_FRAMES_AHEAD = 4
_MOST_BYTES_WAITING = 256 << 20  # from a stream that cannot be kept waiting
_STOP_CHECK_SECONDS = 0.05  # A decoder that waits for room in the queue checks this often for a stop.
# These are the seconds before each attempt to open a source that has dropped.
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 4.0
_LEAST_GAP = 1e-3  # seconds, since a coarse clock can give two frames one time


class VideoFrame(NamedTuple):
    picture: Picture
    number: int  # from 1, counting those that could not be decoded or were dropped
    time: float  # seconds from the start


class Video:
    """An open source: a file's path, a stream's address, a GStreamer pipeline, or a camera.

    A source that drops is tried again for `reconnect` seconds.
    """

    def __init__(self, source: str | int, reconnect: float = RECONNECT_SECONDS) -> None:
        self._source = source
        self._reconnect_seconds = reconnect
        self._capture = capture = Capture(source)
        self.name = name_of(source)
        self.path = source if isinstance(source, str) and not is_stream(source) else None
        self.fps = capture.fps
        self.length = capture.length
        self.live = capture.live
        self._origin = capture.began  # the moment of a live source's time 0
        self._start = 0.0  # the time at which the source's own clock read 0
        # After a drop a recording starts again, and a camera carries on from the present. Over HTTP either
        # may state a length or none, so unless the headers prove a file, the frames are compared.
        self._starts_again = capture.probed.is_file if is_http(source) else not capture.live
        self._seen = FrameHistory() if is_http(source) and not self._starts_again else None
        self._waiting: Queue[VideoFrame | None] = Queue()  # None only wakes the reader, at a stop.
        self._stop = Event()
        self._error: Exception | None = None

    def frames(self, newest_only: bool = False) -> Generator[VideoFrame, None, None]:
        """Decode on another thread. With `newest_only`, frames that the caller is too slow for are lost."""
        decoder = Thread(target=self._decode, args=(newest_only,), daemon=True)
        decoder.start()
        try:
            while not (self._stop.is_set() and self._waiting.empty()):
                frame = self._waiting.get()
                if frame is not None:
                    yield frame
        finally:
            self.stop()
            decoder.join(1)  # A silent stream must not delay the closing of the outputs.
        if self._error:
            raise self._error

    def stop(self) -> None:
        """End `frames` after those in the queue, even while disconnected. Any thread may call this."""
        self._stop.set()
        with suppress(Full):  # Then the reader is not waiting, and needs no waking.
            self._waiting.put_nowait(None)

    def _decode(self, newest_only: bool) -> None:
        has_warned = False
        try:
            with closing(self._all_frames()) as frames:
                for frame in frames:
                    has_dropped = self._make_room(frame, newest_only)
                    self._put(frame)
                    if has_dropped and not (newest_only or has_warned):
                        log.warning("%s is faster than the network, so some frames are left out", self.name)
                        has_warned = True
        except Exception as error:
            self._error = error
        finally:
            self._capture.close()
            self.stop()

    def _make_room(self, frame: VideoFrame, newest_only: bool) -> bool:
        """Set the queue's size, and return whether old frames were dropped to make room for `frame`.

        The size may change at any frame, because a source that reconnects may have other settings.
        """
        if self._capture.has_times and not newest_only:
            # Such a source can wait for the reader. The decoder holds one more frame while it waits.
            self._waiting.maxsize = _FRAMES_AHEAD - 1
            return False
        # The other frames are timed as they arrive, so waiting would make the next one's time late.
        if newest_only:
            self._waiting.maxsize = 1
        elif is_camera(self._source):
            self._waiting.maxsize = _FRAMES_AHEAD
        else:
            self._waiting.maxsize = max(_MOST_BYTES_WAITING // frame.picture.nbytes, 1)
        has_dropped = False
        with suppress(Empty):  # The reader may take the last frame first.
            while self._waiting.full():
                if self._waiting.get_nowait() is not None:
                    has_dropped = True
        return has_dropped

    def _put(self, frame: VideoFrame) -> None:
        """Wait for room in the queue, but give up at a stop."""
        while True:
            try:
                self._waiting.put(frame, timeout=_STOP_CHECK_SECONDS)
                return
            except Full:
                if self._stop.is_set():
                    return

    def _all_frames(self) -> Generator[VideoFrame, None, None]:
        """Yield the frames of each connection in turn, until the source really ends."""
        last: VideoFrame | None = None
        pauses: Iterator[float] | None = None  # the pauses that are left, while the source is disconnected
        is_checking = False  # whether this connection is only to see if the one before reached the end
        while True:
            before = last  # the last frame of the earlier connections
            reached = 0  # the number of this connection's last frame
            for frame in self._connected_frames(after=None if self._starts_again else last):
                reached = frame.number
                if last is None or frame.number > last.number:
                    if is_checking:
                        pauses = self._report_drop()
                    if pauses:
                        log.info("%s is back", self.name)
                    last = frame
                    pauses = None
                    is_checking = False
                    yield frame
            if self._stop.is_set():
                return
            if last is None:
                raise self._no_frame_error()
            if self._has_stated_length(last):
                return
            if not self._capture.may_drop or (last is before and self._came_again(reached, last)):
                self._report_if_short(last)
                if self.live:
                    log.info("%s sent the same frames again, so it is a file, and has ended", self.name)
                return
            is_checking = last is not before and self._may_have_ended(last)
            if is_checking:
                has_answered_once = before is None and not self._capture.probed.answered
                is_one_off = has_answered_once and self._capture.came_faster_than_real_time
                if self._reopen([_FIRST_PAUSE]):
                    continue
                is_checking = False
                if is_one_off:
                    log.warning("%s came as fast as a file, and only once; it may be cut short", self.name)
                    return
            if self._stop.is_set():
                return
            pauses = pauses or self._report_drop()
            if not self._reconnect_or_raise(pauses):
                return

    def _no_frame_error(self) -> DarknetError:
        cause = "it is damaged, or in a codec that OpenCV lacks"
        if self._capture.probed.index_is_out_of_reach:
            cause = (
                "its index is at its end, and the server does not take Range requests\n"
                "Download it first, or move the index: ffmpeg -i IN -c copy -movflags faststart OUT"
            )
        return DarknetError(f"cannot decode any frame of {self.name}: {cause}")

    def _report_drop(self) -> Iterator[float]:
        """Log that the source has dropped, and return the pauses before the attempts to reconnect."""
        if self._reconnect_seconds == 0:
            raise DarknetError(f"lost {self.name}; with -reconnect 0 it is not tried again")
        limit = (
            "until it is back"
            if math.isinf(self._reconnect_seconds)
            else f"for up to {self._reconnect_seconds:g} s"
        )
        log.warning("%s has dropped; trying again %s", self.name, limit)
        return _pauses(self._reconnect_seconds)

    def _report_if_short(self, last: VideoFrame) -> None:
        if self._is_short(last):
            short = f"{self.name} ended after {last.number} of its {self.length} frames"
        elif self.length is None and self._capture.probed.is_cut_short:
            short = f"{self.name} ended after {last.number} frames, before its stated size"
        else:
            return
        if self._capture.may_drop:
            raise DarknetError(f"{short}, twice; it may be cut short")
        log.warning("%s; it may be cut short", short)

    def _reconnect_or_raise(self, pauses: Iterator[float]) -> bool:
        """Reconnect, or raise when the pauses run out. Return False if `stop` is called first."""
        if self._reopen(pauses):
            return True
        if self._stop.is_set():
            return False
        raise DarknetError(
            f"lost {self.name}, which did not come back within {self._reconnect_seconds:g} s; "
            "-reconnect SECONDS sets that limit"
        )

    def _reopen(self, pauses: Iterable[float]) -> bool:
        """Try to connect after each pause. Return False if the pauses run out, or `stop` is called."""
        self._capture.close()
        for pause in pauses:
            if self._stop.wait(pause):
                break
            with suppress(DarknetError):
                capture = Capture(self._source, self._capture.probed)
                if self._seen:
                    self._seen.rewind(compare=self._repeats_mean_a_file(self._seen))
                self._capture = capture
                return True
        return False

    def _connected_frames(self, after: VideoFrame | None) -> Iterator[VideoFrame]:
        """Yield the frames of one connection. Their times always rise, even if the source's do not."""
        capture = self._capture
        number, time = (after.number, after.time) if after else (0, -math.inf)
        for picture, skipped in capture.pictures(self._stop, self._seen):
            if after is None and number == 0:
                self._start = 0.0
            elif after and number == after.number and not (self._seen and self._seen.is_resumed):
                self._start = capture.began - self._origin
            if skipped:
                log.warning("%s: bad frames skipped: %d, from frame %d", self.name, skipped, number + 1)
            if capture.has_times:
                if self._start + capture.position <= time:
                    self._start = time + 1 / self.fps - capture.position
                time = self._start + capture.position
            elif number == 0:
                self._origin = monotonic()
                time = 0.0
            else:
                time = max(monotonic() - self._origin, time + _LEAST_GAP)
            number += skipped + 1
            yield VideoFrame(picture=picture, number=number, time=round(time, 6))

    def _has_stated_length(self, last: VideoFrame) -> bool:
        if self.length is None or self._is_short(last):
            return False
        return self._starts_again or last.number <= self.length  # A camera runs past its stated length.

    def _is_short(self, last: VideoFrame) -> bool:
        """Whether the video ended early, by count and by time. A variable rate makes the count wrong."""
        if self.length is None or last.number >= self.length:
            return False
        duration = self.length / self.fps
        gap = max(last.time / max(last.number - 1, 1), 1 / self.fps)
        extra_sound = min(duration / 10, 1)  # The sound may last a little longer than the frames.
        return duration - last.time > 2 * gap + extra_sound

    def _may_have_ended(self, last: VideoFrame) -> bool:
        """OpenCV reports a broken connection just as it does the end of a file."""
        if not is_http(self._source) or self._is_short(last):
            return False
        return self._capture.probed.has_end or self._capture.came_without_waiting

    def _came_again(self, reached: int, last: VideoFrame) -> bool:
        """Whether the latest connection gave the same frames as before, and ended at the same one."""
        if self._seen:
            return self._seen.came_again and self._repeats_mean_a_file(self._seen)
        return self._starts_again and reached == last.number

    def _repeats_mean_a_file(self, seen: FrameHistory) -> bool:
        return seen.has_motion or self._capture.probed.has_end or self._capture.came_without_waiting


def _pauses(limit: float) -> Iterator[float]:
    """Yield pauses that double up to the longest. The last ends `limit` seconds after the first began."""
    deadline = monotonic() + limit
    pause = _FIRST_PAUSE
    while (left := deadline - monotonic()) > 0:
        yield min(pause, left)
        pause = min(2 * pause, _LONGEST_PAUSE)
