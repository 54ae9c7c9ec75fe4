"""Boxes as fractions of the upright picture, whatever size their file gives for it."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import Size
from .annotations import FRACTIONS, UNSTATED, Annotation, PictureSize

_OVERHANG = 1.02  # Tools let a box end a pixel or two outside its picture, so a side is taken as this long.


def correct_rotated_labels(labels: Mapping[Annotation, tuple[Path, Size]]) -> None:
    """Correct or refuse the labels that swap a picture's width and height, as EXIF rotation does.

    Some tools show such a photo upright and only misstate its size, and others show it sideways. Boxes that
    fit only one way tell which, for all the labels that were written with them.
    """
    batches = defaultdict(list)
    for annotation, (picture, size) in labels.items():
        if size[0] != size[1] and annotation.boxes and not annotation.faults:
            if annotation.frame == size[::-1]:
                source = annotation.file.parent if annotation.subset is None else annotation.file
                batches[source].append(annotation)
            elif (
                annotation.frame == UNSTATED
                and _fits(annotation, size[::-1])
                and _is_mostly_outside(annotation, size)
            ):
                annotation.faults.append(f"{picture}: the boxes in {annotation.origin} fit it only sideways")
    for batch in batches.values():
        only_upright = {
            each for each in batch if not _fits(each, each.frame) and _fits(each, labels[each][1])
        }
        only_sideways = {
            each for each in batch if _fits(each, each.frame) and not _fits(each, labels[each][1])
        }
        for annotation in batch:
            picture, size = labels[annotation]
            if annotation.is_upright or annotation in only_upright or (only_upright and not only_sideways):
                annotation.frame = size
                continue
            cause = "they were drawn on it sideways"
            if not only_sideways:
                cause = (
                    f"either {cause}, or only the size is swapped, which can be mended in {annotation.file}"
                )
            annotation.faults.append(
                f"{picture}: its labels are for {size[1]}x{size[0]} pixels, "
                f"but upright it has {size[0]}x{size[1]}; {cause}"
            )


def _fits(annotation: Annotation, frame: PictureSize) -> bool:
    return all(
        box.edges[2] <= _OVERHANG * frame[0] and box.edges[3] <= _OVERHANG * frame[1]
        for box in annotation.boxes
    )


def _is_mostly_outside(annotation: Annotation, size: Size) -> bool:
    """Return whether the centre of any box is outside the picture."""
    centres = (
        ((left + right) / 2, (top + bottom) / 2) for _, _, (left, top, right, bottom), _ in annotation.boxes
    )
    return any(x > size[0] or y > size[1] for x, y in centres)


def is_scaled(annotation: Annotation, size: Size) -> bool:
    return bool(annotation.boxes) and annotation.frame not in (size, UNSTATED, FRACTIONS)


def fractions(annotation: Annotation, size: Size) -> NDArray[np.float64]:
    """Return the left, top, right and bottom of each box, as fractions, clipped to the picture."""
    width, height = size if annotation.frame == UNSTATED else annotation.frame
    edges = np.array([box.edges for box in annotation.boxes], np.float64).reshape(-1, 4)
    return (edges / (width, height, width, height)).clip(0, 1)


def have_area(edges: NDArray[np.float64], size: Size) -> NDArray[np.bool_]:
    """Return whether each box, as `fractions` gives them, is at least half a pixel each way."""
    return ((edges[:, 2:] - edges[:, :2]) * size).min(axis=1) >= 0.5
