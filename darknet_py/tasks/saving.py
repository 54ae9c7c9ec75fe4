"""The files that a run over many pictures leaves: drawn pictures, crops and labels."""

import logging
import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from ..errors import DarknetError
from ..formats.files import PathLike, atomic_write, make_folder, refuse_to_replace
from ..formats.lists import label_path
from ..vision.pictures import save_picture
from .detections import Detections, rows_by_box

log = logging.getLogger(__name__)

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")  # others become .jpg
_UNSAFE_IN_A_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')
_WRITERS = 4


class Background:
    """Runs writing jobs beside the network, a few at a time. `report` hears of those that fail."""

    def __init__(self, report: Callable[[DarknetError], object], threads: int = _WRITERS) -> None:
        self._report, self._most_waiting = report, threads + 2
        self._pool = ThreadPoolExecutor(threads, "darknet-write")
        self._jobs: deque[Future[object]] = deque()

    def submit(self, job: Callable[..., object], *args: object) -> None:
        self._jobs.append(self._pool.submit(job, *args))
        self.wait(leaving=self._most_waiting)

    def wait(self, leaving: int = 0) -> None:
        while self._jobs and (len(self._jobs) > leaving or self._jobs[0].done()):
            try:
                self._jobs.popleft().result()
            except DarknetError as error:
                self._report(error)

    def close(self) -> None:
        with self._pool:
            self.wait()


class Inputs:
    """Knows which existing files an output must not replace."""

    def __init__(self, paths: Sequence[PathLike], more_to_come: bool = False) -> None:
        self._paths, self._more_to_come = paths, more_to_come

    def may_include(self, path: PathLike) -> bool:
        identity = _identity(path)
        return identity is not None and (self._more_to_come or identity in self._identities)

    @cached_property
    def _identities(self) -> set[tuple[int, int] | None]:
        return set(map(_identity, self._paths))


def _identity(path: PathLike) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


class Folder:
    """Names the files for each picture after it, adding -2, -3 ... where that name is taken."""

    def __init__(self, path: PathLike, inputs: Inputs, background: Background) -> None:
        self._path, self._inputs, self._background = Path(path), inputs, background
        self._last_numbers: dict[str, int] = {}  # by name, folded for disks that ignore case
        make_folder(self._path)

    def save_drawn(self, font: PathLike | None, found: Detections) -> None:
        source = Path(found.path or "picture")
        suffix = source.suffix if source.suffix.lower() in _KEPT_SUFFIXES else ".jpg"
        (target,) = self._claim(source.stem, suffix, lambda stem: [self._path / (stem + suffix)])
        self._background.submit(found.save, target, font)

    def save_crops(self, found: Detections) -> None:
        """Row N of a picture becomes CLASS/PICTURE_N.jpg."""
        folders = [self._path / _UNSAFE_IN_A_NAME.sub("_", name[:60]) for name in found.names]

        def targets(stem: str) -> list[Path]:
            return [folder / f"{stem}_{row}.jpg" for row, folder in enumerate(folders, 1)]

        if folders:
            self._background.submit(
                _save_crops, found, self._claim(Path(found.path or "picture").stem, "", targets)
            )

    def _claim(self, stem: str, suffix: str, targets: Callable[[str], list[Path]]) -> list[Path]:
        key = (stem + suffix).casefold()
        number = self._last_numbers.get(key, 0)
        while True:
            number += 1
            numbered = stem if number == 1 else f"{stem}-{number}"
            taken = (numbered + suffix).casefold()
            if taken not in self._last_numbers and not any(map(self._inputs.may_include, targets(numbered))):
                self._last_numbers[taken] = 1
                self._last_numbers[key] = number
                return targets(numbered)


def _save_crops(found: Detections, targets: list[Path]) -> None:
    for target, crop in zip(targets, found.crops(), strict=True):
        make_folder(target.parent)
        save_picture(target, crop)


class Labels:
    """Writes each box's best class where Darknet's training looks for it."""

    def __init__(self, overwrite: bool, spared: Sequence[PathLike]) -> None:
        self._kept = 0  # files that were already there
        self._overwrite, self._spared = overwrite, spared
        self._owners: dict[str, str] = {}  # the picture that each file was written for

    def save(self, found: Detections) -> None:
        picture = os.path.abspath(found.path or "picture")
        target = label_path(found.path or "picture")
        if self._owners.setdefault(os.path.abspath(target), picture) != picture:
            raise DarknetError(f"{target} belongs to another picture as well as {found.path}; rename one")
        if os.path.lexists(target) and not self._overwrite:
            self._kept += 1
            return
        refuse_to_replace(target, picture, *self._spared)
        ids, boxes = found.class_id.tolist(), found.xywhn.tolist()
        lines = [
            "{} {:.4f} {:.4f} {:.4f} {:.4f}\n".format(ids[row], *boxes[row]) for row, *_ in rows_by_box(found)
        ]
        make_folder(target.parent)
        with atomic_write(target) as temporary:
            temporary.write_text("".join(lines))

    def close(self) -> None:
        if self._kept:
            log.warning("label files already there, and kept: %d; -overwrite replaces them", self._kept)
