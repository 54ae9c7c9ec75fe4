"""The files that a run over many pictures leaves: drawn pictures and videos, crops and labels."""

import logging
import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..errors import DarknetError
from ..formats.files import PathLike, is_protected, make_folder, write_bytes
from ..formats.labels import labels_text
from ..formats.lists import LABEL_NAMES, label_path, read_names
from ..vision.boxes import corners
from ..vision.drawing import Style
from ..vision.pictures import save_picture
from ..vision.recording import CODECS, Recording
from ..vision.video import Video
from .detections import Detections, rows_by_box

log = logging.getLogger(__name__)

Replacing = Literal["nothing", "ours", "anything"]  # an input is never replaced

# It follows each picture whose name we made up, so that a later run can tell those from the user's own.
_SIGNATURE = b"\nmade by darknet_py\n"
_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")  # others become .jpg
_UNSAFE_IN_A_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')
_WRITERS = 4


class Background:
    """Runs writing jobs beside the network, a few at a time. `report` hears of those that fail."""

    def __init__(self, report: Callable[[DarknetError], object], threads: int = _WRITERS) -> None:
        self._report, self._most_waiting = report, 2 * threads + 2
        self._pool = ThreadPoolExecutor(threads, "darknet-write")
        self._jobs: deque[Future[object] | Callable[[], object]] = deque()

    def submit(self, job: Callable[..., object], *args: object) -> None:
        self._jobs.append(self._pool.submit(job, *args))
        self.wait(leaving=self._most_waiting)

    def then(self, step: Callable[[], object]) -> None:
        """Take a step on this thread, once the jobs so far are done."""
        self._jobs.append(step)
        self.wait(leaving=self._most_waiting)

    def wait(self, leaving: int = 0) -> None:
        while self._jobs and (len(self._jobs) > leaving or callable(first := self._jobs[0]) or first.done()):
            try:
                self._finish(self._jobs.popleft())
            except Exception:  # the later steps would vouch for files that are missing
                self._jobs.clear()
                raise

    def _finish(self, job: Future[object] | Callable[[], object]) -> None:
        if callable(job):
            job()
            return
        try:
            job.result()
        except DarknetError as error:
            self._report(error)

    def close(self) -> None:
        with self._pool:
            self.wait()


def video_file_name(source: str) -> str:
    """A stream's name may hold characters that a file's cannot."""
    return _UNSAFE_IN_A_NAME.sub("_", Path(source).name)


class Folder:
    """Names the files for each picture after it, adding -2, -3 ... where that name is taken."""

    def __init__(self, path: PathLike, replacing: Replacing) -> None:
        self._path, self._replacing = Path(path), replacing
        self._last_numbers: dict[str, int] = {}  # by name, folded for disks that ignore case

    def for_drawing(self, source: str) -> Path:
        return self._for(source, _KEPT_SUFFIXES, ".jpg")

    def for_video(self, source: str) -> Path:
        return self._for(video_file_name(source), tuple(CODECS), ".mp4")

    def for_crops(self, stem: str, names: Sequence[str]) -> list[Path]:
        """Row N of a picture becomes CLASS/PICTURE_N.jpg."""
        folders = [self._path / _UNSAFE_IN_A_NAME.sub("_", name[:60]) for name in names]
        return self._claim(stem, "", lambda stem: [at / f"{stem}_{n}.jpg" for n, at in enumerate(folders, 1)])

    def _for(self, source: str, kept: Sequence[str], otherwise: str) -> Path:
        suffix = Path(source).suffix if Path(source).suffix.lower() in kept else otherwise
        return self._claim(Path(source).stem, suffix, lambda stem: [self._path / (stem + suffix)])[0]

    def _claim(self, stem: str, suffix: str, targets: Callable[[str], list[Path]]) -> list[Path]:
        key = (stem + suffix).casefold()
        number = self._last_numbers.get(key, 0)
        while True:
            number += 1
            numbered = stem if number == 1 else f"{stem}-{number}"
            taken = (numbered + suffix).casefold()
            if taken not in self._last_numbers and all(self._is_free(at, number) for at in targets(numbered)):
                self._last_numbers[taken] = 1
                self._last_numbers[key] = number
                return targets(numbered)

    def _is_free(self, path: Path, number: int) -> bool:
        if not os.path.lexists(path):
            return True
        if self._replacing == "nothing" or is_protected(path):
            return False
        return (self._replacing == "anything" and number == 1) or _is_ours(path)


def _is_ours(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(-len(_SIGNATURE), os.SEEK_END)
                return file.read() == _SIGNATURE
    return False


def save_drawn(found: Detections, target: Path, style: Style) -> None:
    make_folder(target.parent)
    save_picture(target, found.draw(*style), _SIGNATURE)


def save_crops(found: Detections, targets: list[Path]) -> None:
    for target, crop in zip(targets, found.crops(), strict=True):
        make_folder(target.parent)
        save_picture(target, crop, _SIGNATURE)


class DrawnVideos:
    """A drawn copy of each video in turn, under the name that `target` gives for it."""

    def __init__(self, target: Callable[[str], Path], style: Style) -> None:
        self._target, self._style = target, style
        self._recording: Recording | None = None
        self._last: tuple[str | None, float] = None, 0.0  # the video, and the time in it

    def add(self, found: Detections) -> None:
        assert found.path and found.time is not None
        if not self._recording or found.path != self._last[0] or found.time <= self._last[1]:
            self.close()
            make_folder((target := self._target(found.path)).parent)
            self._recording = Recording(target, Video(found.path).fps if os.path.isfile(found.path) else None)
        self._last = found.path, found.time
        self._recording.add(found.draw(*self._style), found.time)

    def close(self) -> None:
        recording, self._recording = self._recording, None
        if recording:
            recording.close()


class Labels:
    """Writes each box's best class where training and labelling tools look for it, with the names."""

    def __init__(self, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._kept = 0  # files that were already there
        self._owners: dict[str, str] = {}  # the picture that each file was written for

    def save(self, found: Detections, drawn: Path | None) -> None:
        """Beside the drawn copy, if there is one."""
        if found.path is None or found.time is not None:
            raise DarknetError(f"{found.path} is a video, and label files go with pictures")
        target = drawn.with_suffix(".txt") if drawn else label_path(found.path)
        if target.name == LABEL_NAMES or not self._claim(target, os.path.abspath(found.path)):
            raise DarknetError(f"{target} is needed for something else as well as {found.path}; rename that")
        if os.path.lexists(target) and not self._overwrite:
            self._kept += 1
            return
        best = found[[row for row, *_ in rows_by_box(found)]]
        make_folder(target.parent)
        write_bytes(target, labels_text(best.class_id.tolist(), corners(best.xywhn)).encode())
        if os.path.abspath(names := target.with_name(LABEL_NAMES)) not in self._owners:
            self._claim(names, "")
            self._save_names(names, found.class_names)

    def _claim(self, target: Path, picture: str) -> bool:
        return self._owners.setdefault(os.path.abspath(target), picture) == picture

    def _save_names(self, path: Path, names: Sequence[str]) -> None:
        if not os.path.lexists(path) or (self._overwrite and not is_protected(path)):
            write_bytes(path, "".join(f"{name}\n" for name in names).encode())
        elif read_names(path) != list(names):
            log.warning("%s is kept, but its names are not this model's", path)

    def close(self) -> None:
        if self._kept:
            log.warning("label files already there, and kept: %d; -overwrite replaces them", self._kept)
