import os
from typing import Any

import click

from ..formats.files import refuse_to_replace
from .console import load_and_report
from .detecting import hint_at_alexeyab
from .options import (
    FRACTION,
    PATH,
    batch_option,
    files_argument,
    letter_box_option,
    names_option,
    network_options,
)
from .runner import ValidationRun
from .tables import json_option, print_json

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
@letter_box_option
@click.option("-plot", type=PATH, metavar="FILE", help="Draw the precision-recall curves (needs matplotlib).")
@json_option
@names_option
@batch_option
@network_options
def command(
    files: tuple[str, ...],
    plot: str | None,
    as_json: bool,
    batch: int,
    options: dict[str, Any],
    **settings: Any,
) -> None:
    """Measure mean average precision on the labelled pictures that `valid` in DATA lists."""
    from ..tasks.evaluation import MeanAveragePrecision
    from ..tasks.plots import check_plot, plot_curves

    if settings["points"] == 1:
        raise click.UsageError("-points must be 0, or 2 or more")
    with ValidationRun(files) as run:
        if plot:
            check_plot(plot)
            refuse_to_replace(plot, *files, *run.valid.files, *run.valid.pictures)
        network = load_and_report(run.cfg, run.weights, **options)
        metric = MeanAveragePrecision(run.valid, network, **settings)
        hint_at_alexeyab(network, "`detector map`")
        for number, found in run.results(metric.task, batch):
            if found is not None:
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
