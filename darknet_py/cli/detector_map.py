import os
from typing import Any

import click

from ..formats.files import make_folder, refuse_to_replace, write_bytes
from . import declare
from .arguments import Files, Keywords
from .console import load_and_report, log, print_json
from .detecting import agnostic_nms_option, classes_option, hint_at_alexeyab, nms_option, tile_hinter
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
_RANGE_LINE = "\n mean average precision (mAP@0.50:0.95) = {:f}, or {:.2f} % "


@declare.command("DATA CFG WEIGHTS")
@declare.option("-thresh", declare.FRACTION, "Confidence for the TP and FP counts.", default=0.25)
@declare.option("-iou_thresh", declare.FRACTION, "Overlap that a match exceeds.", default=0.5)
@declare.option(
    "-points N",
    click.IntRange(0, 100_001),
    "Recall points: COCO 101, VOC 2007 11; 0 for the area.",
    default=0,
)
@declare.flag("-iou_range", "Also print mAP@.5:.95, the mean over COCO's ten overlaps.")
@nms_option
@agnostic_nms_option
@declare.tile_option
@declare.letter_box_option
@classes_option
@declare.option(
    "-report DIR", declare.PATH, "Write a page of curves, confusions and the worst pictures.", "folder"
)
@declare.option("-plot FILE", declare.PATH, "Draw the precision-recall curves (needs matplotlib).")
@declare.json_option
@declare.names_option
@declare.batch_option
@declare.network_options
def command(
    files: Files,
    iou_range: bool,
    folder: str | None,
    plot: str | None,
    as_json: bool,
    batch: int,
    options: Keywords,
    **settings: Any,
) -> None:
    """Measure mean average precision on the labelled pictures that `valid` in DATA lists.

    Examples:
      darknet detector map obj.data obj.cfg obj.weights
      darknet detector map obj.data obj.cfg obj.weights -iou_thresh 0.75 -points 101 -json
      darknet detector map obj.data obj.cfg obj.weights -report report/
    """
    from ..evaluation.map_report import report_page
    from ..evaluation.mistakes import Mistakes
    from ..evaluation.plots import check_plot, plot_curves
    from ..evaluation.validation import MeanAveragePrecision

    if settings["points"] == 1:
        raise click.UsageError("-points must be 0, or 2 or more")
    with ValidationRun(files) as run:
        if plot:
            check_plot(plot)
            refuse_to_replace(plot)
        if page := folder and os.path.join(folder, "index.html"):
            make_folder(os.path.dirname(page))
            refuse_to_replace(page)
        network = load_and_report(run.cfg, run.weights, **options)
        metric = MeanAveragePrecision(run.valid, network, **settings)
        hint_at_alexeyab(network, "`detector map`")
        run.on_result = tile_hinter(metric.task)
        mistakes = Mistakes(settings["thresh"], settings["iou_thresh"])
        for number, found in run.results(metric.task, batch):
            metric.add(number, found)
            if page:
                mistakes.add(*metric.case(number, found))
        report, title = metric.report(), os.path.basename(run.weights or run.cfg)
        if as_json:
            print_json(report)
        else:
            print(_text(report, iou_range))
        if plot:
            plot_curves(plot, report, metric.matches.curves(), title)
        if page:
            for path, truths in metric.unread():
                mistakes.add_unreadable(path, truths)
            text = report_page(title, report, metric.matches, mistakes)
            write_bytes(page, text.encode(errors="backslashreplace"))
            log.info("report: %s", page)


def _text(report: dict[str, Any], iou_range: bool) -> str:
    points = report["points"]
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    percents = {f"{key}_percent": 100 * report[key] for key in ("average_iou", "iou_thresh", "map")}
    class_lines = "".join(_CLASS_LINE.format(**row) for row in report["classes"])
    text = _TEXT.format(**report, **percents, method=method, class_lines=class_lines)
    if iou_range:
        text += _RANGE_LINE.format(report["map_50_95"], 100 * report["map_50_95"])
    return text
