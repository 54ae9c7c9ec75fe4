"""How well a model does on the labelled pictures that a .data file lists as `valid`."""

import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import DarknetError, Size, checked_call, checked_fraction, is_whole
from ..formats.data import DataFile, read_data
from ..formats.files import PathLike, protect_inputs, read_text
from ..formats.labels import NO_TRUTHS, Truths, read_labels
from ..formats.lists import MAX_LIST_BYTES, label_path, read_names, resolve, split_lines
from ..importers.names import Names, names_file_of, reported_classes
from ..importers.purpose import purpose_of
from ..network import Network, as_network, model_of
from ..tasks.classifier import Classification, Classifier
from ..tasks.detections import Detections
from ..tasks.detector import BenchmarkDetector
from ..tasks.pipeline import OnError, run_task, successes
from .average_precision import COCO_IOU_THRESHES, CONFIDENCES, Matches

log = logging.getLogger(__name__)

_MOST_POINTS = 100_001
MAP_THRESH = 0.005  # what the detector keeps, whatever threshold the counts are taken at


@checked_call
def evaluate(
    data: PathLike,
    cfg: PathLike | Network,
    weights: PathLike | None = None,
    names: Names | None = None,
    *,
    thresh: float = 0.25,
    iou_thresh: float = 0.5,
    points: int = 0,
    letter_box: bool | None = None,
    nms: float | None = None,
    classes: Iterable[str | int] | None = None,
    tile: bool | Size = False,
    agnostic_nms: bool = False,
    top: int | None = None,
    batch: int = 1,
    on_error: OnError | None = None,
    **network_options: Any,
) -> dict[str, Any]:
    """For a detector, what `detector map -json` prints. For a classifier, its top-1 and top-k accuracy.

    names       by default, those that the .data file points to
    thresh      the confidence at which a detector's true and false positives are counted
    iou_thresh  the overlap that a match exceeds
    points      recall points: 101 for COCO, 11 for VOC 2007, 0 for the area under the curve
    classes     the names or numbers of a detector's only classes to measure
    top         a classifier's k; by default the .data file's
    on_error    hears of each unreadable picture, which then counts as missed; without it, that raises

    `letter_box`, `nms`, `tile` and `agnostic_nms` are as for `Detector`, `batch` as for its `stream`, and the
    rest as for `load_network`.
    """
    valid, network = ValidationSet(data), as_network(cfg, weights, network_options)
    metric: Any  # each kind takes the results of its own task
    if purpose_of(model_of(network)).command == "classify":
        metric = TopK(valid, network, names, top)
    else:
        given = {"letter_box": letter_box, "nms": nms, "tile": tile, "agnostic_nms": agnostic_nms}
        metric = MeanAveragePrecision(
            valid, network, thresh, iou_thresh, points, classes, names=names, **given
        )
    for number, result in successes(run_task(metric.task, valid.pictures, batch), on_error):
        metric.add(number, result)
    return metric.report()


class ValidationSet:
    def __init__(self, path: PathLike) -> None:
        self.data = data = read_data(path)
        self.pictures = data.pictures("valid")
        if not self.pictures:
            raise DarknetError(f"{data.file('valid')} lists no pictures")
        protect_inputs(*(resolve(value, data.path) for value in data.values.values()))
        protect_inputs(*self.pictures, *map(label_path, self.pictures))


class MeanAveragePrecision:
    def __init__(
        self,
        valid: ValidationSet,
        network: Network,
        thresh: float,
        iou_thresh: float,
        points: int,
        classes: Iterable[str | int] | None,
        **given: Any,
    ) -> None:
        """`given` are keywords for Detector, with `names` among them."""
        if not is_whole(points, 0, _MOST_POINTS) or points == 1:
            raise DarknetError(f"points must be 0, or whole and from 2 to {_MOST_POINTS}, not {points!r}")
        iou_thresh, thresh = checked_fraction("iou_thresh", iou_thresh), checked_fraction("thresh", thresh)
        self._points = int(points)
        if given["names"] is None:
            given["names"] = names_file_of(valid.data.path)
        self.task = BenchmarkDetector(network, thresh=MAP_THRESH, hier=0, **given)
        data, count = valid.data, len(self.task.class_names)
        self._measured = np.array(
            reported_classes(self.task.class_names, range(count) if classes is None else classes)
        )
        if not self._measured.any():
            raise DarknetError("classes must name at least one class")
        self._truths = [
            each.only(self._measured[each.class_id]) for each in true_boxes(valid.pictures, count)
        ]
        self._difficult = [NO_TRUTHS] * len(self._truths)
        if data.get("difficult"):
            self._difficult = true_boxes(data.pictures("difficult"), count, required=False)
        if len(self._difficult) != len(self._truths):
            raise DarknetError(
                f"{data.place('difficult')}: this list has {len(self._difficult)} lines, "
                f"but needs one for each of the {len(self._truths)} pictures in `valid`"
            )
        self.matches = Matches(count, self._truths, iou_thresh, thresh)
        self._unread = dict(enumerate(valid.pictures))

    def case(self, number: int, found: Detections) -> tuple[Detections, Truths, Truths]:
        """A picture's detections, truths and difficult truths, of the classes that are measured."""
        return found[self._measured[found.class_id]], self._truths[number], self._difficult[number]

    def add(self, number: int, found: Detections) -> None:
        self.matches.add(*self.case(number, found))
        del self._unread[number]

    def unread(self) -> list[tuple[str, Truths]]:
        """The pictures that `add` has not been given, with their truths, which count as missed."""
        return [(path, self._truths[number]) for number, path in self._unread.items()]

    def report(self) -> dict[str, Any]:
        matches, (f1_by_class, f1) = self.matches, self.matches.f1_curves()
        precisions = self._precisions(matches.iou_thresh)
        over_range = np.mean([self._precisions(iou_thresh) for iou_thresh in COCO_IOU_THRESHES], axis=0)
        return {
            "map": float(precisions[self._measured].mean()),
            "map_50_95": float(over_range[self._measured].mean()),
            "iou_thresh": matches.iou_thresh,
            "points": self._points,
            "thresh": matches.thresh,
            "detections": matches.detections,
            **matches.counts(),
            **_peak(f1),
            "classes": [
                {"class_id": class_id, "name": self.task.class_names[class_id]}
                | {"ap": float(precisions[class_id]), "ap_50_95": float(over_range[class_id])}
                | matches.counts(class_id)
                | _peak(f1_by_class[class_id])
                for class_id in np.flatnonzero(self._measured).tolist()
            ],
        }

    def _precisions(self, iou_thresh: float) -> np.ndarray:
        return np.array([curve.average_precision(self._points) for curve in self.matches.curves(iou_thresh)])


