"""Pascal VOC's labels: an XML file for each picture."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from ...errors import DarknetError
from ...formats.files import spare, wrap_os_errors
from ...formats.labels import MAX_LABELS_BYTES
from .annotations import Annotation, Labels, Mark, one_line
from .folder import Folder

log = logging.getLogger(__name__)

_EDGES = "xmin", "ymin", "xmax", "ymax"


def label_files(folder: Folder) -> list[Path]:
    """Those that are named after a picture."""
    return [file for file in folder.ending(".xml") if folder.find(file.stem, file)]


def read(folder: Folder, names: Sequence[str] | None) -> Labels:
    labels = Labels()
    for file in folder.ending(".xml"):
        picture = folder.find(file.stem, file)  # before <filename>, which renaming leaves behind
        try:
            root = _parse(file)
            if not (picture := picture or folder.find(root.findtext("filename", ""), file)):
                raise DarknetError(f"{file}: cannot find its picture")
        except DarknetError as error:
            labels.refuse(picture or file, error)
            continue
        marks = []
        for number, element in enumerate(root.findall("object"), 1):
            place, name = f"{file}, object {number}", one_line(element.findtext("name", ""))
            edges = [_number(element, f"bndbox/{edge}") for edge in _EDGES]
            if name and all(map(math.isfinite, edges)):
                marks.append(
                    Mark(place, name, [*map(min, edges[:2], edges[2:]), *map(max, edges[:2], edges[2:])])
                )
            else:
                labels.refuse(picture, f"{place}: expected a name, and a bndbox with {', '.join(_EDGES)}")
        width, height = (_number(root, f"size/{side}") for side in ("width", "height"))
        labels.add(Annotation(picture, marks, (width, height) if math.isfinite(width + height) else (0, 0)))
    labels.names = list(
        names or sorted({str(mark.label) for each in labels.annotations for mark in each.marks})
    )
    return labels


def _parse(file: Path) -> ElementTree.Element:
    spare(file)
    with wrap_os_errors(file):
        if file.stat().st_size > MAX_LABELS_BYTES:
            raise DarknetError(f"{file} is larger than the limit of {MAX_LABELS_BYTES >> 20} MiB for labels")
        try:
            root = ElementTree.fromstring(file.read_bytes().lstrip())
        except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two are for encodings
            raise DarknetError(f"{file} is not sound XML: {error}") from None
    if root.tag != "annotation":
        raise DarknetError(f"{file} is not in VOC's format, which starts with <annotation>")
    return root


def _number(element: ElementTree.Element, path: str) -> float:
    try:
        return float(element.findtext(path, "").replace(",", "."))
    except ValueError:
        return math.nan
