"""The page that `detector map -report` writes: one file, with no script and nothing to fetch."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..tasks.average_precision import CONFIDENCES, Matches
from ..vision.boxes import corners
from ..vision.pictures import as_picture, encode
from ..vision.resize import scaled_to_fit
from .markup import Markup, tag
from .mistakes import NOTHING, Case, Mistakes

Report = dict[str, Any]  # as `evaluate` gives it

_COLOURS = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #bcbd22 #17becf".split()  # noqa: SIM905
_PLOT = 440, 280  # the area inside a chart's axes
_THUMBNAIL = 640, 640
_MOST_CONFUSED = 30  # classes in the matrix
_MOST_DRAWN = 300  # boxes of each kind in a picture
_STYLE = Markup("""
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1, figcaption, li { overflow-wrap: anywhere } h2 { margin: 1.6em 0 .3em } p { margin: .3em 0 .8em }
dl, ul { display: flex; flex-wrap: wrap; gap: .3em 2.4em; padding: 0; list-style: none }
dt { color: #666 } dd { margin: 0; font-size: 1.7em; font-weight: 600 }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1.4em }
figure { margin: 0 } svg { display: block; width: 100%; max-height: 80vh; font-size: 13px }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .25em .7em; text-align: right; border-bottom: 1px solid #e4e4e4 }
th { max-width: 16em; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
th:first-child { text-align: left }
.matrix td { text-align: center; padding: .25em .4em; min-width: 1.6em; border: 1px solid #e4e4e4 }
.matrix thead th + th { writing-mode: vertical-rl; max-height: 12em; padding: .5em .3em }
.true { color: #0a8a3c } .false { color: #e01b24 } .missed { color: #1560e8 }
g rect { fill: none; stroke: currentColor; stroke-width: 2.5; pointer-events: all }
.true rect { stroke-width: 1 } .missed rect { stroke-dasharray: 7 4 }
g text { fill: currentColor; stroke: #fff; stroke-width: 3; paint-order: stroke; font-weight: 600 }
""")


class _Line(NamedTuple):
    name: str
    colour: str
    values: np.ndarray


def report_page(title: str, report: Report, matches: Matches, mistakes: Mistakes) -> str:
    at_thresh = f"At a confidence above {report['thresh']:g}, which -thresh sets."
    body = [
        tag("h1", title),
        tag("p", f"{mistakes.pictures} pictures, with {report['truths']} labelled objects."),
        _summary(report),
        tag("h2", "Curves"),
        _curves(report, matches),
        tag("h2", "Classes"),
        tag("p", f"The counts, precision and recall are at a confidence above {report['thresh']:g}."),
        tag("div", _class_table(report), class_="wide"),
        tag("h2", "Confusion matrix"),
        tag("p", f"{at_thresh} A row is what was labelled, and a column what was found."),
        _matrix(report, mistakes.confusion),
        tag("h2", "Worst pictures"),
        _worst(mistakes.worst),
    ]
    viewport = tag("meta", name="viewport", content="width=device-width")
    head = tag("head", tag("meta", charset="utf-8"), viewport, tag("title", title), tag("style", _STYLE))
    return "<!doctype html>\n" + tag("html", head, tag("body", body), lang="en")


def _summary(report: Report) -> Markup:
    figures = {
        f"mAP@{report['iou_thresh']:g}": f"{report['map']:.2%}",
        "mAP@.5:.95": f"{report['map_50_95']:.2%}",
        "Best threshold": f"{report['best_thresh']:.2f}",
        "F1 there": f"{report['best_f1']:.3f}",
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
    charts = [
        _chart("recall", "precision", recalls, _Line("all", "#000", mean), precisions),
        _chart(
            "confidence threshold", "F1", CONFIDENCES, _Line("all", "#000", f1), scores, report["best_thresh"]
        ),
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


def _class_table(report: Report) -> Markup:
    columns = {
        "Objects": "{truths}",
        f"AP@{report['iou_thresh']:g}": "{ap:.1%}",
        "AP@.5:.95": "{ap_50_95:.1%}",
        "Found": "{tp}",
        "False": "{fp}",
        "Missed": "{fn}",
        "Precision": "{precision:.2f}",
        "Recall": "{recall:.2f}",
        "Best threshold": "{best_thresh:.2f}",
        "F1 there": "{best_f1:.2f}",
    }
    rows = [
        (row["name"], [tag("td", cell.format(**row)) for cell in columns.values()])
        for row in report["classes"]
    ]
    return _table(["Class", *columns], rows)


def _matrix(report: Report, confusion: Counter[tuple[int, int]]) -> list[Markup]:
    """A cell is the darker, the more of its row it holds."""
    names = {row["class_id"]: row["name"] for row in report["classes"]} | {NOTHING: "(nothing)"}
    totals: Counter[int] = Counter()
    errors: Counter[int] = Counter()
    for (true, found), count in confusion.items():
        totals[true] += count
        errors.update(dict.fromkeys({true, found} - {NOTHING}, count * (true != found)))
    shown = [*sorted(class_id for class_id, _ in errors.most_common(_MOST_CONFUSED)), NOTHING]

    def cell(true: int, found: int) -> Markup:
        count, colour = confusion[true, found], "10 138 60" if true == found else "224 27 36"
        shade = f"background: rgb({colour} / {0.1 + 0.5 * count / totals[true]:.2f})" if count else ""
        return tag("td", count or "", style=shade, title=f"{names[true]} found as {names[found]}")

    rows = [(names[true], [cell(true, found) for found in shown]) for true in shown]
    note = [tag("p", f"These are the {_MOST_CONFUSED} classes with the most mistakes.")]
    table = _table(["", *map(names.__getitem__, shown)], rows)
    return [*note * (len(errors) > _MOST_CONFUSED), tag("div", table, class_="wide matrix")]


def _table(headings: Sequence[str], rows: Sequence[tuple[str, list[Markup]]]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    return tag("table", head, tag("tbody", (tag("tr", tag("th", name), cells) for name, cells in rows)))


def _worst(cases: Sequence[Case]) -> list[Markup]:
    if not cases:
        return [tag("p", "No picture has a mistake.")]
    kinds = {"missed": "┅ missed", "false": "━ false", "true": "─ found"}
    legend = tag("ul", (tag("li", words, class_=kind) for kind, words in kinds.items()))
    advice = tag("p", "A confident false box is often an object that nobody labelled.")
    return [advice, legend, tag("div", map(_figure, cases), class_="grid")]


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