def _peak(f1: np.ndarray) -> dict[str, float]:
    """Of thresholds that do equally well, the middle one is the safest."""
    best = np.flatnonzero(f1 == f1.max())
    return {"best_thresh": float(CONFIDENCES[best[len(best) // 2]]), "best_f1": float(f1.max())}


class TopK:
    def __init__(self, valid: ValidationSet, network: Network, names: Names | None, top: int | None) -> None:
        self.task = _LeafClassifier(valid.data, network, names, top)
        self.truths = _true_classes(valid.data, valid.pictures, self.task.class_names)
        self._firsts = self._within_top = 0

    def add(self, number: int, best: Classification) -> None:
        self._firsts += self.truths[number] == int(best.class_id[0])
        self._within_top += self.truths[number] in best.class_id

    def report(self, seen: int | None = None) -> dict[str, Any]:
        """Over the whole set, or the pictures seen so far."""
        seen = seen or len(self.truths)
        return {"top_1": self._firsts / seen, "top_k": self._within_top / seen, "k": self.task.top}


class _LeafClassifier(Classifier):
    """As in `classifier valid`: of a tree, only the leaves rank, or the classes that `leaves` lists."""

    def __init__(self, data: DataFile, network: Network, names: Names | None, top: int | None) -> None:
        names, top = data.file("labels", "names") if names is None else names, top or data.integer("top") or 1
        super().__init__(network, names=names, top=top, fit=model_of(network).dialect.valid_fit)
        if self._tree and data.get("leaves"):
            self._ranked = np.isin(self.class_names, read_names(data.file("leaves")))
            if not self._ranked.any():
                raise DarknetError(f"{data.place('leaves')}: none of these leaves is among the labels")
        elif self._tree:
            self._ranked = self._tree.leaves


def true_boxes(pictures: Sequence[str], classes: int, required: bool = True) -> list[Truths]:
    """Each picture's labels. A picture without a label file has no objects, as in COCO."""
    paths = [label_path(picture) for picture in pictures]
    missing = dict.fromkeys(path for path in paths if not os.path.exists(path))
    if required and missing:
        example = next(iter(missing))
        if missing.keys() == set(paths):
            if absent := next((picture for picture in pictures if not os.path.exists(picture)), None):
                raise DarknetError(f"cannot find {absent}; if the pictures have moved, correct their list")
            raise DarknetError(f"none of the pictures has a label file; the first should be {example}")
        log.warning("label files missing, so taken as empty: %d, such as %s", len(missing), example)
    return [NO_TRUTHS if path in missing else read_labels(path, classes) for path in paths]


def _true_classes(data: DataFile, pictures: Sequence[str], labels: Sequence[str]) -> list[int]:
    """By each path as it is written, so that the folder that the set lies in cannot add a label."""
    if os.path.isdir(valid := data.file("valid")):
        paths = [os.path.relpath(picture, valid) for picture in pictures]
    else:
        paths = list(filter(None, split_lines(read_text(valid, MAX_LIST_BYTES, "replace"))))
    found = [[at for at, label in enumerate(labels) if label in path] for path in paths]
    if not any(found):
        raise DarknetError(f"no path in {valid} holds a label; put each picture's in its name")
    if without := [path for path, ids in zip(paths, found, strict=True) if not ids]:
        log.warning("paths with no label, which count as wrong: %d, such as %s", len(without), without[0])
    if several := [path for path, ids in zip(paths, found, strict=True) if len(ids) > 1]:
        log.warning(
            "paths with several labels, of which the first counts: %d, such as %s", len(several), several[0]
        )
    return [ids[0] if ids else -1 for ids in found]
