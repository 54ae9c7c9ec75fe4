import os
from typing import Any

import click

from ..formats.files import refuse_to_replace
from . import declare
from .arguments import Files, Keywords
from .console import load_and_report, print_json
from .detecting import hint_at_alexeyab
from .runner import ValidationRun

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


@declare.command("DATA CFG WEIGHTS")
@declare.option("-thresh", declare.FRACTION, "Confidence for the TP and FP counts.", default=0.25)
@declare.option("-iou_thresh", declare.FRACTION, "Overlap that a match exceeds.", default=0.5)
@declare.option(
    "-points N",
    click.IntRange(0, 100_001),
    "Recall points: COCO 101, VOC 2007 11; 0 for the area.",
    default=0,
)
@declare.letter_box_option
@declare.option("-plot FILE", declare.PATH, "Draw the precision-recall curves (needs matplotlib).")
@declare.json_option
@declare.names_option
@declare.batch_option
@declare.network_options
def command(
    files: Files, plot: str | None, as_json: bool, batch: int, options: Keywords, **settings: Any
) -> None:
    """Measure mean average precision on the labelled pictures that `valid` in DATA lists.

    Examples:
      darknet detector map obj.data obj.cfg obj.weights
      darknet detector map obj.data obj.cfg obj.weights -iou_thresh 0.75 -points 101 -json
      darknet detector map obj.data obj.cfg obj.weights -plot curves.png
    """
    from ..tasks.evaluation import MeanAveragePrecision
    from ..tasks.plots import check_plot, plot_curves

    if settings["points"] == 1:
        raise click.UsageError("-points must be 0, or 2 or more")
    with ValidationRun(files) as run:
        if plot:
            check_plot(plot)
            refuse_to_replace(plot)
        network = load_and_report(run.cfg, run.weights, **options)
        metric = MeanAveragePrecision(run.valid, network, **settings)
        hint_at_alexeyab(network, "`detector map`")
        for number, found in run.results(metric.task, batch):
            metric.add(number, found)
        report = metric.report()
        if as_json:
            print_json(report)
        else:
            print(_text(report))
        if plot:
            plot_curves(plot, report, metric.matches.curves(), os.path.basename(run.weights or run.cfg))


def _text(report: dict[str, Any]) -> str:
    points = report["points"]
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    percents = {f"{key}_percent": 100 * report[key] for key in ("average_iou", "iou_thresh", "map")}
    class_lines = "".join(_CLASS_LINE.format(**row) for row in report["classes"])
    return _TEXT.format(**report, **percents, method=method, class_lines=class_lines)
