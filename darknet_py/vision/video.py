"""Frames from a video file, a stream or a camera; frames to a video file or a window."""

import logging
import math
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from ..errors import DarknetError
from ..formats.files import PathLike, atomic_write, wrap_os_errors
from .pictures import Picture

log = logging.getLogger(__name__)

_UNKNOWN_FPS = 25.0
_FRAMES_AHEAD = 4
_STREAM_TIMEOUT_MS = 15_000
_CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "XVID", ".webm": "VP80"}
_ESCAPE = 27


class Video:
    """A file's path, a stream's URL or a camera's number, opened for reading."""

    def __init__(self, source: str | int) -> None:
        self.name = f"camera {source}" if isinstance(source, int) else source
        if isinstance(source, int):
            self._capture, remedy = cv2.VideoCapture(source), "choose another with -c N, or give a video"
        elif "://" in source:
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS]
            limits += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS]
            self._capture, remedy = cv2.VideoCapture(source, cv2.CAP_FFMPEG, limits), "check the address"
        else:
            if "%" not in source:  # which would be a pattern for numbered pictures
                with wrap_os_errors(source):
                    os.stat(source)
            self._capture, remedy = cv2.VideoCapture(_for_opencv(source)), "it is damaged, or not a video"
        if not self._capture.isOpened():
            raise DarknetError(f"cannot open {self.name}: {remedy}")
        fps, length = self._capture.get(cv2.CAP_PROP_FPS), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps: float = fps if math.isfinite(fps) and 0 < fps <= 1000 else _UNKNOWN_FPS
        self.length = int(length) if 0 < length < 1 << 40 else None  # as the container declares it
        self.live = self.length is None and (isinstance(source, int) or "://" in source)

    def frames(self, newest_only: bool = False) -> Generator[Picture, None, None]:
        """Decode on another thread. With `newest_only`, frames that the caller is too slow for are lost."""
        waiting: deque[Picture] = deque(maxlen=1 if newest_only else None)
        changed, stop = threading.Condition(), threading.Event()
        decoder = threading.Thread(target=self._decode, args=(waiting, changed, stop), daemon=True)
        decoder.start()
        count = 0
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: waiting or stop.is_set())
                    if not waiting:
                        break
                    frame = waiting.popleft()
                    changed.notify()
                count += 1
                yield frame
        finally:
            with changed:
                stop.set()
                changed.notify()
            decoder.join()
        if not count:
            raise DarknetError(f"cannot decode any frame of {self.name}")
        if self.length and count < 0.9 * self.length - 1:  # some containers only estimate it
            log.warning(
                "%s ended after %d of its %d frames; it may be cut short", self.name, count, self.length
            )

    def _decode(self, waiting: deque[Picture], changed: threading.Condition, stop: threading.Event) -> None:
        try:
            while not stop.is_set() and (frame := self._capture.read()[1]) is not None:
                with changed:
                    waiting.append(frame)
                    changed.notify()
                    changed.wait_for(lambda: len(waiting) < _FRAMES_AHEAD or stop.is_set())
        finally:
            with changed:
                stop.set()
                changed.notify()

    def close(self) -> None:
        self._capture.release()


def _for_opencv(path: PathLike) -> str:
    """Absolute, or FFmpeg would take the start of 12:30.mp4 for a protocol."""
    absolute = os.path.abspath(path)
    try:
        absolute.encode()
    except UnicodeEncodeError:  # on which OpenCV's binding crashes
        raise DarknetError(f"OpenCV cannot open {absolute!r}, whose name is not UTF-8; rename it") from None
    return absolute


def codec_for(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in _CODECS:
        raise DarknetError(f"cannot write {path}: end a video's name in one of {', '.join(_CODECS)}")
    return _CODECS[suffix]


@contextmanager
def video_file(path: PathLike, fps: float, size: tuple[int, int]) -> Iterator[Callable[[Picture], None]]:
    """Yield the function that adds a BGR frame. Whatever stops the block, the frames so far are kept."""
    codec, count, stopped = cv2.VideoWriter.fourcc(*codec_for(path)), 0, None

    def add(frame: Picture) -> None:
        nonlocal count
        writer.write(frame if frame.shape[1::-1] == size else cv2.resize(frame, size))
        count += 1

    with atomic_write(path) as temporary:
        temporary.touch()  # OpenCV would not say why it cannot
        writer = cv2.VideoWriter(_for_opencv(temporary), codec, fps, size)
        if not writer.isOpened():
            raise DarknetError(f"cannot write {path}: OpenCV has no encoder for it; try .avi or .mp4")
        try:
            yield add
        except BaseException as error:
            if not count:
                raise
            stopped = error
        finally:
            writer.release()
        if not _holds_frames(temporary, count):
            raise DarknetError(f"cannot write {path}: the video came out incomplete; is the disk full?")
    if stopped:
        raise stopped


def _holds_frames(path: Path, count: int) -> bool:
    """OpenCV's writer keeps its failures to itself."""
    capture = cv2.VideoCapture(_for_opencv(path))
    try:
        return capture.get(cv2.CAP_PROP_FRAME_COUNT) >= count - 1
    finally:
        capture.release()


def has_display() -> bool:
    """Whether a window can open. Another process tries, because Qt aborts the one in which it fails."""
    if sys.platform.startswith("linux") and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    trial = [sys.executable, "-c", "import sys; del sys.path[0]; import cv2; cv2.namedWindow('darknet')"]
    try:
        return subprocess.run(trial, capture_output=True, timeout=20).returncode == 0
    except subprocess.TimeoutExpired:
        return False


@contextmanager
def window(title: str) -> Iterator[Callable[[Picture], bool]]:
    """Yield the function that shows a frame. It returns False after Esc, q or the close button."""
    was_visible = False

    def show(frame: Picture) -> bool:
        nonlocal was_visible
        cv2.imshow(title, frame)
        key = cv2.waitKey(1) & 0xFF
        try:
            visible = cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) > 0  # -1 where it is not known
        except cv2.error:
            visible = False
        closed, was_visible = was_visible and not visible, visible
        return key not in (_ESCAPE, ord("q")) and not closed

    cv2.namedWindow(title, cv2.WINDOW_NORMAL)
    try:
        yield show
    finally:
        cv2.destroyAllWindows()
