"""What each format's reader gives: a picture's labels as their file has them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

FORMATS = {"darknet": "Darknet", "voc": "VOC", "coco": "COCO", "labelme": "LabelMe", "cvat": "CVAT"}
UNREAD = "unread"  # This stands for any format that is recognised, but cannot be read.

PictureSize = tuple[float, float]  # the picture's width and height, in the units of its boxes
FRACTIONS: PictureSize = 1, 1
UNSTATED: PictureSize = 0, 0

_CLOSING_GAP = 0.25  # The ends of a closed outline may be this share of its size apart.


class Box(NamedTuple):
    place: str  # for messages
    label: str | int  # a class's name, or its number
    edges: Sequence[float]  # left, top, right and bottom
    is_difficult: bool = False  # VOC's mark, which its converters take as a reason to drop the box


@dataclass(eq=False)
class Annotation:
    """One picture's labels from one file."""

    file: Path
    format: str
    picture_name: str = ""  # as the file has it, if it does
    subset: str | None = None  # for a file of many pictures, the name of its part of the set
    frame: PictureSize = UNSTATED
    is_upright: bool = False  # The boxes follow the picture's EXIF rotation, whatever `frame` says.
    classes: tuple[str, ...] = ()  # all that the file declares
    boxes: list[Box] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # shapes that give no box: why, and where

    @property
    def origin(self) -> str:
        return str(self.file) if self.subset is None else f"{self.file} ({self.picture_name})"

    def add_box(self, place: str, label: str, points: Iterable[Sequence[float]]) -> None:
        """Add the bounding box of some points, each an x and a y."""
        xs, ys = zip(*points, strict=True)
        if not all(map(math.isfinite, xs + ys)):
            raise ValueError("a coordinate is not a number")
        self.boxes.append(Box(place, label, (min(xs), min(ys), max(xs), max(ys))))


def is_closed(points: Sequence[Sequence[float]]) -> bool:
    """Return whether a line ends about where it began, as when the line tool has outlined an object."""
    if len(points) < 4:
        return False
    reach = max(math.dist(points[0], point) for point in points)
    return math.dist(points[0], points[-1]) < _CLOSING_GAP * reach


def one_line(name: object) -> str:
    """Return a class's name in the form that a .names file can hold."""
    return " ".join(str(name).split())


def number(value: object) -> float:
    """Parse a number, or return NaN. Some tools write a decimal comma."""
    try:
        return float(str(value).replace(",", "."))
    except ValueError:
        return math.nan


def frame_of(width: object, height: object) -> PictureSize:
    frame = number(width), number(height)
    return frame if all(0 < side < math.inf for side in frame) else UNSTATED
