"""Running a model over labelled pictures: a detector's mean average precision, or a classifier's accuracy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ..errors import DarknetError, checked_fraction, is_whole
from ..formats.lists import read_names
from ..importers.names import Names
from ..network import Network
from ..task import require_task
from ..tasks.classifier import Classification, Classifier
from ..tasks.detections import Detections
from ..tasks.detector import BenchmarkDetector
from ..tasks.pipeline import OnError, Outcomes, PictureTask, enumerate_results, run_task
from ..tasks.sources import Result
from .average_precision import COCO_IOU_THRESHES, CONFIDENCES, Matches
from .ground_truth import Classes, DataFileSource, LabelSource
from .mistakes import Mistakes
from .model_names import expand_yaml
from .progress import OnProgress, with_progress

MAP_THRESH = 0.005  # The detector keeps boxes above this, whatever threshold the counts are taken at.
_MOST_POINTS = 100_001

Report = dict[str, Any]  # as `evaluate` returns it


def predict_each(
    predictor: PictureTask[Result],
    pictures: Sequence[str],
    batch: int,
    on_error: OnError | None,
    on_progress: OnProgress | None,
) -> Iterator[tuple[int, Result]]:
    """Yield the result for each picture that can be read, with the picture's place in the list."""

    def outcomes() -> Outcomes[Result]:
        with closing(run_task(predictor, pictures, batch)) as running:
            yield from with_progress(running, len(pictures), "predicting", on_progress)

    return enumerate_results(outcomes(), on_error)


class DetectorEvaluation:
    """A detector and the labels to score it against. After `run`, it holds what the charts are drawn from."""

    def __init__(
        self,
        source: LabelSource,
        network: Network,
        *,
        names: Names | None,
        classes: Classes | None,
        thresh: float,
        iou_thresh: float,
        points: int,
        keep_mistakes: bool = False,
        **detector_settings: Any,
    ) -> None:
        """The keywords are as for `evaluate`. The report page needs `keep_mistakes`."""
        if not is_whole(points, 0, _MOST_POINTS) or points == 1:
            raise DarknetError(f"points must be 0, or whole and from 2 to {_MOST_POINTS}, not {points!r}")
        iou_thresh = checked_fraction("iou_thresh", iou_thresh)
        thresh = checked_fraction("thresh", thresh)
        require_task(network, "detect")
        self._points = int(points)
        self._labels = source.read_boxes(network, names, classes)
        self.detector = BenchmarkDetector(
            network, names=self._labels.class_names, thresh=MAP_THRESH, hier=0, **detector_settings
        )
        self.matches = Matches(len(self._labels.class_names), self._labels.truths, iou_thresh, thresh)
        self.mistakes = Mistakes(thresh, iou_thresh)
        self._keep_mistakes = keep_mistakes

    def run(
        self,
        batch: int = 1,
        on_error: OnError | None = None,
        on_progress: OnProgress | None = None,
        on_result: Callable[[Detections], object] | None = None,
    ) -> Report:
        """Score every picture. The objects in a picture that cannot be read count as missed."""
        labels = self._labels
        unread = dict(enumerate(labels.pictures))
        for number, found in predict_each(self.detector, labels.pictures, batch, on_error, on_progress):
            del unread[number]
            if on_result is not None:
                on_result(found)
            measured = found[labels.is_measured[found.class_id]]
            self.matches.add(measured, labels.truths[number], labels.difficult[number])
            if self._keep_mistakes:
                self.mistakes.add(measured, labels.truths[number], labels.difficult[number])
        for number, path in unread.items():
            self.mistakes.add_unreadable(path, labels.truths[number])
        return self._report()

    def _report(self) -> Report:
        matches = self.matches
        is_measured = self._labels.is_measured
        f1_by_class, f1 = matches.f1_curves()
        ap = self._average_precisions(matches.iou_thresh)
        ap_50_95 = np.mean([self._average_precisions(iou_thresh) for iou_thresh in COCO_IOU_THRESHES], axis=0)
        return {
            "map": float(ap[is_measured].mean()),
            "map_50_95": float(ap_50_95[is_measured].mean()),
            "iou_thresh": matches.iou_thresh,
            "points": self._points,
            "thresh": matches.thresh,
            "detections": matches.detections,
            **matches.counts(),
            **_best_f1(f1),
            "classes": [
                {
                    "class_id": class_id,
                    "name": self._labels.class_names[class_id],
                    "ap": float(ap[class_id]),
                    "ap_50_95": float(ap_50_95[class_id]),
                    **matches.counts(class_id),
                    **_best_f1(f1_by_class[class_id]),
                }
                for class_id in np.flatnonzero(is_measured).tolist()
            ],
        }

    def _average_precisions(self, iou_thresh: float) -> np.ndarray:
        return np.array([curve.average_precision(self._points) for curve in self.matches.curves(iou_thresh)])


def _best_f1(f1: np.ndarray) -> dict[str, float]:
    """Find the threshold with the best F1. Of thresholds that do equally well, the middle one is safest."""
    best = np.flatnonzero(f1 == f1.max())
    return {"best_thresh": float(CONFIDENCES[best[len(best) // 2]]), "best_f1": float(f1.max())}


class ClassifierEvaluation:
    """A classifier and the labels to score it against."""

    def __init__(
        self, source: LabelSource, network: Network, *, names: Names | None, top: int | None
    ) -> None:
        self.classifier = _LeafClassifier(source, network, names, top)
        self._pictures, self._true_classes = source.read_classes(self.classifier.class_names)
        self._top_1_hits = 0
        self._top_k_hits = 0

    def run(
        self,
        batch: int = 1,
        on_error: OnError | None = None,
        on_progress: OnProgress | None = None,
        on_result: Callable[[Classification, int], object] | None = None,
    ) -> Report:
        """Score every picture; one that cannot be read is wrong. `on_result` also gets the true class."""
        for number, best in predict_each(self.classifier, self._pictures, batch, on_error, on_progress):
            true_class = self._true_classes[number]
            if true_class == best.class_id[0]:
                self._top_1_hits += 1
            if true_class in best.class_id:
                self._top_k_hits += 1
            if on_result is not None:
                on_result(best, true_class)
        return self.accuracy(len(self._pictures))

    def accuracy(self, pictures_done: int) -> Report:
        """Return the accuracy so far. It may be asked for during `run`, from `on_progress`."""
        return {
            "top_1": self._top_1_hits / pictures_done,
            "top_k": self._top_k_hits / pictures_done,
            "k": self.classifier.top,
        }


class _LeafClassifier(Classifier):
    """Ranks as `classifier valid` does: of a tree, only the leaves, or the classes that `leaves` lists."""

    def __init__(self, source: LabelSource, network: Network, names: Names | None, top: int | None) -> None:
        data = source.data if isinstance(source, DataFileSource) else None
        if data and names is None:
            names = data.file("labels", "names")
        if data and not top:
            top = data.integer("top")
        fit = network.task.dialect.valid_fit
        super().__init__(network, names=expand_yaml(names, network), top=top or 1, fit=fit)
        source.check_names(self.class_names, names, network)
        if self._tree and data and data.get("leaves"):
            self._ranked = np.isin(self.class_names, read_names(data.file("leaves")))
            if not self._ranked.any():
                raise DarknetError(f"{data.place('leaves')}: none of these leaves is among the labels")
        elif self._tree:
            self._ranked = self._tree.leaves
