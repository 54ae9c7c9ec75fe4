"""The charts of a detector's scores: precision by recall, and F1 by threshold.

A chart is plain data. `chart_as_svg` draws it for the report page, which must work without matplotlib.
`save_chart` draws it with matplotlib, for the picture and PDF formats.
"""

import itertools
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from ..errors import DarknetError, import_extra
from ..formats.files import PathLike, atomic_write, refuse_to_replace
from .average_precision import CONFIDENCES, Matches
from .markup import tag
from .scoring import Report

_COLOURS = "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf"
_GREY = "#ddd"
_BLACK = "#000"
_RECALLS = np.linspace(0, 1, 201)
_SVG_SIZE = 440, 280  # the area inside the axes
_PICTURE_SUFFIXES = ".png", ".svg", ".pdf", ".jpg", ".jpeg"


class ChartLine(NamedTuple):
    name: str
    colour: str
    values: np.ndarray
    caption: str = ""  # a longer name, for a picture that has no table beside it

    @property
    def width(self) -> float:
        return 2.5 if self.colour == _BLACK else 1.4


class Chart(NamedTuple):
    """Both axes run from 0 to 1."""

    x_label: str
    y_label: str
    x: np.ndarray
    lines: list[ChartLine]  # all the classes together, and then each labelled class, the commonest first
    marked_x: float | None = None

    @property
    def legend(self) -> list[ChartLine]:
        """The lines that have a colour of their own."""
        return [line for line in self.lines if line.colour != _GREY]


def precision_recall_chart(report: Report, matches: Matches) -> Chart:
    curves = matches.curves()
    lines = [
        ChartLine(
            name=row["name"],
            colour=colour,
            values=curves[row["class_id"]].at(_RECALLS),
            caption="{class_id} {name}: {ap:.1%}".format(**row),
        )
        for row, colour in _labelled_classes(report)
    ]
    mean = sum((line.values for line in lines), np.zeros_like(_RECALLS)) / max(len(lines), 1)
    overall = ChartLine(
        name="all", colour=_BLACK, values=mean, caption=f"mean of {len(lines)} labelled classes"
    )
    return Chart(x_label="recall", y_label="precision", x=_RECALLS, lines=[overall, *lines])


def f1_chart(report: Report, matches: Matches) -> Chart:
    by_class, overall = matches.f1_curves()
    lines = [ChartLine(name="all", colour=_BLACK, values=overall)]
    for row, colour in _labelled_classes(report):
        lines.append(ChartLine(name=row["name"], colour=colour, values=by_class[row["class_id"]]))
    best = report["best_thresh"] if report["best_f1"] else None
    return Chart(x_label="confidence threshold", y_label="F1", x=CONFIDENCES, lines=lines, marked_x=best)


def _labelled_classes(report: Report) -> list[tuple[Report, str]]:
    """Return the rows of the classes that have objects, with their colours. The rarest ones are grey."""
    rows = sorted((row for row in report["classes"] if row["truths"]), key=lambda row: -row["truths"])
    return list(zip(rows, itertools.chain(_COLOURS, itertools.repeat(_GREY)), strict=False))


def chart_as_svg(chart: Chart) -> Element:
    width, height = _SVG_SIZE
    shapes = [
        tag("text", chart.x_label, x=width / 2, y=height + 38, text_anchor="middle"),
        tag("text", chart.y_label, x=-height / 2, y=-36, text_anchor="middle", transform="rotate(-90)"),
    ]
    for tick in np.arange(6) / 5:
        left = tick * width
        top = (1 - tick) * height
        shapes += [
            tag("path", d=f"M{left:g} 0V{height}M0 {top:g}H{width}", stroke="#e8e8e8"),
            tag("text", f"{tick:g}", x=f"{left:g}", y=height + 18, text_anchor="middle"),
            tag("text", f"{tick:g}", x=-7, y=f"{top + 4:g}", text_anchor="end"),
        ]
    if chart.marked_x is not None:
        shapes.append(
            tag("path", d=f"M{chart.marked_x * width:g} 0V{height}", stroke=_BLACK, stroke_dasharray=4)
        )
    for line in reversed(chart.lines):  # The first line is drawn last, so that it lies on top.
        corners = zip(chart.x * width, (1 - line.values) * height, strict=True)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
        title = tag("title", line.name)
        shapes.append(
            tag("polyline", title, points=points, stroke=line.colour, stroke_width=line.width, fill="none")
        )
    view_box = f"-52 -10 {width + 64} {height + 56}"
    return tag("svg", shapes, viewBox=view_box, aria_label=f"{chart.y_label} by {chart.x_label}")


def check_chart_path(path: PathLike) -> None:
    """Raise now whatever would stop `save_chart` after a long run."""
    if Path(path).suffix.lower() not in _PICTURE_SUFFIXES:
        raise DarknetError(f"cannot plot to {path}; end the name in .png, .svg, .pdf or .jpg")
    if not Path(path).parent.is_dir():
        raise DarknetError(f"cannot write {path}: there is no folder {Path(path).parent}")
    import_extra("matplotlib.figure", "plot")
    refuse_to_replace(path)


def save_chart(path: PathLike, chart: Chart, title: str) -> None:
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    handles = []
    for number, line in enumerate(chart.lines):
        handles += axes.plot(chart.x, line.values, color=line.colour, linewidth=line.width, zorder=-number)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, xlim=(0, 1), ylim=(0, 1.02))
    # A name may have dollar signs in it, which matplotlib would take for a formula.
    axes.set_title(title, parse_math=False)
    captions = [line.caption or line.name for line in chart.legend]
    legend = figure.legend(handles[: len(captions)], captions, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=120)
