"""The files that `detector valid` writes for the benchmarks' own scoring tools."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple, TextIO

import numpy as np

from ..formats.files import PathLike, refuse_to_replace, wrap_os_errors
from ..vision.boxes import corners
from ..vision.nms import suppress
from .detector import Listing

log = logging.getLogger(__name__)

# COCO numbers its 80 classes from 1 to 90, with gaps.
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class Row(NamedTuple):
    class_id: int
    score: float
    box: list[float]  # left, top, right and bottom, in pixels, clipped


def suppressed_in_pixels(listing: Listing, limit: float, exponent: float | None) -> Listing:
    """NMS as `detector valid` does it. Distance-IoU, unlike IoU, depends on the picture's proportions."""
    order = suppress(listing.boxes * np.array(listing.size * 2, np.float32), listing.scores, limit, exponent)
    return listing._replace(boxes=listing.boxes[order], scores=listing.scores[order])


class ResultFiles:
    """One benchmark's format. Its files are valid after each picture, so a stopped run keeps its work."""

    default_stem: ClassVar[str]
    first_pixel: ClassVar[int] = 0

    def __init__(
        self,
        folder: PathLike,
        stem: str | None,
        pictures: Sequence[str],
        names: Sequence[str],
        spared: Sequence[PathLike | None] = (),
    ) -> None:
        self._stem = str(Path(folder) / (stem or self.default_stem))
        self._pictures, self._names = pictures, names
        self.paths = [Path(path) for path in self._file_names()]
        for path in self.paths:
            refuse_to_replace(path, *spared)
        for path in self.paths:
            with wrap_os_errors(path, "write"):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"")
        self._begin()

    def add(self, number: int, listing: Listing) -> None:
        """Write the detections of the picture at place `number` in the list."""
        boxes, class_ids = listing.scores.nonzero()
        xyxy = corners(listing.boxes[boxes] * np.array(listing.size * 2, np.float32)) + self.first_pixel
        xyxy[:, :2] = np.maximum(xyxy[:, :2], self.first_pixel)
        xyxy[:, 2:] = np.minimum(xyxy[:, 2:], listing.size)
        scores = listing.scores[boxes, class_ids]
        self._write(number, list(map(Row, class_ids.tolist(), scores.tolist(), xyxy.tolist())))

    def _file_names(self) -> list[str]:
        raise NotImplementedError

    def _begin(self) -> None:
        pass

    def _write(self, number: int, rows: list[Row]) -> None:
        raise NotImplementedError


@contextmanager
def _opened(path: Path, mode: str = "a") -> Iterator[TextIO]:
    with (
        wrap_os_errors(path, "write"),
        open(path, mode, encoding="utf-8", errors="surrogateescape", newline="\n") as file,
    ):
        yield file  # type: ignore[misc]


def _numbers(*values: float, between: str = " ") -> str:
    return between.join(f"{value:f}" for value in values)


class Voc(ResultFiles):
    default_stem = "comp4_det_test_"
    first_pixel = 1

    def _file_names(self) -> list[str]:
        safe = [re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name) for name in self._names]
        uses = Counter(name.casefold() for name in safe)
        return [
            f"{self._stem}{name}{f'-{class_id}' if uses[name.casefold()] > 1 else ''}.txt"
            for class_id, name in enumerate(safe)
        ]

    def _write(self, number: int, rows: list[Row]) -> None:
        stem = Path(self._pictures[number]).stem
        lines: dict[int, list[str]] = {}
        for class_id, score, box in rows:
            lines.setdefault(class_id, []).append(f"{stem} {_numbers(score, *box)}\n")
        for class_id, of_class in lines.items():
            with _opened(self.paths[class_id]) as file:
                file.writelines(of_class)


class ImageNet(ResultFiles):
    default_stem = "imagenet-detection"

    def _file_names(self) -> list[str]:
        return [f"{self._stem}.txt"]

    def _write(self, number: int, rows: list[Row]) -> None:
        with _opened(self.paths[0]) as file:
            for class_id, score, box in rows:
                file.write(f"{number + 1} {class_id + 1} {_numbers(score, *box)}\n")


class Kitti(ResultFiles):
    default_stem = "kitti_results"

    def _file_names(self) -> list[str]:
        return [f"{self._stem}/data/{Path(picture).stem}.txt" for picture in self._pictures]

    def _write(self, number: int, rows: list[Row]) -> None:
        unknown_in_3d = "-1 -1 -1 -1000 -1000 -1000 -10"
        with _opened(self.paths[number]) as file:
            for class_id, score, box in rows:
                name = "_".join(self._names[class_id].split())
                file.write(f"{name} -1 -1 -10 {_numbers(*box)} {unknown_in_3d} {score:f}\n")


class _JsonList(ResultFiles):
    """Each picture's entries overwrite the closing bracket, and end with another."""

    def _file_names(self) -> list[str]:
        return [self._stem.removesuffix(".json") + ".json"]

    def _begin(self) -> None:
        self._end, self._separator = 0, ""
        self._extend("[\n")

    def _write(self, number: int, rows: list[Row]) -> None:
        if rows:
            self._extend(self._separator + ",\n".join(self._entry(number, row) for row in rows))
            self._separator = ",\n"

    def _extend(self, text: str) -> None:
        with _opened(self.paths[0], "r+") as file:
            file.seek(self._end)
            file.write(text + "\n]\n")
        self._end += len(text)  # JSON escapes leave only ASCII

    def _entry(self, number: int, row: Row) -> str:
        raise NotImplementedError


class Coco(_JsonList):
    default_stem = "coco_results"

    def _begin(self) -> None:
        super()._begin()
        self._image_ids = [json.dumps(image_id) for image_id in _image_ids(self._pictures)]
        classes = len(self._names)
        self._category_ids = _COCO_IDS if classes == len(_COCO_IDS) else range(1, classes + 1)

    def _entry(self, number: int, row: Row) -> str:
        left, top, right, bottom = row.box
        box = _numbers(left, top, right - left, bottom - top, between=", ")
        ids = f'"image_id":{self._image_ids[number]}, "category_id":{self._category_ids[row.class_id]}'
        return f'{{{ids}, "bbox":[{box}], "score":{row.score:f}}}'


def _image_ids(pictures: Sequence[str]) -> Sequence[int | str]:
    """The number after each name's last underscore, or else at its start, if that tells them apart."""
    stems = [Path(picture).stem for picture in pictures]
    for pattern in (r"(?:.*_)?(\d{1,18})", r"(\d{1,18})\D.*"):
        matches = [re.fullmatch(pattern, stem, re.ASCII) for stem in stems]
        numbers = [int(match[1]) for match in matches if match]
        if len(numbers) == len(stems) and len(set(numbers)) == len(set(stems)):
            return numbers
    log.warning("the pictures' names are not distinct numbers, so each image_id is the name itself")
    return stems


class Bdd(_JsonList):
    default_stem = "bdd_results"

    def _entry(self, number: int, row: Row) -> str:
        name, category = json.dumps(Path(self._pictures[number]).stem), json.dumps(self._names[row.class_id])
        box = _numbers(*row.box, between=", ")
        return f'{{"name":{name}, "category":{category}, "bbox":[{box}], "score":{row.score:f}}}'


FORMATS: dict[str, type[ResultFiles]] = {
    "voc": Voc,
    "coco": Coco,
    "imagenet": ImageNet,
    "kitti": Kitti,
    "bdd": Bdd,
}
