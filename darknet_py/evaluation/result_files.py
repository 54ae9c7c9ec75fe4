"""The files that `detector valid` writes for the benchmarks' own scoring tools."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TextIO

import numpy as np

from ..errors import DarknetError, suggestion
from ..formats.files import make_folder
from ..formats.records import Framing, RecordWriter
from ..network import Network, model_of
from ..tasks.detections import Detections
from ..tasks.detector import BenchmarkDetector
from .validation import ValidationSet

log = logging.getLogger(__name__)

# COCO numbers its 80 classes from 1 to 90, with gaps.
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class Row(NamedTuple):
    picture: int  # its place in the list
    class_id: int
    score: float
    box: list[float]  # left, top, right and bottom, in pixels, clipped


class ResultFiles:
    """One benchmark's format. Its files are valid after each picture, so a stopped run keeps its work."""

    default_stem: ClassVar[str]
    framing: ClassVar[Framing] = Framing(errors="surrogateescape")
    first_pixel: ClassVar[int] = 0

    def __init__(
        self, valid: ValidationSet, network: Network, out: str | TextIO | None, **settings: Any
    ) -> None:
        """`out` is what the files' names start with, or for JSON a stream. `settings` are Detector's."""
        data, model = valid.data, model_of(network)
        thresh, nms = model.dialect.valid_thresh, model.dialect.valid_nms
        self.task = BenchmarkDetector(network, in_pixels=True, thresh=thresh, nms=nms, **settings)
        if data.get("map") and any(getattr(head, "tree", None) for head in model.heads):
            log.warning(
                "%s: `map` is not applied; the results have the tree's own classes", data.place("map")
            )
        stem = out if isinstance(out, str) else None
        self._prefix = str(
            Path(data.values.get("results", "results").replace("\\", "/"), stem or self.default_stem)
        )
        self._stems, self._names = _distinct_names(valid.pictures), self.task.class_names
        self.paths: list[Path] = []
        if out is None or isinstance(out, str):
            self.paths = [Path(path) for path in self._file_names()]
            self._writers = [RecordWriter(path, self.framing) for path in self.paths]
        elif isinstance(self, _JsonList):
            self._writers = [RecordWriter(out, self.framing)]
        else:
            raise DarknetError(f"-out - writes JSON; set eval to coco or bdd in {data.path}")
        self._started = False

    def add(self, number: int, found: Detections) -> None:
        """Write the detections of the picture at place `number` in the list."""
        xyxy = found.xyxy + self.first_pixel
        xyxy[:, :2] = np.maximum(xyxy[:, :2], self.first_pixel)
        xyxy[:, 2:] = np.minimum(xyxy[:, 2:], found.size)
        records: dict[int, list[str]] = {}
        if not self._started:  # the scoring tools want every file, even an empty one
            self._started, records = True, {file: [] for file in range(len(self._writers))}
            for folder in {path.parent for path in self.paths}:
                make_folder(folder)
        for fields in zip(found.class_id.tolist(), found.confidence.tolist(), xyxy.tolist(), strict=True):
            row = Row(number, *fields)
            records.setdefault(self._file_for(row), []).append(self._record(row))
        for file, of_file in records.items():
            self._writers[file].append(*of_file)
            if self.paths:  # there may be more of them than can be open at once
                self._writers[file].close()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()

    def _file_names(self) -> list[str]:
        return [f"{self._prefix}.txt"]

    def _file_for(self, row: Row) -> int:
        return 0

    def _record(self, row: Row) -> str:
        raise NotImplementedError


def _distinct_names(pictures: Sequence[str]) -> list[str]:
    """The files' stems; or if those do not tell them apart, as much of their paths as does."""
    paths = [Path(os.path.abspath(picture)) for picture in pictures]
    if len({path.stem.casefold() for path in paths}) == len(set(paths)):
        return [path.stem for path in paths]
    shared = len(os.path.commonprefix([path.parent.parts for path in paths]))  # noqa: RUF071
    names = ["/".join(path.parts[shared:]) for path in paths]
    if len(set(stems := [os.path.splitext(name)[0] for name in names])) == len(set(paths)):
        names = stems
    log.warning("some pictures share a name, so each goes by its path, such as %s", names[0])
    return names


