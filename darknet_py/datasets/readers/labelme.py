"""LabelMe's labels: a JSON file of shapes for each picture. Each shape that has an area becomes its box."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..account import NO_AREA
from ..annotations import Annotation, frame_of, is_closed, one_line

Point = tuple[float, float]

_RESERVED = "__ignore__", "_background_"
_WITHOUT_AREA = "point", "points", "line"


def is_labelme(document: object) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list) and "imagePath" in document


def read(file: Path, document: dict[str, Any]) -> Annotation:
    frame = frame_of(document.get("imageWidth"), document.get("imageHeight"))
    annotation = Annotation(file, "labelme", str(document["imagePath"] or ""), frame=frame)
    objects: dict[tuple[str, str], list[Point]] = defaultdict(list)  # by label and place
    first_places: dict[tuple[str, str], str] = {}
    for position, shape in enumerate(document["shapes"], 1):
        place = f"{file}, shape {position}"
        try:
            if not _has_area(shape):
                annotation.skipped.append((NO_AREA, place))
                continue
            if shape["label"] in _RESERVED:
                annotation.skipped.append(("it is marked as no object", place))
                continue
            label = one_line(shape["label"] or "")
            points = _outermost_points(shape)
            if not (label and points and all(math.isfinite(x + y) for x, y in points)):
                raise ValueError
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            annotation.faults.append(f"{place}: expected a label and its points")
            continue
        # Outlines of one label and group are the visible pieces of one object.
        if shape.get("group_id") is not None and shape.get("shape_type") != "rectangle":
            place = first_places.setdefault((label, str(shape["group_id"])), place)
        objects[label, place] += points
    for (label, place), points in objects.items():
        annotation.add_box(place, label, points)
    return annotation


def _has_area(shape: dict[str, Any]) -> bool:
    if shape.get("shape_type") == "linestrip":
        return is_closed(_outermost_points(shape))
    return shape.get("shape_type") not in _WITHOUT_AREA


def _outermost_points(shape: dict[str, Any]) -> list[Point]:
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if shape.get("shape_type") != "circle":
        return points
    (x, y), on_the_circle = points
    radius = math.dist((x, y), on_the_circle)
    return [(x - radius, y - radius), (x + radius, y + radius)]
