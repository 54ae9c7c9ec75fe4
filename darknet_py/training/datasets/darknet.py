"""Darknet's labels: a text file for each picture, beside it or under `labels`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import DarknetError, import_extra
from ...formats.files import read_text
from ...formats.labels import label_lines, parse_label
from ...formats.lists import LABEL_NAMES, MAX_NAMES_BYTES, label_path, read_names
from ...vision.boxes import corners, from_corners
from .annotations import Annotation, Labels, Mark, one_line, warn_of_many
from .folder import Folder

log = logging.getLogger(__name__)

FRAME = 1, 1  # these labels are fractions of the picture

_MOST_CLASSES = 10_000


def label_files(folder: Folder) -> dict[Path, Path]:
    """By picture."""
    return {
        picture: path
        for picture in folder.pictures
        if (path := label_path(os.path.abspath(picture))).is_file()
    }


def read(folder: Folder, files: dict[Path, Path], names: Sequence[str] | None) -> Labels:
    labels = Labels(list(names or _find_names(folder)))
    for picture in folder.pictures:
        marks = []
        try:
            lines = list(label_lines(files[picture])) if picture in files else []
        except DarknetError as error:
            labels.refuse(picture, error)
            continue
        for place, words in lines:
            try:
                class_id, *box = parse_label(_boxed(words), len(labels.names) or _MOST_CLASSES, place)
                marks.append(Mark(place, int(class_id), corners(np.array(box)).tolist()))
            except DarknetError as error:
                labels.refuse(picture, error)
        labels.add(Annotation(picture, marks, FRAME))
    warn_of_many(
        "taken to show nothing, having no label file", [x for x in folder.pictures if x not in files]
    )
    if not labels.names:
        log.info("hint: the classes have no names; give them with -names FILE")
        numbers = [int(mark.label) for each in labels.annotations for mark in each.marks]
        labels.names = list(map(str, range(max(numbers, default=0) + 1)))
    return labels


def _boxed(words: list[str]) -> list[str]:
    """An outline, `class x y x y x y ...`, becomes the box round it. Any other line stays as it is."""
    try:
        points = np.array(words[1:], np.float32).reshape(-1, 2)
    except ValueError:
        return words
    return (
        words if len(points) < 3 else [words[0], *map(str, from_corners(np.r_[points.min(0), points.max(0)]))]
    )


def _find_names(folder: Folder) -> list[str]:
    for file in folder.ending(".yaml", ".yml"):
        if names := _names_in_yaml(file):
            return names
    files = folder.ending(".names", ".labels") or [x for x in folder.files if x.name.lower() == LABEL_NAMES]
    return [name or str(at) for at, name in enumerate(read_names(files[0]))] if files else []


def _names_in_yaml(file: Path) -> list[str]:
    """A list, or a mapping from numbers."""
    if "names" not in (text := read_text(file, MAX_NAMES_BYTES)):
        return []
    yaml = import_extra("yaml", "train")
    try:
        names = yaml.load(text, yaml.BaseLoader).get(
            "names"
        )  # which keeps `no` and `007` as they are written
        if isinstance(names, dict):
            names = [names.get(str(at), at) for at in range(min(max(map(int, names)) + 1, _MOST_CLASSES))]
    except (yaml.YAMLError, AttributeError, ValueError) as error:
        raise DarknetError(
            f"cannot read the names in {file}: {one_line(error)}; give them with -names FILE"
        ) from None
    return [one_line(name) or str(at) for at, name in enumerate(names)] if isinstance(names, list) else []