def _numbers(*values: float, between: str = " ") -> str:
    return between.join(f"{value:f}" for value in values)


class Voc(ResultFiles):
    default_stem = "comp4_det_test_"
    first_pixel = 1

    def _file_names(self) -> list[str]:
        safe = [re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name) for name in self._names]
        uses = Counter(name.casefold() for name in safe)
        return [
            f"{self._prefix}{name}{f'-{class_id}' if uses[name.casefold()] > 1 else ''}.txt"
            for class_id, name in enumerate(safe)
        ]

    def _file_for(self, row: Row) -> int:
        return row.class_id

    def _record(self, row: Row) -> str:
        return f"{self._stems[row.picture]} {_numbers(row.score, *row.box)}\n"


class ImageNet(ResultFiles):
    default_stem = "imagenet-detection"

    def _record(self, row: Row) -> str:
        return f"{row.picture + 1} {row.class_id + 1} {_numbers(row.score, *row.box)}\n"


class Kitti(ResultFiles):
    default_stem = "kitti_results"

    def _file_names(self) -> list[str]:
        return [f"{self._prefix}/data/{picture}.txt" for picture in self._stems]

    def _file_for(self, row: Row) -> int:
        return row.picture

    def _record(self, row: Row) -> str:
        name, unknown_in_3d = "_".join(self._names[row.class_id].split()), "-1 -1 -1 -1000 -1000 -1000 -10"
        return f"{name} -1 -1 -10 {_numbers(*row.box)} {unknown_in_3d} {row.score:f}\n"


class _JsonList(ResultFiles):
    framing = Framing("[\n", ",\n", "\n]\n")

    def _file_names(self) -> list[str]:
        return [self._prefix.removesuffix(".json") + ".json"]


class Coco(_JsonList):
    default_stem = "coco_results"

    @cached_property
    def _image_ids(self) -> list[str]:
        return [json.dumps(image_id) for image_id in _image_ids(self._stems)]

    def _record(self, row: Row) -> str:
        category = _COCO_IDS[row.class_id] if len(self._names) == len(_COCO_IDS) else row.class_id + 1
        left, top, right, bottom = row.box
        box = _numbers(left, top, right - left, bottom - top, between=", ")
        ids = f'"image_id":{self._image_ids[row.picture]}, "category_id":{category}'
        return f'{{{ids}, "bbox":[{box}], "score":{row.score:f}}}'


def _image_ids(stems: Sequence[str]) -> Sequence[int | str]:
    """The number after each name's last underscore, or else at its start, if that tells them apart."""
    for pattern in (r"(?:.*_)?(\d{1,18})", r"(\d{1,18})\D.*"):
        matches = [re.fullmatch(pattern, stem, re.ASCII) for stem in stems]
        numbers = [int(match[1]) for match in matches if match]
        if len(numbers) == len(stems) and len(set(numbers)) == len(set(stems)):
            return numbers
    log.warning("the pictures' names are not distinct numbers, so each image_id is the name itself")
    return stems


class Bdd(_JsonList):
    default_stem = "bdd_results"

    def _record(self, row: Row) -> str:
        name, category = json.dumps(self._stems[row.picture]), json.dumps(self._names[row.class_id])
        box = _numbers(*row.box, between=", ")
        return f'{{"name":{name}, "category":{category}, "bbox":[{box}], "score":{row.score:f}}}'


def format_for(valid: ValidationSet) -> type[ResultFiles]:
    formats = {kind.__name__.lower(): kind for kind in (Voc, Coco, ImageNet, Kitti, Bdd)}
    if (name := valid.data.values.get("eval", "voc").lower()) not in formats:
        raise DarknetError(f"{valid.data.place('eval')}: unknown eval '{name}'; {suggestion(name, formats)}")
    return formats[name]
