"""The page that `detector map -report` writes: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..vision.boxes import corners
from ..vision.pictures import as_picture, encode
from ..vision.resize import scaled_to_fit
from .average_precision import CONFIDENCES, Matches
from .map_tables import Report, best_threshold, class_table, matrix, pair_table, recounted
from .markup import Markup, tag
from .mistakes import Case, Mistakes
from .validation import MAP_THRESH

_COLOURS = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #bcbd22 #17becf".split()  # noqa: SIM905
_PLOT = 440, 280  # the area inside a chart's axes
_THUMBNAIL = 640, 640
_MOST_DRAWN = 300  # boxes of each kind in a picture
_STYLE = Markup("""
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
""")


class _Line(NamedTuple):
    name: str
    colour: str
    values: np.ndarray


def report_page(title: str, printed: Report, matches: Matches, mistakes: Mistakes) -> str:
    report = recounted(printed, matches)
    at_thresh = f"at a confidence above {max(report['thresh'], MAP_THRESH):g}"
    source = "which -thresh sets" if report["thresh"] >= MAP_THRESH else "since no weaker detection is kept"
    body = [
        tag("h1", title),
        tag(
            "p",
            f"{_count(mistakes.pictures, 'picture')}, with {_count(report['truths'], 'labelled object')}.",
        ),
        _unreadable(mistakes),
        _summary(report),
        tag("h2", "Curves"),
        _curves(report, matches),
        tag("h2", "Classes"),
        tag("p", f"The counts, precision, recall and F1 are {at_thresh}, {source}."),
        _difference(report, printed),
        class_table(report),
        tag("h2", "Confused pairs"),
        tag("p", f"Objects that were found as another class, {at_thresh}. Each is also missed and false."),
        pair_table(report, mistakes),
        tag("h2", "Confusion matrix"),
        tag("p", f"A row is what was labelled, and a column what was found, {at_thresh}."),
        matrix(report, mistakes),
        tag("h2", "Worst pictures"),
        _worst(mistakes),
    ]
    viewport = tag("meta", name="viewport", content="width=device-width")
    head = tag("head", tag("meta", charset="utf-8"), viewport, tag("title", title), tag("style", _STYLE))
    return "<!doctype html>\n" + tag("html", head, tag("body", body), lang="en")


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _unreadable(mistakes: Mistakes) -> list[Markup]:
    if not mistakes.unreadable:
        return []
    pictures = (
        tag("li", tag("bdi", path), f": {len(truths.boxes)} missed") for path, truths in mistakes.unreadable
    )
    return [
        tag("p", "These pictures could not be read, so their objects count as missed:", class_="false"),
        tag("ol", pictures, id="unreadable", class_="scrolling"),
    ]


def _difference(report: Report, printed: Report) -> list[Markup]:
    """A note, if the command has printed other counts than the page shows."""
    if report["classes"] == printed["classes"]:
        return []
    note = (
        "The command prints other counts, as the C program does: TP = {tp}, FP = {fp}, FN = {fn} and "
        "F1 = {f1:.2f}. There an object goes to the first box in Darknet's list, even one below the "
        "threshold, and a box on a difficult object is false. On this page, as in mAP, an object goes to its "
        "most confident box."
    )
    return [tag("p", note.format(**printed), id="difference")]


def _summary(report: Report) -> Markup:
    thresh, f1 = best_threshold(report)
    figures = {
        f"mAP@{report['iou_thresh']:g}": f"{report['map']:.2%}",
        "mAP@.5:.95": f"{report['map_50_95']:.2%}",
        "Best threshold": thresh,
        "F1 there": f1,
    }
    return tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items()))


def _curves(report: Report, matches: Matches) -> list[Markup]:
    """The commonest classes get a colour and a name."""
    rows = sorted((row for row in report["classes"] if row["truths"]), key=lambda row: -row["truths"])
    curves, (f1_by_class, f1), recalls = matches.curves(), matches.f1_curves(), np.linspace(0, 1, 201)
    colours = [*_COLOURS, *["#ddd"] * len(rows)]
    precisions, scores = [], []
    for row, colour in zip(rows, colours, strict=False):
        precisions.append(_Line(row["name"], colour, curves[row["class_id"]].at(recalls)))
        scores.append(_Line(row["name"], colour, f1_by_class[row["class_id"]]))
    mean = sum((line.values for line in precisions), 0 * recalls) / max(len(rows), 1)
    best = report["best_thresh"] if report["best_f1"] else None
    charts = [
        _chart("recall", "precision", recalls, _Line("all", "#000", mean), precisions),
        _chart("confidence threshold", "F1", CONFIDENCES, _Line("all", "#000", f1), scores, best),
    ]
    named = [("all", "#000"), *(line[:2] for line in scores[: len(_COLOURS)])]
    legend = (tag("li", tag("b", "━ ", style=f"color: {colour}"), tag("bdi", name)) for name, colour in named)
    return [tag("div", charts, class_="grid"), tag("ul", legend)]


def _chart(
    across: str, up: str, x: np.ndarray, whole: _Line, parts: Sequence[_Line], mark: float | None = None
) -> Markup:
    """Both axes run from 0 to 1."""
    width, height = _PLOT
    shapes = [
        tag("text", across, x=width / 2, y=height + 38, text_anchor="middle"),
        tag("text", up, x=-height / 2, y=-36, text_anchor="middle", transform="rotate(-90)"),
    ]
    for tick in np.arange(6) / 5:
        left, top = tick * width, (1 - tick) * height
        shapes += [
            tag("path", d=f"M{left:g} 0V{height}M0 {top:g}H{width}", stroke="#e8e8e8"),
            tag("text", f"{tick:g}", x=f"{left:g}", y=height + 18, text_anchor="middle"),
            tag("text", f"{tick:g}", x=-7, y=f"{top + 4:g}", text_anchor="end"),
        ]
    if mark is not None:
        shapes.append(tag("path", d=f"M{mark * width:g} 0V{height}", stroke="#000", stroke_dasharray=4))
    for line in [*parts[::-1], whole]:
        points = " ".join(
            f"{a:.1f},{b:.1f}" for a, b in zip(x * width, (1 - line.values) * height, strict=True)
        )
        pen = {"stroke": line.colour, "stroke_width": 2.5 if line is whole else 1.4, "fill": "none"}
        shapes.append(tag("polyline", tag("title", line.name), points=points, **pen))
    return tag("svg", shapes, viewBox=f"-52 -10 {width + 64} {height + 56}", aria_label=f"{up} by {across}")


def _worst(mistakes: Mistakes) -> list[Markup]:
    if not mistakes.worst:
        pictures = "picture that could be read" if mistakes.unreadable else "picture"
        return [tag("p", f"No {pictures} has a mistake.")]
    kinds = {"missed": "┅ missed", "false": "━ false", "true": "─ found"}
    legend = tag("ul", (tag("li", words, class_=kind) for kind, words in kinds.items()))
    advice = tag("p", "A confident false box is often an object that nobody labelled.")
    return [advice, legend, tag("div", map(_figure, mistakes.worst), class_="grid")]


def _figure(case: Case) -> Markup:
    picture = as_picture(str(case.found.path))
    width, height = size = scaled_to_fit(picture, _THUMBNAIL)
    jpeg = base64.b64encode(encode(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), ".jpg")).decode()
    shapes = [tag("image", href=f"data:image/jpeg;base64,{jpeg}", width=width, height=height)]
    for kind, label, box in _marks(case):
        left, top, right, bottom = (corners(box).clip(0, 1) * (size * 2)).round().tolist()
        outline = tag("rect", tag("title", label), x=left, y=top, width=right - left, height=bottom - top)
        words = tag("text", label, x=left + 4, y=top + 15) if kind != "true" else ""
        shapes.append(tag("g", outline, words, class_=kind))
    counts = f": {len(case.missed.boxes)} missed, {(~case.is_true).sum()} false"
    caption = tag("figcaption", tag("bdi", case.found.path), counts)
    return tag("figure", tag("svg", shapes, viewBox=f"0 0 {width} {height}"), caption)


def _marks(case: Case) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each box's kind and label, with the mistakes last, so that they lie on top."""
    for kind, found in (("true", case.found[case.is_true]), ("false", case.found[~case.is_true])):
        for name, confidence, box in zip(
            found.names[:_MOST_DRAWN], found.confidence, found.xywhn, strict=False
        ):
            yield kind, f"{name} {confidence:.0%}", box
    for class_id, box in zip(case.missed.class_id[:_MOST_DRAWN], case.missed.boxes, strict=False):
        yield "missed", case.found.class_names[class_id], box
