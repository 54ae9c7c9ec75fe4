import os
from typing import Any

import click

from . import declare
from .arguments import Files, Keywords, refuse_surplus, split_data
from .console import load_and_report, log, print_json
from .detecting import agnostic_nms_option, classes_option, hint_at_alexeyab, make_tile_hint, nms_option
from .runner import CommandRun
from .stage_bars import StageBars

# This is AlexeyAB's text, with the same spaces.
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
@declare.option("-format", declare.LABEL_FORMATS, "Of a folder, use only labels in this format.")
@declare.match_by_option
@declare.split_option
@declare.json_option
@declare.option("-names FILE", declare.PATH, "The model's class names, one a line, in the model's order.")
@declare.batch_option
@declare.network_options
def command(
    files: Files,
    iou_range: bool,
    folder: str | None,
    plot: str | None,
    format: str | None,
    match_by: str | None,
    split: str | None,
    as_json: bool,
    batch: int,
    options: Keywords,
    **settings: Any,
) -> None:
    """Measure mean average precision on labelled pictures.

    DATA is a .data file, whose `valid` pictures are scored, with classes matched by number. Or it is a
    folder or a data.yaml, in any layout that `darknet init` reads. Then its validation split is scored, or
    the whole set if it has none, and its classes are matched to the model's by name. With Darknet's labels,
    a picture that has no label file is scored as having no objects.

    Examples:
      darknet detector map obj.data obj.cfg obj.weights
      darknet detector map obj.data obj.cfg obj.weights -iou_thresh 0.75 -points 101 -json
      darknet detector map obj.data obj.cfg obj.weights -report report/
      darknet detector map cells/data.yaml obj.cfg obj.weights -split test
    """
    from ..evaluation.charts import check_chart_path, precision_recall_chart, save_chart
    from ..evaluation.ground_truth import open_labels
    from ..evaluation.map_report import prepare_page, write_page
    from ..evaluation.scoring import DetectorEvaluation

    if settings["points"] == 1:
        raise click.UsageError("-points must be 0, or 2 or more")
    data, cfg, weights, rest = split_data(files)
    refuse_surplus(rest, f"the pictures come from `valid` in {data}")
    source = open_labels(data, format, match_by, split)
    if plot:
        check_chart_path(plot)
    page = prepare_page(folder) if folder else None
    network = load_and_report(cfg, weights, **options)
    evaluation = DetectorEvaluation(source, network, keep_mistakes=page is not None, **settings)
    hint_at_alexeyab(network, "`detector map`")

    with CommandRun() as run:
        bars = run.enter_context(StageBars(run))
        report = evaluation.run(
            batch, on_error=run.fail, on_progress=bars.update, on_result=make_tile_hint(evaluation.detector)
        )
        if as_json:
            print_json(report)
        else:
            print(_text(report, iou_range))
        model = os.path.basename(weights or cfg)
        if plot:
            title = f"{model}: mAP@{report['iou_thresh']:.2f} = {report['map']:.2%}"
            save_chart(plot, precision_recall_chart(report, evaluation.matches), title)
        if page:
            write_page(page, model, report, evaluation.matches, evaluation.mistakes)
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
