"""CVAT's labels: one XML file for many pictures, or for a video's frames. Each shape becomes its box."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import DarknetError
from ..account import NO_AREA
from ..annotations import Annotation, frame_of, is_closed, number, one_line

Point = tuple[float, float]

_WITH_AREA = "box", "polygon", "ellipse", "mask", "cuboid"
_WITHOUT_AREA = "polyline", "points", "skeleton"
_CUBOID_CORNERS = "tl1", "bl1", "tr1", "br1", "tl2", "bl2", "tr2", "br2"


def is_cvat(root: Element) -> bool:
    return root.tag == "annotations" and (root.find("image") is not None or root.find("track") is not None)


def read(file: Path, root: Element) -> list[Annotation]:
    classes = tuple(
        one_line(label.findtext("name", ""))
        for label in root.iterfind("meta/*/labels/label")
        if label.find("parent") is None and label.findtext("type") not in ("tag", *_WITHOUT_AREA)
    )

    def new_annotation(
        element: Element, picture_name: str, width: str | None, height: str | None
    ) -> Annotation:
        subset = element.get("subset") or file.stem
        frame = frame_of(width, height)
        return Annotation(
            file, "cvat", picture_name=picture_name, subset=subset, frame=frame, classes=classes
        )

    annotations = []
    for image in root.iterfind("image"):
        annotations.append(
            new_annotation(image, image.get("name", ""), image.get("width"), image.get("height"))
        )
        for shape in image:
            _add_shape(annotations[-1], shape, shape.get("label", ""))

    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise DarknetError(f"{file} has the tracks of several videos; export them as 'CVAT for images'")
    width, height = (root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    frames: dict[str, Annotation] = {}
    for track in tracks:
        for shape in track:
            if shape.get("outside") != "1":
                name = f"frame_{shape.get('frame', ''):0>6}"
                annotation = frames.setdefault(name, new_annotation(track, name, width, height))
                _add_shape(annotation, shape, track.get("label", ""))
    return [*annotations, *frames.values()]


def _add_shape(annotation: Annotation, shape: Element, label: str) -> None:
    place = f"{annotation.origin}, <{shape.tag}>"
    try:
        if shape.tag in _WITH_AREA or (shape.tag == "polyline" and is_closed(_outermost_points(shape))):
            if not one_line(label):
                raise ValueError
            annotation.add_box(place, one_line(label), _outermost_points(shape))
        elif shape.tag in _WITHOUT_AREA:
            annotation.skipped.append((NO_AREA, place))
    except ValueError:
        annotation.faults.append(f"{place}: expected a label and its coordinates")


def _outermost_points(shape: Element) -> list[Point]:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key)) for key in keys]

    if shape.tag in ("polygon", "polyline"):
        pairs = [point.split(",") for point in shape.get("points", "").split(";")]
        return [(float(x), float(y)) for x, y in pairs]
    if shape.tag == "cuboid":
        return [(number(shape.get(f"x{each}")), number(shape.get(f"y{each}"))) for each in _CUBOID_CORNERS]
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [(left, top), (left + width, top + height)]

    angle = math.radians(number(shape.get("rotation", 0)))  # about the centre
    cos = abs(math.cos(angle))
    sin = abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        half_width = math.hypot(radius_x * cos, radius_y * sin)
        half_height = math.hypot(radius_x * sin, radius_y * cos)
    else:
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        x = (left + right) / 2
        y = (top + bottom) / 2
        radius_x = abs(right - left) / 2
        radius_y = abs(bottom - top) / 2
        half_width = radius_x * cos + radius_y * sin
        half_height = radius_x * sin + radius_y * cos
    return [(x - half_width, y - half_height), (x + half_width, y + half_height)]
