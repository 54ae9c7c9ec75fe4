"""The flags -track and -count_line, and the table of totals."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from . import declare
from .console import format_table

if TYPE_CHECKING:
    from ..tasks.tracking import Tracker
    from ..vision.drawing import Line


def _line(text: str) -> "Line":
    if not re.fullmatch(r"(\s*-?\d{1,6}\s*,){4}", f"{text},"):
        raise click.BadParameter(f"'{text}' is not two points in whole pixels, such as 0,300,640,300")
    x1, y1, x2, y2 = map(int, text.split(","))
    if (x1, y1) == (x2, y2):
        raise click.BadParameter(f"the ends of '{text}' are the same point")
    return x1, y1, x2, y2


def _tracker(track: bool, count_line: Sequence["Line"]) -> "Tracker | None":
    from ..tasks.tracking import Tracker

    return Tracker(count_line) if track or count_line else None


tracking_options = declare.gathered(
    "tracker",
    _tracker,
    declare.flag("-track", "Give each object an id that lasts from frame to frame."),
    declare.option(
        "-count_line X1,Y1,X2,Y2",
        _line,
        "Track, and count what crosses this line. Repeatable.",
        multiple=True,
    ),
)


def print_totals(tracker: "Tracker", names: Sequence[str], to_stderr: bool) -> None:
    for line, counts in tracker.totals():
        classes = sorted({class_id for by_class in counts.values() for class_id in by_class})
        rows: list[Sequence[object]] = [["line {},{},{},{}".format(*line), *counts]]
        for class_id in classes:
            rows.append([names[class_id], *(by_class.get(class_id, 0) for by_class in counts.values())])
        rows.append(["total", *(sum(by_class.values()) for by_class in counts.values())])
        click.echo("\n" + format_table(rows, "<>>"), err=to_stderr)
