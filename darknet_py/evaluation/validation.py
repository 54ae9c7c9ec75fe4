"""`evaluate`: how well a detector or a classifier does on labelled pictures."""

import logging
from collections.abc import Iterable
from typing import Any

from ..errors import DarknetError, Size, checked_call
from ..formats.files import PathLike
from ..importers.names import Names
from ..network import Network, as_network
from ..tasks.pipeline import OnError
from .ground_truth import open_labels
from .scoring import ClassifierEvaluation, DetectorEvaluation

log = logging.getLogger(__name__)

_THRESH = 0.25
_IOU_THRESH = 0.5


@checked_call
def evaluate(
    data: PathLike,
    cfg: PathLike | Network,
    weights: PathLike | None = None,
    names: Names | None = None,
    *,
    thresh: float = _THRESH,
    iou_thresh: float = _IOU_THRESH,
    points: int = 0,
    letter_box: bool | None = None,
    nms: float | None = None,
    classes: Iterable[str | int] | None = None,
    tile: bool | Size = False,
    agnostic_nms: bool = False,
    top: int | None = None,
    format: str | None = None,
    match_by: str | None = None,
    split: str | None = None,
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
    split       the split of a folder or a data.yaml to score: train, val, test or trainval
    on_error    is called with the error for each unreadable picture, which then counts as missed;
                without it, that error is raised

    Of a folder or a data.yaml, the validation split is scored by default, or else the whole set. Its classes
    are matched to the model's by name, and those of a .data file by number. `format` and `match_by` are as
    for `init`.

    `letter_box`, `nms`, `tile` and `agnostic_nms` are as for `Detector`, `batch` as for its `stream`, and the
    rest as for `load_network`.
    """
    source = open_labels(data, format, match_by, split, pin=True)
    network = as_network(cfg, weights, network_options)
    if network.task.command == "classify":
        if format or match_by:
            raise DarknetError(
                "format and match_by are for a detector's labels; leave them out for a classifier"
            )
        is_given = {
            "thresh": thresh != _THRESH,
            "iou_thresh": iou_thresh != _IOU_THRESH,
            "points": points != 0,
            "letter_box": letter_box is not None,
            "nms": nms is not None,
            "classes": classes is not None,
            "tile": tile is not False,
            "agnostic_nms": agnostic_nms,
        }
        if ignored := [name for name in is_given if is_given[name]]:
            log.warning(
                "these settings are for a detector, so a classifier ignores them: %s", ", ".join(ignored)
            )
        return ClassifierEvaluation(source, network, names=names, top=top).run(batch, on_error)
    if top is not None:
        log.warning("top is for a classifier, so a detector ignores it")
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
