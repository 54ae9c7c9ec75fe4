"""A folder of labelled pictures as people keep it, read into one form, and checked."""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import DarknetError, Size
from ...formats.labels import Truths
from ...vision.boxes import from_corners
from ...vision.pictures import as_picture
from . import coco, darknet, voc
from .annotations import Annotation, Labels, warn_of_many
from .folder import Folder
from .splits import split

log = logging.getLogger(__name__)

_MOST_READERS = 8


class Labelled(NamedTuple):
    picture: Path
    size: Size
    truths: Truths


class Dataset(NamedTuple):
    names: list[str]
    splits: dict[str, list[Labelled]]  # train, valid and perhaps test


def read_dataset(
    path: str, names: Sequence[str] | None, seed: int, advance: Callable[[], object] = lambda: None
) -> Dataset:
    """Whatever is wrong gets a warning, and is left out. `advance` hears of each picture that is checked."""
    folder = Folder(path)
    labels = _read_labels(folder, names)
    numbers = {name: number for number, name in enumerate(labels.names)}
    sound: dict[Path, Labelled] = {}
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS))
    try:
        sizes = [pool.submit(_size_of, each.picture) for each in labels.annotations]
        for annotation, size in zip(labels.annotations, sizes, strict=True):
            try:
                sound.setdefault(annotation.picture, _checked(annotation, size.result(), numbers))
            except DarknetError as error:
                log.warning("%s; the picture is left out", error)
            advance()
    finally:
        pool.shutdown(cancel_futures=True)
    boxes = {picture: len(each.truths.boxes) for picture, each in sound.items()}
    if not any(boxes.values()):
        raise DarknetError(f"no picture in {folder.root} has a sound box, so there is nothing to learn")
    splits = split(folder, [each for each in labels.annotations if each.picture in sound], boxes, seed)
    return Dataset(labels.names, {name: [sound[each] for each in part] for name, part in splits.items()})


def _read_labels(folder: Folder, names: Sequence[str] | None) -> Labels:
    """Of the kind that most pictures have."""
    if not folder.pictures:
        raise DarknetError(f"there are no pictures in or below {folder.root}")
    texts, xmls = darknet.label_files(folder), voc.label_files(folder)
    if (texts or xmls) and folder.named.suffix.lower() != ".json":
        labels = darknet.read(folder, texts, names) if len(texts) >= len(xmls) else voc.read(folder, names)
    elif not (labels := coco.read(folder, names)).annotations:
        raise DarknetError(
            f"found {len(folder.pictures)} pictures in {folder.root}, but no labels for them; give "
            "the folder that holds both the pictures and their Darknet .txt, VOC .xml or COCO .json files"
        )
    mentioned = {each.picture for each in labels.annotations} | labels.refused
    warn_of_many("left out, having no labels", [each for each in folder.pictures if each not in mentioned])
    return labels


def _size_of(picture: Path) -> Size:
    height, width, _ = as_picture(picture).shape
    return width, height


def _checked(annotation: Annotation, size: Size, numbers: dict[str, int]) -> Labelled:
    frame = annotation.frame if min(annotation.frame) > 0 else size
    if frame not in (size, darknet.FRAME):
        mismatch = "{}: its labels are for {:g}x{:g} pixels, but it has {}x{}".format(
            annotation.picture, *frame, *size
        )
        if frame == size[::-1]:
            raise DarknetError(f"{mismatch} once upright, so they were drawn on it sideways")
        log.warning("%s; the boxes are scaled to fit", mismatch)
    class_ids, boxes = [], []
    for place, label, edges in annotation.marks:
        if isinstance(label, str) and label not in numbers:
            raise DarknetError(f"{place}: '{label}' is not among the names")
        inside = (np.array(edges) / (frame * 2)).clip(0, 1)
        if ((inside[2:] - inside[:2]) * size >= 0.5).all():
            class_ids.append(numbers[label] if isinstance(label, str) else label)
            boxes.append(inside)
        else:
            log.warning("%s: the box covers none of the picture, and is left out", place)
    truths = Truths(np.array(class_ids, np.intp), from_corners(np.array(boxes, np.float32).reshape(-1, 4)))
    return Labelled(annotation.picture, size, truths)
