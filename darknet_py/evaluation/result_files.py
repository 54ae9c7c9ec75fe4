"""The files that `detector valid` writes for the benchmarks' own scoring tools."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import ClassVar, NamedTuple, TextIO

import numpy as np

from ..errors import DarknetError, suggestion
from ..formats.files import make_folder, protecting_inputs
from ..formats.records import Framing, RecordWriter
from ..heads.region import RegionHead
from ..importers.names import Names, names_file_of
from ..network import Network
from ..tasks.detections import Detections
from ..tasks.detector import BenchmarkDetector
from ..tasks.pipeline import OnError
from .ground_truth import DataFileSource
from .progress import OnProgress
from .scoring import predict_each

log = logging.getLogger(__name__)

# COCO numbers its 80 classes from 1 to 90, with gaps.
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class ResultRow(NamedTuple):
    picture: int  # its place in the list
    class_id: int
    score: float
    box: list[float]  # left, top, right and bottom, in pixels, clipped


class ResultFiles:
    """One benchmark's format. Its files are valid after each picture, so a stopped run keeps its work."""

    default_stem: ClassVar[str]
    framing: ClassVar[Framing] = Framing(errors="surrogateescape")
    first_pixel: ClassVar[int] = 0

    def __init__(self, valid: DataFileSource, class_names: Sequence[str], out: str | TextIO | None) -> None:
        """`out` is what the files' names start with, or for a JSON format it may be a stream."""
        folder = valid.data.values.get("results", "results").replace("\\", "/")
        stem = out if isinstance(out, str) else None
        self._prefix = str(Path(folder, stem or self.default_stem))
        self._stems = _distinct_names(valid.pictures)
        self._names = class_names
        self.paths: list[Path] = []
        if out is None or isinstance(out, str):
            self.paths = [Path(path) for path in self._file_names()]
            self._writers = [RecordWriter(path, self.framing) for path in self.paths]
        elif isinstance(self, _JsonList):
            self._writers = [RecordWriter(out, self.framing)]
        else:
            raise DarknetError(f"-out - writes JSON; set eval to coco or bdd in {valid.data.path}")
        self.has_started = False

    def add(self, number: int, found: Detections) -> None:
        """Write the detections of the picture at place `number` in the list."""
        xyxy = found.xyxy + self.first_pixel
        xyxy[:, :2] = np.maximum(xyxy[:, :2], self.first_pixel)
        xyxy[:, 2:] = np.minimum(xyxy[:, 2:], found.size)
        records: dict[int, list[str]] = {}  # by file
        if not self.has_started:  # The scoring tools want every file, even an empty one.
            self.has_started = True
            records = {file: [] for file in range(len(self._writers))}
            for folder in {path.parent for path in self.paths}:
                make_folder(folder)
        for class_id, score, box in zip(
            found.class_id.tolist(), found.confidence.tolist(), xyxy.tolist(), strict=True
        ):
            row = ResultRow(picture=number, class_id=class_id, score=score, box=box)
            records.setdefault(self._file_for(row), []).append(self._record(row))
        for file, of_file in records.items():
            self._writers[file].append(*of_file)
            if self.paths:  # There may be more files than can be open at once.
                self._writers[file].close()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()

    def _file_names(self) -> list[str]:
        return [f"{self._prefix}.txt"]

    def _file_for(self, row: ResultRow) -> int:
        return 0

    def _record(self, row: ResultRow) -> str:
        raise NotImplementedError


def _distinct_names(pictures: Sequence[str]) -> list[str]:
    """Return the files' stems, or if those are not distinct, as much of their paths as makes them so."""
    paths = [Path(os.path.abspath(picture)) for picture in pictures]
    if len({path.stem.casefold() for path in paths}) == len(set(paths)):
        return [path.stem for path in paths]
    shared = len(os.path.commonprefix([path.parent.parts for path in paths]))  # noqa: RUF071
    names = ["/".join(path.parts[shared:]) for path in paths]
    stems = [os.path.splitext(name)[0] for name in names]
    if len(set(stems)) == len(set(paths)):
        names = stems
    log.warning("some pictures share a name, so each goes by its path, such as %s", names[0])
    return names


def _format_numbers(*values: float, between: str = " ") -> str:
    return between.join(f"{value:f}" for value in values)


class VocResults(ResultFiles):
    default_stem = "comp4_det_test_"
    first_pixel = 1

    def _file_names(self) -> list[str]:
        safe = [re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name) for name in self._names]
        uses = Counter(name.casefold() for name in safe)
        distinct = [
            f"{name}-{class_id}" if uses[name.casefold()] > 1 else name for class_id, name in enumerate(safe)
        ]
        return [f"{self._prefix}{name}.txt" for name in distinct]

    def _file_for(self, row: ResultRow) -> int:
        return row.class_id

    def _record(self, row: ResultRow) -> str:
        return f"{self._stems[row.picture]} {_format_numbers(row.score, *row.box)}\n"


