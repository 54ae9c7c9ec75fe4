"""One picture with several labels. They may repeat each other or add classes, but must not disagree."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, Size
from .annotations import Annotation
from .geometry import fractions, have_area

# A conversion may move an edge by this much, since VOC counts pixels from 1 and fractions are rounded.
_TOLERANCE_PIXELS = 2
_TOLERANCE_FRACTION = 0.01


def merge_labels(
    picture: Path, size: Size, labels: Sequence[Annotation], names: Sequence[str]
) -> list[Annotation]:
    """Return the labels whose boxes together cover the picture once. Earlier labels are preferred.

    `names` are those of the classes that are given by number, if they have any.
    """
    kept: list[Annotation] = []
    for label in labels:
        overlapping = [each for each in kept if not _adds_classes(each, label, size)]
        if not overlapping:
            kept.append(label)
        elif not _agree(overlapping[0], label, size, names):
            first = overlapping[0]
            second = label
            remedy = "remove the one that is wrong"
            if first.format != second.format:
                remedy = f"choose with -format {first.format} or -format {second.format}"
            elif first.subset is not None and first.file != second.file:
                remedy = "give the right one in place of the folder"
            raise DarknetError(
                f"{first.file} and {second.file} both label {picture}, and they differ; {remedy}"
            )
    return kept


def _adds_classes(first: Annotation, second: Annotation, size: Size) -> bool:
    """Return whether two files label different classes, as when one has the dogs and one the bicycles."""
    if first.subset is None or second.subset is None or not set(first.classes).isdisjoint(second.classes):
        return False
    return bool(first.classes and second.classes) and not _coincide(first, second, size).any()


def _agree(first: Annotation, second: Annotation, size: Size, names: Sequence[str]) -> bool:
    same = _coincide(first, second, size)
    for row, column in np.argwhere(same):
        same[row, column] = _is_same_class(first.boxes[row].label, second.boxes[column].label, names)
    for annotation, has_match in ((first, same.any(axis=1)), (second, same.any(axis=0))):
        is_difficult = np.array([box.is_difficult for box in annotation.boxes], bool)
        if (have_area(fractions(annotation, size), size) & ~has_match & ~is_difficult).any():
            return False
    return True


def _coincide(first: Annotation, second: Annotation, size: Size) -> NDArray[np.bool_]:
    """Return whether each box of the first label is in the same place as each box of the second."""
    tolerance = np.tile(_TOLERANCE_PIXELS / np.array(size) + _TOLERANCE_FRACTION, 2)
    return (np.abs(fractions(first, size)[:, None] - fractions(second, size)) / tolerance).max(axis=2) <= 1


def _is_same_class(first: str | int, second: str | int, names: Sequence[str]) -> bool:
    """A number matches a name that its list lacks, since classes are often renamed in a conversion."""
    if isinstance(first, int) and isinstance(second, str):
        return second not in names or names[first] == second
    if isinstance(first, str) and isinstance(second, int):
        return _is_same_class(second, first, names)
    return first == second
