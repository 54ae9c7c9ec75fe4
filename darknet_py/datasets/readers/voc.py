"""Pascal VOC's labels: an XML file for each picture."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from ..annotations import Annotation, Box, frame_of, number, one_line

_EDGES = "xmin", "ymin", "xmax", "ymax"


def read(file: Path, root: Element) -> Annotation:
    frame = frame_of(root.findtext("size/width"), root.findtext("size/height"))
    annotation = Annotation(file, "voc", root.findtext("filename", "").strip(), frame=frame)
    for position, element in enumerate(root.findall("object"), 1):
        place = f"{file}, object {position}"
        name = one_line(element.findtext("name", ""))
        edges = [number(element.findtext(f"bndbox/{edge}")) for edge in _EDGES]
        if name and all(map(math.isfinite, edges)):
            x1, y1, x2, y2 = edges
            is_difficult = element.findtext("difficult", "").strip() == "1"
            ordered = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
            annotation.boxes.append(Box(place, name, ordered, is_difficult))
        else:
            annotation.faults.append(f"{place}: expected a name, and a bndbox with {', '.join(_EDGES)}")
    return annotation