class ImageNetResults(ResultFiles):
    default_stem = "imagenet-detection"

    def _record(self, row: ResultRow) -> str:
        return f"{row.picture + 1} {row.class_id + 1} {_format_numbers(row.score, *row.box)}\n"


class KittiResults(ResultFiles):
    default_stem = "kitti_results"

    def _file_names(self) -> list[str]:
        return [f"{self._prefix}/data/{picture}.txt" for picture in self._stems]

    def _file_for(self, row: ResultRow) -> int:
        return row.picture

    def _record(self, row: ResultRow) -> str:
        name = "_".join(self._names[row.class_id].split())
        unknown_in_3d = "-1 -1 -1 -1000 -1000 -1000 -10"
        return f"{name} -1 -1 -10 {_format_numbers(*row.box)} {unknown_in_3d} {row.score:f}\n"


class _JsonList(ResultFiles):
    framing = Framing("[\n", ",\n", "\n]\n")

    def _file_names(self) -> list[str]:
        return [self._prefix.removesuffix(".json") + ".json"]


class CocoResults(_JsonList):
    default_stem = "coco_results"

    @cached_property
    def _image_ids(self) -> list[str]:
        return [json.dumps(image_id) for image_id in _image_ids(self._stems)]

    def _record(self, row: ResultRow) -> str:
        category = _COCO_IDS[row.class_id] if len(self._names) == len(_COCO_IDS) else row.class_id + 1
        left, top, right, bottom = row.box
        box = _format_numbers(left, top, right - left, bottom - top, between=", ")
        ids = f'"image_id":{self._image_ids[row.picture]}, "category_id":{category}'
        return f'{{{ids}, "bbox":[{box}], "score":{row.score:f}}}'


def _image_ids(stems: Sequence[str]) -> Sequence[int | str]:
    """Return the number after each name's last underscore, or else at its start, if those are distinct."""
    for pattern in (r"(?:.*_)?(\d{1,18})", r"(\d{1,18})\D.*"):
        matches = [re.fullmatch(pattern, stem, re.ASCII) for stem in stems]
        numbers = [int(match[1]) for match in matches if match]
        if len(numbers) == len(stems) and len(set(numbers)) == len(set(stems)):
            return numbers
    log.warning("the pictures' names are not distinct numbers, so each image_id is the name itself")
    return stems


class BddResults(_JsonList):
    default_stem = "bdd_results"

    def _record(self, row: ResultRow) -> str:
        name = json.dumps(self._stems[row.picture])
        category = json.dumps(self._names[row.class_id])
        box = _format_numbers(*row.box, between=", ")
        return f'{{"name":{name}, "category":{category}, "bbox":[{box}], "score":{row.score:f}}}'


_FORMATS = {
    "voc": VocResults,
    "coco": CocoResults,
    "imagenet": ImageNetResults,
    "kitti": KittiResults,
    "bdd": BddResults,
}


def result_format(valid: DataFileSource) -> type[ResultFiles]:
    """Return the format that `eval` in the .data file names."""
    name = valid.data.values.get("eval", "voc").lower()
    if name not in _FORMATS:
        raise DarknetError(f"{valid.data.place('eval')}: unknown eval '{name}'; {suggestion(name, _FORMATS)}")
    return _FORMATS[name]


def write_results(
    valid: DataFileSource,
    network: Network,
    files_class: type[ResultFiles],
    *,
    out: str | TextIO | None = None,
    names: Names | None = None,
    letter_box: bool | None = None,
    batch: int = 1,
    on_error: OnError | None = None,
    on_progress: OnProgress | None = None,
    uninterrupted: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> list[Path]:
    """Detect objects in the `valid` pictures, write the benchmark's files, and return their paths.

    Each write happens inside `uninterrupted()`, with which a caller can put off Ctrl-C until it is complete.
    """
    data = valid.data
    with protecting_inputs(*valid.files, network.cfg_path, network.weights_path):
        dialect = network.task.dialect
        detector = BenchmarkDetector(
            network,
            in_pixels=True,
            names=names or names_file_of(data.path),
            thresh=dialect.valid_thresh,
            nms=dialect.valid_nms,
            letter_box=letter_box,
        )
        if data.get("map") and any(isinstance(head, RegionHead) and head.tree for head in network.task.heads):
            log.warning(
                "%s: `map` is not applied; the results have the tree's own classes", data.place("map")
            )
        files = files_class(valid, detector.class_names, out)
        started = perf_counter()
        try:
            for number, found in predict_each(detector, valid.pictures, batch, on_error, on_progress):
                with uninterrupted():
                    files.add(number, found)
        finally:
            with uninterrupted():
                files.close()
    log.info("Total Detection Time: %f Seconds", perf_counter() - started)
    return files.paths if files.has_started else []
