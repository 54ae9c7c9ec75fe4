"""Formats that are recognised but not read. They get named, and their pictures are not taken as empty."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from ...formats.files import wrap_os_errors
from ..annotations import FORMATS, UNREAD, Annotation, number

SUFFIXES = ".json", ".jsonl", ".ndjson", ".manifest", ".csv", ".txt", ".tfrecord", ".record"

_START_BYTES = 256 << 10
_PICTURE = rb"\.(?:jpe?g|png|bmp|webp|tiff?)"
_SIGNATURES = {
    "Label Studio's JSON": rb'"(rectanglelabels|polygonlabels)"',
    "Create ML's JSON": rb'"annotations?"\s*:\s*\[\s*\{[^{}]*"coordinates"',
    "VIA's format": rb"shape_attributes",
    "Supervisely's JSON": rb'"classTitle"',
    "BDD100K's JSON": rb'"box2d"',
    "Datumaro's JSON": rb'"label_id"[^{}]*"bbox"|"dm_format_version"',
    "VoTT's or Labelbox's JSON": rb'"(boundingBox|bounding_box)"',
    "a JSON Lines list of boxes": rb'\A\{[^\n]*"(bbox|boxes|annotations)"[^\n]*\}\s*\n\{',
    "Open Images' CSV format": rb"\AImageID,[^\n]*XMin",
    "a CSV table of boxes": rb'(?i)\A[^\n{]*[,;]"? ?(x_?min|x1|bbox\w*)"?[,;\r\n]',
    "a list of pictures with their boxes": rb"(?im)^[^\n{]*"
    + _PICTURE
    + rb"[, ]\d+(\.\d+)?(,\d+(\.\d+)?){3}",
    "COCO's format without its images or categories": rb'"image_id"[^{}]*"bbox"|"bbox"[^{}]*"image_id"',
    "TFRecord": rb"image/object/bbox",
}
_MENTION = re.compile(rb"(?i)(?<=[\"',;/\\\n])[^\"',;/\\\n]{1,255}?" + _PICTURE)


def kind_of_file(file: Path) -> str | None:
    with wrap_os_errors(file), open(file, "rb") as opened:
        start = opened.read(_START_BYTES)
    return next((kind for kind, signature in _SIGNATURES.items() if re.search(signature, start)), None)


def kind_of_lines(lines: Sequence[Sequence[str]]) -> str | None:
    """Name the format of a text file that is named after a picture. Return None if it seems Darknet's."""
    if all(len(words) == 6 and all(math.isfinite(number(word)) for word in words) for words in lines):
        return "a format with six numbers a line, such as a detector's output with confidences"
    if any(len(words) > 1 and math.isfinite(number(words[0])) and not _is_dota(words) for words in lines):
        return None
    words = lines[-1]
    if _is_dota(words):
        return "DOTA's format"
    if len(words) == 1 and words[0].count(",") >= 4:
        return "a format with commas, such as VisDrone's"
    if len(words) >= 5 and all(math.isfinite(number(word)) for word in words[-4:]):
        if len(words) in (15, 16):
            return "KITTI's format"
        return "a format with a name before each box, as Open Images' downloaders write"
    return "an unknown format"


def _is_dota(words: Sequence[str]) -> bool:
    return len(words) == 10 and math.isnan(number(words[8]))


def annotation(file: Path, kind: str, picture_name: str = "") -> Annotation:
    *others, last = FORMATS.values()
    fault = f"{file} is in {kind}, which is not read; convert it to {', '.join(others)} or {last} format"
    subset = file.stem if picture_name else None
    return Annotation(file, UNREAD, picture_name=picture_name, subset=subset, faults=[fault])


def annotations(file: Path, kind: str) -> list[Annotation]:
    """Return an annotation for each picture that the file mentions, or else one for the file itself."""
    with wrap_os_errors(file), open(file, "rb") as opened:
        names = {name: None for line in opened for name in _MENTION.findall(b"\n" + line)}
    mentioned = [annotation(file, kind, name.decode(errors="surrogateescape").strip()) for name in names]
    return mentioned or [annotation(file, kind)]
