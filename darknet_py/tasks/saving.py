"""The files that a run over many pictures leaves: drawn pictures, crops and labels."""

import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from ..errors import DarknetError
from ..formats.files import PathLike, refuse_to_replace, reporting, written_whole
from ..formats.lists import label_path
from ..vision.pictures import save_picture
from .detections import Detections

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

    def __init__(self, path: PathLike, inputs: Inputs, font: PathLike | None = None) -> None:
        self._path, self._inputs, self._font = Path(path), inputs, font
        self._last_numbers: dict[str, int] = {}  # by name, folded for disks that ignore case
        _make_folder(self._path)

    def save_drawn(self, found: Detections, background: Background) -> None:
        source = Path(found.path or "picture")
        suffix = source.suffix if source.suffix.lower() in _KEPT_SUFFIXES else ".jpg"
        (target,) = self._claim(source.stem, suffix, lambda stem: [self._path / (stem + suffix)])
        background.submit(found.save, target, self._font)

    def save_crops(self, found: Detections, background: Background) -> None:
        """Row N of a picture becomes CLASS/PICTURE_N.jpg."""
        folders = [self._path / _UNSAFE_IN_A_NAME.sub("_", name[:60]) for name in found.names]

        def targets(stem: str) -> list[Path]:
            return [folder / f"{stem}_{row}.jpg" for row, folder in enumerate(folders, 1)]

        if folders:
            background.submit(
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
        _make_folder(target.parent)
        save_picture(target, crop)


def _make_folder(path: Path) -> None:
    with reporting(path, "make the folder"):
        path.mkdir(parents=True, exist_ok=True)


def save_labels(found: Detections, overwrite: bool, spared: Sequence[PathLike] = ()) -> bool:
    """Write each box's best class where Darknet's training looks for it. False if a file was kept."""
    target = label_path(found.path or "picture")
    if os.path.lexists(target) and not overwrite:
        return False
    refuse_to_replace(target, found.path, *spared)
    lines = [
        " ".join([str(found.class_id[best]), *(f"{number:.4f}" for number in found.xywhn[best].tolist())])
        for best, *_ in found._by_box()
    ]
    _make_folder(target.parent)
    with written_whole(target) as temporary:
        temporary.write_text("".join(f"{line}\n" for line in lines))
    return True
