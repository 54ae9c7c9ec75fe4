"""The page that `detector map -report` writes: one file, with no script and nothing to fetch."""

import base64
import os
from collections.abc import Iterator
from xml.etree.ElementTree import Element, tostring

import cv2
import numpy as np

from ..errors import DarknetError
from ..formats.files import make_folder, refuse_to_replace, wrap_os_errors, write_bytes
from ..vision.boxes import corners
from ..vision.pictures import as_picture, encode
from ..vision.resize import scaled_to_fit
from .average_precision import Matches
from .charts import chart_as_svg, f1_chart, precision_recall_chart
from .map_tables import class_table, confusion_matrix, format_best_threshold, pair_table, with_curve_counts
from .markup import tag
from .mistakes import Mistakes, ScoredPicture
from .scoring import MAP_THRESH, Report

_THUMBNAIL = 640, 640
_MOST_DRAWN = 300  # boxes of each kind in a picture
# Every version has written these, so they tell an earlier report from another page.
_PAGE_START = b'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
_PAGE_HEADINGS = b"<dt>mAP@.5:.95</dt>", b"<h2>Confusion matrix</h2>", b"<h2>Worst pictures</h2>"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1, figcaption, li { overflow-wrap: anywhere } h2 { margin: 1.6em 0 .3em } p { margin: .3em 0 .8em }
dl, ul { display: flex; flex-wrap: wrap; gap: .3em 2.4em; padding: 0; list-style: none }
dt { color: #666 } dd { margin: 0; font-size: 1.7em; font-weight: 600 }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1.4em }
figure { margin: 0 } svg { display: block; width: 100%; max-height: 80vh; font-size: 13px }
.scrolling { overflow: auto; max-height: 85vh; width: fit-content; max-width: 100% }
table { border-spacing: 0; font-variant-numeric: tabular-nums }
td, th { padding: .25em .6em; text-align: right; border-bottom: 1px solid #e4e4e4 }
td, th { background: linear-gradient(var(--shade, #fff) 0 0) #fff }
th { max-width: min(16em, 30vw); overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
th:first-child, #pairs tr > :nth-child(2) { text-align: left }
#classes thead th { white-space: normal; vertical-align: bottom }
:is(#classes, #pairs) tbody th, #pairs td { white-space: normal; overflow-wrap: anywhere; min-width: 7em }
thead { position: sticky; top: 0; z-index: 2 } th:first-child { position: sticky; left: 0; z-index: 1 }
:is(#classes, #matrix) tbody tr:last-child { position: sticky; bottom: 0; z-index: 2; font-weight: 600 }
:is(#classes, #matrix) tbody tr:last-child > * { border-top: 1px solid #888 }
#matrix td { text-align: center; padding: .25em .4em; min-width: 1.6em; border-left: 1px solid #e4e4e4 }
#matrix thead th + th { writing-mode: vertical-rl; max-height: min(12em, 25vh); padding: .5em .3em }
#matrix tr > :last-child { position: sticky; right: 0; border-left: 1px solid #888 }
@media print { .scrolling { max-height: none } }
.true { color: #0a8a3c } .false { color: #e01b24 } .missed { color: #1560e8 }
g rect { fill: none; stroke: currentColor; stroke-width: 2.5; pointer-events: all }
.true rect { stroke-width: 1 } .missed rect { stroke-dasharray: 7 4 }
g text { fill: currentColor; stroke: #fff; stroke-width: 3; paint-order: stroke; font-weight: 600 }
"""


def prepare_page(folder: str) -> str:
    """Make the folder and check that the page can be written, before a long run. Return the page's path."""
    page = os.path.join(folder, "index.html")
    make_folder(os.path.dirname(page))
    refuse_to_replace(page)
    if os.path.isfile(page) and not _is_report(page):
        raise DarknetError(
            f"{page} exists, and is not a report of `detector map`; give -report another folder"
        )
    return page


def _is_report(path: str) -> bool:
    with wrap_os_errors(path), open(path, "rb") as file:
        if file.read(len(_PAGE_START)) != _PAGE_START:
            return False
        html = file.read()
    return all(heading in html for heading in _PAGE_HEADINGS)


def write_page(path: str, title: str, report: Report, matches: Matches, mistakes: Mistakes) -> None:
    html = tostring(_page(title, report, matches, mistakes), encoding="unicode", method="html")
    write_bytes(path, f"<!doctype html>\n{html}".encode(errors="backslashreplace"))


def _page(title: str, printed: Report, matches: Matches, mistakes: Mistakes) -> Element:
    report = with_curve_counts(printed, matches)
    at_thresh = f"at a confidence above {max(report['thresh'], MAP_THRESH):g}"
    source = "which -thresh sets" if report["thresh"] >= MAP_THRESH else "since no weaker detection is kept"
    body = [
        tag("h1", title),
        tag(
            "p",
            f"{_count(mistakes.pictures, 'picture')}, with {_count(report['truths'], 'labelled object')}.",
        ),
        *_unreadable_pictures(mistakes),
        _summary(report),
        tag("h2", "Curves"),
        *_curves(report, matches),
        tag("h2", "Classes"),
        tag("p", f"The counts, precision, recall and F1 are {at_thresh}, {source}."),
        *_note_on_counts(report, printed),
        class_table(report),
        tag("h2", "Confused pairs"),
        tag("p", f"Objects that were found as another class, {at_thresh}. Each is also missed and false."),
        pair_table(report, mistakes),
        tag("h2", "Confusion matrix"),
        tag("p", f"A row is what was labelled, and a column what was found, {at_thresh}."),
        *confusion_matrix(report, mistakes),
        tag("h2", "Worst pictures"),
        *_worst_pictures(mistakes),
    ]
    viewport = tag("meta", name="viewport", content="width=device-width")
    head = tag("head", tag("meta", charset="utf-8"), viewport, tag("title", title), tag("style", _STYLE))
    return tag("html", head, tag("body", body), lang="en")


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _unreadable_pictures(mistakes: Mistakes) -> list[Element]:
    if not mistakes.unreadable:
        return []
    pictures = (
        tag("li", tag("bdi", path), f": {len(truths.boxes)} missed") for path, truths in mistakes.unreadable
    )
    return [
        tag("p", "These pictures could not be read, so their objects count as missed:", class_="false"),
        tag("ol", pictures, id="unreadable", class_="scrolling"),
    ]


def _note_on_counts(report: Report, printed: Report) -> list[Element]:
    """Return a note if the command has printed other counts than the page shows."""
    if report["classes"] == printed["classes"]:
        return []
    note = (
        "The command prints other counts, as the C program does: TP = {tp}, FP = {fp}, FN = {fn} and "
        "F1 = {f1:.2f}. There an object goes to the first box in Darknet's list, even one below the "
        "threshold, and a box on a difficult object is false. On this page, as in mAP, an object goes to its "
        "most confident box."
    )
    return [tag("p", note.format(**printed), id="difference")]


def _summary(report: Report) -> Element:
    thresh, f1 = format_best_threshold(report)
    figures = {
        f"mAP@{report['iou_thresh']:g}": f"{report['map']:.2%}",
        "mAP@.5:.95": f"{report['map_50_95']:.2%}",
        "Best threshold": thresh,
        "F1 there": f1,
    }
    return tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items()))


def _curves(report: Report, matches: Matches) -> list[Element]:
    charts = [precision_recall_chart(report, matches), f1_chart(report, matches)]
    legend = [
        tag("li", tag("b", "━ ", style=f"color: {line.colour}"), tag("bdi", line.name))
        for line in charts[0].legend
    ]
    return [tag("div", map(chart_as_svg, charts), class_="grid"), tag("ul", legend)]


def _worst_pictures(mistakes: Mistakes) -> list[Element]:
    if not mistakes.worst:
        pictures = "picture that could be read" if mistakes.unreadable else "picture"
        return [tag("p", f"No {pictures} has a mistake.")]
    kinds = {"missed": "┅ missed", "false": "━ false", "true": "─ found"}
    legend = tag("ul", (tag("li", words, class_=kind) for kind, words in kinds.items()))
    advice = tag("p", "A confident false box is often an object that nobody labelled.")
    return [advice, legend, tag("div", map(_figure, mistakes.worst), class_="grid")]


def _figure(scored: ScoredPicture) -> Element:
    picture = as_picture(str(scored.found.path))
    width, height = scaled_to_fit(picture, _THUMBNAIL)
    thumbnail = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    jpeg = base64.b64encode(encode(thumbnail, ".jpg")).decode()
    shapes = [tag("image", href=f"data:image/jpeg;base64,{jpeg}", width=width, height=height)]
    for kind, label, box in _boxes_to_draw(scored):
        left, top, right, bottom = (corners(box).clip(0, 1) * (width, height, width, height)).round().tolist()
        outline = tag("rect", tag("title", label), x=left, y=top, width=right - left, height=bottom - top)
        group = tag("g", outline, class_=kind)
        if kind != "true":
            group.append(tag("text", label, x=left + 4, y=top + 15))
        shapes.append(group)
    counts = f": {len(scored.missed.boxes)} missed, {np.count_nonzero(~scored.is_true)} false"
    caption = tag("figcaption", tag("bdi", scored.found.path), counts)
    return tag("figure", tag("svg", shapes, viewBox=f"0 0 {width} {height}"), caption)


def _boxes_to_draw(scored: ScoredPicture) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each box's kind, label and place. The mistakes come last, so that they lie on top."""
    for kind, found in (("true", scored.found[scored.is_true]), ("false", scored.found[~scored.is_true])):
        for name, confidence, box in zip(
            found.names[:_MOST_DRAWN], found.confidence, found.xywhn, strict=False
        ):
            yield kind, f"{name} {confidence:.0%}", box
    for class_id, box in zip(scored.missed.class_id[:_MOST_DRAWN], scored.missed.boxes, strict=False):
        yield "missed", scored.found.class_names[class_id], box
