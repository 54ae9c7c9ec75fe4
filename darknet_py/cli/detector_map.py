import os
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats.files import refuse_to_replace
from ..tasks.names import names_file_of
from .console import load_and_report, log
from .detecting import names_option
from .measuring import ValidSet, batch_option
from .options import FRACTION, PATH, files_argument, network_options
from .tables import json_option, print_json

if TYPE_CHECKING:
    from ..tasks.detector import Detector
    from ..tasks.evaluation import Counts, Curve, Evaluation

# AlexeyAB's, to the space.
_CLASS_LINE = "class_id = {class_id}, name = {name}, ap = {ap:.2%}   \t (TP = {tp}, FP = {fp}) \n"
_TEXT = (
    "\n detections_count = {detections}, unique_truth_count = {truths}  \n\n"
    "{class_lines}\n"
    " for conf_thresh = {thresh:.2f}, precision = {precision:.2f}, recall = {recall:.2f},"
    " F1-score = {f1:.2f} \n"
    " for conf_thresh = {thresh:.2f}, TP = {tp}, FP = {fp}, FN = {fn},"
    " average IoU = {average_iou_percent:.2f} % \n\n"
    " IoU threshold = {iou_thresh_percent:2.0f} %, used {method} \n"
    " mean average precision (mAP@{iou_thresh:.2f}) = {map:f}, or {map_percent:.2f} % "
)


@click.command(
    epilog="""\b
Examples:
  darknet detector map obj.data obj.cfg obj.weights
  darknet detector map obj.data obj.cfg obj.weights -iou_thresh 0.75 -points 101 -json
  darknet detector map obj.data obj.cfg obj.weights -plot curves.png
"""
)
@files_argument("DATA CFG WEIGHTS")
@click.option(
    "-thresh", type=FRACTION, default=0.25, help="Confidence for the TP and FP counts.  [default: 0.25]"
)
@click.option("-iou_thresh", type=FRACTION, default=0.5, help="Overlap that a match exceeds.  [default: 0.5]")
@click.option(
    "-points",
    type=click.IntRange(0, 100_001),
    default=0,
    metavar="N",
    help="Recall points: 101 for COCO, 11 for VOC 2007, 0 for the area under the curve.  [default: 0]",
)
@click.option("-letter_box", is_flag=True, help="Pad pictures to the network's shape; do not stretch them.")
@click.option("-plot", type=PATH, metavar="FILE", help="Draw the precision-recall curves (needs matplotlib).")
@json_option
@names_option
@batch_option
@network_options
def command(
    files: tuple[str, ...],
    *,
    thresh: float,
    iou_thresh: float,
    points: int,
    letter_box: bool,
    plot: str | None,
    as_json: bool,
    names: str | None,
    batch: int,
    options: dict[str, Any],
) -> None:
    """Measure mean average precision on the labelled pictures that `valid` in DATA lists."""
    from ..network import model_of
    from ..tasks.detector import Detector
    from ..tasks.evaluation import MAP_NMS, MAP_THRESH, Evaluation
    from ..tasks.plots import check_plot

    if points == 1:
        raise click.UsageError("-points must be 0, or 2 or more")
    valid = ValidSet(files)
    if plot:
        check_plot(plot)
        refuse_to_replace(plot, *valid.inputs, *valid.pictures)
    detector = Detector(
        load_and_report(valid.cfg, valid.weights, **options),
        names=names or names_file_of(valid.data.path),
        thresh=MAP_THRESH,
        nms=MAP_NMS,
        hier=0,
        letter_box=letter_box or None,
    )
    if model_of(detector.network).dialect_inferred and detector.network.dialect == "pjreddie":
        log.info(
            "hint: `detector map` is from AlexeyAB's program; for its numbers too, add -dialect alexeyab"
        )

    evaluation = Evaluation(len(detector.class_names), iou_thresh, thresh)
    _evaluate(evaluation, detector, valid, batch)
    curves = evaluation.curves()
    report = _report(evaluation, curves, detector.class_names, points)
    if as_json:
        print_json(report)
    else:
        print(_text(report))
    if plot:
        _plot(plot, report, curves, os.path.basename(valid.weights or valid.cfg))
    valid.exit_if_any_failed()


def _evaluate(evaluation: "Evaluation", detector: "Detector", valid: ValidSet, batch: int) -> None:
    from ..formats.labels import NO_TRUTHS
    from ..tasks.evaluation import truths_of

    truths = truths_of(valid.pictures, evaluation.classes)
    difficult = [NO_TRUTHS] * len(truths)
    if valid.data.get("difficult"):
        difficult = truths_of(valid.data.pictures("difficult"), evaluation.classes, required=False)
        if len(difficult) != len(truths):
            raise DarknetError(
                f"{valid.data.place('difficult')}: this list has {len(difficult)} lines, "
                f"but needs one for each of the {len(truths)} pictures in `valid`"
            )
    for number, listing in enumerate(valid.run(detector, detector._listings, batch)):
        if listing is None:
            evaluation.add_missed(truths[number])
        else:
            evaluation.add(listing.boxes, listing.scores, truths[number], difficult[number])


def _report(
    evaluation: "Evaluation", curves: list["Curve"], names: tuple[str, ...], points: int
) -> dict[str, Any]:
    def fields(counts: "Counts") -> dict[str, float]:
        keys = "truths", "tp", "fp", "fn", "precision", "recall", "f1", "average_iou"
        return {key: getattr(counts, key) for key in keys}

    precisions = [curve.average_precision(points) for curve in curves]
    return {
        "map": sum(precisions) / len(precisions),
        "iou_thresh": evaluation.iou_thresh,
        "points": points,
        "thresh": evaluation.thresh,
        "detections": evaluation.detections,
        **fields(evaluation.counts()),
        "classes": [
            {"class_id": class_id, "name": name, "ap": precisions[class_id]}
            | fields(evaluation.counts(class_id))
            for class_id, name in enumerate(names)
        ],
    }


def _text(report: dict[str, Any]) -> str:
    points = report["points"]
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    percents = {f"{key}_percent": 100 * report[key] for key in ("average_iou", "iou_thresh", "map")}
    class_lines = "".join(_CLASS_LINE.format(**row) for row in report["classes"])
    return _TEXT.format(**report, **percents, method=method, class_lines=class_lines)


def _plot(path: str, report: dict[str, Any], curves: list["Curve"], model: str) -> None:
    from ..tasks.plots import plot_curves

    commonest = sorted((row for row in report["classes"] if row["truths"]), key=lambda row: -row["truths"])
    labelled = {"{class_id} {name}: {ap:.1%}".format(**row): curves[row["class_id"]] for row in commonest}
    plot_curves(path, labelled, "{0}: mAP@{iou_thresh:.2f} = {map:.2%}".format(model, **report))
