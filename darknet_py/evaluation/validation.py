"""`evaluate`: how well a detector or a classifier does on labelled pictures."""

from collections.abc import Iterable
from typing import Any

from ..errors import Size, checked_call
from ..formats.files import PathLike
from ..importers.names import Names
from ..network import Network, as_network
from ..tasks.pipeline import OnError
from .ground_truth import open_labels
from .scoring import ClassifierEvaluation, DetectorEvaluation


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
    format: str | None = None,
    match_by: str | None = None,
    batch: int = 1,
    on_error: OnError | None = None,
    **network_options: Any,
) -> dict[str, Any]:
    """Return what `detector map -json` prints for a detector, or a classifier's top-1 and top-k accuracy.

    data        a .data file; or a folder or a data.yaml, in any layout that `init` reads; or, for a
                classifier, a folder with a subfolder for each class
    names       the model's class names; by default those of the .data file, or else the model's own
    thresh      the confidence at which a detector's true and false positives are counted
    iou_thresh  the overlap that a match exceeds
    points      recall points: 101 for COCO, 11 for VOC 2007, 0 for the area under the curve
    classes     the names or numbers of a detector's only classes to measure
    top         a classifier's k; by default the .data file's, or 1
    on_error    is called with the error for each unreadable picture, which then counts as missed;
                without it, that error is raised

    Of a folder or a data.yaml, the declared validation split is scored, or else every labelled picture. Its
    classes are matched to the model's by name. `format` and `match_by` are as for `init`.

    `letter_box`, `nms`, `tile` and `agnostic_nms` are as for `Detector`, `batch` as for its `stream`, and the
    rest as for `load_network`.
    """
    source = open_labels(data, format, match_by)
    network = as_network(cfg, weights, network_options)
    if network.task.command == "classify":
        return ClassifierEvaluation(source, network, names=names, top=top).run(batch, on_error)
    evaluation = DetectorEvaluation(
        source,
        network,
        names=names,
        classes=classes,
        thresh=thresh,
        iou_thresh=iou_thresh,
        points=points,
        letter_box=letter_box,
        nms=nms,
        tile=tile,
        agnostic_nms=agnostic_nms,
    )
    return evaluation.run(batch, on_error)
